"""A folded window as calls to update_shard.lua, one for each shard."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from stream.errors import RetryError
from stream.model.arrays import Floats, Ints
from stream.model.decay import Evidence
from stream.model.parameters import Model, Prior
from stream.store.keys import SHARDS
from stream.store.namespace import Namespace
from stream.store.scripts import UPDATE_SHARD, Call, ScriptModel


def prior_text(prior: Prior, members: int | None = None) -> str:
    """As an item's hash records it."""
    return f"{float(prior[0])!r} {float(prior[1])!r} {members or ''}".rstrip()


class Origin(Struct, frozen=True, omit_defaults=True):
    """The cluster that an item joins and the prior that it inherits, if it has none yet."""

    cluster: str | None = None
    alpha: float | None = None
    beta: float | None = None
    prior: str | None = None

    @classmethod
    def of(cls, cluster: str | None, prior: Prior | None, members: int | None = None) -> "Origin":
        if prior is None:
            return cls(cluster)
        return cls(cluster, float(prior[0]), float(prior[1]), prior_text(prior, members))


class Move(Struct, array_like=True):
    """Offsets travel as text, because Lua's numbers stop counting at 2^53."""

    partition: str
    expected: str  # empty where the shard should have no offset yet
    offset: str
    clock_ms: float


class Preamble(Struct):
    newest: float
    moves: Sequence[Move]
    origins: list[Origin]


class Update(NamedTuple):
    """A window's effect. Rows without an id come first, at most one for each entry."""

    entries: list[bytes]
    shards: Ints  # of each entry
    origins: list[Origin]  # rows count them from 1
    row_entries: Ints
    row_origins: Ints
    row_events: Floats  # how many messages the row stands for
    evidence: Evidence
    ids: list[bytes]  # of the last rows
    newest_ms: float


class Receipt(NamedTuple):
    applied: int
    resends: int
    damaged: list[bytes]
    overconverted: list[bytes]


class Writer:
    def __init__(self, namespace: Namespace, model: Model) -> None:
        self._namespace = namespace
        self._model = ScriptModel.of(model).packed()
        self._damaged: dict[int, list[bytes]] = {}

    def calls(self, update: Update, moves: Mapping[int, Sequence[Move]]) -> dict[int, Call]:
        """One for each shard in `moves`."""
        row_shards = update.shards[update.row_entries]
        order = np.argsort(row_shards.astype(np.int8), kind="stable")
        bounds = np.searchsorted(row_shards[order], np.arange(SHARDS + 1)).tolist()
        columns = update.row_entries, update.row_origins, update.row_events, *update.evidence
        rows = np.column_stack(columns).astype("<f8", copy=False)[order]
        calls = {}
        for shard, its_moves in moves.items():
            own = slice(bounds[shard], bounds[shard + 1])
            calls[shard] = self._call(shard, its_moves, update, rows[own], order[own])
        return calls

    def send(self, calls: Mapping[int, Call]) -> tuple[list[Receipt], Exception | None]:
        """The receipts of the shards that took their calls, and what stopped any other."""
        receipts: list[Receipt] = []
        failure: Exception | None = None
        connection = self._namespace.connection
        replies = UPDATE_SHARD.send(connection, list(calls.values()))
        for shard, reply in zip(calls, replies, strict=True):
            if isinstance(reply, list):
                receipts.append(Receipt(*reply))
                self._damaged[shard] = receipts[-1].damaged
            elif reply is None:
                failure = failure or RetryError("Redis holds other offsets or another model")
            else:
                failure = connection.translate(reply)
        return receipts, failure

    def _call(
        self, shard: int, moves: Sequence[Move], update: Update, rows: Floats, numbers: Ints
    ) -> Call:
        """`rows` are the shard's own, and `numbers` their places among the update's."""
        first_id = len(update.row_entries) - len(update.ids)
        ids = [update.ids[i] for i in (numbers[numbers >= first_id] - first_id).tolist()]
        used = update.row_entries[numbers].tolist()
        if ids:  # an item may then have several rows; the places go by its first
            places = {entry: place for place, entry in enumerate(dict.fromkeys(used), 1)}
            rows[:, 0], used = [places[entry] for entry in used], list(places)
        entries = [update.entries[i] for i in used]
        if damaged := self._damaged.get(shard):  # so that a mended item gets its held updates
            entries += set(damaged).difference(entries)

        origins = []
        if update.origins:
            named = np.union1d(update.row_origins[numbers], [0])
            rows[:, 1] = np.searchsorted(named, update.row_origins[numbers])
            origins = [update.origins[number - 1] for number in named[1:].tolist()]

        preamble = Preamble(update.newest_ms, moves, origins)
        arguments = self._model, msgspec.msgpack.encode(preamble), rows.tobytes(), b"".join(ids)
        return Call(self._namespace.keys.of_call(shard, entries), arguments)
