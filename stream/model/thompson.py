"""Thompson sampling: draw a rate from each belief, and rank the items by their draws.

Draws are compared as log-odds. As rates, those of Beta(0.1, 0.1) round to exactly 1 once in
eighty, and the ties would all go to whichever item is listed first.
"""

from functools import partial
from hashlib import blake2b

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from stream.model.arrays import Floats, Ints
from stream.model.belief import Belief
from stream.model.beta import contenders, quantile
from stream.model.payoffs import Payoffs

_UNDERFLOWS = 0.05  # a gamma variate of a smaller shape can come out as zero

# As arrays, since NumPy takes longer to convert a Python integer than to use it on a few items.
_bits = partial(np.array, dtype=np.uint64)
_MIXING = (_bits(30), _bits(0xBF58476D1CE4E5B9)), (_bits(27), _bits(0x94D049BB133111EB))
_LAST_SHIFT, _SPARE_BITS = _bits(31), _bits(12)

Hashes = NDArray[np.uint64]


def sample(rng: Generator, belief: Belief, rounds: int) -> Floats:
    """Log-odds drawn from each item's belief, as [round, item]."""
    size = rounds, 2, len(belief)
    if belief.weights.shape[1] == 1:
        shapes = np.stack([belief.alpha[:, 0], belief.beta[:, 0]])
    else:
        shapes = np.stack(belief.shapes_at(rng.random((rounds, len(belief)))), axis=1)
    if shapes.min() >= _UNDERFLOWS:
        logs = np.log(rng.standard_gamma(shapes, size))
    else:
        logs = (
            np.log(rng.standard_gamma(shapes + 1, size)) - rng.standard_exponential(size) / shapes
        )
    return logs[:, 0] - logs[:, 1]


def rankings(
    rng: Generator,
    belief: Belief,
    rounds: int,
    k: int = 1,
    min_share: float = 0,
    payoffs: Payoffs | None = None,
) -> Ints:
    """For each round, the indexes of the top `k`. Uniform rounds give each item its share."""
    return ranked(rng, sample(rng, belief, rounds), k, min_share, payoffs)


def ranked(
    rng: Generator, draws: Floats, k: int, min_share: float, payoffs: Payoffs | None
) -> Ints:
    """As `rankings`, for rounds that `sample` has drawn. It may change them."""
    scores = payoffs.standings(draws) if payoffs else draws
    if min_share:
        rounds, items = scores.shape
        uniform = rng.random(rounds) < min_share * items
        scores[uniform] = rng.random((int(uniform.sum()), items))
    return _top(scores, k)


def stable_ranking(
    user: str,
    items: Hashes,
    belief: Belief,
    k: int = 1,
    min_share: float = 0,
    payoffs: Payoffs | None = None,
) -> Ints:
    """As one round, but each item's answer and rate are at quantiles that are fixed for this user.

    So a user's choice changes only when the beliefs have moved enough to change it, and over many
    users the shares are those of `rankings`.
    """
    seed = hashes([user])
    shares, answers = _uniform(items ^ seed)
    if min_share and _uniform(seed)[0] < min_share * len(belief):
        return _top(shares, k)
    alpha, beta = belief.shapes_at(answers)
    if payoffs:
        return _top(payoffs.standings(_log_odds_at(shares, alpha, beta)), k)
    rivals = contenders(alpha, beta, shares, k)
    return rivals[_top(_scores_at(shares[rivals], alpha[rivals], beta[rivals]), k)]


def item_hashes(items: list[str]) -> Hashes:
    """Two for each item, as `stable_ranking` takes them: for its rate, and for its answer."""
    own = hashes([f"item {item}" for item in items])
    return np.stack([own, ~own])


def with_min_share(probability: float, items: int, min_share: float) -> float:
    """An item's chance of a position, given its chance under plain Thompson sampling."""
    return min_share + (1 - min_share * items) * probability


def hashes(names: list[str]) -> Hashes:
    """The same in every process, unlike hash()."""
    digests = b"".join(blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "<u8")


def _scores_at(shares: Floats, alpha: Floats, beta: Floats) -> Floats:
    """The rates at these quantiles, or their log-odds if rates are too near 1 to tell apart."""
    rates = quantile(alpha, beta, shares)
    return rates if rates.max() <= 1 - 1e-9 else _log_odds_at(shares, alpha, beta)


def _log_odds_at(shares: Floats, alpha: Floats, beta: Floats) -> Floats:
    rates, rests = quantile(alpha, beta, shares), quantile(beta, alpha, 1 - shares)
    log_odds: Floats = np.log(np.maximum(rates, 1e-300)) - np.log(np.maximum(rests, 1e-300))
    return log_odds


def _uniform(bits: Hashes) -> Floats:
    """SplitMix64's finaliser, then the top 52 bits as a number strictly between 0 and 1."""
    for shift, factor in _MIXING:
        bits = (bits ^ bits >> shift) * factor
    shares: Floats = (((bits ^ bits >> _LAST_SHIFT) >> _SPARE_BITS) + 0.5) * 2.0**-52
    return shares


def _top(scores: Floats, k: int) -> Ints:
    """Along the last axis."""
    best: Ints = scores.argmax(-1, keepdims=True) if k == 1 else np.argsort(-scores)[..., :k]
    return best
