"""The columns that come from a record's key and headers."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from msgspec import DecodeError

from stream.errors import InputError
from stream.events.documents import Parse, checked_column, opened
from stream.events.formats import key_format
from stream.events.mapping import Mapping
from stream.events.paths import HEADER, KEY, Column, Columns, columns_at
from stream.events.verdicts import Verdicts, quoted

Headers = Sequence[tuple[str, bytes | None]]
Values = Sequence[bytes | None]

_INTEGER_SIZES = 1, 2, 4, 8
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


class Envelopes:
    """Reads the given paths, each of which leads to a key or a header."""

    def __init__(self, mapping: Mapping, paths: Collection[str]) -> None:
        self._integers = mapping.binary_integers
        self._headers = [path for path in paths if path.startswith(HEADER)]
        self._in_key = [path for path in paths if path.startswith(f"{KEY}.")]
        self._reads_key = KEY in paths or bool(self._in_key)
        self._key_format = key_format(mapping) if self._reads_key else None

    def columns(
        self,
        keys: Callable[[], Values],
        headers: Callable[[], Sequence[Headers]],
        verdicts: Verdicts,
    ) -> Columns:
        columns: Columns = {}
        by_name = [dict(pairs) for pairs in headers()] if self._headers else []
        for path in self._headers:
            values = [own.get(path.removeprefix(HEADER)) for own in by_name]
            columns[path] = _column(path, values, self._plain(path), verdicts)
        if self._reads_key:
            raw, decode = keys(), self._plain(KEY)
            if own_format := self._key_format:
                decode = partial(_parsed, own_format.parse)
                raw = framed(raw, headers(), own_format.id_header) if own_format.id_header else raw
            whole = _column(KEY, raw, decode, verdicts)
            columns[KEY] = checked_column(whole)
            if self._in_key:
                columns |= columns_at(list(map(opened, whole)), self._in_key, f"{KEY}.")
        return columns

    def _plain(self, path: str) -> Callable[[bytes], Any]:
        return _integer if path in self._integers else partial(_text, path)


def framed(values: Values, headers: Sequence[Headers], id_header: str) -> Values:
    """A schema's id has the same bytes in a header as in front of a value, so it is put there."""
    if not any(headers):
        return values
    ids = (dict(pairs).get(id_header) if pairs else None for pairs in headers)
    return [id_ + v if id_ and v is not None else v for id_, v in zip(ids, values, strict=True)]


def _column(
    path: str, values: Values, decode: Callable[[bytes], Any], verdicts: Verdicts
) -> Column:
    column: Column = []
    for index, value in enumerate(values):
        try:
            column.append(None if value is None else decode(value))
        except InputError as error:
            verdicts.reject(index, path, "invalid", str(error))
            column.append(None)
    return column


def _parsed(parse: Parse, value: bytes) -> Any:
    try:
        return parse(value)
    except (DecodeError, RecursionError) as error:
        raise InputError(f"cannot be decoded: {error}") from None


def _integer(value: bytes) -> int:
    if len(value) not in _INTEGER_SIZES:
        raise InputError(f"must be a binary integer of 1, 2, 4 or 8 bytes, not {quoted(value)}")
    return int.from_bytes(value, "big", signed=True)


def _text(path: str, value: bytes) -> str:
    # Most small integers are valid UTF-8 too, but they give themselves away by control bytes.
    is_binary = value[:1] == b"\0" or (len(value) in _INTEGER_SIZES and _CONTROL.search(value))
    if not is_binary:
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    problem = "is not UTF-8 text"
    if len(value) in _INTEGER_SIZES:
        problem += f'; if it is an integer, set `binary_integers = ["{path}"]` in [events]'
    if path == KEY and value[:1] == b"\0" and len(value) > 5:
        problem += "; if it starts with a schema's id, set `key_format` in [events]"
    raise InputError(problem)
