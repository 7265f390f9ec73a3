"""Sending a file's messages, and saying exactly which went if not all did."""

from collections.abc import Iterable
from functools import partial
from itertools import groupby

from stream.errors import BetastreamError
from stream.files.lines import Message
from stream.kafka.sender import Sender


def send_all(sender: Sender, topic: str, messages: Iterable[Message]) -> int:
    """How many were sent. The first failure stops the rest."""
    sent = last_line = 0
    failed: list[int] = []
    cause: str | None = None

    def note(line: int, error: BetastreamError, _: bool) -> None:
        nonlocal cause
        failed.append(line)
        cause = cause or f"line {line}: {error}"

    try:
        for line, value, key, headers, record_ms, _ in messages:
            on_failure = partial(note, line)
            sender.send(topic, value, on_failure, key=key, headers=headers, record_ms=record_ms)
            sent, last_line = sent + 1, line
            if failed:
                break
    except BetastreamError as error:
        cause = str(error)
    except KeyboardInterrupt:
        cause = "interrupted"
    sender.flush()
    if not cause:
        return sent
    went = f"{sent - len(failed):,} events were sent: those up to line {last_line}"
    doubt = f", except that Kafka did not confirm line {_spans(failed)}" if failed else ""
    raise BetastreamError(f"{cause}; {went if sent else 'nothing was sent'}{doubt}")


def _spans(numbers: list[int]) -> str:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
