"""The ids that have been counted. lua/ledger.lua has their layout.

Impressions have a ledger of their own, so that they cannot push out the rarer and dearer ids of
rewards and conversions.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from stream.store.namespace import Namespace
from stream.store.scripts import TRIM_LEDGER, Call

Ledger = Literal["impression", "outcome"]
LEDGERS: tuple[Ledger, ...] = "impression", "outcome"

BYTES_PER_ID: dict[Ledger, int] = {"impression": 20, "outcome": 28}  # with Redis's own overhead
ABSENT = -1.0  # the amount of an id that a ledger does not have

# A claim sets an id's amount, provided that it has the expected one. Else it meets a surprise.
CLAIM = np.dtype([("id", "<u8"), ("expected", "<f8"), ("amount", "<f8")])
SURPRISE = np.dtype([("id", "<u8"), ("amount", "<f8")])
_DATED = [("id", "<u8"), ("second", "<u4")]
_RECORDS = {"impression": np.dtype(_DATED), "outcome": np.dtype([*_DATED, ("amount", "<f8")])}

_KEPT_SHARE = 0.9  # of the budget, after trimming
_SAMPLED_IDS = 3000
_BUCKETS_A_CALL = 500


class LedgerSize(NamedTuple):
    ids: int
    buckets: int
    forgotten_s: int  # ids that came before this second may be gone


def trim(
    namespace: Namespace,
    ledger: Ledger,
    sizes: Sequence[LedgerSize],
    budget_bytes: float,
    kept_from_ms: float,
) -> None:
    """If the shards' ledgers are over their budget, forget the oldest ids before a time."""
    ids = sum(size.ids for size in sizes)
    if ids * BYTES_PER_ID[ledger] <= budget_bytes or kept_from_ms <= 0:
        return
    seconds = _sample_seconds(namespace, ledger, sizes)
    if not len(seconds):  # Redis has been emptied since the sizes were read
        return
    spare_ids = ids - _KEPT_SHARE * budget_bytes / BYTES_PER_ID[ledger]
    before_s = min(np.quantile(seconds, spare_ids / ids) + 1, kept_from_ms / 1000)
    # A pass over every bucket must be worth its while.
    if (seconds < int(before_s)).mean() < (1 - _KEPT_SHARE) / 2:
        return
    for keys, size in zip(namespace.keys.shards, sizes, strict=True):
        for first in range(0, size.buckets, _BUCKETS_A_CALL):
            arguments = ledger, int(before_s), first, first + _BUCKETS_A_CALL
            TRIM_LEDGER.run(namespace.connection, [Call(keys, arguments)])


def _sample_seconds(
    namespace: Namespace, ledger: Ledger, sizes: Sequence[LedgerSize]
) -> np.ndarray:
    """When some ids came. Each shard gives the same share of its buckets."""
    share = min(_SAMPLED_IDS / sum(size.ids for size in sizes), 1)
    commands = [
        ("HMGET", getattr(keys, f"{ledger}_ids"), *range(math.ceil(share * size.buckets)))
        for keys, size in zip(namespace.keys.shards, sizes, strict=True)
        if size.ids
    ]
    buckets = (bucket for part in namespace.connection.run(commands) for bucket in part if bucket)
    return np.frombuffer(b"".join(buckets), _RECORDS[ledger])["second"]
