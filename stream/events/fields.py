"""Typed columns from raw ones. Each is checked whole, and in parts only if that fails."""

import struct
from collections.abc import Callable, Container
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from numbers import Integral
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from stream.errors import InputError
from stream.events.mapping import NAME_FIELDS, Mapping
from stream.events.outcomes import Kind
from stream.events.paths import Column, Columns
from stream.events.texts import is_whole
from stream.events.times import EARLIEST_EPOCH_S, epoch_ms, parse_time_ms, to_ms
from stream.events.verdicts import Reason, Verdicts, quoted
from stream.model.arrays import Floats, Mask, floats

MAX_ID_BYTES = 512
MAX_LISTED_ITEMS = 1000

One = Callable[[int, object], Any]  # checks one value, given its index

_BLOCK = 250  # values that are checked singly because of one bad neighbour
_HUGE = 1e300
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_Number = Annotated[float, Meta(ge=-_HUGE, le=_HUGE)] | bool  # bounds are what refuses NaN
_ShortText = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES // 4)]
_ShortInteger = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Kinds(NamedTuple):
    """Which messages are of each kind. The others are rewards."""

    impression: Mask
    conversion: Mask
    reversal: Mask


_KIND_CODES = {kind: code for code, kind in enumerate([*Kinds._fields, "reward", None])}


def identifier(value: object, field: str = "") -> str:
    """An id as text, so that 42, 42.0 and "42" are one. An error starts with `field`."""
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_ID_BYTES:
        return value
    if isinstance(value, float) and is_whole(value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise InputError(f"{field} must be a string or an integer, not {quoted(value)}".lstrip())
    # str() would give the member's name for an enum of strings, and not its value.
    text = str.__str__(value) if isinstance(value, str) else str(int(value))
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InputError(f"{field} must be valid Unicode".lstrip()) from None
    if not 1 <= size <= MAX_ID_BYTES:
        raise InputError(f"{field} must have 1 to {MAX_ID_BYTES} bytes, not {size:,}".lstrip())
    return text


def _name(value: object) -> str:
    """The variants of a feature flag are often true and false."""
    return str(value).lower() if isinstance(value, bool) else identifier(value)


def _moment(text: str) -> datetime | None:
    """A time that is not RFC 3339, read as in a table."""
    try:
        return _EPOCH + timedelta(milliseconds=parse_time_ms(text)) if text.strip() else None
    except OverflowError:
        raise InputError(f"must be a time before the year 10000, not {quoted(text)}") from None


class Fields:
    """The fields of a batch of messages. A bad value is rejected, and reads as missing."""

    def __init__(self, mapping: Mapping, columns: Columns, size: int) -> None:
        self.size = size
        self.verdicts = Verdicts()
        self._mapping = mapping
        self._columns = columns
        self._names: dict[str, list[str | None]] = {}

    def __contains__(self, field: str) -> bool:
        return field in self._columns

    def reject(self, where: int | Mask, field: str, reason: Reason, detail: str) -> None:
        self.verdicts.reject(where, self._mapping.label(field), reason, detail)

    def raw(self, field: str) -> Column:
        return self._columns.get(field) or [None] * self.size

    def items(self, exempt: Container[int]) -> tuple[list[str], dict[int, list[str]]]:
        """Each message's item; and, by index, the items of those that list several."""
        listed: dict[int, list[str]] = {}

        def one(index: int, value: object) -> str | None:
            if value is None:
                return None
            if not isinstance(value, list):
                return _name(value)
            if not value:  # as when a search shows no results
                self.verdicts.setdefault(index, "ignored")
            elif len(value) <= MAX_LISTED_ITEMS:
                listed[index] = list(dict.fromkeys(map(_name, value)))
            else:
                raise InputError(f"must list 1 to {MAX_LISTED_ITEMS:,} items, not {len(value):,}")
            return ""

        items = self._identifiers("item", _ShortText | None, one)
        if all(items):
            return items, listed
        for index in [i for i, item in enumerate(items) if item is None and i not in exempt]:
            self.reject(index, "item", "missing", "is missing")
        return [item or "" for item in items], listed

    def names(self, field: str) -> list[str | None] | None:
        """An optional id, which an empty string leaves unset. None if no message has the field."""
        if field in self and field not in self._names:
            read = _name if field in NAME_FIELDS else identifier
            self._names[field] = self._identifiers(
                field, _ShortText | None, lambda _, v: None if v in (None, "") else read(v)
            )
        return self._names.get(field)

    def kinds(self) -> Kinds:
        if "kind" not in self:
            return Kinds(*np.zeros((len(Kinds._fields), self.size), dtype=bool))
        column = self._typed("kind", Kind | None, "reward, impression, conversion or reversal")
        codes = np.frombuffer(bytes(map(_KIND_CODES.__getitem__, column)), np.uint8)
        return Kinds._make(codes == _KIND_CODES[kind] for kind in Kinds._fields)

    def numbers(self, field: str) -> Floats:
        """NaN where missing."""
        if (numbers := self._plain_numbers(field)) is not None:
            return numbers
        return np.array(self._typed(field, _Number | None, "a number or a boolean"), np.float64)

    def rewards(self, low: float, high: float) -> Floats:
        """NaN where missing. False and true are the ends of the range, whatever it is."""
        if (low, high) == (0, 1):
            return self.numbers("reward")
        column = self._typed("reward", _Number | None, "a number or a boolean")
        return np.array([high if v is True else low if v is False else v for v in column], float)

    def times_ms(self, field: str = "ts") -> Floats:
        """NaN where missing."""
        if (numbers := self._plain_numbers(field)) is not None:
            ts_ms = epoch_ms(numbers)
        else:
            column = self._typed(field, _Number | datetime | None, "a time", _moment)
            is_text = np.array([type(value) is datetime for value in column], bool)
            ts_ms = np.array([to_ms(v) if type(v) is datetime else v for v in column], float)
            ts_ms = np.where(is_text, ts_ms, epoch_ms(ts_ms))
        too_small = (ts_ms > 0) & (ts_ms < EARLIEST_EPOCH_S * 1000)
        self.reject(too_small, field, "out_of_range", "is too small to be a time after 1973")
        return ts_ms

    def _plain_numbers(self, field: str) -> Floats | None:
        """The usual case, in which the field is a sound number wherever it is present."""
        if field not in self:
            return np.full(self.size, np.nan)
        with suppress(struct.error):
            numbers = floats(self._columns[field])
            return numbers if (np.abs(numbers) <= _HUGE).all() else None
        with suppress(msgspec.ValidationError):
            return np.array(msgspec.convert(self._columns[field], list[_Number | None]), float)
        return None

    def _identifiers(self, field: str, usual: Any, one: One) -> Column:
        def many(column: Column) -> Column:
            if column and type(column[0]) is int:
                return list(map(str, msgspec.convert(column, list[_ShortInteger])))
            msgspec.convert(column, list[usual])
            return column

        return self._checked(field, many, one)

    def _typed(
        self, field: str, kind: Any, wanted: str, from_text: Callable[[str], Any] | None = None
    ) -> Column:
        # Other systems' schemas, keys and headers often hold numbers as text.
        strict = getattr(self._mapping, field) is None and not self._mapping.registry

        def one(_: int, value: object) -> object:
            try:
                return msgspec.convert(value, kind, strict=strict)
            except msgspec.ValidationError:
                if from_text and isinstance(value, str):
                    return from_text(value)
                raise InputError(f"must be {wanted}, not {quoted(value)}") from None

        return self._checked(field, partial(msgspec.convert, type=list[kind], strict=strict), one)

    def _checked(self, field: str, many: Callable[[Column], Column], one: One) -> Column:
        raw = self.raw(field)
        with suppress(msgspec.ValidationError):
            return many(raw)
        column: Column = []
        for first in range(0, len(raw), _BLOCK):
            block = raw[first : first + _BLOCK]
            try:
                column += many(block)
            except msgspec.ValidationError:
                column += [self._or_none(field, one, *pair) for pair in enumerate(block, first)]
        return column

    def _or_none(self, field: str, one: One, index: int, value: object) -> Any:
        try:
            return one(index, value)
        except InputError as error:
            self.reject(index, field, "invalid", str(error))
            return None
