"""Every metric. Labels come from bounded sets, and nothing is counted once an event."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from stream.events.times import to_ms
from stream.model.parameters import Model
from stream.model.pooling import Cluster
from stream.model.posterior import summarise
from stream.model.record import Record
from stream.store.ledger import BYTES_PER_ID
from stream.store.namespace import Loss, LossCause
from stream.store.partitions import Partition
from stream.store.shards import Shard, id_reaches

OUTCOMES = "applied", "resend", "ignored", "tombstone", "dead_letter", "set_aside", "unattributed"
ADJUSTMENTS = (
    "weight_capped",
    "reward_clipped",
    "time_corrected",
    "features_dropped",
    "decision_capped",
)
MAX_CONTEXTS, OTHER_CONTEXTS = 200, "(others)"
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the variable that makes processes count together

# The text format escapes only newlines, so other control characters become their visible symbols.
_ESCAPES: dict[int, int | str] = {code: 0x2400 + code for code in range(0x20) if code != 0x0A}
_ESCAPES[0x7F] = 0x2421
_ESCAPES |= {code: f"\u241b{chr(code - 0x40)}" for code in range(0x80, 0xA0)}

_CPU, _MEMORY = "process_cpu_seconds_total", "process_resident_memory_bytes"
_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10
_AGES = 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 15, 60, 300, 3600, 86_400
_SIZES = 1, 10, 100, 1000, 10_000, 100_000, 1_000_000


class Exported(NamedTuple):
    """The items that have series of their own."""

    records: Sequence[Record] = ()
    rates: Sequence[float] = ()  # of each record, now
    recent_trials: Sequence[float] = ()
    drops: Sequence[tuple[str, str, float]] = ()  # context, item, and the share of its rate lost
    clusters: Sequence[Cluster] = ()
    damaged: Sequence[bytes] = ()  # entries that were met on the way


class _Processes(Collector):
    """The usual `process_` metrics, with the CPU time and the memory of some others added in."""

    def __init__(self) -> None:
        self.others: Callable[[], Iterable[int]] = list
        self._cpu_s: dict[int, float] = {}  # of those that have ended too, so that it never falls

    def collect(self) -> Iterator[Metric]:
        memory = 0.0
        for pid in self.others():
            found = {s.name: s.value for family in _of_process(pid) for s in family.samples}
            self._cpu_s[pid] = found.get(_CPU, self._cpu_s.get(pid, 0))
            memory += found.get(_MEMORY, 0)
        added = {_CPU: sum(self._cpu_s.values()), _MEMORY: memory}
        for family in _of_process("self"):
            samples = family.samples
            family.samples = [s._replace(value=s.value + added.get(s.name, 0)) for s in samples]
            yield family


def _of_process(pid: int | str) -> Iterable[Metric]:
    return ProcessCollector(pid=lambda: pid, registry=None).collect()


class _Declarations:
    def __init__(self, registry: CollectorRegistry, namespace: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.processes = _Processes()
        registry.register(self.processes)
        self._registry = registry
        # Kubernetes takes the label `namespace` for its own.
        about = self._gauge("info", "The namespace (as `model`) and version.", "model", "version")
        about.labels(namespace, version("betastream")).set(1)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"betastream_{name}", text, labels, registry=self._registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(
            f"betastream_{name}", text, labels, registry=self._registry, multiprocess_mode="max"
        )

    def _histogram(self, name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(
            f"betastream_{name}", text, labels, registry=self._registry, buckets=buckets
        )


class ConsumerMetrics(_Declarations):
    def __init__(
        self, registry: CollectorRegistry, namespace: str, model: Model, ledger_bytes: float
    ) -> None:
        super().__init__(registry, namespace)
        counter, histogram = self._counter, self._histogram
        self.events = counter("events", "Messages, by what became of them.", "outcome")
        self.dead_letters = counter("dead_letters", "Unusable messages.", "field", "reason")
        self.adjusted = counter("adjusted_events", "Events used after a change.", "adjustment")
        self.overconverted = counter(
            "overconverted_updates", "Updates that left more conversions than impressions."
        )
        self._trials = counter("trials", "Trials counted.", "context")
        self._rewards = counter("rewards", "Events counted that had a reward above 0.", "context")
        self._contexts: set[str] = set()
        self.refused_notes = counter("refused_notes", "Events that attribution had no room for.")
        self.refused_cells = counter("refused_cells", "Updates of cells that found no room.")
        self.rebalances = counter("rebalances", "Assignments and revocations by the group.")
        self.retries = counter("retries", "Times that reading started over from Redis's offsets.")
        self.workers = self._gauge("workers", "Processes that have partitions to read.")
        self.replaced = counter("replaced_workers", "Workers that died or hung, and were replaced.")
        self.window_events = histogram("window_events", "Messages in a window.", _SIZES)
        self.window_seconds = histogram(
            "window_seconds", "From a window's first message until it is in Redis.", _SECONDS
        )
        self.redis_seconds = histogram("redis_seconds", "A window's script calls.", _SECONDS)
        self.event_age_seconds = histogram(
            "event_age_seconds", "Age of a window's newest event on reaching Redis.", _AGES
        )
        self.last_poll = self._gauge("last_poll_timestamp_seconds", "When every loop last turned.")
        for outcome in OUTCOMES:
            self.events.labels(outcome)
        for adjustment in ADJUSTMENTS:
            self.adjusted.labels(adjustment)
        self.store = StoreMetrics(model, ledger_bytes)
        registry.register(self.store)

    def count_outcomes(self, context: str, trials: float, rewards: float) -> None:
        if len(self._contexts) < MAX_CONTEXTS:
            self._contexts.add(context)
        label = context.translate(_ESCAPES) if context in self._contexts else OTHER_CONTEXTS
        self._trials.labels(label).inc(trials)
        self._rewards.labels(label).inc(rewards)


class ApiMetrics(_Declarations):
    def __init__(self, registry: CollectorRegistry, namespace: str) -> None:
        super().__init__(registry, namespace)
        self.requests = self._counter("api_requests", "Requests answered.", "route", "status")
        self.seconds = self._histogram(
            "api_request_seconds", "Time to answer.", (0.0001, 0.00025, 0.0005, *_SECONDS), "route"
        )
        self.stale = self._counter("api_stale_choices", "Choices made from outdated posteriors.")
        self.uninformed = self._counter(
            "api_uninformed_choices", "Choices in which no candidate had any evidence."
        )

    def scrape(self) -> bytes:
        """With several workers, their sums. The `process_` metrics, of only one, are left out."""
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(everyone := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(everyone)


class StoreMetrics(Collector):
    """What was last read from the servers. Attributes are replaced whole, so scrapes need no lock.

    All but `up` and `lag` come from the shared Redis: take max() over replicas, never sum().
    """

    def __init__(self, model: Model, ledger_bytes: float) -> None:
        self._model = model
        self._ledger_bytes = ledger_bytes
        self.watermark_ms = 0.0
        self.damaged = self.refused_features = 0
        self.up: Mapping[str, bool] = {}
        self.lag: Mapping[Partition, int] = {}
        self.shards: Sequence[Shard] = ()
        self.losses: Sequence[Loss] = ()
        self.exported = Exported()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = [(server, float(answers)) for server, answers in self.up.items()]
        yield _family("server_up", "Whether the server answers.", ["server"], up)
        lag = [(p.topic, str(p.number), behind) for p, behind in self.lag.items()]
        yield _family("lag_events", "Offsets not yet in Redis.", ["topic", "partition"], lag)
        yield from self._store()
        yield from self._posteriors()
        yield from self._clusters()

    def _store(self) -> Iterator[GaugeMetricFamily]:
        if not (shards := self.shards):
            return
        losses = self.losses
        lost = [(c, sum(x.events for x in losses if x.cause == c)) for c in get_args(LossCause)]
        yield _family("lost_events", "At most this many were lost, ever.", ["cause"], lost)
        reaches = id_reaches(shards, to_ms())
        rows = [(name, reach.seconds) for name, reach in reaches.items()]
        yield _family("id_reach_seconds", "How far back no id is forgotten.", ["ledger"], rows)
        rows = [(n, r.ids * BYTES_PER_ID[n] / self._ledger_bytes) for n, r in reaches.items()]
        yield _family("ledger_usage_ratio", "The share of its memory in use.", ["ledger"], rows)
        newest_s = max(shard.newest_ms for shard in shards) / 1000
        loss_s = max((loss.at_ms for loss in losses), default=0) / 1000
        for name, text, value in (
            ("items", "Posteriors in the namespace.", sum(s.items for s in shards)),
            ("ledger_ids", "Ids kept to recognise resends.", sum(r.ids for r in reaches.values())),
            ("cells", "Pairs of an item and a segment.", sum(s.cells for s in shards)),
            ("refused_features", "Features with too many values.", self.refused_features),
            ("damaged_items", "Items whose keys are damaged or missing.", self.damaged),
            ("watermark_timestamp_seconds", "Redis has all up to here.", self.watermark_ms / 1000),
            ("last_event_timestamp_seconds", "The newest event's time, or 0.", newest_s),
            ("last_loss_timestamp_seconds", "When a loss was last found, or 0.", loss_s),
        ):
            yield _family(name, text, [], [(value,)])

    def _posteriors(self) -> Iterator[GaugeMetricFamily]:
        exported, labels = self.exported, ["context", "item"]
        posteriors = summarise(self._model, exported.records, to_ms()) if exported.records else []
        for field, text in (
            ("alpha", "Alpha, decayed to the present."),
            ("beta", "Beta, decayed to the present."),
            ("mean", "The probability that the next reward is a success."),
            ("lower", "Lower end of the 95% credible interval."),
            ("upper", "Upper end of the 95% credible interval."),
        ):
            rows = [(p.context, p.item, getattr(p, field)) for p in posteriors]
            yield _family(f"posterior_{field}", text, labels, rows)
        for name, text, values in (
            ("current_rate", "The rate that choices go by.", exported.rates),
            ("recent_trials", "Trials in the last five minutes.", exported.recent_trials),
        ):
            rows = [(p.context, p.item, v) for p, v in zip(posteriors, values, strict=True)]
            yield _family(name, text, labels, rows)
        yield _family("rate_drop_ratio", "The share lost within the hour.", labels, exported.drops)

    def _clusters(self) -> Iterator[GaugeMetricFamily]:
        clusters = self.exported.clusters
        members = [(cluster.name, cluster.members) for cluster in clusters]
        yield _family("cluster_members", "Items with enough trials to pool.", ["cluster"], members)
        for place, shape in enumerate(("alpha", "beta")):
            rows = [(c.name, (c.prior or self._model.prior)[place]) for c in clusters]
            yield _family(f"cluster_prior_{shape}", f"A new item's {shape}.", ["cluster"], rows)


def _family(
    name: str, text: str, labels: list[str], rows: Iterable[Sequence[str | float]]
) -> GaugeMetricFamily:
    """Each row is its label values and then its value."""
    family = GaugeMetricFamily(f"betastream_{name}", text, labels=labels)
    for *names, value in rows:
        family.add_metric([str(name).translate(_ESCAPES) for name in names], float(value))
    return family
