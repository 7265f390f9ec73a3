import pytest

from stream import RetryError, SetupError
from stream.local.process import free_port
from tests.support import traffic
from tests.support.formats import ENCODERS
from tests.support.reading import read
from tests.support.registry import Registry
from tests.support.rig import await_log, metric


@pytest.fixture
def registry(cleanup):
    return cleanup.enter_context(Registry())


def settings(name, url):
    return f"[events]\nformat = '{name}'\nregistry.url = '{url}'"


@pytest.mark.parametrize("name", ENCODERS)
def test_outage_pauses_and_only_bad_messages_become_dead_letters(rig, registry, name):
    encode, rig.events = ENCODERS[name](registry), traffic.rewards(500)
    good = encode(rig.events[0])
    bad = b'{"item": "unframed"}', good[:-3], b"\0\0\0\0\x63" + good[5:], b"\1" + b"\0" * 30
    rig.send([*map(encode, rig.events), *bad, None])

    registry.status = 503
    consumer = rig.start(settings=settings(name, registry.url))
    await_log(consumer, "the Schema Registry answered HTTP 503")
    assert metric(consumer, "events_total") == 0
    registry.status = 200
    rig.verify()
    assert len(rig.json("dead-letters")) == len(bad)


@pytest.mark.parametrize("name", ENCODERS)
def test_registry_that_is_absent_or_refuses_is_never_the_messages_fault(registry, name):
    message = ENCODERS[name](registry)(traffic.rewards(1)[0])
    with pytest.raises(RetryError):
        read([message], settings(name, f"http://127.0.0.1:{free_port()}"))
    registry.status = 404  # a proxy whose registry is gone
    with pytest.raises(RetryError):
        read([message], settings(name, registry.url))
    registry.status = 401
    with pytest.raises(SetupError):
        read([message], settings(name, registry.url))
