"""Posteriors as they are stored, and as users see them at a given time."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream.model import beta as distribution
from stream.model.arrays import Floats
from stream.model.decay import decayed
from stream.model.parameters import Model, Prior

PriorSource = Literal["model", "cluster", "own"]
Interval = Literal["credible", "wilson"]


class Record(Struct, frozen=True, gc=False):
    """An item's state at `ts_ms`, undecayed since. An unseen item holds its prior and no time."""

    context: str
    item: str
    cluster: str | None
    alpha: float
    beta: float
    ts_ms: int | None
    trials: float
    successes: float
    prior_alpha: float
    prior_beta: float
    prior_source: PriorSource
    prior_members: int | None  # how many members the cluster's prior was fitted to
    retired: bool

    def with_prior(self, prior: Prior) -> Self:
        """This unseen item, starting from another prior."""
        alpha, beta = prior
        return replace(self, alpha=alpha, beta=beta, prior_alpha=alpha, prior_beta=beta)


class Posterior(Record, frozen=True, gc=False):
    """A Record with `alpha` and `beta` decayed to the time of reading, and their summaries."""

    mean: float
    variance: float
    lower: float
    upper: float


def shapes_at(model: Model, records: Sequence[Record], at_ms: float) -> tuple[Floats, Floats]:
    """Each record's alpha and beta at a time, which is never taken as before the record's own."""
    columns = [(r.alpha, r.beta, r.prior_alpha, r.prior_beta, r.ts_ms or at_ms) for r in records]
    table = np.array(columns, dtype=np.float64).reshape(-1, 5).T
    alpha, beta = np.maximum(decayed(model, table[:2], table[2:4], at_ms - table[4]), model.floor)
    return alpha, beta


def summarise(
    model: Model,
    records: Sequence[Record],
    at_ms: float,
    interval: Interval = "credible",
) -> list[Posterior]:
    alpha, beta = shapes_at(model, records, at_ms)
    ends = distribution.wilson_interval if interval == "wilson" else distribution.credible_interval
    spread = distribution.variance(alpha, beta), *ends(alpha, beta)
    rows = np.column_stack([alpha, beta, distribution.mean(alpha, beta), *spread]).tolist()
    return [
        Posterior(
            r.context, r.item, r.cluster, a, b, r.ts_ms, r.trials, r.successes, r.prior_alpha,
            r.prior_beta, r.prior_source, r.prior_members, r.retired, *summaries,
        )
        for r, (a, b, *summaries) in zip(records, rows, strict=True)
    ]  # fmt: skip


def leaders(model: Model, records: Sequence[Record], at_ms: float, count: int) -> list[Record]:
    """The best `count` by the interval's lower end, so that a long idle item does not lead."""
    alpha, beta = shapes_at(model, records, at_ms)
    tail = (1 - distribution.LEVEL) / 2
    # Quantiles are slow. By Markov's inequality a lower end is at most mean / (1 - tail), so
    # only items whose bound reaches the lower ends of the best means can be among the leaders.
    bound = distribution.mean(alpha, beta) / (1 - tail)
    likely = np.argsort(-bound)[:count]
    bar = distribution.quantile(alpha[likely], beta[likely], tail).min(initial=1)
    rivals = np.flatnonzero(bound >= bar)
    lower = distribution.quantile(alpha[rivals], beta[rivals], tail)
    return [records[i] for i in rivals[np.argsort(-lower, kind="stable")[:count]]]
