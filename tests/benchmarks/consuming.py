"""The consumer: against its peers, at other sizes, in each format, and its latency."""

import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from statistics import median

import msgspec
import numpy as np
import psutil
import redis
from confluent_kafka import Producer

from stream.local.process import Process, wait_for
from tests.benchmarks import report, shop
from tests.benchmarks.contenders import PEERS, betastream, one_worker, peer, race
from tests.benchmarks.loads import Load, as_json, fill
from tests.support import formats, oracle
from tests.support.cluster import Cluster
from tests.support.registry import Registry

LOADS = {
    "hot": lambda brokers, events, _: fill(brokers, events, 1000),
    "skewed": lambda brokers, events, _: fill(brokers, events, 100_000, 1.1),
    "wide": lambda brokers, events, _: fill(brokers, events, 1_000_000),
    "reported": lambda brokers, events, _: shop.fill(brokers, events // 2, keyed=True),
    "Avro": lambda brokers, events, registry: shop.fill_avro(brokers, events // 2, registry),
}
# Quix is the slowest peer by far, and 0.1.0 dates conversions otherwise. With Avro, per-event Lua
# would only time fastavro.
LEFT_OUT = {"reported": {"Quix Streams", "betastream 0.1.0"}}
LEFT_OUT["avro"] = LEFT_OUT["reported"] | {"per-event Lua"}


def peers(servers, given):
    with Registry() as registry:
        for name in given.loads:
            runs = _turns(servers, LOADS[name](servers.brokers, given.events, registry), given)
            rows = [
                [
                    contender,
                    report.spread(its),
                    f"{report.speed(runs['betastream']) / report.speed(its):.2f}x",
                    f"{median(run.cpu_us for run in its):.2f}",
                    f"{max(run.memory_mb for run in its):.0f}",
                    f"{median(run.start_s for run in its):.1f}",
                ]
                for contender, its in runs.items()
            ]
            headings = "Thousand events/s", "betastream is", "CPU µs/event", "Peak MB", "Start s"
            report.table(f"Draining the {name} load", ["Contender", *headings], rows)


def _turns(servers, load, given):
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    race(servers, load, "bare consume()")  # warms the broker up
    runs = {name: [] for name in given.contenders if name not in LEFT_OUT.get(load.shape, ())}
    for _ in range(given.repeats):
        for contender, its in runs.items():
            if not its or load.events / report.speed(its) < given.patience:
                its.append(race(servers, load, contender))
    return runs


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
        cpu, memory = median(run.cpu_us for run in runs), max(run.largest_mb for run in runs)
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
        "A worker's peak MB",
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
        load = load._replace(settings=options.pop("settings", ""))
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
                events if name == "json-schema" else events // 2,
                settings=settings,
            )
        measure("RFC 3339 times, a context and a field that is not read", verbose, check=False)
        measure("One message in 1,000 bad", sometimes_bad, check=False)
        with_id = with_field(lambda number, _: b',"event_id":"e-%d"}' % number)
        measure("An id on every event", with_id, events // 2)
        measure(
            "A cluster on every event",
            with_field(lambda _, item: b',"cluster":"c%d"}' % (item % 20)),
            check=False,
        )
        measure("Cases of an eight-node network", case, events // 5, settings=network, check=False)
        measure("One worker", contender=one_worker)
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
    delays, busy = {"betastream": [], "bare consumer": []}, {}
    for turn in range(1 + given.repeats):
        for name, contender in zip(delays, (betastream, bare), strict=True):
            measured, busy[name] = _delays_ms(servers, contender, seconds)
            delays[name] += measured if turn else []  # the first turn warms the broker's JIT up
    rows = [
        [name, *(f"{ms:.1f}" for ms in np.percentile(own, [50, 99])), f"{busy[name]:.0%}"]
        for name, own in delays.items()
    ]
    title = "From produce to visible in Redis, at 10,000 events/s"
    report.table(title, ["", "Median ms", "p99 ms", "Redis's CPU"], rows)


def upkeep(servers, _, seconds=20):
    """What an idle consumer costs Redis, and how long a killed one keeps its partitions."""
    client = redis.Redis.from_url(servers.redis.url)

    def traffic():
        return sum(client.info("stats")[f"total_net_{way}_bytes"] for way in ("input", "output"))

    load = fill(servers.brokers, 100_000, 1000, partitions=1000)
    with _running(servers, betastream(servers, load)[0]):
        time.sleep(seconds)  # until the backlog is in, and the items' metrics are left alone
        before = traffic()
        time.sleep(30)
        rows = [
            ["Redis's traffic with 1,000 idle partitions", f"{(traffic() - before) / 3e4:.0f} kB/s"]
        ]
    servers.brokers.create(topic := f"failover-{time.time_ns()}", 4)
    for label, is_whole in ("a worker", False), ("a whole consumer", True):
        pause_s = _pause_s(servers, topic, is_whole=is_whole)
        rows.append([f"From a SIGKILL of {label} until all partitions move", f"{pause_s:.1f} s"])
    report.table("Upkeep", ["", ""], rows)


def _pause_s(servers, topic, *, is_whole):
    command, namespace = betastream(servers, Load(topic, 0), flags=["--workers=2", "--from=latest"])
    client = redis.Redis.from_url(servers.redis.url)
    producer = Producer({"bootstrap.servers": servers.brokers.hosts})
    with _running(servers, command) as victim, _running(servers, command):
        time.sleep(5)  # for the two to share the partitions
        first = psutil.Process(victim.pid)
        (first if is_whole else max(first.children(), key=lambda p: p.memory_info().rss)).kill()
        killed = time.perf_counter()
        for partition in range(4):
            producer.produce(topic, b'{"item":"probe","reward":1}', partition=partition)
        producer.flush()
        wait_for(lambda: client.hget(f"{namespace}:item:probe", "trials") == b"4", "the probes")
        return time.perf_counter() - killed


@contextmanager
def _running(servers, command):
    command = [part for part in command if part != "--until-caught-up"]
    with Process(command, servers.folder / f"{time.time_ns()}.log") as process:
        wait_for(lambda: "reading" in process.log.read_text(), "the consumer")
        yield process


def _delays_ms(servers, contender, seconds):
    """Also gives the share of a core that Redis took, with the reader's part in it."""
    redis.Redis.from_url(servers.redis.url).flushall()
    servers.brokers.create(topic := f"latency-{time.time_ns()}", 4)
    command, namespace = contender(servers, Load(topic, seconds * 10_000))
    server = psutil.Process(servers.redis.pid)
    with _running(servers, command):
        time.sleep(1 if contender is not betastream else 8)  # until it has settled on one worker
        with _polling(servers.redis.url, f"{namespace}:item:probe") as reads:
            server.cpu_percent()
            sent = _paced(servers.brokers.hosts, topic, seconds)
            busy = server.cpu_percent() / 100
            wait_for(lambda: reads[-1][2] == len(sent), "the last probe")
    _, seen_at, counts = np.array(reads).T
    delays = seen_at[np.searchsorted(counts, np.arange(len(sent)) + 1)] - sent
    return (delays[100:] * 1000).tolist(), busy  # the first second opens connections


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
