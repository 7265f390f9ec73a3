"""A worker's poll loop: fill one window while the one before it is written.

It is always in one of two states. While `Loading` it fetches nothing, and tries to learn its
offsets from Redis. While `Reading` it fetches from them. Any RetryError and any new `Orders` lead
back to `Loading`.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from stream.clock import Clock
from stream.consumer.commit.committer import Committer, Session
from stream.consumer.decoding import Decoding
from stream.consumer.recovery import Recovery
from stream.consumer.tally import Tally
from stream.consumer.tuning import release_memory
from stream.consumer.window import MAX_BYTES, Window
from stream.errors import RetryError
from stream.kafka.fetcher import Fetcher
from stream.kafka.records import Records
from stream.store.partitions import Partition

MAX_POLL = 10_000  # messages; more would not fit the processor's cache
CAUGHT_UP = 5000  # offsets behind
# Under a backlog, how long a window stays open: if it folds well, and if it does not.
MIN_WINDOW_S, MAX_WINDOW_S = 0.5, 10.0
CHECKPOINT_S = 1.0  # how often a write moves the offsets of the shards that it does not touch
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.05, 2.0
IDLE_S = 0.01

Offsets = Mapping[Partition, int]

log = structlog.get_logger()


class Orders(NamedTuple):
    number: int
    share: frozenset[tuple[str, int]] = frozenset()  # of the partitions, by topic and number
    cause: str | None = None  # the trouble that led to them, if any did
    until: Offsets | None = None  # where the consumer is to stop


class Progress(NamedTuple):
    """How a loop stands under some orders."""

    number: int = -1
    trouble: str | None = None
    written: Offsets = {}  # every event before these is in Redis
    checkpointed: Offsets = {}  # and every shard says so
    fingerprint: str | None = None  # of the settings; None while loading

    def agrees_with(self, fingerprints: Collection[str | None], applied: Offsets) -> bool:
        """Whether the shards, as read since, are as the loop takes them to be."""
        if self.fingerprint is None:
            return True
        is_behind = any(applied.get(p, -1) < offset for p, offset in self.checkpointed.items())
        return not is_behind and set(fingerprints) == {self.fingerprint}


@dataclass
class Loading:
    retry_at_s: float = 0


@dataclass
class Reading:
    session: Session
    fetcher: Fetcher | None  # None with no partitions
    window: Window  # being filled
    checkpoint_at_s: float
    unread: deque[Records] = field(default_factory=deque)  # polled, and waiting for room
    ends: list[tuple[str, int, int]] = field(default_factory=list)  # that come after those
    drained: bool = False  # whether the last poll took all that there was
    writing: Future[None] | None = None


class Loop:
    def __init__(
        self,
        fetch: Callable[[Offsets], Fetcher],
        decoding: Decoding,
        recovery: Recovery,
        committer: Committer,
        record: Callable[[Tally], None],
        clock: Clock,
    ) -> None:
        # Other threads replace `orders`, and read the next two.
        self.orders: Orders | None = None
        self.progress = Progress()
        self.turned_s = clock.monotonic_s()
        self.state: Loading | Reading = Loading()
        self._fetch, self._decoding, self._recovery = fetch, decoding, recovery
        self._committer, self._record, self._clock = committer, record, clock
        self._thread = ThreadPoolExecutor(1, "committer")
        self._backoff_s = FIRST_BACKOFF_S

    def run(self, stop: threading.Event) -> None:
        try:
            while not stop.is_set():
                if not self.turn():
                    stop.wait(IDLE_S)
            if isinstance(self.state, Reading):
                self.state.session.ending.set()
            with suppress(RetryError):  # whoever comes next reads those events again
                self.flush()
        finally:
            self._drop(retry_at_s=0)
            self._thread.shutdown()

    def turn(self) -> bool:
        """Poll once, and do what is due. Gives whether there was anything to wait on."""
        self.turned_s = self._clock.monotonic_s()
        if not (orders := self.orders):
            return False
        try:
            if orders.number != self.progress.number:
                self._obey(orders)
            if isinstance(state := self.state, Reading):
                self._read(state)
                self._write_if_due(state, orders)
                return state.fetcher is not None
            if self._clock.monotonic_s() >= state.retry_at_s:
                self._load(orders)
        except RetryError as error:
            self._start_over(error)
        return False

    def flush(self) -> None:
        """Put all that is in the open window in Redis."""
        if isinstance(state := self.state, Reading):
            self._await_write(state)
            self._write(state, checkpoint=True)
            self._await_write(state)

    def _obey(self, orders: Orders) -> None:
        self._drop(retry_at_s=0)
        self.progress = Progress(orders.number, self.progress.trouble)
        if orders.cause:
            raise RetryError(orders.cause)

    def _load(self, orders: Orders) -> None:
        release_memory()
        session, updates = self._recovery.load(orders.share)
        self._committer.begin(session, updates)
        window = Window(session.positions.partitions, session.positions.offsets.min(axis=1))
        offsets = window.positions()
        fetcher = self._fetch(offsets) if offsets else None
        self.state = Reading(session, fetcher, window, self._clock.monotonic_s() + CHECKPOINT_S)
        self.progress = self.progress._replace(
            written=offsets, checkpointed=offsets, fingerprint=session.writer.fingerprint
        )
        if named := {f"{p.topic}:{p.number}": offset for p, offset in offsets.items()}:
            log.info("reading", offsets=named, pid=os.getpid())

    def _read(self, state: Reading) -> None:
        window = state.window
        if state.writing and not self._has_room(state):
            wait([state.writing], IDLE_S)
        elif state.fetcher and not state.unread:
            records, state.ends = state.fetcher.poll(MAX_POLL)
            state.unread.extend(self._decoding.batches(records))
            state.drained = sum(map(len, records)) < MAX_POLL
        while state.unread and self._has_room(state):
            batch, now_ms = state.unread.popleft(), self._clock.epoch_ms()
            window.cover(batch, self._clock.monotonic_s(), now_ms)
            for decoded in self._decoding.decode(batch, now_ms):
                window.add(*decoded)
        while state.ends and not state.unread:
            window.reach(*state.ends.pop())

    def _has_room(self, state: Reading) -> bool:
        """The window that is being written takes memory too."""
        return not (state.window.is_full or (state.writing and state.window.nbytes > MAX_BYTES / 2))

    def _write_if_due(self, state: Reading, orders: Orders) -> None:
        if state.writing and not state.writing.done():
            return
        self._await_write(state)
        checkpoint = self._clock.monotonic_s() >= state.checkpoint_at_s
        if orders.until is not None and self._has_just_reached(state.window, orders.until):
            self._write(state, checkpoint=True)
        elif self._is_due(state) if state.window.messages else checkpoint:
            self._write(state, checkpoint=checkpoint)

    def _has_just_reached(self, window: Window, until: Offsets) -> bool:
        positions = window.positions()
        is_there = all(offset >= until.get(p, 0) for p, offset in positions.items())
        return is_there and positions != self.progress.checkpointed

    def _is_due(self, state: Reading) -> bool:
        """At once when caught up, for freshness. Under a backlog, as late as pays, for speed."""
        window = state.window
        age_s = self._clock.monotonic_s() - (window.opened_s or 0)
        if window.is_full or age_s >= (MIN_WINDOW_S if window.is_well_folded else MAX_WINDOW_S):
            return True
        assert state.fetcher
        return state.drained and state.fetcher.backlog(window.positions()) < CAUGHT_UP

    def _write(self, state: Reading, *, checkpoint: bool) -> None:
        """Hand the window to the committer, which must be free."""
        window, state.window = state.window, Window(state.window.partitions, state.window.ends)
        state.writing = self._thread.submit(self._commit, state.session, window, checkpoint)
        if checkpoint:
            state.checkpoint_at_s = self._clock.monotonic_s() + CHECKPOINT_S

    def _commit(self, session: Session, window: Window, checkpoint: bool) -> None:
        self._committer.commit(session, window, checkpoint=checkpoint)
        offsets, before = window.positions(), self.progress
        checkpointed = offsets if checkpoint else before.checkpointed
        self.progress = before._replace(trouble=None, written=offsets, checkpointed=checkpointed)
        self._backoff_s = FIRST_BACKOFF_S

    def _await_write(self, state: Reading) -> None:
        writing, state.writing = state.writing, None
        if writing:
            writing.result()

    def _start_over(self, error: RetryError) -> None:
        backoff_s = self._backoff_s
        self._drop(retry_at_s=self._clock.monotonic_s() + backoff_s)
        self._backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
        self._record(Tally(retries=1))
        if str(error) != self.progress.trouble:
            log.warning("starting over from the offsets in Redis", cause=str(error))
        self.progress = self.progress._replace(trouble=str(error), fingerprint=None)

    def _drop(self, retry_at_s: float) -> None:
        """Forget all that is not in Redis. A slice under way ends first, one way or the other."""
        state, self.state = self.state, Loading(retry_at_s)
        if isinstance(state, Reading):
            state.session.ending.set()
            try:
                with suppress(RetryError):
                    self._await_write(state)
            finally:
                if state.fetcher:
                    state.fetcher.close()
