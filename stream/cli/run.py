import click

from stream import logs
from stream.cli import options
from stream.cli.signals import stop_event
from stream.config import Settings
from stream.consumer.service import consume
from stream.consumer.starts import From
from stream.consumer.tuning import tune_for_throughput
from stream.events.times import to_ms


def _start(text: str) -> str | int:
    return text if text in ("earliest", "latest") else round(to_ms(options.moment(text)))


@click.command()
@options.settings(*options.KAFKA, *options.REDIS, *options.MODEL, *options.LISTEN)
@click.option(
    "--from",
    "start",
    type=_start,
    metavar="earliest|latest|TIME",
    help="Where a new namespace starts. [default: earliest]",
)
@click.option(
    "--until-caught-up", is_flag=True, help="Exit once the ends seen at start are in Redis."
)
@click.option("--change-model", is_flag=True, help="Replace the stored model settings with these.")
def command(settings: Settings, start: From, until_caught_up: bool, change_model: bool) -> None:
    stop = stop_event()
    logs.configure()
    tune_for_throughput()
    consume(settings, stop, start=start, until_caught_up=until_caught_up, change_model=change_model)
