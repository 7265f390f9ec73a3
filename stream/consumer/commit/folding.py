"""From a window's rows to one update for each item."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from stream.consumer.commit.inheritance import first_named
from stream.consumer.commit.sums import parts_of_sums
from stream.consumer.rows import Rows
from stream.model.arrays import Ints
from stream.model.decay import fold
from stream.model.experiment import uncrossed
from stream.model.history import Buckets, delay_bins, fold_by_key, fold_by_time
from stream.model.parameters import Model
from stream.model.pooling import Cluster
from stream.model.priors import offered_prior
from stream.model.segments import Segment
from stream.model.series import texts_of
from stream.store import keys

Columns = dict[str, Sequence[Any]]  # an empty text stands for no value
Cell = tuple[float, float, float]  # successes and trials, and the time that they are decayed to


def fold_rows(
    model: Model,
    rows: Rows,
    entries: Sequence[bytes],
    clusters: Sequence[Cluster | None],
) -> Columns:
    """The columns that update_shard.lua takes, with a row for each entry. Each must have rows."""
    values, size = rows.values, len(entries)
    evidence = fold(model, rows.items, size, values.ts_ms, values.trials, values.successes)
    columns: Columns = {
        name.removesuffix("_ms"): column.tolist() for name, column in evidence._asdict().items()
    }
    for name, column in parts_of_sums(values).items():
        if column.any():
            columns[name] = [
                total or "" for total in np.bincount(rows.items, column, size).tolist()
            ]
    for name, buckets in _series(rows, (evidence.ts_ms // 1000).astype(np.int64)):
        columns[name] = texts_of(buckets, size)

    joined: Sequence[Cluster | None] = [None] * size
    if len(clusters) > 1:
        joined = [clusters[number] for number in first_named(rows, size).tolist()]
        columns["cluster"] = [cluster.name if cluster else "" for cluster in joined]
    if len(clusters) > 1 or model.network:
        contexts = (keys.name_of(entry)[0] if model.network else "" for entry in entries)
        pairs = zip(contexts, joined, strict=True)
        columns["prior"] = [offered_prior(model, *pair) or "" for pair in pairs]
    return columns


class CellFolder:
    """For the segments of one window, without the features that are `refused`."""

    def __init__(self, segments: Sequence[Segment | None], refused: Collection[str]) -> None:
        names: dict[str, int] = defaultdict(count().__next__, {"{}": -1})
        pairs = (uncrossed((segment or Segment()).without(refused)) for segment in segments)
        self._numbers = np.array([[names[part.name] for part in pair] for pair in pairs])
        self._names = list(names)[1:]

    def fold(self, model: Model, rows: Rows, size: int) -> list[dict[str, Cell] | str]:
        """The cells of each of `size` items, by name."""
        numbers, width = self._numbers[rows.segments], len(self._names)
        used, _ = places = np.nonzero(numbers >= 0)
        cells, indexes = np.unique(rows.items[used] * width + numbers[places], return_inverse=True)
        ts_ms, trials, successes = rows.values.ts_ms, rows.values.trials, rows.values.successes
        sums = fold(model, indexes, len(cells), ts_ms[used], trials[used], successes[used])
        columns = sums.hits, sums.hits + sums.misses, sums.ts_ms
        counts = zip(*(column.tolist() for column in columns), strict=True)

        by_item: list[dict[str, Cell]] = [{} for _ in range(size)]
        for cell, own in zip(cells.tolist(), counts, strict=True):
            item, number = divmod(cell, width)
            by_item[item][self._names[number]] = own
        return [own or "" for own in by_item]


def _series(rows: Rows, newest_s: Ints) -> Iterator[tuple[str, Buckets]]:
    """Those of the history's series that have any rows."""
    values, is_dated = rows.values, rows.values.is_conversion & ~np.isnan(rows.values.delays_ms)
    seconds = values.ts_ms.astype(np.int64) // 1000
    events = Buckets(rows.items, seconds, values.trials, values.successes)
    for name, belongs in (
        ("rewards", ~(values.is_impression | values.is_conversion)),
        ("shown", values.is_impression | is_dated),
        ("undated", values.is_conversion & ~is_dated),
    ):
        if belongs.any():
            yield name, fold_by_time(events.where(belongs), newest_s)
    if is_dated.any():
        bins = delay_bins(values.delays_ms[is_dated])
        yield "delays", fold_by_key(events.where(is_dated)._replace(keys=bins))
