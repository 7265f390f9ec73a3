"""The image's health check, on a port that BETASTREAM_PORT names."""

import subprocess
import sys

from prometheus_client import CollectorRegistry

from stream.consumer.endpoints import serving
from tests.deploy.tools import DEPLOY


def health(port):
    command = sys.executable, "-I", DEPLOY / "healthcheck.py"
    done = subprocess.run(command, env={"BETASTREAM_PORT": str(port)}, capture_output=True)
    return done.returncode, done.stderr.decode().strip()


def test_it_follows_healthz_and_not_readyz():
    problems = [None, "the loop has not turned"]
    probes = {"/healthz": lambda: problems.pop(0), "/readyz": lambda: "Redis is away"}
    with serving("127.0.0.1", 0, CollectorRegistry(), probes) as port:
        assert health(port) == (0, "")
        assert health(port) == (1, "the loop has not turned")
    assert health(port) == (1, f"nothing listens on {port}")
