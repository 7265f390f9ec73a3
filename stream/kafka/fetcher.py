"""Reading partitions from given offsets, in bounded memory.

librdkafka limits a fetch by its compressed size and then decompresses all of it, and padding can
grow several thousand times. What has been read so far says nothing of the next fetch, so each fetch
must be safe whatever it holds. Two sets of limits are:

- Small batches: a fetch may hold 128 KiB, and a batch that needs more than that is refused.
- Any batches: a fetch holds 16 KiB, or one whole batch if that is larger.

The first is used until it refuses a batch. The second is as fast while batches stay large.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream.kafka.brokers import TIMEOUT_S, Brokers, Options
from stream.kafka.records import Records
from stream.store.partitions import Partition

_KIB = 1024
_SMALL_BATCHES_FETCH_BYTES = 128 * _KIB  # gzip, and zstd in batches this small, grow 1,000 times
_ANY_BATCHES_FETCH_BYTES = 16 * _KIB  # zstd in batches of 1 MB grows 6,000 times
_LEAST_FETCH_BYTES = 1000  # that librdkafka accepts
_POLL_BYTES = 4096 * _KIB
_MAX_TAKE = 500  # messages taken before their size is known
_MANY = 100  # messages for each partition, from which it pays to look for gaps
_TURN_S = 1.0
_QUIET_POLLS = 10  # in a row, after which there is taken to be nothing to fetch
_IDLE_WAIT_S, _BUSY_WAIT_S = 0.1, 0.003
_STARVED_S, _STARVED_BACKLOG = 1.0, 1000

# This is a producer's limit, but librdkafka refuses a consumer whose fetches are any smaller.
ANY_FETCH_SIZE: Options = {"message.max.bytes": _LEAST_FETCH_BYTES}
_DEFAULTS: Options = {
    "fetch.queue.backoff.ms": 5,  # the default of a second starves a fast consumer
    "fetch.wait.max.ms": 100,  # a fetch in flight delays the partitions that start after it
    "queued.max.messages.kbytes": 8 * _KIB,
    "queued.min.messages": 50_000,  # each takes some 400 bytes besides its value
    "topic.metadata.refresh.interval.ms": 10_000,
    "reconnect.backoff.max.ms": 2000,
}


class Poll(NamedTuple):
    records: list[Records]
    ends: list[tuple[str, int, int]]  # topic, partition and offset, where the log has run out


class Fetcher:
    """Joins no group and commits nothing. `reset` is what to do about an offset that is gone."""

    def __init__(
        self, brokers: Brokers, group: str, offsets: Mapping[Partition, int], *, reset: str
    ) -> None:
        self._brokers, self._group, self._reset = brokers, group, reset
        self._partitions = list(offsets)
        size = max(partition.number for partition in offsets) + 1
        self._next_offsets = {p.topic: np.zeros(size, np.int64) for p in offsets}
        for partition, offset in offsets.items():
            self._next_offsets[partition.topic][partition.number] = offset
        self._quiet_polls = 0
        self._message_bytes = 1  # the mean of those last taken
        self._adapts = not {"fetch.max.bytes", "receive.message.max.bytes"} & brokers.options.keys()
        self._open(small_batches=self._adapts)

    def poll(self, limit: int) -> Poll:
        """Up to `limit` messages, and fewer if they come to some megabytes."""
        if self._batch_refused or self._is_starved():
            self.close()
            self._open(small_batches=not self._batch_refused)
        try:
            self._take_turns()
            messages, size = self._take(limit)
        except KafkaException as error:
            raise self._brokers.translate(error.args[0]) from None
        self._quiet_polls = 0 if messages else self._quiet_polls + 1
        poll = Poll(self._by_topic(messages, size), [])
        # An error has no timestamp, and the timestamps are needed anyway.
        if any(records.times_ms.min() < 0 for records in poll.records):
            messages, ends = self._without_errors(messages)
            poll = Poll(self._by_topic(messages, size), ends)
        elif len(messages) >= _MANY * len(self._partitions) and self._has_no_gaps(len(messages)):
            for records in poll.records:
                records.locate_by_runs()
        self._advance(poll)
        return poll

    def backlog(self, positions: Mapping[Partition, int]) -> int:
        """Offsets still to be read, as of each partition's last fetch."""
        watermarks = self._consumer.get_watermark_offsets
        return sum(
            max(watermarks(at, cached=True)[1] - at.offset, 0) for at in topic_partitions(positions)
        )

    def close(self) -> None:
        close_in_time(self._consumer)

    @property
    def _idle(self) -> bool:
        return self._quiet_polls >= _QUIET_POLLS

    def _open(self, *, small_batches: bool) -> None:
        self._small_batches, self._batch_refused, self._waited_s = small_batches, False, 0.0
        fixed: Options = {
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": self._reset,
            **ANY_FETCH_SIZE,
        }
        defaults = {"group.id": self._group, **_DEFAULTS, **self._limits()}
        self._consumer = self._brokers.client(Consumer, defaults, fixed, self._note_refusal)
        self._turn_start = self._positions()
        self._turn_ends_s = time.monotonic() + _TURN_S
        self._resting: set[Partition] = set()
        self._quiet_polls = 0
        self._consumer.incremental_assign(topic_partitions(self._turn_start))

    def _limits(self) -> Options:
        # Each broker may have a fetch under way, so they share the allowance.
        sharers = min(self._brokers.count, len(self._partitions))
        total = _SMALL_BATCHES_FETCH_BYTES if self._small_batches else _ANY_BATCHES_FETCH_BYTES
        limits = {"fetch.max.bytes": max(total // sharers, _LEAST_FETCH_BYTES)}
        if self._small_batches:
            # This limits a response, with its entry for each partition, and also each zstd batch.
            limits["receive.message.max.bytes"] = total + _KIB + 64 * len(self._partitions)
        return limits

    def _note_refusal(self, error: KafkaError) -> None:
        # An oversized response has no code of its own: it closes the connection.
        too_large = "receive.message.max.bytes" in error.str()
        if self._small_batches and (too_large or error.code() == KafkaError._BAD_COMPRESSION):
            self._batch_refused = True

    def _is_starved(self) -> bool:
        """Whether we keep waiting for a backlog, as when the batches have become small again."""
        if self._small_batches or not self._adapts or self._waited_s < _STARVED_S:
            return False
        self._waited_s = 0.0
        return self.backlog(self._positions()) > _STARVED_BACKLOG

    def _take_turns(self) -> None:
        """Rest the partitions that have been read while others with a backlog have not.

        Whenever its queue has been full, librdkafka starts again from the same partition, and that
        one may fill every fetch.
        """
        if time.monotonic() < self._turn_ends_s and not (self._resting and self._idle):
            return
        positions = self._positions()
        behind = {p for p in positions.keys() - self._resting if self.backlog({p: positions[p]})}
        served = {p for p in behind if positions[p] > self._turn_start[p]}
        if served and served != behind and not self._idle:
            self._consumer.incremental_unassign(topic_partitions({p: positions[p] for p in served}))
            self._resting |= served
        elif self._resting:
            rested, self._resting = {p: positions[p] for p in self._resting}, set()
            self._consumer.incremental_assign(topic_partitions(rested))
        self._turn_start, self._turn_ends_s = positions, time.monotonic() + _TURN_S

    def _take(self, limit: int) -> tuple[list[Message], int]:
        """The messages, and the bytes of their values."""
        # consume() waits for the full number, so an idle consumer asks for a single message.
        limit, wait_s = (1, _IDLE_WAIT_S) if self._idle else (limit, _BUSY_WAIT_S)
        started_s, room = time.monotonic(), _POLL_BYTES
        messages: list[Message] = []
        while room > 0 and len(messages) < limit:
            wanted = min(_MAX_TAKE, limit - len(messages), room // self._message_bytes + 1)
            taken = self._consumer.consume(wanted, max(started_s + wait_s - time.monotonic(), 0))
            messages += taken
            if size := sum(map(len, taken)):
                room, self._message_bytes = room - size, size // len(taken) + 1
            if len(taken) < wanted or self._idle:
                self._waited_s += time.monotonic() - started_s
                break
        return messages, _POLL_BYTES - room

    def _has_no_gaps(self, taken: int) -> bool:
        """Whether the partitions have moved on by as many offsets as there were messages."""
        before = topic_partitions(self._positions())
        after = self._consumer.position(before)
        return sum(max(b.offset - a.offset, 0) for a, b in zip(before, after, strict=True)) == taken

    def _without_errors(
        self, polled: list[Any]
    ) -> tuple[list[Message], list[tuple[str, int, int]]]:
        messages, ends = [], []
        for message in polled:
            if not (error := message.error()):
                messages.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends.append((message.topic(), message.partition(), message.offset()))
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # the group is not used
                self._note_refusal(error)
                if self._batch_refused:
                    break  # the rest is fetched again
                topics = message.topic() or ", ".join(self._next_offsets)
                raise self._brokers.translate(error, f"Read on topic {topics}")
        return messages, ends

    def _by_topic(self, messages: list[Message], size: int) -> list[Records]:
        if len(self._next_offsets) == 1:
            return [Records(self._partitions[0].topic, messages, size)] if messages else []
        by_topic: dict[Any, list[Message]] = defaultdict(list)
        for message in messages:
            by_topic[message.topic()].append(message)
        return [Records(topic, its_messages, size) for topic, its_messages in by_topic.items()]

    def _advance(self, poll: Poll) -> None:
        for one in poll.records:
            np.maximum.at(self._next_offsets[one.topic], one.partitions, one.offsets + 1)
        for topic, number, offset in poll.ends:
            self._next_offsets[topic][number] = max(self._next_offsets[topic][number], offset)

    def _positions(self) -> dict[Partition, int]:
        return {p: int(self._next_offsets[p.topic][p.number]) for p in self._partitions}


def topic_partitions(offsets: Mapping[Partition, int]) -> list[TopicPartition]:
    return [TopicPartition(p.topic, p.number, offset) for p, offset in offsets.items()]


def close_in_time(consumer: Consumer) -> None:
    # close() has no timeout of its own, and waits for brokers that may be gone.
    closing = threading.Thread(target=consumer.close, daemon=True)
    closing.start()
    closing.join(TIMEOUT_S)
