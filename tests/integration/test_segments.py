"""Choosing and comparing with features, positions and a holdout, from what Redis holds."""

import asyncio
import gc
import logging
import random
import signal
import time
import tracemalloc
from collections import Counter

import pytest

from stream import AsyncClient, Client, InputError, Reporter
from stream.clock import Clock
from stream.events.times import to_ms
from stream.local.process import wait_for
from stream.serving import fits
from stream.serving.snapshot import Snapshot
from stream.serving.source import Name, Source
from stream.serving.updates import Updates
from tests.support.api import Api

NO_DECAY = "[model]\ngamma = 1"
DE, FR = {"country": "DE"}, {"country": "FR"}


def counts(item, successes, trials=10_000, **fields):
    return {"item": item, "successes": successes, "trials": trials, **fields}


def crossed(**fields):
    """Each item is twice as good as the other in one country."""
    return [
        counts(item, 1000 if item == best else 500, features=features, **fields)
        for item in "ab"
        for best, features in (("a", DE), ("b", FR))
    ]


@pytest.fixture
def store(direct):
    return direct(NO_DECAY).write(crossed())


def shares(client, *items, **arguments):
    chosen = Counter(client.choose(*items, **arguments).item for _ in range(2000))
    return Counter({item: count / 2000 for item, count in chosen.items()})


def test_each_segment_gets_its_own_item_in_every_kind_of_choice(store):
    with store.client() as client:
        for more in {}, {"user": "u"}, {"k": 2, "probability": True}, {"values": 3}:
            assert [client.choose(features=f, **more).item for f in (DE, FR, DE)] == list("aba")
        assert client.choose(features=DE, costs={"a": 0.1, "b": 0}).item == "b"
        assert 0.3 < shares(client, features={"country": "JP"})["a"] < 0.7
        a, b = client.compare(features=FR)
    assert (a.current.rate, b.current.rate) == pytest.approx((0.05, 0.1), rel=0.03)
    assert (a.trials, a.mean) == (20_000, pytest.approx(0.075, rel=0.01))
    assert (b.probability_best > 0.999, b.verdict.items) == (True, ["b"])


def test_probabilities_and_shares_are_those_of_the_draws(direct):
    events = [counts("a", 58, 1000, features=DE), counts("b", 50, 1000, features=DE)]
    events += [counts(item, 50, 1000, features=FR) for item in "ab"]
    with direct(NO_DECAY).write(events).client(seed=0) as client:
        a, _ = client.compare(features=DE)
        assert shares(client, features=DE)["a"] == pytest.approx(a.share, abs=0.03)
        choice = client.choose(features=DE, probability=True)
    assert choice.probability == pytest.approx(a.share if choice.item == "a" else 1 - a.share)
    assert 0.6 < a.probability_best < a.share < 0.99


def test_commands_http_and_asyncio_take_features_and_a_holdout(store, tmp_path):
    assert store.json("choose", "--feature=country=FR")[0]["item"] == "b"
    compared = store.json("compare", "--feature", "country=FR")
    assert compared[1]["probability_best"] > 0.999
    (held,) = store.json("choose", "--user=u", "--holdout=0.9999", "--control=a")
    assert (held["item"], held["holdout"], list(held["features"])) == ("a", True, ["_group"])
    with Api(store, tmp_path) as api:
        assert [api.ask("/v1/choose", {"features": f})[1]["item"] for f in (DE, FR)] == ["a", "b"]
        assert api.ask("/v1/compare", {"features": FR}) == (200, compared)
        request = {"user": "u", "holdout": 0.9999, "control": "a"}
        assert api.ask("/v1/choose", request)[1]["features"] == held["features"]

    async def choose():
        async with AsyncClient(store.redis, store.namespace) as client:
            return (await client.choose(features=FR)).item

    assert asyncio.run(choose()) == "b"


def test_item_in_the_first_slot_does_not_win_for_being_there(direct):
    usual = [counts("3%", 3000, 100_000, position=1), counts("5%", 2000, 100_000, position=3)]
    store = direct(NO_DECAY).write(usual)
    with store.client(max_age_s=0.05) as client:
        assert 0.5 < client.compare()[1].probability_best < 0.8
        assert 0.45 < shares(client)["5%"] < 0.8
        store.write([counts("3%", 36, 3000, position=3), counts("5%", 150, 3000, position=1)])
        assert [row.current.rate for row in client.compare()] == pytest.approx(
            [0.03, 0.05], rel=0.05
        )
        wait_for(lambda: shares(client)["5%"] > 0.99, "the fit to be made anew")


def test_further_items_join_the_fit_with_or_without_cells(store):
    store.write([counts("plain", 750)])
    with store.client(clock=Clock(lambda: 0, to_ms)) as client:
        client.choose(["a"])
        assert shares(client, ["a", "b"], features=FR) == {"b": 1}
        assert shares(client, ["a", "plain"], features=FR)["plain"] > 0.5
        assert shares(client, ["a", "new"], features=FR)["new"] > 0.5


def test_outage_moves_traffic_in_the_items_best_segment(direct):
    now_ms = to_ms()
    past = [e for hours in (48, 24, 1) for e in crossed(ts=int(now_ms - hours * 3_600_000))]
    store = direct().write([*past, counts("a", 0, 400, features=DE, ts=int(now_ms - 3000))])
    with store.client() as client:
        assert shares(client, features=DE)["b"] > 0.95


def test_small_orders_tell_segments_apart_as_soon_as_their_spread_allows(direct):
    """As all-or-nothing rewards, these would be four or five successes in each cell."""
    events = [
        {"item": item, "reward": (24 if item == best else 20) + n % 5, "features": features}
        for item in "ab"
        for best, features in (("a", DE), ("b", FR))
        for n in range(100)
    ]
    with direct(NO_DECAY + "\nreward_range = [0, 500]").write(events).client() as client:
        a, b = client.compare(features=FR)
    assert (a.current.value, b.current.value) == pytest.approx((22, 26), abs=1)
    assert b.probability_best > 0.98


def test_impressions_whose_conversions_are_not_due_do_not_cost_an_item_its_segment(direct):
    now_ms, hour_ms, events = int(to_ms()), 3_600_000, []
    for cell in crossed():
        shown = {"item": cell["item"], "features": cell["features"], "ts": now_ms - 48 * hour_ms}
        dated = {"kind": "conversion", "shown_ts": shown["ts"], "ts": now_ms - 42 * hour_ms}
        events += [shown | {"kind": "impression"}] * 2000
        events += [shown | dated] * (cell["successes"] // 5)
    fresh = {"kind": "impression", "item": "a", "ts": now_ms - 60_000}
    events += [fresh | {"features": features} for features in (DE, FR)] * 4000
    with direct().write(events).client() as client:
        a, _ = client.compare(features=DE)
        assert a.current.rate == pytest.approx(0.1, rel=0.2)
        assert shares(client, features=DE)["a"] > 0.9


def test_fit_outlasts_redis(direct, own_redis):
    store = direct(NO_DECAY, own_redis.url).write(crossed())
    with store.client(timeout_s=0.2) as client:
        wait_for(lambda: not client.choose().stale, "a first read")
        own_redis.signal(signal.SIGSTOP)
        try:
            wait_for(lambda: client.choose().age_s > 1.5, "the refresh to fail")
            assert shares(client, features=FR) == {"b": 1}
        finally:
            own_redis.signal(signal.SIGCONT)


def test_user_id_as_a_feature_is_warned_of_once_and_takes_no_memory(store, caplog):
    store.write([counts("a", 0, 1, features=DE | {"user": n}) for n in range(400)])
    with caplog.at_level(logging.WARNING), store.client() as client:
        client.compare()
        client.choose(features=DE)
        tracemalloc.start()
        for n in range(5000):
            assert client.choose(features=FR | {"user": n}).item == "b"
            client.choose(features={"country": n})
        gc.collect()
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 300_000
    assert caplog.messages == ["feature 'user' is ignored: it has over 300 values"]


def test_cells_are_not_asked_for_where_there_are_none(direct, monkeypatch):
    for call in "cells", "refused_features":
        monkeypatch.delattr(Source, call)
    with direct().counts({"a": (90, 100), "b": (1, 100)}).client() as client:
        assert client.choose(features=DE).item == "a"
        assert client.compare(features=DE)[0].probability_best > 0.999


def test_refits_take_their_share_of_the_time_and_contexts_take_turns(direct, monkeypatch):
    store = direct(NO_DECAY).write([e for context in "xyz" for e in crossed(context=context)])
    source, now_s, fitted = Source(store.redis, store.namespace, 5), [0.0], []
    clock = Clock(lambda: now_s[0], lambda: time.time() * 1000)
    updates, fitter, known = Updates(source, clock), fits.Fitter(source, clock), {}
    names = [Name(context, item) for context in "xyz" for item in "ab"]
    held = updates.with_items(updates.refreshed(Snapshot()), names, ())

    def slow(_source, _model, records, _at_ms):
        fitted.append(next(records).context)
        now_s[0] += 3
        return None, None

    monkeypatch.setattr(fits, "read_regression", slow)
    while now_s[0] < 890:
        known = fitter.refreshed(held.basis, held.tables, known)
        now_s[0] += 0.25
    assert Counter(fitted) == {"x": 10, "y": 10, "z": 10}


def test_holdout_keeps_its_users_on_the_control_and_compare_gives_the_lift(store):
    events, held = [], []
    with store.client() as client:
        for user in range(1000):
            how = {"user": user, "holdout": 0.3, "control": "a", "probability": True}
            choice = client.choose(features=FR, **how)
            expected = ("a", 0.3) if choice.holdout else ("b", 0.7)
            assert (choice.item, round(choice.probability, 3)) == expected
            held.append(choice.holdout)
            events.append(
                counts(choice.item, 1 if choice.holdout else 2, 20, features=choice.features)
            )
        store.write(events)
        assert 250 < sum(held) < 350
        assert client.compare(["b"])[0].lift.relative == pytest.approx(1)
        store.cli("retire", "a")
    with store.client() as client:
        paused = client.choose(user=1, holdout=0.9, control="a")
    assert (paused.item, paused.holdout, paused.features) == ("b", None, None)
    assert "The lift over the holdout is +100.0%" in store.cli("compare").stdout


def test_few_users_who_keep_coming_back_make_no_winner_even_without_a_holdout(direct):
    with direct().client() as client:
        choices = [client.choose(["a", "b"], user=user) for user in range(200)]
        assert client.choose(range(21), user=1).features is None
    keen = [choice.user for choice in choices if choice.item == "a"][:3]
    events = [
        counts(c.item, 300 if c.user in keen else 20, 400, features=c.features) for c in choices
    ]
    outcomes = []
    for log in [event | {"features": None} for event in events], events:
        with direct().write(log).client() as client:
            (first, _) = client.compare(["a", "b"])
        outcomes.append((first.verdict.outcome, first.lift))
    assert outcomes == [("winner", None), ("keep_going", None)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": {"age": 1.5}}, r"features\.age"),
        ({"holdout": 0.1}, "needs a user"),
        ({"holdout": 0.99, "user": 1, "k": 0}, "k must be"),
        ({"holdout": 0.1, "user": 1, "control": "c"}, "not one of the items"),
    ],
)
def test_bad_arguments_are_named(store, arguments, message):
    with store.client() as client, pytest.raises(InputError, match=message):
        client.choose(["a", "b"], **arguments)


def test_features_have_no_past(store):
    line = store.refusal("compare", "--feature=country=DE", "--at=2026-01-01T00:00Z")
    assert "features cannot be combined with at" in line


def test_closed_loop_through_kafka_learns_the_segments_and_the_positions(rig):
    rates, seen = {"DE": (0.6, 0.3, 0.1), "FR": (0.1, 0.3, 0.6)}, (1, 0.4)
    rng = random.Random(0)
    rig.start("--gamma=1")
    rig.catch_up()
    with Reporter(rig.kafka, rig.topic) as reporter:
        for _ in range(6):
            with Client(rig.redis, rig.namespace, seed=0) as client:
                for country in [*rates] * 200:
                    choice = client.choose(range(3), k=2, features={"country": country})
                    reporter.impression(choice)
                    for item, share in zip(choice.items, seen, strict=True):
                        if rng.random() < rates[country][item] * share:
                            reporter.conversion(choice, item=item)
            reporter.flush()
            rig.catch_up()
    with Client(rig.redis, rig.namespace) as client:
        assert shares(client, range(3), features=DE)[0] > 0.9
        assert shares(client, range(3), features=FR)[2] > 0.9
        second = client.compare([0, 1, 2], features=DE)[1]
    assert second.mean < 0.2 < second.current.rate  # it was mostly seen in the second slot
