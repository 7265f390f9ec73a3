"""Changes that do not come from the topic: retiring, deleting, pruning and seeding items."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from stream.errors import RetryError
from stream.model.parameters import Prior
from stream.store.items import PAGE, index_pages
from stream.store.keys import by_shard
from stream.store.namespace import Namespace
from stream.store.scripts import EDIT_ITEMS, Call, ScriptModel
from stream.store.shards import open_shards, read_shards
from stream.store.writer import prior_text


class Edited(NamedTuple):
    items: int
    damaged: list[str]  # keys that were left as they are


def edit(
    namespace: Namespace, action: Literal["retire", "restore", "delete"], entries: Iterable[bytes]
) -> Edited:
    return _apply(namespace, action, [list(set(entries))])


def prune(namespace: Namespace, before_ms: float, context: str | None = None) -> Edited:
    """Delete the items whose last event is older. The script checks, so a new event saves one."""
    return _apply(namespace, "prune", index_pages(namespace, context), [before_ms])


def seed(namespace: Namespace, priors: Mapping[bytes, Prior]) -> Edited:
    entries = list(priors)
    pages = (entries[first : first + PAGE] for first in range(0, len(entries), PAGE))
    return _apply(namespace, "seed", pages, priors=priors)


def _apply(
    namespace: Namespace,
    action: str,
    pages: Iterable[list[bytes]],
    arguments: Sequence[float] = (),
    priors: Mapping[bytes, Prior] = {},
) -> Edited:
    model, keys = ScriptModel.of(namespace.model()), namespace.keys
    unopened = [n for n, shard in enumerate(read_shards(namespace)) if not shard.fingerprint]
    open_shards(namespace, unopened, model.fingerprint)

    changed = 0
    damaged: list[str] = []
    for page in pages:
        calls = []
        for shard, entries in by_shard(page).items():
            texts = [prior_text(priors[entry]) for entry in entries if priors]
            calls.append(
                Call(keys.of_call(shard, entries), [model.packed(), action, *arguments, *texts])
            )
        for reply in EDIT_ITEMS.run(namespace.connection, calls):
            if reply is None:
                raise RetryError("a shard is not ready; try again once a consumer is running")
            changed += reply[0]
            damaged += map(bytes.decode, reply[1])
    return Edited(changed, damaged)
