"""Where reading begins in a topic that the namespace has not met. The first consumer decides."""

from collections.abc import Iterable
from functools import partial
from typing import Literal

import structlog

from stream.errors import SetupError
from stream.kafka.brokers import Brokers
from stream.kafka.membership import has_commits
from stream.store.namespace import Namespace, Start
from stream.store.partitions import Partition

From = Literal["earliest", "latest"] | int | None  # an int is a time in epoch ms

log = structlog.get_logger()


class Starts:
    def __init__(
        self,
        namespace: Namespace,
        brokers: Brokers,
        asked: From,
        *,
        whole: bool,
    ) -> None:
        """With `whole`, a new namespace needs each topic from its very first event, or `asked`."""
        self._namespace = namespace
        self._brokers = brokers
        self._has_commits = partial(has_commits, brokers, namespace.name)
        self._asked = asked
        self._whole = whole

    def settle(self, topology: list[Partition], *, any_offsets: bool) -> dict[Partition, int]:
        """The offset before which nothing of each partition is to be counted."""
        while True:
            starts, known = self._namespace.starts(), self._namespace.first_offsets()
            moved = bool(starts) and starts[-1].cluster != self._brokers.cluster_id
            if not (unmet := [p for p in topology if moved or p.log not in known]):
                break
            if moved and self._asked is None:  # it may be a mirror, whose events are counted
                raise SetupError(
                    f"namespace {self._namespace.name} has been reading another Kafka cluster; "
                    "say with --from where the uncounted events start in this one"
                )
            is_new = not (starts or any_offsets or self._has_commits(unmet))
            offsets = self._as_asked(unmet) if moved or is_new else self._earliest(unmet, known)
            self._propose(len(starts), offsets)

        self._asked = None  # it was for this process's start, not for later surprises
        return {p: known[p.log].get(p.number, 0) for p in topology}

    def _propose(self, number: int, offsets: dict[Partition, int]) -> None:
        by_topic: dict[str, list[int]] = {}
        for partition, offset in sorted(offsets.items()):
            by_topic.setdefault(partition.log, []).append(offset)
        self._namespace.propose(f"start:{number}", Start(self._brokers.cluster_id, by_topic))

    def _as_asked(self, partitions: list[Partition]) -> dict[Partition, int]:
        if isinstance(self._asked, int):
            return self._brokers.offsets_at(partitions, self._asked)
        if self._asked == "latest":
            return self._brokers.ends(partitions)
        offsets = self._brokers.starts(partitions)
        if self._asked is None and (gone := sum(offsets.values())):
            problem = f"Kafka has already deleted up to {gone:,} events of these topics"
            if self._whole:
                raise SetupError(
                    f"{problem}, which a namespace that read them earlier may be alone in having; "
                    "give --from earliest to build from what is left"
                )
            log.warning(f"{problem}; this namespace will lack them")
        return offsets

    def _earliest(self, unmet: list[Partition], known: Iterable[str]) -> dict[Partition, int]:
        offsets = self._brokers.starts(unmet)
        for topic in {partition.topic for partition in unmet}:
            partitions = [partition for partition in unmet if partition.topic == topic]
            if any(name.startswith(f"{topic}:") for name in known):
                log.warning("the topic was re-created; reading the new one whole", topic=topic)
            elif self._has_commits(partitions):
                log.warning("Redis has lost its offsets; rebuilding from the topic", topic=topic)
                offsets |= dict.fromkeys(partitions, 0)  # so that what has expired is a loss
            else:
                log.warning("reading an added topic whole, whatever --from says", topic=topic)
        return offsets
