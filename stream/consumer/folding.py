"""From a window's rows to one update for each item, with the priors of those that may be new."""

from collections.abc import Callable, Sequence

import numpy as np

from stream.consumer.positions import Positions
from stream.consumer.window import Rows, Window
from stream.model.arrays import Floats, Ints, Mask
from stream.model.decay import Evidence, fold
from stream.model.parameters import Model
from stream.model.pooling import Moments, moments_of
from stream.store import keys
from stream.store.clusters import Cluster
from stream.store.writer import Origin, Update

StoredClusters = Callable[[Sequence[str]], list[Cluster]]


def fold_window(
    model: Model, window: Window, positions: Positions, stored_clusters: StoredClusters
) -> tuple[Update, Mask]:
    """The update, and which shards it touches in each partition. Winds the partitions' clocks."""
    entries = keys.entries(window.names)
    shards = np.fromiter(map(keys.shard_of, entries), np.int64, len(entries))
    rows = window.rows()
    np.maximum.at(positions.clocks_ms, rows.partitions, rows.ts_ms)
    # After a crash the shards differ, and each must be spared the events that it already has.
    pairs = rows.partitions * keys.SHARDS + shards[rows.items]
    fresh = rows.offsets >= positions.offsets.ravel()[pairs]
    rows, touched = rows.where(fresh), np.zeros(positions.offsets.shape, dtype=bool)
    touched.ravel()[pairs[fresh]] = True

    # A row with an id is a group of its own, because only Redis knows whether it is a resend.
    single = np.flatnonzero(rows.ids >= 0)
    groups = rows.items.copy()
    groups[single] = np.arange(len(single)) + len(entries)
    size = len(entries) + len(single)
    evidence = fold(model, groups, size, rows.ts_ms, rows.trials, rows.successes)
    used = np.isfinite(evidence.ts_ms)

    update = Update(
        entries=entries,
        shards=shards,
        origins=_origins(model, window, rows, stored_clusters),
        row_entries=np.concatenate([np.arange(len(entries)), rows.items[single]])[used],
        row_origins=_first_named(groups, size, rows.origins)[used],
        row_events=np.bincount(groups, rows.leads, size)[used].astype(np.float64),
        evidence=Evidence(*(column[used] for column in evidence)),
        ids=[window.ids[place] or b"" for place in rows.ids[single].tolist()],
        newest_ms=float(positions.clocks_ms.max(initial=0)),
    )
    return update, touched


def _first_named(groups: Ints, size: int, origins: Ints) -> Ints:
    named = np.flatnonzero(origins)
    first = np.full(size, len(origins))
    np.minimum.at(first, groups[named], named)
    chosen: Ints = np.append(origins, 0)[first]
    return chosen


def _origins(model: Model, window: Window, rows: Rows, stored: StoredClusters) -> list[Origin]:
    clusters = {c.name: c for c in stored(window.clusters)}
    if young := [name for name, c in clusters.items() if c.members < model.pooling.min_members]:
        # A backfill brings a whole cluster at once, before any of its members is stored.
        sums = _moments(model, window, rows).tolist()
        clusters |= {n: Cluster.fitted(model, n, Moments(*sums[window.origins[n]])) for n in young}
    return [
        Origin.of(key, clusters[key].prior, clusters[key].members)
        if isinstance(key, str)
        else Origin.of(None, key)
        for key in window.origins
        if key
    ]


def _moments(model: Model, window: Window, rows: Rows) -> Floats:
    size = len(window.names)
    trials = np.bincount(rows.items, rows.trials, size).astype(np.float64)
    successes = np.bincount(rows.items, rows.successes, size).astype(np.float64)
    clusters = _first_named(rows.items, size, rows.origins)
    return moments_of(model, clusters, len(window.origins), trials, successes)
