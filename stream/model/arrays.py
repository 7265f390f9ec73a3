"""The NumPy columns that every layer passes around."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def floats(numbers: Sequence[float]) -> Floats:
    """Read-only. Faster than np.array, and raises struct.error for anything but numbers."""
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))
