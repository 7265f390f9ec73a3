"""Reading what a topic already holds, outside any group and without committing."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from stream.errors import RetryError
from stream.kafka.brokers import Brokers
from stream.kafka.records import Records

_PATIENCE_S = 20
_POLL_S = 0.05


def read_topic(
    brokers: Brokers,
    group: str,
    topic: str,
    *,
    last: int | None = None,
    since_ms: int | None = None,
) -> Iterator[Records]:
    """Up to the present ends: each partition's `last` offsets, or all since a time, or all."""
    partitions = brokers.require([topic])
    starts = brokers.offsets_at(partitions, since_ms) if since_ms else brokers.starts(partitions)
    ends = {partition.number: end for partition, end in brokers.ends(partitions).items()}
    firsts = {p.number: max(at, ends[p.number] - last if last else 0) for p, at in starts.items()}
    unread = {number for number in ends if firsts[number] < ends[number]}

    options = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
    options |= {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    with closing(brokers.client(Consumer, options)) as consumer:  # type: ignore[arg-type]
        consumer.assign([TopicPartition(topic, number, firsts[number]) for number in unread])
        quiet_polls = 0
        while unread:
            polled: list[Any] = consumer.consume(2000, _POLL_S)
            if (quiet_polls := 0 if polled else quiet_polls + 1) > _PATIENCE_S / _POLL_S:
                raise RetryError(f"Kafka at {brokers.hosts} has stopped answering")
            messages = []
            for message in polled:
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise brokers.translate(error)
                if error or message.offset() >= ends[message.partition()]:
                    unread.discard(message.partition())
                else:
                    messages.append(message)
            if messages:
                yield Records(topic, messages)
