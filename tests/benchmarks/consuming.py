"""The consumer: against its peers, at other sizes, in each format, and its latency."""

import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from statistics import median

import msgspec
import numpy as np
import redis
from confluent_kafka import Producer

from stream.local.process import Process, wait_for
from tests.benchmarks import report
from tests.benchmarks.contenders import PEERS, betastream, peer, race, two_consumers
from tests.benchmarks.loads import Load, as_json, fill
from tests.support import formats, oracle
from tests.support.cluster import Cluster
from tests.support.registry import Registry

LOADS = {"hot": (1000, 0.0), "skewed": (100_000, 1.1), "wide": (1_000_000, 0.0)}


def peers(servers, given):
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    results, rows = {}, []
    for name, (items, zipf) in LOADS.items():
        if name not in given.loads:
            continue
        load = fill(servers.brokers, given.events, items, zipf)
        race(servers, load, "bare consume()")  # warms the broker up
        runs = results[name] = {contender: [] for contender in given.contenders}
        for _ in range(given.repeats):
            for contender, its in runs.items():
                if not its or given.events / report.speed(its) < given.patience:
                    its.append(race(servers, load, contender))
        for contender, its in runs.items():
            cpu, memory, start = (median(run[i] for run in its) for i in (1, 2, 3))
            ratio = report.speed(runs["betastream"]) / report.speed(its)
            rows.append(
                [
                    name,
                    contender,
                    report.spread(its),
                    f"{ratio:.2f}x",
                    f"{cpu:.2f}",
                    f"{memory:.0f}",
                    f"{start:.1f}",
                ]
            )
    headings = (
        "Load",
        "Contender",
        "Thousand events/s",
        "betastream is",
        "CPU µs/event",
        "Peak MB",
        "Start s",
    )
    report.table(f"Draining {given.events:,} events", headings, rows)
    if given.chart:
        report.chart(results, given.chart)


def scale(servers, given):
    """What a tenfold load costs, and what a wide catch-up does to another client's reads."""
    rows = []
    for events, items in (
        (given.events // 10, 1000),
        (given.events, 1000),
        (given.events // 10, 100_000),
        (given.events, 1_000_000),
    ):
        load = fill(servers.brokers, events, items, seed=1)
        runs = [race(servers, load, "betastream", check=False) for _ in range(given.repeats)]
        with _polling(servers.redis.url, "any") as reads:
            race(servers, load, "betastream", check=False)
        p99_ms = np.percentile([end - start for start, end, _ in reads], 99) * 1000
        per_item = runs[0].redis_bytes / np.count_nonzero(load.wanted[3]) if items > 1000 else None
        cpu, memory = median(run.cpu_us for run in runs), max(run.memory_mb for run in runs)
        rows.append(
            [
                f"{events:,}",
                f"{items:,}",
                report.spread(runs),
                f"{cpu:.2f}",
                f"{memory:.0f}",
                f"{per_item:.0f}" if per_item else "",
                f"{p99_ms:.1f}",
            ]
        )
    headings = (
        "Events",
        "Items",
        "Thousand events/s",
        "CPU µs/event",
        "Peak MB",
        "Redis bytes/item",
        "Reader's p99 ms",
    )
    report.table("Scale", headings, rows)


def features(servers, given):
    def event(_, item, reward, ts):
        return {"item": f"sku-{item}", "reward": reward, "ts": ts}

    def nested(_, item, reward, ts):
        return b'{"e":"%s","p":{"sku":"sku-%d"},"at":%d}' % (b"buy" if reward else b"see", item, ts)

    def verbose(number, item, reward, ts):
        at = datetime.fromtimestamp(ts / 1000, UTC)
        more = {"ts": at, "context": "home", "user": f"user-{number}"}
        return msgspec.json.encode(event(number, item, reward, ts) | more)

    def sometimes_bad(number, *row):
        return as_json(number, *row) if number % 1000 else b'{"item":'

    def with_field(template):
        return lambda number, item, *rest: (
            as_json(number, item, *rest)[:-1] + template(number, item)
        )

    def case(number, *_):
        states = ("yn"[hash((number, node)) % 7 == 0] for node in range(8))
        return msgspec.json.encode({"case": dict(zip("ABCDEFGH", states, strict=True))})

    mapping = (
        "[events]\nitem = 'p.sku'\nts = 'at'\noutcome = {from = 'e', values = {buy = 1, see = 0}}"
    )
    chain = zip("ABCDEFGH", [[], *map(list, "ABCDEFG")], strict=True)
    network = "".join(f"[network.{n}]\nstates = ['y', 'n']\nparents = {p}\n" for n, p in chain)
    events, rows, native = given.events // 2, [], []

    def measure(
        label, encode=as_json, events=events, partitions=4, contender="betastream", **options
    ):
        load = fill(servers.brokers, events, 1000, encode=encode, partitions=partitions)
        runs = [race(servers, load, contender, **options) for _ in range(given.repeats)]
        native[:] = native or runs
        rows.append(
            [label, report.spread(runs), f"{report.speed(runs) / report.speed(native):.0%}"]
        )
        return load, runs[-1]

    with ExitStack() as stack:
        measure("Native JSON")
        measure("Mapped JSON (nested path, value map)", nested, settings=mapping)
        measure(
            "MessagePack",
            lambda *row: msgspec.msgpack.encode(event(*row)),
            settings="events.format = 'msgpack'",
        )
        registry = stack.enter_context(Registry())
        for name, encoder in formats.ENCODERS.items():
            settings, encode = (
                f"events.format = '{name}'\nevents.registry.url = '{registry.url}'",
                encoder(registry),
            )
            measure(
                name,
                lambda *row, encode=encode: encode(event(*row)),
                events // 20,
                settings=settings,
            )
        measure("RFC 3339 times, a context and a field that is not read", verbose, check=False)
        measure("One message in 1,000 bad", sometimes_bad, check=False)
        with_id = with_field(lambda number, _: b',"event_id":"e-%d"}' % number)
        measure("An id on every event", with_id, events // 2)
        measure(
            "Per-event Lua on those, without deduplication",
            with_id,
            events // 10,
            contender="per-event Lua",
        )
        measure(
            "A cluster on every event",
            with_field(lambda _, item: b',"cluster":"c%d"}' % (item % 20)),
            check=False,
        )
        measure("Cases of an eight-node network", case, events // 5, settings=network, check=False)
        measure("Two consumers", events=given.events, contender=two_consumers)
        measure("100 partitions", partitions=100)
        url = stack.enter_context(Cluster(servers.folder)).url
        load, run = measure("Redis Cluster (3 primaries, 3 replicas)", url=url, check=False)
        assert (
            sum(int(row["trials"]) for row in oracle.stored(url, run.namespace).values())
            == load.events
        )
    report.table(
        "Formats and features, on 1,000 items", ["", "Thousand events/s", "Of native"], rows
    )


def latency(servers, given, seconds=10):
    """10,000 events a second on 1,000 items. One in a hundred is a probe, which a reader awaits."""
    bare = peer(sys.executable, PEERS / "plain.py", "probe")
    delays = {"betastream": [], "bare consumer": []}
    for turn in range(1 + given.repeats):
        for name, contender in zip(delays, (betastream, bare), strict=True):
            measured = _delays_ms(servers, contender, seconds)
            delays[name] += measured if turn else []  # the first turn warms the broker's JIT up
    rows = [[n, *(f"{ms:.1f}" for ms in np.percentile(d, [50, 99]))] for n, d in delays.items()]
    title = "From produce to visible in Redis, at 10,000 events/s"
    report.table(title, ["", "Median ms", "p99 ms"], rows)


def _delays_ms(servers, contender, seconds):
    redis.Redis.from_url(servers.redis.url).flushall()
    servers.brokers.create(topic := f"latency-{time.time_ns()}", 4)
    command, namespace = contender(servers, Load(topic, seconds * 10_000))
    command = [part for part in command if part != "--until-caught-up"]
    with Process(command, servers.folder / f"{topic}.log") as process:
        wait_for(lambda: "reading" in process.log.read_text(), "the consumer")
        time.sleep(1)
        with _polling(servers.redis.url, f"{namespace}:item:probe") as reads:
            sent = _paced(servers.brokers.hosts, topic, seconds)
            wait_for(lambda: reads[-1][2] == len(sent), "the last probe")
    _, seen_at, counts = np.array(reads).T
    delays = seen_at[np.searchsorted(counts, np.arange(len(sent)) + 1)] - sent
    return (delays[100:] * 1000).tolist()  # the first second opens connections


def _paced(hosts, topic, seconds):
    producer, sent = (
        Producer({"bootstrap.servers": hosts, "linger.ms": 1, "sticky.partitioning.linger.ms": 0}),
        [],
    )
    producer.list_topics(topic)
    started = time.perf_counter()
    for number in range(seconds * 10_000):
        if number % 10 == 0:
            time.sleep(max(started + number / 10_000 - time.perf_counter(), 0))
            producer.poll(0)
        if number % 100 == 0:
            sent.append(time.perf_counter())
            producer.produce(topic, b'{"item":"probe","reward":1}', partition=0)
        else:
            producer.produce(topic, b'{"item":"sku-%d","reward":0}' % (number * 7919 % 1000))
    producer.flush()
    return np.array(sent)


@contextmanager
def _polling(url, key):
    """Gives a growing list of each read's start, end and count of trials."""
    client, reads, stop = redis.Redis.from_url(url, protocol=2), [], threading.Event()

    def poll():
        while not stop.wait(0.001):
            start, trials = time.perf_counter(), client.hget(key, "trials")
            reads.append((start, time.perf_counter(), float(trials or 0)))

    (thread := threading.Thread(target=poll)).start()
    try:
        yield reads
    finally:
        stop.set()
        thread.join()
