"""Which events attribution takes a note of, and which conversions it takes over."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from stream.events.fields import Fields, Kinds
from stream.events.notes import CONVERTED, SHOWN, Converted, Notes, Shown, lines
from stream.events.values import Values
from stream.model.arrays import Floats, Mask
from stream.model.parameters import Attribution
from stream.model.segments import Segment


class Attributing:
    """For one batch. `itemless` are the conversions that may leave their item out."""

    def __init__(self, rule: Attribution | None, fields: Fields, kinds: Kinds) -> None:
        self._fields, self._kinds = fields, kinds
        self._keys = fields.names(rule.by) if rule else None
        self.itemless: list[int] = []
        items = fields.raw("item") if kinds.conversion.any() else []
        for index in np.flatnonzero(kinds.conversion).tolist():
            if items[index] is not None:
                continue
            if self._keys and self._keys[index]:
                self.itemless.append(index)
            elif rule:
                fields.reject(index, "item", "missing", f"is missing, and so is {rule.by}")
            else:
                detail = "is missing; a conversion can do without it only under [attribution]"
                fields.reject(index, "item", "missing", detail)

    def take_notes(
        self,
        items: Sequence[str],
        listed: Mapping[int, list[str]],
        segments: Sequence[Segment | None] | None,
        values: Values,
        at_ms: Floats,
    ) -> Notes | None:
        """Note the impressions, and set aside each conversion that leaves its origin open."""
        if not (keys := self._keys):
            return None
        fields, nothing = self._fields, [None] * self._fields.size
        contexts, decisions, events = (
            fields.names(name) or nothing for name in ("context", "decision_id", "event_id")
        )
        usable = fields.verdicts.spared(fields.size) & _given(keys)
        is_placed = _given(contexts) | (fields.times_ms("shown_ts") > 0)
        is_whole = is_placed & _given(items)
        is_shown = usable & self._kinds.impression
        converted = np.flatnonzero(usable & self._kinds.conversion & ~is_whole).tolist()
        fields.verdicts.update(dict.fromkeys(converted, "set_aside"))

        at, ts = (np.nan_to_num(ms).astype(np.int64).tolist() for ms in (at_ms, values.ts_ms))
        weights, segments = values.weights.tolist(), segments or nothing
        shares = (values.successes / np.maximum(values.weights, 1e-300)).tolist()
        lists = [[item] for item in items]
        for index, own in listed.items():
            lists[index] = own
        every = map(Shown, at, ts, lists, contexts, decisions, weights, segments)
        notes: list[Shown | Converted] = list(compress(every, is_shown.tolist()))
        notes += [
            Converted(at[i], ts[i], shares[i], events[i], items[i] or None, contexts[i], weights[i])
            for i in converted
        ]
        kinds = np.repeat([SHOWN, CONVERTED], [len(notes) - len(converted), len(converted)])
        messages = np.append(np.flatnonzero(is_shown), np.array(converted, np.int64))
        names: list[Any] = list(map(keys.__getitem__, messages.tolist()))
        return Notes(messages, at_ms[messages], values.ts_ms[messages], kinds, names, lines(notes))


def _given(texts: Sequence[str | None]) -> Mask:
    return np.frombuffer(bytes(map(bool, texts)), bool)
