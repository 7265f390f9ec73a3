"""The order of a window's steps. docs/faults.md says what happens when each one fails."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stream.clock import Clock
from stream.consumer.commit.positions import Positions
from stream.consumer.commit.preparation import Commit, Deletions, Folded, Slice
from stream.consumer.dead_letters import DeadLetters, Letter
from stream.consumer.tally import Letters, Tally, Timing
from stream.consumer.window import Window
from stream.errors import RetryError
from stream.model.parameters import Model
from stream.store.ledger import LEDGERS, Ledger
from stream.store.namespace import Namespace
from stream.store.writer import OffsetUpdates, Receipt, Update, Writer

_BUSIEST = 300  # items that a slice offers for the metrics


class Session(NamedTuple):
    """What holds from one recovery until the next."""

    writer: Writer
    positions: Positions
    check_topics: Callable[[], None]  # raises RetryError if they have changed since
    deletions: Callable[[], Deletions]
    ending: threading.Event  # once set, no window gets further than its first slice


class Committer:
    def __init__(
        self,
        namespace: Namespace,
        model: Model,
        dead_letters: DeadLetters,
        record: Callable[[Tally], None],
        clock: Clock,
    ) -> None:
        self._namespace = namespace
        self._model = model
        self._dead_letters = dead_letters
        self._record = record
        self._clock = clock
        self._redis_s = 0.0  # that the window under way has taken

    def begin(self, session: Session, updates: dict[int, OffsetUpdates]) -> None:
        """Put the offsets to start from in every shard, which shows that Redis takes writes."""
        session.check_topics()
        replies = session.writer.send(Update(), updates)
        self._record(Tally(damaged=[e for own in replies.receipts.values() for e in own.damaged]))
        if replies.failure:
            raise replies.failure

    def commit(self, session: Session, window: Window, *, checkpoint: bool) -> None:
        """Put a window in Redis. After an error, the session is void."""
        # 1. A topic re-created under us gives records that belong to other offsets.
        session.check_topics()

        # 2. No offset may pass a dead letter that the brokers have not confirmed.
        if letters := self._dead_letters.deliver(window.letters):
            self._record(Tally(Counter(dead_letter=len(letters)), letters=_by_cause(letters)))

        # 3. Each shard takes a slice and its offsets in one script call, or takes neither.
        self._redis_s = 0
        newest_ms = max(self._write(session, window, checkpoint=checkpoint))

        if window.messages:
            self._dead_letters.forget()
            self._count_window(window, newest_ms)

    def _write(self, session: Session, window: Window, *, checkpoint: bool) -> Iterator[float]:
        """Gives the time of each slice's newest event."""
        positions, deletions = session.positions, session.deletions()
        commit = Commit(self._namespace, self._model, window, positions, deletions)
        for number, part in enumerate(commit.slices(checkpoint=checkpoint)):
            if number and session.ending.is_set():
                raise RetryError("the write was cut short")
            if checkpoint:  # so that an item that has been mended gets its held updates
                for shard in session.writer.damaged_shards:
                    part.offsets.setdefault(shard, OffsetUpdates())
            tally = Tally(refused_features=commit.refused_features)
            try:
                yield self._write_slice(session.writer, commit, part, tally)
            finally:
                self._record(tally)

    def _write_slice(self, writer: Writer, commit: Commit, part: Slice, tally: Tally) -> float:
        """A shard that has some of the ids refuses its call, which is made again without them."""
        known: dict[Ledger, dict[int, float]] = {ledger: {} for ledger in LEDGERS}
        newest_ms = 0.0
        while part.offsets:
            folded, started_s = commit.fold(part, known), self._clock.monotonic_s()
            replies = writer.send(folded.update, part.offsets)
            self._redis_s += self._clock.monotonic_s() - started_s
            _count_receipts(folded, replies.receipts, tally)
            if replies.failure:
                raise replies.failure
            newest_ms = max(newest_ms, folded.update.newest_ms)
            if not replies.surprises:
                break
            for surprises in replies.surprises.values():
                for ledger, found in surprises.items():
                    known[ledger].update(found.tolist())
            part = commit.of_shards(part, replies.surprises)
        return newest_ms

    def _count_window(self, window: Window, newest_ms: float) -> None:
        seconds = self._clock.monotonic_s() - (window.opened_s or 0)
        age_s = max(self._clock.epoch_ms() - newest_ms, 0) / 1000 if newest_ms else None
        timing = Timing(window.messages, seconds, self._redis_s, age_s)
        self._record(Tally(window.skipped, window.adjusted, fault=window.fault, timing=timing))


def _by_cause(letters: list[Letter]) -> list[Letters]:
    causes = [(letter.rejection.field, letter.rejection.reason) for letter in letters]
    examples, found = dict(zip(causes, letters, strict=True)), []
    for cause, count in Counter(causes).items():
        (topic, _, number), offset, rejection, _ = examples[cause]
        example = {"error": str(rejection), "offset": offset, "topic": topic, "partition": number}
        found.append(Letters(*cause, count, example))
    return found


def _count_receipts(folded: Folded, receipts: dict[int, Receipt], tally: Tally) -> None:
    for receipt in receipts.values():
        tally.damaged += receipt.damaged
        tally.overconverted += receipt.overconverted
        tally.refused_cells += receipt.refused_cells
        tally.refused_notes += receipt.refused_notes
    shards, update = list(receipts), folded.update
    tally.events["applied"] += int(folded.applied[shards].sum())
    tally.events["resend"] += int(folded.resends[shards].sum())
    tally.adjusted["decision_capped"] += int(folded.capped[shards].sum())
    for context, counts in folded.outcomes(shards).items():
        tally.outcomes[context] = tally.outcomes.get(context, 0) + counts
    if update.entries and len(tally.busiest) < _BUSIEST:
        busiest = np.argsort(update.columns["trials"])[::-1][:_BUSIEST]
        tally.busiest += [update.entries[index] for index in busiest.tolist()]
