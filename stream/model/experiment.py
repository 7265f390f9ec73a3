"""A holdout: a stable share of users who get a control item, or a uniform choice.

A hash puts each user in one arm, and in one of that arm's groups. The group travels with the
user's events as a reserved feature, and has cells of its own. `lift` reads those. Without a
holdout, the users of a test among a few items have groups too, for the sake of its verdict.
"""

from collections.abc import Collection, Sequence
from itertools import compress
from numbers import Real
from typing import NamedTuple, Self

import numpy as np

from stream.errors import InputError
from stream.model.arrays import Mask
from stream.model.segments import GROUP, Cells, Segment
from stream.model.thompson import hashes

GROUPS = 20  # in each arm
MAX_TESTED = 20  # more items than this are a catalogue, which could not afford the groups' cells


class Group(NamedTuple):
    is_holdout: bool | None  # None where there is no holdout
    number: int

    @property
    def name(self) -> str:
        return f"{_ARMS[self.is_holdout]}-{self.number}"


_ARMS = {None: "users", False: "policy", True: "holdout"}
_BY_NAME = {g.name: g for g in (Group(arm, n) for arm in _ARMS for n in range(GROUPS))}


def group_of(context: str, user: str, share: float | None = None) -> Group:
    """`share` is the holdout's, if any. A larger one keeps the users that a smaller held out."""
    high, low = divmod(int(hashes([f"holdout\0{context}\0{user}"])[0]), 2**16)
    return Group(None if share is None else high < share * 2**48, low % GROUPS)


class Holdout(NamedTuple):
    """A holdout among some candidates."""

    items: Sequence[str]
    share: float
    control: int | None  # its index, or None for a uniform choice

    @classmethod
    def among(cls, items: Sequence[str], share: float, control: str | None) -> Self | None:
        """None if the control is not a candidate."""
        if control is None:
            return cls(items, share, None)
        return cls(items, share, items.index(control)) if control in items else None

    def ranking(self, user: str, k: int) -> list[int]:
        """The control, and then the other items in a random order that is fixed for this user."""
        first = [] if self.control is None else [self.control]
        if len(first) == k:
            return first
        order = hashes([f"{user}\0{item}" for item in self.items]).argsort().tolist()
        return (first + [index for index in order if index != self.control])[:k]

    def probabilities(self, ranking: Sequence[int], usual: Sequence[float]) -> list[float]:
        """Each position's chance of going to its item over both arms, given that in the policy."""
        return [
            (1 - self.share) * chance + self.share * self._chance(place, index)
            for place, (index, chance) in enumerate(zip(ranking, usual, strict=True))
        ]

    def _chance(self, place: int, index: int) -> float:
        if self.control is None:
            return 1 / len(self.items)
        if place == 0 or index == self.control:
            return float(place == 0 and index == self.control)
        return 1 / (len(self.items) - 1)


def check_holdout(
    share: object, user: str | None, control: str | None, items: Collection[str] | None
) -> None:
    """`items` are those that the caller named, if any."""
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) < 1:
        raise InputError(f"holdout must be at least 0 and below 1, not {share!r}")
    if control is not None and not share:
        raise InputError("control needs a holdout, which is the share of users who get it")
    if share and user is None:
        raise InputError("holdout needs a user, so that each user stays on one side of it")
    if control is not None and items is not None and control not in items:
        raise InputError(f"control {control!r} is not one of the items")


def group_in(segment: Segment) -> Group | None:
    """A value that names no group is ignored, which bounds the number of cells."""
    return _BY_NAME.get(dict(segment.features).get(GROUP, ""))


def uncrossed(segment: Segment) -> tuple[Segment, Segment]:
    """The two cells that an event adds to: its usual one, and its group's. Either may be empty."""
    group = group_in(segment)
    return segment.without([GROUP]), Segment(((GROUP, group.name),) if group else ())


def split_cells(cells: Cells) -> tuple[Cells, Cells]:
    """The segments' cells, and the groups'. An event may be in both."""
    is_group = np.array([bool(s.features) and s.features[0][0] == GROUP for s in cells.segments])
    return _where(cells, is_group == 0), _where(cells, is_group == 1)


def _where(cells: Cells, wanted: Mask) -> Cells:
    segments = list(compress(cells.segments, wanted.tolist()))
    return Cells(cells.items[wanted], segments, cells.trials[wanted], cells.successes[wanted])
