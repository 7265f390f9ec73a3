"""The NumPy columns that every layer passes around."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def ints(numbers: Sequence[float]) -> Ints:
    """Read-only. Twice as fast as np.array, and raises struct.error for anything but integers."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}n").pack(*numbers), np.int64)


def floats(numbers: Sequence[float]) -> Floats:
    """Likewise, for any numbers."""
    if numbers and type(numbers[0]) is int:
        with suppress(struct.error):  # packing an integer as a double makes a float of it first
            return ints(numbers).astype(float)
    return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers))
