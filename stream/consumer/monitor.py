"""What is done once a second beside the workers, so that it goes on while they are held up."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from stream.clock import Clock
from stream.consumer.exported import ExportedItems
from stream.consumer.watermark import Watermark
from stream.consumer.workers.crew import Crew
from stream.consumer.workers.worker import Worker
from stream.errors import RetryError
from stream.metrics import StoreMetrics
from stream.store import ledger
from stream.store.cells import refused_features
from stream.store.notes import WAIT_MS
from stream.store.partitions import Partition, identify
from stream.store.shards import Shard, applied_offsets, read_shards
from stream.store.writer import MOVED_ON

PERIOD_S = 1.0
EXPIRY_PERIOD_S = 3600
# The items' metrics are refreshed seldom while nothing is written, and under a backlog, when the
# loop needs the interpreter more.
BACKLOG, SELDOM_S = 100_000, 15


class Monitor:
    def __init__(
        self,
        first: Worker,
        crew: Crew,
        exported: ExportedItems,
        metrics: StoreMetrics,
        clock: Clock,
    ) -> None:
        self.troubles: dict[str, str] = {}  # by task
        self.shards: list[Shard] = []  # as they were last read
        self.crew = crew
        self._settings, self._topics = first.settings, first.topics
        self._namespace, self._brokers = first.namespace, first.brokers
        self._edit_log = first.edit_log
        self._exported = exported
        self._metrics = metrics
        self._clock = clock
        self._watermark = Watermark()
        self._busy_until_s = self._export_by_s = self._expire_at_s = 0.0
        self._offsets: dict[tuple[str, int], int] = {}  # the last that Redis gave

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._survey()
            stop.wait(PERIOD_S)

    def _survey(self) -> None:
        at_ms, ends, shards = self._clock.epoch_ms(), None, None
        with suppress(RetryError):
            self._namespace.beat()
        with self._attempting("kafka"):
            ends = self._brokers.ends(self._brokers.partitions(self._topics))
        with self._attempting("redis"):
            shards = self._read_store(ends or {})
        self._metrics.lag = lag = self._lag(ends or {})
        if ends and shards:
            self.crew.note_lag(sum(lag.values()), sum(ends[partition] for partition in lag))
        self._metrics.up = {server: server not in self.troubles for server in ("redis", "kafka")}
        with self._attempting("upkeep"):
            if shards and ends and self.crew.has_loaded:
                self._keep_up(at_ms, ends, shards)

    def _read_store(self, ends: Mapping[Partition, int]) -> list[Shard]:
        namespace, metrics = self._namespace, self._metrics
        namespace.refuse_eviction()
        progress, earlier = self.crew.progress(), self.shards  # before Redis is read
        self.shards = shards = read_shards(namespace, earlier)
        applied, fingerprints = applied_offsets(shards), {shard.fingerprint for shard in shards}
        # On a quiet topic, no write would find that Redis has gone back in time.
        if not all(own.agrees_with(fingerprints, applied) for own in progress):
            self.crew.start_over(MOVED_ON, progress)
        self._offsets = {(p.topic, p.number): offset for p, offset in applied.items()}
        metrics.shards, metrics.losses = shards, namespace.losses()
        metrics.refused_features = len(refused_features(namespace))
        is_current = sum(self._lag(ends).values()) < BACKLOG
        if shards != earlier:
            self._busy_until_s = self._clock.monotonic_s() + SELDOM_S
        is_busy = self._clock.monotonic_s() < self._busy_until_s
        if (is_current and is_busy) or self._clock.monotonic_s() >= self._export_by_s:
            self._export_by_s = self._clock.monotonic_s() + SELDOM_S
            watermark_ms = metrics.watermark_ms or None
            metrics.exported = self._exported.refresh(self._clock.epoch_ms(), watermark_ms)
        damaged = {*metrics.exported.damaged, *(entry for s in shards for entry in s.damaged)}
        metrics.damaged = len(damaged)
        return shards

    def _keep_up(self, at_ms: float, ends: Mapping[Partition, int], shards: list[Shard]) -> None:
        """Trimming comes first, as it is what a full Redis allows and needs."""
        known = dict(zip(identify(self._namespace, list(ends)), ends.values(), strict=True))
        watermark_ms = self._watermark.advance(at_ms, known, shards)
        if self._settings.attribution.by:  # a conversion that waits for its credit is not in yet
            watermark_ms = min(watermark_ms, *(shard.due_ms - WAIT_MS for shard in shards))
        self._metrics.watermark_ms = watermark_ms
        self._trim_ledgers(shards, known)
        self._edit_log.sync(shards)
        self._namespace.set_watermark(watermark_ms)
        if self._clock.monotonic_s() >= self._expire_at_s:
            self._expire_at_s = self._clock.monotonic_s() + EXPIRY_PERIOD_S
            self._edit_log.expire()

    def _trim_ledgers(self, shards: Sequence[Shard], ends: Mapping[Partition, int]) -> None:
        """An id stays for as long as an unread record could be a resend within its window."""
        events, applied = self._settings.events, applied_offsets(shards)
        newest_ms = max((at for shard in shards for at in shard.clocks_ms.values()), default=0)
        behind = [partition for partition, end in ends.items() if applied.get(partition, 0) < end]
        clocks_ms = [shard.clocks_ms.get(partition, 0) for partition in behind for shard in shards]
        kept_from_ms = min([newest_ms, *clocks_ms]) - events.id_window_s() * 1000
        for name in ledger.LEDGERS:
            sizes = [shard.ledgers[name] for shard in shards]
            ledger.trim(self._namespace, name, sizes, events.ledger_bytes(), kept_from_ms)

    def _lag(self, ends: Mapping[Partition, int]) -> dict[Partition, int]:
        """Of this member's partitions, by the last that it knows, so that it rises in an outage."""
        written = (pair for own in self.crew.progress() for pair in own.written.items())
        offsets = self._offsets | {(p.topic, p.number): offset for p, offset in written}
        return {
            p: max(end - offsets[p.topic, p.number], 0)
            for p, end in ends.items()
            if (p.topic, p.number) in self.crew.owned and (p.topic, p.number) in offsets
        }

    @contextmanager
    def _attempting(self, task: str) -> Iterator[None]:
        try:
            yield
        except RetryError as error:
            self.troubles = self.troubles | {task: str(error)}
        else:
            self.troubles = {name: why for name, why in self.troubles.items() if name != task}
