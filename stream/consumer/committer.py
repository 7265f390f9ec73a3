"""The order of a window's steps. docs/faults.md says what happens when each one fails."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from stream.consumer.dead_letters import DeadLetters, Letter
from stream.consumer.folding import fold_window
from stream.consumer.positions import Positions
from stream.consumer.showcase import Showcase
from stream.consumer.window import Window
from stream.errors import RetryError
from stream.kafka.brokers import Brokers
from stream.metrics import ConsumerMetrics
from stream.model.arrays import Ints
from stream.model.parameters import Model
from stream.store.clusters import cluster_priors
from stream.store.namespace import Namespace
from stream.store.scripts import Call
from stream.store.shards import Partition
from stream.store.writer import Receipt, Update, Writer

REPEAT_WARNINGS_S = 30

log = structlog.get_logger()


class Draft(NamedTuple):
    window: Window
    topology: Sequence[Partition]
    update: Update
    calls: dict[int, Call]


class Committer:
    def __init__(
        self,
        namespace: Namespace,
        model: Model,
        brokers: Brokers,
        topics: Sequence[str],
        metrics: ConsumerMetrics,
        showcase: Showcase,
    ) -> None:
        self.dead_letters = DeadLetters(brokers, namespace.name)
        self._namespace = namespace
        self._model = model
        self._brokers = brokers
        self._topics = topics
        self._metrics = metrics
        self._showcase = showcase
        self._writer = Writer(namespace, model)
        self._warned_s: dict[object, float] = {}

    def draft(
        self, window: Window, positions: Positions, *, sweep: bool, targets: Ints | None = None
    ) -> Draft:
        """Fold, leaving out what each shard already has. A sweep also moves the untouched shards.

        The positions move at once, so that the next window can be drafted while this is written.
        """
        stored_clusters = partial(cluster_priors, self._namespace, self._model)
        update, touched = fold_window(self._model, window, positions, stored_clusters)
        targets = positions.past(window.ends) if targets is None else targets
        moves = positions.advance(targets, None if sweep else touched)
        return Draft(window, positions.topology, update, self._writer.calls(update, moves))

    def commit(self, draft: Draft) -> dict[Partition, int]:
        """Put a window in Redis and give its ends. After an error, every later draft is void."""
        window, topology, update, calls = draft

        # 1. A topic re-created under us gives records that belong to other offsets.
        if self._brokers.partitions(self._topics) != topology:
            raise RetryError("a topic was deleted, re-created or given more partitions")

        # 2. No offset may pass a dead letter that the brokers have not confirmed.
        self._count_letters(self.dead_letters.deliver(window.letters))

        # 3. Each shard takes its items and its offsets in one script call, or takes neither.
        with self._metrics.redis_seconds.time():
            receipts, failure = self._writer.send(calls)
        self._count_receipts(receipts)
        if failure:
            raise failure

        if window.messages:
            self.dead_letters.forget()
        self._showcase.nominate(update)
        self._count_window(window, update.evidence.ts_ms.max(initial=0))
        return window.positions()

    def _count_letters(self, letters: list[Letter]) -> None:
        self._metrics.events.labels("dead_letter").inc(len(letters))
        examples = {letter.rejection[:2]: letter for letter in letters}
        for cause, count in Counter(letter.rejection[:2] for letter in letters).items():
            self._metrics.dead_letters.labels(*cause).inc(count)
            partition, offset, rejection, *_ = examples[cause]
            where = {"topic": partition.topic, "partition": partition.number, "offset": offset}
            self._warn(cause, "dead letter", error=str(rejection), count=count, **where)

    def _count_receipts(self, receipts: list[Receipt]) -> None:
        self._metrics.events.labels("applied").inc(sum(r.applied for r in receipts))
        self._metrics.events.labels("resend").inc(sum(r.resends for r in receipts))
        for entry in (entry for receipt in receipts for entry in receipt.damaged):
            key = self._namespace.keys.item(entry).decode()
            self._warn(key, "damaged key; its updates wait until it is mended or deleted", key=key)
        if entries := [entry for receipt in receipts for entry in receipt.overconverted]:
            self._metrics.overconverted.inc(len(entries))
            key = self._namespace.keys.item(entries[0]).decode()
            self._warn(
                "overconverted", "more conversions than impressions", key=key, items=len(entries)
            )

    def _count_window(self, window: Window, newest_ms: np.float64) -> None:
        for outcome, count in window.skipped.items():
            self._metrics.events.labels(outcome).inc(count)
        for adjustment, count in window.adjusted.items():
            self._metrics.adjusted.labels(adjustment).inc(count)
        if window.opened_s:
            self._metrics.window_events.observe(window.messages)
            self._metrics.window_seconds.observe(time.monotonic() - window.opened_s)
        if newest_ms:
            self._metrics.event_age_seconds.observe(max(time.time() - newest_ms / 1000, 0))

    def _warn(self, subject: object, message: str, **details: object) -> None:
        """At most once in a while for each subject: the metrics have the totals."""
        if time.monotonic() > self._warned_s.get(subject, -np.inf) + REPEAT_WARNINGS_S:
            self._warned_s[subject] = time.monotonic()
            log.warning(message, **details)
