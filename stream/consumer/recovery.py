"""Finding out where to read: on assignment, after any error, and after Redis or Kafka lost data."""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import structlog

from stream.clock import Clock
from stream.consumer.commit.committer import Session
from stream.consumer.commit.positions import Positions
from stream.consumer.edit_log import EditLog
from stream.consumer.starts import Starts
from stream.consumer.tally import Tally
from stream.errors import RetryError
from stream.kafka.brokers import Brokers
from stream.store import terms
from stream.store.namespace import FORMAT, Loss, LossCause, Namespace, Terms
from stream.store.partitions import Partition, identify
from stream.store.shards import Shard, open_shards, read_shards
from stream.store.upgrade import upgrade
from stream.store.writer import OffsetUpdates, Writer

log = structlog.get_logger()


class Recovered(NamedTuple):
    session: Session
    updates: dict[int, OffsetUpdates]  # which must come before any reading


class Recovery:
    def __init__(
        self,
        namespace: Namespace,
        terms: Terms,
        topics: Sequence[str],
        brokers: Brokers,
        starts: Starts,
        edit_log: EditLog,
        record: Callable[[Tally], None],
        clock: Clock,
    ) -> None:
        self._record = record
        self._namespace = namespace
        self._terms = terms
        self._topics = topics
        self._brokers = brokers
        self._starts = starts
        self._edit_log = edit_log
        self._clock = clock

    def load(self, owned: Collection[tuple[str, int]]) -> Recovered:
        reported = self._brokers.partitions(self._topics)
        if missing := set(self._topics).difference(partition.topic for partition in reported):
            log.warning("waiting for a deleted topic to come back", topics=sorted(missing))
        # Shards first: if they show newer settings, so will the meta hash, and this consumer stops.
        shards = read_shards(self._namespace)
        stored = terms.join(self._namespace, self._terms)
        topology = identify(self._namespace, reported, record=True)
        shards = self._opened(shards, stored.fingerprint, topology)
        if stored.format < FORMAT or not all(shard.is_current for shard in shards):
            log.info("upgrading the namespace", format=FORMAT)
            upgrade(self._namespace)
            shards = read_shards(self._namespace)
        self._edit_log.sync(shards, rewound=True)

        starts = self._starts.settle(topology, any_offsets=any(shard.offsets for shard in shards))
        positions = Positions([p for p in topology if (p.topic, p.number) in owned], shards)
        check_topics = partial(self._check_topics, reported)
        updates = self._settle(positions, shards, starts, reported)
        writer = Writer(
            self._namespace, self._terms.model, stored.fingerprint, self._edit_log.edited_ms
        )
        session = Session(
            writer, positions, check_topics, lambda: self._edit_log.deletions, threading.Event()
        )
        return Recovered(session, updates)

    def _check_topics(self, reported: list[Partition]) -> None:
        if self._brokers.partitions(self._topics) != reported:
            raise RetryError("a topic was deleted, re-created or given more partitions")

    def _opened(self, shards: list[Shard], ours: str, topology: list[Partition]) -> list[Shard]:
        """The shards, once each of them takes our writes."""
        closed = [number for number, shard in enumerate(shards) if shard.fingerprint != ours]
        if not closed:
            return shards
        self._namespace.mark_format()  # or a consumer of format 1 would open them again
        if orphans := [number for number in closed if shards[number].lost_its_offsets]:
            ends = self._brokers.ends(topology)
            for (partition, end), number in product(ends.items(), orphans):
                self._report_gone(partition, shards, end, number)
            open_shards(self._namespace, orphans, ours, ends)
        if not open_shards(self._namespace, closed, ours):
            raise RetryError("a shard has lost its offsets")
        return read_shards(self._namespace)

    def _settle(
        self,
        positions: Positions,
        shards: list[Shard],
        starts: dict[Partition, int],
        reported: list[Partition],
    ) -> dict[int, OffsetUpdates]:
        """Move the stored offsets to where the log can be read, and report what that skips."""
        lows = self._brokers.starts(positions.partitions)
        ends = self._brokers.ends(positions.partitions)
        self._check_topics(reported)  # else those may be another log's offsets
        targets = positions.offsets.copy()
        for partition, offsets in zip(positions.partitions, targets, strict=True):
            low, end = lows[partition], ends[partition]
            for number, shard in enumerate(shards):
                if partition in shard.clocks_ms and partition not in shard.offsets:
                    self._report_gone(partition, shards, end, number)
                    offsets[number] = end
            np.maximum(offsets, starts[partition], out=offsets)
            if offsets.min() < low:
                self._report("retention", partition, int(offsets.min()), low)
            steps = (step.offset for shard in shards for step in shard.steps.get(partition, ()))
            if (furthest := max([int(offsets.max()), *steps])) > end:
                self._report("truncation", partition, end, furthest)
            np.clip(offsets, low, end, out=offsets)
        return positions.settle(targets, np.array([ends[p] for p in positions.partitions]))

    def _report_gone(self, partition: Partition, shards: list[Shard], end: int, shard: int) -> None:
        """The shard may have been anywhere up to the end, so only there is it safe to go on."""
        others = [other.offsets[partition] for other in shards if partition in other.offsets]
        self._report("offsets_gone", partition, min(others, default=0), end, shard)

    def _report(
        self, cause: LossCause, partition: Partition, first: int, end: int, shard: int | None = None
    ) -> None:
        now_ms = round(self._clock.epoch_ms())
        loss = Loss(cause, partition.topic, partition.number, min(first, end), end, now_ms, shard)
        self._namespace.record_loss(loss)
        self._record(Tally(lost=loss.events))
        where = {"topic": loss.topic, "partition": loss.partition, "first": loss.first, "end": end}
        log.error("events were lost", cause=cause, at_most=loss.events, **where, shard=shard)
