"""Stopping in good order."""

import signal
import threading

ENDINGS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def stop_event() -> threading.Event:
    """Set by a signal to end. A handler that raised would lose messages inside consume()."""
    stop = threading.Event()
    for number in ENDINGS:
        signal.signal(number, lambda *_: stop.set())
    return stop


def interrupt_on_endings() -> None:
    """Treat every signal to end as Ctrl-C, so that `with` blocks get to clean up."""
    for number in ENDINGS:
        signal.signal(number, signal.default_int_handler)
