"""A history as text: the key, the trials and the successes of each bucket, between commas.

A negative key counts back from the key before it, which keeps the text short.
"""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

import numpy as np
from msgspec import DecodeError, json

from stream.model.arrays import Floats, Ints
from stream.model.history import Buckets, History
from stream.model.state import State

_decode = json.Decoder(list[float]).decode


def texts_of(buckets: Buckets, size: int) -> list[str]:
    """One for each of `size` items. The buckets must be sorted by item."""
    if not len(buckets.items):
        return [""] * size
    is_first, steps = np.diff(buckets.items, prepend=-1) > 0, np.diff(buckets.keys, prepend=0)
    keys = np.where(is_first | (steps >= 0), buckets.keys, steps)
    numbers = np.column_stack([keys, buckets.trials, buckets.successes]).ravel()
    whole = numbers.clip(-(2**53), 2**53).astype(np.int64)
    if (whole == numbers).all():  # the usual case, which is written three times as fast
        text = json.encode(whole.tolist())
    else:
        text = json.encode(numbers.tolist()).replace(b".0,", b",").replace(b".0]", b"]")

    # All is encoded as one list, in which the comma between two items then becomes a line's end.
    letters = np.frombuffer(bytearray(text[1:-1]), np.uint8)
    letters[np.flatnonzero(letters == ord(","))[2::3][is_first[1:]]] = ord("\n")
    texts = np.full(size, "", object)
    texts[buckets.items[is_first]] = letters.tobytes().decode().split("\n")
    return list(texts.tolist())


def history_of(states: Sequence[State]) -> History:
    """The items are numbered in the order given."""
    return History(*(_buckets_of(list(map(attrgetter(name), states))) for name in History._fields))


def _buckets_of(texts: list[str]) -> Buckets:
    numbers, lengths = _whole_numbers(texts) or _any_numbers(texts)
    keys, trials, successes = numbers.reshape(-1, 3).T
    items = np.repeat(np.arange(len(texts)), lengths // 3)
    return Buckets(items, _absolute(keys.astype(np.int64)), trials, successes)


def _whole_numbers(texts: list[str]) -> tuple[Floats, Ints] | None:
    """The usual case, which is read three times as fast. None if any text is otherwise."""
    joined = ",".join(filter(None, texts)).encode()
    lengths = np.array([text.count(",") + 1 if text else 0 for text in texts], np.int64)
    if not joined or joined.translate(None, b"0123456789,- ") or (lengths % 3).any():
        return None
    try:
        numbers = np.fromstring(joined, np.int64, sep=",")
    except ValueError:
        return None
    return (numbers.astype(np.float64), lengths) if len(numbers) == lengths.sum() else None


def _any_numbers(texts: list[str]) -> tuple[Floats, Ints]:
    """All the numbers in a row, and how many each text has."""
    rows = [_numbers(text) if text else () for text in texts]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(chain.from_iterable(rows), np.float64, lengths.sum()), lengths


def _numbers(text: str) -> Sequence[float]:
    """A text that was spoilt by hand reads as empty. The item's next write reports it."""
    try:
        numbers = _decode(f"[{text}]")
    except DecodeError:
        return ()
    return () if len(numbers) % 3 else numbers


def _absolute(keys: np.ndarray) -> np.ndarray:
    running = keys.cumsum()
    anchors = np.maximum.accumulate(np.where(keys >= 0, np.arange(len(keys)), 0))
    absolute: np.ndarray = running - running[anchors] + keys[anchors]
    return absolute
