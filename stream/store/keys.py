"""The names of a namespace's keys.

An *entry* names one posterior: `item:<item>`, or `context:<context>:item:<item>`. It ends the
posterior's key, decides its shard, and is its member in that shard's index.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote
from zlib import crc32

from stream.errors import SetupError

SHARDS = 64
RULE = b"rule:"  # before an entry whose context is a pattern


@lru_cache(10_000)
def context_prefix(context: str) -> bytes:
    """What the entries of a context, and no others, start with."""
    if not context:
        return b"item:"
    return f"context:{context.replace('%', '%25').replace(':', '%3A')}:item:".encode()


def pattern_prefix(pattern: str) -> bytes:
    """What the entries of every context that matches a shell pattern start with."""
    fixed = re.split(r"[*?[]", pattern)[0]
    return context_prefix(fixed).removesuffix(b":item:") if fixed else b""


def entry(context: str, item: str) -> bytes:
    return context_prefix(context) + item.encode()


def rule(pattern: str, item: str) -> bytes:
    return RULE + entry(pattern, item)


def entries(names: Iterable[str | tuple[str, str]]) -> list[bytes]:
    return [b"item:" + name.encode() if isinstance(name, str) else entry(*name) for name in names]


def name_of(entry: bytes) -> tuple[str, str]:
    """The context and the item."""
    text = entry.decode()
    if text.startswith("item:"):
        return "", text.removeprefix("item:")
    _, context, _, item = text.split(":", 3)
    return unquote(context) if "%" in context else context, item


def shard_of(entry: bytes) -> int:
    return crc32(entry) % SHARDS


def by_shard(entries: Iterable[bytes]) -> dict[int, list[bytes]]:
    shards = defaultdict(list)
    for entry in entries:
        shards[shard_of(entry)].append(entry)
    return shards


class ShardKeys(NamedTuple):
    """The keys that a shard has beside its items. Every script takes them first, in this order."""

    state: bytes
    entries: bytes
    clusters: bytes
    held: bytes
    changes: bytes
    retired: bytes
    edits: bytes
    impression_ids: bytes
    outcome_ids: bytes
    generations: bytes
    converted: bytes
    due: bytes


class Keys:
    def __init__(self, namespace: str, clustered: bool, *, proxied: bool = False) -> None:
        """`proxied` is for a service that is sharded behind one address."""
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", namespace):
            raise SetupError(
                f"namespace {namespace!r} may have only letters, digits, '.', '_', '-'"
            )
        self.meta = f"{namespace}:meta".encode()
        self.watermark = f"{namespace}:watermark".encode()
        # On a Cluster the shard is the hash tag. It comes first, so braces in an id cannot move it.
        self.tagged, self._proxied = clustered or proxied, proxied
        tags = [f"{{{shard}}}:" if self.tagged else "" for shard in range(SHARDS)]
        self.prefixes = [f"{namespace}:{tag}".encode() for tag in tags]
        # A tuple has a method named index, so that key's field has another name.
        parts = ["index" if part == "entries" else part for part in ShardKeys._fields]
        self.shards = [ShardKeys(*(self.own(n, part) for part in parts)) for n in range(SHARDS)]

    def own(self, shard: int, part: str) -> bytes:
        return self.prefixes[shard] + f"{part}:{shard}".encode()

    def generation(self, shard: int, end_ms: int) -> bytes:
        return self.own(shard, f"notes:{end_ms}")

    def of_call(self, shard: int, entries: Iterable[bytes]) -> list[bytes]:
        """The keys that a script takes: the shard's own, and then those of its given items."""
        prefix = self.prefixes[shard]
        entries = map(_without_braces, entries) if self._proxied else entries
        return [*self.shards[shard], *[prefix + entry for entry in entries]]

    def item(self, entry: bytes) -> bytes:
        return self.prefixes[shard_of(entry)] + (_without_braces(entry) if self._proxied else entry)


def _without_braces(entry: bytes) -> bytes:
    """Redis Enterprise takes a hash tag to end at a key's last brace, and not at its first."""
    return b"%" + quote(entry, ":").encode() if b"{" in entry or b"}" in entry else entry
