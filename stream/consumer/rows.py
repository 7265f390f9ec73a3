"""A window's observations as columns, which are packed while they wait to be written."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stream.events.values import Values
from stream.model.arrays import Ints, Mask
from stream.store.offsets import ranks_of


class Rows(NamedTuple):
    """Observations, with their names numbered and their positions in the log."""

    partitions: Ints  # indexes into the window's partitions
    offsets: Ints
    items: Ints  # indexes into the window's names
    clusters: Ints  # indexes into the window's clusters, of which 0 is none
    segments: Ints  # likewise, into its segments
    is_first: Mask  # of its message's rows
    values: Values

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns() if not _is_constant(column))

    def ranks(self, hashes: Ints) -> Ints:
        """`hashes` is by item. A row and its resend have one rank."""
        ids = np.where(self.values.ids != 0, self.values.ids, self.values.decisions)
        details = np.where(ids != 0, ids.astype(np.uint16), self.offsets.astype(np.uint16))
        return ranks_of(hashes[self.items], details)

    def where(self, mask: Mask) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, rows: Ints | slice) -> "Rows":
        size = len(rows) if isinstance(rows, np.ndarray) else len(self.items[rows])
        return _rows_of(
            _constant(column, size) if _is_constant(column) else column[rows]
            for column in self._columns()
        )

    def packed(self) -> "Rows":
        """With the same values in narrower types, which takes a sixth of the memory as a rule."""
        return _rows_of(map(_narrowed, self._columns()))

    def _columns(self) -> tuple[np.ndarray, ...]:
        return *self[:-1], *self.values


def joined(parts: Sequence[Rows], like: Rows) -> Rows:
    """One part at least, packed or not, in the types that `like` has."""
    columns = zip(*(part._columns() for part in parts), strict=True)
    return _rows_of(map(_joined, columns, (column.dtype for column in like._columns())))


def _rows_of(columns: Iterable[np.ndarray]) -> Rows:
    own, count = list(columns), len(Rows._fields) - 1
    return Rows._make([*own[:count], Values._make(own[count:])])


def _joined(parts: Sequence[np.ndarray], wide: np.dtype) -> np.ndarray:
    if all(map(_is_constant, parts)) and len({part[:1].tobytes() for part in parts}) == 1:
        return _constant(parts[0], sum(map(len, parts)))
    if len(parts) == 1:
        return parts[0].astype(wide, copy=False)
    return np.concatenate(parts, dtype=wide, casting="unsafe")


def _narrowed(column: np.ndarray) -> np.ndarray:
    bits = column.view(f"u{column.itemsize}")  # so that NaN equals NaN
    if _is_constant(column) or bits.min() == bits.max():
        return _constant(column, len(column))
    if column.itemsize == 1 or not 0 <= column.min() <= (greatest := column.max()) < 2**32:
        return column
    narrow = column.astype(np.min_scalar_type(int(greatest)))
    return narrow if column.dtype.kind != "f" or (narrow == column).all() else column


def _is_constant(column: np.ndarray) -> bool:
    return column.strides == (0,) and len(column) > 0


def _constant(column: np.ndarray, size: int) -> np.ndarray:
    """A column's first value many times over, in the memory of one."""
    return np.ndarray((size,), column.dtype, column[:1].tobytes(), strides=(0,))
