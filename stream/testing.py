"""pytest fixtures with a real Kafka, a real Redis and a running consumer.

    pytest_plugins = ["stream.testing"]

Each server is the one named by BETASTREAM_TEST_KAFKA or BETASTREAM_TEST_REDIS; else a container,
where a Docker engine answers; else a local process.

PYTEST_DONT_REWRITE keeps pytest from warning those who import Pipeline before it loads the plugin.
"""

import os
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
import pytest

from stream.config import load
from stream.consumer.rejected import DeadLetter, read_dead_letters
from stream.errors import BetastreamError, RetryError, SetupError
from stream.kafka.brokers import Brokers
from stream.kafka.embedded import embedded_broker
from stream.kafka.sender import Sender
from stream.local import containers, waiting
from stream.local.process import wait_for
from stream.local.servers import ConsumerProcess, KafkaServer, RedisServer


@contextmanager
def provide_redis(folder: Path) -> Iterator[str]:
    """Give a Redis URL. A local process keeps its files in `folder`."""
    with ExitStack() as stack:
        yield (
            os.environ.get("BETASTREAM_TEST_REDIS")
            or _in_container(containers.redis(), stack)
            or stack.enter_context(RedisServer(folder)).url
        )


@contextmanager
def provide_kafka(folder: Path) -> Iterator[Brokers]:
    """Give a connection to Kafka. A local process keeps its files in `folder`."""
    with ExitStack() as stack:
        yield reach(
            os.environ.get("BETASTREAM_TEST_KAFKA")
            or _in_container(containers.kafka(), stack)
            or _local_kafka(folder, stack)
        )


def _in_container(server: AbstractContextManager[str], stack: ExitStack) -> str | None:
    try:
        return stack.enter_context(server) if containers.engine_answers() else None
    except SetupError as error:
        warnings.warn(f"{error}; using a local process", stacklevel=1)
        return None


def _local_kafka(folder: Path, stack: ExitStack) -> str:
    """Apache Kafka or, outside CI where that cannot be had, the embedded broker."""
    try:
        return stack.enter_context(KafkaServer(folder)).hosts
    except SetupError as error:
        if os.environ.get("CI"):
            raise
        warnings.warn(f"{error}; using librdkafka's embedded broker", stacklevel=1)
        return stack.enter_context(embedded_broker())


def reach(hosts: str) -> Brokers:
    """Connect to brokers that may still be starting."""

    def attempt() -> Brokers | None:
        with suppress(RetryError):
            return Brokers(hosts, {"reconnect.backoff.max.ms": 500})
        return None

    return wait_for(attempt, f"Kafka at {hosts}")


class Pipeline:
    """A topic and a namespace that no other test uses, and the consumers between them.

    Use it in a `with` block, which kills the consumers at its end:

        with Pipeline(betastream_kafka, betastream_redis, tmp_path) as pipeline:
            pipeline.start("--half-life=1h")
            pipeline.send([{"item": "sku-42", "reward": 1}])
            assert pipeline.dead_letters() == []

    Args:
        brokers: The fixture `betastream_kafka`.
        redis: A Redis URL, such as the fixture `betastream_redis`.
        folder: Where the consumers' settings and logs go.
        partitions: How many partitions the topic has.

    Attributes:
        kafka, topic: What a Reporter or any other producer needs.
        redis, namespace: What a Client needs.
        topics: What a consumer reads once started. At first that is `topic` alone.
    """

    def __init__(self, brokers: Brokers, redis: str, folder: Path, partitions: int = 4) -> None:
        self.kafka, self.redis = brokers.hosts, redis
        self.namespace = f"test-{uuid.uuid4().hex[:12]}"
        self.topic = f"{self.namespace}.rewards"
        self.topics = [self.topic]
        self.consumers: list[ConsumerProcess] = []
        self.brokers = brokers
        self.folder = folder
        self._settings_file: Path | None = None  # of the latest consumer
        self.create_topic(self.topic, partitions)

    def create_topic(self, topic: str, partitions: int = 4, **config: str) -> None:
        """Create another topic. Append it to `topics` before `start` to have it consumed.

        Args:
            topic: Its name. Begin it with `namespace` to keep it apart from other tests.
            partitions: How many partitions it has.
            config: Kafka's settings for the topic, as in `**{"retention.ms": "60000"}`.
        """
        self.brokers.create(topic, partitions, config)
        waiting.end_offsets(self.brokers, [topic])

    def start(self, *arguments: str, settings: str = "", wait: bool = True) -> ConsumerProcess:
        """Start one more consumer, and return its process.

        Args:
            arguments: More flags for `betastream run`, such as "--half-life=1h".
            settings: The text of a TOML settings file.
            wait: Whether to return only once the consumer answers on its port.
        """
        name = self.folder / f"{self.namespace}-{len(self.consumers)}"
        self._settings_file = name.with_suffix(".toml")
        self._settings_file.write_text(settings, "utf-8")
        where = [f"--kafka={self.kafka}", f"--redis={self.redis}", f"--namespace={self.namespace}"]
        where += [f"--config={name}.toml", *(f"--topic={topic}" for topic in self.topics)]
        where.append("--workers=1")  # which starts sooner
        self.consumers.append(ConsumerProcess(name.with_suffix(".log"), *where, *arguments))
        return self.consumers[-1].start(wait=wait)

    def send(self, events: Iterable[Any], topic: str | None = None) -> None:
        """Send events, and wait until Kafka has them.

        Args:
            events: Each is sent as JSON. Bytes go as they are, and None is a tombstone.
            topic: Where they go, if not to the pipeline's own topic.
        """
        sender = Sender(self.brokers)
        failures: list[BetastreamError] = []
        for event in events:
            value = event if isinstance(event, bytes | None) else msgspec.json.encode(event)
            sender.send(topic or self.topic, value, lambda error, _: failures.append(error))
        sender.flush()
        if failures:
            raise failures[0]

    def catch_up(self, timeout_s: float = 60) -> None:
        """Wait until Redis reflects all that has been sent.

        Args:
            timeout_s: How long to wait before raising TimeoutError.

        Raises:
            SetupError: Every consumer has ended. The message has the last line of a log.
        """
        waiting.catch_up(
            self.brokers, self.topics, self.redis, self.namespace, self.consumers, timeout_s
        )

    def dead_letters(self, timeout_s: float = 60) -> list[DeadLetter]:
        """Catch up, and return every message that the consumers could not use.

            pipeline.send([{"item": "sku-42", "reward": 7}])
            (letter,) = pipeline.dead_letters()
            assert (letter.field, letter.reason) == ("reward", "out_of_range")

        Args:
            timeout_s: How long to wait for the consumers to catch up.
        """
        self.catch_up(timeout_s)
        topic = load(self._settings_file, {}, {}).dead_letters.topic_of(self.namespace)
        return list(read_dead_letters(self.brokers, self.namespace, topic))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for consumer in self.consumers:
            consumer.kill()


@pytest.fixture(scope="session")
def betastream_redis(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The URL of a Redis that the whole test session shares."""
    with provide_redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def betastream_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Brokers]:
    """A Kafka that the whole test session shares. Its address is `hosts`."""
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
