"""Small things to tune, and an executor that stands in for a device."""

from concurrent.futures import Future
from functools import partial
from zlib import crc32

import workbench as wb
from workbench.search.trials import Outcome, survey

CPU = "cpu -cores=1"
A100 = "cuda -card=A100"
tune = partial(wb.tune, progress=False)


def tiled(rows, columns):
    sch = wb.Schedule(wb.ops.matmul(32, 32, 32))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    sch.reorder(i0, j0, k, i1, j1)
    sch.vectorize(j1)
    return sch


def tile_knobs(**options):
    return wb.Knobs(tiled, {"rows": (1, 2, 4, 8), "columns": (2, 4, 8, 16)}, **options)


def on_gpu(rows=1, columns=1, down=1, across=1, side=512):
    """A thread has `rows` by `columns` results in registers, and a thread block `down` by `across` threads."""
    sch = wb.Schedule(wb.ops.matmul(side, side, 64))
    i, j, k = sch.get_loops("C")
    (i0, i1, i2), (j0, j1, j2) = sch.split(i, [None, down, rows]), sch.split(j, [None, across, columns])
    sch.reorder(i0, j0, i1, j1, k, i2, j2)
    for loop, axis in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x")):
        sch.bind(loop, axis)
    sch.unroll(i2)
    sch.unroll(j2)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j1)
    return sch


def gpu_knobs(**options):
    """The default is a single thread in each thread block."""
    return wb.Knobs(on_gpu, {"rows": (1, 2, 4), "columns": (1, 4), "down": (1, 4), "across": (1, 8, 32)}, **options)


def made_up(work):
    return 100.0 + crc32(work.module.source.encode()) % 100


class FakeDevice:
    """Answers as a machine with that device would, and compiles nothing. `time(work)` gives each trial's time."""

    def __init__(self, name="GPU (Fake A100)", target="cuda -arch=sm_80", time=made_up):
        self.name, self.target, self.time, self.works = name, target, time, []

    def submit(self, call, job, *_):
        future = Future()
        if job.func is survey:
            future.set_result((wb.Target(self.target), self.name))
        else:
            self.works.append(job.args[0])
            future.set_result(Outcome("ok", self.time(job.args[0]), 0.0))
        return future


def fake_cpu(name="CPU (Fake)", **options):
    return FakeDevice(name, "cpu -mcpu=haswell -cores=1", **options)
