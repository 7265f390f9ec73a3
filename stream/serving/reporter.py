"""Send well-formed events."""

import logging
import math
import os
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from multiprocessing.util import Finalize
from typing import Self, SupportsFloat

import msgspec
import numpy as np

from stream.errors import BetastreamError, InputError
from stream.events.fields import MAX_LISTED_ITEMS, identifier
from stream.events.observations import MAX_WEIGHT
from stream.events.reader import NATIVE
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers, Options
from stream.kafka.sender import Sender
from stream.serving.client import Choice
from stream.serving.source import Id

_connecting: dict[int, threading.Lock] = {}  # by process, as a fork copies a held lock

log = logging.getLogger("betastream")


class Reporter:
    """Events go in the background. `flush` waits for them, and raises if any was not delivered.

    Safe to share between threads and across a fork. What is left is flushed at exit.
    """

    _pid: int | None = None  # of the process that the rest belong to
    _sender: Sender
    _at_exit: "Finalize[None]"
    _failures: tuple[int, BetastreamError | None]  # how many, and the last

    def __init__(
        self, kafka: str = "localhost:9092", topic: str = "rewards", options: Options = {}
    ) -> None:
        self._brokers, self._topic = Brokers(kafka, options), topic
        self._brokers.require([topic])
        # No threads until the first event: a fork would copy the locks that they hold.
        self._brokers.disconnect()

    def reward(
        self,
        item: Id,
        reward: float,
        *,
        context: Id = "",
        cluster: Id | None = None,
        weight: float | None = None,
        event_id: Id | None = None,
        at: datetime | None = None,
    ) -> None:
        """One trial and its result. Give an `event_id` if you may report it twice."""
        event = {"item": identifier(item, "item"), "reward": _number(reward, "reward")}
        if weight is not None:
            if not 0 <= weight <= MAX_WEIGHT:
                raise InputError(f"weight must be from 0 to {MAX_WEIGHT:,.0f}, not {weight!r}")
            event["weight"] = float(weight)
        self._send(event, at, context=context, cluster=cluster, event_id=event_id)

    def impression(
        self,
        shown: Choice | Id | Sequence[Id],
        *,
        context: Id = "",
        cluster: Id | None = None,
        decision_id: Id | None = None,
        at: datetime | None = None,
    ) -> None:
        """Items were shown. A Choice brings its own items, context and decision id."""
        if isinstance(shown, Choice):
            context, decision_id, shown = shown.context, shown.decision_id, shown.items
        items = [shown] if isinstance(shown, str | int) else shown
        if not 1 <= len(items) <= MAX_LISTED_ITEMS:
            raise InputError(
                f"an impression has 1 to {MAX_LISTED_ITEMS:,} items, not {len(items):,}"
            )
        names = [identifier(item, "item") for item in items]
        event = {"kind": "impression", "item": names if len(names) > 1 else names[0]}
        self._send(event, at, context=context, cluster=cluster, decision_id=decision_id)

    def conversion(
        self,
        item: Choice | Id,
        reward: float = True,
        *,
        context: Id = "",
        cluster: Id | None = None,
        decision_id: Id | None = None,
        at: datetime | None = None,
    ) -> None:
        """A shown item paid off. A Choice of one item brings its context and decision id."""
        if isinstance(item, Choice):
            if len(item.items) > 1:
                raise InputError("the choice has several items; name the one that converted")
            context, decision_id, item = item.context, item.decision_id, item.item
        name, amount = identifier(item, "item"), _number(reward, "reward")
        event = {"kind": "conversion", "item": name, "reward": amount}
        self._send(event, at, context=context, cluster=cluster, decision_id=decision_id)

    def flush(self) -> None:
        if self._pid != os.getpid():
            return  # anything queued is the parent's to send
        self._sender.flush()
        (count, error), self._failures = self._failures, (0, None)
        if error:
            raise type(error)(f"{count:,} events were not delivered: {error}")

    def close(self) -> None:
        if self._pid == os.getpid():
            self._at_exit.cancel()
            try:
                self.flush()
            finally:
                self._pid = None  # so that a later event is flushed at exit too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> None:
        self._failures = 0, None
        # Unlike atexit, this also runs when a child of the multiprocessing module ends.
        self._at_exit = Finalize(None, self.flush, exitpriority=0)
        self._sender, self._pid = Sender(self._brokers), os.getpid()

    def _send(self, event: Mapping[str, object], at: datetime | None, **ids: Id | None) -> None:
        named = {field: identifier(v, field) for field, v in ids.items() if v not in (None, "")}
        value = msgspec.json.encode({**event, **named, "ts": round(to_ms(at))})
        if self._pid != os.getpid():  # each process needs a producer of its own
            with _connecting.setdefault(os.getpid(), threading.Lock()):
                if self._pid != os.getpid():
                    self._connect()
        self._sender.send(self._topic, value, self._failed, headers=[NATIVE])

    def _failed(self, error: BetastreamError, _: bool) -> None:
        if not self._failures[0]:
            log.warning("an event was not delivered: %s", error)
        self._failures = self._failures[0] + 1, error


def _number(value: float, field: str) -> float:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, SupportsFloat) or not math.isfinite(value):
        raise InputError(f"{field} must be a finite number or a boolean, not {value!r}")
    return float(value)
