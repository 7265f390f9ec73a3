"""How far a shard has got in one partition, which may be further for some rows than for others.

A wide window reaches a shard in several calls, in the order of its rows' *ranks*. Between two of
them, the rows that rank below a cursor are at the window's end, and the rest are at its start.
"""

from typing import NamedTuple

import numpy as np

from stream.model.arrays import Ints

MISSING = -1  # the offset of a partition that a shard has not met
ALL = 2**32  # the cursor that every rank is below
WITHIN_NAME = 2**16 - 1  # the bits of a rank that tell the rows of one name apart


def ranks_of(hashes: Ints, details: np.ndarray) -> Ints:
    """From the CRC-32 of each row's name, and the number that sets it apart within that name."""
    ranks: Ints = hashes & ~WITHIN_NAME | details.astype(np.uint16)
    return ranks


class Step(NamedTuple):
    cursor: int
    offset: int


class Position(NamedTuple):
    offset: int  # the next for every row, whatever its rank
    steps: tuple[Step, ...] = ()  # more than one only after a crash

    @classmethod
    def parse(cls, text: str) -> "Position":
        offset, *steps = text.split(" ")
        pairs = (step.split(":") for step in steps)
        return cls(int(offset), tuple(Step(int(cursor), int(end)) for cursor, end in pairs))

    def __str__(self) -> str:
        text = "" if self.offset == MISSING else str(self.offset)
        for cursor, end in self.steps:
            text += f" {cursor}:{end}"
        return text

    @property
    def furthest(self) -> int:
        return max([self.offset, *(step.offset for step in self.steps)])

    def has(self, rank: int, offset: int) -> bool:
        return offset < self.offset or any(rank < c and offset < end for c, end in self.steps)

    def reaching(self, end: int, cursor: int) -> "Position":
        """Once the rows below a cursor have got to `end`. Any that are further stay there."""
        offset = max(self.offset, end) if cursor == ALL else self.offset
        if cursor == ALL and not self.steps:
            return Position(offset)
        kept = [step for step in self.steps if step.cursor > cursor or step.offset > end]
        return Position(offset, tuple(s for s in [*kept, Step(cursor, end)] if s.offset > offset))

    def moved(self, offset: int, log_end: int) -> "Position":
        """To another offset, and with nothing beyond the end of the log."""
        steps = (Step(cursor, min(end, log_end)) for cursor, end in self.steps)
        return Position(offset, tuple(step for step in steps if step.offset > offset))
