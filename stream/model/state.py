"""An item's stored state. The scripts, the writer and the reader all go by this declaration.

To keep another number for each item, declare it here as a `Sum`, and say what each event adds to it
in consumer/commit/sums.py. To show it to users, give `Posterior` a field of the same name.
"""

from typing import Annotated, get_type_hints

from msgspec import Struct, field

Number = Annotated[float, "number"]
Time = Annotated[int | None, "number"]  # in epoch ms
Sum = Annotated[float, "number", "sum"]  # an update's value is added to the stored one
Series = Annotated[str, "series"]  # the rows of a `history.Buckets`, as text


class State(Struct, gc=False):
    """The fields of an item's hash in Redis. docs/redis.md describes each for other readers."""

    alpha: Number = 0.0
    beta: Number = 0.0
    excess: Number = 0.0  # conversions that have no impression yet, decayed like alpha
    owed: Number = 0.0  # likewise, reversals that have no success yet
    ts_ms: Time = field(default=None, name="ts")  # of the newest event
    since_ms: Time = field(default=None, name="since")  # of the oldest event

    trials: Sum = 0.0
    successes: Sum = 0.0
    fractions: Sum = 0.0  # which gives the spread of rewards that are not all or nothing

    rewards: Series = ""
    shown: Series = ""
    undated: Series = ""
    delays: Series = ""
    lumped_ms: Time = field(default=None, name="lumped")  # events up to here came with no history

    cells: Number = 0.0  # how many it has; each is a further field, named by its segment
    cluster: str | None = None
    prior: str | None = None  # see priors.py
    seeded_ms: Time = field(default=None, name="seeded")  # when the prior was set by hand
    retired: Annotated[bool, "number"] = False


def hash_fields(mark: str | None = None) -> list[str]:
    """The names in Redis of all the fields, or of those marked "number", "sum" or "series"."""
    hints = get_type_hints(State, include_extras=True)
    names = zip(State.__struct_fields__, State.__struct_encode_fields__, strict=True)
    marks = {stored: getattr(hints[name], "__metadata__", ()) for name, stored in names}
    return [stored for stored, own in marks.items() if mark is None or mark in own]
