"""The rules that turn an event's fields into trials and successes at a time."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from stream.events.cases import Cells
from stream.events.fields import Fields
from stream.model.arrays import Floats, Ints, Mask
from stream.model.parameters import Model, Prior

MAX_WEIGHT = 1e6
MAX_TRIALS = 1e12
MAX_AHEAD_MS = 60_000

Name = str | tuple[str, str]  # an item with no context, or (context, item)
T = TypeVar("T")


class Observations(NamedTuple):
    """A row for each item of each usable message, in the messages' order."""

    places: Ints  # the row's message, by its place in the batch
    names: Sequence[Name]
    ts_ms: Floats
    trials: Floats  # 0 for a conversion, whose trial was its impression
    successes: Floats
    origins: Sequence[str | Prior | None] | None  # the row's cluster, or a network cell's prior
    ids: list[bytes | None] | None  # what the ledger knows the row by
    adjusted: dict[str, Mask]  # the rows with a capped weight, a clipped reward, a corrected time


def observe(
    model: Model, fields: Fields, cases: dict[int, Cells], record_ms: Floats, now_ms: float
) -> Observations:
    """Read every message that can be read, and leave the verdicts on the others in `fields`."""
    items, listed = fields.items(exempt=cases)
    impression, conversion = fields.kinds()
    for place in listed:
        if not impression[place]:
            fields.reject(place, "item", "invalid", "may be a list only in an impression")
    trials, successes, adjusted = _amounts(model, fields, impression, conversion, list(cases))
    ts_ms, adjusted["time_corrected"] = _times(fields, record_ms, now_ms)
    contexts = fields.names("context")
    origins: Sequence[str | Prior | None] | None = fields.names("cluster")
    tokens = _tokens(fields, impression, conversion)

    names: Sequence[Name] = items
    if contexts:
        names = [(c, item) if c else item for c, item in zip(contexts, items, strict=True)]
    places = np.flatnonzero(fields.verdicts.spared(fields.size))
    if listed or cases or fields.verdicts:
        several: dict[int, Sequence[Name]] = {place: cells.names for place, cells in cases.items()}
        for place, its_items in listed.items():
            context = contexts and contexts[place]
            several[place] = [(context, item) for item in its_items] if context else its_items
        per_message = [several.get(place) or (names[place],) for place in places.tolist()]
        names = list(chain.from_iterable(per_message))
        places = np.repeat(places, np.fromiter(map(len, per_message), np.int64, len(places)))
        origins, tokens = _at(origins, places), _at(tokens, places)
        ts_ms, trials, successes = ts_ms[places], trials[places], successes[places]
        adjusted = {what: rows[places] for what, rows in adjusted.items()}

    ids = None
    if tokens:
        ids = [_digest(t, name) if t else None for t, name in zip(tokens, names, strict=True)]
    found = Observations(places, names, ts_ms, trials, successes, origins, ids, adjusted)
    return _with_cells(found, cases) if cases else found


def _with_cells(found: Observations, cases: dict[int, Cells]) -> Observations:
    """Each row of a case has its node's prior, and succeeds only if it is the state shown."""
    is_cell = np.isin(found.places, list(cases))
    usable = [cases[place] for place in np.unique(found.places[is_cell]).tolist()]
    found.successes[is_cell] *= np.fromiter(chain.from_iterable(c.hits for c in usable), bool)
    priors = chain.from_iterable(cells.priors for cells in usable)
    rows = zip(is_cell.tolist(), found.origins or [None] * len(is_cell), strict=True)
    return found._replace(origins=[next(priors) if cell else cluster for cell, cluster in rows])


def _at(column: Sequence[T] | None, places: Ints) -> list[T] | None:
    return [column[place] for place in places.tolist()] if column else None


def _amounts(
    model: Model, fields: Fields, impression: Mask, conversion: Mask, cases: list[int]
) -> tuple[Floats, Floats, dict[str, Mask]]:
    low, high = model.reward_range
    reward = np.where(impression, low, fields.rewards(low, high))
    reward[conversion & np.isnan(reward)] = high
    outside = (reward < low) | (reward > high)
    if not model.clip:
        fields.reject(outside, "reward", "out_of_range", f"must be from {low:g} to {high:g}")
    successes = (np.clip(reward, low, high) - low) / (high - low)
    trials = np.where(conversion, 0.0, 1.0)

    counted = np.zeros(fields.size, dtype=bool)
    if "trials" in fields or "successes" in fields:
        counted, count, hits = _counts(fields, ~np.isnan(reward))
        trials, successes = np.where(counted, count, trials), np.where(counted, hits, successes)
    trials[cases], successes[cases], counted[cases] = 1, 1, True
    fields.reject(np.isnan(successes), "reward", "missing", "is missing")

    adjusted = {"reward_clipped": outside}
    if "weight" in fields or model.max_update:
        weight = np.nan_to_num(fields.numbers("weight"), nan=1)
        absurd = (weight < 0) | (weight > MAX_WEIGHT)
        fields.reject(absurd, "weight", "out_of_range", f"must be from 0 to {MAX_WEIGHT:,.0f}")
        weight[absurd] = 0
        if model.max_update:
            capped = adjusted["weight_capped"] = (weight > model.max_update) & ~counted
            weight[capped] = model.max_update
        trials, successes = trials * weight, successes * weight
    return trials, successes, adjusted


def _counts(fields: Fields, rewarded: Mask) -> tuple[Mask, Floats, Floats]:
    trials, successes = fields.numbers("trials"), fields.numbers("successes")
    counted = ~(np.isnan(trials) & np.isnan(successes))
    fields.reject(counted & rewarded, "trials", "invalid", "cannot go with a reward or a kind")
    fields.reject(counted & np.isnan(trials), "trials", "missing", "is missing")
    fields.reject(counted & np.isnan(successes), "successes", "missing", "is missing")
    absurd = (trials < 0) | (trials > MAX_TRIALS)
    fields.reject(absurd, "trials", "out_of_range", f"must be from 0 to {MAX_TRIALS:,.0f}")
    impossible = (successes < 0) | (successes > trials)
    fields.reject(impossible, "successes", "out_of_range", "must be from 0 to the trials")
    return counted, trials, successes


def _times(fields: Fields, record_ms: Floats, now_ms: float) -> tuple[Floats, Mask]:
    """Whole milliseconds. One event dated 2099 would decay its item to nothing, so none may be."""
    record_ms = np.where(record_ms > 0, record_ms, now_ms)
    given = fields.times_ms()
    ts_ms = np.where(given > 0, given, record_ms)
    latest = np.minimum(record_ms, now_ms)
    ahead = ts_ms > latest + MAX_AHEAD_MS
    return np.rint(np.where(ahead, latest, ts_ms)), ahead


def _tokens(fields: Fields, impression: Mask, conversion: Mask) -> list[str | None] | None:
    """What makes each message the same as its resend. A decision's id covers the event's."""
    events, decisions = fields.names("event_id"), fields.names("decision_id")
    if not events and not decisions:
        return None
    nulls = [None] * fields.size
    kinds = (impression + 2 * conversion).tolist()
    return [
        f"{kind}{decision}" if decision else event and f"e{event}"
        for kind, decision, event in zip(kinds, decisions or nulls, events or nulls, strict=True)
    ]


def _digest(token: str, name: Name) -> bytes:
    context, item = ("", name) if isinstance(name, str) else name
    text = f"{len(token)}:{len(context)}:{token}{context}{item}"
    return blake2b(text.encode(), digest_size=16).digest()
