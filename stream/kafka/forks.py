"""A forked child must never free a Kafka client of its parent's.

Freeing one joins librdkafka's threads, which the child does not have, so it crashes or hangs.
"""

import ctypes
import os
from weakref import WeakSet

_owners: WeakSet[object] = WeakSet()


def keep_after_fork(owner: object) -> None:
    """For whatever holds a client. The clients themselves take no weak reference."""
    _owners.add(owner)


def _pin_owners() -> None:
    # A reference from Python would be dropped when the child's interpreter shuts down.
    for owner in _owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


os.register_at_fork(after_in_child=_pin_owners)
