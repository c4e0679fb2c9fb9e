"""Checks on the PTX interpreter: when asked, and for code that only NVIDIA's compiler sees."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.codegen.cuda import NVIDIA_ONLY
from workbench.codegen.module import Launch, Module
from workbench.intrinsics.registry import built_in
from workbench.ir.program import Program
from workbench.runtime.checking.cases import Case
from workbench.runtime.checking.verdict import Sampling, judge
from workbench.runtime.emulator import Sample, buffer_places, plan_sample
from workbench.runtime.memory import Arrays
from workbench.runtime.ptx import PtxRunner, UnsupportedPtxError, rough_seconds
from workbench.runtime.results import Check
from workbench.runtime.steps import calls
from workbench.toolchain.nvrtc_library import NoCompilerError

_NVIDIAS_MACROS = re.compile(r"\b(__CUDACC|__CUDA_ARCH|__NVCC)\w*__")
_MOST_SECONDS = 30  # for a run that nobody asked for, within a check's usual time limit


def has_own_branch(module: Module) -> bool:
    """Whether the source hides code from the emulator, beyond what the workbench itself writes and tests."""
    if module.target.kind != "cuda":
        return False
    source = module.source
    for text in NVIDIA_ONLY:
        source = source.replace(text, "")
    if not _NVIDIAS_MACROS.search(source):
        return False  # and the intrinsics need not be loaded
    preambles = {form.preamble for intrinsic in built_in().values() for form in intrinsic.forms}
    for text in preambles:
        source = source.replace(text, "")
    return bool(_NVIDIAS_MACROS.search(source))


def judge_ptx(runner: PtxRunner, program: Program, case: Case, sample: Sample | None) -> Check:
    sampling = Sampling(sample, partial(_run_sample, runner, sample)) if sample else None
    return judge(runner, runner.module, program, case, sampling)


def with_own_branch(emulated: Check, module: Module, program: Program, case: Case, rng: np.random.Generator) -> Check:
    """The worse of the emulator's verdict, which is on the plain branch, and that on the branch which a GPU runs."""

    def not_run(reason: str) -> Check:
        where = f"{emulated.where}, without its __CUDACC__ branch"
        return replace(emulated, where=where, detail=f"The __CUDACC__ branch was not run: {reason.rstrip('.')}")

    sample = plan_sample(module, program, rng)
    if len(case) * rough_seconds(module, sample.blocks if sample else {}) > _MOST_SECONDS:
        return not_run("the PTX interpreter would be slow on this kernel. Try a smaller one, or check(ptx=True)")
    try:
        interpreted = judge_ptx(PtxRunner(module), program, case, sample)
    except (UnsupportedPtxError, NoCompilerError) as reason:
        return not_run(str(reason))
    if not interpreted.ok:
        return interpreted
    worse = max(emulated, interpreted, key=lambda check: (not check.accurate, check.error))
    return replace(
        worse, where=f"emulator and the {interpreted.where}", sampled=emulated.sampled or interpreted.sampled
    )


def _run_sample(
    runner: PtxRunner, sample: Sample, given: Arrays, stand_ins: Arrays
) -> tuple[Arrays, Arrays, list[str]]:
    """As the emulator's `run_sample`."""
    memory, arrays = runner.allocate(given)
    bits = [array.reshape(-1).view(f"u{array.itemsize}") for array in arrays]
    results, among, idle = {}, {}, []
    for step in runner.module.steps:
        if not isinstance(step, Launch) or step not in sample.blocks:
            for launch, counters in calls((step,)):
                runner.launch(launch, counters, memory)
            continue
        before = {position: bits[position].copy() for position in step.writes}
        runner.launch(step, (), memory, sample.blocks[step])
        for position in step.writes:
            values, flat = stand_ins[position], arrays[position].reshape(-1)
            places = buffer_places(runner.module.arrays[position], values.shape)
            results[position] = flat[places].copy()
            among[position] = (bits[position] != before[position])[places] | sample.due.get(position, False)
            flat[places] = values.reshape(-1)
        if not any(among[position].any() for position in step.writes):
            idle.append(step.name)
    return {position: arrays[position] for position in stand_ins} | results, among, idle
