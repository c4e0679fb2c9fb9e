"""Checks the passes against their contracts. Tests call it; an ordinary build does not.

It looks for faults of the compiler. What is wrong with a schedule is a `BuildError`, from a checking pass.
"""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir.program import Program
from workbench.lower.declare import Pass, Problems, Property
from workbench.lower.driver import states_after
from workbench.lower.listing import format_steps
from workbench.lower.pipeline import Pipeline, pipeline_for
from workbench.lower.properties import flat
from workbench.lower.state import State
from workbench.lower.statements import count_barriers
from workbench.lower.structure import launch_problems, program_problems
from workbench.targets import Target


class BrokenContract(AssertionError):
    """The pass `name` is in the wrong place, or has returned a state that it must not."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}"


def properties_after(pipeline: Pipeline) -> dict[Pass, list[Property]]:
    """What holds after each pass. Raises `BrokenContract` unless each comes where all that it requires holds."""
    holding: list[Property] = []
    after: dict[Pass, list[Property]] = {}
    for step in pipeline.passes:
        if any(step.name == earlier.name for earlier in after):
            raise BrokenContract(step.name, "an earlier pass has the same name")
        for needed in step.requires:
            if needed not in holding:
                raise BrokenContract(step.name, f"it requires {needed.name}, which does not hold at that point")
        holding = [held for held in holding if held not in step.destroys]
        holding += step.provides
        after[step] = holding
    return after


def verify_lowering(program: Program, target: Target, pipeline: Pipeline | None = None) -> None:
    """Lowers the program afresh, and raises `BrokenContract` after the first pass that breaks its contract."""
    pipeline = pipeline or pipeline_for(target)
    holding = properties_after(pipeline)
    for step, befores, afters in states_after(program, target, pipeline):
        for before, after in zip(befores, afters, strict=True):
            for problem in _problems(step, before, after, holding[step]):
                error = BrokenContract(step.name, problem)
                error.add_note(format_steps(after.steps))
                raise error


def _problems(step: Pass, before: State, after: State, holding: Sequence[Property]) -> Problems:
    changed = after is not before
    if after.program is not before.program:
        yield from program_problems(after.program)
    if changed:
        for function in after.functions:
            yield from launch_problems(function, after, is_flat=flat in holding)

    # A state that has not changed still has the properties that it had.
    due = holding if changed else step.provides
    for held in due:
        for problem in held.problems(after):
            yield f"{held.name} does not hold: {problem}"

    if not before.steps:
        return
    for old, new in zip(before.functions, after.functions, strict=True):
        if new.threads and count_barriers(new.root) < count_barriers(old.root):
            yield "it removed a barrier"
        for postcondition in step.ensures:
            yield from postcondition(old, new, after)
