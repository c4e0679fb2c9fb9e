"""Exactly which elements some accesses touch. Dimensions with no loop in common are enumerated apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Index, Var
from workbench.ir.linking import linked_groups
from workbench.ir.simplify import Facts
from workbench.report.requests import Integers

READ, WRITTEN = 1, 2
_MOST_ENUMERATED = 1 << 20
_MOST_TOUCHED = 1 << 25
_MOST_MARKS = 1 << 28


@dataclass(frozen=True)
class Touch:
    """Marks `indices` wherever `conditions` hold, for all values of their variables."""

    indices: tuple[Index, ...]
    conditions: Facts
    mark: int

    @cached_property
    def groups(self) -> list[frozenset[Var]]:
        """Its variables, joined wherever an index or a condition has several."""
        used = [*(index.vars for index in self.indices), *(each.vars for each in self.conditions)]
        return [frozenset(), *(group for group, _ in linked_groups(filter(None, used), iter))]


@dataclass(frozen=True)
class Elements:
    """`marks` has an entry for each combination of `coordinates`, which are the touched values of each dimension."""

    coordinates: Sequence[Integers]
    marks: NDArray[np.uint8]


def affordable_extents(touches: Sequence[Touch], loops: Sequence[Var]) -> dict[Var, int]:
    """Shorter extents for some of `loops`, the first of them first, if enumerating them all would take too long."""
    shortened: dict[Var, int] = {}
    for touch in touches:
        indexing = frozenset().union(*(index.vars for index in touch.indices))
        for group, budget in (*((group, _MOST_ENUMERATED) for group in touch.groups), (indexing, _MOST_TOUCHED)):
            for var in (var for var in loops if var in group):
                total, own = prod(shortened.get(v, v.extent) for v in group), shortened.get(var, var.extent)
                if total > budget and own > 1:
                    shortened[var] = max(own * budget // total, 1)
    return shortened


def elements_of(buffer: Buffer, touches: Sequence[Touch], extents: Mapping[Var, int]) -> Elements | None:
    found = [(touch.mark, groups) for touch in touches if (groups := _enumerated(touch, extents)) is not None]
    if not found:
        return None
    rank = len(buffer.shape)
    coordinates = [
        np.unique(np.concatenate([group[n] for _, groups in found for group in groups if n in group]))
        for n in range(rank)
    ]
    if prod(map(len, coordinates)) > _MOST_MARKS:
        raise WorkbenchError(f"The elements of {buffer.name} are too widely scattered to draw. Choose an inner loop.")
    marks = np.zeros([len(values) for values in coordinates], np.uint8)
    for mark, groups in found:
        masks = [np.full((1,) * rank, mark, np.uint8)]
        for group in filter(None, groups):
            masks.append(np.zeros([length if n in group else 1 for n, length in enumerate(marks.shape)], np.uint8))
            masks[-1][tuple(np.searchsorted(coordinates[n], group[n]) if n in group else 0 for n in range(rank))] = 1
        marks |= reduce(np.multiply, masks)
    return Elements(coordinates, marks)


def _enumerated(touch: Touch, extents: Mapping[Var, int]) -> list[dict[int, Integers]] | None:
    """For each group of variables, the coordinates that it gives to its dimensions. None if the access never runs."""
    groups = []
    for group in touch.groups:
        shape = [extents.get(var, var.extent) for var in group]
        values = dict(zip(group, np.indices(shape, sparse=True), strict=True))
        runs = np.ones(shape, bool)
        for condition in (c for c in touch.conditions if _belongs(c.vars, group)):
            runs &= condition.evaluate(values)
        if not runs.any():
            return None
        own = {n: index for n, index in enumerate(touch.indices) if _belongs(index.vars, group)}
        groups.append({n: np.broadcast_to(index.evaluate(values), shape)[runs] for n, index in own.items()})
    return groups


def _belongs(variables: frozenset[Var], group: frozenset[Var]) -> bool:
    """Constants go with the empty group."""
    return variables <= group if variables else not group
