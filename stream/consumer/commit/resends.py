"""Leaving out resends, and adding up the conversions of one decision.

Only Redis knows which ids have been counted. A slice is first folded as if it knew none, and the
script that finds otherwise writes nothing and says which. The slice is then folded again.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream.consumer.rows import Rows
from stream.events.values import Values
from stream.model.arrays import Floats, Ints, Mask
from stream.store.ledger import ABSENT, CLAIM, Ledger
from stream.store.writer import Claims

Known = Mapping[Ledger, Mapping[int, float]]  # the amounts that the ledgers were found to hold

_VARIANTS = 0, 2**64 - 1, 2**63  # the bits of a digest to flip


class Deduplicated(NamedTuple):
    rows: Rows  # with each conversion's successes cut to what it adds
    counts: Mask  # the rows that are no resends
    claims: dict[Ledger, Claims]
    capped: Mask  # the conversions with ids of their own that a full reward cut short


def deduplicate(rows: Rows, shards: Ints, known: Known) -> Deduplicated:
    """`shards` gives the shard of each item."""
    values, counts = rows.values, np.ones(len(rows.items), bool)
    if not (values.ids.any() or values.decisions.any()):
        return Deduplicated(rows, counts, {}, ~counts)

    claims: dict[Ledger, Claims] = {}
    capped = ~counts
    ledgers: dict[Ledger, Mask] = {
        "impression": values.is_impression,
        "outcome": ~values.is_impression,
    }
    for ledger, belongs in ledgers.items():
        with_id = np.flatnonzero(belongs & (values.ids != 0))
        new = with_id[_first_unknown(values.ids[with_id], known.get(ledger, {}))]
        counts[with_id], counts[new] = False, True
        claimed = np.zeros(len(new), CLAIM)
        claimed["id"], claimed["expected"] = values.ids[new], ABSENT
        claims[ledger] = Claims(claimed, shards[rows.items[new]])

    if len(conversions := np.flatnonzero(counts & (values.decisions != 0))):
        decisions = _Decisions(known.get("outcome", {}))
        gains = decisions.add(values.take(conversions), shards[rows.items[conversions]])
        counts[conversions] = ~np.isnan(gains[0])
        successes, fractions = values.successes.copy(), values.fractions.copy()
        successes[conversions], fractions[conversions] = np.nan_to_num(gains)
        capped = (values.ids != 0) & (successes < values.successes - 1e-9)
        rows = rows._replace(values=values._replace(successes=successes, fractions=fractions))
        both = zip(claims["outcome"], decisions.claims(), strict=True)
        claims["outcome"] = Claims._make(map(np.concatenate, both))
    return Deduplicated(rows, counts, claims, capped)


def _first_unknown(ids: np.ndarray, known: Mapping[int, float]) -> Ints:
    """The index of the first of each id that is not known."""
    distinct, firsts = np.unique(ids, return_index=True)
    present = np.array([id_ for id_, amount in known.items() if amount != ABSENT], np.uint64)
    unknown: Ints = firsts[~np.isin(distinct, present)]
    return unknown


class _Reward(NamedTuple):
    """A part is ABSENT until it is needed, so that the usual decision takes one id."""

    largest: float  # infinite for a decision from format 1, which can take no more
    total: float
    weight: float  # absent for a weight of 1

    @property
    def is_empty(self) -> bool:
        return self.largest == self.total == ABSENT

    @property
    def full(self) -> float:
        return 1.0 if self.weight == ABSENT else self.weight

    def joined(self, amount: float, weight: float, *, has_id: bool) -> "_Reward":
        if self.largest == math.inf:
            return self
        full = weight if self.is_empty else max(self.full, weight)
        stored = self.weight if full == self.full else full
        if has_id:
            return _Reward(self.largest, max(self.total, 0) + amount, stored)
        return _Reward(max(self.largest, amount), self.total, stored)

    def sums(self) -> tuple[float, float]:
        """What it is in an item's successes, and in its fractions."""
        successes = min(max(self.largest, 0) + max(self.total, 0), self.full)
        return successes, successes * (1 - successes / (self.full or 1))


class _Decisions:
    """A decision's reward is the sum of its conversions with event ids and the largest without.

    It is capped at a full reward of the greatest weight among them, and so is the same in any
    order. The ledger holds each part of a `_Reward` under a variant of the decision's digest.
    """

    def __init__(self, known: Mapping[int, float]) -> None:
        self._known = known
        self._amounts: dict[int, float] = {}
        self._shards: dict[int, int] = {}

    def add(self, conversions: Values, shards: Ints) -> Floats:
        """The successes and the fractions that each conversion adds. NaN for a mere repeat."""
        columns = conversions.decisions, conversions.ids, conversions.successes, conversions.weights
        rows = zip(*(column.tolist() for column in (*columns, shards)), strict=True)
        return np.array([self._add_one(*row) for row in rows]).T

    def claims(self) -> Claims:
        rows = [(id_, self._known.get(id_, ABSENT), now) for id_, now in self._amounts.items()]
        return Claims(np.array(rows, CLAIM), np.array(list(self._shards.values())))

    def _add_one(
        self, decision: int, id_: int, amount: float, weight: float, shard: int
    ) -> tuple[float, float]:
        keys, amounts = [decision ^ variant for variant in _VARIANTS], self._amounts
        for key in keys:
            amounts.setdefault(key, self._known.get(key, ABSENT))
            self._shards[key] = shard
        before = _Reward._make(amounts[key] for key in keys)
        after = before.joined(amount, weight, has_id=bool(id_))
        amounts.update(zip(keys, after, strict=True))
        (old, old_fractions), (new, new_fractions) = before.sums(), after.sums()
        if new > old or before.is_empty or new_fractions != old_fractions:
            return new - old, new_fractions - old_fractions
        return math.nan, math.nan
