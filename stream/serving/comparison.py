"""How items stand against each other."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from stream.model.belief import Belief
from stream.model.experiment import group_in, split_cells
from stream.model.lift import Lift, design_effect_of, lift_of
from stream.model.parameters import Model
from stream.model.payoffs import Payoffs
from stream.model.posterior import Posterior
from stream.model.ranking import expected_losses, rank_probabilities
from stream.model.reading import present_belief
from stream.model.record import Record
from stream.model.segments import Features
from stream.model.verdict import Verdict, verdict_of
from stream.serving.fits import Regression, read_regression
from stream.serving.query import Query
from stream.serving.source import Source

log = logging.getLogger("betastream")


class Comparison(Posterior, frozen=True, gc=False):
    """A `Posterior`, and how it stands against the others in `Client.compare`.

    Attributes:
        probability_best: The probability that this item's rate, or its payoff, is the highest.
        expected_loss: How far its rate, or its payoff, is expected to be below the highest.
        share: The share of choices among these items that it gets. That is `probability_best`,
            unless a retired item is among them or the context has features.
        payoff: Its mean reward times its value, less its cost. None without values or costs.
        lift: What the context's choices earn beyond its holdout, or None. The same in every row.
        verdict: Whether a test of these items can stop, or None for one item. Likewise.
    """

    probability_best: float
    expected_loss: float
    share: float
    payoff: float | None
    lift: Lift | None
    verdict: Verdict | None


class Standing(NamedTuple):
    belief: Belief
    for_choosing: Belief
    lift: Lift | None = None
    exceptions: dict[str, str] = {}  # for the verdict
    design_effect: float = 1  # likewise


def read_standing(
    source: Source,
    model: Model,
    records: list[Record],
    rivals: list[Record],
    features: Features,
    now_ms: float,
    is_whole: bool,
) -> Standing:
    """Of the `rivals`, which are among the `records`. Those may be the whole context's."""
    belief = for_choosing = present_belief(model, rivals, now_ms, source.namespace.watermark_ms())
    regression, groups = read_regression(source, model, records, now_ms)
    _warn_of_strangers(features, regression)
    exceptions = {}
    if regression:
        items = [record.item for record in rivals]
        exceptions = {} if features else regression.exceptions(belief, items)
        overall = belief, items, features
        belief = regression.adjusted(*overall)
        for_choosing = regression.adjusted(*overall, choosing=True)
    if not groups or not groups.segments:
        return Standing(belief, for_choosing, None, exceptions)
    has_holdout = any(g and g.is_holdout is not None for g in map(group_in, groups.segments))
    if has_holdout and not is_whole:  # the lift is the context's, whichever items are compared
        records = source.answer(model, Query(records[0].context, None, {}), None)
        _, groups = split_cells(source.cells(model, records, now_ms))
    lift, design_effect = lift_of(model, records, groups), design_effect_of(model, records, groups)
    return Standing(belief, for_choosing, lift, exceptions, design_effect)


def _warn_of_strangers(features: Features, regression: Regression | None) -> None:
    seen = regression.fit.design.values if regression else {}
    for name, value in features:
        if (name, value) not in seen:
            log.warning("there are no counts for %r; check its spelling", f"{name}={value}")


def compared(
    posteriors: Sequence[Posterior], standing: Standing, payoffs: Payoffs | None
) -> list[Comparison]:
    size, (belief, for_choosing, lift, exceptions, design_effect) = len(posteriors), standing
    best = shares = rank_probabilities(belief, 1, payoffs)[0]
    live = [row for row, p in enumerate(posteriors) if not p.retired]
    if len(live) < size or for_choosing is not belief:
        shares = np.zeros(size)
        if live:
            own = payoffs and payoffs.take(live)
            shares[live] = rank_probabilities(for_choosing.take(live), 1, own)[0]
    paid = payoffs.at(belief.mean()) if payoffs else np.full(size, None)
    rows = np.column_stack([best, expected_losses(belief, payoffs), shares, paid]).tolist()
    verdict = verdict_of([p.item for p in posteriors], belief, design_effect, payoffs)
    if verdict and not payoffs:  # the exceptions go by rates
        verdict = replace(verdict, exceptions=exceptions)
    return [
        Comparison(*astuple(p), *row, lift, verdict)  # type: ignore[call-arg]
        for p, row in zip(posteriors, rows, strict=True)
    ]
