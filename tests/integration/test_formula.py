"""The fold and the Lua script on a real Redis, against the formula."""

import random
from datetime import UTC, datetime

import pytest

from stream import RetryError
from stream.consumer.commit.sums import parts_of_sums
from stream.model.state import hash_fields
from stream.store.keys import shard_of
from tests.support import oracle, traffic
from tests.support.direct import Direct
from tests.support.oracle import DAY_MS
from tests.support.reading import observe
from tests.support.traffic import START_MS

NO_DECAY = "[model]\ngamma = 1"


def day(number):
    return datetime.fromtimestamp((START_MS + number * DAY_MS) / 1000, UTC)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_and_any_split_into_windows_matches_the_formula(direct, seed):
    rng = random.Random(seed)
    gamma, toward = rng.choice([1, 0.99, 0.5, 1e-6]), ["floor", "prior"][seed % 2]
    prior = [rng.uniform(0.1, 5), rng.uniform(0.1, 50)]
    events = traffic.mixed(400, seed, items=6, span_ms=rng.choice([1, 30, 300]) * DAY_MS)
    wanted = oracle.expected(events, gamma, prior, toward)
    for windows in 1, 4, 25:
        store = direct(f"[model]\ngamma = {gamma}\ndecay_toward = '{toward}'\nprior = {prior}")
        rng.shuffle(events)
        cuts = sorted(rng.sample(range(len(events)), windows - 1))
        for first, end in zip([0, *cuts], [*cuts, len(events)], strict=True):
            store.write(events[first:end])
        oracle.assert_equal(store.stored(), wanted)


@pytest.mark.parametrize(("toward", "shapes"), [("floor", (0.5, 0.75)), ("prior", (1.25, 1.5))])
@pytest.mark.parametrize("order", [1, -1])
def test_success_then_failure_read_a_day_later(direct, toward, shapes, order):
    store = direct(f"[model]\nhalf_life = '1d'\ndecay_toward = '{toward}'")
    for number, reward in [(0, 1), (1, 0)][::order]:
        store.write([{"item": "a", "reward": reward, "ts": START_MS + number * DAY_MS}])
    before = store.stored()
    posterior = store.client().posterior("a", at=day(2))
    assert (posterior.alpha, posterior.beta) == pytest.approx(shapes)
    assert store.stored() == before, "reading must not write"


def test_reading_never_scales_up_and_applies_the_floor(direct):
    store = direct("[model]\nhalf_life = '1h'")
    store.write([{"item": "a", "reward": 1, "ts": START_MS + n * 100 * DAY_MS} for n in (0, 1)])
    client = store.client()
    early, late = client.posterior("a", at=day(100)), client.posterior("a", at=day(200))
    assert (early.alpha, early.beta) == (1, 0.1)  # 2,400 half-lives have passed since the first
    assert (late.alpha, late.beta, late.mean, late.trials) == (0.1, 0.1, 0.5, 2)


def test_window_that_overlaps_the_stored_offset_is_refused_whole(direct):
    store, events = direct(), traffic.rewards(300)
    store.write(events[:100])
    stale = store.positions()
    store.write(events[100:200])
    with pytest.raises(RetryError):
        store.write(events[100:], first_offset=100, positions=stale)
    store.write(events[100:], first_offset=100)
    oracle.assert_equal(store.stored(), oracle.expected(events))


@pytest.mark.parametrize("offset", [10**8, 10**14 + 1, 2**53 + 1])
def test_large_offsets_stay_exact(direct, offset):
    store = direct()
    store.write(traffic.rewards(2), first_offset=offset)
    assert set(store.positions().offsets[0].tolist()) == {offset + 2}


def test_one_shard_takes_more_items_and_ids_than_lua_can_unpack(direct):
    names = (f"i{n}" for n in range(600_000))
    crowd = [name for name in names if shard_of(b"item:" + name.encode()) == 0][:9000]
    events = [{"item": name, "reward": 1, "ts": START_MS, "event_id": name} for name in crowd]
    store = direct()
    store.write(events + events[:10])
    assert [store.metric("events_total", outcome=o) for o in ("applied", "resend")] == [9000, 10]
    oracle.assert_equal(store.stored(), oracle.expected(events))


def test_every_declared_sum_has_its_parts():
    assert ["trials", "successes", *parts_of_sums(observe([])[0].values)] == hash_fields("sum")


def test_names_that_look_alike_stay_apart(direct):
    names = [
        ("", "a"),
        ("a", "item:b"),
        ("a:item", "b"),
        ("a%3Aitem", "b"),
        ("", "\0"),
        ("", "*"),
        ("\n", " "),
    ]
    store = direct()
    store.write([{"context": context, "item": item, "reward": 1} for context, item in names])
    assert sorted((row["context"], row["item"]) for row in store.json("export")) == sorted(names)
    assert [p.item for p in store.client().posteriors(context="a")] == ["item:b"]


def test_conversions_before_their_impressions_never_make_failures_negative(direct):
    store = direct(NO_DECAY)
    store.write([{"kind": "conversion", "item": "a"}] * 9)
    assert store.metric("overconverted_updates_total") == 1
    assert (store.stored()["", "a"]["alpha"], store.stored()["", "a"]["beta"]) == ("10", "1")
    assert "more conversions than impressions" in store.cli("show", "a").stdout
    store.write([{"kind": "impression", "item": "a"}] * 10)
    store.counts({"b": (9, 10)})
    assert [(p.alpha, p.beta) for p in store.client().posteriors()] == [(10, 2), (10, 2)]


def test_impression_reported_twice_then_clicked_twice_counts_once_each(direct):
    store = direct(NO_DECAY)
    for kind in "impression", "impression", "conversion", "conversion":
        store.write([{"kind": kind, "item": "a", "decision_id": "d"}])
    assert [(p.alpha, p.beta) for p in store.client().posteriors()] == [(2, 1)]


@pytest.mark.parametrize("toward", ["floor", "prior"])
def test_change_to_a_stronger_prior_adds_no_evidence(direct, toward):
    settings = f"[model]\nhalf_life = '1d'\ndecay_toward = '{toward}'\n"
    old = direct(settings).counts({"a": (9, 10)}, ts=START_MS)
    new = Direct(old.redis, settings + "prior = [2, 38]", old.namespace)
    new.offset = old.offset
    new.write([{"item": "a", "reward": 1, "ts": START_MS + DAY_MS}])
    found = new.stored()["", "a"]
    wanted = {"floor": (10 / 2 + 1, 2 / 2), "prior": ((10 + 2) / 2 + 1, (2 + 38) / 2)}[toward]
    assert (float(found["alpha"]), float(found["beta"])) == pytest.approx(wanted)
