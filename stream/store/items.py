"""Reading items' records, by name or through the shards' indexes. Nothing scans the keyspace."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from stream.errors import InputError
from stream.model.parameters import Model
from stream.model.posterior import PriorSource, Record
from stream.store import keys
from stream.store.clusters import Cluster, cluster_priors
from stream.store.connection import is_wrong_type
from stream.store.namespace import Namespace

PAGE = 5000

_FIELDS = b"alpha", b"beta", b"ts", b"trials", b"successes", b"cluster", b"prior", b"retired"


class Reading(NamedTuple):
    records: list[Record]
    damaged: list[str]  # the keys that gave no record


def read_items(namespace: Namespace, model: Model, entries: Sequence[bytes]) -> Reading:
    """In the given order. An unseen item holds its prior."""
    item_keys = [namespace.keys.item(entry) for entry in entries]
    replies = namespace.connection.send([("HMGET", key, *_FIELDS) for key in item_keys])
    records, damaged = [], []
    for entry, key, reply in zip(entries, item_keys, replies, strict=True):
        try:
            if is_wrong_type(reply):
                raise TypeError
            records.append(_record(model, entry, namespace.connection.checked(reply)))
        except (TypeError, ValueError):
            damaged.append(key.decode())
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
    alpha, beta = cluster.prior
    prior = {"prior_alpha": alpha, "prior_beta": beta, "prior_members": cluster.members}
    return replace(
        record, cluster=cluster.name, alpha=alpha, beta=beta, prior_source="cluster", **prior
    )


def unseen(model: Model, entry: bytes) -> Record:
    return _record(model, entry, [None] * len(_FIELDS))


def _record(model: Model, entry: bytes, fields: list[Any]) -> Record:
    alpha, beta, ts, trials, successes, cluster, own_prior, retired = fields
    source: PriorSource = "model"
    (prior_alpha, prior_beta), members = model.prior, None
    if own_prior:
        prior_alpha, prior_beta, *fitted_to = map(float, own_prior.split())
        source, members = ("cluster", int(fitted_to[0])) if fitted_to else ("own", None)
    if alpha is None and beta is None and ts is None:
        alpha, beta, trials, successes = prior_alpha, prior_beta, 0.0, 0.0
    else:
        alpha, beta, ts, trials, successes = map(float, (alpha, beta, ts, trials, successes))
    numbers = alpha, beta, ts or 0, trials, successes, prior_alpha, prior_beta
    if not math.isfinite(sum(numbers)) or min(numbers) < 0:
        raise ValueError
    return Record(
        *keys.name_of(entry), cluster and cluster.decode(), alpha, beta, ts and int(ts), trials,
        successes, prior_alpha, prior_beta, source, members, bool(retired),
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
    for entries in index_pages(namespace, context):
        yield read_items(namespace, model, sorted(entries))
