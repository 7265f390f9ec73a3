"""What counts once, what adds up, and how long an id is remembered."""

import itertools
import json
import random

import pytest

from stream.store import ledger
from stream.store.shards import read_shards
from tests.support import oracle
from tests.support.oracle import DAY_MS, connect
from tests.support.traffic import START_MS

MONEY = "[model]\ngamma = 1\nreward_range = [0, 500]"


def numbered(first, count, **fields):
    numbers = range(first, first + count)
    return [
        {"item": n % 7, "reward": n % 2, "event_id": n, "ts": START_MS} | fields for n in numbers
    ]


def total(store, field):
    return sum(float(fields[field]) for fields in store.stored().values())


def in_any_order(direct, settings, events):
    """The successes that each order gives, in one window and in a window for each event."""
    found = set()
    for order in itertools.permutations(events):
        together, apart = direct(settings).write(order), direct(settings)
        for event in order:
            apart.write([event])
        found |= {round(total(store, "successes"), 9) for store in (together, apart)}
    return found


def conversion(**fields):
    return {"kind": "conversion", "item": "a", "decision_id": "d", **fields}


def test_rewards_with_their_own_event_ids_all_count_under_one_decision(direct):
    rewards = [{"item": "a", "reward": 1, "decision_id": "d", "event_id": n} for n in (1, 2, 3)]
    assert total(direct().write(rewards).write(rewards), "trials") == 3


@pytest.mark.parametrize(
    ("settings", "events", "successes"),
    [
        (MONEY, [conversion(reward=40, event_id=1), conversion(reward=300, event_id=2)], 340 / 500),
        (MONEY, [conversion(reward=400, event_id=n) for n in (1, 2)], 1),
        (MONEY, [conversion(reward=40, event_id=1)] * 2, 40 / 500),
        ("", [conversion(reward=0.1), conversion(reward=0.9)], 0.9),
        ("", [conversion(reward=0.1)] * 2 + [conversion(reward=0.5, event_id=1)], 0.6),
        ("", [conversion(), conversion()], 1),
        ("", [conversion(event_id=1), conversion(event_id=2)], 1),
        ("", [conversion(event_id=1), conversion(event_id=2, reward=0.5, weight=3)], 2.5),
    ],
    ids=["two orders", "capped", "resent", "largest", "both", "twice", "with ids", "weights"],
)  # fmt: skip
def test_conversions_of_one_decision_add_up_in_any_order(direct, settings, events, successes):
    assert in_any_order(direct, settings, events) == {round(successes, 9)}


def test_ledger_agrees_with_a_set_while_its_buckets_split(direct):
    rng, store, sent = random.Random(0), direct(), []
    for size in 1, 30, 3000, 10, 20_000, 500:
        events = [numbered(rng.randrange(20_000), 1)[0] for _ in range(size)]
        store.write(events)
        sent += events
    oracle.assert_equal(store.stored(), oracle.expected(sent))
    held = sum(shard.ledgers["outcome"].ids for shard in read_shards(store.store))
    assert held == len({event["event_id"] for event in sent})


def test_id_takes_at_most_32_bytes(direct, own_redis):
    store, client = direct(url=own_redis.url), connect(own_redis.url)
    store.write([{"item": n, "reward": 1} for n in range(500)])
    before = client.info("memory")["used_memory_dataset"]
    for first in range(0, 200_000, 20_000):
        store.write([e | {"item": e["event_id"] % 500} for e in numbered(first, 20_000)])
    client.client_kill_filter(_type="normal", skipme=True)
    assert 20 < (client.info("memory")["used_memory_dataset"] - before) / 200_000 <= 32


def trim(store, name, ids, kept_from_ms):
    sizes = [shard.ledgers[name] for shard in read_shards(store.store)]
    ledger.trim(store.store, name, sizes, ids * ledger.BYTES_PER_ID[name], kept_from_ms)
    return sum(shard.ledgers[name].ids for shard in read_shards(store.store))


def test_oldest_ids_go_first_and_only_beyond_both_the_budget_and_the_window(direct):
    store, days = direct(), [START_MS + n * DAY_MS for n in range(4)]
    for number, day in enumerate(days):
        store.write(numbered(1000 * number, 1000), record_ms=day)
    assert trim(store, "outcome", 4000, kept_from_ms=days[3]) == 4000
    assert trim(store, "outcome", 100, kept_from_ms=days[0]) == 4000
    assert trim(store, "outcome", 2500, kept_from_ms=days[3]) == 2000

    store.write(numbered(0, 4000), record_ms=days[3])
    assert total(store, "trials") == 6000
    reach = store.json("status")[0]["id_reach_s"]
    assert (reach["impression"], reach["outcome"] > 0) == (None, True)


def test_impressions_do_not_push_out_the_ids_of_outcomes(direct):
    store = direct().write(numbered(0, 100), record_ms=START_MS)
    for day in 1, 2:
        shown = [{"kind": "impression", "item": n, "decision_id": day} for n in range(2000)]
        store.write(shown, record_ms=START_MS + day * DAY_MS)
    kept = [trim(store, name, 2500, START_MS + 2 * DAY_MS) for name in ledger.LEDGERS]
    assert kept == [2000, 100]


def test_old_events_resent_after_a_live_one_count_once_live_and_on_a_replay(rig):
    month = [e | {"ts": START_MS + e["event_id"] * DAY_MS // 100} for e in numbered(0, 3000)]
    file = "\n".join(map(json.dumps, month))
    consumer = rig.start()
    for _ in range(2):
        rig.cli("send", stdin=file)
        rig.send([{"item": "live", "reward": 1}])
        rig.catch_up()
    consumer.stop()
    live = rig.stored()
    assert total(rig, "trials") == 3002

    rig.namespace += "-replay"
    rig.cli("run", "--until-caught-up", "--port=0")
    assert {n: f["trials"] for n, f in rig.stored().items()} == {
        n: f["trials"] for n, f in live.items()
    }
