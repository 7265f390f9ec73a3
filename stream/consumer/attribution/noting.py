"""From a window's notes to what each shard is to add."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np

from stream.events.notes import SHOWN, Notes
from stream.model.arrays import Floats, Ints, Mask
from stream.model.parameters import Attribution
from stream.store.keys import SHARDS
from stream.store.notes import WAIT_MS, NoteGroup
from stream.store.offsets import ranks_of

GENERATIONS_A_WINDOW = 4


class LoggedNotes(NamedTuple):
    """Notes, with their positions in the log and the hashes of their keys."""

    partitions: Ints
    offsets: Ints
    hashes: Ints
    at_ms: Floats
    ts_ms: Floats
    kinds: np.ndarray
    keys: np.ndarray
    texts: np.ndarray

    @classmethod
    def of(cls, notes: Notes, partitions: Ints, offsets: Ints) -> "LoggedNotes":
        """`partitions` and `offsets` are those of the notes' batch of messages."""
        size = len(notes.keys)
        hashes = np.fromiter(map(crc32, map(str.encode, notes.keys)), np.int64, size)
        keys, texts = (np.fromiter(column, object, size) for column in (notes.keys, notes.texts))
        logged = partitions[notes.messages], offsets[notes.messages], hashes
        return cls(*logged, notes.at_ms, notes.ts_ms, notes.kinds, keys, texts)

    @classmethod
    def joined(cls, parts: Sequence["LoggedNotes"]) -> "LoggedNotes | None":
        return cls._make(map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def ranks(self) -> Ints:
        return ranks_of(self.hashes, self.offsets)

    def where(self, mask: Mask) -> "LoggedNotes | None":
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        return LoggedNotes._make(column[rows] for column in self) if len(rows) else None


def fold_notes(rule: Attribution, notes: LoggedNotes) -> dict[int, list[NoteGroup]]:
    """By shard. Within a shard, a kind and a generation, the notes keep their order."""
    span_ms = round(rule.window_s * 1000 / GENERATIONS_A_WINDOW)
    ends_ms = (notes.at_ms.astype(np.int64) // span_ms + 1) * span_ms
    groups = np.array([ends_ms, notes.kinds.view(np.uint32), notes.hashes % SHARDS])
    order = np.lexsort(groups)
    groups = groups[:, order]
    bounds = np.flatnonzero(np.diff(groups, prepend=-1, append=-1).any(axis=0)).tolist()

    # A decision's impression is its own, whatever the producers' clocks say of their order.
    ts_ms = notes.ts_ms if rule.by == "user" else np.zeros(len(order))
    folded: dict[int, list[NoteGroup]] = defaultdict(list)
    for first, end in pairwise(bounds):
        (end_ms, kind, shard), rows = groups[:, first].tolist(), order[first:end]
        columns = notes.keys[rows], notes.texts[rows], ts_ms[rows], notes.at_ms[rows] + WAIT_MS
        group = NoteGroup(end_ms, chr(kind), *(column.tolist() for column in columns))
        folded[shard].append(_by_key(group))
    return folded


def _by_key(group: NoteGroup) -> NoteGroup:
    """With one row for each key."""
    rows: dict[str, int] = dict(zip(group.keys, count()))
    if len(rows) == len(group.keys):
        return group
    lines: dict[str, list[str]] = {key: [] for key in rows}
    ts_ms, due_ms, pick = group.ts, group.due, min if group.kind == SHOWN else max
    for row, key in enumerate(group.keys):
        lines[key].append(group.texts[row])
        if (last := rows[key]) != row:
            ts_ms[last], due_ms[last] = (
                pick(ts_ms[last], ts_ms[row]),
                min(due_ms[last], due_ms[row]),
            )
    texts = list(map("".join, lines.values()))
    times = ([column[row] for row in rows.values()] for column in (ts_ms, due_ms))
    return NoteGroup(group.end_ms, group.kind, list(rows), texts, *times)
