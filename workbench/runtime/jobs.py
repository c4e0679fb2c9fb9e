"""Running, checking and measuring, as the worker process does them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from math import inf, prod

import numpy as np

from workbench.codegen.module import Module
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.evaluate import Values, evaluate_buffers, require_memory
from workbench.ir.expr import Binary, Expr, Select, Unary, operands
from workbench.ir.ordered import depends_on_order
from workbench.ir.program import Block, Program, map_blocks
from workbench.runtime.compare import Difference, difference, random_array, tolerance
from workbench.runtime.emulator import EmulatorRunner, check_sample, plan_sample
from workbench.runtime.hexagon import HexagonRunner
from workbench.runtime.memory import Arrays
from workbench.runtime.nvrtc import Resources, compile_cuda
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.runners import runner_for
from workbench.runtime.steps import Steps, nbytes, only, positions, with_copies
from workbench.runtime.worker import note

_LAST_BIT = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FEW_OUTPUTS = 256
_DOMAIN_SAMPLE = 2**18


def for_evaluating(program: Program) -> Program:
    """All that evaluating needs, which is far less to pickle than the loops and their cached analyses."""
    if depends_on_order(program):
        return Program(program.inputs, program.outputs, map_blocks(program.body, replace))
    blocks = (replace(site.block, bindings={}, guards=()) for site in program.sites)
    return Program(program.inputs, program.outputs, tuple(blocks))


def run(module: Module, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
    return runner_for(module).run(steps, with_copies(module, given), wanted)


def check(
    module: Module,
    program: Program,
    reference: Program,
    bound: Arrays,
    seed: int,
    case: tuple[Arrays, list[Values]] | None = None,
) -> Check:
    """`case` is what `random_case` gave earlier, so that many kernels can share one reference."""
    # Each output is held a few times over in float64 while it is compared.
    comparing = 32 * max((buffer.size for buffer in reference.outputs), default=0)
    require_memory(2 * sum(map(nbytes, module.arrays)) + comparing, "Checking this kernel")
    runner, rng = runner_for(module), np.random.default_rng(seed)
    note("evaluating the reference")
    given, expected = case or random_case(reference, bound, rng)
    outputs = dict(zip(positions(module, "output"), expected, strict=True))
    allowed, where = tolerance(reference, program), runner.where
    if isinstance(runner, EmulatorRunner) and (sample := plan_sample(module, rng)):
        differences = check_sample(runner, sample, program, with_copies(module, given), outputs)
        ran, total = sum(map(len, sample.values())), sum(prod(launch.grid) for launch in sample)
        where += f" (a sample of {ran:,} of {total:,} thread blocks)"
    else:
        got = runner.run(module.steps, with_copies(module, given), outputs)
        differences = [difference(module.arrays[at].name, got[at], values) for at, values in outputs.items()]
    failed = [found for found in differences if not found.within(allowed)]
    if failed and all(found.error < inf and not found.exact for found in failed):
        allowed = max(allowed, _sensitivity(reference, given, expected, allowed, rng))
        allowed = max(allowed, _own_noise(reference, given, expected, rng))
        failed = [found for found in failed if not found.within(allowed)]
    worst = max(failed or differences, key=lambda found: found.error, default=Difference("", 0.0, "", True))
    return Check(not failed, worst.error, allowed, where, where != runner.where, worst.detail if failed else "")


def measure(module: Module, reference: Program, bound: Arrays) -> Measurement:
    runner = runner_for(module, timed=True)
    assert not isinstance(runner, EmulatorRunner | HexagonRunner)
    require_memory(2 * sum(buffer.nbytes for buffer in reference.inputs), "Measuring this kernel")
    launches = list(dict.fromkeys(module.launches))
    # With nothing but constant inputs, the setup is the kernel.
    main = [launch for launch in launches if not launch.setup] or launches
    parts = [only(module.steps, [launch]) for launch in launches]
    if len(main) > 1:
        parts.append(only(module.steps, main))
    given = _inputs(reference.inputs, bound, np.random.default_rng(0), signed=True)
    timings = runner.time(parts, with_copies(module, given))
    samples = timings[-1 if len(main) > 1 else launches.index(main[0])]
    times = tuple(
        LaunchTime(launch.name, float(np.median(timing)), launch not in main)
        for launch, timing in zip(launches, timings, strict=False)
    )
    low, median, high = map(float, np.percentile(samples, [25, 50, 75]))
    setup = sum((time.median_us for time in times if time.setup), 0.0)
    gflops = arithmetic(reference) / median / 1000
    return Measurement(median, (high - low) / 2, gflops, runner.where, times, setup, tuple(samples))


def resources(module: Module) -> Mapping[str, Resources]:
    return compile_cuda(module).resources


def operations(expr: Expr) -> int:
    """Those on tensor values. A choice counts for its dearer arm."""
    if isinstance(expr, Select):
        return max(operations(expr.then), operations(expr.otherwise))
    counted = isinstance(expr, Unary | Binary) and expr.dtype not in ("bool", "int64")
    return counted + sum(map(operations, operands(expr)))


def arithmetic(program: Program) -> int:
    """The operations that the program spells out, 2·M·N·K for a matmul, or that its blocks declare to be useful."""
    return sum(_arithmetic_of(site.block) for site in program.sites)


def _arithmetic_of(block: Block) -> int:
    if isinstance(declared := block.annotations.get("useful_operations"), int):
        return declared
    runs = prod(axis.extent for axis in block.axes)
    if block.domain:  # a triangle has half of its box; a sample is close enough for a rate
        rng = np.random.default_rng(0)
        points = {axis: rng.integers(axis.extent, size=_DOMAIN_SAMPLE) for axis in block.axes}
        inside = reduce(np.logical_and, (bound.evaluate(points) for bound in block.domain))
        runs = round(runs * float(np.mean(inside)))
    return runs * (operations(block.value) + (block.reducer is not None))


def _inputs(buffers: tuple[Buffer, ...], bound: Arrays, rng: np.random.Generator, signed: bool) -> Arrays:
    return {at: bound[at] if at in bound else random_array(buffer, rng, signed) for at, buffer in enumerate(buffers)}


def _outputs(reference: Program, given: Arrays) -> list[Values]:
    values = evaluate_buffers(reference, *given.values())
    return [values[buffer] for buffer in reference.outputs]


def random_case(reference: Program, bound: Arrays, rng: np.random.Generator) -> tuple[Arrays, list[Values]]:
    """Inputs and their outputs. Negative inputs to a logarithm give NaN, which a wrong kernel gives just as well."""
    cases = []
    for signed in (True, False):
        given = _inputs(reference.inputs, bound, rng, signed)
        expected = _outputs(reference, given)
        cases.append((sum(np.count_nonzero(~np.isfinite(values)) for values in expected), given, expected))
        if not cases[-1][0]:
            break
    return min(cases, key=lambda case: case[0])[1:]


def _sensitivity(
    reference: Program, given: Arrays, expected: list[Values], allowed: float, rng: np.random.Generator
) -> float:
    """How far a slight change of the inputs moves the outputs.

    A lone sum can cancel to nearly 0 by chance, and then any rounding is a large relative error. Among many
    outputs, the largest sets a fair scale.
    """
    if all(values.size > _FEW_OUTPUTS for values in expected):
        return 0.0
    moves = [_move(reference, given, expected, allowed / 4, rng) for _ in range(4)]
    return min(max(moves), 100 * allowed, 0.25)


def _own_noise(reference: Program, given: Arrays, expected: list[Values], rng: np.random.Generator) -> float:
    """A few times what the reference's own rounding does to its outputs, which a large Winograd tile magnifies.

    Changing the inputs in their last bits changes little but the direction of each rounding.
    """
    last_bit = max(_LAST_BIT.get(values.dtype.name, 0.0) for values in given.values()) if given else 0.0
    return min(8 * _move(reference, given, expected, last_bit, rng), 0.25)


def _move(reference: Program, given: Arrays, expected: list[Values], by: float, rng: np.random.Generator) -> float:
    nudged = dict(given)
    for at, values in given.items():
        if values.dtype.name in FLOATS:
            nudged[at] = np.asarray(values * (1 + by * rng.uniform(-1, 1, values.shape)), values.dtype)
    pairs = zip(_outputs(reference, nudged), expected, strict=True)
    moves = (difference("", moved, values).error for moved, values in pairs if values.dtype.name in FLOATS)
    return max((move for move in moves if move < inf), default=0.0)
