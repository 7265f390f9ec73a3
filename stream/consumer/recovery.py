"""Finding out where to read: on assignment, after any error, and after Redis or Kafka lost data."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import structlog

from stream.consumer.positions import Positions
from stream.consumer.starts import Starts
from stream.errors import RetryError
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers
from stream.kafka.subscription import Subscription
from stream.model.arrays import Ints
from stream.model.parameters import Model
from stream.store.namespace import Loss, LossCause, Namespace, fingerprint
from stream.store.shards import Partition, Shard, open_shards, read_shards

log = structlog.get_logger()


class Recovery:
    def __init__(
        self,
        namespace: Namespace,
        model: Model,
        brokers: Brokers,
        subscription: Subscription,
        starts: Starts,
    ) -> None:
        self._namespace = namespace
        self._model = model
        self._brokers = brokers
        self._subscription = subscription
        self._starts = starts

    def load(self, topics: Sequence[str]) -> tuple[Positions, Ints]:
        """The stored offsets of our partitions, and those to put in their place before reading."""
        topology = self._brokers.partitions(topics)
        if missing := set(topics).difference(partition.topic for partition in topology):
            log.warning("waiting for a deleted topic to come back", topics=sorted(missing))
        shards = self._open_shards(topology)
        starts = self._starts.settle(topology, any_offsets=any(shard.offsets for shard in shards))
        owned = [p for p in topology if (p.topic, p.number) in self._subscription.owned]
        positions = Positions(topology, owned, shards)

        lows, ends = self._brokers.starts(owned), self._brokers.ends(owned)
        if self._brokers.partitions(topics) != topology:  # else those may be another log's offsets
            raise RetryError("a topic was changed")
        targets = positions.offsets.copy()
        for partition, offsets in zip(owned, targets, strict=True):
            low, end = lows[partition], ends[partition]
            for number, shard in enumerate(shards):
                if partition in shard.clocks_ms and partition not in shard.offsets:
                    self._report_gone(partition, shards, end, number)
                    offsets[number] = end
            np.maximum(offsets, starts[partition], out=offsets)
            if offsets.min() < low:
                self._report("retention", partition, int(offsets.min()), low)
            if offsets.max() > end:
                self._report("truncation", partition, end, int(offsets.max()))
            np.clip(offsets, low, end, out=offsets)
        return positions, targets

    def _open_shards(self, topology: list[Partition]) -> list[Shard]:
        # Shards first: if they show a newer model, so will the record, and this consumer stops.
        shards = read_shards(self._namespace)
        self._namespace.claim(self._model)
        ours = fingerprint(self._model)
        closed = [number for number, shard in enumerate(shards) if shard.fingerprint != ours]
        if not closed:
            return shards

        if orphans := [number for number in closed if shards[number].lost_its_offsets]:
            ends = self._brokers.ends(topology)
            for (partition, end), number in product(ends.items(), orphans):
                self._report_gone(partition, shards, end, number)
            open_shards(self._namespace, orphans, ours, ends)
        if not open_shards(self._namespace, closed, ours):
            raise RetryError("a shard has lost its offsets")
        return read_shards(self._namespace)

    def _report_gone(self, partition: Partition, shards: list[Shard], end: int, shard: int) -> None:
        """The shard may have been anywhere up to the end, so only there is it safe to go on."""
        others = [other.offsets[partition] for other in shards if partition in other.offsets]
        self._report("offsets_gone", partition, min(others, default=0), end, shard)

    def _report(
        self, cause: LossCause, partition: Partition, first: int, end: int, shard: int | None = None
    ) -> None:
        now_ms = round(to_ms())
        loss = Loss(cause, partition.topic, partition.number, min(first, end), end, now_ms, shard)
        self._namespace.record_loss(loss)
        where = {"topic": loss.topic, "partition": loss.partition, "first": loss.first, "end": end}
        log.error("events were lost", cause=cause, at_most=loss.events, **where, shard=shard)
