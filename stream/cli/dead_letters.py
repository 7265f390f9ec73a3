import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import click
import msgspec

from stream.cli import options, output
from stream.config import Settings
from stream.consumer.dead_letters import HEADER_PREFIX, topic_of
from stream.events.times import to_ms
from stream.files.json_lines import Envelope, wrapped
from stream.kafka.brokers import Brokers
from stream.kafka.history import read_topic

_NUMBERS = "partition", "offset", "timestamp", "truncated_from"


class Filed(NamedTuple):
    notes: dict[str, str]  # the consumer's headers
    value: bytes
    envelope: Envelope


@click.command()
@options.settings("kafka", "kafka_options", "namespace")
@click.option("--topic", help="Only those that came from this topic.")
@click.option("--field", help="Only those rejected for this field.")
@click.option("--reason", help="Only those rejected for this reason.")
@click.option("--since", type=options.moment, metavar="TIME", help="Only those rejected since.")
@click.option("--payloads", is_flag=True, help="Print each as a line to mend and pipe to `send`.")
@options.as_json
def command(
    settings: Settings, since: datetime | None, payloads: bool, as_json: bool, **only: str | None
) -> None:
    """They are grouped by cause, unless --json or --payloads asks for each."""
    letters = (
        letter
        for letter in _letters(settings, since)
        if all(wanted in (None, letter.notes.get(name)) for name, wanted in only.items())
    )
    if payloads:
        _print_payloads(settings, letters)
    elif as_json:
        for notes, value, _ in letters:
            numbers = {name: int(notes[name]) for name in _NUMBERS if name in notes}
            output.print_json([{**notes, **numbers, "value": value.decode(errors="replace")}])
    else:
        _print_groups(letters)


def _letters(settings: Settings, since: datetime | None) -> Iterator[Filed]:
    """Once for each origin: a consumer that crashes may write a letter again."""
    brokers = Brokers(settings.kafka, settings.kafka_options)
    topic, since_ms = topic_of(settings.namespace), round(to_ms(since)) if since else None
    seen: set[tuple[str | None, ...]] = set()
    for records in read_topic(brokers, settings.namespace, topic, since_ms=since_ms):
        for value, key, headers, _ in map(records.contents, range(len(records))):
            texts = {name: (text or b"").decode(errors="replace") for name, text in headers}
            ours = [name for name in texts if name.startswith(HEADER_PREFIX)]
            notes = {name.removeprefix(HEADER_PREFIX): texts.pop(name) for name in ours}
            origin = tuple(notes.get(name) for name in ("topic", "topic_id", "partition", "offset"))
            if None not in origin and origin not in seen:
                seen.add(origin)
                key_text = None if key is None else key.decode(errors="replace")
                yield Filed(
                    notes, value or b"", Envelope(key_text, texts, max(int(notes["timestamp"]), 0))
                )


def _print_payloads(settings: Settings, letters: Iterator[Filed]) -> None:
    for notes, value, envelope in letters:
        if "truncated_from" in notes:
            origin = "{topic} partition {partition} offset {offset}".format_map(notes)
            output.notes.print(output.printable(f"Left out, as it was cut short: {origin}"))
            continue
        if settings.events.mapping(notes["topic"]).format == "msgpack":
            with suppress(msgspec.DecodeError, TypeError, ValueError, RecursionError):
                value = msgspec.json.encode(msgspec.msgpack.decode(value))
        line = wrapped(value, envelope)
        if sys.stdout.isatty():
            line = output.printable(line.decode(errors="replace")).encode()
        sys.stdout.buffer.write(line + b"\n")


def _print_groups(letters: Iterator[Filed]) -> None:
    counts: Counter[tuple[str, ...]] = Counter()
    examples: dict[tuple[str, ...], str] = {}
    for notes, _, _ in letters:
        cause = notes["topic"], notes["field"], notes["reason"]
        counts[cause] += 1
        examples[cause] = notes["error"]
    rows = [(f"{count:,}", *cause, examples[cause]) for cause, count in counts.most_common()]
    headings = ">count", "topic", "field", "reason", "latest"
    output.console.print(output.table(headings, rows) if rows else "No dead letters.")
