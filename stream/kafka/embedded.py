"""librdkafka's own broker: the real protocol with nothing to install, in this process.

It keeps only 5 MiB a partition, makes topics as they are named, and has no admin requests.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Give its address."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = host.list_topics(timeout=5).brokers.values()
    try:
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()
