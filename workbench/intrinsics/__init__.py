"""Instructions that do a small loop nest at once. `Schedule.tensorize` takes their names, and `define` adds one."""

from workbench.intrinsics.definition import define
from workbench.intrinsics.registry import names
from workbench.ir.intrinsic import Operand

__all__ = ["Operand", "define", "names"]
