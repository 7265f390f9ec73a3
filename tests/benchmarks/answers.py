"""How often the lift's interval and the verdict are right. It needs no server, and runs alone."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream.model import thompson
from stream.model.belief import Belief
from stream.model.decay import remaining
from stream.model.experiment import GROUPS, Group
from stream.model.history import Buckets, History
from stream.model.inference import believe
from stream.model.lift import design_effect_of, lift_of
from stream.model.parameters import DAY_S, Model
from stream.model.record import Record
from stream.model.segments import GROUP, Cells, Segment
from stream.model.verdict import verdict_of
from stream.simulation.feedback import NO_ROWS, joined

SEED = 1000  # the rule's constants were chosen on seeds under 10
USERS, HOLDOUT, LOOKS, TRIALS_OF_LOOK = 5000, 0.05, 20, 25_000
SEGMENTS = [Segment(((GROUP, Group(arm, n).name),)) for arm in (0, 1) for n in range(GROUPS)]
NO_HOLDOUT = [Segment(((GROUP, Group(None, n).name),)) for n in range(GROUPS)]


class Users(NamedTuple):
    visits: np.ndarray  # each one's share of the trials
    keenness: np.ndarray  # what each one's rate is multiplied by, which is 1 on average
    groups: np.ndarray  # indexes into SEGMENTS

    @classmethod
    def drawn(cls, rng, skew):
        """With a `skew`, visits are log-normal with that sigma, and users differ in keenness."""
        visits = rng.lognormal(0, skew, USERS)
        keenness = rng.exponential(1, USERS) if skew else np.ones(USERS)
        groups = rng.integers(GROUPS, size=USERS) + GROUPS * (rng.random(USERS) < HOLDOUT)
        return cls(visits / visits.sum(), keenness, groups)

    def play(self, rng, count, rates):
        trials = rng.poisson(count * self.visits)
        return trials, rng.binomial(trials, np.minimum(rates * self.keenness, 1))

    def lift(self, trials, successes, fractions=0.0):
        record = Record(trials=trials.sum(), successes=successes.sum(), fractions=fractions)
        return lift_of(Model(), [record], self._cells(trials, successes, SEGMENTS))

    def design_effect(self, trials, successes, has_holdout):
        cells = self._cells(trials, successes, SEGMENTS if has_holdout else NO_HOLDOUT * 2)
        return design_effect_of(Model(), [Record()], cells)

    def _cells(self, trials, successes, segments):
        sums = (np.bincount(self.groups, counts, 2 * GROUPS) for counts in (trials, successes))
        return Cells(np.zeros(2 * GROUPS, int), segments, *sums)


def steady(rng, count=100_000, skew=0, money=False):
    """A lift, and the true difference, where the policy's rate is 5.5% and the holdout's 5%."""
    users = Users.drawn(rng, skew)
    trials, successes = users.play(rng, count, np.where(users.groups < GROUPS, 0.055, 0.05))
    if not money:
        return users.lift(trials, successes), 0.005
    orders = np.minimum(rng.lognormal(np.log(0.04) - 0.5, 1, successes.sum()), 1)
    spent = np.bincount(np.repeat(np.arange(USERS), successes), orders, USERS)
    return users.lift(trials, spent, (orders * (1 - orders)).sum()), 0.005 * 0.04


def learning(rng, kept=1.0, rates=(0.04, 0.05, 0.06)):
    """Likewise for Thompson sampling against the middle item, with `kept` left after each day."""
    shapes, cells, earned = np.ones((2, 3)), np.zeros((2, 2, GROUPS)), 0
    for _ in range(LOOKS):
        shares = _shares(rng, Belief.plain(*shapes))
        trials = rng.poisson(250 * np.outer([1 - HOLDOUT, HOLDOUT], np.ones(GROUPS)))
        shown = rng.multinomial(trials, [[shares], [[0, 1, 0]]])
        won = rng.binomial(shown, rates)
        shapes = shapes * kept + [won.sum(axis=(0, 1)), (shown - won).sum(axis=(0, 1))]
        cells = cells * kept + [trials, won.sum(axis=2)]
        earned = earned * kept + shown[0].sum(axis=0) @ rates
    groups = Cells(np.zeros(2 * GROUPS, int), SEGMENTS, *cells.reshape(2, -1))
    return lift_of(Model(), [Record()], groups), earned / cells[0, 0].sum() - rates[1]


def coverage(world, runs, seed=SEED, **settings):
    rng = np.random.default_rng(seed)
    found = [world(rng, **settings) for _ in range(runs)]
    return np.mean([lift.lower <= truth <= lift.upper for lift, truth in found])


def first_verdict(rng, rates, sampling=False, skew=0, has_holdout=True):
    """Look once a day, with the belief that `compare` has, and stop as soon as that is allowed."""
    size, model, users = len(rates), Model(), Users.drawn(rng, skew)
    totals, rows, shapes = np.zeros((2, USERS)), NO_ROWS, np.ones((2, size))
    belief, seats = Belief.plain(*shapes), rng.random(USERS)
    for day in range(1, LOOKS + 1):
        shares = _shares(rng, belief) if sampling else np.full(size, 1 / size)
        items = shares.cumsum()[:-1].searchsorted(seats)
        played = users.play(rng, TRIALS_OF_LOOK, np.take(rates, items))
        trials, successes = (np.bincount(items, counts, size) for counts in played)
        kept = remaining(model, DAY_S * 1000)
        totals = totals * kept + played
        shapes = shapes * kept + np.array([successes, trials - successes])
        rows = joined(rows, Buckets(np.arange(size), np.full(size, day * DAY_S), trials, successes))
        history, now_ms = History(rows, NO_ROWS, NO_ROWS, NO_ROWS), (day * DAY_S + 1) * 1000
        contexts = np.zeros(size, int)
        belief = believe(model, shapes, np.ones((2, size)), history, contexts, now_ms, now_ms)
        effect = users.design_effect(*totals, has_holdout) if skew else 1
        verdict = verdict_of([str(item) for item in range(size)], belief, effect)
        if verdict.outcome != "keep_going":
            break
    return verdict


def _shares(rng, belief):
    return np.bincount(thompson.rankings(rng, belief, 1000)[:, 0], minlength=len(belief)) / 1000


INTERVALS = {
    "Independent trials": (steady, {}),
    "Only 2,000 trials": (steady, {"count": 2000}),
    "Returning users": (steady, {"skew": 1}),
    "Heavy returning users": (steady, {"skew": 2}),
    "Money": (steady, {"money": True}),
    "Money, returning users": (steady, {"money": True, "skew": 1}),
    "Thompson sampling": (learning, {}),
    "Thompson sampling, with decay": (learning, {"kept": 0.8}),
}
TESTS = {
    "A/A, even split": {"rates": [0.05] * 2},
    "A/A, Thompson sampling": {"rates": [0.05] * 2, "sampling": True},
    "Five alike, Thompson sampling": {"rates": [0.05] * 5, "sampling": True},
    "A/A, returning users, a holdout": {"rates": [0.05] * 2, "skew": 1},
    "A/A, returning users, no holdout": {"rates": [0.05] * 2, "skew": 1, "has_holdout": False},
    "5% and 5.5%, even split": {"rates": [0.05, 0.055]},
    "5% and 5.5%, Thompson sampling": {"rates": [0.05, 0.055], "sampling": True},
    "6% among nineteen at 4%, Thompson sampling": {"rates": [0.06] + [0.04] * 19, "sampling": True},
}


def intervals(runs=2000, seed=SEED):
    for name, (world, settings) in INTERVALS.items():
        print(f"| {name} | {coverage(world, runs, seed, **settings):.1%} |")


def verdicts(runs=200, seed=SEED):
    for name, settings in TESTS.items():
        rng = np.random.default_rng(seed)
        found = Counter(first_verdict(rng, **settings).outcome for _ in range(runs))
        shares = (found[outcome] / runs for outcome in ("winner", "any_will_do", "keep_going"))
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    intervals()
    verdicts()
