"""The consumer's own path from messages to Redis, with the test choosing each window's bounds."""

import json
import tomllib
import uuid
from threading import Event

import numpy as np
from confluent_kafka import Message
from prometheus_client import CollectorRegistry

from stream import Client, config
from stream.clock import Clock
from stream.consumer.commit.committer import Committer, Session
from stream.consumer.commit.positions import Positions
from stream.consumer.dead_letters import DeadLetters
from stream.consumer.decoding import Decoding
from stream.consumer.exported import ExportedItems
from stream.consumer.tally import Bookkeeper
from stream.consumer.window import Window
from stream.events.times import to_ms
from stream.kafka.records import Records
from stream.metrics import ConsumerMetrics
from stream.store import terms
from stream.store.namespace import Namespace, Terms
from stream.store.partitions import Partition
from stream.store.shards import open_shards, read_shards
from stream.store.writer import Writer
from tests.support import oracle
from tests.support.command import Commands

PARTITION = Partition("rewards", "id", 0)


def records_of(events, first_offset, record_ms=None):
    timestamp = 1, int(record_ms or to_ms())
    messages = [
        Message("rewards", 0, offset, value=json.dumps(event).encode(), timestamp=timestamp)
        for offset, event in enumerate(events, first_offset)
    ]
    return Records("rewards", messages)


class Direct(Commands):
    def __init__(self, url, settings="", namespace=None):
        self.redis, self.namespace = url, namespace or f"test-{uuid.uuid4().hex[:12]}"
        loaded = config.load(None, {}, tomllib.loads(settings))
        self.model = loaded.resolved_model()
        self.store = Namespace(url, self.namespace)
        terms.claim(self.store, Terms(self.model, loaded.events.describe(["rewards"])), change=True)
        fingerprint = self.store.stored().fingerprint
        open_shards(self.store, range(64), fingerprint)

        self.registry = CollectorRegistry()
        self.metrics = ConsumerMetrics(self.registry, self.namespace, self.model, 1e6)
        exported = ExportedItems(self.store, self.model, 10, [])
        letters = DeadLetters(None, loaded)
        self.record = Bookkeeper(self.store.keys, self.metrics, exported, Clock()).record
        self.committer = Committer(self.store, self.model, letters, self.record, Clock())
        self.edited_ms, self.deletions = [0] * 64, {}
        self.writer = Writer(self.store, self.model, fingerprint, self.edited_ms)
        self.decoding = Decoding(loaded)
        self.offset = 0

    def positions(self):
        return Positions([PARTITION], self.shards())

    def shards(self):
        return read_shards(self.store)

    def session(self, positions=None, check_topics=lambda: None):
        positions = positions or self.positions()
        return Session(self.writer, positions, check_topics, lambda: self.deletions, Event())

    def write(self, events, first_offset=None, positions=None, record_ms=None):
        """One window."""
        first = self.offset if first_offset is None else first_offset
        window = Window([PARTITION], np.array([first]))
        if events:
            records = records_of(events, first, record_ms)
            window.cover(records, 1.0, to_ms())
            for decoded in self.decoding.decode(records, to_ms()):
                window.add(*decoded)
        assert not window.letters, window.letters[0].rejection
        session = self.session(positions)
        if (offsets := session.positions.offsets).min() < 0:
            self.committer.begin(session, session.positions.settle(offsets.clip(0), window.ends))
        self.committer.commit(session, window, checkpoint=True)
        self.offset = first + len(events)
        return self

    def counts(self, table, **fields):
        """Write (successes, trials) for each item."""
        return self.write(
            [{"item": i, "successes": s, "trials": n, **fields} for i, (s, n) in table.items()]
        )

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"betastream_{name}", labels)

    def stored(self):
        return oracle.stored(self.redis, self.namespace)

    def client(self, **options):
        return Client(self.redis, self.namespace, **options)
