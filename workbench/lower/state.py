"""The one state that every pass takes and returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.ir.buffer import Buffer
from workbench.ir.program import Program
from workbench.lower.function import Function
from workbench.lower.host import Steps, functions_in
from workbench.targets import Target


@dataclass(frozen=True, slots=True, eq=False)
class State:
    """A program, or one top-level nest of it, on its way to launches.

    The first passes rewrite `program`. Then `scalarize` makes `steps` of it, and the rest rewrite those.

    Attributes:
        program: For a nest, its inputs are all the buffers that it shares with other nests or with the caller.
        fold: Whether tables' entries are to be folded into the code.
        steps: The launches, and the host loops around them.
        arrays: The flat array of each buffer that passes between launches, or to or from the caller.
        constants: The global buffer that each constant one is filled from. Only the whole program's state has them.
    """

    program: Program
    target: Target
    fold: bool = True
    steps: Steps = ()
    arrays: Mapping[Buffer, Buffer] = field(default_factory=dict)
    constants: Mapping[Buffer, Buffer] = field(default_factory=dict)

    @property
    def functions(self) -> list[Function]:
        return list(functions_in(self.steps))
