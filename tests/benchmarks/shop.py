"""A shop's traffic: impressions and conversions with ids, attribution, and what they occupy."""

import time
import uuid

import msgspec
import numpy as np
import redis
from confluent_kafka import Producer

from stream.events.ids import new_decision_id
from tests.benchmarks import report
from tests.benchmarks.contenders import race
from tests.benchmarks.loads import Load, expected
from tests.support import formats, oracle
from tests.support.direct import Direct

ITEMS, CONTEXTS, CONVERTING, RESENT = 10_000, 20, 0.05, 0.01
CONVERSION_MS, RESEND_MS = 60_000, 10_000  # the most by which each trails


def whole(shown, _, ts):
    return shown, shown | {"kind": "conversion", "shown_ts": shown["ts"], "ts": ts}


def by_decision(shown, _, ts):
    return shown, {"kind": "conversion", "decision_id": shown["decision_id"], "ts": ts}


def by_user(shown, user, ts):
    return shown | {"user": user}, {"kind": "conversion", "user": user, "ts": ts}


def by_user_alone(shown, user, ts):
    return by_user({name: v for name, v in shown.items() if name != "decision_id"}, user, ts)


def in_segments(shown, user, ts):
    features = {"country": f"c{hash(user) % 10}", "device": f"d{hash(user) % 3}"}
    return whole(shown | {"features": features}, user, ts)


def entry(item):
    """Each item belongs to one context."""
    return f"context:page-{item % CONTEXTS}:item:sku-{item}"


def fill(brokers, impressions, shape=whole, encode=msgspec.json.encode, *, keyed=False):
    """An impression a millisecond. The Reporter sends no key, but a peer with a store needs one."""
    rng, odds = np.random.default_rng(0), np.arange(1, ITEMS + 1) ** -1.1
    items = rng.choice(ITEMS, impressions, p=odds / odds.sum())
    converts = rng.random(impressions) < CONVERTING
    times = int(time.time() * 1000) - impressions - 2 * CONVERSION_MS + np.arange(impressions)
    decisions = list(map(new_decision_id, times.tolist()))

    # Each message's impression, whether it is that one's conversion, and when it happened.
    numbers = np.append(np.arange(impressions), np.flatnonzero(converts))
    follows = np.arange(len(numbers)) >= impressions
    happened = times[numbers] + follows * rng.integers(CONVERSION_MS, size=len(numbers))
    resent = np.flatnonzero(rng.random(len(numbers)) < RESENT * (shape is not by_user_alone))
    sent = np.append(happened, happened[resent] + rng.integers(RESEND_MS, size=len(resent)))
    order = np.append(np.arange(len(numbers)), resent)[np.argsort(sent, kind="stable")]

    brokers.create(topic := f"shop-{uuid.uuid4().hex[:8]}", 4)
    options = {"linger.ms": 50, "compression.type": "zstd", "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": brokers.hosts, "log_level": 0, **options})
    columns = numbers, items[numbers], times[numbers], follows, happened
    rows = zip(*(c[order].tolist() for c in columns), np.sort(sent).tolist(), strict=True)
    for number, item, shown_ts, is_conversion, ts, sent_ms in rows:
        shown = {"kind": "impression", "item": f"sku-{item}", "context": f"page-{item % CONTEXTS}"}
        shown |= {"decision_id": decisions[number], "ts": shown_ts}
        event = shape(shown, f"user-{number}", ts)[is_conversion]
        producer.produce(topic, encode(event), entry(item) if keyed else None, timestamp=sent_ms)
        if number % 10_000 == 0:
            producer.poll(0)
    assert producer.flush(120) == 0
    wanted = expected(ITEMS, items, converts.astype(int), times)
    return Load(topic, len(order), wanted, "reported", entry=entry)


def fill_avro(brokers, impressions, registry):
    encode = formats.avro(registry, formats.SHOP_AVRO)
    settings = f"events.format = 'avro'\nevents.registry.url = '{registry.url}'"
    load = fill(brokers, impressions, encode=encode, keyed=True)
    return load._replace(shape="avro", settings=settings)


def reported(servers, given):
    impressions, rows = given.events // 4, []
    for label, shape, settings in (
        ("As the Reporter sends them", whole, ""),
        ("With two features", in_segments, ""),
        ("Attributed by decision", by_decision, "attribution.by = 'decision_id'"),
        ("Attributed by user", by_user, "attribution.by = 'user'"),
        ("Likewise, with no decision ids or resends", by_user_alone, "attribution.by = 'user'"),
    ):
        load = fill(servers.brokers, impressions, shape)._replace(settings=settings)
        runs = [race(servers, load, "betastream") for _ in range(given.repeats)]
        memory_mb, each = max(run.memory_mb for run in runs), runs[0].redis_bytes / impressions
        rows.append([label, report.spread(runs), f"{memory_mb:.0f}", f"{each:.0f}"])
    headings = "", "Thousand events/s", "Peak MB", "Redis bytes/impression"
    report.table(f"{impressions:,} impressions, and their conversions", headings, rows)


def memory(servers, _):
    """Redis's whole memory for each item or id, in a namespace that has nothing else."""
    client, rng = redis.Redis.from_url(servers.redis.url), np.random.default_rng(0)
    now_ms, month_ms = int(time.time() * 1000), 30 * oracle.DAY_MS
    ages_ms = np.geomspace(month_ms, 500, 150).astype(int).tolist()

    def few(items):
        for age_ms in month_ms, month_ms // 7, 0:
            yield [{"item": f"sku-{n}", "reward": n % 2, "ts": now_ms - age_ms} for n in items]

    def busy(items):
        for age_ms in ages_ms:  # 50 trials a second
            counts = {"trials": age_ms // 200 + 1, "successes": age_ms // 230}
            yield [{"item": f"sku-{n}", "ts": now_ms - age_ms} | counts for n in items]

    def busy_with_conversions(items):
        for age_ms in ages_ms:
            shown_ms, delay_ms = now_ms - age_ms, int(min(rng.lognormal(10, 3), age_ms))
            weight = min(age_ms // 200 + 20, 10**6)
            shown = {"kind": "impression", "ts": shown_ms, "weight": weight}
            late = {"kind": "conversion", "shown_ts": shown_ms, "ts": shown_ms + delay_ms}
            late["weight"] = weight // 20
            yield [event | {"item": f"sku-{n}"} for n in items for event in (shown, late)]

    def ids(numbers):
        for first in numbers[::20_000]:
            yield [{"item": n % 100, "reward": 1, "event_id": n} for n in numbers[first:][:20_000]]

    rows = []
    for label, windows, count in (
        ("An item with three events over a month", few, 30_000),
        ("A busy item with a month of rewards", busy, 500),
        (
            "A busy item with a month of impressions and dated conversions",
            busy_with_conversions,
            500,
        ),
        ("An id", ids, 500_000),
    ):
        client.flushall()
        store = Direct(servers.redis.url, namespace="betastream")
        for window in windows(range(count)):
            store.write(window)
        client.delete(*client.keys("betastream:changes:*"))  # which does not grow with the items
        client.client_kill_filter(_type="normal", skipme=True)
        full = client.info("memory")["used_memory"]
        client.flushall()
        rows.append([label, f"{(full - client.info('memory')['used_memory']) / count:,.0f}"])
    report.table("Redis's memory", ["", "Bytes"], rows)
