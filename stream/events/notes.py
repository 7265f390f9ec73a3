"""What attribution keeps under a key: the impressions, the conversions, and the credits given.

A key is a user or a decision's id. Each note is a line of JSON, and notes only ever add up, so they
may come in any order. `at_ms` is when a note's record reached Kafka.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, json

from stream.model.arrays import Floats, Ints
from stream.model.segments import Segment

# A note is kept in the field that is named by one of these and then its key.
SHOWN, CONVERTED, CREDITED = "s", "c", "d"

_encoder = json.Encoder()
encode = _encoder.encode


class Shown(Struct, array_like=True, omit_defaults=True, gc=False):
    at_ms: int
    ts_ms: int
    items: list[str]
    context: str | None = None
    decision_id: str | None = None
    weight: float = 1.0
    segment: Segment | None = None


class Converted(Struct, array_like=True, omit_defaults=True, gc=False):
    at_ms: int
    ts_ms: int
    share: float  # of a full reward
    event_id: str | None = None
    item: str | None = None
    context: str | None = None
    weight: float = 1.0

    @property
    def identity(self) -> str:
        """What it has in common with its resends."""
        own = self.event_id or (self.ts_ms, self.share)
        return encode((own, self.item, self.context)).decode()


class Credited(Struct, array_like=True, gc=False):
    conversion: str  # its identity
    context: str | None  # None if it found no impression in any


class Notes(NamedTuple):
    """A row for each note of some messages."""

    messages: Ints
    at_ms: Floats
    ts_ms: Floats
    kinds: np.ndarray  # SHOWN, CONVERTED or CREDITED
    keys: Sequence[str]
    texts: Sequence[str]  # each with its line's end


def lines(notes: Sequence[Shown | Converted | Credited]) -> list[str]:
    return list(map(bytes.decode, _encoder.encode_lines(notes).splitlines(keepends=True)))
