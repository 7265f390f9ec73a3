"""One set of candidates, gathered from a snapshot, with all that choices among them can share."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import NamedTuple

from numpy.random import Generator

from stream.errors import InputError, RetryError
from stream.model import thompson
from stream.model.arrays import Floats
from stream.model.belief import Belief
from stream.model.payoffs import Payoffs
from stream.model.ranking import rank_probabilities
from stream.model.record import Record
from stream.model.segments import Features
from stream.serving.fits import Regression
from stream.serving.query import Query
from stream.serving.snapshot import Snapshot, Spare
from stream.serving.source import newcomer
from stream.serving.tables import Held, Table, is_unseen, tabulate

# Where probabilities are asked for. The integral's memory grows with candidates times k squared.
MAX_RANKS, MAX_RANK_CELLS = 20, 5000
_MAX_INTEGRALS = 32  # that are kept; values may differ at every choice
_BATCH_DRAWS, _BATCH_ROUNDS = 8192, 256


class Candidates:
    """Rankings are lists of indexes into `items`."""

    def __init__(self, context: str, items: list[str], beliefs: Belief, unseen: int) -> None:
        self.context = context
        self.items = items
        self.unseen = unseen
        self._beliefs = beliefs
        self._drawn: dict[tuple[int, float], list[list[int]]] = {}
        self._unranked: list[Floats] = []  # rounds for payoffs, which may differ at every choice
        self._rounds = 1
        self.segments: dict[tuple[object, Features], Candidates] = {}  # by fit and known features
        self._ranks: dict[tuple[int, bytes], Floats] = {}

    def in_segment(self, regression: Regression, features: Features) -> "Candidates":
        beliefs = regression.adjusted(self._beliefs, self.items, features, choosing=True)
        return Candidates(self.context, self.items, beliefs, self.unseen)

    def rank(
        self, rng: Generator, user: str | None, k: int, min_share: float, payoffs: Payoffs | None
    ) -> list[int]:
        if user is not None:
            return self._draw_for(user, k, min_share, payoffs)
        if payoffs:
            return self._draw_paying(rng, k, min_share, payoffs)
        return self._draw(rng, k, min_share)

    def _draw(self, rng: Generator, k: int, min_share: float) -> list[int]:
        try:
            return self._drawn[k, min_share].pop()
        except (KeyError, IndexError, TypeError):
            self._check(k, min_share)
        batch = thompson.ranked(rng, self._sample(rng), k, min_share, None)
        drawn: list[list[int]] = batch.tolist()
        self._drawn[k, min_share] = drawn[1:]
        return drawn[0]

    def _draw_paying(self, rng: Generator, k: int, min_share: float, payoffs: Payoffs) -> list[int]:
        self._check(k, min_share)
        try:
            draws = self._unranked.pop()
        except IndexError:
            draws, *self._unranked = self._sample(rng)[:, None]
        return list(thompson.ranked(rng, draws, k, min_share, payoffs)[0].tolist())

    def _sample(self, rng: Generator) -> Floats:
        """A call into NumPy costs more than its draws, so they are made in growing batches."""
        rounds = self._rounds
        self._rounds = min(4 * rounds, _BATCH_DRAWS // len(self.items) + 1, _BATCH_ROUNDS)
        return thompson.sample(rng, self._beliefs, rounds)

    def _draw_for(self, user: str, k: int, min_share: float, payoffs: Payoffs | None) -> list[int]:
        self._check(k, min_share)
        key = f"{len(self.context)}:{self.context}{user}"
        ranking = thompson.stable_ranking(key, self._hashes, self._beliefs, k, min_share, payoffs)
        return list(ranking.tolist())

    def probabilities(
        self, ranking: list[int], min_share: float, payoffs: Payoffs | None
    ) -> list[float]:
        """For each position, the probability that it went to the item that got it."""
        k, size = len(ranking), len(self.items)
        if k > MAX_RANKS or k * size > MAX_RANK_CELLS:
            limits = f"at most {MAX_RANKS}, and k times the items at most {MAX_RANK_CELLS:,}"
            raise InputError(f"probability needs k to be {limits}")
        key = k, b"".join(column.tobytes() for column in payoffs or ())
        if (ranks := self._ranks.get(key)) is None:
            if len(self._ranks) >= _MAX_INTEGRALS:
                self._ranks = {}
            ranks = self._ranks[key] = rank_probabilities(self._beliefs, k, payoffs)
        plain = (float(ranks[position, index]) for position, index in enumerate(ranking))
        return [thompson.with_min_share(chance, size, float(min_share)) for chance in plain]

    @cached_property
    def _hashes(self) -> thompson.Hashes:
        return thompson.item_hashes(self.items)

    def _check(self, k: object, min_share: object) -> None:
        size = len(self.items)
        if not isinstance(k, (int, Integral)) or k < 1:
            raise InputError(f"k must be a whole number from 1, not {k!r}")
        if not isinstance(min_share, (int, Real)) or not 0 <= float(min_share) * size <= 1 + 1e-9:
            raise InputError(f"min_share must be from 0 to 1/{size}, not {min_share!r}")


class Gathered(NamedTuple):
    candidates: Candidates
    read_s: float  # of the oldest record; minus infinity if a prior stood in for one


def gather(snapshot: Snapshot, query: Query) -> Gathered | None:
    """None if something must be read first. Only a failed read lets anything stand in."""
    table = snapshot.tables.get(query.context)
    if table and (items := _held_items(table.held, query)) is not None:
        candidates = _from_table(table, items, query, snapshot.priors)
        if candidates:
            return Gathered(candidates, snapshot.read_s)
    return _with_stand_ins(snapshot, query) if snapshot.failure else None


def _held_items(held: Held, query: Query) -> Sequence[str] | None:
    if query.items is None:
        return sorted(held.stored_items()) if held.whole else None
    items = dict.fromkeys(query.items)
    return list(items) if items.keys() <= held.records.keys() else None


def _from_table(
    table: Table, items: Sequence[str], query: Query, priors: Table | None
) -> Candidates | None:
    """None if an unseen item's cluster is not among the priors."""
    rows, records = table.rows, table.held.records
    live = [item for item in items if item in rows]
    if not live:
        raise InputError(f"items: there are none in context {query.context!r}, or all are retired")
    unseen = [item for item in live if is_unseen(records[item])]
    heirs = {item: query.clusters[item] for item in unseen if item in query.clusters}
    own = [item for item in live if item not in heirs] if heirs else live
    parts = [table.beliefs.take([rows[item] for item in own])]
    if heirs:
        if not priors or not priors.rows.keys() >= set(heirs.values()):
            return None
        parts.append(priors.beliefs.take([priors.rows[cluster] for cluster in heirs.values()]))
    return Candidates(query.context, [*own, *heirs], Belief.join(parts), len(unseen))


def _with_stand_ins(snapshot: Snapshot, query: Query) -> Gathered:
    """While Redis is away: the last record that was read of each item, or else a prior."""
    basis, failure = snapshot.basis, snapshot.failure
    assert failure
    if not isinstance(failure, RetryError):
        raise type(failure)(str(failure))
    if not basis:
        raise RetryError(f"nothing has been read yet: {failure}")

    copies = _copies(snapshot, query.context)
    items = _last_listed(copies, failure) if query.items is None else query.items
    found = {item: _last_record(copies, item) for item in items}
    if basis.retirements is None and not all(found.values()):
        raise RetryError(f"an item that has not been read may be retired: {failure}")
    prior = newcomer(basis.model)
    records = {item: last.record if last else prior for item, last in found.items()}
    clusters = {item: name for item, name in query.clusters.items() if name in snapshot.newcomers}

    table = tabulate(basis, [Held(query.context).updated(records)])[query.context]
    candidates = _from_table(
        table, list(records), query._replace(clusters=clusters), snapshot.priors
    )
    assert candidates
    unread = query.clusters.keys() - clusters.keys()
    if any(is_unseen(records[item]) for item in unread):
        return Gathered(candidates, -math.inf)
    return Gathered(candidates, min(last.read_s if last else -math.inf for last in found.values()))


class _LastRead(NamedTuple):
    record: Record | None
    read_s: float


def _copies(snapshot: Snapshot, context: str) -> list[Spare]:
    """All that is left of a context, the newest first."""
    table, spare = snapshot.tables.get(context), snapshot.spares.get(context)
    return [copy for copy in (table and Spare(table.held, snapshot.read_s), spare) if copy]


def _last_listed(copies: list[Spare], failure: Exception) -> list[str]:
    for copy in copies:
        if copy.held.whole:
            return sorted(copy.held.stored_items())
    raise RetryError(f"this context's items have not been read yet: {failure}")


def _last_record(copies: list[Spare], item: str) -> _LastRead | None:
    for copy in copies:
        if item in copy.held.records:
            return _LastRead(copy.held.records[item], copy.read_s)
    return None
