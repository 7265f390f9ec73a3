"""What each row adds to each `Sum` of its item's `State`."""

from stream.events.values import Values
from stream.model.arrays import Floats


def parts_of_sums(values: Values) -> dict[str, Floats]:
    """By the name of the `Sum`. `trials` and `successes` come with the decayed evidence instead.

    Resends are left out already, and a conversion's successes and fractions are cut to its gain.
    """
    return {"fractions": values.fractions}
