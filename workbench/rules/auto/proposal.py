"""What a rule offers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.ir.program import Program
from workbench.schedule import Schedule
from workbench.targets import Target

Steps = Callable[[Schedule], object]


@dataclass(frozen=True, slots=True)
class Proposal:
    """`steps` applies ordinary primitives, finding loops and blocks by name. It may turn out to be refused."""

    title: str
    reason: str
    steps: Steps


Rule = Callable[[Program, Target], Iterator[Proposal]]
