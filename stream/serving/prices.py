"""A caller's `values` and `costs`, checked and lined up with the candidates."""

import math
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, SupportsFloat

import numpy as np

from stream.errors import InputError
from stream.events.fields import identifier
from stream.events.verdicts import quoted
from stream.model.arrays import Floats
from stream.model.payoffs import Payoffs

MAX_PRICE, MIN_VALUE = 1e15, 1e-15

Prices = SupportsFloat | Mapping[Any, SupportsFloat] | None  # one for all the items, or one each


def payoffs_of(
    items: Sequence[str], values: Prices, costs: Prices, reward_range: tuple[float, float]
) -> Payoffs | None:
    """None if neither is given, and the items are ranked by their rates."""
    if values is None and costs is None:
        return None
    return Payoffs.of(
        _column("values", 1 if values is None else values, items, MIN_VALUE),
        _column("costs", 0 if costs is None else costs, items, -MAX_PRICE),
        reward_range,
    )


def _column(field: str, given: object, items: Sequence[str], least: float) -> Floats:
    if not isinstance(given, Mapping):
        return np.full(len(items), _number(field, given, least))
    prices: list[Any] = list(map(given.get, items))
    if set(map(type, prices)) <= {float, int} and least <= min(prices) <= max(prices) <= MAX_PRICE:
        column = np.array(prices, float)
        if not math.isnan(column.sum()):
            return column
    if not all(item in given for item in items):
        given = {identifier(item, f"{field}: an item"): price for item, price in given.items()}
    # Any default would let a misspelt name decide the choice.
    if missing := [item for item in items if item not in given]:
        raise InputError(f"{field} has no entry for item {quoted(missing[0])}")
    return np.array([_number(f"{field}[{item!r}]", given[item], least) for item in items])


def _number(field: str, given: Any, least: float) -> float:
    try:
        is_number = isinstance(given, (float, int, Number)) and not isinstance(given, bool)
        if is_number and least <= (number := float(given)) <= MAX_PRICE:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    limits = "above 0" if least > 0 else f"from {least:g}"
    wanted = f"a number {limits} up to {MAX_PRICE:g}, alone or in a mapping by item"
    raise InputError(f"{field} must be {wanted}, not {quoted(given)}")
