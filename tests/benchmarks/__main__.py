"""`make bench`. It starts its own Kafka and Redis on loopback; run nothing beside it."""

import argparse
import tempfile
from pathlib import Path

from stream.local.servers import KafkaServer, RedisServer
from stream.testing import reach
from tests.benchmarks import consuming, regret, segments, serving, shop
from tests.benchmarks.contenders import CONTENDERS, Servers

SECTIONS = {
    section.__name__: section
    for section in (
        consuming.peers, consuming.scale, consuming.features, consuming.latency, consuming.upkeep,
        shop.reported, shop.memory,
        serving.choosing, serving.snapshot, serving.refresh, serving.http, serving.loop,
        serving.commands, regret.simulation,
        serving.segments, segments.personalising,
    )
}  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
parser.add_argument("--loads", nargs="+", choices=consuming.LOADS, default=list(consuming.LOADS))
parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
parser.add_argument("--events", type=int, default=5_000_000)
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--patience", type=float, default=60, help="seconds; a slower peer runs once")
given = parser.parse_args()

with (
    tempfile.TemporaryDirectory() as folder,
    KafkaServer(Path(folder, "kafka")) as kafka,
    RedisServer(Path(folder, "redis")) as redis,
):
    servers = Servers(reach(kafka.hosts), redis, Path(folder))
    for name in given.sections:
        SECTIONS[name](servers, given)
