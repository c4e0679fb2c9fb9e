"""Executors for a test's notebook, whose jobs end when the test says so. The notebook's kernel imports this."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.runtime import worker
from workbench.search.trials import Outcome, run_trial, survey


def wait_for(gate):
    while not Path(gate).exists():
        time.sleep(0.01)


class Gated(ThreadPoolExecutor):
    """Its nth job, counted from 0, holds the real worker until the file `gates/n` exists. Then it runs as usual."""

    def __init__(self, gates):
        super().__init__()
        self.gates, self.jobs = Path(gates), 0

    def submit(self, call, job, *arguments):
        if job.func is survey:
            return super().submit(call, job, *arguments)
        gate = self.gates / str(self.jobs)
        self.jobs += 1

        def gated():
            gate.with_suffix(".begun").touch()
            worker.in_worker(wait_for, gate, time_limit=600)
            return job()

        return super().submit(call, gated, *arguments)


class Scripted(ThreadPoolExecutor):
    """A device on which trials take `first_times` in turn, and `again[n]` whenever the nth is timed again.

    Past its first `free` trials it hangs, until the file `gate` exists.
    """

    def __init__(self, first_times, again, free, gate):
        super().__init__(1)
        self.first_times, self.again, self.free, self.gate, self.timed = first_times, again, free, Path(gate), []

    def submit(self, call, job, *arguments):
        if job.func is not run_trial:
            return super().submit(call, job, *arguments)
        return super().submit(call, lambda: self.time(job.args[0].module.source), *arguments)

    def time(self, source):
        if source in self.timed:
            return Outcome("ok", self.again[self.timed.index(source)], 0.0)
        while len(self.timed) >= self.free and not self.gate.exists():
            worker.require_wanted()
            time.sleep(0.01)
        self.timed.append(source)
        return Outcome("ok", self.first_times[len(self.timed) - 1], 0.0)
