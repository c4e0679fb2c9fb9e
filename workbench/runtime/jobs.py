"""Running, checking and measuring, as the worker process does them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.analysis.arithmetic import arithmetic
from workbench.codegen.module import Module
from workbench.ir.program import BLOCK_TAGS, Program, loops_of, map_blocks
from workbench.reference.evaluate import require_memory
from workbench.reference.ordered import depends_on_order
from workbench.runtime.backends.hexagon import HexagonRunner
from workbench.runtime.checking.cases import Case as Case
from workbench.runtime.checking.cases import random_case as random_case
from workbench.runtime.checking.inputs import modest
from workbench.runtime.checking.verdict import Sampling, judge
from workbench.runtime.emulator import EmulatorRunner, plan_sample, run_sample
from workbench.runtime.memory import Arrays
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.runners import runner_for
from workbench.runtime.steps import Steps, nbytes, only, with_copies
from workbench.runtime.worker import note
from workbench.toolchain.nvrtc import Resources, compile_cuda


def for_evaluating(program: Program) -> Program:
    """All that evaluating and sampling a grid need, which is far less to pickle than the cached analyses."""
    if depends_on_order(program) or any(loop.kind in BLOCK_TAGS for loop in loops_of(program.body)):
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
    case: Case | None = None,
    ptx: bool = False,
) -> Check:
    """`case` is what `random_case` gave earlier, so that many kernels can share one reference."""
    # Only the worker needs the interpreter, so `import workbench` does not wait for it.
    from workbench.runtime.checking.ptx import has_own_branch, judge_ptx, with_own_branch
    from workbench.runtime.ptx import PtxRunner

    # Each output is held several times over in float64 while it is compared.
    comparing = 48 * sum(buffer.size for buffer in reference.outputs)
    require_memory(2 * sum(map(nbytes, module.arrays)) + comparing, "Checking this kernel")
    runner, rng = PtxRunner(module) if ptx else runner_for(module), np.random.default_rng(seed)
    note("evaluating the reference")
    case = case or random_case(reference, bound, rng)
    if isinstance(runner, PtxRunner):
        return judge_ptx(runner, program, case, plan_sample(module, program, rng))
    if not isinstance(runner, EmulatorRunner):
        return judge(runner, module, program, case)
    sample = plan_sample(module, program, rng)
    sampling = Sampling(sample, partial(run_sample, runner, sample)) if sample else None
    emulated = judge(runner, module, program, case, sampling)
    return with_own_branch(emulated, module, program, case, rng) if emulated.ok and has_own_branch(module) else emulated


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
    rng = np.random.default_rng(0)
    given = {at: bound[at] if at in bound else modest(buffer, rng) for at, buffer in enumerate(reference.inputs)}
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
