"""Attribution's notes in Redis. lua/notes.lua has their layout."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, msgpack

from stream.errors import RetryError
from stream.events.notes import CONVERTED, CREDITED, SHOWN
from stream.store.namespace import Namespace
from stream.store.partitions import Partition
from stream.store.scripts import READ_NOTES, RESCHEDULE, Call
from stream.store.shards import parse_offsets

# A credit waits this long after its conversion and its impression, for a later impression.
WAIT_MS = 2000

_decode_texts = msgpack.Decoder(list[str]).decode


def topic_of(namespace: str) -> str:
    return f"{namespace}.attributed"


class NoteGroup(Struct):
    """Notes of one kind for one generation of one shard, with a row for each key."""

    end_ms: int
    kind: str
    keys: list[str]
    texts: list[str]  # Redis's MessagePack has no binary type
    ts: list[float]  # of the key's newest conversion, or its oldest impression
    due: list[float]  # when to look at it


class KeyNotes(NamedTuple):
    key: str
    due_ms: float
    shown: str
    converted: str
    credited: str


def generations(namespace: Namespace, shard: int) -> dict[int, bytes]:
    """The key of each of a shard's generations, by its end. The oldest is first."""
    ends_ms = namespace.connection.one("ZRANGE", namespace.keys.shards[shard].generations, 0, -1)
    return {end_ms: namespace.keys.generation(shard, end_ms) for end_ms in map(int, ends_ms)}


class Shelf:
    """The notes of one shard, as one pass over its due keys finds them."""

    def __init__(self, namespace: Namespace, shard: int) -> None:
        self._connection, self._own = namespace.connection, namespace.keys.shards[shard]
        self._generations = generations(namespace, shard)

    def due_keys(self, by_ms: float, limit: int) -> dict[str, float]:
        """Each with the time from which it has been due."""
        command = "ZRANGEBYSCORE", self._own.due, 0, by_ms, "WITHSCORES", "LIMIT", 0, limit
        found = self._connection.one(*command)
        return dict(zip(map(bytes.decode, found[::2]), map(float, found[1::2]), strict=True))

    def read(self, keys: Mapping[str, float], least: Mapping[Partition, int]) -> list[KeyNotes]:
        """Of some `due_keys`. Raises RetryError unless the shard has the offsets in `least`."""
        fields = [kind + key for key in keys for kind in (SHOWN, CONVERTED, CREDITED)]
        (reply,) = READ_NOTES.run(self._connection, [self._call(*fields)])
        if reply is None:
            return []
        offsets, texts = parse_offsets(reply[0]), _decode_texts(reply[1])
        if any(offsets.get(partition, -1) < offset for partition, offset in least.items()):
            raise RetryError("a shard has gone back in time")
        return list(map(KeyNotes, keys, keys.values(), texts[::3], texts[1::3], texts[2::3]))

    def reschedule(self, notes: Sequence[KeyNotes], due_ms: Iterable[float | None]) -> None:
        looks = {
            "keys": [own.key for own in notes],
            "bytes": [len((own.shown + own.converted).encode()) for own in notes],
            "due": [at_ms or 0 for at_ms in due_ms],
        }
        RESCHEDULE.run(self._connection, [self._call(msgpack.encode(looks))])

    def expire(self, before_ms: float) -> None:
        """Oldest first, so that a credit outlasts its conversion."""
        for end_ms in [end_ms for end_ms in self._generations if end_ms < before_ms]:
            key = self._generations.pop(end_ms)
            self._connection.run([("UNLINK", key), ("ZREM", self._own.generations, end_ms)])

    def _call(self, *arguments: str | bytes) -> Call:
        return Call([*self._own, *self._generations.values()], arguments)
