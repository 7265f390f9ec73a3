"""The rule of attribution: which impressions a key's conversions go to, and when."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from msgspec import json

from stream.events.amounts import MAX_WEIGHT
from stream.events.notes import Converted, Credited, Shown, encode
from stream.model.parameters import Attribution, Model
from stream.store.notes import WAIT_MS, KeyNotes

_shown, _converted, _credited = json.Decoder(Shown), json.Decoder(Converted), json.Decoder(Credited)
_time_of = attrgetter("ts_ms")


class Credit(NamedTuple):
    """A message for the topic of attributed conversions."""

    key: str
    note: Credited  # which keeps it from being given again
    event: bytes  # a native conversion, which has no item if no impression was found
    at_ms: int


class Settlement(NamedTuple):
    credits: list[Credit]
    due_ms: float | None  # when to look at the key again


def settle(model: Model, notes: KeyNotes, watermark_ms: float) -> Settlement:
    """`notes` must hold all that came before the watermark, and every credit given so far."""
    rule = model.attribution
    assert rule
    shown, given = _Impressions(rule, _shown.decode_lines(notes.shown)), defaultdict(set)
    for note in _credited.decode_lines(notes.credited):
        given[note.conversion].add(note.context)
    conversions = sorted(_converted.decode_lines(notes.converted), key=lambda c: -c.at_ms)

    credits: list[Credit] = []
    due_ms: list[float] = []
    for identity, conversion in {c.identity: c for c in conversions}.items():  # the first to come
        contexts, end_ms = given[identity], conversion.at_ms + rule.window_s * 1000
        if None in contexts or end_ms + WAIT_MS < notes.due_ms:  # it has had its last look
            continue
        found = shown.last_in_each_context(conversion, end_ms)
        for context in found.keys() - contexts:
            at_ms = max(conversion.at_ms, *(part.at_ms for part in found[context]))
            if at_ms + WAIT_MS > watermark_ms:
                due_ms.append(at_ms + WAIT_MS)
                continue
            events = _events(model, notes.key, conversion, found[context])
            credits += [Credit(notes.key, Credited(identity, context), e, at_ms) for e in events]
        if end_ms + WAIT_MS > watermark_ms:
            due_ms.append(end_ms + WAIT_MS)
        elif not (found or contexts):
            event = _event(model, conversion, 1, **{rule.by: notes.key})
            credits.append(Credit(notes.key, Credited(identity, None), event, conversion.at_ms))
    return Settlement(credits, min(due_ms, default=None))


class _Impressions:
    """Those of one key, in order of time, by the item that they list and by context."""

    def __init__(self, rule: Attribution, shown: Sequence[Shown]) -> None:
        self._window_ms = rule.window_s * 1000
        self._ahead_ms = 0 if rule.by == "user" else self._window_ms
        self._listing: dict[str | None, dict[str, list[Shown]]] = {}  # None is any item
        for one in sorted(shown, key=lambda one: (one.ts_ms, one.decision_id or "", one.items)):
            for item in None, *one.items:
                self._listing.setdefault(item, {}).setdefault(one.context or "", []).append(one)

    def last_in_each_context(self, conversion: Converted, end_ms: float) -> dict[str, list[Shown]]:
        """Of those that came by `end_ms`. One impression may have been sent in several parts."""
        found, ts_ms = {}, conversion.ts_ms
        for context, shown in self._listing.get(conversion.item, {}).items():
            if conversion.context not in (None, context):
                continue
            first = bisect_left(shown, ts_ms - self._window_ms, key=_time_of)
            end = bisect_right(shown, ts_ms + self._ahead_ms, key=_time_of)
            fitting = (shown[i] for i in reversed(range(first, end)) if shown[i].at_ms <= end_ms)
            if last := next(fitting, None):
                parts = takewhile(partial(_are_one, last), fitting)
                found[context] = [last, *parts]
        return found


def _are_one(first: Shown, second: Shown) -> bool:
    return (first.ts_ms, first.decision_id) == (second.ts_ms, second.decision_id)


def _events(model: Model, key: str, conversion: Converted, parts: list[Shown]) -> Iterator[bytes]:
    """The items of one impression share a conversion equally, unless it names one of them."""
    credited = {
        item: (part, place)
        for part in parts
        for place, item in enumerate(part.items)
        if conversion.item in (None, item)
    }
    for item, (shown, place) in credited.items():
        segment = shown.segment and shown.segment.shifted(place)
        yield _event(
            model,
            conversion,
            len(credited),
            item=item,
            context=shown.context,
            shown_ts=shown.ts_ms,
            # The id is what keeps one impression's conversions within a full reward.
            decision_id=shown.decision_id or f"{key[:100]}@{shown.ts_ms}",
            weight=min(conversion.weight * shown.weight, MAX_WEIGHT),
            features=dict(segment.features) if segment else None,
            position=segment and segment.position,
        )


def _event(model: Model, conversion: Converted, among: int, /, **fields: object) -> bytes:
    low, high = model.reward_range
    own = {
        "kind": "conversion",
        "reward": min(low + conversion.share / among * (high - low), high),
        "ts": conversion.ts_ms,
        "event_id": conversion.event_id,
    }
    return encode({name: value for name, value in (own | fields).items() if value is not None})
