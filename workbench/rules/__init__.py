"""The MetaSchedule rules, postprocessors, mutators and design spaces, all written on the public Schedule API."""

from workbench.rules.knobs import Knobs
from workbench.rules.metaschedule.binding import AutoBind, bind_block, bind_loop
from workbench.rules.metaschedule.custom import ApplyCustomRule, register
from workbench.rules.metaschedule.defaults import default_postprocessors, default_rules
from workbench.rules.metaschedule.generators import (
    PostOrderApply,
    ScheduleFunction,
    SpaceGenerator,
    Union,
    design_space,
)
from workbench.rules.metaschedule.inlining import AutoInline, InlineConstantScalars
from workbench.rules.metaschedule.layout import RewriteLayout
from workbench.rules.metaschedule.locations import RandomComputeLocation
from workbench.rules.metaschedule.loop_kinds import ParallelizeVectorizeUnroll, RewriteParallelVectorizeUnroll
from workbench.rules.metaschedule.mutators import (
    MutateCategorical,
    MutateComputeLocation,
    MutateParallel,
    MutateThreadBinding,
    MutateTileSize,
    MutateUnroll,
    default_mutators,
)
from workbench.rules.metaschedule.reductions import AddRFactor, CrossThreadReduction
from workbench.rules.metaschedule.rewrites import (
    RewriteCooperativeFetch,
    RewriteReductionBlock,
    RewriteTensorize,
    RewriteUnboundBlock,
)
from workbench.rules.metaschedule.rule import Mutator, Postprocessor, Rule
from workbench.rules.metaschedule.sampling import candidates, postprocess
from workbench.rules.metaschedule.tensor_cores import MultiLevelTilingTensorCore
from workbench.rules.metaschedule.tiling import MultiLevelTiling
from workbench.rules.metaschedule.vector_tiling import MultiLevelTilingWideVector, MultiLevelTilingWithIntrin
from workbench.rules.metaschedule.verifiers import VerifyGPUCode, VerifyVTCMLimit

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
