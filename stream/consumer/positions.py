"""What this consumer believes each shard's offsets to be. Every write puts that belief to Redis."""

from collections.abc import Sequence

import numpy as np

from stream.model.arrays import Ints, Mask
from stream.store.keys import SHARDS
from stream.store.shards import Partition, Shard
from stream.store.writer import Move

MISSING = -1


class Positions:
    def __init__(
        self, topology: Sequence[Partition], owned: Sequence[Partition], shards: Sequence[Shard]
    ) -> None:
        self.topology = topology  # every partition of the topics, when these were loaded
        self.partitions = owned
        offsets = [[shard.offsets.get(p, MISSING) for shard in shards] for p in owned]
        self.offsets = np.array(offsets, dtype=np.int64).reshape(len(owned), SHARDS)
        clocks = [min(shard.clocks_ms.get(p, 0) for shard in shards) for p in owned]
        self.clocks_ms = np.array(clocks, dtype=np.float64)
        self._names = [str(partition) for partition in owned]

    def past(self, ends: Ints) -> Ints:
        """The offsets after a window. A shard that is already further on stays where it is."""
        return np.maximum(self.offsets, ends[:, np.newaxis])

    def advance(self, targets: Ints, touched: Mask | None = None) -> dict[int, list[Move]]:
        """Move the touched pairs of partition and shard, or all. Gives the moves, by shard."""
        moves: dict[int, list[Move]] = {}
        if touched is None:
            moves, touched = {shard: [] for shard in range(SHARDS)}, np.ones(targets.shape, bool)
        clocks = self.clocks_ms.tolist()
        pairs = (
            np.argwhere(touched).tolist(),
            self.offsets[touched].tolist(),
            targets[touched].tolist(),
        )
        for (place, shard), stored, target in zip(*pairs, strict=True):
            expected = "" if stored == MISSING else str(stored)
            move = Move(self._names[place], expected, str(target), clocks[place])
            moves.setdefault(shard, []).append(move)
        self.offsets = np.where(touched, targets, self.offsets)
        return moves
