"""A whole namespace as a series of parts, which any other server can take in."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stream.errors import InputError, RetryError, SetupError
from stream.store import ledger
from stream.store.connection import Command, is_wrong_type
from stream.store.items import PAGE, index_pages
from stream.store.keys import SHARDS, by_shard
from stream.store.namespace import FORMAT, Namespace
from stream.store.notes import generations
from stream.store.shards import open_shards
from stream.store.upgrade import upgrade

Fields = dict[str, str]
ShardNumber = Annotated[int, Meta(ge=0, lt=SHARDS)]


class _Part(Struct, tag_field="part", tag=str.lower):
    pass


class Head(_Part):
    meta: Fields


class Item(_Part):
    entry: str
    fields: Annotated[Fields, Meta(min_length=1)]


class Ids(_Part):
    shard: ShardNumber
    name: ledger.Ledger
    fields: Annotated[dict[str, bytes], Meta(min_length=1)]


class Notes(_Part):
    shard: ShardNumber
    end_ms: int
    fields: Annotated[Fields, Meta(min_length=1)]


class Looks(_Part):
    shard: ShardNumber
    name: Literal["due", "converted"]
    times_ms: Annotated[dict[str, float], Meta(min_length=1)]


class Ledger(_Part):
    """The ids of format 1."""

    shard: ShardNumber
    ids: Annotated[list[tuple[bytes, float]], Meta(min_length=1)]


class State(_Part):
    shard: ShardNumber
    state: Fields
    clusters: Fields
    held: dict[str, bytes]
    edits: Fields = {}
    retired: list[str] = []


class End(_Part):
    """Written only if nothing changed meanwhile, so a failed export cannot be imported."""

    parts: int


Part = Head | Item | Ids | Notes | Looks | Ledger | State | End


def export_parts(namespace: Namespace) -> Iterator[list[Part]]:
    namespace.model()
    before, count = _outline(namespace), 0
    bulk = chain(_items(namespace), _ledgers(namespace), _notes(namespace))
    for parts in chain([before[:1]], bulk, [before[1:]]):
        count += len(parts)
        yield list(parts)
    if _outline(namespace) != before:
        raise RetryError("the namespace changed during the export; stop its consumers first")
    yield [End(count)]


def import_parts(namespace: Namespace, parts: Iterator[Part]) -> int:
    """Into a namespace that is new or half imported. Gives the number of items."""
    head, meta, connection = next(parts, None), namespace.keys.meta, namespace.connection
    formats = [str(number) for number in range(1, FORMAT + 1)]
    if not isinstance(head, Head) or head.meta.get("format") not in formats:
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
        indexing = (
            _zadd(namespace.keys.shards[shard].entries, own) for shard, own in entries.items()
        )
        connection.run([*indexing, *(c for part in batch for c in _commands(namespace, part))])
        count, end = count + len(batch), batch[-1]
        items += sum(isinstance(part, Item) for part in batch)
    if end != End(count - 1):
        raise InputError("the export is incomplete, so the namespace stays half imported")
    connection.run([_hset(meta, head.meta), ("HDEL", meta, "importing")])
    if open_shards(namespace, range(SHARDS), namespace.stored().fingerprint):
        upgrade(namespace)  # else it is left to a consumer, which can replace lost offsets
    return items


def _outline(namespace: Namespace) -> list[Part]:
    """All but the items and the ids. Every event and every edit changes this too."""
    meta = namespace.connection.one("HGETALL", namespace.keys.meta)
    return [Head(_text(meta)), *(_state(namespace, shard) for shard in range(SHARDS))]


def _state(namespace: Namespace, shard: int) -> State:
    keys = namespace.keys.shards[shard]
    hashes = [("HGETALL", key) for key in (keys.state, keys.clusters, keys.held, keys.edits)]
    state, clusters, held, edits, retired = namespace.connection.run(
        [*hashes, ("ZRANGE", keys.retired, 0, -1)]
    )
    held = {entry.decode(): update for entry, update in held.items()}
    retired = [member.decode() for member in retired]
    return State(shard, _text(state), _text(clusters), held, _text(edits), retired)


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
    for shard in range(SHARDS):
        for name in ledger.LEDGERS:
            for found in _scan(namespace, "HSCAN", namespace.keys.own(shard, f"{name}_ids")):
                yield [Ids(shard, name, {field.decode(): text for field, text in found.items()})]
        for found in _scan(namespace, "ZSCAN", namespace.keys.own(shard, "ledger")):
            yield [Ledger(shard, found)]


def _notes(namespace: Namespace) -> Iterator[list[Part]]:
    for shard, keys in enumerate(namespace.keys.shards):
        for end_ms, key in generations(namespace, shard).items():
            for found in _scan(namespace, "HSCAN", key):
                yield [Notes(shard, end_ms, _text(found))]
        for found in _scan(namespace, "ZSCAN", keys.due):
            yield [Looks(shard, "due", {key.decode(): at_ms for key, at_ms in found})]
        for found in _scan(namespace, "ZSCAN", keys.converted):
            yield [Looks(shard, "converted", {key.decode(): at_ms for key, at_ms in found})]


def _scan(namespace: Namespace, verb: str, key: bytes) -> Iterator[Any]:
    cursor = None
    while cursor != 0:
        cursor, found = namespace.connection.one(verb, key, cursor or 0, "COUNT", 100)
        if found:
            yield found


def _commands(namespace: Namespace, part: Part) -> list[Command]:
    keys = namespace.keys
    match part:
        case Item(entry, fields):
            return [_hset(keys.item(entry.encode()), fields)]
        case Ids(shard, name, buckets):
            return [_hset(keys.own(shard, f"{name}_ids"), buckets)]
        case Notes(shard, end_ms, fields):
            listing = "ZADD", keys.shards[shard].generations, end_ms, end_ms
            return [listing, _hset(keys.generation(shard, end_ms), fields)]
        case Looks(shard, name, times_ms):
            return [_scored(keys.own(shard, name), times_ms.items())]
        case Ledger(shard, ids):
            return [_scored(keys.own(shard, "ledger"), ids)]
        case State(shard):
            hashes = {name: getattr(part, name) for name in ("state", "clusters", "held", "edits")}
            commands = [_hset(keys.own(shard, name), own) for name, own in hashes.items() if own]
            return commands + [_zadd(keys.shards[shard].retired, part.retired)] * bool(part.retired)
    return []


def _clear(namespace: Namespace) -> None:
    keys = namespace.keys
    for entries in index_pages(namespace):
        namespace.connection.run([("DEL", keys.item(entry)) for entry in entries])
    own = [
        key for shard in range(SHARDS) for key in (*keys.shards[shard], keys.own(shard, "ledger"))
    ]
    notes = [key for shard in range(SHARDS) for key in generations(namespace, shard).values()]
    namespace.connection.run([("DEL", key) for key in notes + own])


def _zadd(key: bytes, members: Iterable[str | bytes]) -> Command:
    return _scored(key, ((member, 0) for member in members))


def _scored(key: bytes, scores: Iterable[tuple[str | bytes, float]]) -> Command:
    return "ZADD", key, *(part for member, score in scores for part in (score, member))


def _hset(key: bytes, fields: Mapping[str, Any]) -> Command:
    return "HSET", key, *chain.from_iterable(fields.items())


def _text(fields: dict[bytes, bytes]) -> Fields:
    with suppress(UnicodeDecodeError):
        return dict(zip(map(bytes.decode, fields), map(bytes.decode, fields.values()), strict=True))
    return {k.decode(errors="replace"): v.decode(errors="replace") for k, v in fields.items()}
