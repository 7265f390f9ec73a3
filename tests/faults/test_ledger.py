"""Ids leave the ledger by event time, and only once no lagging partition could resend them."""

import json
import time

import pytest

from stream.local.process import wait_for
from tests.support.rig import SHORT_SESSION, await_metric, metric, partitions_of
from tests.support.traffic import START_MS

pytestmark = pytest.mark.apache_kafka

HOUR_MS = 3_600_000


def numbered(first, count, at_ms):
    return [
        {"item": f"item-{n % 100}", "reward": n % 2, "event_id": n, "ts": START_MS + at_ms}
        for n in range(first, first + count)
    ]


def put(rig, events, partition):
    rig.produce({"value": json.dumps(event), "partition": partition} for event in events)
    rig.events += events


def test_backfill_holds_a_window_of_ids_and_not_all(rig):
    consumer = rig.start()
    for hour in range(0, 12, 2):
        rig.feed(numbered(hour * 1000, 500, hour * HOUR_MS) * 2)
        rig.catch_up()
    await_metric(consumer, "ledger_ids", 500)
    rig.verify()
    assert metric(consumer, "events_total", outcome="resend") == 3000


def test_outage_longer_than_the_window_lets_no_resend_through(rig):
    settings = '[events]\nid_window = "100ms"'
    consumer = rig.start(settings=settings)
    rig.feed(events := numbered(0, 200, 0))
    rig.catch_up()
    consumer.stop()
    consumer = rig.start(settings=settings)
    time.sleep(2.5)
    rig.feed(events[::-1])
    rig.verify()


def test_partition_that_lags_keeps_the_ids_that_it_may_resend(rig_on, betastream_redis):
    rig = rig_on(betastream_redis, partitions=2)
    patient = SHORT_SESSION[1:]  # the default session of 45 s outlasts the test
    members = [rig.start(*patient, f"--kafka-option=group.instance.id={n}") for n in (0, 1)]
    wait_for(lambda: all(len(partitions_of(m)) == 1 for m in members), "a partition each")
    fast, slow = (int(partitions_of(member)[0]) for member in members)
    put(rig, events := numbered(0, 200, 0), fast)
    rig.catch_up()

    members[1].kill()
    put(rig, events, slow)
    put(rig, numbered(1000, 100, 10 * HOUR_MS), fast)
    await_metric(members[0], "ledger_ids", 300)
    time.sleep(2.5)
    assert metric(members[0], "ledger_ids") == 300

    rig.start(*patient, "--kafka-option=group.instance.id=1")
    rig.verify()
    await_metric(members[0], "ledger_ids", 100)


def test_late_event_is_remembered_for_a_whole_window(rig):
    rig.start()
    rig.feed(numbered(0, 100, 10 * HOUR_MS))
    rig.catch_up()
    rig.feed(late := numbered(1000, 100, 0))
    rig.catch_up()
    time.sleep(2.5)
    rig.feed(late)
    rig.verify()
