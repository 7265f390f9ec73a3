"""Deals the partitions that the group gives this consumer among its workers."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import structlog

from stream.clock import Clock
from stream.consumer.loop import Loop, Offsets, Orders, Progress
from stream.consumer.workers.child import Child
from stream.consumer.workers.pace import Pace
from stream.errors import RetryError
from stream.kafka.membership import Membership
from stream.metrics import ConsumerMetrics

PERIOD_S = 0.02
MIRROR_S = 1.0
ASK_S = 0.25  # how often to ask whether the other members have caught up too
STALLED_S = 60  # longer than all the timeouts that one turn of a loop can meet

_CALM = "the stream is calm, so one worker takes all the partitions"
_BEHIND = "there is a backlog, so all the workers share the partitions"

log = structlog.get_logger()


class Until(NamedTuple):
    """Where to stop."""

    offsets: Offsets
    is_reached: Callable[[], bool]  # by all members


class Crew:
    """The first worker's loop runs in this process. Thread-safe."""

    def __init__(
        self,
        membership: Membership,
        first: Loop,
        children: Sequence[Child],
        pace: Pace | None,
        metrics: ConsumerMetrics,
        clock: Clock,
    ) -> None:
        """With a `pace`, the first worker takes all the partitions for as long as it keeps up."""
        self._pace = pace
        self.size = 1 + len(children)
        self.has_loaded = self.has_caught_up = False
        self._membership, self._metrics, self._clock = membership, metrics, clock
        self._first, self._children = first, children
        self._workers: list[Loop | Child] = [first, *children]
        self._dealing, self._polling = threading.Lock(), threading.Lock()
        self._number = self._rebalances = 0
        self._until: Until | None = None
        self._mirrored: Offsets = {}
        self._mirror_at_s = self._ask_at_s = 0.0
        first.orders = Orders(self._number)
        metrics.last_poll.set_function(lambda: clock.epoch_ms() / 1000 - self._idle_s())

    @property
    def owned(self) -> frozenset[tuple[str, int]]:
        return self._membership.owned

    @property
    def trouble(self) -> str | None:
        return next(filter(None, (worker.progress.trouble for worker in self._workers)), None)

    def progress(self) -> list[Progress]:
        """Of the workers that have the current orders."""
        everyone = (worker.progress for worker in self._workers)
        return [progress for progress in everyone if progress.number == self._number]

    def why_stalled(self) -> str | None:
        idle_s = self._idle_s()
        return f"the loop has not turned for {idle_s:.0f} s" if idle_s > STALLED_S else None

    def start_over(self, cause: str, seen: Sequence[Progress]) -> None:
        """Have every worker load its offsets again, unless they were told to since it was seen."""
        if all(progress.number == self._number for progress in seen):
            self._deal(cause)

    def note_lag(self, lag: int, ends: int) -> None:
        if self._pace and self._children and self._rebalances:
            before = self._pace.needs_all
            self._pace.note(self._clock.monotonic_s(), lag, ends)
            if self._pace.needs_all != before:
                log.info(_CALM if before else _BEHIND, lag=lag)
                self._deal(None)

    def run(self, until: Until | None, stop: threading.Event) -> None:
        self._until = until
        # The first worker settles where a new namespace starts. Then all begin together.
        while not (self.has_loaded and all(child.has_started.is_set() for child in self._children)):
            self.has_loaded = self.has_loaded or self._first.progress.fingerprint is not None
            if stop.wait(PERIOD_S):
                return
        with self._polling:
            if not stop.is_set():
                self._membership.join()
            while not stop.is_set():
                if self.why_stalled():  # unpolled, the member leaves its group in the end
                    stop.wait(PERIOD_S)
                else:
                    self._turn()
                if until and self._has_reached(until):
                    self.has_caught_up = True
                    stop.set()

    def close(self) -> None:
        """Once all have been told to stop."""
        for child in self._children:
            child.has_ended.wait(STALLED_S)
        with self._polling:
            self._mirror()
            self._membership.close()

    def _turn(self) -> None:
        cause = None
        try:
            self._membership.poll(PERIOD_S)
        except RetryError as error:
            cause = str(error)
        rebalances = self._membership.rebalances - self._rebalances
        self._rebalances += rebalances
        self._metrics.rebalances.inc(rebalances)
        if cause or rebalances:
            self._deal(cause)
        if self._clock.monotonic_s() >= self._mirror_at_s:
            self._mirror_at_s = self._clock.monotonic_s() + MIRROR_S
            self._mirror()

    def _deal(self, cause: str | None) -> None:
        with self._dealing:
            self._number += 1
            owned, until = sorted(self.owned), self._until and self._until.offsets
            active = self.size if not self._pace or self._pace.needs_all else 1
            self._metrics.workers.set(min(active, len(owned)))
            for index, worker in enumerate(self._workers):
                share = frozenset(owned[index::active] if index < active else ())
                worker.orders = Orders(self._number, share, cause, until)

    def _written(self) -> Offsets:
        return {p: offset for own in self.progress() for p, offset in own.written.items()}

    def _mirror(self) -> None:
        if (written := self._written()) and written != self._mirrored:
            self._membership.mirror(written)
            self._mirrored = written

    def _has_reached(self, until: Until) -> bool:
        progress = self.progress()
        checkpointed = (pair for own in progress for pair in own.checkpointed.items())
        if (
            not (len(progress) == self.size and all(own.fingerprint for own in progress))
            or any(offset < until.offsets.get(p, 0) for p, offset in checkpointed)
            or self._clock.monotonic_s() < self._ask_at_s
        ):
            return False
        self._ask_at_s = self._clock.monotonic_s() + ASK_S
        with suppress(RetryError):
            return until.is_reached()
        return False

    def _idle_s(self) -> float:
        return self._clock.monotonic_s() - min(worker.turned_s for worker in self._workers)
