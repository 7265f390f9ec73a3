from pathlib import Path

import click

from stream.cli import options, output
from stream.config import Settings
from stream.files.progress import Progress
from stream.files.source import File
from stream.serving.sending import send_source
from stream.signals import interrupt_on_endings


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="-")
@options.settings(*options.KAFKA)
@options.event_file
def command(settings: Settings, file: File) -> None:
    """FILE is JSON Lines, CSV, TSV or Parquet, and may be gzipped; without it, standard input is
    read. Lines of JSON go as they are. A table is checked whole first, and sent only if every row
    can be used."""
    interrupt_on_endings()
    topic = options.one_topic(settings)
    sent = send_source(file, settings, topic, Progress(output.notes))
    output.notes.print(f"Sent {output.counted(sent, 'event')} to {topic}.")
