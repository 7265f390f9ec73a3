"""A namespace as readers see it: the records of some items, or of a whole context."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream.errors import InputError
from stream.events.fields import identifier
from stream.model.parameters import Model
from stream.model.posterior import Record
from stream.store import keys
from stream.store.items import context_entries, inherit, read_items
from stream.store.namespace import Namespace

MAX_CANDIDATES = 10_000

Id = str | int
Clusters = Id | Mapping[Id, Id] | None  # one cluster for all the items, or one for each


class Wanted(NamedTuple):
    """One item, or with `item` None all of a context."""

    context: str
    item: str | None
    cluster: str | None = None


def wanted(items: Sequence[Id] | None, context: Id, cluster: Clusters) -> list[Wanted]:
    """Check a caller's arguments. The result has one for each of the items, if any are given."""
    where = "" if context == "" else identifier(context, "context")
    if items is None:
        return [Wanted(where, None)]
    if isinstance(items, str | bytes):
        raise InputError("items must be a list, not one string")
    names = [identifier(item, "item") for item in items]
    if isinstance(cluster, Mapping):
        each = {identifier(i, "item"): identifier(c, "cluster") for i, c in cluster.items()}
        return [Wanted(where, name, each.get(name)) for name in names]
    shared = None if cluster is None else identifier(cluster, "cluster")
    return [Wanted(where, name, shared) for name in names]


class Found(NamedTuple):
    model: Model
    records: dict[Wanted, list[Record]]  # none for a damaged item
    damaged: list[str]


class Source:
    def __init__(self, url: str, name: str, timeout_s: float) -> None:
        self._arguments = url, name, timeout_s
        self._opened = os.getpid(), Namespace(*self._arguments)

    @property
    def namespace(self) -> Namespace:
        if self._opened[0] != os.getpid():  # another thread may have held its locks at the fork
            self._opened = os.getpid(), Namespace(*self._arguments)
        return self._opened[1]

    def read(self, wishes: Sequence[Wanted], limit: int | None = MAX_CANDIDATES) -> Found:
        namespace = self.namespace
        model = namespace.model()
        entries = {
            wish: context_entries(namespace, wish.context, limit)
            if wish.item is None
            else [keys.entry(wish.context, wish.item)]
            for wish in wishes
        }
        distinct = list(dict.fromkeys(entry for several in entries.values() for entry in several))
        by_entry, damaged = read_items(namespace, model, distinct)
        found = {wish: [by_entry[e] for e in entries[wish] if e in by_entry] for wish in entries}

        heirs = [wish for wish in found if wish.cluster and found[wish]]
        pooled = inherit(namespace, model, [found[w][0] for w in heirs], [w.cluster for w in heirs])
        found |= {wish: [record] for wish, record in zip(heirs, pooled, strict=True)}
        return Found(model, found, damaged)
