"""Worker processes, and windows that reach Redis in slices."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from stream.local.process import wait_for
from tests.support import traffic
from tests.support.oracle import connect
from tests.support.rig import await_log, await_metric, children_of, metric, partial_windows

pytestmark = pytest.mark.apache_kafka

STATIC = "--kafka-option=group.instance.id=only"


def shares_in(consumer):
    lines = map(json.loads, consumer.log.read_text().splitlines())
    return [sorted(line["offsets"]) for line in lines if line["event"] == "reading"]


def test_workers_share_the_first_assignment_and_one_set_of_metrics(rig):
    rig.feed(traffic.rewards(4000))
    consumer = rig.start()
    rig.verify()
    await_metric(consumer, "events_total", 4000, outcome="applied")
    assert sorted(shares_in(consumer)) == [
        [f"{rig.topic}:{n}" for n in s] for s in ((0, 2), (1, 3))
    ]
    assert (metric(consumer, "workers"), metric(consumer, "rebalances_total")) == (2, 1)
    (memory,) = (s.value for s in consumer.metrics() if s.name == "process_resident_memory_bytes")
    family = psutil.Process(consumer.pid), *children_of(consumer)
    assert memory == pytest.approx(sum(one.memory_info().rss for one in family), rel=0.2)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_worker_that_dies_is_replaced_with_no_rebalance(rig, ending):
    consumer = rig.start()
    with rig.under_load():
        for deaths in 1, 2:
            wait_for(lambda deaths=deaths: len(shares_in(consumer)) == 1 + deaths, "its share")
            children_of(consumer)[0].send_signal(ending)
            await_metric(consumer, "replaced_workers_total", deaths)
    rig.verify()
    assert metric(consumer, "rebalances_total") == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_its_consumer(rig, ending):
    consumer = rig.start()
    rig.catch_up()
    (child,) = children_of(consumer)
    consumer.signal(ending)

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(has_ended, "the worker to end")
    assert consumer.wait() == (0 if ending == signal.SIGTERM else -ending)


def test_fault_that_only_another_worker_meets_stops_the_consumer_with_its_line(rig):
    consumer = rig.start(settings="attribution.by = 'user'")
    rig.catch_up()
    await_log(consumer, f"{rig.topic}:0")
    assert [f"{rig.namespace}.attributed:0", f"{rig.topic}:1", f"{rig.topic}:3"] in shares_in(
        consumer
    )
    connect(rig.redis).hset(f"{rig.namespace}:clusters:0", "c", "spoilt")
    rig.produce([{"value": '{"item": "a", "cluster": "c", "reward": 1}', "partition": 0}])
    assert consumer.wait() == 1
    assert consumer.log.read_text().splitlines()[-1].endswith("cluster 'c' are damaged")


def test_killed_consumers_partitions_move_on_at_the_default_settings(rig):
    victim, heir = rig.start(), rig.start()
    await_metric(heir, "workers", 2)
    victim.kill()
    rig.more()
    rig.catch_up(30)  # Kafka's own default would hold them for 45 s
    rig.verify()


def test_sigkill_between_two_slices_again_and_again_leaves_exact_totals(rig_on, own_redis):
    rig, torn = rig_on(own_redis.url, partitions=2), 0
    events = traffic.rewards(100_000, items=50_000)
    events += [e | {"event_id": n} for n, e in enumerate(traffic.rewards(20_000, 1, items=2))]
    rig.feed(events)
    rig.send(events[-5000:])
    client = connect(own_redis.url)
    for _ in range(3):
        before = partial_windows(client, rig.namespace)
        consumer = rig.start(STATIC)
        deadline = time.monotonic() + 10
        while (
            partial_windows(client, rig.namespace) in (before, []) and time.monotonic() < deadline
        ):
            time.sleep(0.002)
        for process in psutil.Process(consumer.pid), *children_of(consumer):
            process.kill()
        torn += bool(partial_windows(client, rig.namespace))
    assert torn >= 2
    rig.start(STATIC)
    rig.verify()
    assert not partial_windows(client, rig.namespace)


def test_idle_consumer_sends_redis_no_offsets_and_gets_none(rig_on, own_redis):
    rig, client = rig_on(own_redis.url, partitions=200), connect(own_redis.url)
    rig.more()
    rig.start(settings="metrics.busiest = 0")
    rig.verify()

    def bytes_in_beats(count):
        def beats():
            return int(client.hget(f"{rig.namespace}:watermark", "heartbeats"))

        client.config_resetstat()
        last = beats() + count
        while beats() < last:
            time.sleep(0.2)
        return sum(client.info("stats")[f"total_net_{way}_bytes"] for way in ("input", "output"))

    bytes_in_beats(2)
    assert bytes_in_beats(3) < 3 * 400_000  # the offsets alone are 2 MB each time
