"""Each shard's own state: how far it has got in each partition, and what it holds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from stream.errors import SetupError
from stream.store.ledger import LEDGERS, Ledger, LedgerSize
from stream.store.namespace import FORMAT, Namespace
from stream.store.offsets import Position, Step
from stream.store.partitions import Partition, identify, parse_partition
from stream.store.scripts import OPEN_SHARD, READ_SHARD, Call


class Shard(NamedTuple):
    fingerprint: str | None
    format: int
    newest_ms: float  # the newest event's time; 0 before the first
    stamp: str  # which changes whenever the next three do
    offsets: dict[Partition, int]  # the next to be applied
    steps: dict[Partition, tuple[Step, ...]]  # where a window is partly written
    clocks_ms: dict[Partition, float]  # the newest record time before that offset
    items: int
    edits: int
    edited_ms: float  # the time of its last edit
    saved_ms: float  # and of the last that is in Kafka too
    damaged: list[bytes]  # entries whose updates are held
    ledgers: dict[Ledger, LedgerSize]
    cells: int
    due_ms: float  # when attribution is next to look at one of its keys; infinite for never
    oldest_generation_ms: float

    @property
    def lost_its_offsets(self) -> bool:
        return self.fingerprint is None and self.items > 0

    @property
    def is_current(self) -> bool:
        """Whether it needs no upgrade."""
        return self.format == FORMAT or not (self.fingerprint or self.items)


class IdReach(NamedTuple):
    ids: int
    seconds: float  # how far back no id is forgotten; infinite until one is


def id_reaches(shards: Sequence[Shard], now_ms: float) -> dict[Ledger, IdReach]:
    reaches = {}
    for ledger in LEDGERS:
        sizes = [shard.ledgers[ledger] for shard in shards]
        forgotten_s = max(size.forgotten_s for size in sizes)
        seconds = max(now_ms / 1000 - forgotten_s, 0) if forgotten_s else math.inf
        reaches[ledger] = IdReach(sum(size.ids for size in sizes), seconds)
    return reaches


def read_shards(namespace: Namespace, earlier: Sequence[Shard] = ()) -> list[Shard]:
    """Offsets that have not changed since an `earlier` reading are not sent again."""
    known = list(zip_longest(namespace.keys.shards, earlier))
    calls = [Call(keys, [shard.stamp if shard else ""]) for keys, shard in known]
    shards = []
    for (keys, shard), reply in zip(
        known, READ_SHARD.run(namespace.connection, calls), strict=True
    ):
        try:
            shards.append(_parse(reply, shard))
        except ValueError as error:
            raise SetupError(f"{keys.state.decode()} is damaged: {error}") from None
    return shards


def parse_offsets(flat: list[bytes]) -> dict[Partition, int]:
    """From the fields and values of a shard's state."""
    texts = _by_partition(flat, b"offset:")
    return {partition: int(text.partition(b" ")[0]) for partition, text in texts.items()}


def _parse_steps(flat: list[bytes]) -> dict[Partition, tuple[Step, ...]]:
    texts = _by_partition(flat, b"offset:") if b" " in b"".join(flat[1::2]) else {}
    return {p: Position.parse(text.decode()).steps for p, text in texts.items() if b" " in text}


def _by_partition(flat: list[bytes], prefix: bytes) -> dict[Partition, bytes]:
    return {
        parse_partition(field[len(prefix) :].decode()): text
        for field, text in zip(flat[::2], flat[1::2], strict=True)
        if field.startswith(prefix)
    }


def _parse(reply: list[Any], earlier: Shard | None) -> Shard:
    stamp, flat, items, edits, damaged, *ledgers, due_ms, oldest_generation_ms = reply
    texts = list(map(bytes.decode, flat))
    state = dict(zip(texts[::2], texts[1::2], strict=True))
    sizes = (LedgerSize(*(int(text or 0) for text in ledger)) for ledger in ledgers)
    shard = Shard(
        fingerprint=state.get("model"),
        format=int(state.get("format", 1)),
        newest_ms=float(state.get("newest", 0)),
        stamp=stamp.decode(),
        offsets=parse_offsets(flat),
        steps=_parse_steps(flat),
        clocks_ms={p: float(text) for p, text in _by_partition(flat, b"clock:").items()},
        items=items,
        edits=edits,
        edited_ms=float(state.get("edited", 0)),
        saved_ms=float(state.get("saved", 0)),
        damaged=damaged,
        ledgers=dict(zip(LEDGERS, sizes, strict=True)),
        cells=int(state.get("cells", 0)),
        due_ms=float(due_ms),
        oldest_generation_ms=float(oldest_generation_ms),
    )
    if earlier and shard.stamp and shard.stamp == earlier.stamp:
        return shard._replace(
            offsets=earlier.offsets, steps=earlier.steps, clocks_ms=earlier.clocks_ms
        )
    return shard


def applied_offsets(shards: Sequence[Shard]) -> dict[Partition, int]:
    """For each partition that every shard knows, the offset before which all is in Redis."""
    known = set(shards[0].offsets).intersection(*(shard.offsets for shard in shards))
    return {p: min(shard.offsets[p] for shard in shards) for p in sorted(known)}


def has_applied(namespace: Namespace, ends: Mapping[Partition, int]) -> bool:
    """Whether every shard has reached these offsets, of partitions as Kafka reports them."""
    applied = applied_offsets(read_shards(namespace))
    wanted = zip(identify(namespace, list(ends)), ends.values(), strict=True)
    return all(applied.get(partition, -1) >= end for partition, end in wanted)


def open_shards(
    namespace: Namespace,
    shards: Iterable[int],
    fingerprint: str,
    replacements: Mapping[Partition, int] | None = None,
) -> bool:
    """Let shards take some settings' writes. One that lost its offsets needs replacements."""
    arguments: list[str | bytes | int] = [fingerprint, FORMAT]
    if replacements is not None:
        flat = [text for p, offset in replacements.items() for text in (f"offset:{p}", str(offset))]
        arguments.append(msgspec.msgpack.encode(flat))
    calls = [Call(namespace.keys.shards[shard], arguments) for shard in shards]
    return all(OPEN_SHARD.run(namespace.connection, calls))
