"""Calls that a hint can name. Each is tried on the program first, so a hint works when it is followed.

A hint is worked out only when it is shown, and the hint of a trial that fails is never looked at.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from workbench.errors import ScheduleError
from workbench.ir.program import Program
from workbench.primitives.declare import PRIMITIVES, Outcome, Parameter
from workbench.primitives.legality import check_legal

_BY_NAME = ("loop", "loops", "location", "block")


class Call:
    """A primitive and its arguments. Loops and blocks go by name, so it can follow calls that change them."""

    def __init__(self, method: str, *arguments: Any, **keywords: Any) -> None:
        self.primitive, self.arguments, self.keywords = PRIMITIVES[method], arguments, keywords

    def on(self, program: Program) -> Outcome:
        """The outcome of the call, which is checked as a schedule's step is."""
        bound = self.primitive.signature.bind(*self.arguments, **self.keywords)
        for parameter in self.primitive.parameters:
            if parameter.kind in _BY_NAME and parameter.name in bound.arguments:
                bound.arguments[parameter.name] = _found(program, parameter, bound.arguments[parameter.name])
        outcome = self.primitive.function(program, *bound.args, **bound.kwargs)
        check_legal(program, outcome.program)
        return outcome

    def __str__(self) -> str:
        kinds = [parameter.kind for parameter in self.primitive.parameters]
        if any(parameter.variadic or parameter.kind == "loops" for parameter in self.primitive.parameters):
            kinds = ["loop"] * len(self.arguments)
        parts = []
        for value, kind in zip(self.arguments, kinds, strict=False):
            parts.append(str(value) if kind in _BY_NAME else repr(value))
        parts += [f"{name}={value!r}" for name, value in self.keywords.items()]
        return f"{self.primitive.name}({', '.join(parts)})"


Steps = Sequence[Call]


def _found(program: Program, parameter: Parameter, name: str | Sequence[str]) -> Any:
    """The block or loop of that name, or a list of them."""
    if not isinstance(name, str):
        return [_found(program, parameter, each) for each in name]
    known: dict[str, Any]
    if parameter.kind == "block":
        known = {site.block.name: site for site in program.sites}
    else:
        known = {var.name: var for var in program.path_to}
    if name not in known:
        raise ScheduleError(f"An earlier call has removed {name}.")
    return known[name]


def after_calls(program: Program, *calls: Call) -> Program:
    """The program after `calls`, in turn. The first that is refused raises."""
    for call in calls:
        program = call.on(program).program
    return program


def works(program: Program, *calls: Call) -> bool:
    """Whether all of `calls`, in turn, are accepted."""
    try:
        after_calls(program, *calls)
    except ScheduleError:
        return False
    return True


def in_turn(steps: Steps) -> str:
    return " and ".join(map(str, steps))


def try_first(program: Program, options: Iterable[Steps], refused: Call) -> str:
    """A sentence with the first of `options` after which the `refused` call is accepted, if there is one."""
    for steps in options:
        if works(program, *steps, refused):
            return f"Try {in_turn(steps)} first."
    return ""


def try_instead(program: Program, options: Iterable[Steps]) -> str:
    """A sentence with the first of `options` that is accepted, if there is one."""
    for steps in options:
        if works(program, *steps):
            return f"Try {in_turn(steps)} instead."
    return ""


def sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)
