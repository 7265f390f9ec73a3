"""The product's own test Pipeline, with an oracle and some ways to look inside."""

import json
import threading
import time
from contextlib import contextmanager, suppress

import psutil
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from redis import RedisCluster

from stream import Client
from stream.kafka.forks import keep_after_fork
from stream.local.process import wait_for
from stream.testing import Pipeline
from tests.support import oracle, traffic
from tests.support.command import Commands

NO_DECAY = "--gamma=1"
SHORT_SESSION = (
    "--kafka-option=session.timeout.ms=3000",
    "--kafka-option=heartbeat.interval.ms=300",
)
PROTOCOLS = {"classic": SHORT_SESSION, "kip-848": ("--kafka-option=group.protocol=consumer",)}


class Rig(Pipeline, Commands):
    def __init__(self, *arguments, workers=2, **options):
        super().__init__(*arguments, **options)
        self.workers = workers
        keep_after_fork(self)
        self.events = []  # what the oracle expects
        self.admin = AdminClient({"bootstrap.servers": self.kafka, "log_level": 0})

    def environment(self):
        return super().environment() | {
            "BETASTREAM_KAFKA": self.kafka,
            "BETASTREAM_TOPIC": self.topic,
        }

    def start(self, *arguments, **options):
        return super().start(f"--workers={self.workers}", *arguments, **options)

    def produce(self, messages, topic=None, **options):
        """Each is a dict of produce()'s arguments."""
        options |= {"bootstrap.servers": self.kafka, "enable.idempotence": True, "log_level": 0}
        producer = Producer({"queue.buffering.max.messages": 0} | options)
        errors = []
        for message in messages:
            producer.produce(
                topic or self.topic, on_delivery=lambda e, _: errors.append(e), **message
            )
        assert producer.flush(60) == 0
        assert not any(errors)

    def feed(self, events, topic=None):
        """Send events that the oracle should count, in turn to each partition."""
        count = len(self.brokers.partitions([topic or self.topic]))
        spread = ({"value": json.dumps(e), "partition": i % count} for i, e in enumerate(events))
        self.produce(spread, topic)
        self.events += events

    def more(self, count=2000):
        self.feed(traffic.mixed(count, seed=len(self.events)))

    @contextmanager
    def under_load(self):
        stop = threading.Event()

        def load():
            while not stop.is_set() and len(self.events) < 300_000:
                self.more(300)
                time.sleep(0.05)

        thread = threading.Thread(target=load)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def stored(self, url=None):
        return oracle.stored(url or self.redis, self.namespace)

    def verify(self, url=None, **model):
        """Catch up, then compare all of Redis with the oracle."""
        self.catch_up(120)
        oracle.assert_equal(self.stored(url), oracle.expected(self.events, **model))

    def shapes(self, item, context=""):
        self.catch_up()
        with Client(self.redis, self.namespace) as client:
            posterior = client.posterior(item, context=context)
        return posterior.alpha, posterior.beta

    def status(self):
        return self.json("status")[0]


def metric(consumer, name, **labels):
    """The sum of the matching samples; None if there is none."""
    samples = [s for s in consumer.metrics() if s.name == f"betastream_{name}"]
    values = [s.value for s in samples if labels.items() <= s.labels.items()]
    return sum(values) if values else None


def await_metric(consumer, name, value, **labels):
    wait_for(lambda: metric(consumer, name, **labels) == value, f"{name}{labels} to be {value}", 30)


def await_log(consumer, text):
    wait_for(lambda: text in consumer.log.read_text(), f"the log to say {text!r}")


def partitions_of(consumer):
    return [s.labels["partition"] for s in consumer.metrics() if s.name == "betastream_lag_events"]


def children_of(consumer):
    """Its other workers. Python's multiprocessing has a helper among its children too."""
    children = psutil.Process(consumer.pid).children()
    with suppress(psutil.Error):
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    return []


def partial_windows(client, namespace, shards=range(0, 64, 8)):
    """The positions of some shards that have part of a window."""
    tag = "{%d}:" if isinstance(client, RedisCluster) else ""
    states = (client.hgetall(f"{namespace}:{tag and tag % n}state:{n}") for n in shards)
    return [
        text for state in states for name, text in state.items() if "offset" in name and " " in text
    ]
