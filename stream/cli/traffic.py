import click
import numpy as np

from stream import logs
from stream.cli import options
from stream.config import Settings, seconds
from stream.demo.traffic import SHOP, visit
from stream.serving.client import Client
from stream.serving.reporter import Reporter
from stream.signals import stop_event


@click.command()
@options.settings(*options.KAFKA, *options.REDIS)
@click.option("--rate", type=click.FloatRange(1, 50_000), default=200, help="Visitors a second.")
@click.option(
    "--era", "era_s", type=seconds, default="5m", metavar="DURATION", help="[default: 5m]"
)
def command(settings: Settings, rate: float, era_s: float) -> None:
    """Each visitor is shown what the client chooses, in three contexts. After each era the best
    headline and shoe change, and the best gateway goes down or recovers. It runs until it is
    stopped; never point it at a namespace in real use."""
    stop = stop_event()
    logs.configure()
    client = Client(settings.redis, settings.namespace)
    with Reporter(settings.kafka, options.one_topic(settings), settings.kafka_options) as reporter:
        for _ in visit(client, reporter, np.random.default_rng(), SHOP, rate, era_s):
            if stop.is_set():
                break
