"""Exactly which elements some accesses touch. Dimensions with no loop in common are enumerated apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Index, Var
from workbench.ir.linking import linked_groups
from workbench.ir.simplify import Facts
from workbench.report.requests import Integers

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
        used = [index.vars for index in self.indices]
        used += [condition.vars for condition in self.conditions]
        linked = linked_groups(filter(None, used), iter)
        return [frozenset(), *(group for group, _ in linked)]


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
        budgets = [(group, _MOST_ENUMERATED) for group in touch.groups]
        budgets.append((indexing, _MOST_TOUCHED))
        for group, budget in budgets:
            for var in loops:
                if var not in group:
                    continue
                total = prod(shortened.get(other, other.extent) for other in group)
                extent = shortened.get(var, var.extent)
                if total > budget and extent > 1:
                    shortened[var] = max(extent * budget // total, 1)
    return shortened


def elements_of(buffer: Buffer, touches: Sequence[Touch], extents: Mapping[Var, int]) -> Elements | None:
    """What the touches mark, with some loops cut short to `extents`. None if none of them ever runs."""
    found = []
    every_group = []
    for touch in touches:
        groups = _enumerated(touch, extents)
        if groups is not None:
            found.append((touch.mark, groups))
            every_group += groups
    if not found:
        return None
    coordinates = []
    for dimension in range(len(buffer.shape)):
        touched = [group[dimension] for group in every_group if dimension in group]
        coordinates.append(np.unique(np.concatenate(touched)))
    if prod(map(len, coordinates)) > _MOST_MARKS:
        raise WorkbenchError(f"The elements of {buffer.name} are too widely scattered to draw. Choose an inner loop.")
    marks = np.zeros([len(values) for values in coordinates], np.uint8)
    for mark, groups in found:
        # Groups share no variable, so a touch's elements are the Cartesian product of theirs.
        masks = [_mask(group, coordinates) for group in groups if group]
        marks |= reduce(np.multiply, masks, np.full((1,) * marks.ndim, mark, np.uint8))
    return Elements(coordinates, marks)


def _mask(group: Mapping[int, Integers], coordinates: Sequence[Integers]) -> NDArray[np.uint8]:
    """1 at the group's coordinates. It has length 1, and so broadcasts, in the dimensions of other groups."""
    shape = [1] * len(coordinates)
    places: list[Any] = [0] * len(coordinates)
    for dimension, values in group.items():
        shape[dimension] = len(coordinates[dimension])
        places[dimension] = np.searchsorted(coordinates[dimension], values)
    mask = np.zeros(shape, np.uint8)
    mask[tuple(places)] = 1
    return mask


def _enumerated(touch: Touch, extents: Mapping[Var, int]) -> list[dict[int, Integers]] | None:
    """For each group of variables, the coordinates that it gives to its dimensions. None if the access never runs."""
    groups = []
    for group in touch.groups:
        shape = [extents.get(var, var.extent) for var in group]
        values = dict(zip(group, np.indices(shape, sparse=True), strict=True))
        runs = np.ones(shape, bool)
        for condition in touch.conditions:
            if _belongs(condition.vars, group):
                runs &= condition.evaluate(values)
        if not runs.any():
            return None
        own = {n: index for n, index in enumerate(touch.indices) if _belongs(index.vars, group)}
        groups.append({n: np.broadcast_to(index.evaluate(values), shape)[runs] for n, index in own.items()})
    return groups


def _belongs(variables: frozenset[Var], group: frozenset[Var]) -> bool:
    """Constants go with the empty group."""
    return variables <= group if variables else not group
