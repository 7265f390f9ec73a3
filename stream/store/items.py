"""Reading items' records, by name or through the shards' indexes. Nothing scans the keyspace."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import DecodeError, Raw, msgpack

from stream.errors import InputError
from stream.model.parameters import Model
from stream.model.record import Record
from stream.store import keys
from stream.store.clusters import cluster_priors
from stream.store.namespace import Namespace
from stream.store.retirements import read_rules
from stream.store.scripts import READ_ITEMS, Call

PAGE = 10_000

_decode_all = msgpack.Decoder(list[Record | bool], strict=False).decode
_decode_one = msgpack.Decoder(Record | bool, strict=False).decode


class Reading(NamedTuple):
    by_entry: dict[bytes, Record]
    damaged: list[str]  # the keys that gave no record

    @property
    def records(self) -> list[Record]:
        return list(self.by_entry.values())


def read_items(namespace: Namespace, model: Model, entries: Sequence[bytes]) -> Reading:
    """In the given order. An unseen item holds its prior."""
    records: dict[bytes, Any] = dict.fromkeys(entries)
    shards = keys.by_shard(records)
    calls = [Call(namespace.keys.of_call(*shard)) for shard in shards.items()]
    replies = READ_ITEMS.run(namespace.connection, calls)
    damaged = []
    for own, reply in zip(shards.values(), replies, strict=True):
        for entry, state in zip(own, _decode(reply), strict=True):
            if state is False:
                damaged.append(namespace.keys.item(entry).decode())
                del records[entry]
            else:
                records[entry] = _named(model, entry, state)

    if (retirements := read_rules(namespace)).rules:
        for record in records.values():
            record.retired |= bool(retirements.patterns(record.context, record.item))
    return Reading(records, damaged)


def _decode(reply: bytes) -> list[Record | bool]:
    try:
        found: list[Record | bool] = _decode_all(reply)
    except (DecodeError, UnicodeDecodeError):  # a field that should be text and is not is damage
        return list(map(_decode_or_false, msgpack.decode(reply, type=list[Raw])))
    return found


def _decode_or_false(part: Raw) -> Record | bool:
    try:
        found: Record | bool = _decode_one(part)
    except (DecodeError, UnicodeDecodeError):
        return False
    return found


def _named(model: Model, entry: bytes, state: Record | bool) -> Record:
    record = state if isinstance(state, Record) else Record()
    record.context, record.item = keys.name_of(entry)
    return record.resolve(model)


def unseen(model: Model, entry: bytes) -> Record:
    return _named(model, entry, Record())


def inherit(
    namespace: Namespace, model: Model, records: Sequence[Record], clusters: Sequence[str | None]
) -> list[Record]:
    """Give each unseen item the prior that its first event would, in the cluster beside it."""
    heirs = [
        cluster if record.ts_ms is None and record.prior_source == "model" else None
        for record, cluster in zip(records, clusters, strict=True)
    ]
    fitted = {c.name: c for c in cluster_priors(namespace, model, list(set(filter(None, heirs))))}
    return [
        copy(record).resolve(model, fitted[name]) if name else record
        for record, name in zip(records, heirs, strict=True)
    ]


def index_pages(
    namespace: Namespace, context: str | None = None, size: int = PAGE, pattern: str | None = None
) -> Iterator[list[bytes]]:
    """Each entry once, in pages of up to about `size`.

    They are those of one context, or of the contexts that match a shell pattern, or else of all.
    """
    prefix = keys.pattern_prefix(pattern or "") if context is None else keys.context_prefix(context)
    end, step = b"(" + prefix + b"\xff", max(size // keys.SHARDS, 1)  # UTF-8 has no byte 0xff
    cursors = {shard.entries: b"[" + prefix for shard in namespace.keys.shards}
    while cursors:
        ranges = [
            ("ZRANGEBYLEX", key, start, end, "LIMIT", 0, step) for key, start in cursors.items()
        ]
        found = dict(zip(cursors, namespace.connection.run(ranges), strict=True))
        cursors = {key: b"(" + part[-1] for key, part in found.items() if len(part) == step}
        page = [entry for part in found.values() for entry in part]
        if pattern is not None:
            page = [entry for entry in page if fnmatchcase(keys.name_of(entry)[0], pattern)]
        yield page


def context_entries(namespace: Namespace, context: str, limit: int | None = None) -> list[bytes]:
    """In order. Refuses a context of more than `limit` items without reading it all."""
    entries: list[bytes] = []
    for page in index_pages(namespace, context):
        entries += page
        if limit and len(entries) > limit:
            raise InputError(f"items must be given: the context has more than {limit:,}")
    return sorted(entries)


def read_pages(
    namespace: Namespace, model: Model, context: str | None = None, pattern: str | None = None
) -> Iterator[Reading]:
    """Redis works on the next page while the caller has this one."""
    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[Reading]] = deque()
        for entries in index_pages(namespace, context, pattern=pattern):
            pending.append(pool.submit(read_items, namespace, model, sorted(entries)))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (page.result() for page in pending)
