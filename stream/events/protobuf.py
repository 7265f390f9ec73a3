"""Protobuf messages. Their classes are built from registered schemas, so users compile nothing."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping, MutableSequence
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf import json_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream.events.descriptors import load_files
from stream.events.framing import Parsers
from stream.events.registry import Registry, Schema
from stream.events.texts import as_text
from stream.events.verdicts import Unreadable, quoted
from stream.events.zeros import UNSENT_ZERO

_ANY_ID = bytes(5)


class _Layout(NamedTuple):
    """How a type of message becomes a dict."""

    unsent: dict[str, Any]  # the fields that have a value even when they are not sent
    fields: dict[Any, tuple[str, Callable[[Any], Any] | None]]  # None keeps a value as it is


def protobuf_parsers(schema: Schema, registry: Registry, _: object) -> Parsers:
    pool, files = DescriptorPool(), load_files(schema, registry)
    for file in files:
        pool.Add(file)
    root = files[-1]
    pool.FindFileByName(root.name)  # some implementations report a bad file only when it is used

    @lru_cache(100)
    def reader(indexes: bytes) -> Callable[[bytes], object]:
        (framing := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(_ANY_ID + indexes))
        name, messages = root.package, root.message_type
        for index in framing.message_indexes or ():
            name, messages = f"{name}.{messages[index].name}", messages[index].nested_type
        kind: Any = GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))
        decode, layout = kind.FromString, _layout_of(kind)
        if name.startswith(("google.protobuf.", "confluent.type.")):
            return lambda body: _plain(decode(body))
        return lambda body: _members(layout, decode(body))

    def parse(body: bytes) -> object:
        # A count and as many indexes, as zigzag varints, say which of the file's messages this is.
        end = 1 + body[0] // 2
        if not body[:end].isascii():  # some take several bytes
            SchemaId("PROTOBUF").from_bytes(stream := io.BytesIO(_ANY_ID + body))
            end = stream.tell() - len(_ANY_ID)
        return reader(body[:end])(body[end:])

    return Parsers(parse, parse)


def _plain(message: Any) -> Any:
    """Much as json_format would give it, but that fails whole on one part that it cannot print."""
    name = message.DESCRIPTOR.full_name
    try:
        if name == "confluent.type.Decimal":
            return str(Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}"))
        if name == "google.protobuf.Any":
            return _unpacked(message)
        if name == "google.protobuf.Struct":
            return {key: _plain(value) for key, value in message.fields.items()}
        if name.startswith("google.protobuf."):
            return json_format.MessageToDict(message)
    except (json_format.Error, DecodeError, ValueError, ArithmeticError):
        return Unreadable(f"an invalid {name}")
    return _members(_layout_of(message.__class__), message)


@lru_cache(1000)
def _layout_of(kind: Any) -> _Layout:
    blank, fields = kind(), kind.DESCRIPTOR.fields
    unsent = {f.name: _member(f, getattr(blank, f.name)) for f in fields if not f.has_presence}
    return _Layout(
        unsent, {f: (f.name, None if _is_plain(f) else partial(_member, f)) for f in fields}
    )


def _is_plain(field: Any) -> bool:
    is_converted = field.type in (field.TYPE_FLOAT, field.TYPE_BYTES, field.TYPE_ENUM)
    return not (field.is_repeated or field.message_type or is_converted)


def _members(layout: _Layout, message: Any) -> dict[str, Any]:
    members, fields = layout.unsent.copy(), layout.fields
    for field, value in message.ListFields():
        if found := fields.get(field):  # else it is an extension
            name, convert = found
            members[name] = convert(value) if convert else value
    return members


def _unpacked(packed: Any) -> Any:
    name = packed.type_url.rpartition("/")[2]
    try:
        descriptor = packed.DESCRIPTOR.file.pool.FindMessageTypeByName(name)
    except KeyError:
        return Unreadable(f"an Any of type {quoted(name)}, which the schema does not import")
    members = _plain(GetMessageClass(descriptor).FromString(packed.value))
    return {"@type": packed.type_url} | (members if type(members) is dict else {"value": members})


def _member(field: Any, value: Any) -> Any:
    if isinstance(value, MutableSequence):
        return [_single(field, element) for element in value]
    if isinstance(value, Mapping):
        of_values = field.message_type.fields_by_name["value"]
        return {as_text(key): _single(of_values, entry) for key, entry in value.items()}
    if type(value) in (int, float) and not (value or field.has_presence or field.enum_type):
        return UNSENT_ZERO
    return _single(field, value)


def _single(field: Any, value: Any) -> Any:
    if field.message_type:
        return _plain(value)
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else value
    if field.type == field.TYPE_FLOAT:
        return float(str(np.float32(value)))  # 0.1, and not 0.10000000149
    return b64encode(value).decode() if field.type == field.TYPE_BYTES else value
