"""How many workers this machine, or this container, has room for."""

import math
import os
from contextlib import suppress
from pathlib import Path

MAX_DEFAULT = 4  # more would only wait for one Redis
BYTES_A_WORKER = 400_000_000


def default_workers(partitions: int, cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Version 2 of cgroups has the first of each pair of files, and version 1 the second.
    quota = _numbers(cgroup / "cpu.max") or [
        *_numbers(cgroup / "cpu/cpu.cfs_quota_us"),
        *_numbers(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    memory = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    room = (
        quota[0] / quota[1] if len(quota) == 2 else math.inf,
        memory[0] / BYTES_A_WORKER if memory else math.inf,
    )
    return max(int(min(cores or 1, partitions, MAX_DEFAULT, *room)), 1)


def _numbers(file: Path) -> list[int]:
    """None if there is no such file, or it sets no limit."""
    with suppress(OSError, ValueError):
        return [number for number in map(int, file.read_text().split()) if number > 0]
    return []
