"""Kafka's messages as columns."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from stream.events.reader import NATIVE, Batch, Headers
from stream.model.arrays import Ints, floats


class Contents(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: Headers
    record_ms: int


class Records:
    """Messages of one topic, in the order in which they came."""

    def __init__(self, topic: str, messages: list[Message]) -> None:
        self.topic = topic
        self.messages = messages

    def __len__(self) -> int:
        return len(self.messages)

    @cached_property
    def partitions(self) -> Ints:
        return np.fromiter(self._each(Message.partition), np.int64, len(self))

    @cached_property
    def offsets(self) -> Ints:
        return np.fromiter(self._each(Message.offset), np.int64, len(self))

    def batch(self) -> Batch:
        times = [message.timestamp()[1] for message in self.messages]
        return Batch(
            list(self._each(Message.value)),
            floats(times),
            lambda: list(self._each(Message.key)),
            lambda: list(self._each(_headers)),
        )

    def contents(self, place: int) -> Contents:
        message: Any = self.messages[place]
        return Contents(message.value(), message.key(), _headers(message), message.timestamp()[1])

    def by_format(self) -> dict[bool, "Records"]:
        """Split by whether a message is marked as being in the native format."""
        marked = [NATIVE in headers for headers in self._each(_headers)]
        if not any(marked):
            return {False: self}
        pairs = list(zip(self.messages, marked, strict=True))
        return {
            native: Records(self.topic, [message for message, mark in pairs if mark == native])
            for native in set(marked)
        }

    def _each(self, accessor: Any) -> Iterator[Any]:
        return map(accessor, self.messages)


def _headers(message: Any) -> Headers:
    try:
        return message.headers() or ()
    except (UnicodeDecodeError, SystemError):  # a header's name is not UTF-8
        message.set_headers([])  # the client has cached a list with a hole in it
        return ()
