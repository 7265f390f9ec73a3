"""`betastream run`: check what can be checked at once, put the parts together, and run them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog
from prometheus_client import CollectorRegistry

from stream.clock import Clock
from stream.config import Settings, Watched
from stream.consumer import edit_log, endpoints, rebuild
from stream.consumer.attribution.attributor import Attributor
from stream.consumer.exported import ExportedItems
from stream.consumer.monitor import Monitor
from stream.consumer.starts import From
from stream.consumer.tally import Bookkeeper, Tally
from stream.consumer.workers.capacity import default_workers
from stream.consumer.workers.child import Child
from stream.consumer.workers.crew import Crew, Until
from stream.consumer.workers.pace import Pace
from stream.consumer.workers.worker import Worker
from stream.errors import RetryError, SetupError
from stream.kafka.ends import EndOffsets
from stream.kafka.membership import Membership
from stream.kafka.topics import prepare_all
from stream.metrics import ConsumerMetrics
from stream.store import keys, notes, terms
from stream.store.namespace import Namespace, Terms
from stream.store.shards import read_shards

DEFAULT_PORT = 9108

Task = Callable[[threading.Event], None]  # which runs until that is set

log = structlog.get_logger()


class Options(NamedTuple):
    """The flags of `run` that are not settings. Its help describes each."""

    start: From = None
    until_caught_up: bool = False
    workers: int | None = None
    change_model: bool = False
    replace: str | None = None
    rebuild: str | None = None


class Service:
    def __init__(self, settings: Settings, options: Options, clock: Clock) -> None:
        self._settings, self._options, self._clock = settings, options, clock
        model, name = settings.resolved_model(), settings.namespace
        _refuse_own_topics(settings)
        self._first = first = Worker(
            settings,
            Terms(model, settings.events.describe(settings.topics)),
            self._record,
            clock,
            start=options.start,
            whole=options.until_caught_up,
        )
        self._namespace, self._brokers = namespace, brokers = first.namespace, first.brokers
        if not namespace.refuse_eviction():
            log.warning("Redis does not tell its maxmemory-policy; it must not be an allkeys one")
        partitions = brokers.require(settings.topics)
        preparations = [first.dead_letters.prepare, first.edit_log.prepare]
        if model.attribution:
            preparations.append(partial(brokers.create, notes.topic_of(name), 1))
        prepare_all(*preparations)

        self._registry = CollectorRegistry()
        metrics = ConsumerMetrics(self._registry, name, model, settings.events.ledger_bytes())
        exported = ExportedItems(namespace, model, settings.metrics.busiest, _watched(settings))
        self._books = Bookkeeper(namespace.keys, metrics, exported, clock)
        count = options.workers or default_workers(len(partitions))
        children = [
            Child(first, self._record, metrics.replaced.inc, clock) for _ in range(count - 1)
        ]
        metrics.processes.others = lambda: [child.pid for child in children if child.pid]
        membership = Membership(brokers, name, first.topics)
        pace = None if options.workers else Pace()
        self._crew = Crew(membership, first.loop, children, pace, metrics, clock)
        self._monitor = Monitor(first, self._crew, exported, metrics.store, clock)
        self._tasks: dict[str, Task] = {"monitor": self._monitor.run}
        self._tasks |= {f"worker {n}": child.run for n, child in enumerate(children, 2)}
        self._attributor = None
        if model.attribution:
            self._attributor = Attributor(first, self._monitor, clock)
            self._tasks["attributor"] = self._attributor.run
        self._failure: Exception | None = None

    def run(self, stop: threading.Event) -> None:
        settings, ends, until = self._settings, None, None
        if self._options.until_caught_up:
            ends = EndOffsets(self._brokers, settings.topics, self._clock)
            until = Until(ends.offsets, partial(ends.are_reached, self._namespace))
        threads = [
            threading.Thread(target=self._beside, args=[task, stop], name=name, daemon=True)
            for name, task in (self._tasks | {"crew": partial(self._crew.run, until)}).items()
        ]
        probes = {"/healthz": self._crew.why_stalled, "/readyz": self._why_unready}
        port = DEFAULT_PORT if settings.port is None else settings.port

        with endpoints.serving(settings.host, port, self._registry, probes) as port:
            self._claim()
            where = {"host": settings.host, "port": port, "workers": self._crew.size}
            log.info("started", namespace=settings.namespace, topics=settings.topics, **where)
            for thread in threads:
                thread.start()
            try:
                self._first.loop.run(stop)
            finally:
                stop.set()
                self._crew.close()
                for thread in threads:
                    thread.join(1)
            if self._failure:
                raise self._failure
            if ends and self._crew.has_caught_up:
                self._finish(ends)
        log.info("stopped")

    def _record(self, tally: Tally) -> None:
        self._books.record(tally)

    def _beside(self, task: Task, stop: threading.Event) -> None:
        """A task retries what may pass by itself. Any other fault of its stops the consumer."""
        try:
            task(stop)
        except Exception as error:
            self._failure = error
            stop.set()

    def _claim(self) -> None:
        options, old = self._options, None
        if options.rebuild:
            old = Namespace(self._settings.redis, options.rebuild)
            rebuild.require_upgraded(old)
            if options.start is None and not self._namespace.starts():
                rebuild.require_whole_log(old, self._brokers, self._settings.topics)
        ours = self._first.terms
        terms.claim(self._namespace, ours, change=options.change_model, replace=options.replace)
        if old:
            self._first.edit_log.take_over(old)

    def _finish(self, ends: EndOffsets) -> None:
        """Do what the monitor may not have had time for, and say whether all went well."""
        with suppress(RetryError):
            self._first.edit_log.sync(read_shards(self._namespace))
            self._namespace.set_watermark(max(ends.at_ms, self._namespace.watermark_ms() or 0))
        if lost := self._books.lost:
            raise SetupError(f"up to {lost:,} events were lost on the way; `status` lists them")
        log.info("caught up")

    def _why_unready(self) -> str | None:
        troubles = "; ".join(self._monitor.troubles.values()) or self._crew.trouble
        return troubles or (self._attributor.trouble if self._attributor else None)


def _refuse_own_topics(settings: Settings) -> None:
    name = settings.namespace
    own, letters = (
        {edit_log.topic_of(name), notes.topic_of(name)},
        settings.dead_letters.topic_of(name),
    )
    if letters in own:
        raise SetupError(f"{letters} is this namespace's own, and cannot take dead letters")
    if taken := {*own, letters}.intersection(settings.topics):
        raise SetupError(f"{min(taken)} is this namespace's own, and cannot be a topic to read")


def _watched(settings: Settings) -> list[bytes]:
    watched = (one if isinstance(one, Watched) else Watched(one) for one in settings.metrics.watch)
    return [keys.entry(str(one.context), str(one.item)) for one in watched]
