"""Avro messages, read by their registered schemas."""

import json
from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS
from msgspec import to_builtins

from stream.events.framing import Parsers
from stream.events.mapping import Mapping
from stream.events.registry import Registry, Schema

_OURS = "betastream."  # so that other users of fastavro in this process keep its own readers


def avro_parsers(schema: Schema, registry: Registry, mapping: Mapping) -> Parsers:
    named_types: dict[str, Any] = {}
    root = _root(schema, registry, named_types)
    is_record = isinstance(root, dict) and root["type"] == "record"
    for field in root["fields"] if is_record else ():
        if field["name"] in mapping.time_paths():
            _keep_epochs(field["type"])
    # fastavro keeps the referenced types only with a record, which adds nothing to the bytes.
    holder = {"type": "record", "name": f"{_OURS}Root", "fields": [{"name": "it", "type": root}]}
    parsed = parse_schema(root if is_record else holder, named_types)

    def parse(errors: str, body: bytes) -> object:
        record: Any = schemaless_reader(BytesIO(body), parsed, handle_unicode_errors=errors)
        # Decimals, times and UUIDs become text, as in JSON.
        return to_builtins(record if is_record else record["it"])

    return Parsers(partial(parse, "surrogateescape"), partial(parse, "strict"))


def _root(schema: Schema, registry: Registry, named_types: dict[str, Any]) -> Any:
    """The types that it refers to are added to `named_types`."""
    for referenced in registry.references(schema).values():
        parse_schema(_root(referenced, registry, named_types), named_types)
    return json.loads(schema.text, object_hook=_lenient)


def _keep_epochs(kind: Any) -> None:
    """To make text of a time that is then only read back would double a message's cost."""
    for node in kind if isinstance(kind, list) else [kind]:
        if isinstance(node, dict) and "timestamp-" in node.get("logicalType", ""):
            del node["logicalType"]


def _lenient(node: dict[str, Any]) -> dict[str, Any]:
    """A value that does not fit its logical type, as a time of 2**63 - 1 does not, stays raw."""
    kind, logical = node.get("type"), node.get("logicalType")
    if logical == "duration" or not (read := LOGICAL_READERS.get(f"{kind}-{logical}")):
        return node | {"logicalType": _OURS} if logical else node
    LOGICAL_READERS[f"{kind}-{_OURS}{logical}"] = partial(_read_or_raw, read)
    return node | {"logicalType": f"{_OURS}{logical}"}


def _read_or_raw(read: Callable[..., Any], raw: Any, writer: Any, reader: Any) -> Any:
    try:
        return read(raw, writer, reader)
    except (ValueError, ArithmeticError, KeyError, TypeError):
        return raw
