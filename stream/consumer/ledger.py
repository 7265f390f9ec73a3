"""When an id may leave the ledger: once no unread record can be a resend within its window."""

from collections import deque
from collections.abc import Mapping, Sequence

from stream.store.shards import Partition, Shard

# A busy partition is never quite at its latest end, but soon passes one seen a moment ago.
_ENDS_KEPT = 5


class Horizon:
    """Goes by event time alone. The wall clock runs on through an outage, and the log does not."""

    def __init__(self, window_ms: float) -> None:
        self._window_ms = window_ms
        self._seen: deque[tuple[Sequence[Shard], Mapping[Partition, int]]] = deque(
            maxlen=_ENDS_KEPT
        )

    def advance(self, shards: Sequence[Shard], ends: Mapping[Partition, int]) -> dict[int, float]:
        """By shard, the time before which ids may go. `ends` must be read after `shards`."""
        self._seen.append((shards, ends))
        return {
            number: max(_reached(shard, then[number], ends) for then, ends in self._seen)
            - self._window_ms
            for number, shard in enumerate(shards)
            if shard.ids
        }


def _reached(shard: Shard, then: Shard, ends: Mapping[Partition, int]) -> float:
    """The event time that the shard had seen then, unless a partition still lags behind that."""
    lagging = [p for p, end in ends.items() if shard.offsets.get(p, 0) < end]
    return min(then.newest_ms, shard.newest_ms, *(shard.clocks_ms.get(p, 0) for p in lagging))
