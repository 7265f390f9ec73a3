"""From a window's notes to what each shard is to add."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np

from stream.events.notes import CONVERTED, SHOWN, Notes
from stream.model.arrays import Floats, Ints, Mask
from stream.model.parameters import Attribution
from stream.store.keys import SHARDS
from stream.store.notes import WAIT_MS, Generation, Looks, ShardNotes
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
        return self.take(np.flatnonzero(mask)) if mask.any() else None

    def take(self, rows: Ints) -> "LoggedNotes":
        return LoggedNotes._make(column[rows] for column in self)


def fold_notes(rule: Attribution, notes: LoggedNotes) -> dict[int, ShardNotes]:
    """By shard. Within a shard, a kind and a generation, the notes keep their order."""
    span_ms = round(rule.window_s * 1000 / GENERATIONS_A_WINDOW)
    ends_ms = (notes.at_ms.astype(np.int64) // span_ms + 1) * span_ms
    groups = np.array([ends_ms, notes.kinds.view(np.uint32), notes.hashes % SHARDS])
    order = np.lexsort(groups)
    notes, groups = notes.take(order), groups[:, order]
    bounds = np.flatnonzero(np.diff(groups, prepend=-1, append=-1).any(axis=0)).tolist()

    keys, texts, due_ms = notes.keys.tolist(), notes.texts.tolist(), notes.at_ms + WAIT_MS
    # A decision's impression is its own, whatever the producers' clocks say of their order.
    ts_ms = notes.ts_ms if rule.by == "user" else np.zeros(len(keys))
    folded: dict[int, ShardNotes] = {}
    for first, end in pairwise(bounds):
        (end_ms, _, shard), kind = groups[:, first].tolist(), str(notes.kinds[first])
        own = folded.get(shard) or folded.setdefault(shard, ShardNotes())
        own.generations.append(_generation(end_ms, kind, keys[first:end], texts[first:end]))
        if kind in (SHOWN, CONVERTED):
            looks: Looks = own.shown if kind == SHOWN else own.converted
            looks.keys += keys[first:end]
            looks.ts += ts_ms[first:end].tolist()
            looks.due += due_ms[first:end].tolist()
    return folded


def _generation(end_ms: int, kind: str, keys: list[str], texts: list[bytes]) -> Generation:
    """Each key's lines as one text."""
    if len(set(keys)) < len(keys):
        lines: dict[str, list[bytes]] = {key: [] for key in keys}
        for key, text in zip(keys, texts, strict=True):
            lines[key].append(text)
        keys, texts = list(lines), list(map(b"\n".join, lines.values()))
    return Generation(end_ms, [kind + key for key in keys], [f"{t.decode()}\n" for t in texts])
