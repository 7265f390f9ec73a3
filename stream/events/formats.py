"""Each wire format's ways to decode a message."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from stream.events.documents import Parse, parse_json, parse_msgpack, parse_tsv
from stream.events.mapping import Mapping


class Format(NamedTuple):
    parse: Parse
    # Makes a quicker parser into a msgspec type. What that refuses is then given to `parse`.
    typed: Callable[[type], Parse] | None = None
    id_header: str | None = None  # the header that may hold a schema's id


def value_format(mapping: Mapping) -> Format:
    return _format(mapping, mapping.format, mapping.subject, "__value_schema_id")


def key_format(mapping: Mapping) -> Format | None:
    if not mapping.key_format:
        return None
    subject = mapping.subject
    if subject and subject.endswith("-value"):
        subject = subject.removesuffix("value") + "key"
    return _format(mapping, mapping.key_format, subject, "__key_schema_id")


def _format(mapping: Mapping, name: str, subject: str | None, id_header: str) -> Format:
    if name == "json":
        return Format(parse_json, lambda struct: msgspec.json.Decoder(struct).decode)
    if name == "msgpack":
        return Format(parse_msgpack, lambda struct: msgspec.msgpack.Decoder(struct).decode)
    if name == "tsv":
        return Format(parse_tsv)
    from stream.events.framing import Framing

    framing = Framing(mapping, name, subject)
    return Format(framing.parse, framing.typed, id_header)
