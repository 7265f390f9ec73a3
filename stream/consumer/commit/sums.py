"""What each row adds to each `Sum` of its item's `State`."""

from stream.events.values import Values
from stream.model.arrays import Floats


def parts_of_sums(values: Values) -> dict[str, Floats]:
    """By the name of the `Sum`. Resends are left out already, and conversions cut to their gain."""
    return {
        "trials": values.trials,
        "successes": values.successes,
        "fractions": values.fractions,
    }
