"""The priors that a window's new items inherit from their clusters."""

from collections.abc import Iterable, Sequence

import numpy as np

from stream.consumer.rows import Rows
from stream.model.arrays import Floats, Ints
from stream.model.parameters import Model
from stream.model.pooling import Cluster, Moments, moments_of


def first_named(rows: Rows, size: int) -> Ints:
    """For each of `size` items, the number of the first cluster that its rows name, or 0."""
    named = np.flatnonzero(rows.clusters)
    first = np.full(size, rows.size)
    np.minimum.at(first, rows.items[named], named)
    numbers: Ints = np.append(rows.clusters, 0)[first]
    return numbers


def with_newcomers(
    model: Model, stored: Sequence[Cluster], parts: Iterable[Rows], size: int
) -> list[Cluster | None]:
    """A window's clusters by number. One with too few stored members is fitted to the window.

    That is because a backfill brings a whole cluster at once, before any of its members is stored.
    """
    clusters: list[Cluster | None] = [None, *stored]
    least = model.pooling.min_members
    if young := [(n, one.name) for n, one in enumerate(stored, 1) if one.members < least]:
        sums = _moments(model, parts, size, len(clusters))
        for number, name in young:
            clusters[number] = Cluster.fitted(model, name, Moments(*sums[number].tolist()))
    return clusters


def _moments(model: Model, parts: Iterable[Rows], size: int, clusters: int) -> Floats:
    numbers, trials, successes = np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
    for rows in parts:
        numbers = np.where(numbers > 0, numbers, first_named(rows, size))
        trials += np.bincount(rows.items, rows.values.trials, size)
        successes += np.bincount(rows.items, rows.values.successes, size)
    return moments_of(model, numbers, clusters, trials, successes)
