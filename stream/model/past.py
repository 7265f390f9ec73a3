"""Reading an item's history as it stands: its buckets, and its state at a past time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream.model.arrays import Floats, Ints
from stream.model.decay import remaining
from stream.model.history import Buckets, History, fold_by_time, levels
from stream.model.parameters import Model
from stream.model.record import Record, columns, priors_left
from stream.model.series import history_of
from stream.model.state import hash_fields

_SUMS = hash_fields("sum")


class Bucket(Struct, frozen=True, gc=False):
    """An item's exact counts in one span of time, without decay.

    Attributes:
        start_ms, end_ms: The span, in epoch ms. It includes its start and not its end.
        trials, successes: A dated conversion counts where its impression does.
        rate: Successes for each trial, or None if there was no trial.
    """

    start_ms: int
    end_ms: int
    trials: float
    successes: float
    rate: float | None


class _Spans(NamedTuple):
    """Buckets, each narrowed to the time between its item's first event and its last."""

    items: Ints
    start_ms: Floats
    end_ms: Floats
    trials: Floats
    successes: Floats

    def share_before(self, at_ms: float) -> Floats:
        """As if each bucket's events were spread evenly."""
        return np.clip((at_ms + 1 - self.start_ms) / (self.end_ms - self.start_ms), 0, 1)


def buckets_of(record: Record) -> list[Bucket]:
    """Oldest first, and only those that have events."""
    rows = sorted(zip(*(column.tolist() for column in _spans([record])[1:]), strict=True))
    return [
        Bucket(int(start), int(end), trials, successes, successes / trials if trials else None)
        for start, end, trials, successes in rows
    ]


def trials_since(records: Sequence[Record], since_ms: float) -> Floats:
    spans = _spans(records)
    later = spans.trials * (1 - spans.share_before(since_ms))
    return np.bincount(spans.items, later, len(records)).astype(np.float64)


def as_of(model: Model, records: Sequence[Record], at_ms: float) -> list[Record]:
    """Each record without the events that came after a time. Those lose their history."""
    later = [record for record in records if record.ts_ms and record.ts_ms > at_ms]
    if not later:
        return list(records)
    spans = _spans(later)
    share = spans.share_before(at_ms)
    kept = remaining(model, at_ms - (spans.start_ms + np.minimum(spans.end_ms - 1, at_ms)) / 2)
    trials, successes, decayed_trials, hits = (
        np.bincount(spans.items, counts * weights, len(later))
        for weights in (share, share * kept)
        for counts in (spans.trials, spans.successes)
    )
    shapes = priors_left(model, later, at_ms) + np.maximum([hits, decayed_trials - hits], 0)
    widths_s = (spans.end_ms - spans.start_ms) / 1000 * (share > 0) * (share < 1)
    resolutions_s = np.bincount(spans.items, widths_s, len(later))

    rows = np.column_stack([*shapes, trials, successes, resolutions_s]).tolist()
    earlier = {id(r): _rewound(r, at_ms, *row) for r, row in zip(later, rows, strict=True)}
    return [earlier.get(id(record), record) for record in records]


def _rewound(
    record: Record,
    at_ms: float,
    alpha: float,
    beta: float,
    trials: float,
    successes: float,
    resolution_s: float,
) -> Record:
    assert record.ts_ms
    assert record.since_ms
    if not (record.rewards or record.shown or record.undated):  # as before an upgrade
        return replace(record, resolution_s=(record.ts_ms - record.since_ms) / 1000)
    has_begun = at_ms >= record.since_ms
    # The history has only trials and successes, so any other sum is taken to follow the successes.
    share = successes / record.successes if record.successes else trials / (record.trials or 1)
    sums = {name: getattr(record, name) * share for name in _SUMS}
    return replace(
        record,
        **sums | {"trials": trials, "successes": successes},
        **dict.fromkeys(History._fields, ""),
        alpha=alpha,
        beta=beta,
        ts_ms=round(at_ms) if has_begun else None,
        since_ms=record.since_ms if has_begun else None,
        resolution_s=resolution_s,
    )


def _spans(records: Sequence[Record]) -> _Spans:
    history = history_of(records)
    since_ms, ts_ms, lumped_ms = np.nan_to_num(columns(records, "since_ms", "ts_ms", "lumped_ms"))
    newest_s, lumped_s = (np.array([ts_ms, lumped_ms]) // 1000).astype(np.int64)
    rows = Buckets._make(map(np.concatenate, zip(*history[:3], strict=True)))
    # Nothing is known of when the lumped events came, so one span holds all up to their end.
    rows = rows._replace(keys=np.clip(rows.keys, lumped_s[rows.items], newest_s[rows.items]))
    items, starts_s, trials, successes = fold_by_time(rows, newest_s)
    ends_s = starts_s + (1 << levels(starts_s, newest_s[items]))
    start_ms = np.maximum(starts_s * 1000.0 * (starts_s > lumped_s[items]), since_ms[items])
    end_ms = np.maximum(np.minimum(ends_s * 1000.0, ts_ms[items] + 1), start_ms + 1)
    return _Spans(items, start_ms, end_ms, trials, successes)
