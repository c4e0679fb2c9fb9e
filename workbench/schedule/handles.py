"""What a schedule gives its user to refer to loops, blocks and sampled values. They also work on its copies."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench.ir.index import Var
from workbench.ir.program import BlockKey
from workbench.primitives.declare import Elsewhere
from workbench.schedule.step import Step, successor


class Source(Protocol):
    @property
    def step(self) -> Step: ...


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class LoopHandle:
    first_var: Var
    source: Source

    @property
    def var(self) -> Var:
        return successor(self.source.step.program, self.first_var) or self.first_var

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def extent(self) -> int:
        return self.var.extent

    @property
    def kind(self) -> str:
        """ "serial", "parallel", "vectorized", "unrolled", "tensorized" or a thread tag."""
        step = self.source.step
        return step.program.loop(step.live_loop(self.var)).kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoopHandle) and self.first_var.identity == other.first_var.identity

    def __hash__(self) -> int:
        return self.first_var.identity

    def __repr__(self) -> str:
        return f"<loop {self.name} of {self.extent}>"


@dataclass(frozen=True, slots=True, repr=False)
class BlockHandle:
    """A block, or with no key the root."""

    key: BlockKey | None
    first_name: str = field(compare=False)
    source: Source = field(compare=False)

    @property
    def name(self) -> str:
        site = self.key and self.source.step.program.site_of.get(self.key)
        return site.block.name if site else self.first_name

    def __repr__(self) -> str:
        return f"<block {self.name}>"


@dataclass(frozen=True, slots=True)
class Draw:
    """Where in a trace a value was sampled."""

    step: Step
    variable: str


class Sample(int):
    """A sampled integer. Passed to a primitive as it is, it stays a choice in the trace."""

    draw: Draw

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


@dataclass(frozen=True, slots=True, repr=False)
class Location:
    """A sampled place for `compute_at`."""

    place: Var | Elsewhere
    draw: Draw

    def __repr__(self) -> str:
        return f"<location {self.place.name.lower() if isinstance(self.place, Elsewhere) else self.place.name}>"
