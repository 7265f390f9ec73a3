"""The bulk of the traffic: rewards, with an oracle in NumPy that keeps up with millions."""

from contextlib import suppress

import numpy as np
from confluent_kafka import KafkaException, Producer

from tests.support import oracle
from tests.support.traffic import START_MS

ITEMS = 5000
SPAN_MS = 10 * 3_600_000
HALF_LIFE_MS = 6 * 3_600_000


class Bulk:
    """One event in twenty has an id, and as many are resent: half at once, half much later."""

    def __init__(self, rig, total, seed):
        self.rig, self.total, self.sent, self.resent = rig, total, 0, 0
        self.trials, self.hits, self.misses = np.zeros((3, ITEMS))
        self.first_ms, self.last_ms = np.full(ITEMS, np.inf), np.zeros(ITEMS)
        self._rows, self._with_ids = [], []
        self._rng = np.random.default_rng(seed)
        options = {"enable.idempotence": True, "linger.ms": 20, "log_level": 0}
        options |= {"delivery.report.only.error": True, "on_delivery": self._failed}
        self.producer = Producer({"bootstrap.servers": rig.kafka, **options})

    def send(self, count, burst=False):
        """A burst is all of item 0, with an id on each event, which makes many slices."""
        numbers = np.arange(self.sent, min(self.sent + count, self.total))
        items = self._rng.integers(1 if burst else ITEMS, size=len(numbers))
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

        self._rows.append(np.array([items, times // 1000, rewards], np.int32))
        columns = (column.tolist() for column in (numbers, items, rewards, times))
        resends = [b"not an event"]
        for number, item, reward, ts in zip(*columns, strict=True):
            value = b'{"item":%d,"reward":%d,"ts":%d}' % (item, reward, ts)
            if burst or number % 20 == 0:
                value = value[:-1] + b',"event_id":%d}' % number
                self._with_ids.append(value)
                resends += [value] * (number % 40 == 0)
            self.produce(value)
        late = self._rng.integers(len(self._with_ids), size=len(numbers) // 40).tolist()
        resends += [self._with_ids[index] for index in late]
        for value in resends:
            self.produce(value)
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

    def wrong_histories(self, stored):
        """How many items have any bucket that differs from the oracle's."""
        items, seconds, rewards = np.concatenate(self._rows, axis=1)
        now, width = (self.last_ms // 1000).astype(np.int32)[items], np.ones_like(seconds)
        while (wider := now // (2 * width) - seconds // (2 * width) >= 3).any():
            width[wider] *= 2
        buckets, rows = np.unique(
            items * np.int64(2**32) + seconds // width * width, return_inverse=True
        )
        wanted = [{} for _ in range(ITEMS)]
        for what, counts in ("trials", None), ("successes", rewards):
            for bucket, total in zip(buckets.tolist(), np.bincount(rows, counts), strict=True):
                if total:
                    wanted[bucket >> 32]["rewards", bucket % 2**32, what] = total
        found = (oracle.history_of(stored.get(("", str(i)), {"ts": 0})) for i in range(ITEMS))
        return sum(one != other for one, other in zip(found, wanted, strict=True))

    def produce(self, value, key=None):
        while True:
            with suppress(BufferError):
                return self.producer.produce(self.rig.topic, value, key)
            self.producer.poll(0.05)

    def _failed(self, error, _):
        raise KafkaException(error)
