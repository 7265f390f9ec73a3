"""Each way of draining a topic into Redis, run as a process of its own and timed from outside."""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import redis

from stream.local.programs import jars, java
from stream.local.servers import KAFKA_VERSION
from tests.support.formats import SHOP_AVRO as AVRO
from tests.support.released import released_code

PEERS = Path(__file__).with_name("peers")
PEERS_PYTHON = Path(__file__).parents[2] / ".venv-peers" / "bin" / "python"


class Run(NamedTuple):
    events_per_s: float  # from the assignment of partitions until all is in Redis
    cpu_us: float  # for each event, the contender's and Redis's together
    memory_mb: float  # the peaks of the contender's processes, added up
    largest_mb: float  # and the greatest of them
    start_s: float
    redis_bytes: int
    namespace: str


class Servers(NamedTuple):
    brokers: object
    redis: object  # a RedisServer
    folder: Path


def betastream(servers, load, url=None, flags=()):
    name = f"b{uuid.uuid4().hex[:9]}"  # as long as the default namespace
    (file := servers.folder / "settings.toml").write_text(load.settings)
    where = (
        f"--kafka={servers.brokers.hosts}",
        f"--topic={load.topic}",
        f"--redis={url or servers.redis.url}",
    )
    options = f"--namespace={name}", f"--config={file}", "--port=0", "--until-caught-up"
    return [sys.executable, "-m", "stream", "run", *where, *options, *flags], name


def released(servers, load):
    """Version 0.1.0, from this repository's history."""
    command, name = betastream(servers, load)
    code = released_code(servers.folder / "released")
    return ["env", f"PYTHONPATH={code}", command[0], "-P", *command[1:]], name


def one_worker(servers, load):
    return betastream(servers, load, flags=["--workers=1"])


def peer(*program):
    def command(servers, load):
        arguments = servers.brokers.hosts, load.topic, load.events, servers.redis.port
        arguments += load.shape, json.dumps(AVRO)
        return [*(part() if callable(part) else part for part in program), *arguments], "peer"

    return command


@cache
def _class_path():
    libraries = jars(
        "org.apache.avro:avro:1.12.1",
        f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}",
        "redis.clients:jedis:7.5.3",
        "org.slf4j:slf4j-nop:1.7.36",
    )
    return f"{libraries}/*"


CONTENDERS = {
    "betastream": betastream,
    "betastream 0.1.0": released,
    "bare consume()": peer(sys.executable, PEERS / "plain.py", "bare"),
    "per-event Lua": peer(sys.executable, PEERS / "plain.py", "lua"),
    "Quix Streams": peer(PEERS_PYTHON, "-Wignore", PEERS / "quix.py"),
    "Kafka Streams": peer(
        java,
        "-XX:+UseParallelGC",
        "-Xms2g",
        "-Xmx2g",
        "-cp",
        _class_path,
        PEERS / "Posteriors.java",
    ),
}


def _family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _peaks_mb(process, ended):
    """Of each of its processes. Sampled, as rusage would count the memory of their parents."""
    peaks, family, turns = {}, [], itertools.count()
    while not ended.wait(0.05):
        family = family if next(turns) % 20 else _family(process)  # which is slow
        for member in family:
            with suppress(OSError, TypeError):
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6
    return list(peaks.values())


def _cpu_s(*processes):
    """With that of their children, living or ended."""
    return sum(sum(one.cpu_times()[:4]) for process in processes for one in _family(process))


def race(servers, load, contender, check=True, **options):
    """Empties Redis, drains the load, and compares the result with the oracle.

    A contender is given by its name, or as the function that makes its command.
    """
    client = redis.Redis.from_url(servers.redis.url, protocol=2, socket_timeout=60)
    client.flushall()
    command, namespace = CONTENDERS.get(contender, contender)(servers, load, **options)
    marks, said, empty, launched = {}, [], client.info("memory")["used_memory"], time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            env=os.environ | {"TMPDIR": scratch, "JDK_JAVA_OPTIONS": f"-Djava.io.tmpdir={scratch}"},
        ) as child,
    ):  # fmt: skip
        processes = psutil.Process(child.pid), psutil.Process(servers.redis.pid)
        peaks = ThreadPoolExecutor(1).submit(_peaks_mb, processes[0], over := threading.Event())
        for line in child.stdout:
            said.append(line)
            for mark in "reading", "caught up":
                if mark in line and mark not in marks:
                    marks[mark] = time.perf_counter(), _cpu_s(*processes)
        status = child.wait()
        over.set()
    assert (status, len(marks)) == (0, 2), "".join(said)

    (began, cpu_before), (ended, cpu_after) = marks["reading"], marks["caught up"]
    used = client.info("memory")["used_memory"] - empty
    if check and contender != "bare consume()":
        load.check(servers.redis.url, namespace)
    speed, cpu_us = load.events / (ended - began), (cpu_after - cpu_before) / load.events * 1e6
    peaks_mb = peaks.result()
    return Run(speed, cpu_us, sum(peaks_mb), max(peaks_mb), began - launched, used, namespace)
