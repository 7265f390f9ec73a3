"""What this worker believes each shard's offsets to be. Every write puts that belief to Redis."""

from collections.abc import Callable, Sequence

import numpy as np

from stream.model.arrays import Floats, Ints, Mask
from stream.store.keys import SHARDS
from stream.store.offsets import ALL, MISSING, Position, Step
from stream.store.partitions import Partition
from stream.store.shards import Shard
from stream.store.writer import OffsetUpdates


class Positions:
    """Its tables have a row for each partition and a column for each shard."""

    def __init__(self, partitions: Sequence[Partition], shards: Sequence[Shard]) -> None:
        self.partitions = partitions
        offsets = [[shard.offsets.get(p, MISSING) for shard in shards] for p in partitions]
        self.offsets = np.array(offsets, dtype=np.int64).reshape(len(partitions), SHARDS)
        self._steps = {
            (row, column): shard.steps[partition]
            for column, shard in enumerate(shards)
            for row, partition in enumerate(partitions if shard.steps else ())
            if partition in shard.steps
        }
        clocks = [min(shard.clocks_ms.get(p, 0) for shard in shards) for p in partitions]
        self._clocks_ms = np.array(clocks, dtype=np.float64)
        self._names = [str(partition) for partition in partitions]

    def sieve(self) -> "Sieve":
        depth = max(map(len, self._steps.values()), default=0)
        steps = np.zeros((depth, len(Step._fields), *self.offsets.shape), np.int64)
        for (row, column), own in self._steps.items():
            steps[: len(own), :, row, column] = own
        return Sieve(self.offsets.copy(), steps)

    def behind(self, ends: Ints) -> Mask:
        return self.offsets < ends[:, np.newaxis]

    def settle(self, targets: Ints, log_ends: Ints) -> dict[int, OffsetUpdates]:
        """Move every pair of partition and shard, forward or back. Gives the updates, by shard."""
        offsets, ends = targets.tolist(), log_ends.tolist()
        updates = self._move(
            np.ones(targets.shape, bool),
            lambda before, row, column: before.moved(offsets[row][column], ends[row]),
            self._clocks_ms,
        )
        return {shard: updates.get(shard) or OffsetUpdates() for shard in range(SHARDS)}

    def advance(
        self, touched: Mask, ends: Ints, clocks_ms: Floats, cursors: Sequence[int]
    ) -> dict[int, OffsetUpdates]:
        """Move the touched pairs to a window's ends, as far as each shard's cursor."""
        own_ends = ends.tolist()
        # Until a shard has the whole window, its clocks must not say that it does.
        clocks = np.maximum(self._clocks_ms, clocks_ms)
        is_whole = np.array(cursors) == ALL
        updates = self._move(
            touched,
            lambda before, row, column: before.reaching(own_ends[row], cursors[column]),
            np.where(is_whole, clocks[:, np.newaxis], self._clocks_ms[:, np.newaxis]),
        )
        if is_whole.all():
            self._clocks_ms = clocks
        return updates

    def _move(
        self, touched: Mask, moved: Callable[[Position, int, int], Position], clocks_ms: Floats
    ) -> dict[int, OffsetUpdates]:
        updates: dict[int, OffsetUpdates] = {}
        clocks = np.broadcast_to(clocks_ms.T, touched.T.shape).T[touched].tolist()
        pairs, offsets = np.argwhere(touched).tolist(), self.offsets[touched].tolist()
        for index, (row, column) in enumerate(pairs):
            before = Position(offsets[index], self._steps.pop((row, column), ()))
            after = moved(before, row, column)
            offsets[index] = after.offset
            if after.steps:
                self._steps[row, column] = after.steps
            update = updates.get(column) or updates.setdefault(column, OffsetUpdates())
            update.partitions.append(self._names[row])
            update.expected.append(str(before))
            update.offsets.append(str(after))
            update.clocks.append(clocks[index])
        self.offsets[touched] = offsets
        return updates


class Sieve:
    """Tells which rows their shards do not have yet. After a crash, the shards differ."""

    def __init__(self, offsets: Ints, steps: Ints) -> None:
        self._offsets = offsets.ravel()
        self._steps = [(cursors.ravel(), ends.ravel()) for cursors, ends in steps]

    def is_new(self, pairs: Ints, offsets: Ints, ranks: Callable[[], Ints]) -> Mask:
        """A pair is a partition's row times SHARDS, plus a shard. Ranks are seldom needed."""
        is_new: Mask = offsets >= self._offsets[pairs]
        for cursors, ends in self._steps:
            is_new &= (ranks() >= cursors[pairs]) | (offsets >= ends[pairs])
        return is_new
