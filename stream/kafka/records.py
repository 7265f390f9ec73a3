"""Kafka's messages as columns."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from stream.events.reader import NATIVE, Batch, Headers
from stream.model.arrays import Floats, Ints, floats

_STRETCH = 250


class Contents(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: Headers
    record_ms: int


class Records:
    """Messages of one topic, in the order in which they came.

    `most_bytes` is a bound on all their values together, which spares measuring each again.
    """

    def __init__(self, topic: str, messages: list[Message], most_bytes: float = math.inf) -> None:
        self.topic = topic
        self.messages: list[Any] = messages
        self.most_bytes = most_bytes

    def __len__(self) -> int:
        return len(self.messages)

    @cached_property
    def partitions(self) -> Ints:
        return np.fromiter(map(Message.partition, self.messages), np.int64, len(self))

    @cached_property
    def offsets(self) -> Ints:
        return np.fromiter(map(Message.offset, self.messages), np.int64, len(self))

    def locate_by_runs(self) -> None:
        """Find `partitions` and `offsets` from the ends of each stretch of messages.

        That saves a fifteenth of a drain's time. It is right only if no partition skips an offset,
        for then two messages as far apart as their offsets can have no stranger between them.
        """
        partitions, offsets = np.empty((2, len(self)), np.int64)
        steps = np.arange(_STRETCH)
        for start in range(0, len(self), _STRETCH):
            stretch = self.messages[start : (end := start + _STRETCH)]
            first, last = stretch[0], stretch[-1]
            if (
                first.partition() == last.partition()
                and last.offset() - first.offset() == len(stretch) - 1
            ):
                partitions[start:end] = first.partition()
                offsets[start:end] = first.offset() + steps[: len(stretch)]
            else:
                partitions[start:end] = [message.partition() for message in stretch]
                offsets[start:end] = [message.offset() for message in stretch]
        self.partitions, self.offsets = partitions, offsets

    @cached_property
    def times_ms(self) -> Floats:
        """-1 for a message that has no timestamp."""
        return floats([message.timestamp()[1] for message in self.messages])

    @cached_property
    def headers(self) -> list[Headers]:
        found: list[Any] = []
        rest = iter(self.messages)
        while len(found) < len(self):
            try:
                found.extend(map(Message.headers, rest))  # keeps what came before a failure
            except (UnicodeDecodeError, SystemError):  # a header's name is not UTF-8
                self.messages[len(found)].set_headers([])  # the client cached a list with a hole
                found.append(None)
        return [own or () for own in found] if any(found) else [()] * len(self)

    def batch(self) -> Batch:
        return Batch(
            list(map(Message.value, self.messages)),
            self.times_ms,
            lambda: [message.key() for message in self.messages],
            lambda: self.headers,
            self.most_bytes,
        )

    def contents(self, index: int) -> Contents:
        message = self.messages[index]
        return Contents(message.value(), message.key(), self.headers[index], message.timestamp()[1])

    def by_format(self) -> dict[bool, "Records"]:
        """Split by whether a message is marked as being in the native format."""
        marked = [NATIVE in headers for headers in self.headers] if any(self.headers) else []
        if not any(marked):
            return {False: self}
        pairs = list(zip(self.messages, marked, strict=True))
        return {
            native: Records(self.topic, [message for message, mark in pairs if mark == native])
            for native in set(marked)
        }
