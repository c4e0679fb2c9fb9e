"""The default MetaSchedule rules and postprocessors of each rule kind."""

from __future__ import annotations

from collections.abc import Callable

from workbench.rules.metaschedule.binding import AutoBind
from workbench.rules.metaschedule.custom import ApplyCustomRule
from workbench.rules.metaschedule.inlining import AutoInline, InlineConstantScalars
from workbench.rules.metaschedule.layout import RewriteLayout
from workbench.rules.metaschedule.locations import RandomComputeLocation
from workbench.rules.metaschedule.loop_kinds import ParallelizeVectorizeUnroll, RewriteParallelVectorizeUnroll
from workbench.rules.metaschedule.reductions import AddRFactor, CrossThreadReduction
from workbench.rules.metaschedule.rewrites import (
    RewriteCooperativeFetch,
    RewriteReductionBlock,
    RewriteTensorize,
    RewriteUnboundBlock,
)
from workbench.rules.metaschedule.rule import BadValueError, Postprocessor, Rule
from workbench.rules.metaschedule.tensor_cores import MultiLevelTilingTensorCore
from workbench.rules.metaschedule.tiling import MultiLevelTiling
from workbench.rules.metaschedule.vector_tiling import MultiLevelTilingWideVector, MultiLevelTilingWithIntrin
from workbench.rules.metaschedule.verifiers import VerifyGPUCode, VerifyVTCMLimit
from workbench.targets import Target

_KINDS = ("llvm", "avx512", "vnni", "cuda", "cuda-tensorcore", "hexagon", "c")


def known_kind(kind: str | Target) -> str:
    """The name of a rule kind, or of a target's. An unknown one is refused."""
    name = kind.rule_kind if isinstance(kind, Target) else kind
    if not isinstance(name, str) or name not in _KINDS:
        raise BadValueError(f"Unknown rule kind {name!r:.80}. The known kinds are {', '.join(_KINDS)}.")
    return name


def _cpu_tiling(rule: Callable[..., Rule], structure: str = "SSRSRS", innermost: int = 64, **extra: object) -> Rule:
    write_back = {"req": "may", "levels": [1, 2], "scope": "global"}
    return rule(structure, max_innermost_factor=innermost, reuse_write=write_back, **extra)


def _gpu_rules() -> list[Rule]:
    return [
        MultiLevelTiling(
            "SSSRRSRS",
            tile_binds=["blockIdx.x", "vthread.x", "threadIdx.x"],
            max_innermost_factor=64,
            vector_load_lens=[1, 2, 3, 4, 8, 16],
            reuse_read={"req": "must", "levels": [4], "scope": "shared"},
            reuse_write={"req": "must", "levels": [3], "scope": "local"},
        ),
        InlineConstantScalars(),
        AutoInline(into_producer=True, disallow_if_then_else=False, require_ordered=False, disallow_op=()),
        CrossThreadReduction(),
        ParallelizeVectorizeUnroll(
            max_jobs_per_core=None, max_vectorize_extent=None, unroll_max_steps=[0, 16, 32, 64, 128, 256, 512, 1024]
        ),
        AutoBind(),
    ]


def default_rules(kind: str | Target) -> list[Rule]:
    """A fresh list of the rules for a rule kind, or for a target's, in the order they run."""
    name = known_kind(kind)
    if name in ("cuda", "cuda-tensorcore"):
        tensor_cores = [MultiLevelTilingTensorCore()] if name == "cuda-tensorcore" else []
        return [ApplyCustomRule(), *tensor_cores, *_gpu_rules()]
    inlining = [ApplyCustomRule(), InlineConstantScalars(), AutoInline()]
    if name == "hexagon":
        tiling = _cpu_tiling(MultiLevelTilingWideVector, "SRSRS", 128, vector_length_in_bits=1024)
        return [*inlining, tiling, ParallelizeVectorizeUnroll(max_vectorize_extent=128)]
    tilings = [_cpu_tiling(MultiLevelTiling)]
    if name == "c":
        return [*inlining, *tilings]
    if name in ("avx512", "vnni"):
        tilings.insert(0, _cpu_tiling(MultiLevelTilingWithIntrin, intrin_name=f"dot_16x4_{name}"))
    return [*inlining, AddRFactor(), *tilings, ParallelizeVectorizeUnroll(), RandomComputeLocation()]


def default_postprocessors(kind: str | Target) -> list[Postprocessor]:
    """A fresh list of the postprocessors for a rule kind, or for a target's, in the order they run."""
    everywhere = [RewriteParallelVectorizeUnroll(), RewriteReductionBlock()]
    gpu = [RewriteCooperativeFetch(), RewriteUnboundBlock(), *everywhere, VerifyGPUCode()]
    dot_products = [*everywhere, RewriteTensorize(vectorize_init_loop=True), RewriteLayout()]
    by_kind = {
        "llvm": [*everywhere, RewriteLayout()],
        "avx512": dot_products,
        "vnni": dot_products,
        "cuda": gpu,
        "cuda-tensorcore": [*gpu, RewriteTensorize()],
        "hexagon": [*everywhere, RewriteLayout(), VerifyVTCMLimit()],
        "c": everywhere,
    }
    return by_kind[known_kind(kind)]
