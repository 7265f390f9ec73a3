"""Records as observations, a bounded number of rows at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from stream.config import Settings
from stream.consumer.attribution.credits import read_credits
from stream.events.mapping import Mapping
from stream.events.observations import Observations
from stream.events.reader import Reader
from stream.events.verdicts import Verdicts
from stream.kafka.records import Records
from stream.store import notes

# A listed item takes a few bytes at least, so bytes bound the rows that messages can give.
_MAX_BATCH_BYTES = 1_000_000
_MAX_BATCH_CELLS = 200_000


class Decoding:
    def __init__(self, settings: Settings) -> None:
        model = settings.resolved_model()
        self._readers = {t: Reader(settings.events.mapping(t), model) for t in settings.topics}
        self._credits_topic = notes.topic_of(settings.namespace)
        self._credits = Reader(Mapping(), replace(model, attribution=None))
        # A case gives a row for each state, however short it is.
        states = sum(len(node.states) for node in model.network.values())
        self._max_messages = _MAX_BATCH_CELLS // max(states, 1)

    def batches(self, polled: Sequence[Records]) -> Iterator[Records]:
        for records in polled:
            if records.most_bytes <= _MAX_BATCH_BYTES and len(records) <= self._max_messages:
                yield records
                continue
            sizes = np.fromiter(map(len, records.messages), np.int64, len(records))
            least = _MAX_BATCH_BYTES / self._max_messages
            batch_numbers = np.maximum(sizes, least).cumsum() // _MAX_BATCH_BYTES
            firsts = np.flatnonzero(np.diff(batch_numbers, prepend=-1)).tolist()
            for first, end in zip(firsts, [*firsts[1:], None], strict=True):
                yield Records(records.topic, records.messages[first:end], sizes[first:end].sum())

    def decode(
        self, records: Records, now_ms: float
    ) -> Iterator[tuple[Records, Observations, Verdicts]]:
        """Messages that are marked as native are read apart from the others."""
        if records.topic == self._credits_topic:
            yield records, *read_credits(self._credits, records, now_ms)
            return
        mapped = self._readers[records.topic]
        parts = {True: records} if mapped is mapped.native else records.by_format()
        for is_native, part in parts.items():
            reader = mapped.native if is_native else mapped
            yield part, *reader.read(part.batch(), now_ms)
