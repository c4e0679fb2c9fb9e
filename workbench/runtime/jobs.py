"""Running, checking and measuring, as the worker process does them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from workbench.analysis.arithmetic import arithmetic
from workbench.arrays import require_memory
from workbench.codegen.module import Module
from workbench.ir.nodes import BLOCK_TAGS, loops_of, map_blocks
from workbench.ir.program import Program
from workbench.reference.ordered import depends_on_order
from workbench.runtime.backends.hexagon import HexagonRunner
from workbench.runtime.checking.cases import Case, random_case
from workbench.runtime.checking.inputs import modest, random_inputs
from workbench.runtime.checking.sampling import plan_sample
from workbench.runtime.checking.verdict import judge, judge_sample
from workbench.runtime.emulator import EmulatorRunner
from workbench.runtime.memory import Arrays
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.runners import runner_for
from workbench.runtime.steps import Steps, cleared_alarms, only, total_bytes, with_copies
from workbench.toolchain.activity import note
from workbench.toolchain.nvrtc import Resources, compile_cuda

_COMPARING_BYTES = 48  # for each element of an output, which is held several times over in float64


def for_evaluating(program: Program) -> Program:
    """A copy with only what evaluating it and sampling its grid need. That is far less to pickle."""
    has_grid = any(loop.kind in BLOCK_TAGS for loop in loops_of(program.body))
    if has_grid or depends_on_order(program):
        body = map_blocks(program.body, replace)  # fresh blocks carry no cached analyses
    else:
        body = tuple(replace(site.block, bindings={}, guards=()) for site in program.sites)
    return Program(program.inputs, program.outputs, body)


def run(module: Module, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
    """The arrays at the positions `wanted`, after `steps` have run on those `given`."""
    return runner_for(module).run(steps, with_copies(module, given) | cleared_alarms(module, given), wanted)


def check(
    module: Module,
    program: Program,
    reference: Program,
    bound: Arrays,
    seed: int,
    case: Case | None = None,
    ptx: bool = False,
) -> Check:
    """Check `module`, the code of the scheduled `program`, against the unscheduled `reference`.

    `case` is what `random_case` gave earlier, so that many kernels can share one reference.
    """
    # Only the worker needs the interpreter, so `import workbench` does not wait for it.
    from workbench.runtime.checking.ptx import has_own_branch, with_own_branch
    from workbench.runtime.ptx import PtxRunner

    comparing = _COMPARING_BYTES * sum(buffer.size for buffer in reference.outputs)
    require_memory(2 * total_bytes(module) + comparing, "Checking this kernel")
    runner = PtxRunner(module) if ptx else runner_for(module)
    rng = np.random.default_rng(seed)
    note("evaluating the reference")
    case = case or random_case(reference, bound, rng)
    if not isinstance(runner, EmulatorRunner | PtxRunner):
        return judge(runner, module, program, case)
    sample = plan_sample(module, program, rng)
    result = judge_sample(runner, module, program, case, sample)
    if result.ok and not ptx and has_own_branch(module):
        return with_own_branch(result, module, program, case, rng)
    return result


def measure(module: Module, reference: Program, bound: Arrays) -> Measurement:
    """Time each launch alone, and a call: all but the setup launches together."""
    runner = runner_for(module, timed=True)
    assert not isinstance(runner, EmulatorRunner | HexagonRunner)
    require_memory(2 * sum(buffer.nbytes for buffer in reference.inputs), "Measuring this kernel")
    launches = list(dict.fromkeys(module.launches))
    # With nothing but constant inputs, the setup is the kernel.
    main = [launch for launch in launches if not launch.setup] or launches
    parts = [only(module.steps, [launch]) for launch in launches]
    call = only(module.steps, main)
    if call not in parts:
        parts.append(call)
    given = random_inputs(reference, bound, modest, np.random.default_rng(0))
    timings = runner.time(parts, with_copies(module, given))

    times = []
    for launch, timing in zip(launches, timings, strict=False):
        times.append(LaunchTime(launch.name, float(np.median(timing)), setup=launch not in main))
    samples = timings[parts.index(call)]
    low, median, high = np.percentile(samples, [25, 50, 75]).tolist()
    return Measurement(
        median_us=median,
        spread=(high - low) / 2,
        gflops=arithmetic(reference) / median / 1000,
        device=runner.where,
        launches=tuple(times),
        setup_us=sum((time.median_us for time in times if time.setup), 0.0),
        samples_us=tuple(samples),
    )


def resources(module: Module) -> Mapping[str, Resources]:
    return compile_cuda(module).resources
