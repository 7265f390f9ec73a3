"""Reading items' records, by name or through the shards' indexes. Nothing scans the keyspace."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from msgspec import DecodeError, Raw, Struct, msgpack
from msgspec.structs import replace

from stream.errors import InputError
from stream.model.parameters import Model
from stream.model.posterior import PriorSource, Record
from stream.store import keys
from stream.store.clusters import Cluster, cluster_priors
from stream.store.namespace import Namespace
from stream.store.scripts import READ_ITEMS, Call

PAGE = 10_000


class _Fields(Struct, array_like=True, gc=False):
    """An item as read_items.lua gives it. False stands for nil, which Lua's lists lack."""

    alpha: float | bool = False
    beta: float | bool = False
    ts_ms: float | bool = False
    trials: float = 0.0
    successes: float = 0.0
    cluster: str | bool = False
    prior_alpha: float | bool = False
    prior_beta: float | bool = False
    members: int | bool = False
    retired: bool = False


_decode_all = msgpack.Decoder(list[_Fields | bool]).decode


def _decode(reply: bytes) -> list[_Fields | bool]:
    try:
        return _decode_all(reply)
    except (DecodeError, UnicodeDecodeError):  # a cluster's name is not text, which is damage too
        return list(map(_decode_one, msgpack.decode(reply, type=list[Raw])))


def _decode_one(part: Raw) -> _Fields | bool:
    try:
        return msgpack.decode(part, type=_Fields)
    except (DecodeError, UnicodeDecodeError):
        return False


class Reading(NamedTuple):
    by_entry: dict[bytes, Record]
    damaged: list[str]  # the keys that gave no record

    @property
    def records(self) -> list[Record]:
        return list(self.by_entry.values())


def read_items(namespace: Namespace, model: Model, entries: Sequence[bytes]) -> Reading:
    """In the given order. An unseen item holds its prior."""
    shards = keys.by_shard(entries)
    calls = [Call(namespace.keys.of_call(*shard)) for shard in shards.items()]
    found: dict[bytes, _Fields | bool] = {}
    for own, reply in zip(
        shards.values(), READ_ITEMS.run(namespace.connection, calls), strict=True
    ):
        found.update(zip(own, _decode(reply), strict=True))
    records = {e: _record(model, e, f) for e in entries if isinstance(f := found[e], _Fields)}
    damaged = [namespace.keys.item(entry).decode() for entry, fields in found.items() if not fields]
    return Reading(records, damaged)


def inherit(
    namespace: Namespace, model: Model, records: Sequence[Record], clusters: Sequence[str | None]
) -> list[Record]:
    """Give each unseen item the prior that its first event would, in the cluster beside it."""
    heirs = [
        cluster if record.ts_ms is None and record.prior_source == "model" else None
        for record, cluster in zip(records, clusters, strict=True)
    ]
    fitted = {c.name: c for c in cluster_priors(namespace, model, list(set(filter(None, heirs))))}
    return [_heir(r, fitted[name]) if name else r for r, name in zip(records, heirs, strict=True)]


def _heir(record: Record, cluster: Cluster) -> Record:
    if not cluster.prior:
        return replace(record, cluster=cluster.name)
    heir = record.with_prior(cluster.prior)
    return replace(
        heir, cluster=cluster.name, prior_source="cluster", prior_members=cluster.members
    )


def unseen(model: Model, entry: bytes) -> Record:
    return _record(model, entry, _Fields())


def _record(model: Model, entry: bytes, fields: _Fields) -> Record:
    source: PriorSource = "model"
    prior_alpha, prior_beta = model.prior
    if fields.prior_alpha:
        prior_alpha, prior_beta = fields.prior_alpha, fields.prior_beta
        source = "cluster" if fields.members else "own"
    seen, cluster = fields.ts_ms is not False, fields.cluster
    context, item = keys.name_of(entry)
    return Record(
        context, item, cluster if isinstance(cluster, str) else None,
        fields.alpha if seen else prior_alpha, fields.beta if seen else prior_beta,
        int(fields.ts_ms) if seen else None, fields.trials, fields.successes,
        prior_alpha, prior_beta, source, fields.members or None, fields.retired,
    )  # fmt: skip


def index_pages(
    namespace: Namespace, context: str | None = None, size: int = PAGE
) -> Iterator[list[bytes]]:
    """Every entry of a context, or of all contexts, once, in pages of up to about `size`."""
    prefix = b"" if context is None else keys.context_prefix(context)
    end, step = b"(" + prefix + b"\xff", max(size // keys.SHARDS, 1)  # UTF-8 has no byte 0xff
    cursors = {shard.index: b"[" + prefix for shard in namespace.keys.shards}
    while cursors:
        ranges = [
            ("ZRANGEBYLEX", key, start, end, "LIMIT", 0, step) for key, start in cursors.items()
        ]
        found = dict(zip(cursors, namespace.connection.run(ranges), strict=True))
        cursors = {key: b"(" + part[-1] for key, part in found.items() if len(part) == step}
        yield [entry for part in found.values() for entry in part]


def context_entries(namespace: Namespace, context: str, limit: int | None = None) -> list[bytes]:
    """In order. Refuses a context of more than `limit` items without reading it all."""
    entries: list[bytes] = []
    for page in index_pages(namespace, context):
        entries += page
        if limit and len(entries) > limit:
            raise InputError(f"items must be given: the context has more than {limit:,}")
    return sorted(entries)


def read_pages(namespace: Namespace, model: Model, context: str | None = None) -> Iterator[Reading]:
    """Redis works on the next page while the caller has this one."""
    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[Reading]] = deque()
        for entries in index_pages(namespace, context):
            pending.append(pool.submit(read_items, namespace, model, sorted(entries)))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (page.result() for page in pending)
