"""Topics full of seeded events, and what Redis must hold once one has been read."""

import uuid
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import redis
from confluent_kafka import Producer

from tests.support.traffic import START_MS

RATE = np.log(0.99) / 86_400_000


def as_json(number, item, reward, ts):
    return b'{"item":"sku-%d","reward":%d,"ts":%d}' % (item, reward, ts)


class Load(NamedTuple):
    topic: str
    events: int
    wanted: np.ndarray | None = None  # alpha, beta, ts and trials, by item
    shape: str = "rewards"  # or "reported", or "avro", for the peers
    settings: str = ""  # for betastream
    entry: Callable[[int], str] = "item:sku-{}".format

    def check(self, url, namespace):
        """Every item's hash, against the formula."""
        client, items = redis.Redis.from_url(url, protocol=2), np.flatnonzero(self.wanted[3])
        for page in np.array_split(items, len(items) // 20_000 + 1):
            pipeline = client.pipeline(transaction=False)
            for item in page.tolist():
                pipeline.hmget(f"{namespace}:{self.entry(item)}", "alpha", "beta", "ts", "trials")
            found, wanted = np.array(pipeline.execute(), dtype=float).T, self.wanted[:, page]
            np.testing.assert_allclose(found[:2], wanted[:2], rtol=1e-9)
            np.testing.assert_array_equal(found[2:], wanted[2:])


def fill(brokers, events, items, zipf=0.0, encode=as_json, partitions=4, seed=0):
    """Keyed by item, as the peers with a state store need; an event a millisecond."""
    rng = np.random.default_rng(seed)
    odds = np.arange(1, items + 1) ** -zipf
    chosen = rng.choice(items, events, p=odds / odds.sum())
    rewards, times = (rng.random(events) < 0.1).astype(int), START_MS + np.arange(events)

    brokers.create(topic := f"load-{uuid.uuid4().hex[:8]}", partitions)
    options = {"linger.ms": 50, "enable.idempotence": True, "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": brokers.hosts, "log_level": 0, **options})
    for page in np.array_split(np.arange(events), events // 200_000 + 1):
        for row in zip(
            *(c.tolist() for c in (page, chosen[page], rewards[page], times[page])), strict=True
        ):
            producer.produce(topic, encode(*row), b"sku-%d" % row[1])
        assert producer.flush(120) == 0

    return Load(topic, events, expected(items, chosen, rewards, times))


def expected(items, chosen, rewards, times):
    first, last = np.full(items, times[-1]), np.zeros(items, int)
    np.minimum.at(first, chosen, times)
    np.maximum.at(last, chosen, times)
    kept, prior = np.exp(RATE * (last[chosen] - times)), np.exp(RATE * (last - first))
    shapes = [prior + np.bincount(chosen, kept * share, items) for share in (rewards, 1 - rewards)]
    return np.array([*shapes, last, np.bincount(chosen, minlength=items)])
