"""Membership of the consumer group, kept apart from fetching.

This client only learns which partitions are ours. Others fetch them once their offsets have come
from Redis, so there is nothing to pause or seek, and no callback waits.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from stream.errors import BetastreamError, SetupError
from stream.kafka.brokers import TIMEOUT_S, Brokers, Options
from stream.kafka.fetcher import ANY_FETCH_SIZE, close_in_time, topic_partitions
from stream.store.partitions import Partition

# Exact counts depend on these.
_FIXED: Options = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
}
_DEFAULTS: Options = {
    "topic.metadata.refresh.interval.ms": 10_000,  # how soon added partitions are found
    "reconnect.backoff.max.ms": 2000,
}
# How long a member that was killed keeps its partitions. Under KIP-848, the brokers decide.
_CLASSIC_DEFAULTS: Options = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}


class Membership:
    def __init__(self, brokers: Brokers, group: str, topics: Sequence[str]) -> None:
        fixed, defaults = dict(_FIXED), {"group.id": group, **_DEFAULTS}
        if brokers.options.get("group.protocol", "classic") == "classic":
            fixed["partition.assignment.strategy"] = "cooperative-sticky"
            defaults |= _CLASSIC_DEFAULTS
        for name, value in fixed.items():
            if str(brokers.options.get(name, value)).lower() != str(value).lower():
                raise SetupError(f"Kafka option {name} must stay {str(value).lower()}")

        self.owned: frozenset[tuple[str, int]] = frozenset()
        self.rebalances = 0
        self._brokers = brokers
        self._group = str(brokers.options.get("group.id", group))
        self._topics = topics
        self._member = brokers.client(Consumer, defaults, {**fixed, **ANY_FETCH_SIZE})

    def join(self) -> None:
        topics = list(self._topics)
        self._member.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke)

    def poll(self, wait_s: float) -> None:
        """It may change `owned` and `rebalances`."""
        try:
            notice = self._member.poll(wait_s)
        except KafkaException as error:
            raise self._translate(error.args[0]) from None
        if notice is not None and (problem := notice.error()):
            raise self._translate(problem)

    def mirror(self, offsets: Mapping[Partition, int]) -> None:
        """Commit for the sake of lag tools. No offset is read back, so it may fail."""
        with suppress(KafkaException):
            self._member.commit(offsets=topic_partitions(offsets), asynchronous=True)

    def close(self) -> None:
        close_in_time(self._member)

    def _translate(self, error: KafkaError) -> BetastreamError:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return self._brokers.translate(error, f"Read on topic {', '.join(self._topics)}")
        return self._brokers.translate(error, f"Read on group {self._group}")

    def _on_assign(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned |= {(p.topic, p.partition) for p in partitions}
        self.rebalances += 1
        with suppress(KafkaException):
            member.incremental_assign([])  # else the member would fetch them too

    def _on_revoke(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned -= {(p.topic, p.partition) for p in partitions}
        self.rebalances += 1
        with suppress(KafkaException):
            member.incremental_unassign([])


def has_commits(brokers: Brokers, group: str, partitions: Sequence[Partition]) -> bool:
    client = brokers.client(Consumer, {"group.id": group}, {**_FIXED, **ANY_FETCH_SIZE})
    right = f"Read on group {brokers.options.get('group.id', group)}"
    try:
        asked = [TopicPartition(p.topic, p.number) for p in partitions]
        return any(p.offset >= 0 for p in client.committed(asked, timeout=TIMEOUT_S))
    except KafkaException as error:
        notice = client.poll(0)  # a refusal comes this way, while the request only times out
        cause = notice.error() if notice is not None else None
        raise brokers.translate(cause or error.args[0], right) from None
    finally:
        close_in_time(client)
