"""An item's state as it is read, and its alpha and beta at a given time."""

import struct
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from stream.model.arrays import Floats, floats
from stream.model.decay import decayed, remaining
from stream.model.parameters import Model
from stream.model.pooling import Cluster
from stream.model.priors import PriorSource, offered_prior, resolve_prior
from stream.model.state import State


class Record(State, gc=False):
    """An item's state, with its name and its prior. An item without events holds its prior."""

    context: str = ""
    item: str = ""
    prior_alpha: float = 1.0
    prior_beta: float = 1.0
    prior_source: PriorSource = "model"
    prior_members: int | None = None
    resolution_s: float | None = None  # for a past state, which is rebuilt from the history

    def resolve(self, model: Model, cluster: Cluster | None = None) -> "Record":
        """Fill in the prior. An unseen item takes the one that its first event would give it."""
        stored = self.prior
        if self.ts_ms is None and not stored:
            stored = offered_prior(model, self.context, cluster)
            self.cluster = cluster.name if cluster else None
        prior = resolve_prior(model, stored)
        self.prior_alpha, self.prior_beta, self.prior_source, self.prior_members = prior
        if self.ts_ms is None:
            self.alpha, self.beta = prior.alpha, prior.beta
        return self


def columns(records: Sequence[Record], *fields: str) -> Floats:
    """Numeric fields, as [field, record]. NaN stands for None."""
    return np.array([_column(list(map(attrgetter(field), records))) for field in fields])


def _column(values: list[Any]) -> Floats:
    try:
        return floats(values)
    except struct.error:  # some are None, and as a rule all, which NumPy is slow to find out
        is_empty = values.count(None) == len(values)
        return np.full(len(values), np.nan) if is_empty else np.array(values, np.float64)


def shapes_at(model: Model, records: Sequence[Record], at_ms: float) -> Floats:
    """Alpha and beta as [2, record], at a time that is never taken as before a record's own."""
    table = columns(records, "alpha", "beta", "prior_alpha", "prior_beta", "ts_ms", "seeded_ms")
    stored, priors, ts_ms, seeded_ms = table[:2], table[2:4], np.fmin(table[4], at_ms), table[5]
    shapes = decayed(model, stored, priors, at_ms - ts_ms)
    if model.decay_toward == "floor" and (late := seeded_ms > table[4]).any():
        # A seed that is newer than the item's events starts to decay only at its own time.
        spared = remaining(model, at_ms - seeded_ms) - remaining(model, at_ms - ts_ms)
        shapes += np.where(late, priors * spared, 0)
    floored: Floats = np.maximum(shapes, model.floor)
    return floored


def priors_left(model: Model, records: Sequence[Record], at_ms: float) -> Floats:
    """The part of `shapes_at` that is the prior's."""
    table = columns(records, "prior_alpha", "prior_beta", "since_ms", "seeded_ms")
    if model.decay_toward == "prior":
        return table[:2]
    age_ms = np.where(np.isnan(table[2]), 0, at_ms - np.fmax(table[2], table[3]))
    return table[:2] * remaining(model, age_ms)
