import os

import pytest

from stream.consumer.workers.capacity import default_workers
from stream.consumer.workers.pace import Pace

NO_LIMIT_V1 = {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "partitions", "workers"),
    [
        ({}, 100, 4),
        ({}, 3, 3),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 100, 4),
        ({"cpu.max": "250000 100000"}, 100, 2),
        ({"cpu.max": "50000 100000"}, 100, 1),
        ({"memory.max": str(2**30)}, 100, 2),
        ({"memory.max": str(2**28)}, 100, 1),
        (NO_LIMIT_V1 | {"memory/memory.limit_in_bytes": "9223372036854771712"}, 100, 4),
        (NO_LIMIT_V1 | {"cpu/cpu.cfs_quota_us": "300000"}, 100, 3),
    ],
)
def test_default_workers_fit_the_container(tmp_path, monkeypatch, files, partitions, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_workers(partitions, tmp_path) == workers


def test_other_workers_rest_on_a_calm_stream_and_come_back_for_a_backlog():
    pace, ends, needed = Pace(), 0, []
    seconds = [(0, 100_000)] * 9 + [(0, 1000)] * 6 + [(80_000, 1000)] + [(0, 1000)] * 11
    for now_s, (lag, arrived) in enumerate(seconds):
        pace.note(now_s, lag, ends := ends + arrived)
        needed.append(pace.needs_all)
    assert needed == [True] * 13 + [False] * 2 + [True] * 10 + [False] * 2
