"""The times and traces of varied schedules, good and bad, for fitting a latency model.

A row's "schedule" is a saved schedule's JSON without its program, which stands once, in the row that "program" names.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

import workbench as wb
from benchmarks.common import Array, random_inputs, relative_error
from benchmarks.hardware.device import Device, Row, attempted
from workbench.runtime import compile_cuda
from workbench.search.spaces import ProgramSpace

PER_PROGRAM = 19
_TRIES = 20  # for each schedule, since some draws are refused or repeat
_MOST_ERROR = 1e-2
_TIMING_SHARE = 0.6  # of the stage, however long compiling would like to go on


def _elementwise(rows: int, columns: int) -> wb.Program:
    a, b = wb.placeholder((rows, columns), name="A"), wb.placeholder((rows, columns), name="B")
    return wb.program([a, b], [wb.compute(a.shape, lambda i, j: wb.tanh(a[i, j]) * b[i, j] + 1, name="C")])


def _transpose(rows: int, columns: int) -> wb.Program:
    a = wb.placeholder((rows, columns), name="A")
    return wb.program([a], [wb.compute((columns, rows), lambda i, j: a[j, i], name="T")])


def _row_sums(rows: int, columns: int) -> wb.Program:
    a, k = wb.placeholder((rows, columns), name="A"), wb.reduce_axis(columns, name="k")
    return wb.program([a], [wb.compute((rows,), lambda i: wb.sum(a[i, k], axis=k), name="S")])


def _stencil(rows: int, columns: int) -> wb.Program:
    a, taps = wb.placeholder((rows + 4, columns + 4), name="A"), wb.placeholder((5, 5), name="taps")
    y, x = wb.reduce_axis(5, name="y"), wb.reduce_axis(5, name="x")
    smoothed = wb.compute((rows, columns), lambda i, j: wb.sum(a[i + y, j + x] * taps[y, x], [y, x]), name="B")
    return wb.program([a, taps], [smoothed])


# Small enough that a bad schedule still takes milliseconds.
PROGRAMS: dict[str, Callable[[], wb.Program]] = {
    "matmul 1024³": partial(wb.ops.matmul, 1024, 1024, 1024),
    "matmul 256³": partial(wb.ops.matmul, 256, 256, 256),
    "matmul 500×999×333": partial(wb.ops.matmul, 500, 999, 333),
    "matmul 32×64×8192": partial(wb.ops.matmul, 32, 64, 8192),
    "batch matmul 36×196×128×128": partial(wb.ops.batch_matmul, 36, 196, 128, 128),
    "float16 matmul 1024³": partial(wb.ops.matmul, 1024, 1024, 1024, "float16"),
    "int8 matmul 512×1024×1024": partial(wb.ops.matmul, 512, 1024, 1024, "int8"),
    "convolution n 1, 56², c 64": partial(wb.ops.conv2d, 1, 56, 56, 64, 64),
    "float16 convolution n 4, 28², c 128": partial(wb.ops.conv2d, 4, 28, 28, 128, 128, dtype="float16"),
    "depthwise convolution n 8, 56², c 128": partial(wb.ops.depthwise_conv2d, 8, 56, 56, 128),
    "Winograd n 4, 28², c 128": partial(wb.ops.conv2d_winograd, 4, 28, 28, 128, 128, constant_weights=True),
    "softmax 2048×1024": partial(wb.ops.softmax, 2048, 1024),
    "elementwise 4096×2048": partial(_elementwise, 4096, 2048),
    "transpose 4096×2048": partial(_transpose, 4096, 2048),
    "row sums 2048×4096": partial(_row_sums, 2048, 4096),
    "stencil 5×5 over 2048²": partial(_stencil, 2048, 2048),
}
TINY: dict[str, Callable[[], wb.Program]] = {
    "matmul 32³": partial(wb.ops.matmul, 32, 32, 32),
    "transpose 64×32": partial(_transpose, 64, 32),
}


def _plainly_bound(program: wb.Program, rng: Random) -> wb.Schedule:
    """As a beginner would: a thread for each element or few, in any order of the axes, with no staging."""
    sch = wb.Schedule(program)
    for block, site in zip(sch.blocks(), program.sites, strict=True):
        spatial = sch.get_loops(block)[: len(site.block.spatial_axes)]
        if len(spatial) > 1 and rng.random() < 0.4:
            spatial.reverse()
            sch.reorder(*spatial)
        factors = [None, rng.choice([8, 32, 64, 128, 256, 1024]), rng.choice([1, 1, 2, 8])]
        blocks, threads, _ = sch.split(sch.fuse(*spatial) if len(spatial) > 1 else spatial[0], factors)
        sch.bind(blocks, "blockIdx.x")
        sch.bind(threads, "threadIdx.x")
    return sch


def _draws(program: wb.Program, target: wb.Target) -> Iterator[tuple[str, wb.Schedule]]:
    """`autoschedule`'s, and then from three sources in turn, without end."""
    rng, space, sketches = Random(0), ProgramSpace(program, target), wb.design_space(program, target)
    best, start = space.realise(space.seeds()[0])
    sources: dict[str, Callable[[], wb.Schedule]] = {
        "the tuner's space": lambda: space.realise(space.sample(start, rng, far=True))[0],
        "the MetaSchedule rules": lambda: wb.rules.candidates(sketches, target, seed=rng.getrandbits(30))[0],
        "plain binding": lambda: _plainly_bound(program, rng),
    }
    yield "autoschedule", best
    for _ in range(_TRIES * PER_PROGRAM // len(sources)):
        for origin, draw in sources.items():
            with suppress(wb.ScheduleError):
                yield origin, draw()


def _distinct(program: wb.Program, target: wb.Target) -> Iterator[tuple[str, wb.Schedule, wb.Kernel]]:
    seen = set()
    for origin, sch in _draws(program, target):
        try:
            kernel = wb.build(sch, target)
        except wb.BuildError:
            continue
        if kernel.source not in seen:
            seen.add(kernel.source)
            yield origin, sch, kernel


def _saved(sch: wb.Schedule) -> Row:
    with TemporaryDirectory() as folder:
        sch.save(Path(folder, "schedule.json"))
        return dict(json.loads(Path(folder, "schedule.json").read_bytes()))


def _checked(device: Device, kernel: wb.Kernel, inputs: list[Array], expected: Array) -> Row:
    error = relative_error(device.outputs(kernel, inputs)[0], expected)
    if not error <= _MOST_ERROR:
        return {"ok": False, "note": f"wrong: its relative error is {error:.2g}"}
    return {"resources": {name: asdict(used) for name, used in compile_cuda(kernel.module).resources.items()}}


def _prepare(device: Device, name: str) -> list[tuple[Row, wb.Kernel | None]]:
    kept_for_timing = device.seconds_left() * _TIMING_SHARE
    program = (TINY if device.rehearsal else PROGRAMS)[name]()
    inputs = random_inputs(program)
    expected = np.asarray(wb.evaluate(program, *inputs), "float64")
    prepared: list[tuple[Row, wb.Kernel | None]] = []

    def collect() -> Row:
        soon = (draw for draw in _distinct(program, device.target) if device.compiles_soon(draw[2]))
        chosen = islice(soon, 4 if device.rehearsal else PER_PROGRAM)
        for number, (origin, sch, kernel) in enumerate(chosen):
            saved = {key: value for key, value in _saved(sch).items() if key != "program"}
            row = {"name": f"{name} #{number}", "program": name, "origin": origin, "schedule": saved}
            row = attempted(row, _checked, device, kernel, inputs, expected)
            prepared.append((row, kernel if row["ok"] else None))
            if device.seconds_left() < kept_for_timing:
                break
        return {"definition": _saved(wb.Schedule(program))["program"]}

    return [(attempted({"name": name}, collect), None), *prepared]


def timings(device: Device) -> Iterator[Row]:
    """The programs take turns, so that a stage that is cut short still has some of each."""
    by_program = list(device.in_parallel(_prepare, TINY if device.rehearsal else PROGRAMS))
    for row, kernel in filter(None, chain.from_iterable(zip_longest(*by_program))):
        yield attempted(row, device.times, kernel) if kernel else row
