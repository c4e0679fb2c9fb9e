"""A second check, on the PTX interpreter, for code that only NVIDIA's compiler sees."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from workbench.codegen.cuda import NVIDIA_ONLY
from workbench.codegen.module import Module
from workbench.intrinsics.registry import built_in
from workbench.ir.program import Program
from workbench.runtime.checking.cases import Case
from workbench.runtime.checking.sampling import plan_sample
from workbench.runtime.checking.verdict import judge_sample
from workbench.runtime.ptx import PtxRunner, UnsupportedPtxError, rough_seconds
from workbench.runtime.results import Check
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
    preambles: set[str] = set()
    for intrinsic in built_in().values():
        preambles.update(form.preamble for form in intrinsic.forms)
    for text in preambles:
        source = source.replace(text, "")
    return bool(_NVIDIAS_MACROS.search(source))


def with_own_branch(emulated: Check, module: Module, program: Program, case: Case, rng: np.random.Generator) -> Check:
    """The worse of the emulator's verdict, which is on the plain branch, and that on the branch which a GPU runs."""

    def not_run(reason: str) -> Check:
        where = f"{emulated.where}, without its __CUDACC__ branch"
        return replace(emulated, where=where, detail=f"The __CUDACC__ branch was not run: {reason.rstrip('.')}")

    sample = plan_sample(module, program, rng)
    sampled_blocks = sample.blocks if sample else {}
    if len(case) * rough_seconds(module, sampled_blocks) > _MOST_SECONDS:
        return not_run("the PTX interpreter would be slow on this kernel. Try a smaller one, or check(ptx=True)")
    try:
        interpreted = judge_sample(PtxRunner(module), module, program, case, sample)
    except (UnsupportedPtxError, NoCompilerError) as reason:
        return not_run(str(reason))
    if not interpreted.ok:
        return interpreted
    worse = max(emulated, interpreted, key=lambda check: (not check.accurate, check.error))
    sampled = emulated.sampled or interpreted.sampled
    return replace(worse, where=f"emulator and the {interpreted.where}", sampled=sampled)
