"""What a program's launches ask of a target's limits, found without generating any code."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from workbench.ir.program import Program
from workbench.lower import lower
from workbench.lower.function import launch_shape
from workbench.lower.host import functions_in
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class LaunchNeeds:
    """What one thread block of a launch needs."""

    name: str
    threads: int
    shared_bytes: int


def launch_needs(program: Program, target: Target, quick: bool = False) -> list[LaunchNeeds]:
    """Raises what `build` would if the target cannot run the program. A `quick` answer leaves tables unfolded."""
    needs = []
    for function in functions_in(lower(program, target, fold=not quick).steps):
        _, block = launch_shape(function.hardware)
        needs.append(LaunchNeeds(function.name, prod(block), function.shared_space.nbytes))
    return needs
