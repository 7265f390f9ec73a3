"""Gives conversions to their impressions, in a thread of one member of the group.

A key's notes and the item that earns its conversion are in different shards, either of which may
be rolled back alone. So a credit goes through Kafka, and comes back to both shards as an event.
No credit is given until all earlier ones have come back, and a transaction fences off any member
that gave credits before. So each is given exactly once.
"""

import threading
from collections.abc import Mapping

import structlog

from stream.clock import Clock
from stream.consumer.attribution import credits
from stream.consumer.attribution.crediting import Settlement, settle
from stream.consumer.attribution.noting import GENERATIONS_A_WINDOW
from stream.consumer.monitor import Monitor
from stream.consumer.watermark import Watermark
from stream.consumer.workers.worker import Worker
from stream.errors import RetryError
from stream.kafka.transactions import Transactions
from stream.store import notes
from stream.store.notes import KeyNotes, Shelf
from stream.store.partitions import Partition, identify
from stream.store.shards import Shard, applied_offsets, read_shards

PERIOD_S = 0.25
KEYS_A_SHARD = 1000  # in one pass, which bounds its memory and each script's time

log = structlog.get_logger()


class Attributor:
    def __init__(self, first: Worker, monitor: Monitor, clock: Clock) -> None:
        model = first.terms.model
        assert model.attribution
        self.trouble: str | None = None
        self._namespace, self._brokers, self._topics = first.namespace, first.brokers, first.topics
        self._model, self._monitor, self._clock = model, monitor, clock
        self._topic = notes.topic_of(first.namespace.name)
        # A late conversion can still find an impression for one generation more.
        window_ms = model.attribution.window_s * 1000
        self._kept_ms = window_ms + notes.WAIT_MS + window_ms / GENERATIONS_A_WINDOW
        self._watermark = Watermark()
        self._transactions: Transactions | None = None

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(PERIOD_S):
            try:
                if (self._topic, 0) not in self._monitor.crew.owned:
                    self._transactions = None
                elif not self._transactions or any(map(self._has_work, self._monitor.shards)):
                    self._pass()
                self.trouble = None
            except RetryError as error:
                if str(error) != self.trouble:
                    log.warning("attribution is waiting", cause=str(error))
                self.trouble = str(error)

    def _has_work(self, shard: Shard) -> bool:
        """Within the time until the monitor next reads it."""
        expiry_ms = shard.oldest_generation_ms + self._kept_ms
        return min(shard.due_ms, expiry_ms) <= self._clock.epoch_ms() + notes.WAIT_MS

    def _pass(self) -> None:
        # Opening comes before the reading of any end, as it settles what others had under way.
        self._transactions = transactions = self._transactions or Transactions(
            self._brokers, self._topic
        )
        at_ms = self._clock.epoch_ms()
        partitions = identify(self._namespace, self._brokers.partitions(self._topics))
        own = [partition for partition in partitions if partition.topic == self._topic]
        ends = self._brokers.ends([partition for partition in partitions if partition not in own])
        given = self._brokers.ends(own, uncommitted=True)
        shards = read_shards(self._namespace, self._monitor.shards)
        applied = applied_offsets(shards)
        if not (ends and given):
            raise RetryError("a topic is missing")
        watermark_ms = self._watermark.advance(at_ms, ends, shards)
        if len(applied.keys() & partitions) < len(partitions):
            return
        if all(applied[partition] >= end for partition, end in given.items()):
            self._settle(transactions, shards, applied, watermark_ms)

    def _settle(
        self,
        transactions: Transactions,
        shards: list[Shard],
        applied: Mapping[Partition, int],
        watermark_ms: float,
    ) -> None:
        looked: list[tuple[Shelf, list[KeyNotes], list[Settlement]]] = []
        for number, shard in enumerate(shards):
            expiring_ms = min(watermark_ms, shard.due_ms) - self._kept_ms
            if shard.due_ms > watermark_ms and shard.oldest_generation_ms >= expiring_ms:
                continue
            shelf = Shelf(self._namespace, number)
            shelf.expire(expiring_ms)
            if due := shelf.due_keys(watermark_ms, KEYS_A_SHARD):
                found = shelf.read(due, applied)
                looked.append((shelf, found, [settle(self._model, n, watermark_ms) for n in found]))

        if new := [c for _, _, settled in looked for own in settled for c in own.credits]:
            self._transactions = None  # after a failure, only a new one can tell what became of it
            transactions.commit(credits.messages_of(new, self._clock.epoch_ms()))
            self._transactions = transactions
        for shelf, found, settled in looked:
            shelf.reschedule(found, (own.due_ms for own in settled))
