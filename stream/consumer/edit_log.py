"""Edits outlive Redis: each is copied to a compacted topic, and replayed where a shard lacks it."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import structlog

from stream.consumer.commit.preparation import Deletions
from stream.errors import BetastreamError, RetryError, SetupError
from stream.kafka.brokers import Brokers
from stream.kafka.history import read_topic
from stream.kafka.records import Records
from stream.kafka.sender import Sender
from stream.store import edits
from stream.store.edits import Edit, Editor
from stream.store.keys import SHARDS
from stream.store.namespace import FORMAT, Namespace
from stream.store.offsets import Position
from stream.store.partitions import Partition, identify, parse_partition
from stream.store.shards import Shard, read_shards

_TIMEOUT_S = 10

_decode = msgspec.json.Decoder(Edit).decode

log = structlog.get_logger()


def topic_of(namespace: str) -> str:
    return f"{namespace}.edits"


class _Counts(NamedTuple):
    """Enough to tell that a shard's edits have changed, in Redis or in the topic."""

    edits: int = 0
    edited_ms: float = 0
    saved_ms: float = 0
    saved: int = 0


class EditLog:
    """Thread-safe."""

    def __init__(self, namespace: Namespace, brokers: Brokers) -> None:
        self.topic = topic_of(namespace.name)
        self.deletions: Deletions = {}  # those whose events some shard has yet to pass
        self.edited_ms = [0.0] * SHARDS  # a shard that is behind this has lost an edit
        self._namespace = namespace
        self._brokers = brokers
        self._lock = threading.Lock()
        self._ends: Mapping[Partition, int] = {}
        self._saved: dict[int, dict[str, bytes]] = defaultdict(dict)  # JSON, by shard and id
        self._agreed: list[_Counts | None] = [_Counts()] * SHARDS  # when last found to agree

    def prepare(self) -> None:
        self._brokers.create(self.topic, 1, {"cleanup.policy": "compact"})

    def sync(self, shards: Sequence[Shard], *, rewound: bool = False) -> None:
        """Give the topic and the shards each other's edits. `rewound` if offsets may be back."""
        with self._lock:
            self._read_if_changed()
            if self._counts(shards) == self._agreed and not rewound:
                return
            shards = read_shards(self._namespace)  # the caller's may be from before a rollback
            pairs = enumerate(zip(self._counts(shards), self._agreed, strict=True))
            differing = [n for n, (found, agreed) in pairs if rewound or found != agreed]
            self._save([number for number in differing if shards[number].edits])
            self.deletions = self._pending_deletions(shards)
            written = {number for number in differing if self._reconcile(number, shards[number])}
            # What was found there is no agreement: Redis may be rolled back to just that state.
            counts = enumerate(self._counts(shards))
            self._agreed = [None if number in written else own for number, own in counts]

    def expire(self) -> None:
        """Forget the prunes whose events Kafka has deleted, as no replay can bring those back."""
        with self._lock:
            saved = (_decode(text) for own in self._saved.values() for text in own.values())
            ends = {edit.id: _ends_of(edit) for edit in saved if edit.action == "prune"}
            topics = sorted({partition.topic for own in ends.values() for partition in own})
            present = identify(self._namespace, self._brokers.partitions(topics)) if topics else []
            starts = self._brokers.starts(present)
            self._publish({
                id_: None
                for id_, own in ends.items()
                if all(starts.get(p, -1) >= end.furthest for p, end in own.items())
            })  # fmt: skip

    def take_over(self, other: Namespace) -> None:
        """Copy another namespace's edits, from its topic and from its shards."""
        records = {}
        if self._brokers.partitions([topic := topic_of(other.name)]):
            records = self._read(topic)
        for shard in range(SHARDS):
            records |= edits.read_records(other, shard, edits.recorded_ids(other, shard))
        self._publish(records)

    def _counts(self, shards: Sequence[Shard]) -> list[_Counts]:
        return [
            _Counts(s.edits, s.edited_ms, s.saved_ms, len(self._saved[n]))
            for n, s in enumerate(shards)
        ]

    def _read_if_changed(self) -> None:
        if not (partitions := self._brokers.partitions([self.topic])):
            self.prepare()  # it was deleted, and gets what Redis has
        ends = self._brokers.ends(partitions)
        if ends != self._ends:
            saved: dict[int, dict[str, bytes]] = defaultdict(dict)
            for id_, text in (self._read(self.topic) if any(ends.values()) else {}).items():
                saved[_decode(text).shard][id_] = text
            self._saved, self._ends = saved, ends

    def _read(self, topic: str) -> dict[str, bytes]:
        records: dict[str, bytes] = {}
        for batch in map(Records.batch, read_topic(self._brokers, self._namespace.name, topic)):
            for key, text in zip(batch.keys(), batch.values, strict=True):
                try:
                    if text:
                        records[_decode(text).id] = text
                    else:
                        records.pop((key or b"").decode(errors="replace"), None)
                except msgspec.DecodeError as error:
                    raise SetupError(f"topic {topic} holds what is not an edit: {error}") from None
        return records

    def _save(self, shards: Sequence[int]) -> None:
        unsaved = {
            shard: edits.read_records(
                self._namespace,
                shard,
                edits.recorded_ids(self._namespace, shard) - self._saved[shard].keys(),
            )
            for shard in shards
        }
        self._publish({id_: text for own in unsaved.values() for id_, text in own.items()})
        for shard, own in unsaved.items():
            self._saved[shard] |= own
            self._shed_prunes(shard, own)

    def _shed_prunes(self, shard: int, records: Mapping[str, bytes]) -> None:
        """Pruning is done to save memory, so the names of pruned items stay only in Kafka."""
        prunes = [id_ for id_, text in records.items() if _decode(text).action == "prune"]
        edits.shed_records(self._namespace, shard, prunes)

    def _publish(self, records: Mapping[str, bytes | None]) -> None:
        if not records:
            return
        sender = Sender(self._brokers, _TIMEOUT_S)
        errors: list[BetastreamError] = []
        for id_, text in records.items():
            sender.send(self.topic, text, lambda error, _: errors.append(error), key=id_.encode())
        sender.flush()
        if errors:
            raise type(errors[0])(f"cannot write to {self.topic}: {errors[0]}")

    def _reconcile(self, number: int, shard: Shard) -> bool:
        """Gives whether the shard needed a write."""
        self.edited_ms[number] = shard.edited_ms
        if is_unmarked := shard.saved_ms < shard.edited_ms:
            edits.mark_saved(self._namespace, number, shard.edited_ms)
        if last_ms := self._replay(number):
            self.edited_ms[number] = max(shard.edited_ms, last_ms)
        return is_unmarked or bool(last_ms)

    def _replay(self, shard: int) -> int | None:
        """From the first that the shard lacks. Any later one that it has is repeated, to prevail.

        A lost edit is applied only once, so members that replay at the same time keep the order.
        Gives the time of the last edit, or None if none was lost.
        """
        saved = self._saved[shard]
        if not saved or not (lost := saved.keys() - edits.recorded_ids(self._namespace, shard)):
            return None
        ordered = sorted(map(_decode, saved.values()), key=lambda edit: edit.at_ms)
        first = next(index for index, edit in enumerate(ordered) if edit.id in lost)
        if not (stored := self._namespace.find()) or stored.format < FORMAT:
            raise RetryError("Redis has gone back in time")
        editor = Editor(self._namespace, stored)
        for edit in ordered[first:]:
            editor.replay(edit, repeat=edit.id not in lost and not edit.deletes)
        self._shed_prunes(shard, {id_: saved[id_] for id_ in lost})
        log.info("replayed edits", shard=shard, edits=len(lost))
        return ordered[-1].at_ms

    def _pending_deletions(self, shards: Sequence[Shard]) -> Deletions:
        deletions: dict[bytes, Mapping[Partition, Position]] = {}
        for number, shard in enumerate(shards):
            for edit in sorted(map(_decode, self._saved[number].values()), key=lambda e: e.at_ms):
                ends = _ends_of(edit)
                if any(shard.offsets.get(p, 0) < end.furthest for p, end in ends.items()):
                    deletions.update(dict.fromkeys(map(str.encode, edit.entries), ends))
        return deletions


def _ends_of(edit: Edit) -> dict[Partition, Position]:
    return {parse_partition(name): Position.parse(end) for name, end in edit.offsets.items()}
