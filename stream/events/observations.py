"""From the fields of a batch of events to what each says about each of its items."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from stream.events.amounts import read_amounts
from stream.events.attributing import Attributing
from stream.events.cases import Cells
from stream.events.dating import dated, event_times, record_times
from stream.events.features import read_segments
from stream.events.fields import Fields, Kinds
from stream.events.ids import Tokens, digests_of, tokens_of
from stream.events.notes import Notes
from stream.events.values import Values
from stream.model.arrays import Floats, Ints, Mask
from stream.model.parameters import Model
from stream.model.segments import Segment

Name = str | tuple[str, str]  # an item with no context, or (context, item)
T = TypeVar("T")


class Observations(NamedTuple):
    """A row for each item of each usable message, in the messages' order."""

    messages: Ints  # the row's message, by its index in the batch
    names: Sequence[Name]
    clusters: Sequence[str | None] | None
    segments: Sequence[Segment | None] | None
    adjusted: dict[str, Mask]  # the rows that were changed to be usable, by the kind of change
    values: Values
    notes: Notes | None = None  # for attribution; they have rows of their own
    faults: dict[int, str] = {}  # by message, why its features and position were dropped

    def among(self, indexes: Ints) -> "Observations":
        """With the messages numbered as in a larger batch, in which they are at `indexes`."""
        return self._replace(
            messages=indexes[self.messages],
            notes=self.notes and self.notes._replace(messages=indexes[self.notes.messages]),
            faults={int(indexes[index]): fault for index, fault in self.faults.items()},
        )


def observe(
    model: Model, fields: Fields, cases: dict[int, Cells], record_ms: Floats, now_ms: float
) -> Observations:
    """Read every message that can be read, and leave the verdicts on the others in `fields`."""
    kinds, record_ms = fields.kinds(), record_times(record_ms)
    attributing = Attributing(model.attribution, fields, kinds)
    items, listed = fields.items(exempt={*cases, *attributing.itemless})
    _check_lists(model, fields, kinds, listed)
    contexts, decision_ids = fields.names("context"), fields.names("decision_id")
    event_ids = fields.names("event_id")

    amounts = read_amounts(model, fields, kinds, [*cases])
    own_ms, corrected = event_times(fields, record_ms, now_ms)
    ts_ms, delays_ms = dated(fields, own_ms, kinds.conversion | kinds.reversal, decision_ids)
    no_ids = np.zeros(fields.size, np.uint64)
    values = Values(
        ts_ms=ts_ms,
        delays_ms=delays_ms,
        trials=amounts.trials,
        successes=amounts.successes,
        fractions=amounts.fractions,
        weights=amounts.weights,
        is_impression=kinds.impression,
        is_conversion=kinds.conversion,
        ids=no_ids,
        decisions=no_ids,
    )
    adjusted = amounts.adjusted | {"time_corrected": corrected}
    segments, faults = read_segments(fields) or (None, {})
    if faults:
        adjusted["features_dropped"] = np.isin(np.arange(fields.size), list(faults))

    names: Sequence[Name] = items
    if contexts:
        names = [(c, item) if c else item for c, item in zip(contexts, items, strict=True)]
    found = Observations(
        np.arange(fields.size), names, fields.names("cluster"), segments, adjusted, values
    )
    notes = attributing.take_notes(
        items, listed, segments, values._replace(ts_ms=own_ms), np.fmin(record_ms, now_ms)
    )

    tokens = tokens_of(event_ids, decision_ids, kinds)
    if listed or cases or fields.verdicts:
        several: dict[int, Sequence[Name]] = {index: cells.names for index, cells in cases.items()}
        for index, its_items in listed.items():
            context = contexts and contexts[index]
            several[index] = [(context, item) for item in its_items] if context else its_items
        found = _expanded(found, several, np.flatnonzero(fields.verdicts.spared(fields.size)))
        tokens = tokens and Tokens._make(_at(column, found.messages) for column in tokens)
    if tokens:
        ids, decisions = (digests_of(column, found.names) for column in tokens)
        found = found._replace(values=found.values._replace(ids=ids, decisions=decisions))
    found = found._replace(notes=notes, faults=faults)
    return _with_cases(found, cases) if cases else found


def _check_lists(model: Model, fields: Fields, kinds: Kinds, listed: Collection[int]) -> None:
    """An amount could be each item's or the sum of all, and a note holds one converted item."""
    rewards = fields.raw("reward") if listed else []
    for index in listed:
        is_plain = kinds.conversion[index] and rewards[index] is None and not model.attribution
        if not (kinds.impression[index] or is_plain):
            detail = (
                "may be a list only in an impression, or in a conversion with no amount and no "
                "[attribution]; set `each` in [events] to make an event of each element"
            )
            fields.reject(index, "item", "invalid", detail)


def _expanded(
    found: Observations, several: dict[int, Sequence[Name]], usable: Ints
) -> Observations:
    """From a row for each message to one for each name of each usable message."""
    rows, names = usable, _at(found.names, usable) or []
    if several:
        lists = [
            several.get(index) or (name,)
            for index, name in zip(usable.tolist(), names, strict=True)
        ]
        rows = np.repeat(usable, np.fromiter(map(len, lists), np.int64, len(usable)))
        names = list(chain.from_iterable(lists))
    segments = _at(found.segments, rows)
    if segments and several:
        places = (np.arange(len(rows)) - rows.searchsorted(rows)).tolist()  # in the message's list
        segments = [s and s.shifted(place) for s, place in zip(segments, places, strict=True)]
    return Observations(
        messages=rows,
        names=names,
        clusters=_at(found.clusters, rows),
        segments=segments,
        adjusted={what: column[rows] for what, column in found.adjusted.items()},
        values=found.values.take(rows),
    )


def _with_cases(found: Observations, cases: dict[int, Cells]) -> Observations:
    """A row of a case succeeds only if it is the state shown, and has no cluster or segment."""
    of_case = np.isin(found.messages, list(cases))
    usable = [cases[index] for index in np.unique(found.messages[of_case]).tolist()]
    hits = chain.from_iterable(case.hits for case in usable)
    found.values.successes[of_case] *= np.fromiter(hits, bool)
    return found._replace(
        clusters=_without(found.clusters, of_case), segments=_without(found.segments, of_case)
    )


def _without(column: Sequence[T] | None, mask: Mask) -> Sequence[T | None] | None:
    return column and [None if out else v for out, v in zip(mask.tolist(), column, strict=True)]


def _at(column: Sequence[T] | None, rows: Ints) -> list[T] | None:
    return list(map(column.__getitem__, rows.tolist())) if column else None
