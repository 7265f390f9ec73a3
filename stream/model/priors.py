"""Which prior an item has.

An item keeps the prior that it was seeded with, or that it was offered at its first event. That
is stored as the text "alpha beta", followed by the number of members if a cluster gave it. An item
without that text follows the model's prior.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from stream.model.network import node_of
from stream.model.parameters import Model, Prior
from stream.model.pooling import Cluster

PriorSource = Literal["model", "cluster", "own"]


class ResolvedPrior(NamedTuple):
    alpha: float
    beta: float
    source: PriorSource
    members: int | None = None


def offered_prior(model: Model, context: str, cluster: Cluster | None) -> str | None:
    """What an item that has no event and no seed would be given, as it is stored."""
    if node := node_of(model.network, context):
        return prior_text(node.prior)
    if cluster and cluster.prior:
        return f"{prior_text(cluster.prior)} {cluster.members}"
    return None


def resolve_prior(model: Model, stored: str | None) -> ResolvedPrior:
    return _resolved(stored, model.prior)


@lru_cache(1000)  # most items share a few priors
def _resolved(stored: str | None, usual: Prior) -> ResolvedPrior:
    if not stored:
        return ResolvedPrior(*usual, "model")
    alpha, beta, *members = stored.split()
    if members:
        return ResolvedPrior(float(alpha), float(beta), "cluster", int(members[0]))
    return ResolvedPrior(float(alpha), float(beta), "own")


def prior_text(prior: Prior) -> str:
    return f"{float(prior[0])!r} {float(prior[1])!r}"
