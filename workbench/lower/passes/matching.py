"""Chooses the form of each intrinsic. It comes before the launch is sized, since a form may need a whole warp."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.matching import match_all
from workbench.errors import BuildError
from workbench.ir.nodes import blocks_of
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import launches, matched
from workbench.lower.state import State
from workbench.targets.instructions import lacking


@launch_pass(requires=[launches], provides=[matched])
def match_intrinsics(function: Function, state: State) -> Function:
    """Finds, for each tensorized block, a form of its intrinsic that the target has."""
    target = state.target
    tensorized = [block for block in blocks_of(function.nest) if block.intrinsic]
    if not tensorized:
        return function
    matches, fragments = match_all(function.nest, lambda form: not lacking(form, target))
    for block in tensorized:
        if block not in matches:
            on_any_target, _ = match_all(function.nest)
            reason = lacking(on_any_target[block].form, target)
            raise BuildError(
                f"{block.name} is tensorized as {block.intrinsic}, which with these types and extents {reason}, and "
                f"the target is '{target}'. Choose another target, or undo tensorize."
            )
    return replace(function, matches=matches, fragments=fragments)
