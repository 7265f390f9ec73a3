"""Summaries of Beta distributions, a column at a time.

SciPy is imported where it is needed: it takes a third of a second, and choosing does without it.
"""

from statistics import NormalDist

import numpy as np

from stream.errors import InputError
from stream.model.arrays import Floats, Ints
from stream.model.parameters import Prior

LEVEL = 0.95

_LARGE_SHAPE = 300  # from which the approximation is within 0.00002 of the exact probability
_FEW = 50  # quantiles, which take less time than ruling any out would
_FAR = 600  # log-odds beyond which a rate underflows
_EMPTY_TAIL = 30  # minus the log of a probability that counts as none


def mean(alpha: Floats, beta: Floats) -> Floats:
    return alpha / (alpha + beta)


def variance(alpha: Floats, beta: Floats) -> Floats:
    total = alpha + beta
    return alpha * beta / (total * total * (total + 1))


def quantile(alpha: Floats, beta: Floats, share: Floats | float) -> Floats:
    from scipy.special import betaincinv

    return np.asarray(betaincinv(alpha, beta, share))


def cumulative(alpha: Floats, beta: Floats, rate: Floats) -> Floats:
    """The probability that the rate is below a value. The three arrays have one shape.

    The exact function slows down as the shapes grow, just as Paulson's approximation gets good.
    """
    from scipy.special import betainc, ndtr

    shares = np.empty(rate.shape)
    large = (np.minimum(alpha, beta) >= _LARGE_SHAPE) & (rate < 1)
    shares[~large] = betainc(alpha[~large], beta[~large], rate[~large])
    a, b, x = alpha[large], beta[large], rate[large]
    root, of_a, of_b = np.cbrt(x / (1 - x) * b / a), 1 / (9 * a), 1 / (9 * b)
    shares[large] = ndtr((root * (1 - of_b) - (1 - of_a)) / np.sqrt(of_a + root * root * of_b))
    return shares


def contenders(alpha: Floats, beta: Floats, shares: Floats, count: int) -> Ints:
    """The indexes among which the `count` highest of these quantiles are, in rising order.

    A quantile takes seven times as long as a probability. So a few likely ones set a bar, and
    the probability of being below that bar rules most of the others out.
    """
    from scipy.special import ndtri

    if len(alpha) <= count + _FEW:
        return np.arange(len(alpha))
    guesses = mean(alpha, beta) + np.sqrt(variance(alpha, beta)) * ndtri(shares)
    likely = np.argpartition(-guesses, count + 2)[: count + 3]
    bar = np.sort(quantile(alpha[likely], beta[likely], shares[likely]))[-count] * (1 - 1e-9)
    return np.flatnonzero(cumulative(alpha, beta, np.full(len(alpha), bar)) <= shares + 1e-4)


def rate_of(log_odds: Floats) -> Floats:
    rates: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return rates


def below(alpha: Floats, beta: Floats, log_odds: Floats) -> Floats:
    """The probability that the rate's log-odds are below a value. The arguments broadcast."""
    # The exact function is slow, so skip it where Chernoff's bound shows that a tail is empty.
    peak = -alpha * np.log1p(beta / alpha) - beta * np.log1p(alpha / beta)
    fall = peak + alpha * np.logaddexp(0, -log_odds) + beta * np.logaddexp(0, log_odds)
    shares: Floats = (log_odds > np.log(alpha / beta)).astype(np.float64)
    inside = fall < _EMPTY_TAIL
    a, b, x = (np.broadcast_to(v, inside.shape)[inside] for v in (alpha, beta, log_odds))

    # Work from the nearer end, where rates keep their precision. Far out, a tail is a power law.
    left = x <= 0
    near, far, within = np.where(left, a, b), np.where(left, b, a), np.minimum(np.abs(x), _FAR)
    tail = cumulative(near, far, 1 / (1 + np.exp(within))) * np.exp(near * (within - np.abs(x)))
    shares[inside] = np.where(left, tail, 1 - tail)
    return shares


def credible_interval(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
    """The exact equal-tailed interval."""
    tail = (1 - LEVEL) / 2
    return quantile(alpha, beta, tail), quantile(alpha, beta, 1 - tail)


def wilson_interval(alpha: Floats, beta: Floats) -> tuple[Floats, Floats]:
    """Wilson's score interval, reading the posterior as alpha successes in alpha + beta trials."""
    z = NormalDist().inv_cdf((1 + LEVEL) / 2)
    total = alpha + beta
    centre = (alpha + z * z / 2) / (total + z * z)
    reach = z * np.sqrt(alpha * beta / total + z * z / 4) / (total + z * z)
    return centre - reach, centre + reach


def prior_from_interval(low: float, high: float) -> Prior:
    """The Beta distribution whose 95% credible interval is [low, high]."""
    from scipy.optimize import fsolve
    from scipy.special import logit

    def miss(logs: Floats) -> Floats:
        alpha, beta = np.exp(logs)
        return np.asarray(logit(credible_interval(alpha, beta)) - logit([low, high]))

    middle = (low + high) / 2
    strength = max(middle * (1 - middle) / max(((high - low) / 4) ** 2, 1e-300) - 1, 1)
    logs = fsolve(miss, np.log([middle * strength, (1 - middle) * strength]), full_output=True)[0]
    if not np.abs(miss(logs)).max() < 1e-6:
        raise InputError(f"no Beta distribution has the 95% interval [{low}, {high}]")
    # Rounded, so that replicas with different SciPy versions agree on the model.
    alpha, beta = (float(f"{shape:.7g}") for shape in np.exp(logs))
    return alpha, beta
