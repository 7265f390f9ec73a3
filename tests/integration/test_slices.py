"""Windows that are cut into slices, and broken off between two of them."""

import random
from contextlib import suppress

import pytest

from stream import RetryError
from stream.consumer import window
from stream.consumer.commit import slicing
from stream.store.offsets import Position
from tests.support import oracle, traffic
from tests.support.direct import PARTITION


@pytest.fixture(autouse=True)
def _small_calls(monkeypatch):
    monkeypatch.setattr(slicing, "ITEMS_A_CALL", 2)


def break_off(store, events, first, calls):
    """Write a window, of which only the first few rounds of calls reach Redis."""
    send, left = store.writer.send, iter(range(calls))

    def failing(*arguments):
        if next(left, None) is None:
            raise RetryError("broken off")
        return send(*arguments)

    store.writer.send = failing
    with suppress(RetryError):
        store.write(events, first_offset=first)
    store.writer.send = send


def mixed(seed):
    """Gives events to count, and a log that has them with resends."""
    rng = random.Random(seed)
    events = traffic.mixed(600, seed) + traffic.rewards(900, seed, items=700)
    with_ids = [
        e | {"event_id": f"x{n}"} for n, e in enumerate(traffic.rewards(400, seed, items=2))
    ]
    log = events + with_ids + rng.sample(with_ids, 200)
    rng.shuffle(log)
    return events + with_ids, log


@pytest.mark.parametrize("seed", range(4))
def test_windows_of_any_length_broken_off_anywhere_count_each_event_once(direct, seed):
    store, rng, (events, log) = direct().write([]), random.Random(seed), mixed(seed)
    depths = set()
    for _ in range(8):
        first = int(store.positions().offsets.min())
        break_off(store, log[first : first + rng.randrange(300, 2000)], first, rng.randrange(1, 9))
        depths |= {len(steps) for shard in store.shards() for steps in shard.steps.values()}
    first = int(store.positions().offsets.min())
    store.write(log[first:], first_offset=first)
    oracle.assert_equal(store.stored(), oracle.expected(events))
    assert depths
    assert not any(shard.steps for shard in store.shards())


def test_packed_rows_keep_every_value(direct, monkeypatch):
    monkeypatch.setattr(window, "_BLOCK_ROWS", 1)
    events, log = mixed(9)
    store = direct()
    for part in log[:1], log[1:700], log[700:]:
        store.write(part, first_offset=store.offset or 2**40)
    oracle.assert_equal(store.stored(), oracle.expected(events))


def test_item_deleted_between_two_slices_loses_just_the_events_that_it_had(direct):
    events = [{"item": "a", "reward": 1, "event_id": n} for n in range(500)]
    store = direct().write([])
    break_off(store, events, 0, calls=10)
    had = int(store.stored()["", "a"]["trials"])
    (shard,) = (shard for shard in store.shards() if shard.steps)
    assert 0 < had < 500

    replay = direct()
    replay.deletions = {b"item:a": {PARTITION: Position(0, shard.steps[PARTITION])}}
    assert int(replay.write(events).stored()["", "a"]["trials"]) == 500 - had


def test_backfilled_cluster_gives_one_prior_however_it_is_sliced(direct, monkeypatch):
    table = {f"item-{n}": (5 + n % 20, 100) for n in range(600)}
    sliced = direct().counts(table, cluster="c").stored()
    monkeypatch.setattr(slicing, "ITEMS_A_CALL", 10**6)
    whole = direct().counts(table, cluster="c").stored()
    priors = [list(map(float, own["prior"].split())) for own in (*sliced.values(), *whole.values())]
    assert priors == [pytest.approx(priors[0])] * 1200
