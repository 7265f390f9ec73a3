import random
import statistics

import pytest

from tests.support.traffic import START_MS

NO_DECAY = "[model]\ngamma = 1\n"


def newcomer(store, cluster="c"):
    """The prior of an unseen item, which its first event must then record."""
    read = store.client().posterior("new", cluster=cluster)
    store.write([{"item": "new", "cluster": cluster, "reward": 1, "weight": 0}])
    written = store.client().posterior("new")
    assert (written.alpha, written.beta) == pytest.approx((read.alpha, read.beta))
    assert (written.prior_source, written.cluster) == (read.prior_source, cluster)
    return written


def test_fifty_items_at_five_percent_give_a_new_item_five_percent(direct):
    store = direct(NO_DECAY).counts(dict.fromkeys(range(50), (5, 100)), cluster="c")
    posterior = newcomer(store)
    assert (posterior.alpha, posterior.beta) == pytest.approx((10, 190))
    assert "fitted to 50 members of its cluster" in store.cli("show", "new").stdout


@pytest.mark.parametrize(
    "members",
    [
        dict.fromkeys(range(50), (0, 100)),
        dict.fromkeys(range(50), (100, 100)),
        dict.fromkeys(range(9), (5, 100)),
        dict.fromkeys(range(50), (1, 9)),
    ],
    ids=["all zero", "all one", "nine members", "too few trials"],
)
def test_unusable_cluster_gives_the_models_prior(direct, members):
    store = direct(NO_DECAY + "prior = [2, 3]").counts(members, cluster="c")
    posterior = newcomer(store)
    assert (posterior.alpha, posterior.beta, posterior.prior_source) == (2, 3, "model")
    assert "the model's: a cluster gives its own only if" in store.cli("show", "new").stdout


def test_backfill_pools_within_its_own_window_and_across_contexts(direct):
    store = direct(NO_DECAY)
    event = {"item": "x", "cluster": "c", "successes": 5, "trials": 100}
    store.write([event | {"context": context} for context in range(10)])
    posterior = store.client().posterior("x", context=3)
    assert (posterior.alpha, posterior.beta) == pytest.approx((15, 285))


def test_inherited_prior_decays_and_stays_whatever_the_cluster_does(direct):
    store = direct("[model]\nhalf_life = '1d'").counts(
        dict.fromkeys(range(10), (5, 100)), cluster="c"
    )
    store.write([{"item": "new", "cluster": "c", "reward": 1, "ts": START_MS}])
    store.counts(dict.fromkeys(range(10), (900, 900)))
    store.write([{"item": "new", "cluster": "other", "reward": 0, "ts": START_MS - 86_400_000}])
    fields = store.stored()["", "new"]
    assert (float(fields["alpha"]), float(fields["beta"])) == pytest.approx((5 + 1, 95 + 0.5))
    assert fields["cluster"] == "c"


def test_moments_follow_every_update_and_deletion_without_a_scan(direct):
    rng, store, totals, cluster_of = random.Random(0), direct(), {}, {}
    for number in range(30):
        events = []
        for item in map(str, rng.choices(range(80), k=40)):
            trials, cluster = rng.randrange(1, 5), rng.choice(["a", "b", None])
            successes = rng.randrange(trials + 1)
            events.append(
                {"item": item, "successes": successes, "trials": trials, "cluster": cluster}
            )
            events[-1]["event_id"] = f"{number}-{len(events)}"
            before = totals.get(item, (0, 0))
            totals[item] = before[0] + successes, before[1] + trials
            cluster_of[item] = cluster_of.get(item) or cluster
        store.write(events + events[:5])
    store.cli("retire", "--delete", *(gone := [str(item) for item in range(20)]))

    for cluster in store.json("clusters"):
        members = [i for i in totals if cluster_of[i] == cluster["name"] and i not in gone]
        rates = [totals[i][0] / totals[i][1] for i in members if totals[i][1] >= 10]
        mean = statistics.mean(rates)
        strength = (mean * (1 - mean) / statistics.variance(rates) - 1) / 5
        assert cluster["members"] == len(rates)
        assert cluster["prior"] == pytest.approx([mean * strength, (1 - mean) * strength])
    assert len(store.json("clusters")) == 2
