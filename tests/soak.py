"""`make soak`: three consumers take a seeded stream while faults strike at random.

It starts its own Kafka and Redis on loopback, and fails unless Redis ends up equal to the oracle.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import redis
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import NewPartitions

from stream.local.process import wait_for
from stream.local.servers import KafkaServer, RedisServer
from stream.testing import reach
from tests.support.cluster import Cluster, raw
from tests.support.rig import PROTOCOLS, Rig
from tests.support.traffic import START_MS

ITEMS = 5000
SPAN_MS = 10 * 3_600_000  # ten id windows, so that the ledger is trimmed on the way
HALF_LIFE_MS = 6 * 3_600_000


class Stream:
    """One event in twenty has an id, and half of those are sent twice. Keeps the oracle's sums."""

    def __init__(self, rig, total, seed):
        self.rig, self.total, self.sent, self.resent = rig, total, 0, 0
        self.trials, self.hits, self.misses = np.zeros((3, ITEMS))
        self.first_ms, self.last_ms = np.full(ITEMS, np.inf), np.zeros(ITEMS)
        self._rng = np.random.default_rng(seed)
        options = {"enable.idempotence": True, "linger.ms": 20, "log_level": 0}
        options |= {"delivery.report.only.error": True, "on_delivery": self._failed}
        self.producer = Producer({"bootstrap.servers": rig.kafka, **options})

    def send(self, count):
        numbers = np.arange(self.sent, min(self.sent + count, self.total))
        items = self._rng.integers(ITEMS, size=len(numbers))
        rewards = (self._rng.random(len(numbers)) < 0.3).astype(int)
        lateness = self._rng.integers(600_000, size=len(numbers))
        times = START_MS + numbers * SPAN_MS // self.total - lateness
        kept = 0.5 ** ((START_MS + SPAN_MS - times) / HALF_LIFE_MS)
        for sums, values in (
            (self.trials, 1),
            (self.hits, kept * rewards),
            (self.misses, kept * (1 - rewards)),
        ):
            np.add.at(sums, items, values)
        np.minimum.at(self.first_ms, items, times)
        np.maximum.at(self.last_ms, items, times)

        columns = (column.tolist() for column in (numbers, items, rewards, times))
        resends = [b"not an event"]
        for number, item, reward, ts in zip(*columns, strict=True):
            value = b'{"item":%d,"reward":%d,"ts":%d}' % (item, reward, ts)
            if number % 20 == 0:
                value = value[:-1] + b',"event_id":%d}' % number
                resends += [value] * (number % 40 == 0)
            self._produce(value)
        for value in resends:
            self._produce(value)
        self.sent, self.resent = self.sent + len(numbers), self.resent + len(resends) - 1

    def compare(self, stored):
        """Events lost, events doubled, and the largest relative error of an alpha or a beta."""
        fields = "trials", "alpha", "beta"
        rows = [
            [float(stored.get(("", str(i)), {}).get(f, 0)) for f in fields] for i in range(ITEMS)
        ]
        trials, *shapes = np.array(rows).T
        back = 2 ** ((START_MS + SPAN_MS - self.last_ms) / HALF_LIFE_MS)
        prior = 0.5 ** ((self.last_ms - self.first_ms) / HALF_LIFE_MS)
        error = np.abs(shapes / (prior + back * [self.hits, self.misses]) - 1).max()
        surplus = trials - self.trials
        return int(-surplus[surplus < 0].sum()), int(surplus[surplus > 0].sum()), error

    def _produce(self, value):
        while True:
            with suppress(BufferError):
                return self.producer.produce(self.rig.topic, value)
            self.producer.poll(0.05)

    def _failed(self, error, _):
        raise KafkaException(error)


class Faults:
    """Each weighted method strikes, lets traffic run through `during`, and mends what it broke."""

    def __init__(self, rig, broker, servers, cluster, protocol, rng):
        self._rig, self._broker, self._servers, self._cluster = rig, broker, servers, cluster
        self._rng, self._partitions = rng, 6
        refresh = "--kafka-option=topic.metadata.refresh.interval.ms=1000"
        self._arguments = f"--half-life={HALF_LIFE_MS}ms", refresh, *protocol
        self._members = [rig.start(*self._arguments) for _ in range(3)]

    def weights(self):
        common = {
            "kill_consumer": 6, "stop_consumer": 3, "freeze_consumer": 3, "drop_connections": 3,
            "flush_scripts": 2, "fill_memory": 2, "flush_all": 0.7, "restart_broker": 0.7,
            "abort_transaction": 1, "add_partition": 1, "delete_dead_letter_topic": 1,
        }  # fmt: skip
        if self._cluster:
            return common | {"kill_primary": 3, "move_slots": 3}
        return common | {"restore_old_snapshot": 3, "freeze_redis": 2}

    def kill_consumer(self, during):
        during()
        time.sleep(self._rng.random() * 0.1)
        self._replace(lambda member: member.kill())

    def stop_consumer(self, during):
        during()
        self._replace(lambda member: member.stop() == 0 or sys.exit(member.log.read_text()))

    def freeze_consumer(self, during):
        during()
        self._freeze(self._rng.choice(self._members), 4)

    def drop_connections(self, during):
        during()
        for _ in range(20):
            self._command("CLIENT", "KILL", "TYPE", "normal")
            time.sleep(0.02)

    def flush_scripts(self, during):
        during()
        self._command("SCRIPT", "FLUSH")

    def fill_memory(self, during):
        self._command("CONFIG", "SET", "maxmemory", 1)
        during()
        time.sleep(1)
        self._command("CONFIG", "SET", "maxmemory", 0)

    def flush_all(self, during):
        during()
        raw(self._rng.choice(self._primaries()))("FLUSHALL")

    def restart_broker(self, during):
        during()
        self._broker.kill()
        self._broker.start()
        reach(self._broker.hosts)

    def abort_transaction(self, during):
        options = {"bootstrap.servers": self._rig.kafka, "transactional.id": "soak", "log_level": 0}
        producer = Producer(options)
        producer.init_transactions(60)
        producer.begin_transaction()
        for item in range(1000):
            producer.produce(self._rig.topic, json.dumps({"item": item, "reward": 1}), str(item))
        producer.flush()
        during()
        producer.abort_transaction()

    def add_partition(self, during):
        self._partitions += 1
        self._rig.admin.create_partitions([NewPartitions(self._rig.topic, self._partitions)])[
            self._rig.topic
        ].result()
        during()

    def delete_dead_letter_topic(self, during):
        topic = f"{self._rig.namespace}.dead-letters"
        with suppress(KafkaException):  # it may still be gone from last time
            self._rig.admin.delete_topics([topic])[topic].result()
        during()

    def restore_old_snapshot(self, during):
        if self._rng.random() < 0.8:  # else an older one still, or none at all
            self._command("SAVE")
        during()
        time.sleep(0.5)
        self._servers[0].kill()
        self._servers[0].start()
        wait_for(self._loaded, "Redis to load")

    def freeze_redis(self, during):
        during()
        self._freeze(self._servers[0], 6)

    def kill_primary(self, during):
        during()
        (victim := self._rng.choice(self._primaries())).kill()
        self._cluster.settle()
        victim.start()
        self._cluster.settle()

    def move_slots(self, during):
        self._cluster.move_slot(f"{{{self._rng.randrange(64)}}}", half_way=during)

    def _primaries(self):
        return self._cluster.primaries() if self._cluster else self._servers

    def _command(self, *command):
        for server in self._primaries():
            raw(server)(*command)

    def _loaded(self):
        with suppress(redis.RedisError):
            return raw(self._servers[0])("PING")

    def _freeze(self, process, seconds):
        process.signal(signal.SIGSTOP)
        time.sleep(seconds)
        process.signal(signal.SIGCONT)

    def _replace(self, end):
        end(self._members.pop(self._rng.randrange(3)))
        self._members.append(self._rig.start(*self._arguments))

    def check_members(self):
        """No fault may need an operator, so no consumer may have ended by itself."""
        for member in self._members:
            member.check()


def soak(events, faults, seed, clustered):
    rng, struck = random.Random(seed), Counter()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(KafkaServer(folder / "kafka"))
        cluster = stack.enter_context(Cluster(folder)) if clustered else None
        servers = cluster.servers if cluster else [stack.enter_context(RedisServer(folder))]
        rig = stack.enter_context(Rig(reach(broker.hosts), servers[0].url, folder, partitions=6))
        protocol = list(PROTOCOLS)[(seed + clustered) % 2]
        stream = Stream(rig, events, seed)
        chaos = Faults(rig, broker, servers, cluster, PROTOCOLS[protocol], rng)
        weights, share = chaos.weights(), -(-events // (2 * faults))

        for name in rng.choices(list(weights), list(weights.values()), k=faults):
            getattr(chaos, name)(lambda: stream.send(share))
            struck[name] += 1
            stream.send(share)
            time.sleep(rng.random() * 2)
            chaos.check_members()
        stream.send(events)
        assert stream.producer.flush(120) == 0
        rig.catch_up(600)
        lost, doubled, error = stream.compare(rig.stored())

    print(f"{'Cluster' if clustered else 'Single Redis'}, {protocol} protocol, seed {seed}")
    print(f"  faults: {faults} ({', '.join(f'{n} {name}' for name, n in struck.most_common())})")
    print(f"  events: {stream.sent:,}, and {stream.resent:,} resends")
    print(f"  lost: {lost}, doubled: {doubled}, largest error of alpha or beta: {error:.1e}")
    return lost == doubled == 0 and error < 1e-9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cluster", action="store_true")
    given = parser.parse_args()
    sys.exit(not soak(given.events, given.faults, given.seed, given.cluster))
