"""The whole pipeline on loopback: the embedded broker, a real Redis and the real consumer."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from stream.kafka.brokers import Brokers
from stream.kafka.embedded import embedded_broker
from stream.local.process import wait_for
from stream.local.servers import ConsumerProcess, RedisServer
from stream.store.namespace import Namespace
from stream.store.shards import has_applied

NAMESPACE = "betastream"


class Stack(NamedTuple):
    brokers: Brokers
    topic: str
    redis: RedisServer
    consumer: ConsumerProcess
    namespace: Namespace

    def catch_up(self) -> None:
        ends = self.brokers.ends(self.brokers.partitions([self.topic]))

        def arrived() -> bool:
            self.consumer.check()
            return has_applied(self.namespace, ends)

        wait_for(arrived, "the consumer")

    def outcomes(self, sent: int) -> dict[str, int]:
        """The consumer's own count of what became of the messages, which trails Redis a little."""

        def complete() -> dict[str, int] | None:
            samples = (s for s in self.consumer.metrics() if s.name == "betastream_events_total")
            counts = {sample.labels["outcome"]: int(sample.value) for sample in samples}
            return counts if sum(counts.values()) >= sent else None

        return wait_for(complete, "the consumer's metrics")


@contextmanager
def running(topic: str, *arguments: str, environment: dict[str, str]) -> Iterator[Stack]:
    """With more `arguments` for `betastream run`. No process outlives the block."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="betastream-")))
        redis = cleanup.enter_context(RedisServer(folder))
        brokers = Brokers(cleanup.enter_context(embedded_broker()), {})
        where = f"--kafka={brokers.hosts}", f"--redis={redis.url}", f"--namespace={NAMESPACE}"
        # The embedded broker makes a classic group wait three seconds for more members.
        quick = f"--topic={topic}", "--kafka-option=group.protocol=consumer", "--host=127.0.0.1"
        consumer = ConsumerProcess(
            folder / "consumer.log", *where, *quick, *arguments, environment=environment
        )
        cleanup.enter_context(consumer)
        stack = Stack(brokers, topic, redis, consumer, Namespace(redis.url, NAMESPACE))
        stack.catch_up()
        yield stack
