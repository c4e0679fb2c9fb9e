"""What the host does: launches, and serial loops around them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.function import Function


@dataclass(frozen=True, slots=True)
class HostLoop:
    """A serial loop around launches."""

    var: Var
    body: Steps


Steps = tuple[Function | HostLoop, ...]


@dataclass(frozen=True, slots=True)
class Lowered:
    """`arrays` gives the flat array of each of the program's buffers that passes between launches or to the caller.

    `constants` gives, for each flat buffer in constant memory, the flat array that it is filled from.
    """

    steps: Steps
    arrays: Mapping[Buffer, Buffer]
    constants: Mapping[Buffer, Buffer] = field(default_factory=dict)


def functions_in(steps: Steps) -> Iterator[Function]:
    """Every launch, in order."""
    for step in steps:
        if isinstance(step, HostLoop):
            yield from functions_in(step.body)
        else:
            yield step


def map_functions(steps: Steps, change: Callable[[Function], Function]) -> Steps:
    changed: list[Function | HostLoop] = []
    for step in steps:
        if isinstance(step, HostLoop):
            changed.append(HostLoop(step.var, map_functions(step.body, change)))
        else:
            changed.append(change(step))
    return tuple(changed)
