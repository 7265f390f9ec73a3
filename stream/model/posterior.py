"""Posteriors as users see them at a given time."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Literal

import numpy as np
from msgspec import Struct

from stream.model import beta as distribution
from stream.model.arrays import Floats
from stream.model.belief import Belief
from stream.model.parameters import Model
from stream.model.priors import PriorSource
from stream.model.reading import steady_shapes
from stream.model.record import Record, shapes_at

Interval = Literal["credible", "wilson"]


class Current(Struct, frozen=True, gc=False):
    """An item's rate now, allowing for a change and for conversions that are still to come.

    Attributes:
        rate, lower, upper: The mean and the 95% interval of what `choose` draws from.
        value: That mean in the units of `reward_range`.
        changed_ms: When the rate last changed, in epoch ms; None unless the counts show a change.
        rate_before: The rate before that change.
    """

    rate: float
    lower: float
    upper: float
    value: float
    changed_ms: float | None
    rate_before: float | None


class Posterior(Struct, frozen=True, gc=False):
    """What is known of an item at the time of reading. docs/model.md defines each field."""

    # These are copied from the Record's fields of the same names.
    context: str
    item: str
    cluster: str | None
    ts_ms: int | None
    trials: float
    successes: float
    prior_alpha: float
    prior_beta: float
    prior_source: PriorSource
    prior_members: int | None  # how many members the cluster's prior was fitted to
    retired: bool
    resolution_s: float | None  # for a time before the item's last event

    # These are as of the time of reading.
    alpha: float
    beta: float
    mean: float
    variance: float
    lower: float
    upper: float
    value: float  # the mean reward in the units of `reward_range`
    value_lower: float
    value_upper: float
    current: Current | None


_FIELDS = Posterior.__struct_fields__
_copied = attrgetter(*_FIELDS[: _FIELDS.index("alpha")])


def summarise(
    model: Model,
    records: Sequence[Record],
    at_ms: float,
    interval: Interval = "credible",
    belief: Belief | None = None,
) -> list[Posterior]:
    """`belief` is the records' present one, without which they get no `current`."""
    shapes = shapes_at(model, records, at_ms)
    plain = rates = _mean_and_ends(shapes, interval)
    if any(record.fractions for record in records):
        rates = _mean_and_ends(steady_shapes(model, records, at_ms), interval)
    variance = distribution.variance(*shapes)
    rows = np.column_stack([*shapes, plain[0], variance, *plain[1:], *model.in_units(rates)])
    currents = [None] * len(records) if belief is None else _currents(model, belief)
    return [
        Posterior(*_copied(record), *row, current)  # type: ignore[call-arg]
        for record, row, current in zip(records, rows.tolist(), currents, strict=True)
    ]


def _mean_and_ends(shapes: Floats, interval: Interval) -> Floats:
    ends = distribution.wilson_interval if interval == "wilson" else distribution.credible_interval
    return np.array([distribution.mean(*shapes), *ends(*shapes)])


def _currents(model: Model, belief: Belief) -> Sequence[Current | None]:
    rates = belief.mean()
    table = rates, *belief.interval(), model.in_units(rates), belief.changed_ms, belief.rate_before
    return [
        Current(rate, lower, upper, value, *((None, None) if math.isnan(at) else (at, before)))
        for rate, lower, upper, value, at, before in np.column_stack(table).tolist()
    ]


def leaders(model: Model, records: Sequence[Record], at_ms: float, count: int) -> list[Record]:
    """The best `count` by the interval's lower end, so that a long idle item does not lead."""
    alpha, beta = steady_shapes(model, records, at_ms)
    tail = (1 - distribution.LEVEL) / 2
    rivals = distribution.contenders(alpha, beta, np.full(len(records), tail), count)
    lower = distribution.quantile(alpha[rivals], beta[rivals], tail)
    return [records[i] for i in rivals[np.argsort(-lower, kind="stable")[:count]]]
