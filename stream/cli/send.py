from collections.abc import Iterator
from pathlib import Path

import click
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from stream.cli import options, output
from stream.cli.sending import send_all
from stream.cli.signals import interrupt_on_endings
from stream.config import Settings
from stream.files.lines import Message
from stream.files.source import File, sendable
from stream.kafka.brokers import Brokers
from stream.kafka.sender import Sender


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="-")
@options.settings(*options.KAFKA)
@options.event_file
def command(settings: Settings, file: File) -> None:
    """FILE is JSON Lines, CSV or TSV; without it, standard input is read. Lines of JSON go as they
    are. A table is checked whole first, and sent only if every row can be used."""
    interrupt_on_endings()
    topic = options.one_topic(settings)
    with sendable(file, settings.events.mapping(topic), settings.resolved_model()) as messages:
        brokers = Brokers(settings.kafka, settings.kafka_options)
        brokers.require([topic])
        shown = _with_progress(messages, file.path) if output.notes.is_terminal else messages
        sent = send_all(Sender(brokers), topic, shown)
    output.notes.print(f"Sent {output.counted(sent, 'event')} to {topic}.")


def _with_progress(messages: Iterator[Message], path: Path) -> Iterator[Message]:
    lines = None
    if path.is_file():
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
    columns = BarColumn(), TextColumn("line {task.completed:,}"), TimeElapsedColumn()
    with Progress(*columns, console=output.notes, transient=True) as progress:
        task = progress.add_task("", total=lines)
        for count, message in enumerate(messages):
            if count < 1000 or count % 1000 == 0:
                progress.update(task, completed=message.line)
            yield message
