"""From message values to one column per path, with a cell for each event."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import DecodeError

from stream.events.documents import opened
from stream.events.formats import Format
from stream.events.paths import ITSELF, MESSAGE, Column, Columns, columns_at, is_expression
from stream.events.several import MAX_EVENTS, Places
from stream.events.shapes import Shape
from stream.events.verdicts import Verdicts, quoted

MAX_MESSAGE_BYTES = 1024 * 1024

Values = Sequence[bytes | None]


class Decoded(NamedTuple):
    columns: Columns
    places: Places | None = None  # if some message holds several events
    listless: Sequence[int] = ()  # the messages that have no list where `each` points


class Decoder:
    """Decodes each message apart: joined into one buffer, bad messages can pass for good ones."""

    def __init__(self, wire_format: Format, paths: Collection[str], each: str | None) -> None:
        self.found: set[str] = set()  # the paths at which some message has had a value
        self._format, self._each = wire_format, each
        self._outer = [path for path in paths if path.startswith(MESSAGE)]
        self._paths = [path for path in paths if path not in self._outer]
        self._shape: Shape | None = None
        if wire_format.typed and not (each or self._outer or any(map(is_expression, paths))):
            with suppress(ValueError):
                Shape(paths, paths, closed=False)
                self._expect(strangers=False)

    def decode(self, values: Values, verdicts: Verdicts, most_bytes: float) -> Decoded:
        """`verdicts` are by message. A message that has one still takes a cell, which is null."""
        has_huge = most_bytes > MAX_MESSAGE_BYTES and _longest(values) > MAX_MESSAGE_BYTES
        if has_huge or not self._shape:
            return self._with_slow({}, range(len(values)), values, verdicts)
        columns, refused, met_unknown = self._fast(self._shape, values)
        if not refused:
            return Decoded(columns)
        decoded = self._with_slow(columns, refused, values, verdicts)
        if self.found != self._expected:
            self._expect(strangers=self._strangers)
        elif met_unknown:
            self._expect(strangers=True)
        return decoded

    def _expect(self, *, strangers: bool) -> None:
        # Most streams use few of the fields. A type that refuses the others proves them absent
        # while it decodes, which is cheaper than looking at each afterwards. The fastest such type
        # refuses every other name; one that lets strangers pass must list ours, as null only.
        self._expected, self._strangers = set(self.found), strangers
        present = [path for path in self._paths if path in self.found]
        absent = [path for path in self._paths if strangers and path not in self.found]
        self._shape = Shape([*present, *absent], present, closed=not strangers)
        assert self._format.typed
        self._decode_usual: Callable[[Any], Any] = self._format.typed(self._shape.struct)

    def _fast(self, shape: Shape, values: Values) -> tuple[Columns, list[int], bool]:
        """The columns, the messages that the type refused, and whether any had an unknown name."""
        records: Column = []
        rest, refused, met_unknown = iter(values), [], False
        while len(records) < len(values):
            try:
                records.extend(map(self._decode_usual, rest))  # keeps what came before a failure
            except (ValueError, OverflowError, RecursionError, TypeError) as error:  # or tombstone
                met_unknown = met_unknown or "unknown field" in str(error)
                refused.append(len(records))
                records.append(shape.struct())
        return shape.columns(records), refused, met_unknown

    def _with_slow(
        self, columns: Columns, indexes: Sequence[int], values: Values, verdicts: Verdicts
    ) -> Decoded:
        """The columns, with the messages at `indexes` read whole and filled in."""
        documents = [self._document(index, values[index], verdicts) for index in indexes]
        if documents.count(None) == len(documents):
            return Decoded(columns)
        lists = self._lists(documents)
        listless = [i for i, own in zip(indexes, lists, strict=True) if self._each and own is None]
        events = [
            _events(index, own, verdicts) if isinstance(own, list) else (own,)
            for index, own in zip(indexes, lists, strict=True)
        ]

        own_places = Places(np.fromiter(map(len, events), np.int64, len(events)))
        found = columns_at(list(chain.from_iterable(events)), self._paths)
        found |= own_places.shared(columns_at(documents, self._outer, MESSAGE))
        self.found.update(found)

        sizes = np.ones(len(values), np.int64)
        sizes[indexes] = own_places.sizes
        places = Places(sizes)
        if len(indexes) < len(values):
            found = places.filled(places.shared(columns), indexes, found)
        return Decoded(found, places if places.size > len(values) else None, listless)

    def _document(self, index: int, value: bytes | None, verdicts: Verdicts) -> Any:
        if value is None:
            verdicts[index] = "tombstone"
        elif len(value) > MAX_MESSAGE_BYTES:
            detail = f"has {len(value):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}"
            verdicts.reject(index, "message", "too_large", detail)
        else:
            try:
                document = opened(self._format.parse(value))
                if isinstance(document, dict | list) or (ITSELF in self._paths and not self._each):
                    return document
                raise DecodeError(f"it must be an object or a list, not {quoted(document)}")
            except RecursionError:
                verdicts.reject(index, "message", "too_large", "is nested too deeply")
            except DecodeError as error:
                verdicts.reject(index, "message", "malformed", f"cannot be decoded: {error}")
        return None

    def _lists(self, documents: Column) -> Column:
        """What holds each message's events."""
        if not self._each:
            return documents
        found = columns_at(documents, [self._each], check=False).get(self._each)
        lists = map(opened, found or [None] * len(documents))
        return [own if isinstance(own, list | dict) else None for own in lists]


def _longest(values: Values) -> int:
    return max(map(len, filter(None, values)), default=0)


def _events(index: int, holder: Column, verdicts: Verdicts) -> Column:
    if not holder:
        verdicts[index] = "ignored"
    elif len(holder) > MAX_EVENTS:
        detail = f"holds {len(holder):,} events; the limit is {MAX_EVENTS:,}"
        verdicts.reject(index, "message", "too_large", detail)
    else:
        return list(map(opened, holder))
    return [None]
