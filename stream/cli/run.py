from typing import Any

import click

from stream import logs
from stream.cli import options
from stream.clock import Clock
from stream.config import Settings
from stream.consumer.service import Options, Service
from stream.consumer.tuning import tune_for_throughput
from stream.events.times import to_ms
from stream.signals import stop_event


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
@click.option(
    "--workers",
    type=click.IntRange(1, 64),
    help="Processes. [default: as cores, memory and partitions allow, up to 4]",
)
@click.option("--change-model", is_flag=True, help="Replace the stored settings with these.")
@click.option(
    "--replace", metavar="FINGERPRINT", help="Likewise, to go back to settings that were replaced."
)
@click.option(
    "--rebuild",
    metavar="NAMESPACE",
    help="Take over its edits, and check that the topics still have all of its events.",
)
def command(settings: Settings, **flags: Any) -> None:
    stop = stop_event()
    logs.configure()
    tune_for_throughput()
    Service(settings, Options(**flags), Clock()).run(stop)
