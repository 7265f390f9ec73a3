"""What is done once a second beside the loop, so that it goes on while the loop is held up."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from stream.consumer.ledger import Horizon
from stream.consumer.loop import Loop
from stream.consumer.showcase import Showcase
from stream.errors import BetastreamError
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers
from stream.metrics import Snapshot
from stream.store.namespace import Namespace
from stream.store.shards import Partition, applied_offsets, forget_ids, read_shards

PERIOD_S = 1.0


class Monitor:
    def __init__(
        self,
        namespace: Namespace,
        brokers: Brokers,
        topics: Sequence[str],
        loop: Loop,
        showcase: Showcase,
        horizon: Horizon,
        snapshot: Snapshot,
    ) -> None:
        self.troubles: dict[str, str] = {}  # by server
        self._namespace = namespace
        self._brokers = brokers
        self._topics = topics
        self._loop = loop
        self._showcase = showcase
        self._horizon = horizon
        self._snapshot = snapshot
        self._applied: dict[Partition, int] = {}

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.survey()
            stop.wait(PERIOD_S)

    def survey(self) -> None:
        snapshot, shards, ends = self._snapshot, None, None
        with self._asking("redis"):
            shards = read_shards(self._namespace)
            self._applied = applied_offsets(shards)
            snapshot.shards, snapshot.losses = shards, self._namespace.losses()
            snapshot.records, snapshot.clusters = self._showcase.refresh(to_ms())
        with self._asking("kafka"):
            ends = self._brokers.ends(self._brokers.partitions(self._topics))
        snapshot.lag = self._lag(ends or {})
        if shards and ends:
            with self._asking("redis"):
                forget_ids(self._namespace, self._horizon.advance(shards, ends))
        snapshot.up = {server: server not in self.troubles for server in ("redis", "kafka")}

    def _lag(self, ends: Mapping[Partition, int]) -> dict[Partition, int]:
        """Of this member's partitions, by the last that it knows, so that it rises in an outage."""
        positions = self._applied | self._loop.written
        owned = [p for p in ends if (p.topic, p.number) in self._loop.owned and p in positions]
        return {p: max(ends[p] - positions[p], 0) for p in owned}

    @contextmanager
    def _asking(self, server: str) -> Iterator[None]:
        try:
            yield
        except BetastreamError as error:  # the loop meets the same fault, and decides what to do
            self.troubles = self.troubles | {server: str(error)}
        else:
            self.troubles = {name: why for name, why in self.troubles.items() if name != server}
