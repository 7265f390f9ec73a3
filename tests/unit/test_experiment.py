"""Who is held out, the lift's interval, and the verdict."""

from collections import Counter

import numpy as np
import pytest

from stream.errors import InputError
from stream.model.belief import Belief
from stream.model.experiment import GROUPS, Holdout, check_holdout, group_of
from stream.model.lift import lift_of
from stream.model.parameters import Model
from stream.model.payoffs import Payoffs
from stream.model.record import Record
from stream.model.segments import Cells
from stream.model.verdict import verdict_of
from tests.benchmarks import answers

ITEMS, USERS = ["a", "b", "c", "d"], [str(number) for number in range(8000)]


def lift(policy, holdout, model=Model()):  # noqa: B008
    """From each group's trials and successes, or one pair for all of an arm's groups."""
    counts = np.concatenate([np.broadcast_to(arm, (GROUPS, 2)) for arm in (policy, holdout)])
    return lift_of(model, [Record()], Cells(np.zeros(2 * GROUPS, int), answers.SEGMENTS, *counts.T))


def verdict(*counts, design_effect=1, payoffs=None):
    successes, trials = np.array(counts, float).T
    return verdict_of(
        ITEMS[: len(counts)], Belief.plain(successes, trials - successes), design_effect, payoffs
    )


def held_out(share, context):
    return {user for user in USERS if group_of(context, user, share).is_holdout}


def test_holdout_has_its_share_keeps_its_users_as_it_grows_and_differs_by_context():
    small = held_out(0.1, "home")
    assert len(small) == pytest.approx(800, abs=80)
    assert small < held_out(0.2, "home")
    assert len(small & held_out(0.1, "cart")) == pytest.approx(80, abs=30)


def test_users_are_spread_evenly_over_the_groups():
    sizes = Counter(group_of("", user, 0.5) for user in USERS)
    assert list(sizes.values()) == pytest.approx([200] * 2 * GROUPS, abs=50)


@pytest.mark.parametrize("control", [None, "c"])
def test_probabilities_are_the_shares_of_users_who_get_each_item_in_each_place(control):
    holdout, usual = Holdout.among(ITEMS, 0.5, control), [0, 1]
    rankings = [
        holdout.ranking(user, 2) if group_of("", user, holdout.share).is_holdout else usual
        for user in USERS
    ]
    for ranking in [0, 1], [2, 3], [1, 2]:
        shares = np.equal(rankings, ranking).mean(axis=0)
        stated = holdout.probabilities(ranking, np.equal(usual, ranking))
        assert stated == pytest.approx(shares, abs=0.015)


def test_there_is_no_holdout_while_the_control_is_no_candidate():
    assert Holdout.among(ITEMS, 0.1, "retired") is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((5, "u", None, None), "below 1, not 5"),
        ((float("nan"), "u", None, None), "not nan"),
        (("0.1", "u", None, None), "not '0.1'"),
        ((0.1, None, None, None), "needs a user"),
        ((0, "u", "a", None), "control needs a holdout"),
        ((0.1, "u", "z", ITEMS), "'z' is not one of the items"),
    ],
)
def test_bad_holdout_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        check_holdout(*arguments)


def test_groups_that_are_all_alike_still_get_the_binomial_interval():
    found = lift([10_000, 600], [1000, 50])
    reach = 2.093 * np.sqrt(0.06 * 0.94 / 200_000 + 0.05 * 0.95 / 20_000)
    assert (found.difference, found.relative) == pytest.approx((0.01, 0.2))
    assert (found.lower, found.upper) == pytest.approx((0.01 - reach, 0.01 + reach), abs=1e-4)
    assert str(found) == "The lift over the holdout is +20.0% (95%: +12.2% to +28.3%)."


def test_difference_and_ratio_agree_on_whether_there_is_a_lift():
    found = [lift([1000, won], [100, 5]) for won in np.linspace(50, 70, 41)]
    assert {(one.lower > 0, one.relative_lower > 0) for one in found} == {(0, 0), (1, 1)}


def test_lift_is_in_the_units_of_the_rewards():
    found = lift([1000, 300], [1000, 100], Model(reward_range=(-20, 80)))
    assert (found.policy.value, found.holdout.value) == pytest.approx((10, -10))
    assert (found.difference, found.relative) == (pytest.approx(20), None)


def test_holdout_without_a_success_has_an_interval_and_one_without_users_has_no_lift():
    found = lift([100, 5], [1, 0])
    assert (found.lower < 0 < found.upper, found.relative) == (True, None)
    assert lift([100, 5], [0, 0]) is None


@pytest.mark.parametrize("name", ["Heavy returning users", "Money", "Thompson sampling"])
def test_interval_covers_the_true_lift(name):
    world, settings = answers.INTERVALS[name]
    assert 0.9 <= answers.coverage(world, 150, **settings) < 1


@pytest.mark.parametrize(
    ("counts", "outcome", "items"),
    [
        ([(50, 1000), (120, 1000)], "winner", ["b"]),
        ([(50, 1000), (70, 1000)], "keep_going", ["b"]),
        ([(50_000, 1e6), (50_050, 1e6), (10, 1000)], "any_will_do", ["b", "a"]),
        ([(9900, 10_000), (9905, 10_000)], "keep_going", ["b"]),  # its failures are what differs
        ([(1, 2), (1, 2)], "keep_going", ["a"]),
    ],
)
def test_verdict_follows_the_rule(counts, outcome, items):
    found = verdict(*counts)
    assert (found.outcome, found.items) == (outcome, items)


def test_winner_needs_more_evidence_when_the_groups_show_that_users_return():
    counts, uneven = [(500, 10_000), (620, 10_000)], [[1000, 20], [1000, 80]] * (GROUPS // 2)
    assert verdict(*counts).outcome == "winner"
    effect = lift(uneven, [100, 5]).policy.design_effect
    assert verdict(*counts, design_effect=effect).outcome == "keep_going"


def test_verdict_with_prices_is_on_payoffs():
    payoffs = Payoffs.of(np.array([100.0, 10]), np.zeros(2), (0, 1))
    found = verdict((50, 1000), (120, 1000), payoffs=payoffs)
    assert (found.outcome, found.items, found.tolerance) == ("winner", ["a"], pytest.approx(0.05))


def test_slight_chance_of_an_unseen_change_does_not_put_off_the_verdict():
    weights, unchanged = np.array([[1, 0], [0.95, 0.05]]), np.full(2, np.nan)
    alpha, beta = np.array([[600.0, 1], [40, 1]]), np.array([[9400.0, 1], [1960, 1]])
    belief = Belief(weights, alpha, beta, unchanged, unchanged)
    assert verdict_of(["a", "b"], belief).outcome == "winner"


def test_single_item_has_no_verdict():
    assert verdict((5, 10)) is None
