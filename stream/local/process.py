"""A child process that can be killed and started again, and that ends with its `with` block."""

import os
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from stream.errors import SetupError

T = TypeVar("T")

_MAX_CLAIMS = 100
_claims: deque[socket.socket] = deque()


def free_port() -> int:
    """From below the ephemeral range, so that no outgoing connection takes it during a restart."""
    # Holding the same number in UDP keeps other processes that call this from being given it too.
    claim = socket.socket(type=socket.SOCK_DGRAM)
    _claims.append(claim)
    if len(_claims) > _MAX_CLAIMS:
        _claims.popleft().close()
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            claim.bind(("127.0.0.1", port))
            return port


def wait_for(condition: Callable[[], T | None], what: str, timeout_s: float = 60) -> T:
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(0.02)
    return result


class Process:
    def __init__(
        self,
        command: Sequence[str | Path | int],
        log: Path,
        port: int | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """With a `port`, starting waits until the process listens on it."""
        self.command = [str(part) for part in command]
        self.log = log
        self.port = port
        self._environment = environment
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._child, "not started"
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *, wait: bool = True) -> Self:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            # In a group of its own, so that Ctrl-C reaches only us and we stop things in order.
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                process_group=0,
            )
        if wait and self.port:
            try:
                wait_for(self._listens, f"{self.command[0]} to listen")
            except BaseException:
                self.kill()
                raise
        return self

    def check(self) -> None:
        """Raise, with its last words, if the process has ended."""
        if not self.running:
            last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise SetupError(f"{self.log.stem} ended: {last}")

    def signal(self, number: int) -> None:
        if self._child:
            self._child.send_signal(number)

    def wait(self, timeout_s: float = 60) -> int:
        assert self._child, "not started"
        return self._child.wait(timeout_s)

    def stop(self) -> int:
        """Ask it to end, and give its exit status."""
        assert self._child, "not started"
        self._child.terminate()
        return self.wait()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def __enter__(self) -> Self:
        return self if self.running else self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                return True
        if not self.running and self.wait() == 0:
            return True  # it had little to do, and has done it
        self.check()
        return False
