"""Choosing, the HTTP API, and the commands."""

import json
import os
import random
import re
import subprocess
import sys
import time
import timeit
from functools import partial
from itertools import cycle

import numpy as np

from stream.clock import Clock
from stream.events.ids import new_decision_id
from stream.events.times import to_ms
from stream.local.process import Process, free_port
from stream.local.programs import program
from stream.serving.fits import read_regression
from stream.serving.query import Query
from stream.serving.snapshot import Snapshot
from stream.serving.source import Name, Source
from stream.serving.updates import Updates
from tests.benchmarks import report
from tests.benchmarks.contenders import PEERS, PEERS_PYTHON, race
from tests.benchmarks.loads import as_json, fill
from tests.benchmarks.segments import full_cells
from tests.support.direct import Direct
from tests.support.oracle import connect

SIZES = 10, 100, 1000


def _contexts(servers):
    store = Direct(servers.redis.url)
    for size in SIZES:
        store.counts({f"item-{n}": (5 + n % 3, 100) for n in range(size)}, context=size)
    return store


def _microseconds(call):
    """Over more than a second, so that refreshing the snapshot is paid for."""
    call()  # the first may import SciPy, and would pass for a slow one
    timer = timeit.Timer(call)
    calls = timer.autorange()[0]
    return sum(timer.repeat(6, calls)) / (6 * calls) * 1e6


def choosing(servers, _):
    store, times = _contexts(servers), {}
    calls = {
        "betastream": lambda client, items: partial(client.choose, items, context=len(items)),
        "betastream, a whole context": lambda client, items: partial(
            client.choose, context=len(items)
        ),
        "betastream, with a user key": lambda client, items: partial(
            client.choose, context=len(items), user="u"
        ),
        "betastream, with the probability": lambda client, items: partial(
            client.choose, context=len(items), probability=True
        ),
        "betastream, with values and costs": lambda client, items: partial(
            client.choose, context=len(items), values=80, costs=dict.fromkeys(items, 0.5)
        ),
        "betastream `posteriors`": lambda client, items: partial(
            client.posteriors, context=len(items)
        ),
        "betastream `compare`": lambda client, items: partial(client.compare, context=len(items)),
    }
    for label, call in calls.items():
        for size in SIZES:
            with store.client() as client:
                items = [f"item-{n}" for n in range(size)]
                times.setdefault(label, []).append(_microseconds(call(client, items)))
    command = PEERS_PYTHON, "-Wignore", PEERS / "bandits.py", *map(str, SIZES)
    theirs = json.loads(subprocess.check_output(command))
    ratios = [
        min(peers) / ours
        for ours, *peers in zip(times["betastream"], *theirs.values(), strict=True)
    ]
    rows = [[label, *(f"{us:,.1f}" for us in row)] for label, row in (theirs | times).items()]
    rows.append(["Fastest peer / betastream", *(f"{ratio:.1f}x" for ratio in ratios)])
    report.table("Microseconds for a choice", ["Items", *(f"{size:,}" for size in SIZES)], rows)


def segments(servers, _):
    """A choice with three features, and the reading and fitting that the refresher does for it."""
    stores = [_with_cells(servers, *size) for size in ((10, (10, 3, 2)), (100, (40, 7, 3)))]
    store, visits = stores[0]
    items, rows = [f"item-{n}" for n in range(10)], []
    for label, features in (
        ("One segment", visits[:1]),
        ("60 segments in turn", visits),
        ("With a user id as a fourth feature", [visits[n % 60] | {"u": n} for n in range(10**5)]),
    ):
        with store.client() as client:
            turns = cycle(features)
            took = _microseconds(lambda c=client, t=turns: c.choose(items, features=next(t)))
        rows.append([label, f"{took:.1f}"])
    report.table("A choice among 10 items with three features", ["", "Microseconds"], rows)

    rows = []
    for store, visits in stores:
        source = Source(store.redis, store.namespace, 5)
        records = source.answer(store.model, Query("", None, {}), None)
        refit = partial(read_regression, source, store.model, records, to_ms())
        took = np.median(timeit.repeat(refit, number=1, repeat=5))
        rows.append([len(records), f"{len(records) * len(visits):,}", f"{took * 1e3:.0f}"])
    report.table("A refit, with reading the cells", ["Items", "Cells", "ms"], rows)


def _with_cells(servers, items, sizes):
    cells = full_cells(items, sizes)
    events = [
        {"item": f"item-{item}", "features": dict(s.features), "trials": n, "successes": k}
        for item, s, n, k in zip(*cells, strict=True)
    ]
    visits = [event["features"] for event in events[: len(events) // items]]
    return Direct(servers.redis.url).write(events), visits


def snapshot(servers, _):
    """What keeping many contexts fresh costs Redis, and a choice among ever different items."""
    store, rng, rows = Direct(servers.redis.url), random.Random(0), []
    events = [{"context": n, "item": item, "reward": 1} for n in range(1000) for item in "abc"]
    store.write(events)
    for label, items, per_window in (
        ("Named items, no events", list("abc"), 0),
        ("Named items, 500 events/s", list("abc"), 50),
        ("Whole contexts, no events", None, 0),
        ("Whole contexts, 500 events/s", None, 50),
    ):
        with store.client() as client:
            for context in range(1000):
                client.choose(items, context=context)
            rows.append([label, *_following(store, client, items, events, per_window, rng)])
    report.table("1,000 contexts of 3 items", ["", "Redis commands/s", "Stale choices"], rows)

    store.counts(dict.fromkeys(range(10_000), (5, 100)))
    with store.client() as client:
        sets = cycle([rng.sample(range(10_000), 100) for _ in range(5000)])
        client.choose(range(10_000))
        took = _microseconds(lambda: client.choose(next(sets)))
    report.table(
        "A different 100 of 10,000 items", ["Microseconds for a choice"], [[f"{took:.0f}"]]
    )


def _following(store, client, items, events, per_window, rng):
    """Commands a second beyond the writer's own, and the share of choices that were stale."""
    redis = connect(store.redis)

    def commands_per_s(choices):
        before, started = redis.info("stats")["total_commands_processed"], time.monotonic()
        for tick in range(1, 51):
            if per_window:
                store.write(rng.sample(events, per_window))
            stale.extend(client.choose(items, context=rng.randrange(1000)).stale for _ in choices)
            time.sleep(max(started + tick / 10 - time.monotonic(), 0))
        done = redis.info("stats")["total_commands_processed"] - before
        return done / (time.monotonic() - started)

    stale = []
    both = commands_per_s(range(200))
    client.close()
    return f"{both - commands_per_s(()):,.0f}", f"{sum(stale) / len(stale):.1%}"


def http(servers, _):
    store, port, rows = _contexts(servers), free_port(), []
    command = sys.executable, "-m", "stream", "serve", "--port", port
    candidates = {"context": 100, "items": [f"item-{n}" for n in range(100)]}
    with Process(command, servers.folder / "api.log", port, store.environment()):
        for label, path, body in (
            ("Empty route", "/healthz", None),
            ("Choose among a context's 10", "/v1/choose", {"context": 10}),
            ("Choose among 100 given", "/v1/choose", candidates),
            ("Choose among 10, with a user key", "/v1/choose", {"context": 10, "user": "u"}),
            ("One posterior", "/v1/posteriors?context=10&item=item-1", None),
            ("Compare 10", "/v1/compare", {"context": 10}),
        ):
            rate, p99 = _under_load(servers, port, path, body, 16)
            rows.append([label, f"{rate:,.0f}", p99])
    report.table("HTTP, one process, 16 connections", ["", "Requests/s", "p99"], rows)


def loop(servers, given):
    """A call to /v1/events waits for Kafka, so it takes many connections to keep a server busy."""
    store, port = _contexts(servers), free_port()
    servers.brokers.create(store.namespace, 4)
    writing = "--kafka", servers.brokers.hosts, "--topic", store.namespace
    command = sys.executable, "-m", "stream", "serve", "--port", port, *writing
    conversion = {"kind": "conversion", "item": "item-1", "context": 10}
    conversion["decision_id"] = new_decision_id(to_ms())
    with Process(command, servers.folder / "loop.log", port, store.environment()):
        calls = {
            "Empty route": ("/healthz", None),
            "Choose among 10, and report it": ("/v1/choose", {"context": 10, "report": True}),
            "A conversion, confirmed by Kafka": ("/v1/events", conversion),
        }
        turns = [
            [_under_load(servers, port, *call, 256)[0] for call in calls.values()]
            for _ in range(given.repeats)
        ]
    rates = np.median(turns, axis=0)
    rows = [[n, f"{r:,.0f}", f"{r / rates[0]:.0%}"] for n, r in zip(calls, rates, strict=True)]
    headings = "", "Requests/s", "Of the empty route"
    report.table("The loop over HTTP, one process, 256 connections", headings, rows)


def _under_load(servers, port, path, body, connections):
    """Requests a second, and the 99th percentile of their times."""
    script = servers.folder / "request.lua"
    script.write_text(f"wrk.method = 'POST'; wrk.body = '{json.dumps(body)}'" if body else "")
    load = program("wrk", "wrk"), "-t1", f"-c{connections}", "--latency", "-s", script
    for duration in "-d1s", "-d5s":  # the first is to warm up
        shown = subprocess.check_output(
            [*load, duration, f"http://127.0.0.1:{port}{path}"], text=True
        )
    assert "Non-2xx" not in shown, shown
    return float(re.search(r"Requests/sec:\s+(\S+)", shown)[1]), re.search(r"99%\s+(\S+)", shown)[1]


def refresh(servers, _):
    """Every item has a month of history, and has changed since the last refresh."""
    rows = []
    for label, contexts in ("In one context", 1), ("In 100 contexts", 100):
        store, rng = Direct(servers.redis.url), np.random.default_rng(0)
        names = [Name(str(n % contexts), f"item-{n}") for n in range(1000)]
        ages_s = np.geomspace(30 * 86_400, 1, 80)
        now_ms, spans_s = to_ms(), ages_s - [*ages_s[1:], 0]
        store.write(
            [e for age, span in zip(ages_s, spans_s, strict=True)
             for e in _traffic(rng, names, now_ms - age * 1000, span)]
        )  # fmt: skip
        updates = Updates(Source(store.redis, store.namespace, 5), Clock())
        held = updates.with_items(updates.refreshed(Snapshot()), names, ())
        times_ms = []
        for _ in range(15):
            store.write(_traffic(rng, names, to_ms(), 0.25))
            started = time.perf_counter()
            held = updates.refreshed(held)
            times_ms.append((time.perf_counter() - started) * 1000)
        rows.append([label, f"{np.median(times_ms):.1f}", f"{min(times_ms):.1f}"])
    report.table("Milliseconds to refresh 1,000 busy items", ["", "Median", "Least"], rows)


def _traffic(rng, names, at_ms, span_s):
    """For each item, 20 trials a second at a rate of 5%."""
    trials = int(20 * span_s) + 1
    hits = rng.binomial(trials, 0.05, len(names)).tolist()
    return [
        name._asdict() | {"trials": trials, "successes": successes, "ts": int(at_ms)}
        for name, successes in zip(names, hits, strict=True)
    ]


def commands(servers, given):
    columns, when, pair = {}, "2023-11-14 22:13:20", ["sku-1", "sku-2"]
    for items in 1000, given.events // 5:
        load = fill(servers.brokers, items * 5, items, seed=2)
        namespace = race(servers, load, "betastream", check=False).namespace
        lines, table, full = (servers.folder / name for name in ("e.jsonl", "e.csv", "full.jsonl"))
        lines.write_bytes(b"\n".join(as_json(n, n, n % 2, 1_700_000_000 + n) for n in range(items)))
        table.write_text(
            "item,reward,ts\n" + "".join(f"sku-{n},0.{n % 10},{when}\n" for n in range(items))
        )
        environment = os.environ | {
            "BETASTREAM_REDIS": servers.redis.url, "BETASTREAM_NAMESPACE": namespace,
            "BETASTREAM_KAFKA": servers.brokers.hosts, "BETASTREAM_TOPIC": load.topic,
        }  # fmt: skip
        for label, arguments in {
            "--help": [], "show": ["sku-1"], "choose": pair, "compare": pair,
            "status": [], "top": [], "export": [], "export --full": [],
            "import": [full, "--namespace=copy"], "prune": ["--idle=1d"],
            "check (JSON Lines)": [lines], "send (JSON Lines)": [lines], "send (CSV)": [table],
        }.items():  # fmt: skip
            words = [sys.executable, "-m", "stream", *label.partition(" (")[0].split(), *arguments]
            with open(full if "--full" in label else os.devnull, "wb") as output:
                started = time.perf_counter()
                subprocess.run(
                    words, env=environment, stdout=output, stderr=subprocess.DEVNULL, check=True
                )
            columns.setdefault(f"`{label}`", []).append(f"{time.perf_counter() - started:.2f}")
    headings = "Items or lines", "1,000", f"{given.events // 5:,}"
    report.table(
        "Seconds for a command, start-up included", headings, [[k, *v] for k, v in columns.items()]
    )
