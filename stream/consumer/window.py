"""The messages that will reach Redis together, kept as columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np

from stream.consumer.dead_letters import Letter
from stream.errors import RetryError
from stream.events.observations import Name, Observations
from stream.events.verdicts import Rejection, Verdicts
from stream.kafka.records import Records
from stream.model.arrays import Floats, Ints, Mask, ints
from stream.model.parameters import Prior
from stream.store.shards import Partition

# A wide window folds more events into each item; these bound its memory and each script's time.
MAX_ROWS = 400_000
MAX_ITEMS = 40_000  # and ids. Another client of Redis waits for up to two shards' share of them
MAX_LETTERS = 10_000
MAX_BYTES_OF_LETTERS = 32 * 1024 * 1024

T = TypeVar("T")


class Rows(NamedTuple):
    """Observations, with their names numbered and their place in the log."""

    partitions: Ints  # places in the window's partitions
    offsets: Ints
    items: Ints  # places in the window's names
    origins: Ints  # places in the window's origins, of which 0 is none
    ids: Ints  # places in the window's ids, or -1
    leads: Mask  # the first row of each message
    ts_ms: Floats
    trials: Floats
    successes: Floats

    def where(self, mask: Mask) -> "Rows":
        return self if mask.all() else Rows(*(column[mask] for column in self))  # type: ignore[arg-type]


_NO_ROWS = Rows(*[np.empty(0, np.int64)] * 5, np.empty(0, bool), *[np.empty(0)] * 3)  # type: ignore[call-arg, arg-type]


class Window:
    def __init__(self, partitions: Sequence[Partition], offsets: Ints) -> None:
        self.partitions = partitions
        self.ends = offsets.copy()  # the next offset of each partition
        self.opened_s: float | None = None  # when the first message came
        self.messages = 0
        self.names: dict[Name, int] = defaultdict(count().__next__)
        self.origins: dict[str | Prior | None, int] = defaultdict(count(1).__next__, {None: 0})
        self.ids: list[bytes | None] = []
        self.letters: list[Letter] = []
        self.skipped: Counter[str] = Counter()
        self.adjusted: Counter[str] = Counter()
        self._chunks = [_NO_ROWS]
        self._rows = self._letter_bytes = 0
        self._places: dict[str, Ints] = {}  # by topic and partition number
        for place, partition in enumerate(partitions):
            if partition.topic not in self._places:
                self._places[partition.topic] = np.full(max(p.number for p in partitions) + 1, -1)
            self._places[partition.topic][partition.number] = place

    @property
    def room(self) -> int:
        """How many more messages would fit, at as many rows each as so far. 0 before the first."""
        return self._spare_rows() * self.messages // max(self._rows, self.messages, 1)

    @property
    def full(self) -> bool:
        littered = len(self.letters) >= MAX_LETTERS or self._letter_bytes >= MAX_BYTES_OF_LETTERS
        return littered or self._spare_rows() <= 0

    @property
    def clusters(self) -> list[str]:
        return [origin for origin in self.origins if isinstance(origin, str)]

    def positions(self) -> dict[Partition, int]:
        return dict(zip(self.partitions, self.ends.tolist(), strict=True))

    def rows(self) -> Rows:
        return Rows(*map(np.concatenate, zip(*self._chunks, strict=True)))

    def cover(self, records: Records, now_s: float) -> None:
        """Move the ends past the records, which must each come after all that came before."""
        places = self._places[records.topic][records.partitions]
        order = np.argsort(places.astype(np.int16), kind="stable")
        places, offsets = places[order], records.offsets[order]
        same = places[1:] == places[:-1]
        backwards = (offsets < self.ends[places]).any() or (np.diff(offsets)[same] <= 0).any()
        if backwards or places[0] < 0:
            raise RetryError(f"Kafka repeated offsets of topic {records.topic}")
        last = np.append(~same, True)
        self.ends[places[last]] = offsets[last] + 1
        self.messages += len(records)
        self.opened_s = self.opened_s or now_s

    def reach(self, topic: str, partition: int, offset: int) -> None:
        """Move an end past offsets that hold no message, such as transaction markers."""
        place = self._places[topic][partition]
        self.ends[place] = max(self.ends[place], offset)

    def add(self, records: Records, found: Observations, verdicts: Verdicts) -> None:
        places, size = self._places[records.topic][records.partitions], len(found.places)
        origins, ids = np.zeros(size, np.int64), np.full(size, -1)
        if found.origins:
            origins = _numbered(self.origins, found.origins)
        if found.ids:
            has_id = np.fromiter(map(bool, found.ids), bool, size)
            ids = np.where(has_id, np.arange(size) + len(self.ids), -1)
            self.ids += found.ids
        items = _numbered(self.names, found.names)
        leads = np.diff(found.places, prepend=-1) > 0
        where = places[found.places], records.offsets[found.places]
        amounts = found.ts_ms, found.trials, found.successes
        self._chunks.append(Rows(*where, items, origins, ids, leads, *amounts))
        self._rows += size
        self.adjusted.update({what: int((m & leads).sum()) for what, m in found.adjusted.items()})

        for place, verdict in verdicts.items():
            if isinstance(verdict, Rejection):
                origin = self.partitions[places[place]], int(records.offsets[place])
                self.letters.append(Letter(*origin, verdict, records.contents(place)))
                self._letter_bytes += len(records.messages[place])
            else:
                self.skipped[verdict] += 1

    def _spare_rows(self) -> int:
        return min(MAX_ROWS - self._rows, MAX_ITEMS - len(self.names) - len(self.ids))


def _numbered(numbers: dict[T, int], values: Sequence[T]) -> Ints:
    # itemgetter is the fastest way, but gives a tuple only for several values.
    return ints(itemgetter(*values)(numbers) if len(values) > 1 else [numbers[v] for v in values])
