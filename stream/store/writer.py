"""A folded slice as calls to update_shard.lua, one for each shard."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from secrets import token_hex
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.msgpack import encode
from msgspec.structs import asdict

from stream.errors import RetryError, SetupError
from stream.model.parameters import Model
from stream.store.keys import SHARDS
from stream.store.ledger import LEDGERS, SURPRISE, Ledger
from stream.store.namespace import Namespace
from stream.store.notes import NoteGroup
from stream.store.scripts import UPDATE_SHARD, Call, pack_model

MOVED_ON = "Redis holds other offsets, settings or edits"


class OffsetUpdates(Struct):
    """A shard's offsets, as columns. They are text, because Lua's numbers stop at 2^53."""

    partitions: list[str] = []
    expected: list[str] = []  # empty where the shard should have no offset yet
    offsets: list[str] = []
    clocks: list[float] = []


class _Slice(OffsetUpdates, kw_only=True):
    stamp: str  # like no other, so that a reader can tell whether offsets have changed
    clock: float  # the newest record time, by which ids are dated
    newest: float
    edited: float
    columns: dict[str, Sequence[Any]]
    note_groups: int


class Claims(NamedTuple):
    """On one ledger."""

    claims: np.ndarray  # of ledger.CLAIM
    shards: np.ndarray


class Update(NamedTuple):
    """A slice's effect, with one row for each item, sorted by shard."""

    entries: list[bytes] = []
    shards: np.ndarray = np.arange(0)
    columns: dict[str, Sequence[Any]] = {}  # by the names that the script knows them by
    claims: dict[Ledger, Claims] = {}
    newest_ms: float = 0  # of its events
    clock_ms: float = 0  # and of its window's records
    notes: dict[int, list[NoteGroup]] = {}  # by shard


class Receipt(NamedTuple):
    damaged: list[bytes]
    overconverted: list[bytes]
    refused_cells: int
    refused_notes: int


class Replies(NamedTuple):
    receipts: dict[int, Receipt]  # of the shards that took their calls
    surprises: dict[int, dict[Ledger, np.ndarray]]  # of those that had some of the ids already
    failure: Exception | None  # what stopped any other


class Writer:
    def __init__(
        self, namespace: Namespace, model: Model, fingerprint: str, edited_ms: Sequence[float]
    ) -> None:
        """`edited_ms` has the time of each shard's last saved edit, and may change as time goes."""
        self._namespace = namespace
        self._edited_ms = edited_ms
        self.fingerprint = fingerprint
        self._model = pack_model(model, fingerprint)
        self._damaged: dict[int, list[bytes]] = {}

    @property
    def damaged_shards(self) -> list[int]:
        return [shard for shard, entries in self._damaged.items() if entries]

    def send(self, update: Update, offsets: Mapping[int, OffsetUpdates]) -> Replies:
        """Call each shard in `offsets`."""
        calls, receipts, surprises = self._calls(update, offsets), {}, {}
        failure: Exception | None = None
        connection = self._namespace.connection
        for shard, reply in zip(
            calls, UPDATE_SHARD.send(connection, [*calls.values()]), strict=True
        ):
            match reply:
                case [b"ok", *receipt]:
                    receipts[shard] = Receipt(*receipt)
                    self._damaged[shard] = receipts[shard].damaged
                case [b"ids", *found]:
                    arrays = (np.frombuffer(part, SURPRISE) for part in found)
                    surprises[shard] = dict(zip(LEDGERS, arrays, strict=True))
                case None:
                    failure = failure or RetryError(MOVED_ON)
                case _ if not isinstance(failure, SetupError):
                    failure = connection.translate(reply)
        return Replies(receipts, surprises, failure)

    def _calls(self, update: Update, offsets: Mapping[int, OffsetUpdates]) -> dict[int, Call]:
        keys, rows = self._namespace.keys, _slices(update.shards)
        claims = [_by_shard(update.claims.get(ledger)) for ledger in LEDGERS]
        calls, stamp = {}, token_hex(6)
        for shard, own in offsets.items():
            columns = {name: column[rows[shard]] for name, column in update.columns.items()}
            notes = update.notes.get(shard, [])
            head = _Slice(
                **asdict(own),
                stamp=stamp,
                clock=update.clock_ms,
                newest=update.newest_ms,
                edited=self._edited_ms[shard],
                columns=columns,
                note_groups=len(notes),
            )
            entries = update.entries[rows[shard]]
            if damaged := self._damaged.get(shard):  # so that a mended item gets its held updates
                entries += set(damaged).difference(entries)
            arguments = self._model, encode(head), *(c[shard] for c in claims), encode(notes)
            generations = [keys.generation(shard, own.end_ms) for own in notes]
            calls[shard] = Call(keys.of_call(shard, entries) + generations, arguments)
        return calls


def _slices(sorted_shards: np.ndarray) -> list[slice]:
    bounds = np.searchsorted(sorted_shards, np.arange(SHARDS + 1)).tolist()
    return [slice(first, end) for first, end in pairwise(bounds)]


def _by_shard(claims: Claims | None) -> list[bytes]:
    if claims is None:
        return [b""] * SHARDS
    order = np.argsort(claims.shards.astype(np.int8), kind="stable")
    ordered = claims.claims[order]
    return [ordered[rows].tobytes() for rows in _slices(claims.shards[order])]
