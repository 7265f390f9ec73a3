"""An application that forks with a Reporter open. Prints each child's exit code."""

import gc
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from stream import Reporter

gc.disable()  # so that the closed reporter is still there for a child to collect
with Reporter(*sys.argv[1:]) as reporter:
    reporter.reward("parent", True)
threads = psutil.Process().num_threads()
reporter = Reporter(*sys.argv[1:])
assert psutil.Process().num_threads() <= threads
reporter.reward("parent", True)
reporter.flush()
reporter.reward("parent", True)  # still queued at the first fork


def work(events):
    signal.alarm(20)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(reporter.reward, ["child"] * events, [True] * events))
    gc.collect()


child = multiprocessing.get_context("fork").Process(target=work, args=[8])
child.start()
child.join()
print(child.exitcode, flush=True)

for events in (8, 0):  # as a pre-forking server's workers do, these end through the interpreter
    if not (pid := os.fork()):
        sys.exit(work(events))
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
