"""Messages through a Reader, as plain tuples."""

import json
import tomllib

import numpy as np

from stream import config
from stream.events.reader import Batch, Reader

NOW_MS = 1_800_000_000_000


def reader_for(settings=""):
    loaded = config.load(None, {}, tomllib.loads(settings))
    return Reader(loaded.events.mapping(loaded.topics[0]), loaded.resolved_model())


def observe(messages, settings="", *, reader=None, keys=None, headers=None, record_ms=NOW_MS):
    values = [m if isinstance(m, bytes | None) else json.dumps(m).encode() for m in messages]
    keys, headers = keys or [None] * len(values), headers or [()] * len(values)
    batch = Batch(values, np.full(len(values), float(record_ms)), lambda: keys, lambda: headers)
    if reader:
        return reader.read(batch, NOW_MS)
    # A reader takes quicker ways once it has met a stream's shape, and they must agree.
    reader = reader_for(settings)
    first, _, last = (reader.read(batch, NOW_MS) for _ in range(3))
    np.testing.assert_equal(_comparable(*last), _comparable(*first))
    return first


def _comparable(found, verdicts):
    clusters = [cluster for cluster in found.clusters or () if cluster]
    return found.messages, list(found.names), clusters, found.values, dict(verdicts)


def read(messages, settings="", **options):
    """For each message: its verdict as text, or its rows of (name, successes, trials, ts_ms)."""
    found, verdicts = observe(messages := list(messages), settings, **options)
    results = [str(verdicts[index]) if index in verdicts else [] for index in range(len(messages))]
    columns = (
        found.names,
        found.values.successes.tolist(),
        found.values.trials.tolist(),
        found.values.ts_ms.tolist(),
    )
    for index, *row in zip(found.messages, *columns, strict=True):
        results[index].append(tuple(row))
    return results
