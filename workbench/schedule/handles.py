"""What a schedule gives its user to refer to loops, blocks and sampled values. They also work on its copies."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench.ir.index import Var
from workbench.ir.nodes import BlockKey
from workbench.primitives.declare import Elsewhere
from workbench.schedule.step import Step, successor


class Source(Protocol):
    """The schedule that gave out a handle."""

    @property
    def step(self) -> Step: ...


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class LoopHandle:
    """A loop of a schedule. It follows the loop through moves and changes of name or range."""

    first_var: Var
    source: Source

    @property
    def var(self) -> Var:
        """The loop's variable as it now is, or as it first was if the loop is gone."""
        return successor(self.source.step.program, self.first_var) or self.first_var

    @property
    def name(self) -> str:
        """The name under which the loop is printed."""
        return self.var.name

    @property
    def extent(self) -> int:
        """The number of iterations."""
        return self.var.extent

    @property
    def kind(self) -> str:
        """How the loop runs: "serial", "parallel", "vectorized", "unrolled", "tensorized" or a thread tag."""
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
    """A block of a schedule, or with no `key` the root. It follows the block through changes of name."""

    key: BlockKey | None
    first_name: str = field(compare=False)
    source: Source = field(compare=False)

    @property
    def name(self) -> str:
        """The name under which the block is printed, or its first name if the block is gone."""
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
