"""A Kafka cluster: how to reach it, which partitions it has, and where they start and end."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from stream.errors import BetastreamError, RetryError, SetupError
from stream.kafka.forks import keep_after_fork
from stream.store.shards import Partition

TIMEOUT_S = 5

Options = Mapping[str, str | int | float | bool]
Client = TypeVar("Client")

_REFUSALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
}


class Brokers:
    """Thread-safe. Connects at once, so that a wrong address or password is found at once."""

    def __init__(self, hosts: str, options: Options) -> None:
        keep_after_fork(self)
        self.hosts = hosts
        self.options = options
        self._last_trouble: str | None = None
        self._admin = self.client(AdminClient, {"allow.auto.create.topics": False})
        with self.translated():
            cluster = self._admin.list_topics(timeout=TIMEOUT_S)
        self.cluster_id = cluster.cluster_id or ""
        # librdkafka's own broker has no topic ids or admin requests, and makes topics on sight.
        self.is_embedded = self.cluster_id.startswith("mockCluster")
        if self.is_embedded:
            self._admin = self.client(AdminClient, {})

    def client(self, kind: Callable[[dict[str, Any]], Client], defaults: Options) -> Client:
        """A consumer, producer or admin client, with the user's options over its `defaults`."""
        config: dict[str, Any] = {"bootstrap.servers": self.hosts, "client.id": "betastream"}
        config |= {**defaults, **self.options, "error_cb": self._note}
        if "debug" not in self.options:  # what matters in librdkafka's log also reaches error_cb
            config |= {"log_level": 0, "logger": logging.getLogger(__name__)}
        try:
            return kind(config)
        except KafkaException as error:
            raise SetupError(f"bad Kafka option: {error.args[0].str()}") from None

    def disconnect(self) -> None:
        """End this object's threads. It can still make clients, but answers no more questions."""
        del self._admin

    def partitions(self, topics: Sequence[str]) -> list[Partition]:
        """The partitions of those of the topics that exist, as of now."""
        with self.translated():
            if self.is_embedded:
                found = {t: self._admin.list_topics(t, timeout=TIMEOUT_S).topics[t] for t in topics}
                return [Partition(t, "", n) for t in topics for n in sorted(found[t].partitions)]
            partitions = []
            asked = self._admin.describe_topics(
                TopicCollection(list(topics)), request_timeout=TIMEOUT_S
            )
            for topic in topics:
                with _tolerating(KafkaError.UNKNOWN_TOPIC_OR_PART):
                    described = asked[topic].result()
                    numbers = range(len(described.partitions))
                    partitions += [Partition(topic, str(described.topic_id), n) for n in numbers]
            return partitions

    def require(self, topics: Sequence[str]) -> list[Partition]:
        partitions = self.partitions(topics)
        if missing := set(topics).difference(partition.topic for partition in partitions):
            raise SetupError(f"Kafka at {self.hosts} has no topic {', '.join(sorted(missing))}")
        return partitions

    def create(self, topic: str, partitions: int = -1, config: Mapping[str, str] = {}) -> None:
        """Unless it exists. What is not given is the cluster's default."""
        if self.partitions([topic]):
            return
        request = NewTopic(topic, partitions, -1, config=dict(config))
        try:
            with _tolerating(KafkaError.TOPIC_ALREADY_EXISTS):
                self._admin.create_topics([request], request_timeout=2 * TIMEOUT_S)[topic].result()
        except KafkaException as error:
            problem = f"topic {topic} is missing and cannot be created: {error.args[0].str()}"
            raise RetryError(problem) from None

    def starts(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """As far as a consumer can read: an open transaction holds an end back."""
        return self._offsets(partitions, OffsetSpec.latest())

    def offsets_at(self, partitions: Sequence[Partition], at_ms: int) -> dict[Partition, int]:
        """The first record at or after a time, else the end."""
        ends = self.ends(partitions)
        found = self._offsets(partitions, OffsetSpec.for_timestamp(at_ms))
        return {p: found[p] if found[p] >= 0 else ends[p] for p in partitions}

    def _offsets(self, partitions: Sequence[Partition], spec: OffsetSpec) -> dict[Partition, int]:
        if not partitions:
            return {}
        isolation = IsolationLevel[
            str(self.options.get("isolation.level", "read_committed")).upper()
        ]
        places = {p: TopicPartition(p.topic, p.number) for p in partitions}
        with self.translated():
            asked = self._admin.list_offsets(
                dict.fromkeys(places.values(), spec),
                isolation_level=isolation,
                request_timeout=TIMEOUT_S,
            )
            return {p: asked[place].result().offset for p, place in places.items()}

    @contextmanager
    def translated(self) -> Iterator[None]:
        self._admin.poll(0)  # troubles from before this request do not explain it
        self._last_trouble = None
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)
            raise self.translate(error.args[0]) from None

    def translate(self, error: KafkaError) -> BetastreamError:
        # A request to brokers that refuse the connection only says that it timed out.
        vague = error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT)
        message = f"Kafka at {self.hosts}: {(vague and self._last_trouble) or error.str()}"
        return (SetupError if error.fatal() or error.code() in _REFUSALS else RetryError)(message)

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_trouble = " ".join(error.str().split())


@contextmanager
def _tolerating(code: int) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        if error.args[0].code() != code:
            raise
