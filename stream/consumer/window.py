"""The messages that will reach Redis together, kept as columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, count, islice
from operator import itemgetter
from typing import TypeVar

import numpy as np

from stream.consumer.attribution.noting import LoggedNotes
from stream.consumer.dead_letters import Letter
from stream.consumer.rows import Rows, joined
from stream.errors import RetryError
from stream.events.observations import Name, Observations
from stream.events.times import epoch_ms
from stream.events.verdicts import Rejection, Verdicts
from stream.kafka.records import Records
from stream.model.arrays import Ints, ints
from stream.model.segments import Segment
from stream.store.partitions import Partition

MAX_BYTES = 120_000_000  # of memory. The wider a window, the more events fold into each item
MAX_GROUPS = 40_000  # clusters and segments
MAX_LETTERS = 10_000

_BLOCK_ROWS = 50_000  # that are packed together
# What Python takes for each, besides its text.
_BYTES_A_NAME, _BYTES_A_CONTEXT, _BYTES_A_NOTE, _BYTES_A_LETTER = 130, 110, 250, 1000
# In units of reading one row. An item's effort is ten times what it costs to write a busy one.
_EFFORT_AN_ID, _EFFORT_A_NAME = 15, 1000

T = TypeVar("T")


class Window:
    def __init__(self, partitions: Sequence[Partition], offsets: Ints) -> None:
        self.partitions = partitions
        self.ends = offsets.copy()  # the next offset of each partition
        self.clocks_ms = np.zeros(len(partitions))  # the time of each partition's last record
        self.opened_s: float | None = None  # when the first message came
        self.messages = 0
        self.names: dict[Name, int] = defaultdict(count().__next__)
        self.clusters: dict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
        self.segments: dict[Segment | None, int] = defaultdict(count(1).__next__, {None: 0})
        self.notes: list[LoggedNotes] = []
        self.fault: str | None = None  # why some event's features were dropped
        self.letters: list[Letter] = []
        self.skipped: Counter[str] = Counter()
        self.adjusted: Counter[str] = Counter()
        self.like: Rows | None = None  # no rows, in the types that all had before their packing
        self.nbytes = 0
        self._blocks: list[Rows] = []
        self._loose: list[Rows] = []  # too few to be packed yet
        self._effort = 0
        self._indexes: dict[str, Ints] = {}  # of the partitions, by topic and number
        for index, partition in enumerate(partitions):
            if partition.topic not in self._indexes:
                self._indexes[partition.topic] = np.full(max(p.number for p in partitions) + 1, -1)
            self._indexes[partition.topic][partition.number] = index

    @property
    def is_full(self) -> bool:
        groups = len(self.clusters) + len(self.segments)
        return self.nbytes >= MAX_BYTES or groups >= MAX_GROUPS or len(self.letters) >= MAX_LETTERS

    @property
    def is_well_folded(self) -> bool:
        """Whether its items are so few for its rows that a wider window would save little."""
        return self._effort >= _EFFORT_A_NAME * len(self.names)

    def positions(self) -> dict[Partition, int]:
        return dict(zip(self.partitions, self.ends.tolist(), strict=True))

    def take_rows(self) -> list[Rows]:
        """All the rows, in blocks, which the window then no longer holds."""
        if self._loose:
            self._blocks.append(joined(self._loose, self._loose[0]))
        blocks, self._blocks, self._loose = self._blocks, [], []
        return blocks

    def cover(self, records: Records, now_s: float, now_ms: float) -> None:
        """Move the ends past the records, which must each come after all that came before."""
        partitions = self._indexes[records.topic][records.partitions]
        order = np.argsort(partitions.astype(np.int16), kind="stable")
        partitions, offsets = partitions[order], records.offsets[order]
        same = partitions[1:] == partitions[:-1]
        backwards = (offsets < self.ends[partitions]).any() or (np.diff(offsets)[same] <= 0).any()
        if backwards or partitions[0] < 0:
            raise RetryError(f"Kafka repeated offsets of topic {records.topic}")

        last = np.flatnonzero(np.append(~same, True))
        self.ends[partitions[last]] = offsets[last] + 1
        times_ms = epoch_ms(records.times_ms[order[last]])
        self.clocks_ms[partitions[last]] = np.minimum(times_ms, now_ms)
        self.messages += len(records)
        if self.opened_s is None:
            self.opened_s = now_s

    def reach(self, topic: str, partition: int, offset: int) -> None:
        """Move an end past offsets that hold no message, such as transaction markers."""
        index = self._indexes[topic][partition]
        self.ends[index] = max(self.ends[index], offset)

    def add(self, records: Records, found: Observations, verdicts: Verdicts) -> None:
        partitions = self._indexes[records.topic][records.partitions]
        if len(found.names):
            self._add_rows(partitions, records.offsets, found)
        if found.notes and found.notes.keys:
            self.notes.append(LoggedNotes.of(found.notes, partitions, records.offsets))
            notes = len(found.notes.texts)
            self.nbytes += _BYTES_A_NOTE * notes + sum(map(len, found.notes.texts))
            self._effort += _EFFORT_AN_ID * notes
        self.fault = next(iter(found.faults.values()), self.fault)
        for index, verdict in verdicts.items():
            if isinstance(verdict, Rejection):
                origin = self.partitions[partitions[index]], int(records.offsets[index])
                self.letters.append(Letter(*origin, verdict, records.contents(index)))
                # It is copied on its way to the dead-letter topic.
                self.nbytes += _BYTES_A_LETTER + 4 * len(records.messages[index])
            else:
                self.skipped[verdict] += 1

    def _add_rows(self, partitions: Ints, offsets: Ints, found: Observations) -> None:
        size, values, known = len(found.names), found.values, len(self.names)
        rows = Rows(
            partitions=partitions[found.messages],
            offsets=offsets[found.messages],
            items=_numbered(self.names, found.names),
            clusters=_numbered(self.clusters, found.clusters or [], size),
            segments=_numbered(self.segments, found.segments or [], size),
            is_first=np.diff(found.messages, prepend=-1) > 0,
            values=values,
        )
        for what, mask in found.adjusted.items():
            self.adjusted[what] += int(np.count_nonzero(mask & rows.is_first))
        self.nbytes += _bytes_of(list(islice(reversed(self.names), len(self.names) - known)))
        self._effort += size + _EFFORT_AN_ID * int(np.count_nonzero(values.ids))
        self._keep(rows)

    def _keep(self, rows: Rows) -> None:
        self.like = self.like or rows.take(np.arange(0))
        self._loose.append(rows)
        if sum(part.size for part in self._loose) >= _BLOCK_ROWS or len(self._loose) > 100:
            self._blocks.append(joined(self._loose, rows).packed())
            self._loose = []
            self.nbytes += self._blocks[-1].nbytes


def _bytes_of(names: Sequence[Name]) -> int:
    pairs = [name for name in names if type(name) is tuple]
    texts = sum(map(len, names)) + sum(map(len, chain.from_iterable(pairs)))
    return _BYTES_A_NAME * len(names) + _BYTES_A_CONTEXT * len(pairs) + texts


def _numbered(numbers: dict[T, int], values: Sequence[T], size: int = 0) -> Ints:
    """The number of each value; without values, `size` zeros."""
    if not values:
        return np.zeros(size, np.int64)
    # itemgetter is the fastest way, but gives a tuple only for several values.
    return ints(itemgetter(*values)(numbers) if len(values) > 1 else [numbers[values[0]]])
