"""`make image-check`: build the image without Docker or a registry, and run it on real servers.

Needs root on Debian, with buildah, debootstrap and iproute2. The base is a stand-in: Debian's own
Python on a bootstrapped system, which is kept in the cache folder for the next time.
"""

import ctypes
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

from platformdirs import user_cache_path

from stream.local.process import Process
from stream.local.servers import KafkaServer, RedisServer
from stream.signals import interrupt_on_endings
from stream.testing import reach
from tests.support.rig import Rig

ROOT = Path(__file__).parents[2]
SUITE = "bookworm"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
CHROOT = "--isolation=chroot"
LIMITS = "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"
CLONE_NEWNET = 0x40000000


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def debian_root():
    folder = user_cache_path("betastream", ensure_exists=True) / f"debian-{SUITE}"
    if not (complete := folder / ".complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        archive = "Origin: Debian", f"Release: {SUITE}"
        mirrors = output("apt-get", "indextargets", "--format=$(REPO_URI)", *archive)
        packages = "--include=python3,python3-venv,ca-certificates"
        output("debootstrap", "--variant=minbase", packages, SUITE, folder, *mirrors.split()[:1])
        output("chroot", folder, "apt-get", "clean")
        (folder / "etc/pip.conf").write_text(f"[global]\ncert = {CERTIFICATES}\n")
        complete.touch()
    return folder


class Image:
    """In a store of its own, which goes with `folder`."""

    def __init__(self, folder):
        store = f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"
        self._buildah = "buildah", *store
        self._folder = folder

        base = self._do("from", "scratch")
        self._do("add", base, debian_root(), "/")
        self._do("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", base)
        self._do("commit", "--rm", base, "stand-in")
        # The OCI format has no place for a health check.
        how = "--format=docker", "--pull-never", "--build-arg=BASE=localhost/stand-in", CHROOT
        trust = (
            f"--volume={ssl.get_default_verify_paths().cafile or CERTIFICATES}:{CERTIFICATES}:ro"
        )
        self._do("build", *how, *LIMITS, trust, "--tag=betastream", ROOT)
        self.config = json.loads(self._do("inspect", "betastream"))["Docker"]["config"]
        self._container = self._do("from", "--pull-never", *LIMITS, "betastream")

    def _do(self, *arguments):
        return output(*self._buildah, *arguments)

    def _command(self, arguments, environment):
        variables = (f"--env={name}={value}" for name, value in environment.items())
        return [*self._buildah, "run", CHROOT, *variables, self._container, "--", *arguments]

    def process(self, arguments, environment, port):
        command = self._command([*self.config["Entrypoint"], *arguments], environment)
        return Process(command, self._folder / f"{arguments[0]}.log", port)

    def is_healthy(self):
        command = self._command(self.config["Healthcheck"]["Test"][1:], {})
        return subprocess.run(command, capture_output=True).returncode == 0


def leave_the_network():
    """So that the image can listen on its own ports and addresses, and meet only our servers."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    output("ip", "link", "set", "lo", "up")


def innermost(pid):
    """buildah starts the entry point through a chain of its own processes."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for file in lists for child in file.read_text().split()]
    return innermost(int(children[0])) if children else pid


def request(port, path, body=None):
    # Not 127.0.0.1: only a server that listens on every address answers here.
    connection = HTTPConnection("127.0.0.2", port, timeout=10)
    connection.request("POST" if body else "GET", path, body and json.dumps(body))
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response.read().decode()


def check(image, process, work):
    name = process.log.stem
    assert not image.is_healthy()
    with process:
        inside = Path(f"/proc/{innermost(process.pid)}")
        try:
            print(f"{name}: {work()}")
            status = dict(x.split(":", 1) for x in (inside / "status").read_text().splitlines())
            (user,) = set(status["Uid"].split())
            assert user == image.config["User"].partition(":")[0] != "0"
            assert image.is_healthy()
            print(f"{name}: user {user}, healthy on port {process.port}")
        finally:
            asked_s = time.monotonic()
            os.kill(int(inside.name), signal.SIGTERM)
            exit_status = process.wait()
    assert exit_status == 0, process.log.read_text()
    print(f"{name}: exit status 0, {time.monotonic() - asked_s:.1f} s after SIGTERM")


def main(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    started_s = time.monotonic()
    image = Image(folder)
    print(f"built in {time.monotonic() - started_s:.0f} s on a stand-in for Debian {SUITE}")

    kafka, redis = KafkaServer(folder / "kafka"), RedisServer(folder / "redis")  # may download
    leave_the_network()
    stack.enter_context(kafka)
    stack.enter_context(redis)
    rig = stack.enter_context(Rig(reach(kafka.hosts), redis.url, folder))

    def consume():
        rig.more(10_000)
        rig.verify()
        assert "betastream_events_total" in request(9108, "/metrics")
        return f"{len(rig.events):,} events gave {len(rig.stored())} posteriors, as the oracle says"

    def choose():
        item = json.loads(request(8000, "/v1/choose", {"k": 1}))["item"]
        assert ("", item) in rig.stored()
        return f"chose {item}"

    check(image, image.process(image.config["Cmd"], rig.environment(), 9108), consume)
    check(image, image.process(["serve"], rig.environment(), 8000), choose)


if __name__ == "__main__":
    if os.geteuid() or not all(map(shutil.which, ["buildah", "debootstrap", "ip"])):
        sys.exit("run this as root, after: apt-get install buildah debootstrap iproute2")
    interrupt_on_endings()
    with ExitStack() as cleanup:
        main(cleanup)
