"""Everything that a report says about a context."""

from contextlib import closing
from typing import NamedTuple

from stream.model.belief import Belief
from stream.model.experiment import split_cells
from stream.model.lift import Lift, design_effect_of, lift_of
from stream.model.parameters import Model
from stream.model.posterior import Posterior, summarise
from stream.model.reading import present_belief
from stream.model.regression import (
    Difference,
    PositionEffect,
    differences,
    fit_records,
    in_segment,
    local_leaders,
    positions,
)
from stream.model.verdict import Verdict
from stream.report.periods import Periods, periods_of
from stream.serving.comparison import Comparison, Standing, compared
from stream.store.cells import read_cells, refused_features
from stream.store.items import context_entries, read_items
from stream.store.namespace import Namespace

_TIMEOUT_S = 10


class Findings(NamedTuple):
    """An item has one index in `posteriors`, the beliefs, `periods` and `differences`."""

    namespace: str
    context: str
    at_ms: float
    model: Model
    posteriors: list[Posterior]
    belief: Belief  # as `compare` has it: with every item given the same segments and position
    observed: Belief  # with the traffic that each item has had
    comparisons: dict[str, Comparison]  # of the items that are not retired
    periods: Periods | None
    differences: list[Difference]
    positions: list[PositionEffect]
    lift: Lift | None
    verdict: Verdict | None
    damaged: list[str]  # the keys of items that could not be read


def read_findings(redis: str, name: str, context: str, now_ms: float) -> Findings:
    namespace = Namespace(redis, name, _TIMEOUT_S)
    with closing(namespace.connection):
        model = namespace.model()
        reading = read_items(namespace, model, context_entries(namespace, context))
        cells, groups = split_cells(read_cells(namespace, model, list(reading.by_entry), now_ms))
        watermark_ms, refused = namespace.watermark_ms(), refused_features(namespace)
    records = reading.records

    observed = belief = present_belief(model, records, now_ms, watermark_ms)
    live, exceptions = [row for row, record in enumerate(records) if not record.retired], {}
    if (fit := fit_records(model, records, cells, now_ms, refused)) and live:
        leaders = local_leaders(observed.take(live), fit, fit.rows[live])
        exceptions = {where: records[live[index]].item for where, index in leaders.items()}
    if fit:
        belief = in_segment(observed, fit, fit.rows, fit.design.known(()))
    posteriors, own = summarise(model, records, now_ms, belief=belief), belief.take(live)
    lift = lift_of(model, records, groups)
    standing = Standing(own, own, lift, exceptions, design_effect_of(model, records, groups))
    comparisons = compared([posteriors[row] for row in live], standing, None) if live else []
    return Findings(
        namespace=name,
        context=context,
        at_ms=now_ms,
        model=model,
        posteriors=posteriors,
        belief=belief,
        observed=observed,
        comparisons={comparison.item: comparison for comparison in comparisons},
        periods=periods_of(records),
        differences=sorted(differences(fit), key=_gap, reverse=True) if fit else [],
        positions=positions(fit) if fit else [],
        lift=lift,
        verdict=comparisons[0].verdict if comparisons else None,
        damaged=reading.damaged,
    )


def _gap(difference: Difference) -> float:
    """When one item gains in a segment, the rest lose beside it. By this, that item comes first."""
    return abs(difference.rate - difference.usual_rate)
