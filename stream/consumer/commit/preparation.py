"""From a window to the updates that commit it, a slice at a time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple
from zlib import crc32

import numpy as np

from stream.consumer.attribution.noting import LoggedNotes, fold_notes
from stream.consumer.commit.folding import CellFolder, Columns, fold_rows
from stream.consumer.commit.inheritance import with_newcomers
from stream.consumer.commit.positions import Positions
from stream.consumer.commit.resends import Known, deduplicate
from stream.consumer.commit.slicing import Slicing, places_of
from stream.consumer.rows import Rows, joined
from stream.consumer.window import Window
from stream.model.arrays import Floats, Ints, Mask
from stream.model.parameters import Model
from stream.store import keys
from stream.store.cells import admit
from stream.store.clusters import cluster_priors
from stream.store.keys import SHARDS
from stream.store.namespace import Namespace
from stream.store.offsets import Position
from stream.store.partitions import Partition
from stream.store.writer import OffsetUpdates, Update

Deletions = Mapping[bytes, Mapping[Partition, Position]]  # by entry, how far its events are deleted


class Slice(NamedTuple):
    rows: Rows | None
    notes: LoggedNotes | None
    offsets: dict[int, OffsetUpdates]  # of the shards that it calls


class Folded(NamedTuple):
    update: Update
    applied: Ints = np.zeros(SHARDS, np.int64)  # messages, by shard
    resends: Ints = applied
    capped: Ints = applied  # conversions
    # Of some shards, by context: the trials, and the events with a reward.
    outcomes: Callable[[list[int]], Mapping[str, Floats]] = lambda _: {}


class Commit:
    """A window's rows and notes that Redis does not have yet. The window gives them up."""

    def __init__(
        self,
        namespace: Namespace,
        model: Model,
        window: Window,
        positions: Positions,
        deletions: Deletions,
    ) -> None:
        self._model, self._window, self._positions = model, window, positions
        self._take_names(deletions)
        blocks = self._sift(window.take_rows())
        note_places = np.arange(0)
        if self._notes:
            note_places = places_of(self._notes.hashes, self._notes.ranks())
        self._slicing = Slicing(self._hashes, blocks, note_places)
        self._parts = self._slicing.cut(blocks)
        self._note_slices = self._slicing.slices_of(note_places)

        stored = cluster_priors(namespace, model, list(filter(None, window.clusters)))
        self._clusters = with_newcomers(model, stored, self._counted_rows(), len(self._entries))
        self.refused_features: Collection[str] = ()
        self._cells = None
        if len(window.segments) > 1 and any(self._parts):
            self.refused_features = admit(namespace, filter(None, window.segments))
            self._cells = CellFolder(list(window.segments), self.refused_features)

    def slices(self, *, checkpoint: bool) -> Iterator[Slice]:
        """Each moves the positions. A checkpoint moves those too that the window does not touch."""
        window, slicing, positions = self._window, self._slicing, self._positions
        moving = positions.behind(window.ends) if checkpoint else self._touched
        for number in range(slicing.count):
            rows = self._rows_of(number)
            notes = self._notes and self._notes.where(self._note_slices == number)
            touched = moving & (slicing.lasts == number)
            if rows and number < slicing.count - 1:
                touched[rows.partitions, self._shards[rows.items]] = True
            if notes:
                touched[notes.partitions, notes.hashes % SHARDS] = True
            cursors = slicing.cursors(number)
            offsets = positions.advance(touched, window.ends, window.clocks_ms, cursors)
            yield Slice(rows, notes, offsets)

    def fold(self, part: Slice, known: Known) -> Folded:
        """`known` has the ids that the ledgers have been found to hold."""
        rule = self._model.attribution
        update = Update(
            clock_ms=float(self._window.clocks_ms.max(initial=0)),
            notes=fold_notes(rule, part.notes) if rule and part.notes else {},
        )
        if not part.rows:
            return Folded(update)
        rows, counts, claims, capped = deduplicate(part.rows, self._shards, known)
        messages = self._messages(rows, rows.is_first)
        applied = messages if counts.all() else self._messages(rows, rows.is_first & counts)
        by_shard = applied, messages - applied, self._messages(rows, capped)
        # A deleted event's id is still claimed, as it was when the event first came.
        rows = rows.where(counts & ~self._is_deleted(rows))
        update = self._with_items(update._replace(claims=claims), rows)
        return Folded(update, *by_shard, partial(self._outcomes, rows))

    def of_shards(self, part: Slice, shards: Collection[int]) -> Slice:
        wanted, (rows, notes, offsets) = _among(shards), part
        return Slice(
            rows and rows.where(wanted[self._shards[rows.items]]),
            notes and notes.where(wanted[notes.hashes % SHARDS]),
            {shard: offsets[shard] for shard in shards},
        )

    def _take_names(self, deletions: Deletions) -> None:
        names = self._window.names
        self._entries = entries = keys.entries(names)
        self._hashes = np.fromiter(map(crc32, entries), np.int64, len(entries))
        self._shards = self._hashes % SHARDS
        numbers: dict[str, int] = defaultdict(count().__next__)
        contexts = (numbers["" if type(name) is str else name[0]] for name in names)
        self._context_numbers = np.fromiter(contexts, np.int32, len(names))
        self._contexts = list(numbers)
        names.clear()
        listed = enumerate(entries if deletions else ())
        self._deleted = {item: deletions[entry] for item, entry in listed if entry in deletions}

    def _sift(self, blocks: list[Rows]) -> list[Rows]:
        """Keep the rows and the notes that are new, and find the offsets that they move."""
        sieve, touched = self._positions.sieve(), np.zeros(self._positions.offsets.shape, bool)
        for index, rows in enumerate(blocks):
            pairs = rows.partitions.astype(np.int64) * SHARDS + self._shards[rows.items]
            is_new = sieve.is_new(pairs, rows.offsets, partial(rows.ranks, self._hashes))
            touched.ravel()[pairs if is_new.all() else pairs[is_new]] = True
            blocks[index] = rows.where(is_new)
        self._notes = None
        if notes := LoggedNotes.joined(self._window.notes):
            pairs = notes.partitions * SHARDS + notes.hashes % SHARDS
            is_new = sieve.is_new(pairs, notes.offsets, notes.ranks)
            touched.ravel()[pairs[is_new]] = True
            self._notes = notes.where(is_new)
        self._touched = touched
        blocks[:] = [rows for rows in blocks if rows.size]
        return blocks

    def _rows_of(self, number: int) -> Rows | None:
        parts, like = self._parts[number], self._window.like
        return joined(parts, like) if parts and like else None

    def _counted_rows(self) -> Iterator[Rows]:
        for rows in filter(None, map(self._rows_of, range(self._slicing.count))):
            rows, counts, *_ = deduplicate(rows, self._shards, {})
            yield rows.where(counts & ~self._is_deleted(rows))

    def _with_items(self, update: Update, rows: Rows) -> Update:
        if not rows.size:
            return update
        items, rows = self._sorted_by_shard(rows)
        entries = list(map(self._entries.__getitem__, items.tolist()))
        columns: Columns = fold_rows(self._model, rows, entries, self._clusters)
        if self._cells:
            columns["cells"] = self._cells.fold(self._model, rows, len(entries))
        newest_ms = float(rows.values.ts_ms.max())
        return update._replace(
            entries=entries, shards=self._shards[items], columns=columns, newest_ms=newest_ms
        )

    def _sorted_by_shard(self, rows: Rows) -> tuple[Ints, Rows]:
        """The items that have rows, and the rows with their items numbered in that order."""
        is_used = np.zeros(len(self._entries), bool)
        is_used[rows.items] = True
        used = np.flatnonzero(is_used)
        items = used[np.argsort(self._shards[used].astype(np.int8), kind="stable")]
        numbers = np.empty(len(self._entries), np.int64)
        numbers[items] = np.arange(len(items))
        return items, rows._replace(items=numbers[rows.items])

    def _messages(self, rows: Rows, mask: Mask) -> Ints:
        items = rows.items if mask.all() else rows.items[mask]
        return np.bincount(self._shards[items], None, SHARDS)

    def _outcomes(self, rows: Rows, shards: list[int]) -> dict[str, Floats]:
        if len(shards) < SHARDS:
            rows = rows.where(_among(shards)[self._shards[rows.items]])
        counts = rows.values.trials, rows.values.successes > 0
        if len(self._contexts) == 1:
            return {self._contexts[0]: np.array([column.sum() for column in counts], float)}
        groups = self._context_numbers[rows.items]
        sums = np.column_stack([np.bincount(groups, column) for column in counts])
        return {self._contexts[n]: sums[n] for n in np.flatnonzero(np.bincount(groups)).tolist()}

    def _is_deleted(self, rows: Rows) -> Mask:
        is_deleted = np.zeros(rows.size, bool)
        if not self._deleted:
            return is_deleted
        indexes = np.flatnonzero(np.isin(rows.items, list(self._deleted)))
        own = rows.take(indexes)
        columns = own.items, own.partitions, own.ranks(self._hashes), own.offsets
        is_deleted[indexes] = [
            (end := self._deleted[item].get(self._window.partitions[partition])) is not None
            and end.has(rank, offset)
            for item, partition, rank, offset in zip(*(c.tolist() for c in columns), strict=True)
        ]
        return is_deleted


def _among(shards: Collection[int]) -> Mask:
    return np.bincount(np.fromiter(shards, np.int64), None, SHARDS) > 0
