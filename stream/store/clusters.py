"""Clusters' priors, from the moments that each shard keeps for its own members."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stream.errors import SetupError
from stream.model.parameters import Model, Prior
from stream.model.pooling import Moments, fit
from stream.store.namespace import Namespace


class Cluster(NamedTuple):
    name: str
    members: int
    mean_rate: float | None
    prior: Prior | None  # None where a new item gets the model's prior

    @classmethod
    def fitted(cls, model: Model, name: str, moments: Moments) -> "Cluster":
        mean_rate = moments.rates / moments.members if moments.members else None
        return cls(name, int(moments.members), mean_rate, fit(model, moments))


def cluster_priors(namespace: Namespace, model: Model, names: Sequence[str]) -> list[Cluster]:
    if not names:
        return []
    fields = [name.encode() for name in names]
    replies = namespace.connection.run(
        [("HMGET", s.clusters, *fields) for s in namespace.keys.shards]
    )
    by_name = zip(names, zip(*replies, strict=True), strict=True)
    return [_summed(model, name, filter(None, parts)) for name, parts in by_name]


def all_clusters(namespace: Namespace, model: Model) -> list[Cluster]:
    """Those with at least one member, by name."""
    parts = defaultdict(list)
    for shard in namespace.connection.run([("HGETALL", s.clusters) for s in namespace.keys.shards]):
        for name, sums in shard.items():
            parts[name.decode()].append(sums)
    return [_summed(model, name, parts[name]) for name in sorted(parts)]


def _summed(model: Model, name: str, parts: Iterable[bytes]) -> Cluster:
    try:
        terms = zip(*(map(float, part.split()) for part in parts), strict=True)
        return Cluster.fitted(model, name, Moments(*map(sum, terms)))
    except (TypeError, ValueError):
        raise SetupError(f"the stored moments of cluster {name!r} are damaged") from None
