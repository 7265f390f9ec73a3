"""Choosing from the snapshot. Nothing here waits: a first read is a future for the caller."""

import os
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from weakref import WeakSet

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream.clock import Clock
from stream.errors import InputError, RetryError
from stream.events.features import features_of
from stream.events.fields import identifier
from stream.events.ids import new_decision_id
from stream.model import segments
from stream.model.experiment import MAX_TESTED, Holdout, check_holdout, group_of
from stream.model.parameters import Model
from stream.serving.candidates import Candidates, gather
from stream.serving.choice import Choice
from stream.serving.prices import Prices, payoffs_of
from stream.serving.query import MAX_CANDIDATES, AnyId, Clusters, Features, Id, Query
from stream.serving.refresher import Refresher
from stream.serving.snapshot import Snapshot
from stream.serving.source import Source

MAX_LAG_S = 10  # a healthy consumer's watermark trails by up to about three seconds
MAX_REMEMBERED = 100_000  # candidates, in all the sets that are remembered
_SET_OVERHEAD = 20  # a set of candidates takes about as much room as this many more would


class Prepared(Struct, frozen=True, gc=False):
    """A caller's candidates, ready to draw from for as long as the snapshot stays the same."""

    query: Query
    candidates: Candidates
    spellings: list[Id]  # of the candidates, as the caller gave them
    clusters: list[str | None] | None  # likewise
    reward_range: tuple[float, float]
    read_s: float
    lag_s: float | None
    snapshot_version: object
    table_versions: tuple[object, object] | None  # the items' and the priors'; None for stand-ins


class Chooser:
    """Safe to share between threads and across a fork, and takes no lock."""

    _refresher: Refresher
    _remembered: dict[Hashable, Prepared]  # by the caller's arguments
    _size: int  # of what is remembered

    def __init__(
        self, source: Source, clock: Clock, max_age_s: float, timeout_s: float, seed: int | None
    ) -> None:
        # A silent Redis fails a read after two timeouts. The rest is for one that is merely slow.
        self.patience_s = 2 * timeout_s + 10
        self._source, self._clock, self._max_age_s = source, clock, max_age_s
        self._rng = np.random.default_rng(seed)
        self._renew(Snapshot())
        _choosers.add(self)

    def start(self) -> None:
        """Begin to follow Redis now, and not at the first choice."""
        self._refresher.start()

    def stop(self) -> None:
        """End the thread. A later choice starts another."""
        refresher = self._refresher
        self._renew(refresher.snapshot.at_rest())
        refresher.stop()

    @property
    def model(self) -> Model | None:
        """The namespace's settings as they were last read, if they ever were."""
        basis = self._refresher.snapshot.basis
        return basis.model if basis else None

    def held(self, context: AnyId | None) -> int:
        """How many of a context's items are in the snapshot."""
        table = self._refresher.snapshot.tables.get("" if context is None else str(context))
        return len(table.held.records) if table else 0

    def prepare(
        self, items: tuple[AnyId, ...] | None, context: AnyId | None, cluster: Clusters
    ) -> Prepared | Query:
        """The candidates; or, if something has not been read, the query to `request`."""
        snapshot = self._refresher.snapshot
        key = context, items, None if cluster is None else _hashable(cluster)
        try:
            known = self._remembered.get(key)
        except TypeError:  # what cannot be hashed is no id, and is refused below
            known = None
        if known and known.snapshot_version is snapshot.version:
            return known

        query = known.query if known else Query.of(items, context, cluster, MAX_CANDIDATES)
        if query.items == []:
            raise InputError("items: there are none to choose from")
        prepared = (known and _carried_over(known, snapshot)) or _prepared(
            snapshot, query, items, cluster
        )
        if not prepared:
            return query
        if not snapshot.failure:
            self._refresher.usage.note(query)
        self._remember(key, prepared, is_new=not known)
        return prepared

    def request(self, query: Query) -> Future[Snapshot]:
        """Have it read. Wait up to `patience_s` for the result, and give that to `prepare_from`."""
        return self._refresher.request(query)

    def prepare_from(
        self,
        snapshot: Snapshot | None,
        query: Query,
        items: tuple[AnyId, ...] | None,
        cluster: Clusters,
    ) -> Prepared:
        """After a request. `snapshot` is None if the wait ran out."""
        if prepared := snapshot and _prepared(snapshot, query, items, cluster):
            return prepared
        raise RetryError("the candidates could not be read in time")

    def draw(
        self,
        prepared: Prepared,
        k: int,
        min_share: float,
        user: AnyId | None,
        probability: bool,
        values: Prices,
        costs: Prices,
        features: Features,
        holdout: float,
        control: AnyId | None,
    ) -> Choice:
        pairs, lag_s = features_of(features), prepared.lag_s
        candidates = self._in_segment(prepared.candidates, pairs)
        payoffs = payoffs_of(candidates.items, values, costs, prepared.reward_range)
        user = None if user is None else identifier(user, "user")
        ranking = candidates.rank(self._rng, user, k, min_share, payoffs)

        group = None
        if held := _holdout(prepared, holdout, user, control):
            assert user
            group = group_of(candidates.context, user, held.share)
            ranking = held.ranking(user, k) if group.is_holdout else ranking
        elif user and not holdout and k == 1 and 1 < len(candidates.items) <= MAX_TESTED:
            group = group_of(candidates.context, user)
        if group:
            pairs += ((segments.GROUP, group.name),)
        chances = candidates.probabilities(ranking, min_share, payoffs) if probability else None
        if held and chances:
            chances = held.probabilities(ranking, chances)

        chosen = [prepared.spellings[index] for index in ranking]
        age_s = self._clock.monotonic_s() - prepared.read_s
        return Choice(
            item=chosen[0],
            items=chosen,
            context=candidates.context,
            clusters=prepared.clusters and [prepared.clusters[index] for index in ranking],
            decision_id=new_decision_id(
                self._clock.epoch_ms(), in_context=bool(candidates.context)
            ),
            probabilities=chances,
            age_s=age_s,
            stale=age_s > self._max_age_s or (lag_s is not None and lag_s > MAX_LAG_S),
            lag_s=lag_s,
            candidates=len(candidates.items),
            unseen=candidates.unseen,
            user=user,
            features=dict(pairs) if pairs else None,
            holdout=group and group.is_holdout,
        )

    def _in_segment(self, overall: Candidates, features: segments.Features) -> Candidates:
        """Kept by what the fit knows of the features, so that a user id takes no room."""
        fitted = self._refresher.snapshot.fits.get(overall.context)
        if not fitted or not (regression := fitted.regression):
            return overall
        key = regression.version, regression.fit.design.known(features)
        if not (candidates := overall.segments.get(key)):
            candidates = overall.segments[key] = overall.in_segment(regression, features)
            self._count(len(overall.items))
        return candidates

    def _remember(self, key: Hashable, prepared: Prepared, is_new: bool) -> None:
        if is_new:
            self._count(len(prepared.query.items or prepared.spellings))
        self._remembered[key] = prepared

    def _count(self, candidates: int) -> None:
        """Note one more set, and forget them all if they are too many."""
        self._size += candidates + _SET_OVERHEAD
        if self._size > MAX_REMEMBERED:
            self._remembered, self._size = {}, 0

    def _renew(self, snapshot: Snapshot) -> None:
        self._remembered, self._size = {}, 0
        self._refresher = Refresher(self._source, self._clock, self._max_age_s / 2, snapshot)

    def _after_fork(self) -> None:
        """A child must not repeat its parent's draws, nor wait for its parent's thread."""
        self._rng = np.random.default_rng()
        self._renew(self._refresher.snapshot.at_rest())


def _prepared(
    snapshot: Snapshot, query: Query, items: tuple[AnyId, ...] | None, cluster: Clusters
) -> Prepared | None:
    if not (gathered := gather(snapshot, query)):
        return None
    assert snapshot.basis
    names = gathered.candidates.items
    given = dict(zip(query.items or (), items or (), strict=True))
    spellings = [given.get(name, name) for name in names]
    return Prepared(
        query=query,
        candidates=gathered.candidates,
        spellings=[item.item() if isinstance(item, np.generic) else item for item in spellings],
        clusters=None if cluster is None else [query.clusters.get(name) for name in names],
        reward_range=snapshot.basis.model.reward_range,
        read_s=gathered.read_s,
        lag_s=snapshot.lag_s,
        snapshot_version=snapshot.version,
        table_versions=None if snapshot.failure else _table_versions(snapshot, query),
    )


def _holdout(
    prepared: Prepared, share: float, user: str | None, control: AnyId | None
) -> Holdout | None:
    if share == 0 and control is None:
        return None
    name = None if control is None else identifier(control, "control")
    check_holdout(share, user, name, prepared.query.items)
    return Holdout.among(prepared.candidates.items, float(share), name)


def _carried_over(known: Prepared, snapshot: Snapshot) -> Prepared | None:
    """Draws and integrals stay good for as long as the tables that they came from do."""
    if known.table_versions != _table_versions(snapshot, known.query):
        return None
    return replace(
        known, read_s=snapshot.read_s, lag_s=snapshot.lag_s, snapshot_version=snapshot.version
    )


def _table_versions(snapshot: Snapshot, query: Query) -> tuple[object, object]:
    table, priors = snapshot.tables.get(query.context), snapshot.priors
    return table and table.version, priors.version if priors and query.clusters else None


def _hashable(cluster: Clusters) -> Hashable:
    return tuple(cluster.items()) if isinstance(cluster, Mapping) else cluster


def _after_fork() -> None:
    for chooser in _choosers:
        chooser._after_fork()


_choosers: WeakSet[Chooser] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
