"""What the workers have done, and its way into the metrics and the log."""

import math
import threading
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from stream.clock import Clock
from stream.consumer.exported import ExportedItems
from stream.metrics import ConsumerMetrics
from stream.model.arrays import Floats
from stream.model.segments import MAX_FEATURES, MAX_VALUES
from stream.store.keys import Keys

REPEAT_WARNINGS_S = 30
_FAR_BEHIND = 20_000  # offsets

log = structlog.get_logger()


class Letters(NamedTuple):
    """The dead letters of one cause, and where one of them was."""

    field: str
    reason: str
    total: int
    example: dict[str, object]


class Timing(NamedTuple):
    """Of a window that had messages."""

    messages: int
    seconds: float  # from its first message until it was in Redis
    redis_s: float
    event_age_s: float | None


@dataclass
class Tally:
    """Plain data, so that it can pass from one process to another."""

    events: Counter[str] = field(default_factory=Counter)  # by what became of them
    adjusted: Counter[str] = field(default_factory=Counter)
    outcomes: dict[str, Floats] = field(default_factory=dict)  # trials and rewards, by context
    letters: list[Letters] = field(default_factory=list)
    busiest: list[bytes] = field(default_factory=list)
    damaged: list[bytes] = field(default_factory=list)
    overconverted: list[bytes] = field(default_factory=list)
    refused_features: Collection[str] = ()
    refused_cells: int = 0
    refused_notes: int = 0
    fault: str | None = None  # why some event's features were dropped
    timing: Timing | None = None
    retries: int = 0
    lost: int = 0


class Bookkeeper:
    """Thread-safe."""

    def __init__(
        self, keys: Keys, metrics: ConsumerMetrics, exported: ExportedItems, clock: Clock
    ) -> None:
        self.lost = 0  # events, as far as this consumer has found
        self._keys, self._metrics, self._exported, self._clock = keys, metrics, exported, clock
        self._lock = threading.Lock()
        self._warned_s: dict[object, float] = {}

    def record(self, tally: Tally) -> None:
        with self._lock:
            self.lost += tally.lost
            if sum(self._metrics.store.lag.values()) > _FAR_BEHIND:
                tally.overconverted = []  # their impressions may be in a partition still unread
            self._exported.nominate(tally.busiest)
            self._warn_of_items(tally)
            self._warn_of_events(tally)
            self._count(tally)

    def _count(self, tally: Tally) -> None:
        metrics = self._metrics
        for letters in tally.letters:
            metrics.dead_letters.labels(letters.field, letters.reason).inc(letters.total)
        for context, counts in tally.outcomes.items():
            metrics.count_outcomes(context, *counts.tolist())
        for adjustment, count in (+tally.adjusted).items():
            metrics.adjusted.labels(adjustment).inc(count)
        metrics.overconverted.inc(len(tally.overconverted))
        metrics.refused_cells.inc(tally.refused_cells)
        metrics.refused_notes.inc(tally.refused_notes)
        metrics.retries.inc(tally.retries)
        if timing := tally.timing:
            metrics.window_events.observe(timing.messages)
            metrics.window_seconds.observe(timing.seconds)
            metrics.redis_seconds.observe(timing.redis_s)
            if timing.event_age_s is not None:
                metrics.event_age_seconds.observe(timing.event_age_s)
        for outcome, count in (+tally.events).items():
            metrics.events.labels(outcome).inc(count)

    def _warn_of_items(self, tally: Tally) -> None:
        # One warning stands for all, since an eviction may take thousands.
        if named := [self._keys.item(entry).decode() for entry in sorted(set(tally.damaged))[:10]]:
            self._warn(len(named), "damaged or missing keys; their updates are held", keys=named)
        if entries := tally.overconverted:
            details = {"key": self._keys.item(entries[0]).decode(), "items": len(entries)}
            problem = "more conversions than impressions, or more reversals than successes"
            self._warn("overconverted", problem, **details)

    def _warn_of_events(self, tally: Tally) -> None:
        for *cause, total, example in tally.letters:
            self._warn(tuple(cause), "dead letter", count=total, **example)
        if features := sorted(tally.refused_features):
            limits = f"{MAX_FEATURES} features, of {MAX_VALUES} values each"
            self._warn("features", "left out of cells", features=features[:10], limits=limits)
        if cells := tally.refused_cells:
            self._warn("cells", "no room for new cells; their items still count", cells=cells)
        if notes := tally.refused_notes:
            problem = "one user has too many events to attribute them all"
            self._warn("notes", problem, left_out=notes)
        if tally.fault:
            self._warn("fault", "counted without features or position", cause=tally.fault)

    def _warn(self, subject: object, message: str, **details: object) -> None:
        """At most once in a while for each subject: the metrics have the totals."""
        if self._clock.monotonic_s() > self._warned_s.get(subject, -math.inf) + REPEAT_WARNINGS_S:
            self._warned_s[subject] = self._clock.monotonic_s()
            log.warning(message, **details)
