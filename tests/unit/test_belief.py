"""Summaries, draws and probabilities of a mixture, against draws made one answer at a time."""

import numpy as np
import pytest
from scipy import stats

from stream.model import beta, thompson
from stream.model.belief import Belief
from stream.model.ranking import expected_losses, rank_probabilities

# Each item's answers, as weight, alpha and beta. The second is surely worse unless it has changed.
ITEMS = [
    [(0.9, 50_000, 950_000), (0, 1, 1), (0.1, 2, 60)],
    [(0.97, 4000, 96_000), (0.03, 3, 20), (0, 1, 1)],
    [(0, 1, 1), (0.5, 45, 900), (0.5, 0.1, 5)],
    [(1, 500, 9500), (0, 1, 1), (0, 1, 1)],
]
BELIEF = Belief(*np.array(ITEMS).transpose(2, 0, 1), *np.full((2, 4), np.nan))


@pytest.fixture(scope="module")
def rates():
    rng, columns = np.random.default_rng(0), []
    for answers in ITEMS:
        parts = [rng.beta(a, b, round(weight * 400_000)) for weight, a, b in answers]
        columns.append(rng.permutation(np.concatenate(parts)))
    return np.stack(columns, axis=1)


def shares(rankings):
    return np.array([np.bincount(column, minlength=4) / len(column) for column in rankings.T])


def test_mean_and_variance_are_those_of_the_mixture(rates):
    assert BELIEF.mean() == pytest.approx(rates.mean(axis=0), rel=0.01)
    assert BELIEF.variance() == pytest.approx(rates.var(axis=0), rel=0.03)


def test_the_interval_leaves_a_fortieth_on_each_side():
    for answers, ends in zip(ITEMS, np.transpose(BELIEF.interval()), strict=True):
        below = sum(weight * stats.beta.cdf(ends, a, b) for weight, a, b in answers)
        assert below == pytest.approx([0.025, 0.975], abs=5e-5)


@pytest.mark.parametrize("shapes", [(299, 299), (300, 300), (300, 1e7), (1e7, 300), (1e8, 1e9)])
def test_the_quick_cumulative_probability_agrees_with_scipy(shapes):
    wanted = np.linspace(0, 1, 201)
    given = np.broadcast_arrays(*map(float, shapes), stats.beta.ppf(wanted, *shapes))
    assert beta.cumulative(*given) == pytest.approx(wanted, abs=2e-5)


def test_probabilities_and_losses_are_true_for_the_mixture(rates):
    wanted = shares(np.argsort(-rates, axis=1)[:, :3])
    assert rank_probabilities(BELIEF, 3) == pytest.approx(wanted, abs=3e-3)
    losses = (rates.max(axis=1, keepdims=True) - rates).mean(axis=0)
    assert expected_losses(BELIEF) == pytest.approx(losses, rel=0.01)


def test_draws_have_the_shares_of_the_mixture(rates):
    drawn = thompson.rankings(np.random.default_rng(1), BELIEF, 200_000, k=2)
    assert shares(drawn) == pytest.approx(shares(np.argsort(-rates, axis=1)[:, :2]), abs=4e-3)


def test_users_have_the_shares_of_the_mixture_and_keep_their_item_as_it_drifts(rates):
    items, users = thompson.item_hashes(list("abcd")), list(map(str, range(5000)))
    drifted = Belief(BELIEF.weights, BELIEF.alpha * 1.01, BELIEF.beta * 1.01, *np.zeros((2, 4)))
    before, after = (
        np.array([thompson.stable_ranking(user, items, belief) for user in users])
        for belief in (BELIEF, drifted)
    )
    assert shares(before) == pytest.approx(shares(rates.argmax(axis=1)[:, None]), abs=0.02)
    assert (before == after).mean() > 0.99


def test_beliefs_of_different_widths_join():
    joined = Belief.join([Belief.plain(np.array([1.0]), np.array([3.0])), BELIEF.take([3, 0])])
    assert joined.mean() == pytest.approx([0.25, 0.05, 0.9 * 0.05 + 0.1 * 2 / 62])
