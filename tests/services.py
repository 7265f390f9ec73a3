"""`make services`: the servers that the tests use, for use by hand."""

import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from stream.signals import interrupt_on_endings
from stream.testing import provide_kafka, provide_redis

interrupt_on_endings()
with (
    suppress(KeyboardInterrupt),
    tempfile.TemporaryDirectory() as folder,
    provide_redis(Path(folder, "redis")) as redis,
    provide_kafka(Path(folder, "kafka")) as kafka,
):
    kafka.create("rewards", 4)
    print("Kafka has the topic `rewards`. Ctrl-C stops both servers and deletes their data.\n")
    print(f"export BETASTREAM_KAFKA={kafka.hosts} BETASTREAM_REDIS={redis}")
    print(f"export BETASTREAM_TEST_KAFKA={kafka.hosts} BETASTREAM_TEST_REDIS={redis}", flush=True)
    signal.pause()
