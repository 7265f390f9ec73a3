"""Avro, Protobuf and JSON Schema, in Confluent's framing.

A message starts with its schema's id. Whose fault a failure is decides what happens next: a
registry that is away is retried, a schema that cannot be loaded stops the consumer, and only a
message that does not fit its schema, or names none, is a dead letter.
"""

import io
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import DecodeError

from stream.errors import BetastreamError, SetupError
from stream.events.documents import Parse, parse_json
from stream.events.mapping import Mapping
from stream.extras import needs

if TYPE_CHECKING:
    from stream.events.registry import Registry, Schema

_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}  # by a schema's type
_ID_END, _GUID_END = 5, 17  # after a first byte of 0, and of 1
_MAX_SCHEMAS = 1000
_MISS_S = 1


class Parsers(NamedTuple):
    """For what follows one schema's id. They give plain values, as JSON would."""

    lenient: Parse
    strict: Parse  # which refuses damaged text


class _Miss(NamedTuple):
    name: int | str
    cause: str
    until_s: float


class Framing:
    def __init__(self, mapping: Mapping, wire_format: str, subject: str | None) -> None:
        if "url" not in mapping.registry:
            raise SetupError(f"format {wire_format} needs events.registry.url")
        with needs(wire_format):
            from confluent_kafka.schema_registry.common.serde import SchemaId

            from stream.events.registry import Registry

            self._registry, self._load = Registry(mapping.registry, subject), _loader(wire_format)
        self._schema_id, self._mapping, self._format = SchemaId, mapping, wire_format
        self._known: dict[bytes, Parsers] = {}  # by how their messages start
        self._miss: _Miss | None = None

    def parse(self, value: bytes) -> Any:
        try:
            end = _GUID_END if value[0] else _ID_END
            return (self._known.get(value[:end]) or self._learn(value[:end])).lenient(value[end:])
        except BetastreamError:
            raise
        except Exception as error:  # the formats' libraries raise anything at all on bad bytes
            raise DecodeError(f"{type(error).__name__}: {error}"[:200]) from None

    def typed(self, struct: type) -> Parse:
        """It refuses a message whose schema `parse` has not met."""
        known, convert = self._known, msgspec.convert
        from_json: Parse = msgspec.json.Decoder(struct).decode

        def parse_json_schema(value: bytes) -> Any:
            if value[:_ID_END] in known:
                return from_json(value[_ID_END:])
            return from_json(value[_GUID_END:] if value[:_GUID_END] in known else b"")

        def parse_binary(value: bytes) -> Any:
            try:
                end = _GUID_END if value[0] else _ID_END
                document = known[value[:end]].strict(value[end:])
            except Exception as error:
                raise DecodeError from error
            return convert(document, struct)

        return parse_json_schema if self._format == "json-schema" else parse_binary

    def _learn(self, start: bytes) -> Parsers:
        framing = self._schema_id("")  # with no type, it reads the id and nothing more
        framing.from_bytes(io.BytesIO(start))
        name = str(framing.guid) if framing.id is None else framing.id
        schema = self._schema(name)
        try:
            _check_type(schema.details, self._format, self._mapping)
            if not self._mapping.ignore_rules:
                _check_rules(schema.details.rule_set)
            parsers = self._load(schema, self._registry, self._mapping)
        except BetastreamError:
            raise
        except Exception as error:
            problem = " ".join(str(error).split())[:200] or type(error).__name__
            raise SetupError(f"cannot load schema {name} of the registry: {problem}") from None
        if len(self._known) >= _MAX_SCHEMAS:
            self._known.clear()
        return self._known.setdefault(start, parsers)

    def _schema(self, name: int | str) -> "Schema":
        """A run of messages with one unknown id does not ask the registry for each."""
        if (miss := self._miss) and miss.name == name and time.monotonic() < miss.until_s:
            raise LookupError(miss.cause)
        try:
            return self._registry.schema(name)
        except LookupError as error:
            self._miss = _Miss(name, str(error), time.monotonic() + _MISS_S)
            raise


def _check_type(schema: Any, wire_format: str, mapping: Mapping) -> None:
    found = _FORMATS.get(schema.schema_type or "AVRO", schema.schema_type)
    if found != wire_format:
        setting = "format" if wire_format == mapping.format else "key_format"
        raise ValueError(f"it is {found}, but events.{setting} is {wire_format}")


def _check_rules(rules: Any) -> None:
    for rule in (*(rules.domain_rules or ()), *(rules.encoding_rules or ())) if rules else ():
        if rule.kind == "TRANSFORM" and rule.mode in ("READ", "WRITEREAD") and not rule.disabled:
            raise ValueError(
                f"its rule {rule.name!r} changes messages as they are read, and rules are not "
                "run; if it touches no field that you map, set `ignore_rules = true`"
            )


def _loader(wire_format: str) -> "Callable[[Schema, Registry, Mapping], Parsers]":
    """The function that makes parsers from a schema. A missing extra shows here, at the start."""
    if wire_format == "avro":
        from stream.events.avro import avro_parsers

        return avro_parsers
    if wire_format == "protobuf":
        from stream.events.protobuf import protobuf_parsers

        return protobuf_parsers
    # JSON describes itself, and the fields that matter are checked faster than a schema can be.
    return lambda *_: Parsers(parse_json, msgspec.json.decode)
