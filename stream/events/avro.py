"""Avro messages, read by their registered schemas."""

import json
from collections.abc import Callable, Collection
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
    parsed = _parse_schema(schema, registry, {}, mapping.time_paths())

    # In both, decimals, times and UUIDs become text, as in JSON.
    def lenient(body: bytes) -> object:
        errors = "surrogateescape"
        return to_builtins(schemaless_reader(BytesIO(body), parsed, handle_unicode_errors=errors))

    def strict(body: bytes) -> object:
        return to_builtins(schemaless_reader(BytesIO(body), parsed))

    return Parsers(lenient, strict)


def _parse_schema(
    schema: Schema, registry: Registry, named_types: dict[str, Any], times: Collection[str] = ()
) -> Any:
    for referenced in registry.references(schema).values():
        _parse_schema(referenced, registry, named_types)
    root = json.loads(schema.text, object_hook=_lenient)
    for field in root.get("fields", ()) if isinstance(root, dict) else ():
        if field["name"] in times:
            _keep_epochs(field["type"])
    return parse_schema(root, named_types)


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
