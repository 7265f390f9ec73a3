"""Finding out where to read: on assignment, after any error, and after Redis or Kafka lost data."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import structlog

from stream.consumer.positions import MISSING, Positions
from stream.errors import RetryError, SetupError
from stream.events.times import to_ms
from stream.kafka.brokers import Brokers
from stream.kafka.subscription import Subscription
from stream.model.arrays import Ints
from stream.model.parameters import Model
from stream.store.namespace import Loss, LossCause, Namespace, TopicStart, fingerprint
from stream.store.shards import Partition, Shard, open_shards, read_shards

Start = Literal["earliest", "latest"] | int | None  # an int is a time in epoch ms

log = structlog.get_logger()


class Recovery:
    def __init__(
        self,
        namespace: Namespace,
        model: Model,
        brokers: Brokers,
        subscription: Subscription,
        start: Start,
    ) -> None:
        self._namespace = namespace
        self._model = model
        self._brokers = brokers
        self._subscription = subscription
        self._start = start

    def load(self, topics: Sequence[str]) -> tuple[Positions, Ints]:
        """The stored offsets of our partitions, and those to put in their place before reading."""
        topology = self._brokers.partitions(topics)
        if missing := set(topics).difference(partition.topic for partition in topology):
            log.warning("waiting for a deleted topic to come back", topics=sorted(missing))
        shards = self._open_shards(topology)
        starts = self._starts(topology, shards)
        owned = [p for p in topology if (p.topic, p.number) in self._subscription.owned]
        positions = Positions(topology, owned, shards)

        lows, ends = self._brokers.starts(owned), self._brokers.ends(owned)
        if self._brokers.partitions(topics) != topology:  # else those may be another log's offsets
            raise RetryError("a topic was changed")
        targets = positions.offsets.copy()
        for partition, offsets in zip(owned, targets, strict=True):
            offsets[offsets == MISSING] = starts[partition.log].offset(partition.number)
            low, end = lows[partition], ends[partition]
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
            # Such a shard may have been anywhere up to the ends, so only there is it safe to go on.
            ends = self._brokers.ends(topology)
            for partition, end in ends.items():
                others = [
                    shard.offsets[partition] for shard in shards if partition in shard.offsets
                ]
                for number in orphans:
                    self._report("offsets_gone", partition, min(others, default=0), end, number)
            open_shards(self._namespace, orphans, ours, ends)
        if not open_shards(self._namespace, closed, ours):
            raise RetryError("a shard has lost its offsets")
        return read_shards(self._namespace)

    def _starts(self, topology: list[Partition], shards: list[Shard]) -> dict[str, TopicStart]:
        known = self._namespace.starts()
        if unmet := [partition for partition in topology if partition.log not in known]:
            is_new = not any(shard.offsets for shard in shards)
            is_new = is_new and not self._subscription.has_commits(unmet)
            for name in {partition.log for partition in unmet}:
                partitions = [partition for partition in unmet if partition.log == name]
                start = TopicStart(self._brokers.cluster_id, self._begin(partitions, known, is_new))
                self._namespace.propose_start(name, start)
            known = self._namespace.starts()
        if any(partition.log not in known for partition in topology):
            raise RetryError("Redis was emptied")
        return known

    def _begin(
        self, partitions: list[Partition], known: dict[str, TopicStart], is_new: bool
    ) -> list[int]:
        """Where to start in a topic that the namespace has no record of."""
        topic = partitions[0].topic
        namesakes = [start for name, start in known.items() if name.startswith(f"{topic}:")]
        if namesakes and all(start.cluster != self._brokers.cluster_id for start in namesakes):
            # It may be a mirror, whose events are counted already.
            if self._start is None:
                raise SetupError(
                    f"namespace {self._namespace.name} has read topic {topic} from another Kafka "
                    "cluster; say with --from where its uncounted events start in this one"
                )
            is_new = True
        elif namesakes:
            log.warning("the topic was re-created; reading the new one whole", topic=topic)
        elif not is_new and self._subscription.has_commits(partitions):
            log.warning("Redis has lost its offsets; rebuilding from the topic", topic=topic)
            return []  # from 0, so that all the log no longer has is reported as lost

        if is_new and self._start == "latest":
            offsets = self._brokers.ends(partitions)
        elif is_new and isinstance(self._start, int):
            offsets = self._brokers.offsets_at(partitions, self._start)
        else:
            offsets = self._brokers.starts(partitions)
        return [offsets[partition] for partition in partitions]

    def _report(
        self, cause: LossCause, partition: Partition, first: int, end: int, shard: int | None = None
    ) -> None:
        now_ms = round(to_ms())
        loss = Loss(cause, partition.topic, partition.number, min(first, end), end, now_ms, shard)
        self._namespace.record_loss(loss)
        where = {"topic": loss.topic, "partition": loss.partition, "first": loss.first, "end": end}
        log.error("events were lost", cause=cause, at_most=loss.events, **where, shard=shard)
