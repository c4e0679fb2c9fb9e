"""How a pass and its contract are declared. A function's name and first line of docstring are the pass's own.

A contract is made of properties, such as "every buffer is flat". One holds from the pass that `provides` it until a
pass `destroys` it, and a pass `requires` those that it relies on. What a pass `ensures` is true only of its own
result. `verifier.py` checks all of that; an ordinary build checks none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, Unpack

from workbench.lower.function import Function
from workbench.lower.host import map_functions
from workbench.lower.state import State

Problems = Iterator[str]
"""A sentence for each way in which a condition is broken."""
Postcondition = Callable[[Function, Function, State], Problems]
"""Takes a launch before a pass, the launch after it, and the state after it."""


@dataclass(frozen=True, eq=False)
class Property:
    """Something that is true of the state over a stretch of the pipeline."""

    name: str
    summary: str
    problems: Callable[[State], Problems]


@dataclass(frozen=True, eq=False)
class Pass:
    """One step of lowering, with its contract."""

    name: str
    summary: str
    run: Callable[[State], State]
    requires: Sequence[Property] = ()
    provides: Sequence[Property] = ()
    destroys: Sequence[Property] = ()
    ensures: Sequence[Postcondition] = ()


class Contract(TypedDict, total=False):
    requires: Sequence[Property]
    provides: Sequence[Property]
    destroys: Sequence[Property]
    ensures: Sequence[Postcondition]


def _summary(definition: Callable[..., object]) -> str:
    return (definition.__doc__ or "").partition("\n")[0]


def program_property(problems: Callable[[State], Problems]) -> Property:
    """Declares a property of the whole state."""
    return Property(problems.__name__, _summary(problems), problems)


def launch_property(problems: Callable[[Function], Problems]) -> Property:
    """Declares a property that each launch has."""

    def in_any_launch(state: State) -> Problems:
        for function in state.functions:
            yield from problems(function)

    return Property(problems.__name__, _summary(problems), in_any_launch)


def program_pass(**contract: Unpack[Contract]) -> Callable[[Callable[[State], State]], Pass]:
    """Declares a pass over the whole state."""

    def declare(run: Callable[[State], State]) -> Pass:
        return Pass(run.__name__, _summary(run), run, **contract)

    return declare


def launch_pass(**contract: Unpack[Contract]) -> Callable[[Callable[[Function, State], Function]], Pass]:
    """Declares a pass that rewrites each launch by itself."""

    def declare(rewrite: Callable[[Function, State], Function]) -> Pass:
        def run(state: State) -> State:
            steps = map_functions(state.steps, lambda function: rewrite(function, state))
            return state if steps == state.steps else replace(state, steps=steps)

        return Pass(rewrite.__name__, _summary(rewrite), run, **contract)

    return declare


def checking_pass(requires: Sequence[Property] = ()) -> Callable[[Callable[[State], None]], Pass]:
    """Declares a pass that changes nothing, and raises `BuildError` for what the target cannot run."""

    def declare(check: Callable[[State], None]) -> Pass:
        def run(state: State) -> State:
            check(state)
            return state

        return Pass(check.__name__, _summary(check), run, requires)

    return declare
