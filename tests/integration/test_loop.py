"""The loop in process, a turn at a time, with a real Redis and a clock that the test moves."""

import threading
import time
from types import SimpleNamespace

import pytest

from stream import RetryError
from stream.clock import Clock
from stream.consumer.loop import MAX_WINDOW_S, MIN_WINDOW_S, Loading, Loop, Orders, Reading
from stream.consumer.recovery import Recovered
from stream.kafka.fetcher import Poll
from tests.support import oracle, traffic
from tests.support.direct import PARTITION, records_of


class Log:
    """One partition, in the place of a Fetcher."""

    def __init__(self):
        self.events, self.position, self.behind = [], None, 0

    def fetch(self, offsets):
        self.position = offsets[PARTITION]
        return self

    def poll(self, limit):
        first = self.position
        if first is None or not (events := self.events[first : first + limit]):
            return Poll([], [])
        self.position += len(events)
        return Poll([records_of(events, first)], [])

    def backlog(self, _):
        return self.behind

    def close(self):
        self.position = None


class Bench:
    """A loop whose writes wait at a gate."""

    def __init__(self, store):
        self.store, self.log, self.now_s = store, Log(), 0
        self.gate, self.failure = threading.Event(), None
        recovery = SimpleNamespace(load=self._load)
        clock = Clock(lambda: self.now_s, lambda: time.time() * 1000)
        self.loop = Loop(
            self.log.fetch, store.decoding, recovery, store.committer, store.record, clock
        )
        self.loop.orders = Orders(1)
        self.gate.set()
        self.loop.turn()

    def arrive(self, count, **shape):
        self.log.events += traffic.rewards(count, seed=len(self.log.events), **shape)
        self.loop.turn()

    def verify(self):
        self.loop.turn()
        self.loop.flush()
        oracle.assert_equal(self.store.stored(), oracle.expected(self.log.events))

    def _load(self, _):
        session = self.store.session(check_topics=self._pass)
        offsets = session.positions.offsets.clip(0)
        return Recovered(session, session.positions.settle(offsets, offsets.max(axis=1)))

    def _pass(self):
        assert self.gate.wait(60)
        failure, self.failure = self.failure, None
        if failure:
            raise failure


@pytest.fixture
def bench(direct):
    return Bench(direct())


def test_next_window_fills_while_the_one_before_is_written(bench):
    bench.gate.clear()
    for count in 100, 30, 20:
        bench.arrive(count)
    state = bench.loop.state
    assert (state.writing.done(), state.window.messages, bench.store.stored()) == (False, 50, {})
    bench.gate.set()
    bench.verify()
    assert bench.store.metric("window_events_count") == 2


def test_failed_write_voids_the_window_behind_it_and_both_are_read_again(bench):
    bench.gate.clear()
    bench.arrive(100)
    bench.arrive(30)
    bench.failure = RetryError("Redis is away")
    bench.gate.set()
    assert bench.loop.state.writing.exception(60)

    for _ in range(2):  # it waits out its backoff
        bench.loop.turn()
        assert (type(bench.loop.state), bench.log.position) == (Loading, None)
    assert (bench.loop.progress.trouble, bench.store.stored()) == ("Redis is away", {})
    bench.now_s += 1
    bench.loop.turn()
    assert (type(bench.loop.state), bench.log.position) == (Reading, 0)
    bench.verify()


def test_rebalance_lets_the_write_under_way_end_and_drops_the_rest(bench):
    bench.gate.clear()
    bench.arrive(100)
    bench.arrive(30)
    bench.gate.set()
    bench.loop.orders = Orders(2)
    bench.loop.turn()
    assert sum(int(fields["trials"]) for fields in bench.store.stored().values()) == 100
    bench.verify()


@pytest.mark.parametrize(("items", "open_s"), [(1, MIN_WINDOW_S), (50, MAX_WINDOW_S)])
def test_under_a_backlog_a_window_stays_open_for_as_long_as_that_pays(bench, items, open_s):
    bench.log.behind = 10**6
    bench.arrive(1000, items=items)
    bench.now_s += open_s * 0.9
    bench.arrive(1000, items=items)
    assert (bench.loop.state.writing, bench.loop.state.window.messages) == (None, 2000)
    bench.now_s += open_s * 0.2
    bench.loop.turn()
    assert bench.loop.state.window.messages == 0
    bench.verify()
