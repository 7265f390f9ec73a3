"""How likely each item is to hold each rank, and what choosing it is expected to cost.

These are integrals over the log-odds of the rate, on a grid that is refined wherever a cell could
hold a large error. That serves Beta(0.1, 0.1) and ten million trials alike, side by side.
"""

from collections.abc import Callable

import numpy as np

from stream.model.arrays import Floats, Mask
from stream.model.beta import cumulative, mean, variance

_CELL_ERROR = 3e-4  # as a share of the probability being found
_NEGLIGIBLE = 1e-5  # a probability below this gets no more precision
_FAR = 600  # log-odds beyond which a rate underflows
_MAX_ROUNDS = 40


def rank_probabilities(alpha: Floats, beta: Floats, ranks: int = 1) -> Floats:
    """[j, i] is the probability that exactly j items have a higher rate than item i."""

    def evaluate(grid: Floats) -> Floats:
        below = _below(alpha, beta, grid)
        return np.concatenate([below[np.newaxis], _others_above(below, ranks)])

    def integrate(values: Floats) -> Floats:
        heights = (values[1:, :, 1:] + values[1:, :, :-1]) / 2
        areas: Floats = (np.diff(values[0]) * heights).sum(axis=-1)
        return areas

    def coarse(_: Floats, values: Floats) -> Mask:
        # "At most j above" only rises, so its step across a cell bounds what happens within.
        bounds = np.diff(values[0]) * np.diff(values[1:].cumsum(axis=0))
        allowed = _CELL_ERROR * np.maximum(integrate(values), _NEGLIGIBLE)
        cells: Mask = (bounds > allowed[..., np.newaxis]).any(axis=(0, 1))
        return cells

    probabilities = integrate(_refine(alpha, beta, evaluate, coarse)[1])
    normalised: Floats = probabilities / probabilities.sum(axis=1, keepdims=True)
    return normalised


def expected_losses(alpha: Floats, beta: Floats) -> Floats:
    """By how much the best item's rate is expected to exceed each item's."""
    means = mean(alpha, beta)
    leader = int(means.argmax())
    spread = np.sqrt(variance(alpha, beta)[leader])

    def evaluate(grid: Floats) -> Floats:
        below = _below(alpha, beta, grid)
        return np.stack([below[leader], below.prod(axis=0)])

    def integrate(grid: Floats, values: Floats) -> float:
        return float(np.trapezoid(values[0] - values[1], _rate(grid)))

    def coarse(grid: Floats, values: Floats) -> Mask:
        bounds = np.diff(_rate(grid)) * np.diff(values).sum(axis=0)
        cells: Mask = bounds > _CELL_ERROR * (spread + integrate(grid, values))
        return cells

    losses: Floats = integrate(*_refine(alpha, beta, evaluate, coarse)) + means[leader] - means
    return losses


def _refine(
    alpha: Floats,
    beta: Floats,
    evaluate: Callable[[Floats], Floats],
    coarse: Callable[[Floats, Floats], Mask],
) -> tuple[Floats, Floats]:
    """A grid with no coarse cell, and the values on it, along their last axis."""
    reach = np.arcsinh(40 + 40 / min(alpha.min(), beta.min()))
    grid = np.sinh(np.linspace(-reach, reach, 33))
    values = evaluate(grid)
    for _ in range(_MAX_ROUNDS):
        if not (cells := coarse(grid, values)).any():
            break
        added = (grid[:-1][cells] + np.outer([1 / 3, 2 / 3], np.diff(grid)[cells])).ravel()
        order = np.argsort(grid := np.concatenate([grid, added]))
        grid, values = grid[order], np.concatenate([values, evaluate(added)], axis=-1)[..., order]
    return grid, values


def _rate(log_odds: Floats) -> Floats:
    rates: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return rates


def _below(alpha: Floats, beta: Floats, grid: Floats) -> Floats:
    """[i, g] is the probability that item i's log-odds are below grid[g]."""
    # Work from the nearer end, where rates keep their precision. Far out, a tail is a power law.
    left = grid <= 0
    near = np.where(left, alpha[:, np.newaxis], beta[:, np.newaxis])
    far = np.where(left, beta[:, np.newaxis], alpha[:, np.newaxis])
    within = np.minimum(np.abs(grid), _FAR)
    tail = cumulative(near, far, _rate(-within)) * np.exp(near * (within - np.abs(grid)))
    below: Floats = np.where(left, tail, 1 - tail)
    return below


def _others_above(below: Floats, ranks: int) -> Floats:
    """[j, i, g] is the probability that exactly j items other than i are above grid[g]."""
    before, after = _counts(below, ranks), _counts(below[::-1], ranks)[:, ::-1]
    return np.stack([(before[: j + 1] * after[j::-1]).sum(axis=0) for j in range(ranks)])


def _counts(below: Floats, ranks: int) -> Floats:
    """[j, i, g] is the probability that exactly j of the items before i are above grid[g]."""
    counts = np.zeros((ranks, *below.shape))
    counts[0, 0], counts[0, 1:] = 1, np.cumprod(below[:-1], axis=0)
    for i in range(1, len(below) if ranks > 1 else 0):
        counts[1:, i] = counts[1:, i - 1] * below[i - 1] + counts[:-1, i - 1] * (1 - below[i - 1])
    return counts
