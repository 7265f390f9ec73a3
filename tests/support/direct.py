"""The consumer's path from messages to Redis, with the test choosing each window's bounds."""

import json
import tomllib
import uuid
from functools import partial

import numpy as np
from confluent_kafka import Message

from stream import Client, config
from stream.consumer.folding import fold_window
from stream.consumer.positions import Positions
from stream.consumer.window import Window
from stream.events.reader import Reader
from stream.events.times import to_ms
from stream.kafka.records import Records
from stream.store.clusters import cluster_priors
from stream.store.namespace import Namespace, fingerprint
from stream.store.shards import Partition, open_shards, read_shards
from stream.store.writer import Writer
from tests.support import oracle
from tests.support.command import Commands

PARTITION = Partition("topic", "id", 0)


class Direct(Commands):
    def __init__(self, url, settings="", namespace=None):
        self.redis, self.namespace = url, namespace or f"test-{uuid.uuid4().hex[:12]}"
        loaded = config.load(None, {}, tomllib.loads(settings))
        self.model = loaded.resolved_model()
        self.store = Namespace(url, self.namespace)
        self.store.claim(self.model, change=True)
        open_shards(self.store, range(64), fingerprint(self.model))
        self.reader = Reader(loaded.events.mapping(None), self.model)
        self.writer = Writer(self.store, self.model)
        self.offset = 0

    def positions(self):
        return Positions([PARTITION], [PARTITION], read_shards(self.store))

    def write(self, events, first_offset=None, positions=None):
        """One window. Gives the shards' receipts, or raises what stopped one of them."""
        first = self.offset if first_offset is None else first_offset
        window, positions = Window([PARTITION], np.array([first])), positions or self.positions()
        if events:
            now = (1, int(to_ms()))
            messages = [
                Message("topic", 0, first + i, value=json.dumps(e).encode(), timestamp=now)
                for i, e in enumerate(events)
            ]
            records = Records("topic", messages)
            window.cover(records, 1.0)
            window.add(records, *self.reader.read(records.batch(), to_ms()))
        assert not window.letters, window.letters[0].rejection
        clusters = partial(cluster_priors, self.store, self.model)
        update, _ = fold_window(self.model, window, positions, clusters)
        calls = self.writer.calls(update, positions.advance(positions.past(window.ends)))
        receipts, failure = self.writer.send(calls)
        if failure:
            raise failure
        self.offset = first + len(events)
        return receipts

    def counts(self, table, **fields):
        """Write (successes, trials) for each item."""
        self.write(
            [{"item": i, "successes": s, "trials": n, **fields} for i, (s, n) in table.items()]
        )
        return self

    def stored(self):
        return oracle.stored(self.redis, self.namespace)

    def client(self, **options):
        return Client(self.redis, self.namespace, **options)
