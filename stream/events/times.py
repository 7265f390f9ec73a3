"""Times, which are epoch milliseconds everywhere inside."""

import time
from datetime import UTC, datetime

import numpy as np

from stream.errors import InputError
from stream.model.arrays import Floats

EARLIEST_EPOCH_S = 1e8  # March 1973; a smaller number is more likely a duration or a counter
_EPOCH, _ZONELESS_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


def epoch_ms(numbers: Floats) -> Floats:
    """Epoch times in s, ms, µs or ns, told apart by their size."""
    units = np.searchsorted([1e11, 1e14, 1e17], numbers, side="right")
    scales: Floats = np.array([1e3, 1, 1e-3, 1e-6])[units]
    return numbers * scales


def to_ms(moment: datetime | None = None) -> float:
    """The present, unless a moment is given. One without a zone is in UTC."""
    if moment is None:
        return time.time() * 1000
    if not isinstance(moment, datetime):
        raise InputError(f"at must be a datetime, not {moment!r}")
    return (moment - (_EPOCH if moment.tzinfo else _ZONELESS_EPOCH)).total_seconds() * 1000
