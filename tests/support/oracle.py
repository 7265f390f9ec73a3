"""The formula of docs/model.md, event by event, and Redis read without the product's help."""

from collections import defaultdict
from urllib.parse import unquote

import pytest
import redis

DAY_MS = 86_400_000


def expected(events, gamma=0.99, prior=(1, 1), toward="floor"):
    """By (context, item): the hash's numbers at the item's newest event."""
    rows, seen = defaultdict(list), set()
    for e in events:
        kind, weight = e.get("kind", "reward"), e.get("weight", 1)
        trials = e.get("trials", int(kind != "conversion")) * weight
        successes = e.get("successes", e.get("reward", int(kind == "conversion"))) * weight
        for item in e["item"] if isinstance(e["item"], list) else [e["item"]]:
            name = str(e.get("context", "")), str(item)
            token = (kind, e["decision_id"]) if "decision_id" in e else e.get("event_id")
            if token is None or (name, token) not in seen:
                seen.add((name, token))
                rows[name].append((e["ts"], trials, successes))
    return {name: _posterior(own, gamma, prior, toward) for name, own in rows.items()}


def _posterior(rows, gamma, prior, toward):
    first, last = min(rows)[0], max(rows)[0]
    left = gamma ** ((last - first) / DAY_MS) if toward == "floor" else 1
    hits = sum(s * gamma ** ((last - ts) / DAY_MS) for ts, _, s in rows)
    misses = sum((n - s) * gamma ** ((last - ts) / DAY_MS) for ts, n, s in rows)
    return {
        "alpha": prior[0] * left + hits,
        "beta": prior[1] * left + max(misses, 0),
        "ts": last,
        "trials": sum(n for _, n, _ in rows),
        "successes": sum(s for _, _, s in rows),
    }


def connect(url):
    client = redis.Redis.from_url(url, decode_responses=True, protocol=2)
    if client.info("cluster").get("cluster_enabled"):
        return redis.RedisCluster.from_url(url, decode_responses=True, protocol=2)
    return client


def stored(url, namespace):
    """Every item hash that a scan of the keyspace finds. Each must be in an index."""
    client, keys, indexed = connect(url), {}, set()
    for key in set(client.scan_iter(f"{namespace}:*", count=5000)):
        entry = key.removeprefix(f"{namespace}:")
        entry = entry.partition("}:")[2] if entry.startswith("{") else entry
        if entry.startswith("index:"):
            indexed.update(client.zrange(key, 0, -1))
        elif entry.startswith(("item:", "context:")):
            keys[entry] = key
    assert indexed == set(keys)
    pipeline = client.pipeline(transaction=False)
    for key in keys.values():
        pipeline.hgetall(key)
    return dict(zip(map(_name, keys), pipeline.execute(), strict=True))


def _name(entry):
    if entry.startswith("item:"):
        return "", entry[5:]
    _, context, _, item = entry.split(":", 3)
    return unquote(context), item


def assert_equal(found, wanted):
    """Times and whole trial counts exactly, the rest within 1e-9."""
    assert found.keys() == wanted.keys()
    for name, numbers in wanted.items():
        actual = {field: float(found[name][field]) for field in numbers}
        assert actual == pytest.approx(numbers, rel=1e-9, abs=1e-9), name
        assert actual["ts"] == numbers["ts"], name
        if isinstance(numbers["trials"], int):
            assert actual["trials"] == numbers["trials"], name
