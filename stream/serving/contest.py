"""One set of candidates at one moment, with all that repeated choices among them can share."""

from collections.abc import Sequence
from functools import cached_property

from numpy.random import Generator

from stream.errors import InputError
from stream.model import thompson
from stream.model.arrays import Floats
from stream.model.ranking import rank_probabilities
from stream.serving.source import Id

# Where probabilities are asked for. The integral's memory grows with candidates times k squared.
MAX_RANKS, MAX_RANK_CELLS = 20, 5000
_BATCH_DRAWS = 8192


class Contest:
    def __init__(
        self, context: str, items: Sequence[Id], alpha: Floats, beta: Floats, read_s: float
    ) -> None:
        self.context = context
        self.items = items
        self.read_s = read_s
        self._alpha, self._beta = alpha, beta
        self._drawn: dict[tuple[int, float], list[list[int]]] = {}
        self._rounds = 1
        self._ranks: dict[int, Floats] = {}

    def draw(self, rng: Generator, k: int, min_share: float) -> list[int]:
        """A call into NumPy costs more than its draws, so they are made in growing batches."""
        try:
            return self._drawn[k, min_share].pop()
        except (KeyError, IndexError):
            self._check(k, min_share)
            batch = thompson.rankings(rng, self._alpha, self._beta, self._rounds, k, min_share)
            self._rounds = min(4 * self._rounds, _BATCH_DRAWS // len(self.items) + 1)
            drawn: list[list[int]] = batch.tolist()
            self._drawn[k, min_share] = drawn[1:]
            return drawn[0]

    def draw_for(self, user: str, k: int, min_share: float) -> list[int]:
        self._check(k, min_share)
        key = f"{len(self.context)}:{self.context}{user}"
        ranking = thompson.stable_ranking(key, self._hashes, self._alpha, self._beta, k, min_share)
        return list(map(int, ranking))

    def probabilities(self, ranking: list[int], min_share: float) -> list[float]:
        """For each position, the probability that it went to the item that got it."""
        k, size = len(ranking), len(self.items)
        if k > MAX_RANKS or k * size > MAX_RANK_CELLS:
            limits = f"at most {MAX_RANKS}, and k times the items at most {MAX_RANK_CELLS:,}"
            raise InputError(f"probability needs k to be {limits}")
        if k not in self._ranks:
            self._ranks[k] = rank_probabilities(self._alpha, self._beta, k)
        plain = (float(self._ranks[k][position, place]) for position, place in enumerate(ranking))
        return [thompson.with_min_share(chance, size, min_share) for chance in plain]

    @cached_property
    def _hashes(self) -> thompson.Hashes:
        return thompson.hashes([f"item {item}" for item in self.items])

    def _check(self, k: int, min_share: float) -> None:
        if not isinstance(k, int) or k < 1:
            raise InputError(f"k must be a whole number from 1, not {k!r}")
        if not 0 <= min_share * len(self.items) <= 1 + 1e-9:
            raise InputError(f"min_share must be from 0 to 1/{len(self.items)}, not {min_share!r}")
