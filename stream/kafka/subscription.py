"""Membership of the consumer group, kept apart from fetching.

The group says which partitions are ours. None is fetched until its offset has come from Redis,
so there is nothing to pause or seek, and no callback waits for a server.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream.errors import SetupError
from stream.kafka.brokers import TIMEOUT_S, Brokers
from stream.kafka.records import Records
from stream.store.shards import Partition

# Exact counts depend on these.
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
}
_TUNED = {
    "fetch.queue.backoff.ms": 10,  # the default of a second starves a fast consumer
    "fetch.wait.max.ms": 100,  # a fetch in flight delays the partitions that start after it
    "queued.max.messages.kbytes": 32 * 1024,
    "fetch.max.bytes": 8 * 1024 * 1024,  # each message in a fetch takes some 400 bytes more
    "topic.metadata.refresh.interval.ms": 10_000,  # how soon added partitions are found
    "reconnect.backoff.max.ms": 2000,
}


class Poll(NamedTuple):
    records: list[Records]
    ends: list[tuple[str, int, int]]  # topic, partition and offset, where the log has run out


class Subscription:
    def __init__(self, brokers: Brokers, group: str, topics: Sequence[str]) -> None:
        fixed: dict[str, Any] = dict(_FIXED)
        if brokers.options.get("group.protocol", "classic") == "classic":
            fixed["partition.assignment.strategy"] = "cooperative-sticky"
        for name, value in fixed.items():
            if str(brokers.options.get(name, value)).lower() != str(value).lower():
                raise SetupError(f"Kafka option {name} must stay {str(value).lower()}")

        self.owned: frozenset[tuple[str, int]] = frozenset()
        self.rebalances = 0
        self._brokers = brokers
        self._topics = topics
        self._fetching: list[TopicPartition] = []
        self._idle = True
        self._consumer = brokers.client(Consumer, {"group.id": group, **_TUNED, **fixed})

    def join(self) -> None:
        topics = list(self._topics)
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def fetch(self, offsets: Mapping[Partition, int]) -> None:
        """Fetch these partitions from these offsets, and no others. What was fetched is dropped."""
        with self._brokers.translated():
            previous, self._fetching = self._fetching, []
            if previous:
                self._consumer.incremental_unassign(previous)
            if offsets:
                self._fetching = _places(offsets)
                self._consumer.incremental_assign(self._fetching)

    def poll(self, limit: int) -> Poll:
        """Compare `rebalances` afterwards: if it has changed, the result must be dropped."""
        try:
            # consume() waits for the full number, so an idle consumer asks for a single message.
            messages = self._consumer.consume(*((1, 0.1) if self._idle else (limit, 0.003)))
        except KafkaException as error:
            raise self._brokers.translate(error.args[0]) from None
        self._idle = not messages

        ends: list[Any] = []
        if any(map(Message.error, messages)):
            for message in messages:
                if problem := message.error():
                    if problem.code() != KafkaError._PARTITION_EOF:
                        raise self._brokers.translate(problem)
                    ends.append((message.topic(), message.partition(), message.offset()))
            messages = [message for message in messages if not message.error()]

        if len(self._topics) == 1:
            return Poll([Records(self._topics[0], messages)] if messages else [], ends)
        by_topic: dict[Any, list[Message]] = defaultdict(list)
        for message in messages:
            by_topic[message.topic()].append(message)
        return Poll([Records(*pair) for pair in by_topic.items()], ends)

    def backlog(self, positions: Mapping[Partition, int]) -> int:
        """Offsets still to be read, as of each partition's last fetch."""
        ends = (self._consumer.get_watermark_offsets(p, cached=True)[1] for p in _places(positions))
        return sum(max(end - at, 0) for end, at in zip(ends, positions.values(), strict=True))

    def has_commits(self, partitions: Sequence[Partition]) -> bool:
        with self._brokers.translated():
            places = [TopicPartition(p.topic, p.number) for p in partitions]
            return any(p.offset >= 0 for p in self._consumer.committed(places, timeout=TIMEOUT_S))

    def mirror(self, offsets: Mapping[Partition, int]) -> None:
        """Commit for the sake of lag tools. No offset is read back, so it may fail."""
        with suppress(KafkaException):
            self._consumer.commit(offsets=_places(offsets), asynchronous=True)

    def close(self) -> None:
        # close() has no timeout of its own, and waits for brokers that may be gone.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(TIMEOUT_S)

    # An exception in a callback makes consume() discard messages that it has already taken.

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned |= {(p.topic, p.partition) for p in partitions}
        self.rebalances += 1
        with suppress(KafkaException):
            consumer.incremental_assign([])  # else the client starts them where it likes

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned -= {(p.topic, p.partition) for p in partitions}
        self.rebalances += 1
        previous, self._fetching = self._fetching, []
        with suppress(KafkaException):
            consumer.incremental_unassign(previous)


def _places(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(p.topic, p.number, offset) for p, offset in offsets.items()]
