"""What can go wrong."""

import json
import signal
import sys
import time
from contextlib import suppress

import psutil
import redis
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import NewPartitions

from stream.local.process import wait_for
from stream.store.keys import shard_of
from stream.testing import reach
from tests.soak.bulk import HALF_LIFE_MS
from tests.support.cluster import raw
from tests.support.oracle import connect
from tests.support.rig import children_of, partial_windows

SETTINGS = "[attribution]\nby = 'user'"


class Faults:
    """Each weighted method strikes, lets traffic run through `during`, and mends what it broke."""

    def __init__(self, rig, broker, servers, cluster, protocol, rng, burst):
        self._rig, self._broker, self._servers, self._cluster = rig, broker, servers, cluster
        self._rng, self._partitions, self._burst = rng, 6, burst
        self.torn = 0  # times that every consumer was killed with a window partly written
        self.peak_mb = 0  # of any worker, whenever it was looked at
        refresh = "--kafka-option=topic.metadata.refresh.interval.ms=1000"
        self._arguments = f"--half-life={HALF_LIFE_MS}ms", refresh, *protocol
        self._members = [self._start() for _ in range(3)]

    def weights(self):
        common = {
            "kill_consumer": 6, "stop_consumer": 3, "freeze_consumer": 3, "drop_connections": 3,
            "flush_scripts": 2, "fill_memory": 2, "flush_all": 0.7, "restart_broker": 0.7,
            "abort_transaction": 1, "add_partition": 1, "delete_dead_letter_topic": 1,
            "kill_worker": 3, "kill_between_slices": 4,
        }  # fmt: skip
        if self._cluster:
            return common | {"kill_primary": 3, "move_slots": 3}
        return common | {"restore_old_snapshot": 3, "freeze_redis": 2}

    def kill_consumer(self, during):
        during()
        time.sleep(self._rng.random() * 0.1)
        self._replace(lambda member: member.kill())

    def kill_worker(self, during):
        during()
        for child in children_of(self._rng.choice(self._members)):
            child.kill()

    def kill_between_slices(self, during):
        """Redis takes no writes for a while, so that the windows after that are wide."""
        self._command("CLIENT", "PAUSE", 4000, "WRITE")
        self._burst()
        self._command("CLIENT", "UNPAUSE")
        deadline, shards = time.monotonic() + 5, [shard_of(b"item:0")]
        with suppress(redis.RedisError, redis.exceptions.RedisClusterException):
            client = connect(self._primaries()[0].url)
            while not partial_windows(client, self._rig.namespace, shards):
                if time.monotonic() > deadline:
                    return
            for member in self._members:
                for process in psutil.Process(member.pid), *children_of(member):
                    process.kill()
            self._members = [self._start() for _ in self._members]
            self.torn += 1
        during()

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
        for server in self._servers:  # on a busy machine, a primary may have changed meanwhile
            raw(server)("CONFIG", "SET", "maxmemory", 0)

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
        self._members.append(self._start())

    def _start(self):
        return self._rig.start(*self._arguments, settings=SETTINGS)

    def last_words(self):
        for member in self._members:
            lines = member.log.read_text().splitlines()[-12:]
            print("running" if member.running else "ended", *(s[:300] for s in lines), sep="\n  ")

    def check_members(self):
        """No fault may need an operator, so no consumer may have ended by itself."""
        for member in self._members:
            member.check()
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(member.pid), *children_of(member):
                    self.peak_mb = max(self.peak_mb, process.memory_info().rss / 1e6)
