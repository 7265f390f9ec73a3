"""Where reading begins in a topic that the namespace has not met. The first consumer decides."""

from collections.abc import Iterable
from typing import Literal

import structlog

from stream.errors import SetupError
from stream.kafka.brokers import Brokers
from stream.kafka.subscription import Subscription
from stream.store.namespace import Namespace, Start
from stream.store.shards import Partition

From = Literal["earliest", "latest"] | int | None  # an int is a time in epoch ms

log = structlog.get_logger()


class Starts:
    def __init__(
        self, namespace: Namespace, brokers: Brokers, subscription: Subscription, wish: From
    ) -> None:
        self._namespace = namespace
        self._brokers = brokers
        self._subscription = subscription
        self._wish = wish

    def settle(self, topology: list[Partition], *, any_offsets: bool) -> dict[Partition, int]:
        """The offset before which nothing of each partition is to be counted."""
        cluster = self._brokers.cluster_id
        while True:
            starts = self._namespace.starts()
            known = {name: firsts for start in starts for name, firsts in start.offsets.items()}
            moved = bool(starts) and starts[-1].cluster != cluster
            if not (unmet := [p for p in topology if moved or p.log not in known]):
                break
            if moved and self._wish is None:  # it may be a mirror, whose events are counted already
                raise SetupError(
                    f"namespace {self._namespace.name} has been reading another Kafka cluster; "
                    "say with --from where the uncounted events start in this one"
                )
            is_new = not (starts or any_offsets or self._subscription.has_commits(unmet))
            offsets = self._wished(unmet) if moved or is_new else self._earliest(unmet, known)
            by_topic: dict[str, list[int]] = {}
            for partition in unmet:
                by_topic.setdefault(partition.log, []).append(offsets[partition])
            self._namespace.propose_start(len(starts), Start(cluster, by_topic))

        self._wish = None  # it was for this process's start, not for later surprises
        return {p: known[p.log][p.number] if p.number < len(known[p.log]) else 0 for p in topology}

    def _wished(self, partitions: list[Partition]) -> dict[Partition, int]:
        if isinstance(self._wish, int):
            return self._brokers.offsets_at(partitions, self._wish)
        return (self._brokers.ends if self._wish == "latest" else self._brokers.starts)(partitions)

    def _earliest(self, unmet: list[Partition], known: Iterable[str]) -> dict[Partition, int]:
        offsets = self._brokers.starts(unmet)
        for topic in {partition.topic for partition in unmet}:
            partitions = [partition for partition in unmet if partition.topic == topic]
            if any(name.startswith(f"{topic}:") for name in known):
                log.warning("the topic was re-created; reading the new one whole", topic=topic)
            elif self._subscription.has_commits(partitions):
                log.warning("Redis has lost its offsets; rebuilding from the topic", topic=topic)
                offsets |= dict.fromkeys(partitions, 0)  # so that what has expired is a loss
            else:
                log.warning("reading an added topic whole, whatever --from says", topic=topic)
        return offsets
