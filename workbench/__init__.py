"""A small tensor compiler: define a program, schedule its loops, and build it for a GPU or a CPU."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from workbench import intrinsics, ops
from workbench.errors import BuildError, ScheduleError, WorkbenchError
from workbench.frontend.expressions.advice import instead_of_name
from workbench.frontend.expressions.functions import (
    abs,
    all,
    any,
    cos,
    erf,
    exp,
    floor,
    if_then_else,
    log,
    max,
    maximum,
    min,
    minimum,
    pow,
    round,
    rsqrt,
    sigmoid,
    sin,
    sqrt,
    sum,
    tanh,
)
from workbench.frontend.expressions.inclusion import include
from workbench.frontend.expressions.positions import argmax, argmin
from workbench.frontend.expressions.tensors import compute, constant, cumsum, placeholder, program, reduce_axis
from workbench.frontend.expressions.types import (
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint32,
)
from workbench.frontend.loops import loops
from workbench.ir.program import Program
from workbench.ops.einsum import einsum
from workbench.reference.evaluate import evaluate
from workbench.runtime import Kernel
from workbench.runtime.build import build
from workbench.schedule import Schedule, Trace, load
from workbench.targets import Target

if TYPE_CHECKING:
    from workbench import moves, rules, spatial_pack, teach, winograd
    from workbench.interop.importing import from_torch
    from workbench.rules import design_space
    from workbench.rules.knobs import Knobs
    from workbench.rules.suggestions import suggest
    from workbench.schedule.history import History
    from workbench.search import Records, autoschedule, tune
    from workbench.search.sweeps import factors, sweep

# Scheduling by hand needs none of these, so each is loaded when first used.
_LAZY = {
    "History": "workbench.schedule.history:History",
    "Knobs": "workbench.rules:Knobs",
    "Records": "workbench.search:Records",
    "autoschedule": "workbench.search:autoschedule",
    "design_space": "workbench.rules:design_space",
    "factors": "workbench.search.sweeps:factors",
    "from_torch": "workbench.interop.importing:from_torch",
    "moves": "workbench.moves",
    "rules": "workbench.rules",
    "spatial_pack": "workbench.spatial_pack",
    "suggest": "workbench.rules.suggestions:suggest",
    "sweep": "workbench.search.sweeps:sweep",
    "teach": "workbench.teach",
    "tune": "workbench.search:tune",
    "winograd": "workbench.winograd",
}

__all__ = [
    "BuildError",
    "History",
    "Kernel",
    "Knobs",
    "Program",
    "Records",
    "Schedule",
    "ScheduleError",
    "Target",
    "Trace",
    "WorkbenchError",
    "abs",
    "all",
    "any",
    "argmax",
    "argmin",
    "autoschedule",
    "bfloat16",
    "build",
    "compute",
    "constant",
    "cos",
    "cumsum",
    "design_space",
    "einsum",
    "erf",
    "evaluate",
    "exp",
    "factors",
    "float16",
    "float32",
    "float64",
    "floor",
    "from_torch",
    "if_then_else",
    "include",
    "int8",
    "int16",
    "int32",
    "int64",
    "intrinsics",
    "load",
    "log",
    "loops",
    "max",
    "maximum",
    "min",
    "minimum",
    "moves",
    "ops",
    "placeholder",
    "pow",
    "program",
    "reduce_axis",
    "round",
    "rsqrt",
    "rules",
    "sigmoid",
    "sin",
    "spatial_pack",
    "sqrt",
    "suggest",
    "sum",
    "sweep",
    "tanh",
    "teach",
    "tune",
    "uint8",
    "uint32",
    "winograd",
]


def __getattr__(name: str) -> object:
    if name in _LAZY:
        return resolve_name(_LAZY[name])
    missing = f"module 'workbench' has no attribute {name!r}"
    if advice := instead_of_name(name):
        # With no name, Python does not add a guess of its own, such as int8 for int4 or tanh for tan.
        raise AttributeError(f"{missing}. {advice}", name=None, obj=None)
    raise AttributeError(missing)


def __dir__() -> list[str]:
    return __all__
