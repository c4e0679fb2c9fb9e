"""A small tensor compiler: define a program, schedule its loops, and build it for a GPU or a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING

from workbench import intrinsics, ops
from workbench.errors import BuildError, ScheduleError, WorkbenchError
from workbench.frontend.functions import (
    abs,
    all,
    any,
    exp,
    if_then_else,
    log,
    max,
    maximum,
    min,
    minimum,
    sqrt,
    sum,
    tanh,
)
from workbench.frontend.inclusion import include
from workbench.frontend.tensors import compute, constant, placeholder, program, reduce_axis
from workbench.ir.evaluate import evaluate
from workbench.ir.program import Program
from workbench.runtime import Kernel
from workbench.runtime.build import build
from workbench.schedule import Schedule, Trace, load
from workbench.targets import Target

if TYPE_CHECKING:
    from workbench import rules, winograd
    from workbench.rules import Knobs, design_space
    from workbench.rules.suggestions import suggest
    from workbench.schedule.history import History
    from workbench.search import autoschedule

# Scheduling by hand needs none of these, so each is loaded when first used.
_LAZY = {
    "History": "schedule.history",
    "Knobs": "rules",
    "autoschedule": "search",
    "design_space": "rules",
    "rules": "rules",
    "suggest": "rules.suggestions",
    "winograd": "winograd",
}

__all__ = [
    "BuildError",
    "History",
    "Kernel",
    "Knobs",
    "Program",
    "Schedule",
    "ScheduleError",
    "Target",
    "Trace",
    "WorkbenchError",
    "abs",
    "all",
    "any",
    "autoschedule",
    "build",
    "compute",
    "constant",
    "design_space",
    "evaluate",
    "exp",
    "if_then_else",
    "include",
    "intrinsics",
    "load",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "ops",
    "placeholder",
    "program",
    "reduce_axis",
    "rules",
    "sqrt",
    "suggest",
    "sum",
    "tanh",
    "winograd",
]


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    module = import_module(f"workbench.{_LAZY[name]}")
    return module if name == _LAZY[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
