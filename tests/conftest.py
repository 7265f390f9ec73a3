import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from stream.local.servers import RedisServer
from stream.testing import provide_kafka

pytest.register_assert_rewrite("tests.support")

from tests.support.direct import Direct  # noqa: E402
from tests.support.rig import Rig  # noqa: E402

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Parallel workers share one Kafka."""
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["BETASTREAM_TEST_KAFKA"] = stack.enter_context(provide_kafka(folder)).hosts


@pytest.fixture(autouse=True)
def _needs_apache_kafka(request):
    marked = request.node.get_closest_marker("apache_kafka")
    if marked and request.getfixturevalue("betastream_kafka").is_embedded:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Apache Kafka cannot be had here, and the embedded broker cannot show this")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def rig_on(betastream_kafka, tmp_path, cleanup, request):
    """Make a Rig on a given Redis. Faults strike consumers that have two workers."""
    workers = 2 if request.path.parent.name == "faults" else 1
    return lambda url, **options: cleanup.enter_context(
        Rig(options.pop("brokers", betastream_kafka), url, tmp_path, workers=workers, **options)
    )


@pytest.fixture
def rig(rig_on, betastream_redis):
    return rig_on(betastream_redis)


@pytest.fixture
def own_redis(tmp_path, cleanup):
    """A server that the test may break."""
    return cleanup.enter_context(RedisServer(tmp_path / "own-redis"))


@pytest.fixture
def direct(betastream_redis):
    """Make a namespace that takes windows without Kafka."""
    return lambda settings="", url=betastream_redis: Direct(url, settings)


@pytest.fixture
def data():
    """Find a public data set that is kept beside the checkout."""

    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"{name} is not in ../shared/data")
        return SHARED_DATA / name

    return find
