"""A worker in a process of its own, and the thread in the first process that looks after it.

Many times a second the child sends a `_Report`, and gets a `_Reply`. So neither can fill the pipe
while the other is frozen, and each can tell that it is.
"""

import math
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NamedTuple

import structlog

from stream import logs
from stream.clock import Clock
from stream.config import Settings
from stream.consumer.loop import Orders, Progress
from stream.consumer.tally import Tally
from stream.consumer.tuning import tune_for_throughput
from stream.consumer.workers.worker import Worker
from stream.errors import BetastreamError, RetryError, SetupError
from stream.signals import stop_event
from stream.store.namespace import Terms

PERIOD_S = 0.025
LEASE_S = 3  # without a reply, after which the group may have given the child's share to another
SILENCE_S = 30  # without a report, after which the child is taken to be hung
RESPITE_S = 1  # before a replacement starts

_STAND_DOWN = Orders(-2)  # which has no share, and a number that no other orders have

log = structlog.get_logger()


class _Report(NamedTuple):
    turned_s: float
    progress: Progress | None  # if it has changed
    tallies: list[Tally]


class _Reply(NamedTuple):
    orders: Orders | None
    edited_ms: list[float]


class Child:
    """It has the `orders`, `progress` and `turned_s` of a Loop."""

    def __init__(
        self,
        first: Worker,
        record: Callable[[Tally], None],
        count_replacement: Callable[[], None],
        clock: Clock,
    ) -> None:
        self.pid: int | None = None
        self.orders: Orders | None = None
        self.progress = Progress()
        self.turned_s = clock.monotonic_s()
        self.has_started, self.has_ended = threading.Event(), threading.Event()
        self._first, self._record = first, record
        self._count_replacement, self._clock = count_replacement, clock

    def run(self, stop: threading.Event) -> None:
        """Keep a process going until `stop`. A fault that would end the next one too is raised."""
        try:
            while not stop.is_set():
                status = self._run_process(stop)
                if stop.is_set():
                    break
                if status > 0:
                    raise SetupError(f"a worker ended with status {status}")
                is_hung = self._clock.monotonic_s() - self.turned_s >= SILENCE_S
                ending = f"ended by signal {-status}" if status else "ended"
                log.warning("replacing a worker", pid=self.pid, cause="hung" if is_hung else ending)
                self._count_replacement()
                self.progress = Progress(trouble="a worker is being replaced")
                self.turned_s = self._clock.monotonic_s()
                stop.wait(RESPITE_S)
        finally:
            self.has_ended.set()

    def _run_process(self, stop: threading.Event) -> int:
        spawn = multiprocessing.get_context("spawn")  # a fork would lack librdkafka's threads
        pipe, theirs = spawn.Pipe()
        arguments = self._first.settings, self._first.terms, theirs
        process = spawn.Process(target=_work, args=arguments, daemon=True)
        process.start()
        theirs.close()
        self.pid = process.pid
        try:
            with suppress(EOFError, ConnectionError):
                self._converse(pipe, stop, process.terminate)
            process.join(RESPITE_S)
        finally:
            process.kill()
            process.join()
            pipe.close()
        return process.exitcode or 0

    def _converse(
        self, pipe: Connection, stop: threading.Event, terminate: Callable[[], None]
    ) -> None:
        """Until the process ends, is silent for too long, or takes too long to stop."""
        sent, give_up_s = None, math.inf
        while pipe.poll(SILENCE_S) and self._clock.monotonic_s() < give_up_s:
            report = pipe.recv()
            if isinstance(report, BetastreamError):
                raise report
            self.turned_s, self.progress = report.turned_s, report.progress or self.progress
            for tally in report.tallies:
                self._record(tally)
            self.has_started.set()
            reply = _Reply(self.orders, list(self._first.edit_log.edited_ms))
            pipe.send(None if reply == sent else reply)
            sent = reply
            if stop.is_set() and give_up_s == math.inf:
                give_up_s = self._clock.monotonic_s() + SILENCE_S
                terminate()


def _work(settings: Settings, terms: Terms, pipe: Connection) -> None:
    stop, done = stop_event(), threading.Event()
    logs.configure()
    tune_for_throughput()
    tallies: SimpleQueue[Tally] = SimpleQueue()
    try:
        worker = Worker(settings, terms, tallies.put, Clock())
        reporter = threading.Thread(target=_report, args=[worker, tallies, pipe, done])
        reporter.start()
        try:
            worker.loop.run(stop)
        finally:
            done.set()
            reporter.join()
    except RetryError as error:  # a server was away at the start, and the next may find it back
        log.warning("a worker could not start", cause=str(error))
    except BetastreamError as error:
        with suppress(ConnectionError):
            pipe.send(SetupError(str(error)))  # not every subclass can be unpickled


def _report(
    worker: Worker, tallies: "SimpleQueue[Tally]", pipe: Connection, done: threading.Event
) -> None:
    loop, orders, sent, is_last = worker.loop, None, None, False
    try:
        while not is_last:
            is_last, progress = done.is_set(), loop.progress
            new = [tallies.get() for _ in range(tallies.qsize())]
            pipe.send(_Report(loop.turned_s, None if progress is sent else progress, new))
            sent = progress
            if not pipe.poll(LEASE_S):
                loop.orders = _STAND_DOWN
            if reply := pipe.recv():
                orders, worker.edit_log.edited_ms[:] = reply
            loop.orders = orders
            done.wait(PERIOD_S)
    except (EOFError, ConnectionError):  # the first process was killed
        os._exit(0)
