"""The same servers through testcontainers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

import docker
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from stream.local.process import free_port
from stream.local.servers import KAFKA_VERSION, SINGLE_BROKER

REDIS_IMAGE = "redis:8.8.0"
KAFKA_IMAGE = f"apache/kafka:{KAFKA_VERSION}"


@cache
def engine_answers() -> bool:
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return bool(client.ping())
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def redis() -> Iterator[str]:
    port = free_port()
    with _container(REDIS_IMAGE, 6379, port, "Ready to accept connections"):
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def kafka() -> Iterator[str]:
    # testcontainers' own Kafka module starts Confluent's image, in a version without KIP-848.
    port = free_port()
    properties = SINGLE_BROKER | {
        "controller.quorum.voters": "1@localhost:9093",
        "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
        "advertised.listeners": f"OUTSIDE://127.0.0.1:{port},INSIDE://localhost:9094",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INSIDE",
    }
    variables = {f"KAFKA_{name.upper().replace('.', '_')}": v for name, v in properties.items()}
    with _container(KAFKA_IMAGE, 9092, port, "Kafka Server started").with_envs(**variables):
        yield f"127.0.0.1:{port}"


def _container(image: str, inside: int, outside: int, ready: str) -> DockerContainer:
    container = DockerContainer(image).with_bind_ports(inside, ("127.0.0.1", outside))  # type: ignore[arg-type]
    return container.waiting_for(LogMessageWaitStrategy(ready))
