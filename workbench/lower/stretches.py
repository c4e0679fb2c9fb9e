"""Cuts a body into stretches between barriers, and adds a barrier wherever two uses in one stretch must not meet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from workbench.ir.index import Var
from workbench.lower.statements import Barrier, Body, For, Statement

Use = TypeVar("Use")


@dataclass
class _Stretch(Generic[Use]):
    """A run of statements, with the uses before its first barrier and those after its last."""

    body: list[Statement] = field(default_factory=list)
    head: list[Use] = field(default_factory=list)
    tail: list[Use] = field(default_factory=list)
    has_barrier: bool = False

    def extend(self, other: _Stretch[Use]) -> None:
        self.body += other.body
        if not self.has_barrier:
            self.head = self.head + other.head
        self.tail = other.tail if other.has_barrier else self.tail + other.tail
        self.has_barrier |= other.has_barrier


class BarrierPlacer(ABC, Generic[Use]):
    """A subclass says what a use is, and which conflict. `same` holds the counters that two uses have in common."""

    @abstractmethod
    def uses(self, statement: Statement, same: tuple[Var, ...], /) -> list[Use]:
        """Those of a statement that no barrier can go into: anything but a loop."""

    @abstractmethod
    def hazard(self, earlier: list[Use], later: list[Use], same: tuple[Var, ...]) -> bool:
        """Whether a barrier must come between them."""

    def carried_hazard(self, earlier: list[Use], later: list[Use], same: tuple[Var, ...]) -> bool:
        """The same, for the end of an iteration and the start of a later one. The loop's counter is not in `same`."""
        return self.hazard(earlier, later, same)

    def with_barriers(self, root: For, same: tuple[Var, ...] = ()) -> For:
        return replace(root, body=tuple(self._sequence(root.body, same).body))

    def _sequence(self, body: Body, same: tuple[Var, ...]) -> _Stretch[Use]:
        whole: _Stretch[Use] = _Stretch()
        for statement in body:
            part = self._single(statement, same)
            if self.hazard(whole.tail, part.head, same):
                whole.extend(self._single(Barrier(), same))
            whole.extend(part)
        return whole

    def _single(self, statement: Statement, same: tuple[Var, ...]) -> _Stretch[Use]:
        match statement:
            case For():
                inner = self._sequence(statement.body, (*same, statement.var))
                if statement.var.extent > 1 and self.carried_hazard(inner.tail, inner.head, same):
                    inner.extend(self._single(Barrier(), same))
                # A loop that may skip all of its iterations does not separate what stands before it from what follows.
                separates = inner.has_barrier and not statement.when
                return replace(inner, body=[replace(statement, body=tuple(inner.body))], has_barrier=separates)
            case Barrier():
                return _Stretch([statement], has_barrier=True)
        uses = self.uses(statement, same)
        return _Stretch([statement], uses, uses)
