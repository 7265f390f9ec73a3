"""What a consumer holds of a backlog, however large or compressible its messages are."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import Producer

from stream.kafka.brokers import Brokers
from stream.kafka.fetcher import Fetcher
from stream.kafka.history import read_topic
from stream.local.process import wait_for
from tests.support.rig import NO_DECAY

pytestmark = pytest.mark.apache_kafka

ZSTD, GZIP = {"compression.type": "zstd"}, {"compression.type": "gzip"}
SMALL_BATCHES, SINGLY = {"batch.num.messages": 100}, {"batch.num.messages": 1}
PLAIN = 20_000, 0, SMALL_BATCHES

# The number of partitions, then runs of events: how many, their padding, the producer's options.
BACKLOGS = {
    "ordinary events in zstd": (4, [(2_000_000, 0, ZSTD)]),
    "large events": (4, [(3000, 100_000, {})]),
    "large events in zstd on many partitions": (64, [(10_000, 100_000, ZSTD)]),
    "plain, then zstd, then plain": (4, [PLAIN, (8000, 100_000, ZSTD), PLAIN]),
    "plain, then zstd singly": (2, [PLAIN, (8000, 100_000, ZSTD | SINGLY)]),
    "plain, then the largest events in zstd": (2, [PLAIN, (800, 990_000, ZSTD)]),
    "plain, then gzip": (2, [PLAIN, (5000, 100_000, GZIP)]),
}

# A child's peak starts at its parent's size, so a small process stands between us and the consumer.
REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak if sys.platform == "darwin" else peak * 1024)
"""


def fill(rig, count, padding, options):
    partitions = len(rig.brokers.partitions(rig.topics))
    value = json.dumps({"item": "a", "reward": 1, "padding": "x" * padding}).encode()
    limits = {"linger.ms": 100, "queue.buffering.max.kbytes": 100_000, "enable.idempotence": True}
    producer = Producer({"bootstrap.servers": rig.kafka, "log_level": 0} | limits | options)
    sent = 0
    while sent < count:
        try:
            producer.produce(rig.topic, value, partition=sent % partitions)
            sent += 1
        except BufferError:
            producer.poll(0.02)
    assert producer.flush(120) == 0


def peak_of_catching_up(rig):
    run = sys.executable, "-m", "stream", "run", "--until-caught-up", "--port=0", NO_DECAY
    command, environment = [sys.executable, "-c", REPORT_PEAK, *run], os.environ | rig.environment()
    return int(subprocess.check_output(command, env=environment, timeout=300))


def test_plain_events_and_then_long_lists_of_items_stay_within_400_mb(rig):
    listing = json.dumps({"kind": "impression", "item": list(range(1000))})
    rig.produce([{"value": '{"item": "a", "reward": 1}'}] * 1500)
    rig.produce([{"value": listing}] * 12_000, **ZSTD)
    assert peak_of_catching_up(rig) < 400e6
    assert rig.shapes("999") == (1, 12_001)


def test_new_cluster_in_each_event_stays_within_400_mb(rig_on, own_redis):
    rig, count = rig_on(own_redis.url), 90_000
    rig.send({"item": n % 30_000, "cluster": f"{n:0200}", "reward": 1} for n in range(count))
    assert peak_of_catching_up(rig) < 400e6
    assert rig.shapes("7") == (4, 1)


@pytest.mark.parametrize(("partitions", "runs"), BACKLOGS.values(), ids=BACKLOGS)
def test_backlog_is_counted_exactly_within_400_mb(rig_on, betastream_redis, partitions, runs):
    rig = rig_on(betastream_redis, partitions=partitions)
    for run in runs:
        fill(rig, *run)
    assert peak_of_catching_up(rig) < 400e6
    assert rig.shapes("a") == (1 + sum(count for count, _, _ in runs), 1)
    rig.admin.delete_topics([rig.topic])[rig.topic].result()


def test_history_comes_whole_and_in_order_in_parts_of_bounded_size(rig):
    for run in PLAIN, (1000, 100_000, ZSTD), PLAIN:
        fill(rig, *run)
    offsets = {number: [] for number in range(4)}
    for records in read_topic(rig.brokers, "reader", rig.topic):
        assert sum(map(len, records.batch().values)) < 55e6  # one take of 500 beyond 4 MB
        for number, offset in zip(records.partitions, records.offsets, strict=True):
            offsets[number].append(offset)
    assert all(found == list(range(10_250)) for found in offsets.values())


def test_small_batches_are_fetched_many_at_a_time(rig):
    """Each fetch costs a round trip, so their number is what a distant broker would slow."""
    fill(rig, 200_000, 0, SMALL_BATCHES)
    log = rig.cli("run", "--until-caught-up", "--port=0", "--kafka-option=debug=fetch").stderr
    fetches_with_messages = log.count("Enqueue ")
    assert 0 < fetches_with_messages < 200


def test_no_partition_waits_for_anothers_backlog(rig):
    fill(rig, 600_000, 0, {})
    partitions, read = rig.brokers.partitions(rig.topics), Counter()
    small_queue = Brokers(rig.kafka, {"queued.min.messages": 1000, "fetch.max.bytes": 1000})

    def all_have_begun():
        for records in fetcher.poll(100).records:
            for number, offset in zip(records.partitions, records.offsets, strict=True):
                assert offset == read[number]
                read[number] += 1
        return len(read) == len(partitions)

    starts = dict.fromkeys(partitions, 0)
    with closing(Fetcher(small_queue, rig.namespace, starts, reset="error")) as fetcher:
        wait_for(all_have_begun, "every partition to be read")
    assert max(read.values()) < 150_000
