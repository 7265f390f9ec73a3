"""Redis, Apache Kafka and our own consumer."""

import base64
import os
import subprocess
import sys
import uuid
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from stream.local.process import Process, free_port
from stream.local.programs import jars, java, program

KAFKA_VERSION = "4.3.1"

# One broker, quick to form a group.
SINGLE_BROKER = {
    "node.id": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.min.session.timeout.ms": "3000",
    "group.consumer.session.timeout.ms": "3000",
    "group.consumer.min.heartbeat.interval.ms": "300",
    "group.consumer.heartbeat.interval.ms": "300",
}


class RedisServer(Process):
    def __init__(self, folder: Path, *options: str | int, executable: Path | None = None) -> None:
        executable = executable or program("redis-server", "redis-server=8", least_version=7)
        port = free_port()
        folder.mkdir(parents=True, exist_ok=True)
        usual = "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""
        super().__init__([executable, *usual, *options], folder / "redis.log", port)
        self.url = f"redis://127.0.0.1:{port}"


class KafkaServer(Process):
    """In KRaft mode. `listeners` adds to the plain one, by security protocol and port."""

    def __init__(
        self, folder: Path, properties: Mapping[str, str] = {}, listeners: Mapping[str, int] = {}
    ) -> None:
        port, controller = free_port(), free_port()
        ports = {"PLAINTEXT": port, "CONTROLLER": controller, **listeners}
        properties = {
            **SINGLE_BROKER,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items()),
            "log.dirs": str(folder / "data"),
            # After a SIGKILL, the controller takes the broker back only once this has passed.
            "broker.session.timeout.ms": "4000",
            "broker.heartbeat.interval.ms": "500",
            **properties,
        }
        folder.mkdir(parents=True, exist_ok=True)
        file = folder / "server.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        libraries = jars(
            f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36"
        )
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        jvm = [str(java()), "-Xmx1g", "-XX:+UseSerialGC", quiet, "-cp", f"{libraries}/*"]
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        formatting = (
            "kafka.tools.StorageTool",
            "format",
            f"--cluster-id={cluster_id}",
            f"--config={file}",
        )
        subprocess.run([*jvm, *formatting], check=True, capture_output=True)
        super().__init__([*jvm, "kafka.Kafka", file], folder / "kafka.log", port)
        self.hosts = f"127.0.0.1:{port}"


class ConsumerProcess(Process):
    """`betastream run`, with the given arguments and none of the caller's own settings."""

    def __init__(
        self, log: Path, *arguments: str | Path, environment: Mapping[str, str] = {}
    ) -> None:
        port = free_port()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("BETASTREAM_")}
        command = sys.executable, "-m", "stream", "run", "--port", port, *arguments
        super().__init__(command, log, port, {**inherited, **environment})
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path: str) -> tuple[int, str]:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]
