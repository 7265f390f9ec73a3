"""Each shard's own state: how far it has got in each partition, and what it holds."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from stream.errors import SetupError
from stream.store.namespace import Namespace
from stream.store.scripts import OPEN_SHARD, READ_SHARD, Call


class Partition(NamedTuple):
    """The topic's id is part of its identity, so a re-created topic is read as a new one."""

    topic: str
    topic_id: str
    number: int

    @property
    def log(self) -> str:
        return f"{self.topic}:{self.topic_id}"

    def __str__(self) -> str:
        return f"{self.log}:{self.number}"


@lru_cache(100_000)  # every shard names the same partitions
def _parse(text: str) -> Partition:
    topic, topic_id, number = text.split(":")
    return Partition(topic, topic_id, int(number))


class Shard(NamedTuple):
    fingerprint: str | None
    newest_ms: float  # 0 before the first event
    offsets: dict[Partition, int]  # the next to be applied
    clocks_ms: dict[Partition, float]  # the newest event time before that offset
    items: int
    ids: int
    damaged: list[bytes]  # entries whose updates are held

    @property
    def lost_its_offsets(self) -> bool:
        return self.fingerprint is None and self.items > 0


def read_shards(namespace: Namespace) -> list[Shard]:
    replies = READ_SHARD.run(namespace.connection, [Call(keys) for keys in namespace.keys.shards])

    def parse(key: bytes, flat: list[bytes], *sizes: Any) -> Shard:
        offsets, clocks = {}, {}
        try:
            state = dict(
                zip(map(bytes.decode, flat[::2]), map(bytes.decode, flat[1::2]), strict=True)
            )
            for field, value in state.items():
                kind, _, partition = field.partition(":")
                if kind == "offset":
                    offsets[_parse(partition)] = int(value)
                elif kind == "clock":
                    clocks[_parse(partition)] = float(value)
            return Shard(state.get("model"), float(state.get("newest", 0)), offsets, clocks, *sizes)
        except ValueError as error:
            raise SetupError(f"{key.decode()} is damaged: {error}") from None

    return [parse(keys.state, *r) for keys, r in zip(namespace.keys.shards, replies, strict=True)]


def applied_offsets(shards: list[Shard]) -> dict[Partition, int]:
    """For each partition that every shard knows, the offset before which all is in Redis."""
    known = set(shards[0].offsets).intersection(*(shard.offsets for shard in shards))
    return {p: min(shard.offsets[p] for shard in shards) for p in sorted(known)}


def has_applied(namespace: Namespace, ends: Mapping[Partition, int]) -> bool:
    """Whether every shard has reached these offsets."""
    applied = applied_offsets(read_shards(namespace))
    return all(applied.get(partition, -1) >= end for partition, end in ends.items())


def open_shards(
    namespace: Namespace,
    shards: Iterable[int],
    fingerprint: str,
    replacements: Mapping[Partition, int] | None = None,
) -> bool:
    """Let shards take a model's writes. One that lost its offsets opens only with replacements."""
    arguments: list[str | bytes] = [fingerprint]
    if replacements is not None:
        flat = [text for p, offset in replacements.items() for text in (f"offset:{p}", str(offset))]
        arguments.append(msgspec.msgpack.encode(flat))
    calls = [Call(namespace.keys.shards[shard], arguments) for shard in shards]
    return all(OPEN_SHARD.run(namespace.connection, calls))


def forget_ids(namespace: Namespace, before_ms: Mapping[int, float]) -> None:
    """Trim the ledger of each given shard."""
    keys = namespace.keys.shards
    namespace.connection.run(
        [("ZREMRANGEBYSCORE", keys[n].ledger, "-inf", f"({ms:.0f}") for n, ms in before_ms.items()]
    )
