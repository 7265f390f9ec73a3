"""How much more the policy earns than its holdout.

A user's trials are not independent, but groups of users are. So the spread between an arm's groups
says how many independent trials the arm is worth, as in Korn and Graubard's interval for surveys.
The arms' Wilson intervals are then combined as Newcombe does for a difference, and as Donner and
Zou do for a ratio.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream.model.arrays import Floats
from stream.model.beta import LEVEL, wilson_interval
from stream.model.experiment import GROUPS, group_in
from stream.model.parameters import Model
from stream.model.record import Record, columns
from stream.model.segments import Cells
from stream.model.spread import precision

_LEAST_GROUPS = 5  # with trials, in each arm; fewer say too little about the spread
_LEAST_TRIALS = 0.01  # a group that has decayed below this is empty


class Arm(Struct, frozen=True, gc=False):
    """The users on one side of a holdout.

    Attributes:
        trials: Their trials, with decay.
        value, lower, upper: The mean reward and its 95% interval, in the units of `reward_range`.
        design_effect: How many times the variance exceeds that of independent trials; at least 1.
    """

    trials: float
    value: float
    lower: float
    upper: float
    design_effect: float


class Lift(Struct, frozen=True, gc=False):
    """What the policy earns in a trial beyond what the holdout earns.

    Attributes:
        policy, holdout: The two arms.
        difference, lower, upper: The lift and its 95% interval, in the units of `reward_range`.
        relative, relative_lower, relative_upper: Likewise as a share of the holdout's mean, so
            that 0.1 is 10% more. None unless both arms' intervals are above 0.
    """

    policy: Arm
    holdout: Arm
    difference: float
    lower: float
    upper: float
    relative: float | None = None
    relative_lower: float | None = None
    relative_upper: float | None = None

    def __str__(self) -> str:
        if self.relative is None:
            size = f"{self.difference:+.3g} a trial (95%: {self.lower:+.3g} to {self.upper:+.3g})"
        else:
            interval = f"{self.relative_lower:+.1%} to {self.relative_upper:+.1%}"
            size = f"{self.relative:+.1%} (95%: {interval})"
        return f"The lift over the holdout is {size}."


def lift_of(model: Model, records: Sequence[Record], groups: Cells) -> Lift | None:
    """From all of a context's records and their groups' cells. None until both arms have users."""
    arms = [_measured(model, records, groups, is_holdout) for is_holdout in (False, True)]
    return _between(arms[0], arms[1]) if arms[0] and arms[1] else None


def design_effect_of(model: Model, records: Sequence[Record], groups: Cells) -> float:
    """How many times less the trials of users who come back say than independent ones would."""
    arm = _measured(model, records, groups, False, None)
    return arm.design_effect if arm else 1


def _measured(
    model: Model, records: Sequence[Record], groups: Cells, *sides: bool | None
) -> Arm | None:
    counts = np.zeros((GROUPS, 2))
    for segment, *own in zip(groups.segments, groups.trials, groups.successes, strict=True):
        if (group := group_in(segment)) and group.is_holdout in sides:
            counts[group.number] += own
    trials, successes = counts[counts[:, 0] > _LEAST_TRIALS].T
    if len(trials) < _LEAST_GROUPS:
        return None
    totals = columns(records, "trials", "successes", "fractions").sum(axis=1, keepdims=True)
    return _arm(model, trials, successes, float(precision(*totals)[0]))


def _arm(model: Model, trials: Floats, successes: Floats, worth: float) -> Arm:
    """From each group's counts. A trial with a fractional reward is `worth` several others."""
    from scipy.special import ndtri, stdtrit

    total, size = trials.sum(), len(trials)
    rate = np.clip(successes.sum() / total, 0, 1)
    independent = rate * (1 - rate) / (total * worth)
    # The jackknife, as it does not let one heavy user's group pull the mean to itself unseen.
    variance = ((successes.sum() - successes) / (total - trials)).var() * (size - 1)
    design_effect = max(variance / independent, 1) if independent else 1
    doubt = (stdtrit(size - 1, (1 + LEVEL) / 2) / ndtri((1 + LEVEL) / 2)) ** 2  # of that variance
    effective = total * worth / (design_effect * doubt)
    ends = np.clip(wilson_interval(rate * effective, (1 - rate) * effective), 0, 1)
    value, lower, upper = model.in_units(np.array([rate, ends[0] if rate else 0, ends[1]])).tolist()
    return Arm(float(total), value, lower, upper, float(design_effect))


def _between(policy: Arm, holdout: Arm) -> Lift:
    difference = policy.value - holdout.value
    lower = difference - math.hypot(policy.value - policy.lower, holdout.upper - holdout.value)
    upper = difference + math.hypot(policy.upper - policy.value, holdout.value - holdout.lower)
    if min(policy.lower, holdout.lower) <= 0:
        return Lift(policy, holdout, difference, lower, upper)
    ratios = (
        policy.value / holdout.value,
        _least_ratio(policy, holdout),
        1 / _least_ratio(holdout, policy),
    )
    return Lift(policy, holdout, difference, lower, upper, *(ratio - 1 for ratio in ratios))


def _least_ratio(top: Arm, bottom: Arm) -> float:
    """The r at which the interval of top - r * bottom begins at 0: the root of a quadratic."""
    product = top.value * bottom.value
    of_top = top.lower * (2 * top.value - top.lower)
    of_bottom = bottom.upper * (2 * bottom.value - bottom.upper)
    return of_top / (product + math.sqrt(max(product**2 - of_top * of_bottom, 0)))
