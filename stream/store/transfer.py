"""A whole namespace as a series of parts, which any other server can take in."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Annotated, Any

from msgspec import Meta, Struct

from stream.errors import InputError, RetryError, SetupError
from stream.store.connection import Command, is_wrong_type
from stream.store.items import PAGE, index_pages
from stream.store.keys import SHARDS, by_shard
from stream.store.namespace import FORMAT, Namespace

Fields = dict[str, str]
ShardNumber = Annotated[int, Meta(ge=0, lt=SHARDS)]


class _Part(Struct, tag_field="part", tag=str.lower):
    pass


class Head(_Part):
    meta: Fields


class Item(_Part):
    entry: str
    fields: Annotated[Fields, Meta(min_length=1)]


class Ledger(_Part):
    shard: ShardNumber
    ids: Annotated[list[tuple[bytes, float]], Meta(min_length=1)]


class State(_Part):
    shard: ShardNumber
    state: Fields
    clusters: Fields
    held: dict[str, bytes]


class End(_Part):
    """Written only if nothing changed meanwhile, so a failed export cannot be imported."""

    parts: int


Part = Head | Item | Ledger | State | End


def export_parts(namespace: Namespace) -> Iterator[list[Part]]:
    namespace.model()
    before, count = _outline(namespace), 0
    for parts in chain([before[:1]], _items(namespace), _ledgers(namespace), [before[1:]]):
        count += len(parts)
        yield list(parts)
    if _outline(namespace) != before:
        raise RetryError("the namespace changed during the export; stop its consumers first")
    yield [End(count)]


def import_parts(namespace: Namespace, parts: Iterator[Part]) -> int:
    """Into a namespace that is new or half imported. Gives the number of items."""
    head, meta, connection = next(parts, None), namespace.keys.meta, namespace.connection
    if not isinstance(head, Head) or head.meta.get("format") != FORMAT.decode():
        raise InputError("this is not a full export, or is one from a later betastream")
    fields = connection.one("HKEYS", meta)
    if b"importing" not in fields and (fields or any(index_pages(namespace))):
        raise SetupError(f"namespace {namespace.name} exists; import into a new one")
    connection.one("HSET", meta, "importing", 1)
    _clear(namespace)

    count, items, end = 1, 0, None
    while batch := list(islice(parts, PAGE // 5)):
        entries = by_shard(part.entry.encode() for part in batch if isinstance(part, Item))
        # Indexed first, so that an import that is cut short can be cleared.
        indexing: Iterator[Any] = (
            ("ZADD", namespace.keys.shards[shard].index, *chain.from_iterable((0, e) for e in own))
            for shard, own in entries.items()
        )
        connection.run([*indexing, *(c for part in batch for c in _commands(namespace, part))])
        count, end = count + len(batch), batch[-1]
        items += sum(isinstance(part, Item) for part in batch)
    if end != End(count - 1):
        raise InputError("the export is incomplete, so the namespace stays half imported")
    connection.run([_hset(meta, head.meta), ("HDEL", meta, "importing")])
    return items


def _outline(namespace: Namespace) -> list[Part]:
    """All but the items and ledgers. Every write to those changes this too."""
    hashes = [key for s in namespace.keys.shards for key in (s.state, s.clusters, s.held)]
    meta, *found = namespace.connection.run(
        [("HGETALL", key) for key in [namespace.keys.meta, *hashes]]
    )
    states = (
        State(shard, _text(state), _text(clusters), {k.decode(): v for k, v in held.items()})
        for shard, (state, clusters, held) in enumerate(zip(*[iter(found)] * 3, strict=True))
    )
    return [Head(_text(meta)), *states]


def _items(namespace: Namespace) -> Iterator[list[Part]]:
    for entries in index_pages(namespace):
        keys = [namespace.keys.item(entry) for entry in entries]
        replies = namespace.connection.send([("HGETALL", key) for key in keys])
        for key, reply in zip(keys, replies, strict=True):
            if is_wrong_type(reply):
                raise SetupError(f"{key.decode()} is damaged; mend or delete it first")
        found = zip(entries, map(namespace.connection.checked, replies), strict=True)
        yield [Item(entry.decode(), _text(fields)) for entry, fields in found if fields]


def _ledgers(namespace: Namespace) -> Iterator[list[Part]]:
    for shard, keys in enumerate(namespace.keys.shards):
        cursor = None
        while cursor != 0:  # by cursor, since an idle consumer may still trim the ledger
            cursor, ids = namespace.connection.one("ZSCAN", keys.ledger, cursor or 0, "COUNT", 500)
            yield [Ledger(shard, ids)] if ids else []


def _commands(namespace: Namespace, part: Part) -> list[Command]:
    shards = namespace.keys.shards
    match part:
        case Item(entry, fields):
            return [_hset(namespace.keys.item(entry.encode()), fields)]
        case Ledger(shard, ids):
            return [("ZADD", shards[shard].ledger, *(x for id_, ms in ids for x in (ms, id_)))]
        case State(shard, state, clusters, held):
            keys = shards[shard]
            hashes = (keys.state, state), (keys.clusters, clusters), (keys.held, held)
            return [_hset(key, fields) for key, fields in hashes if fields]
    return []


def _clear(namespace: Namespace) -> None:
    for entries in index_pages(namespace):
        namespace.connection.run([("DEL", namespace.keys.item(entry)) for entry in entries])
    namespace.connection.run([("DEL", key) for keys in namespace.keys.shards for key in keys])


def _hset(key: bytes, fields: Mapping[str, Any]) -> Command:
    return "HSET", key, *chain.from_iterable(fields.items())


def _text(fields: dict[bytes, bytes]) -> Fields:
    return {k.decode(errors="replace"): v.decode(errors="replace") for k, v in fields.items()}
