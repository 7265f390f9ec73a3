"""A local copy of the records that choices use, which a thread keeps fresh while they are used."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from stream.errors import InputError, RetryError
from stream.model.posterior import Record
from stream.serving.source import Source, Wanted
from stream.store import keys
from stream.store.items import unseen

WARM_S = 10  # for how long after its last use a record is kept fresh
MAX_KEPT = 200_000  # records; the older ones are there for when Redis is away

log = logging.getLogger("betastream")


class Copy(NamedTuple):
    records: list[Record]
    read_s: float  # on the monotonic clock; minus infinity for a prior that stands in


class Snapshot:
    def __init__(self, source: Source, max_age_s: float, on_refresh: Callable[[], None]) -> None:
        self.model = source.namespace.model()
        self._source = source
        self._period_s = max_age_s / 2
        self._on_refresh = on_refresh
        self._copies: dict[Wanted, Copy] = {}
        self._kept = 0
        self._damaged: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Forget the thread and what it was keeping fresh, as a forked child must."""
        self._lock = threading.Lock()
        self._used_s: dict[Wanted, float] = {}
        self._refreshing = self._away = False

    def get(self, wishes: Sequence[Wanted]) -> list[Copy]:
        """Waits for Redis only for what has not been used lately, and not while Redis is away."""
        cold = [w for w in wishes if w not in self._used_s or w not in self._copies]
        if cold and not self._away:
            try:
                self._read(cold)
            except RetryError as error:
                self._note_away(error)
        with self._lock:
            self._used_s.update(dict.fromkeys(wishes, time.monotonic()))
            if not self._refreshing:
                self._refreshing = True
                threading.Thread(target=self._keep_fresh, name="betastream", daemon=True).start()
        return [self._copies.get(wish) or self._stand_in(wish) for wish in wishes]

    def cool(self) -> None:
        """Let the thread end."""
        with self._lock:
            self._used_s = {}

    def report(self, damaged: Sequence[str]) -> None:
        for key in set(damaged) - self._damaged:
            log.warning("%r is damaged, and left out", key)
        self._damaged.update(damaged)

    def _stand_in(self, wish: Wanted) -> Copy:
        if wish.item is None:
            raise RetryError("Redis is away, and this context's items have not been read yet")
        return Copy([unseen(self.model, keys.entry(wish.context, wish.item))], float("-inf"))

    def _read(self, wishes: Sequence[Wanted]) -> None:
        started_s = time.monotonic()
        self.model, found, damaged = self._source.read(wishes)
        self.report(damaged)
        with self._lock:
            for wish, records in found.items():
                self._forget(wish)  # so that the dict stays in the order of reading
                self._copies[wish] = Copy(records, started_s)
                self._kept += len(records) + 1
            if self._kept > 2 * MAX_KEPT:
                for wish in list(islice(self._copies, len(self._copies) // 2)):
                    if wish not in found:
                        self._forget(wish)

    def _forget(self, wish: Wanted) -> None:
        if copy := self._copies.pop(wish, None):
            self._kept -= len(copy.records) + 1

    def _keep_fresh(self) -> None:
        due_s = time.monotonic() + self._period_s
        while True:
            time.sleep(max(due_s - time.monotonic(), 0))
            due_s = time.monotonic() + self._period_s
            with self._lock:
                since_s = time.monotonic() - max(WARM_S, 3 * self._period_s)
                self._used_s = {w: used_s for w, used_s in self._used_s.items() if used_s > since_s}
                if not (warm := list(self._used_s)):
                    self._refreshing = self._away = False
                    self._on_refresh()
                    return
            try:
                self._read(warm)
                self._away = False
            except InputError:  # a context has outgrown the limit; its next caller is told so
                with self._lock:
                    self._used_s = {w: s for w, s in self._used_s.items() if w.item is not None}
                self._away = False
            except Exception as error:  # without this thread, choices would be frozen for good
                if self._used_s:  # else the client was closed in the middle of the read
                    self._note_away(error)
            self._on_refresh()

    def _note_away(self, error: Exception) -> None:
        if not self._away:
            log.warning("choosing from a stale snapshot: %s", error)
        self._away = True
