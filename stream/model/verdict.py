"""Whether a test can stop, by how much is expected to be lost by keeping one item for good."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from stream.model.belief import Belief
from stream.model.payoffs import Payoffs
from stream.model.ranking import expected_losses, rank_probabilities

TOLERANCE = 0.01  # of the leader's rate, or of its rate of failure if that is less
CERTAINTY = 0.999  # so high because people look many times, and stop at the first good news


class Verdict(Struct, frozen=True, gc=False):
    """Whether a test can stop. docs/answers.md states the rule.

    Attributes:
        outcome: "winner", "any_will_do" or "keep_going".
        items: The winner, or those that will do, best first, or else the leader.
        expected_loss: That of the first of those, in the units of `Comparison.expected_loss`.
        tolerance: The most that an item may be expected to lose, in the same units.
        exceptions: By "feature=value", an item that is clearly better there than the leader.
    """

    outcome: Literal["winner", "any_will_do", "keep_going"]
    items: list[str]
    expected_loss: float
    tolerance: float
    exceptions: dict[str, str] = {}

    def __str__(self) -> str:
        if not self.exceptions:
            return self._overall()
        cases = [f"{item} is better for {where}" for where, item in self.exceptions.items()]
        return f"{self._overall()} But {', and '.join(cases[:3])}, so keep choosing by features."

    def _overall(self) -> str:
        leader, more = self.items[0], len(self.items) - 3
        if self.outcome == "winner":
            return f"The test can stop: {leader} is the winner."
        if self.outcome == "any_will_do":
            named = self.items if more < 2 else [*self.items[:3], f"{more} others"]
            return f"The test can stop: any of {', '.join(named[:-1])} and {named[-1]} will do."
        return f"Keep going: {leader} leads, but it is too early to be sure."


def verdict_of(
    items: Sequence[str], belief: Belief, design_effect: float = 1, payoffs: Payoffs | None = None
) -> Verdict | None:
    """None for a single item. The evidence is divided by the design effect of returning users."""
    if len(items) < 2:
        return None
    belief = _settled(belief, design_effect)
    rates = belief.mean()
    tolerances = TOLERANCE * np.minimum(rates, 1 - rates) * (payoffs.slopes if payoffs else 1)
    losses = expected_losses(belief, payoffs)
    leader = int(losses.argmin())
    loss, tolerance = float(losses[leader]), float(tolerances[leader])
    enough = [items[i] for i in np.argsort(losses, kind="stable") if losses[i] <= tolerance]
    if enough and rank_probabilities(belief, 1, payoffs)[0, leader] >= CERTAINTY:
        return Verdict("winner", enough[:1], loss, tolerance)
    if len(enough) > 1:
        return Verdict("any_will_do", enough, loss, tolerance)
    return Verdict("keep_going", [items[leader]], loss, tolerance)


def _settled(belief: Belief, design_effect: float) -> Belief:
    """Each item's likeliest answer to when it last changed.

    Any item may have changed a moment ago, so with all the answers a test would seldom end.
    """
    likeliest = np.arange(len(belief)), belief.weights.argmax(axis=1)
    return Belief.plain(
        belief.alpha[likeliest] / design_effect, belief.beta[likeliest] / design_effect
    )
