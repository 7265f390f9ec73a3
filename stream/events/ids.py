"""Ids: what makes an event the same as its resend, and the time that a decision's id carries."""

import math
import os
import re
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream.events.fields import Kinds
from stream.events.times import EARLIEST_EPOCH_S

Digests = NDArray[np.uint64]
Texts = Sequence[str | None]

_UUID7 = re.compile(r"(x{8})-?(x{4})-?7x{3}-?[89abAB]x{3}-?x{12}".replace("x", "[0-9a-fA-F]"))
_IN_CONTEXT = "7c0e-bc0e"  # 26 bits that another UUID has only by rare chance
_IMPRESSION, _CONVERSION, _REVERSAL = 1, 2, 3
_PREFIXES = "0", "1", "2", "3"


class Tokens(NamedTuple):
    """For each message, with a prefix that keeps the sorts of id apart."""

    ids: Texts
    decisions: Texts | None


def tokens_of(events: Texts | None, decisions: Texts | None, kinds: Kinds) -> Tokens | None:
    """A decision has one impression, but may have several events of the other kinds."""
    if not (events or decisions):
        return None
    codes = (kinds.impression + 2 * kinds.conversion + 3 * kinds.reversal).tolist()
    nothing = [None] * len(codes)
    rows = partial(zip, codes, events or nothing, decisions or nothing, strict=True)
    ids = [
        _PREFIXES[code] + decision
        if decision and (code == _IMPRESSION or (code != _CONVERSION and not event))
        else event and f"{'r' if code == _REVERSAL else 'e'}{event}"
        for code, event, decision in rows()
    ]
    if not decisions:
        return Tokens(ids, None)
    return Tokens(
        ids, [f"{code}{d}" if code == _CONVERSION and d else None for code, _, d in rows()]
    )


def digests_of(tokens: Texts | None, names: Sequence[str | tuple[str, str]]) -> Digests:
    """An id holds for one item in one context. 0 stands for no id."""
    if not tokens:
        return np.zeros(len(names), np.uint64)
    has_id = np.fromiter(map(bool, tokens), bool, len(tokens))
    pairs = [("", name) if isinstance(name, str) else name for name in compress(names, tokens)]
    texts = [
        f"{len(token)}:{len(context)}:{token}{context}{item}".encode()
        for token, (context, item) in zip(filter(None, tokens), pairs, strict=True)
    ]
    digests = np.zeros(len(names), np.uint64)
    digests[has_id] = _blake(texts)
    return digests


def _blake(texts: list[bytes]) -> Digests:
    """Copies of one hasher take two thirds of the time that new ones do."""
    copy, parts = blake2b(digest_size=16).copy, []
    for text in texts:
        (hasher := copy()).update(text)
        parts.append(hasher.digest())
    return np.frombuffer(b"".join(parts), "<u8")[::2]


def new_decision_id(now_ms: float, *, in_context: bool = False) -> str:
    """A UUID of version 7, which starts with its time, and shows if its choice had a context."""
    noise = os.urandom(9).hex()
    time = f"{int(now_ms):012x}"
    middle = _IN_CONTEXT if in_context else f"7{noise[:3]}-8{noise[3:6]}"
    return f"{time[:8]}-{time[8:]}-{middle}-{noise[6:]}"


def was_in_context(decision_id: str) -> bool:
    return decision_id[14:23] == _IN_CONTEXT


def decision_time_ms(decision_id: str | None) -> float:
    """NaN unless the id is a UUID of version 7."""
    if decision_id and (match := _UUID7.fullmatch(decision_id)):
        at_ms = int(match[1] + match[2], 16)
        return at_ms if at_ms >= EARLIEST_EPOCH_S * 1000 else math.nan
    return math.nan
