"""pytest fixtures with a real Kafka, a real Redis and a running consumer.

    pytest_plugins = ["stream.testing"]

Each server is the one named by BETASTREAM_TEST_KAFKA or BETASTREAM_TEST_REDIS; else a container,
where a Docker engine answers; else a local process.
"""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
import pytest

from stream.errors import BetastreamError, RetryError, SetupError
from stream.kafka.brokers import Brokers
from stream.kafka.embedded import embedded_broker
from stream.kafka.sender import Sender
from stream.local import containers
from stream.local.process import wait_for
from stream.local.servers import ConsumerProcess, KafkaServer, RedisServer
from stream.store.namespace import Namespace
from stream.store.shards import has_applied


@contextmanager
def provide_redis(folder: Path) -> Iterator[str]:
    """Give a Redis URL."""
    with ExitStack() as stack:
        if url := os.environ.get("BETASTREAM_TEST_REDIS"):
            yield url
        elif containers.engine_answers():
            yield stack.enter_context(containers.redis())
        else:
            yield stack.enter_context(RedisServer(folder)).url


@contextmanager
def provide_kafka(folder: Path) -> Iterator[Brokers]:
    """Apache Kafka or, outside CI where that cannot be had, the embedded broker."""
    with ExitStack() as stack:
        if not (hosts := os.environ.get("BETASTREAM_TEST_KAFKA")):
            try:
                if containers.engine_answers():
                    hosts = stack.enter_context(containers.kafka())
                else:
                    hosts = stack.enter_context(KafkaServer(folder)).hosts
            except SetupError:
                if os.environ.get("CI"):
                    raise
                hosts = stack.enter_context(embedded_broker())
        yield reach(hosts)


def reach(hosts: str) -> Brokers:
    """Connect to brokers that may still be starting."""

    def attempt() -> Brokers | None:
        with suppress(RetryError):
            return Brokers(hosts, {"reconnect.backoff.max.ms": 500})
        return None

    return wait_for(attempt, f"Kafka at {hosts}")


class Pipeline:
    """A topic and a namespace that no other test uses, and the consumers between them."""

    def __init__(self, brokers: Brokers, redis: str, folder: Path, partitions: int = 4) -> None:
        self.kafka, self.redis = brokers.hosts, redis
        self.namespace = f"test-{uuid.uuid4().hex[:12]}"
        self.topic = f"{self.namespace}.rewards"
        self.topics = [self.topic]
        self.consumers: list[ConsumerProcess] = []
        self.brokers = brokers
        self.folder = folder
        self.create_topic(self.topic, partitions)

    def create_topic(self, topic: str, partitions: int = 4, **config: str) -> None:
        self.brokers.create(topic, partitions, config)
        wait_for(lambda: self._ends([topic]), f"topic {topic}")

    def start(self, *arguments: str, settings: str = "", wait: bool = True) -> ConsumerProcess:
        """Start a consumer, with more arguments for `betastream run` and TOML settings."""
        name = self.folder / f"{self.namespace}-{len(self.consumers)}"
        name.with_suffix(".toml").write_text(settings)
        where = [f"--kafka={self.kafka}", f"--redis={self.redis}", f"--namespace={self.namespace}"]
        where += [f"--config={name}.toml", *(f"--topic={topic}" for topic in self.topics)]
        self.consumers.append(ConsumerProcess(name.with_suffix(".log"), *where, *arguments))
        return self.consumers[-1].start(wait=wait)

    def send(self, events: Iterable[Any], topic: str | None = None) -> None:
        """Send each event as JSON. Bytes go as they are, and None is a tombstone."""
        sender = Sender(self.brokers)
        failures: list[BetastreamError] = []
        for event in events:
            value = event if isinstance(event, bytes | None) else msgspec.json.encode(event)
            sender.send(topic or self.topic, value, lambda error, _: failures.append(error))
        sender.flush()
        if failures:
            raise failures[0]

    def catch_up(self, timeout_s: float = 60) -> None:
        """Wait until Redis reflects all that has been sent."""
        ends = wait_for(lambda: self._ends(self.topics), "the topics' ends")

        def arrived() -> bool:
            if self.consumers and not any(consumer.running for consumer in self.consumers):
                self.consumers[-1].check()
            with suppress(RetryError):
                return has_applied(Namespace(self.redis, self.namespace), ends)
            return False

        wait_for(arrived, "the consumers to catch up", timeout_s)

    def _ends(self, topics: list[str]) -> dict[Any, int] | None:
        with suppress(BetastreamError):
            return self.brokers.ends(self.brokers.require(topics))
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for consumer in self.consumers:
            consumer.kill()


@pytest.fixture(scope="session")
def betastream_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with provide_redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def betastream_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Brokers]:
    with provide_kafka(tmp_path_factory.mktemp("kafka")) as brokers:
        yield brokers


@pytest.fixture
def betastream(
    betastream_kafka: Brokers, betastream_redis: str, tmp_path: Path
) -> Iterator[Pipeline]:
    """A Pipeline whose consumer runs with the default model."""
    with Pipeline(betastream_kafka, betastream_redis, tmp_path) as pipeline:
        pipeline.start()
        pipeline.catch_up()
        yield pipeline
