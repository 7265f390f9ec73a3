"""Stopping in good order."""

import _thread
import signal
import threading

ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def stop_event() -> threading.Event:
    """Set by a signal to end. A handler that raised would lose messages inside consume()."""
    stop = threading.Event()
    for number in ENDINGS:
        # From a thread, since the signal may have interrupted a wait that holds the event's lock.
        signal.signal(number, lambda *_: _thread.start_new_thread(stop.set, ()))
    return stop


def interrupt_on_endings() -> None:
    """Treat every signal to end as Ctrl-C, so that `with` blocks get to clean up."""
    for number in ENDINGS:
        signal.signal(number, signal.default_int_handler)
