import socket
from functools import partial
from ipaddress import ip_address

import click
import structlog

from stream import logs
from stream.cli import options
from stream.config import Settings
from stream.errors import SetupError
from stream.extras import needs
from stream.kafka.brokers import Brokers
from stream.listener import listen
from stream.serving.async_client import AsyncClient
from stream.serving.client import Client
from stream.serving.intake import Intake
from stream.serving.reporter import AsyncReporter, Reporter
from stream.serving.workers import run_workers
from stream.signals import stop_event

DEFAULT_PORT = 8000


@click.command()
@options.settings(*options.REDIS, *options.KAFKA, *options.LISTEN)
@click.option("--workers", type=click.IntRange(1, 256), default=1, help="Processes. [default: 1]")
@click.option(
    "--max-age",
    "max_age_s",
    type=click.FloatRange(0.01, 3600),
    default=0.5,
    metavar="SECONDS",
    help="How old the posteriors behind a choice may be. [default: 0.5]",
)
def command(settings: Settings, workers: int, max_age_s: float) -> None:
    """/openapi.json describes it. Set BETASTREAM_TOKEN to require that bearer token.

    With --kafka or --topic it also takes events, and needs a token beyond loopback.
    """
    with needs("serve"):
        import uvicorn  # noqa: F401

        import stream.serving.api  # noqa: F401

    # Only a flag opens it for writing: the variables and the file are often the consumer's too.
    flags = click.get_current_context().params
    topic = options.one_topic(settings) if flags["kafka"] or flags["topics"] else None
    if topic and not settings.token and not _is_loopback(settings.host):
        raise SetupError(
            f"anyone who reaches {settings.host} could send events; set BETASTREAM_TOKEN"
        )

    logs.configure()
    # In a new deployment, the API may well start before the consumer has made the namespace.
    Client(settings.redis, settings.namespace, max_age_s=max_age_s, must_exist=False).close()
    if topic:
        Reporter(settings.kafka, topic, settings.kafka_options).close()
    listener = listen(settings.host, DEFAULT_PORT if settings.port is None else settings.port)
    structlog.get_logger().info("serving", host=settings.host, port=listener.getsockname()[1])
    work = partial(_serve, settings, topic, max_age_s, listener)
    if workers == 1:
        work()
    else:
        run_workers(work, workers, stop_event())


def _serve(
    settings: Settings, topic: str | None, max_age_s: float, listener: socket.socket
) -> None:
    import uvicorn

    from stream.serving.api import application
    from stream.serving.routes import Writers

    logs.configure()
    client = AsyncClient(settings.redis, settings.namespace, max_age_s=max_age_s)
    writers = None
    if topic:
        # Callers wait for their events, so those do not linger for others to join them.
        brokers = Brokers(settings.kafka, {"linger.ms": 1} | settings.kafka_options, connect=False)
        reporter = AsyncReporter(settings.kafka, topic, settings.kafka_options)
        writers = Writers(reporter, Intake(brokers, topic))
    app = application(client, settings.namespace, settings.token, writers)
    stop_event()  # uvicorn stops on a signal and then raises it again, which would end us unclean
    config = uvicorn.Config(
        app, interface="asgi3", access_log=False, log_config=None, timeout_graceful_shutdown=10
    )
    uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
