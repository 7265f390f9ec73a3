"""How likely each item is to hold each rank, and what choosing it is expected to cost.

These are integrals over the log-odds of the rate, on a grid that is refined wherever a cell could
hold a large error. That serves Beta(0.1, 0.1) and ten million trials alike, side by side. With
payoffs, the place of the rate is taken by the payoff as a share of the span of all payoffs.
"""

from collections.abc import Callable

import numpy as np

from stream.model.arrays import Floats
from stream.model.belief import Belief
from stream.model.beta import rate_of
from stream.model.payoffs import Payoffs

_CELL_ERROR = 2e-3  # a bound, as a share of the probability being found; the error is far less
_NEGLIGIBLE = 1e-5  # a probability below this gets no more precision
_MAX_ROUNDS = 40
_SPLITS = 4  # of a coarse cell
_BLOCK = 200_000  # values in an array at one time, which bounds the memory


def rank_probabilities(belief: Belief, ranks: int = 1, payoffs: Payoffs | None = None) -> Floats:
    """[j, i] is the probability that exactly j items have a higher rate, or payoff, than item i."""

    def evaluate(grid: Floats) -> tuple[Floats, Floats]:
        shares = belief.below(payoffs.log_odds_for(grid) if payoffs else grid)
        return shares[:, np.newaxis], _others_above(shares, ranks).cumsum(axis=1)

    def tolerance(low: Floats, high: Floats) -> Floats:
        least = np.concatenate([low[:1], low[1:] - high[:-1]])
        return np.asarray(_CELL_ERROR * np.maximum(least, _NEGLIGIBLE))

    size = max(len(belief) * ranks, belief.answers)
    at_most = _integrate(evaluate, tolerance, _first_grid(belief), size)
    probabilities = np.maximum(np.diff(at_most, axis=0, prepend=0), 0)
    normalised: Floats = probabilities / probabilities.sum(axis=1, keepdims=True)
    return normalised


def expected_losses(belief: Belief, payoffs: Payoffs | None = None) -> Floats:
    """By how much the best item's rate, or payoff, is expected to exceed each item's."""
    means, spreads, span = belief.mean(), np.sqrt(belief.variance()), 1.0
    if payoffs:
        means, spreads, span = payoffs.at(means), payoffs.slopes * spreads, payoffs.span
    leader = int(means.argmax())
    spread = spreads[leader] / span

    def evaluate(grid: Floats) -> tuple[Floats, Floats]:
        shares = belief.below(payoffs.log_odds_for(grid) if payoffs else grid)
        heights = np.stack([shares[:, leader], shares.prod(axis=1)], axis=1)
        return rate_of(grid)[:, np.newaxis, np.newaxis], heights[..., np.newaxis]

    def tolerance(low: Floats, high: Floats) -> Floats:
        return np.asarray(_CELL_ERROR / 2 * (spread + np.maximum(low[:1] - high[1:], 0)))

    of_leader, of_best = _integrate(evaluate, tolerance, _first_grid(belief), belief.answers)
    losses: Floats = span * np.maximum(of_leader - of_best, 0) + means[leader] - means
    return losses


def _first_grid(belief: Belief) -> Floats:
    reach = np.arcsinh(40 + 40 / min(belief.alpha.min(), belief.beta.min()))
    return np.sinh(np.linspace(-reach, reach, 33))


def _integrate(
    evaluate: Callable[[Floats], tuple[Floats, Floats]],
    tolerance: Callable[[Floats, Floats], Floats],
    grid: Floats,
    size: int,
) -> Floats:
    """The integrals of some heights with respect to some masses, by the trapezoid rule.

    `evaluate` gives both, with the grid as the first of three axes and `size` values at a point.
    Both only rise, so their steps across a cell bound its error. `tolerance` gives the error that
    a cell may have, from bounds on the integrals. A cell that is fine enough is added and dropped.
    """
    starts, ends = grid[:-1], grid[1:]
    step = max(_BLOCK // size, _SPLITS)
    settled, allowed = np.zeros((2, 1, 1)), np.zeros((1, 1))
    for _ in range(_MAX_ROUNDS):
        bounds, coarse = settled, np.zeros(len(starts), np.bool_)
        for first in range(0, len(starts), step):
            block = slice(first, first + step)
            areas = _areas(evaluate, starts[block], ends[block])
            coarse[block] = (areas[1] - areas[0] > allowed).any(axis=(1, 2))
            bounds = bounds + areas.sum(axis=1)
            settled = settled + areas[:, ~coarse[block]].sum(axis=1)
        if not coarse.any():
            break
        allowed = tolerance(*bounds)
        edges = np.linspace(starts[coarse], ends[coarse], _SPLITS + 1, axis=1)
        starts, ends = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    integrals: Floats = bounds.mean(axis=0)
    return integrals


def _areas(
    evaluate: Callable[[Floats], tuple[Floats, Floats]], starts: Floats, ends: Floats
) -> Floats:
    """The least and the most that each cell can add to the integrals."""
    grid = np.union1d(starts, ends)
    masses, heights = evaluate(grid)
    edges = grid.searchsorted([starts, ends])
    areas: Floats = heights[edges] * (masses[edges[1]] - masses[edges[0]])
    return areas


def _others_above(shares: Floats, ranks: int) -> Floats:
    """[g, j, i] is the probability that exactly j items other than i are above the point g."""
    before, after = _counts(shares, ranks), _counts(shares[:, ::-1], ranks)[..., ::-1]
    exactly = [(before[: j + 1] * after[j::-1]).sum(axis=0) for j in range(ranks)]
    return np.stack(exactly, axis=1)


def _counts(shares: Floats, ranks: int) -> Floats:
    """[j, g, i] is the probability that exactly j of the items before i are above the point g."""
    counts = np.zeros((ranks, *shares.shape))
    counts[0, :, 0], counts[0, :, 1:] = 1, np.cumprod(shares[:, :-1], axis=1)
    if ranks > 1:
        # Each is the chance that none is above, times a sum over the products of j items' odds.
        logs = np.log(np.maximum(shares[:, :-1], 1e-30))
        odds, none = np.log(np.maximum(1 - shares[:, :-1], 1e-30)) - logs, logs.cumsum(axis=1)
        products = np.zeros(shares.shape)
        for j in range(1, ranks):
            products[:, 1:] = np.logaddexp.accumulate(products[:, :-1] + odds, axis=1)
            products[:, 0] = -np.inf
            counts[j, :, 1:] = np.exp(products[:, 1:] + none)
    return counts
