"""Messages that hold several events.

A message counts whole or not at all. If one event is bad, the message is a dead letter and none of
the others counts, so that sending it again, mended, counts each of them once.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from stream.events.notes import Notes
from stream.events.observations import Observations
from stream.events.paths import Column, Columns
from stream.events.texts import as_text
from stream.events.verdicts import Rejection, Unreadable, Verdicts
from stream.model.arrays import Ints, Mask

MAX_EVENTS = 10_000
MAX_SHARED_CHARACTERS = 4096


class Places:
    """Where the events of each message stand among those of its batch. Each has one at least."""

    def __init__(self, sizes: Ints) -> None:
        self.sizes = sizes
        self.messages = np.repeat(np.arange(len(sizes)), sizes)  # of each event
        self.size = len(self.messages)
        self._firsts = sizes.cumsum() - sizes

    def first(self, message: int) -> int:
        return int(self._firsts[message])

    def shared(self, columns: Columns) -> Columns:
        """From a cell for each message to one for each event."""
        if self.size == len(self.sizes):
            return columns
        messages, crowded = self.messages.tolist(), (self.sizes > 1).tolist()
        spread = {}
        for path, column in columns.items():
            cells = [_small(v) if many else v for v, many in zip(column, crowded, strict=True)]
            spread[path] = [cells[message] for message in messages]
        return spread

    def filled(self, columns: Columns, messages: Sequence[int], own: Columns) -> Columns:
        """The columns, with the cells of these messages' events taken from `own`."""
        events = np.flatnonzero(np.isin(self.messages, messages)).tolist()
        for path, cells in own.items():
            column = columns.setdefault(path, [None] * self.size)
            for event, cell in zip(events, cells, strict=True):
                column[event] = cell
        return columns

    def by_event(self, verdicts: Verdicts) -> Verdicts:
        return Verdicts(
            (self.first(message) + number, verdict)
            for message, verdict in verdicts.items()
            for number in range(self.sizes[message])
        )

    def told_apart(self, ids: Column) -> Column:
        """An id of the whole message would make its later events pass for resends of the first."""
        numbers = (np.arange(self.size) - self._firsts[self.messages]).tolist()
        pairs = zip(ids, numbers, strict=True)
        return [f"{text}#{n}" if n and (text := as_text(id_)) else id_ for id_, n in pairs]

    def refuse_cases(self, cases: Column, verdicts: Verdicts) -> None:
        """A case gives a row for each state, so only a limit on messages bounds its rows."""
        is_crowded = (self.sizes > 1)[self.messages]
        is_case = np.array([isinstance(case, dict) for case in cases], bool)
        verdicts.reject(is_case & is_crowded, "case", "invalid", "needs a message of its own")

    def by_message(self, found: Observations, verdicts: Verdicts) -> tuple[Observations, Verdicts]:
        """From the results of events to those of their messages."""
        judged = Verdicts()
        for event, verdict in sorted(verdicts.items()):
            if isinstance(verdict, Rejection):
                judged.setdefault(int(self.messages[event]), self._located(event, verdict))
        sound = judged.spared(len(self.sizes))[self.messages]
        found = _only(found, sound).among(self.messages)

        counted = set(found.messages.tolist())
        for event, verdict in sorted(verdicts.items(), key=lambda pair: pair[1] == "ignored"):
            if (message := int(self.messages[event])) not in counted:
                judged.setdefault(message, verdict)
        return found, judged

    def _located(self, event: int, rejection: Rejection) -> Rejection:
        message = int(self.messages[event])
        if (size := self.sizes[message]) == 1:
            return rejection
        where = f"event {event - self.first(message) + 1} of {size}, none of which counts"
        return rejection._replace(detail=f"{rejection.detail} ({where})")


def _small(value: Any) -> Any:
    """Each event repeats what it shares, so a list or a long value would multiply the work."""
    if isinstance(value, list):
        return Unreadable("a list that several events share")
    if isinstance(value, str | dict) and len(str(value)) > MAX_SHARED_CHARACTERS:
        return Unreadable("a long value that several events share")
    return value


def _only(found: Observations, events: Mask) -> Observations:
    if events.all():
        return found
    rows = events[found.messages]
    return Observations(
        messages=found.messages[rows],
        names=list(compress(found.names, rows)),
        clusters=found.clusters and list(compress(found.clusters, rows)),
        segments=found.segments and list(compress(found.segments, rows)),
        adjusted={what: column[rows] for what, column in found.adjusted.items()},
        values=found.values.take(rows),
        notes=found.notes and _notes_at(found.notes, events[found.notes.messages]),
        faults={event: fault for event, fault in found.faults.items() if events[event]},
    )


def _notes_at(notes: Notes, rows: Mask) -> Notes:
    arrays = (column[rows] for column in notes[:-2])
    return Notes._make(
        [*arrays, list(compress(notes.keys, rows)), list(compress(notes.texts, rows))]
    )
