"""The ends that `run --until-caught-up` waits for Redis to reach, whichever member reads them."""

import time
from collections.abc import Mapping, Sequence

from stream.kafka.brokers import Brokers
from stream.store.namespace import Namespace
from stream.store.shards import Partition, has_applied

_CHECK_S = 0.2


class Goal:
    def __init__(self, namespace: Namespace, brokers: Brokers, topics: Sequence[str]) -> None:
        self._namespace = namespace
        self._brokers, self._topics = brokers, topics
        self._ends = brokers.ends(brokers.require(topics))
        self._check_at_s = 0.0

    def may_be_reached(self, own_positions: Mapping[Partition, int]) -> bool:
        """Whether it is worth asking Redis."""
        if any(offset < self._ends.get(p, 0) for p, offset in own_positions.items()):
            return False
        return time.monotonic() >= self._check_at_s

    def is_reached(self) -> bool:
        self._check_at_s = time.monotonic() + _CHECK_S
        existing = set(self._brokers.partitions(self._topics))  # a deleted log has no end to reach
        return has_applied(self._namespace, {p: n for p, n in self._ends.items() if p in existing})
