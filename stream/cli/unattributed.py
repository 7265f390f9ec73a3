from datetime import datetime

import click
import msgspec

from stream.cli import options, output
from stream.config import Settings
from stream.consumer.attribution.credits import unattributed
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers
from stream.kafka.history import read_topic
from stream.store.notes import topic_of


@click.command()
@options.settings("kafka", "kafka_options", "namespace")
@click.option("--since", type=options.moment, metavar="TIME", help="Those given up on since then.")
def command(settings: Settings, since: datetime | None) -> None:
    """Each is a line of JSON."""
    brokers, count = Brokers(settings.kafka, settings.kafka_options), 0
    topic, since_ms = topic_of(settings.namespace), round(to_ms(since)) if since else None
    for records in read_topic(brokers, settings.namespace, topic, since_ms=since_ms):
        output.print_json(events := list(map(msgspec.Raw, unattributed(records))))
        count += len(events)
    output.notes.print(f"{output.counted(count, 'conversion')} found no impression in time.")
    output.notes.print("Any that still wait for one are listed once their window has ended.")
