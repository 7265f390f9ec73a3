"""The NumPy columns that every layer passes around."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def floats(numbers: Sequence[float]) -> Floats:
    """Read-only. Faster than np.array, and raises struct.error for anything but numbers."""
    if numbers and type(numbers[0]) is int:
        with suppress(struct.error):  # packing an integer as a double makes a float of it first
            return np.frombuffer(struct.pack(f"{len(numbers)}q", *numbers), np.int64).astype(float)
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
