"""What a heuristic rule is: a function from a program and a context to the next steps that it proposes.

A rule looks at the program as it stands, whoever scheduled it, and changes nothing itself. It must stop proposing once
its step is taken, so that accepting proposals again and again comes to an end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from workbench.ir.program import Program
from workbench.rules.auto.choices import Choices
from workbench.rules.auto.decisions import UserDecisions
from workbench.schedule import Schedule
from workbench.targets import Cpu, Gpu, Target

T = TypeVar("T")
Steps = Callable[[Schedule], object]


@dataclass(frozen=True, slots=True)
class Proposal:
    """`steps` applies ordinary primitives, finding loops and blocks by name. It may turn out to be refused."""

    title: str
    reason: str
    steps: Steps


@dataclass(frozen=True, slots=True)
class Context:
    """All that a rule knows besides the program.

    `choices` is how a search steers it, and `decisions` is what it must work around. With neither given, a rule takes
    its own values and may replace anything, as a suggestion does.
    """

    target: Target
    choices: Choices = field(default_factory=Choices)
    decisions: UserDecisions = field(default_factory=UserDecisions)

    @property
    def gpu(self) -> Gpu:
        return self.target.gpu

    @property
    def cpu(self) -> Cpu:
        return self.target.cpu

    @property
    def cores(self) -> int:
        """The cores that a parallel loop can use. Processors other than the host have no threads."""
        return self.target.cpu.cores if self.target.kind == "cpu" else 1

    def choose(self, name: str, default: T, options: Iterable[T]) -> T:
        """Leave a value open to tuning: see `Choices.choose`."""
        return self.choices.choose(name, default, options)


Heuristic = Callable[[Program, Context], Iterator[Proposal]]
