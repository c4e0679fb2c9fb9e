"""From a scheduled program to launches of plain statements, in small passes. `cuda.py` and `cpu.py` list them."""

from workbench.lower.host import Lowered, lower
from workbench.lower.passes.allocation_scopes import stored_shapes

__all__ = ["Lowered", "lower", "stored_shapes"]
