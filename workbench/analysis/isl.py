"""The only module that talks to isl. The operation cap and the matrix calls are outside its stable API."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import islpy as isl

from workbench.errors import ScheduleError
from workbench.ir.memo import memoized

# A count of operations, not a time: the same query is always decided, or never.
_MAX_OPERATIONS = 400_000
_context = isl.Context()
_context.set_max_operations(_MAX_OPERATIONS)
_lock = threading.Lock()

Row = dict[int, int]
"""Coefficients by column; column 0 is the constant, and variables start at 1."""


class System(NamedTuple):
    """The integer points at which the rows `zero` are 0, and the rows `non_negative` are not below it."""

    zero: list[Row]
    non_negative: list[Row]
    variables: int


@memoized(1024)
def _number(value: int) -> isl.Val:
    return isl.Val.read_from_str(_context, str(value))


def _matrix(rows: list[Row], columns: int) -> isl.Mat:
    matrix = isl.Mat.alloc(_context, 0, columns).add_zero_rows(len(rows))
    for position, row in enumerate(rows):
        for column, value in row.items():
            matrix = matrix.set_element_val(position, column, _number(value))
    return matrix


def _least_point(points: isl.BasicSet, known: isl.Point, columns: int) -> isl.Point:
    """isl's lexmin finds nothing in a few sets that have points. There, search downwards from a `known` one."""
    least = points.lexmin().sample_point()
    if not least.is_void():
        return least
    rest = points.to_set()
    kind = isl.dim_type.set
    for column in range(columns):
        lower = known
        while not lower.is_void():
            known = lower
            value = known.get_coordinate_val(kind, column)
            lower = rest.upper_bound_val(kind, column, value.sub(_number(1))).sample_point()
        rest = rest.fix_val(kind, column, value)
    return known


def _points(zero: list[Row], non_negative: list[Row], variables: int) -> isl.BasicSet:
    return isl.BasicSet.from_constraint_matrices(
        isl.Space.set_alloc(_context, 0, variables),
        _matrix(zero, variables + 1),
        _matrix(non_negative, variables + 1),
        *(isl.dim_type.cst, isl.dim_type.set, isl.dim_type.div, isl.dim_type.param),
    )


@contextmanager
def _within_the_cap() -> Iterator[None]:
    with _lock:
        _context.reset_operations()
        try:
            yield
        except isl.Error as error:
            raise ScheduleError(
                "The indices here are too intricate to prove this step safe, so it is not taken.",
                hint="Fewer rounds of fusing and uneven splitting of the same loops will help.",
            ) from error


def point_outside(inner: System, outer: System, leading: int) -> list[int] | None:
    """Values of the `leading` columns that some point of `inner` has and no point of `outer` has, or None."""
    with _within_the_cap():
        first, second = (
            _points(*system).project_out(isl.dim_type.set, leading, system.variables - leading).to_set()
            for system in (inner, outer)
        )
        point = first.subtract(second).sample_point()
        return None if point.is_void() else _coordinates(point, leading)


def maximizer(system: System) -> Callable[[Row], int]:
    """The greatest value of any row over the integer points of a system that has some."""
    with _within_the_cap():
        points = _points(*system).to_set()

    def greatest(row: Row) -> int:
        with _within_the_cap():
            objective = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(points.get_space()))
            for column, value in row.items():
                if column:
                    objective = objective.set_coefficient_val(isl.dim_type.in_, column - 1, _number(value))
            return points.max_val(objective).to_python() + row.get(0, 0)

    return greatest


def _coordinates(point: isl.Point, count: int) -> list[int]:
    return [point.get_coordinate_val(isl.dim_type.set, column).to_python() for column in range(count)]


def find_point(system: System, *, least: int) -> list[int] | None:
    """An integer point of the system, or None.

    None is a proof that there is no point. If isl passes its cap before it knows, the step is refused. The point is the
    lexicographically first in its `least` leading columns, where that can be found within the cap.
    """
    with _within_the_cap():
        points = _points(*system)
        point = points.sample_point()
        if point.is_void():
            return None
        try:
            point = _least_point(points, point, least) if least else point
        except isl.Error:  # any point is a true witness; the least is only the easiest to read
            _context.reset_operations()
        return _coordinates(point, system.variables)
