"""Cutting a window into slices, so that no script call keeps Redis's other clients waiting long.

A slice is one call for each shard. A row's *place* is its shard and then its rank, so each call
has a range of places. Most windows are a single slice.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from stream.consumer.rows import Rows
from stream.model.arrays import Ints
from stream.store.keys import SHARDS
from stream.store.offsets import ALL, WITHIN_NAME, ranks_of

ITEMS_A_CALL = 200  # some 3 ms of Redis's time
# So many of each count as one item. Rows cost Redis nothing, but take memory as they are folded.
_IDS, _NOTES, _CELLS, _ROWS = 6, 4, 2, 30


def places_of(hashes: Ints, ranks: Ints) -> Ints:
    return hashes % SHARDS * ALL + ranks


class Slicing:
    def __init__(self, hashes: Ints, blocks: Sequence[Rows], note_places: Ints) -> None:
        """`hashes` is by item."""
        self._hashes = hashes
        self._firsts = places_of(hashes, ranks_of(hashes, np.zeros(1)))  # each item's least place
        work = [self._firsts, note_places[::_NOTES], *self._cells(blocks)]
        if sum(rows.size for rows in blocks) > ITEMS_A_CALL:
            work += [self._places(rows.take(_costly(rows))) for rows in blocks]
        places = np.sort(np.concatenate(work))

        starts = np.arange(SHARDS + 1) * ALL
        spans = pairwise(places.searchsorted(starts).tolist())
        cuts = [places[:0]] * SHARDS
        for shard, (first, end) in enumerate(spans):
            if end - first > ITEMS_A_CALL:
                cuts[shard] = np.unique(places[first + ITEMS_A_CALL : end : ITEMS_A_CALL])
        self._cuts = np.concatenate(cuts)
        self.lasts: Ints = np.array(list(map(len, cuts)))  # by shard, the slice that ends it
        self.count = int(self.lasts.max()) + 1
        self._earlier = self.lasts.cumsum() - self.lasts  # by shard, the cuts of those before it

    def cursors(self, number: int) -> list[int]:
        """By shard, the rank that it has got to after a slice."""
        cursors, open_ = np.full(SHARDS, ALL), self.lasts > number
        cursors[open_] = self._cuts[self._earlier[open_] + number] % ALL
        return list(cursors.tolist())

    def slices_of(self, places: Ints) -> Ints:
        numbers: Ints = self._cuts.searchsorted(places, "right") - self._earlier[places // ALL]
        return numbers

    def cut(self, blocks: list[Rows]) -> list[list[Rows]]:
        """By slice, its parts of the blocks. The list is emptied, to free each block in turn."""
        parts: list[list[Rows]] = [[] for _ in range(self.count)]
        if self.count == 1:
            return [blocks]
        by_item = self.slices_of(self._firsts)
        is_divided = by_item != self.slices_of(self._firsts + WITHIN_NAME)
        while blocks:
            rows = blocks.pop(0)
            numbers, divided = by_item[rows.items], np.flatnonzero(is_divided[rows.items])
            numbers[divided] = self.slices_of(self._places(rows.take(divided)))
            small = numbers.astype(np.min_scalar_type(self.count))  # which sorts in linear time
            rows = rows.take(np.argsort(small, kind="stable"))
            bounds = [0, *np.bincount(numbers).cumsum().tolist()]
            for number, (first, end) in enumerate(pairwise(bounds)):
                if end > first:
                    parts[number].append(rows.take(slice(first, end)))
        return parts

    def _places(self, rows: Rows) -> Ints:
        return places_of(self._hashes[rows.items], rows.ranks(self._hashes))

    def _cells(self, blocks: Sequence[Rows]) -> Iterator[Ints]:
        if codes := [
            np.unique(rows.items.astype(np.int64) << 32 | rows.segments)
            for rows in blocks
            if rows.segments.any()
        ]:
            yield self._firsts[np.unique(np.concatenate(codes))[::_CELLS] >> 32]


def _costly(rows: Rows) -> Ints:
    """A sample of the rows, in which each stands for as much work as an item."""
    ids, decisions = (np.flatnonzero(own) for own in (rows.values.ids, rows.values.decisions))
    return np.concatenate([np.arange(0, rows.size, _ROWS), ids[::_IDS], decisions[::2]])
