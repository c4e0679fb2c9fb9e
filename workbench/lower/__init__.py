"""From a scheduled program to launches of plain statements. Start at `pipeline.py`, which lists the passes."""

from workbench.lower.driver import lower
from workbench.lower.host import Lowered
from workbench.lower.passes.allocation_scopes import stored_shapes

__all__ = ["Lowered", "lower", "stored_shapes"]
