import json
import random
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from stream.clock import Clock
from stream.kafka.ends import EndOffsets
from stream.kafka.fetcher import Fetcher
from stream.kafka.history import read_topic
from stream.local.process import wait_for
from stream.local.servers import KafkaServer
from stream.testing import reach
from tests.support import traffic
from tests.support.oracle import connect
from tests.support.rig import NO_DECAY, SHORT_SESSION, await_log, await_metric, metric

pytestmark = pytest.mark.apache_kafka


def delete_topic(rig, topic):
    rig.admin.delete_topics([topic])[topic].result()
    wait_for(lambda: not rig.brokers.partitions([topic]), "the topic to go")


def delete_records(rig, partition, before):
    for done in rig.admin.delete_records([TopicPartition(rig.topic, partition, before)]).values():
        done.result()


def test_broker_restart_and_compaction_gaps(rig_on, betastream_redis, tmp_path, cleanup):
    broker = cleanup.enter_context(
        KafkaServer(tmp_path / "kafka", {"log.cleaner.backoff.ms": "200"})
    )
    rig = rig_on(betastream_redis, brokers=reach(broker.hosts))
    consumer = rig.start(*SHORT_SESSION)
    rig.more()
    rig.catch_up()
    rig.more(20_000)
    broker.kill()
    wait_for(lambda: consumer.get("/readyz")[0] == 503, "unreadiness")
    assert consumer.get("/healthz")[0] == 200
    broker.start()
    rig.catch_up(120)
    rig.more()
    rig.verify()

    compacted = rig_on(betastream_redis, brokers=rig.brokers)
    compacted.topics = [topic := "compacted"]
    eager = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    compacted.create_topic(topic, 1, **eager)
    events = traffic.rewards(500)
    compacted.produce(({"key": e["item"], "value": json.dumps(e)} for e in events), topic)
    time.sleep(0.3)
    compacted.produce([{"key": "roll", "value": json.dumps(events[0])}], topic)

    def survivors():
        return [v for r in read_topic(rig.brokers, "reader", topic) for v in r.batch().values]

    wait_for(lambda: len(survivors()) <= 201, "compaction")
    compacted.events = [json.loads(value) for value in survivors()]
    compacted.start()
    compacted.verify()
    assert compacted.status()["losses"] == []


def test_tombstone_and_aborted_transaction_count_for_nothing_and_leave_no_lag(rig):
    consumer = rig.start(NO_DECAY)
    rig.catch_up()
    producer = Producer({"bootstrap.servers": rig.kafka, "transactional.id": rig.namespace})
    producer.init_transactions(60)
    success = {"item": "a", "reward": 1, "ts": traffic.START_MS}
    for value, keep in (
        (success, True),
        (None, True),
        (success, False),
        (success, True),
        (success, False),
    ):
        producer.begin_transaction()
        producer.produce(rig.topic, value and json.dumps(value), partition=0)
        producer.flush()
        producer.commit_transaction() if keep else producer.abort_transaction()
    wait_for(lambda: rig.status()["partitions"][0]["position"] == 10, "the last marker")
    rig.events = [success, success]
    rig.verify(gamma=1)
    assert rig.shapes("a") == (3, 1)
    await_metric(consumer, "lag_events", 0)
    assert metric(consumer, "events_total", outcome="tombstone") == 1


def test_added_partitions_are_read_from_their_start(rig):
    rig.start("--from=latest", "--kafka-option=topic.metadata.refresh.interval.ms=1000")
    rig.catch_up()
    rig.more()
    rig.admin.create_partitions([NewPartitions(rig.topic, 7)])[rig.topic].result()
    wait_for(lambda: len(rig.brokers.partitions([rig.topic])) == 7, "the new partitions")
    rig.more()
    rig.verify()


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_recreated_topic_is_read_whole_whether_shorter_or_longer(rig, running):
    consumer = rig.start(*SHORT_SESSION)
    rig.feed(traffic.rewards(100))
    rig.verify()
    for count, partitions in (5, 4), (150, 4), (600, 2):
        if not running:
            consumer.stop()
        delete_topic(rig, rig.topic)
        rig.create_topic(rig.topic, partitions)
        rig.feed(traffic.rewards(count, seed=count))
        if not running:
            consumer = rig.start(*SHORT_SESSION)
        rig.verify()
    await_log(consumer, "re-created")


def test_catching_up_does_not_wait_for_a_topic_that_was_deleted(rig, direct):
    rig.feed(traffic.rewards(100))
    ends, namespace = EndOffsets(rig.brokers, rig.topics, Clock()), direct().store
    assert not ends.are_reached(namespace)
    delete_topic(rig, rig.topic)
    assert ends.are_reached(namespace)


def test_every_message_has_its_own_offset_in_backlogs_with_and_without_gaps(rig):
    rng = random.Random(0)
    producer = Producer({"bootstrap.servers": rig.kafka, "transactional.id": rig.topic})
    producer.init_transactions(60)
    for _ in range(20):
        producer.begin_transaction()
        for _ in range(rng.choice([1, 250, 3000])):
            producer.produce(rig.topic, b"x", partition=rng.randrange(2))
        producer.flush()
        producer.commit_transaction() if rng.random() < 0.8 else producer.abort_transaction()
    rig.produce({"value": "x" * 50, "partition": rng.randrange(4)} for _ in range(80_000))
    starts, ended = dict.fromkeys(rig.brokers.partitions(rig.topics), 0), set()
    with closing(Fetcher(rig.brokers, "reader", starts, reset="error")) as fetcher:
        while len(ended) < 4:
            poll = fetcher.poll(2000)
            ended |= {number for _, number, _ in poll.ends}
            for records in poll.records:
                found = list(zip(records.partitions, records.offsets, strict=True))
                assert found == [(m.partition(), m.offset()) for m in records.messages]


def test_one_deleted_topic_does_not_hold_up_another(rig):
    rig.create_topic(other := f"{rig.namespace}.other")
    rig.topics.append(other)
    rig.start(*SHORT_SESSION)
    rig.feed(traffic.rewards(100), other)
    rig.verify()
    delete_topic(rig, rig.topics.pop())
    rig.more()
    rig.verify()


def test_offsets_wait_while_the_dead_letter_topic_refuses_or_is_gone(rig):
    consumer, letters = rig.start(), f"{rig.namespace}.dead-letters"
    rig.catch_up()
    tiny = ConfigEntry("max.message.bytes", "1", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", letters, incremental_configs=[tiny])
    rig.admin.incremental_alter_configs([resource])[resource].result()

    def in_force():
        return rig.admin.describe_configs([resource])[resource].result()[tiny.name].value == "1"

    wait_for(in_force, "the broker to learn the limit")
    time.sleep(0.5)  # the log takes it up after the metadata does
    rig.produce([{"value": "broken", "partition": 0}])
    rig.more()
    await_log(consumer, f"cannot write to {letters}")
    assert rig.status()["partitions"][0]["position"] == 0

    rig.admin.delete_topics([letters])[letters].result()
    rig.verify()
    assert [letter["value"] for letter in rig.json("dead-letters")] == ["broken"]


def test_retention_that_overtook_the_offset_is_reported_with_its_size(rig):
    consumer = rig.start()
    rig.feed(traffic.rewards(400))
    rig.verify()
    consumer.stop()
    rig.feed(later := traffic.rewards(400, seed=1))
    delete_records(rig, 0, 130)
    gone = {id(event) for event in later[::4][:30]}
    rig.events = [event for event in rig.events if id(event) not in gone]

    consumer = rig.start()
    rig.verify()
    await_log(consumer, '"cause": "retention", "at_most": 30')
    await_metric(consumer, "lost_events", 30, cause="retention")
    assert "up to 30 events" in rig.cli("status").stdout


def test_rebuild_from_a_log_that_no_longer_starts_at_zero_is_a_loss(rig_on, own_redis):
    rig = rig_on(own_redis.url, partitions=1)
    rig.feed(traffic.rewards(100))
    delete_records(rig, 0, 10)
    consumer = rig.start()
    rig.events = rig.events[10:]
    rig.verify()
    assert rig.status()["losses"] == [], "a new namespace has lost nothing"

    consumer.stop()
    connect(rig.redis).flushall()
    rig.start()
    rig.verify()
    assert [(loss["first"], loss["end"]) for loss in rig.status()["losses"]] == [(0, 10)]


def test_log_that_is_shorter_than_the_offset_is_reported_and_followed(rig_on, own_redis):
    rig, client = rig_on(own_redis.url, partitions=1), connect(own_redis.url)
    consumer = rig.start()
    rig.feed(traffic.rewards(100))
    rig.verify()
    consumer.stop()
    (partition,) = rig.brokers.partitions(rig.topics)
    for shard in range(64):  # as an unclean election leaves things
        client.hset(f"{rig.namespace}:state:{shard}", f"offset:{partition}", 150)
    consumer = rig.start()
    await_metric(consumer, "lost_events", 50, cause="truncation")
    rig.more()
    rig.verify()


@pytest.mark.parametrize("renamed", [False, True], ids=["failing back", "renamed mirror"])
def test_another_kafka_cluster_needs_a_decision(rig, renamed):
    rig.feed(traffic.rewards(100))
    rig.cli("run", "--until-caught-up", "--port=0")
    elsewhere = '{"cluster": "another", "offsets": {}}'
    connect(rig.redis).hset(f"{rig.namespace}:meta", "start:1", elsewhere)
    if renamed:
        rig.topics = [f"mirror.{rig.topic}"]
        rig.create_topic(rig.topics[0])
        rig.topic = rig.topics[0]
    rig.produce({"value": json.dumps(event)} for event in rig.events)  # the mirror's copy

    assert "another Kafka cluster" in rig.cli("run", "--port=0", status=1).stderr
    rig.start("--from=latest")
    rig.catch_up()
    rig.more()
    rig.verify()
