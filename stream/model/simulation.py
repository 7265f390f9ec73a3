"""A closed loop of the model and the policy, against items whose true rates are known."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.random import Generator

from stream.model import thompson
from stream.model.arrays import Floats, Ints
from stream.model.decay import decayed, fold, remaining
from stream.model.parameters import DAY_S, Model, Prior
from stream.model.pooling import Moments, fit, moments_of


class World(Struct, frozen=True):
    items: int = 10
    rates: Prior = (4.0, 76.0)  # true rates are drawn from this Beta distribution
    steps: int = 200_000
    days: float = 20  # over which the steps are spread
    delay: int = 100  # rewards reach the model once in this many steps
    shuffles: int = 0  # how many times the rates change hands among the items
    replacement: float = 0  # the chance, each step, that a new item takes a random one's place


def regret(
    model: Model, world: World, *, pooled: bool, runs: int, seed: int
) -> Iterator[tuple[int, Floats]]:
    """After each delivery of rewards: the steps so far, and the reward that each run has missed.

    The world has a generator of its own, so that with one seed all models face the same items.
    """
    nature, chance = np.random.default_rng(seed).spawn(2)
    rates = nature.beta(*world.rates, (runs, world.items))
    beliefs = _Beliefs(model, runs, world.items)
    missed, step_ms = np.zeros(runs), world.days * DAY_S * 1000 / world.steps
    first_item, era = np.arange(runs) * world.items, 0

    for start in range(0, world.steps, world.delay):
        steps = np.arange(start, min(start + world.delay, world.steps))
        if era < (era := start * (world.shuffles + 1) // world.steps):
            rates = nature.permuted(rates, axis=1)
        for run, item in _replacements(nature, world, runs, len(steps)):
            rates[run, item] = nature.beta(*world.rates)
            beliefs.replace(run, item, pooled)

        alpha, beta = np.maximum(beliefs.shapes, model.floor)
        chosen = first_item + thompson.sample(chance, alpha, beta, len(steps)).argmax(axis=-1)
        expected = rates.ravel()[chosen]
        missed = missed + (rates.max(axis=1) - expected).sum(axis=0)
        rewards = (chance.random(expected.shape) < expected).astype(np.float64)
        beliefs.learn(chosen.ravel(), np.repeat(steps * step_ms, runs), rewards.ravel())
        yield int(steps[-1]) + 1, missed


def _replacements(rng: Generator, world: World, runs: int, steps: int) -> list[tuple[int, int]]:
    count = rng.binomial(runs * steps, world.replacement)
    return [(int(rng.integers(runs)), int(rng.integers(world.items))) for _ in range(count)]


class _Beliefs:
    """What Redis would hold for every item of every run, decayed to the last reward."""

    def __init__(self, model: Model, runs: int, items: int) -> None:
        self._model = model
        self._priors = np.ones((2, runs, items)) * np.reshape(model.prior, (2, 1, 1))
        self.shapes = self._priors.copy()
        self._totals = np.zeros((2, runs, items))  # trials and successes
        self._departed = np.zeros((runs, len(Moments._fields)))  # still members of the cluster
        self._now_ms = 0.0

    def learn(self, items: Ints, ts_ms: Floats, rewards: Floats) -> None:
        shape, now_ms = self.shapes.shape, float(ts_ms[-1])
        new = fold(self._model, items, shape[1] * shape[2], ts_ms, np.ones(len(items)), rewards)
        # A prior starts to decay with its item's first event.
        since_ms = np.where(self._totals[0] > 0, self._now_ms, new.since_ms.reshape(shape[1:]))
        kept = remaining(self._model, np.minimum(now_ms - new.ts_ms, now_ms))
        self.shapes = decayed(
            self._model, self.shapes, self._priors, np.maximum(now_ms - since_ms, 0)
        )
        self.shapes += np.reshape([new.hits * kept, new.misses * kept], shape)
        self._totals += np.reshape([new.trials, new.successes], shape)
        self._now_ms = now_ms

    def replace(self, run: int, item: int, pooled: bool) -> None:
        prior = None
        if pooled:
            size = self.shapes.shape[2]
            leaving = (np.arange(size) == item).astype(np.int64)
            staying, left = moments_of(self._model, leaving, 2, *self._totals[:, run])
            self._departed[run] += left
            prior = fit(self._model, Moments(*(self._departed[run] + staying)))
        self.shapes[:, run, item] = self._priors[:, run, item] = prior or self._model.prior
        self._totals[:, run, item] = 0
