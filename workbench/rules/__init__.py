"""Schedule rules, postprocessors, mutators and design spaces, all written on the public Schedule API."""

from workbench.rules.binding import AutoBind, bind_block, bind_loop
from workbench.rules.custom import ApplyCustomRule, register
from workbench.rules.defaults import default_postprocessors, default_rules
from workbench.rules.generators import PostOrderApply, ScheduleFunction, SpaceGenerator, Union, design_space
from workbench.rules.inlining import AutoInline, InlineConstantScalars
from workbench.rules.knobs import Knobs
from workbench.rules.locations import RandomComputeLocation
from workbench.rules.loop_kinds import ParallelizeVectorizeUnroll, RewriteParallelVectorizeUnroll
from workbench.rules.mutators import (
    MutateCategorical,
    MutateComputeLocation,
    MutateParallel,
    MutateThreadBinding,
    MutateTileSize,
    MutateUnroll,
    default_mutators,
)
from workbench.rules.reductions import AddRFactor, CrossThreadReduction
from workbench.rules.rewrites import (
    RewriteCooperativeFetch,
    RewriteLayout,
    RewriteReductionBlock,
    RewriteTensorize,
    RewriteUnboundBlock,
)
from workbench.rules.rule import Mutator, Postprocessor, Rule
from workbench.rules.sampling import candidates, postprocess
from workbench.rules.tensor_cores import MultiLevelTilingTensorCore
from workbench.rules.tiling import MultiLevelTiling
from workbench.rules.vector_tiling import MultiLevelTilingWideVector, MultiLevelTilingWithIntrin
from workbench.rules.verifiers import VerifyGPUCode, VerifyVTCMLimit

__all__ = [
    "AddRFactor",
    "ApplyCustomRule",
    "AutoBind",
    "AutoInline",
    "CrossThreadReduction",
    "InlineConstantScalars",
    "Knobs",
    "MultiLevelTiling",
    "MultiLevelTilingTensorCore",
    "MultiLevelTilingWideVector",
    "MultiLevelTilingWithIntrin",
    "MutateCategorical",
    "MutateComputeLocation",
    "MutateParallel",
    "MutateThreadBinding",
    "MutateTileSize",
    "MutateUnroll",
    "Mutator",
    "ParallelizeVectorizeUnroll",
    "PostOrderApply",
    "Postprocessor",
    "RandomComputeLocation",
    "RewriteCooperativeFetch",
    "RewriteLayout",
    "RewriteParallelVectorizeUnroll",
    "RewriteReductionBlock",
    "RewriteTensorize",
    "RewriteUnboundBlock",
    "Rule",
    "ScheduleFunction",
    "SpaceGenerator",
    "Union",
    "VerifyGPUCode",
    "VerifyVTCMLimit",
    "bind_block",
    "bind_loop",
    "candidates",
    "default_mutators",
    "default_postprocessors",
    "default_rules",
    "design_space",
    "postprocess",
    "register",
]
