"""What every block must satisfy before it is scheduled, whether it was just defined or read from a file."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from itertools import chain, product
from typing import Any

from workbench.analysis.conflicts import Element, Instance
from workbench.analysis.solve import counterexample
from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.expr import (
    Binary,
    Branches,
    Const,
    Expr,
    Load,
    Lookup,
    Select,
    Unary,
    indices_in,
    operands,
    reads,
    vars_in,
)
from workbench.ir.index import Bound, Index
from workbench.ir.limits import (
    MAX_BLOCKS,
    MAX_COEFFICIENT,
    MAX_EXPRESSION_DEPTH,
    MAX_EXPRESSION_NODES,
    MAX_INDEX_DEPTH,
    MAX_INDEX_NODES,
    MAX_INTEGER_BITS,
    MAX_LOOP_DEPTH,
)
from workbench.ir.nodes import Block
from workbench.ir.printer import format_expr
from workbench.ir.simplify import Facts, holds

_MAX_CASES = 256
_MAX_NAME = 200
_MAX_SUFFIX = 20
_GUARD_THE_READ = "Guard the read with wb.if_then_else on its indices, or change a shape."


def _plain(text: str) -> str:
    """The text as a `str` itself. A subclass, such as NumPy's, would print as something that no trace can hold."""
    return str.__str__(text)


def checked_name(name: object, *, generated: bool = False) -> str:
    """The name, if it is valid. A `generated` one may have gained a suffix for each block, such as `_shared`."""
    longest = _MAX_NAME
    if generated:
        longest += _MAX_SUFFIX * MAX_BLOCKS
    if not isinstance(name, str) or not 0 < len(name) <= longest or not name.isprintable():
        raise WorkbenchError(f"A name must be 1 to {_MAX_NAME} printable characters on one line, not {name!r:.80}.")
    return _plain(name)


def checked_annotation(value: object, depth: int = 0) -> Any:
    """The value as plain data that a trace and a saved file can hold."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _plain(value)
    if isinstance(value, numbers.Integral):
        if int(value).bit_length() > MAX_INTEGER_BITS:
            raise WorkbenchError(f"An integer in an annotation may have {MAX_INTEGER_BITS:,} bits, and this has more.")
        return int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    if isinstance(value, list | tuple) and depth < 8:
        return [checked_annotation(item, depth + 1) for item in value]
    raise WorkbenchError(f"An annotation must be a finite number, a string or a list of them, not {value!r:.80}.")


def checked_annotations(annotations: object) -> dict[str, Any]:
    if not isinstance(annotations, Mapping):
        raise WorkbenchError(f"Annotations must be a dictionary, not {annotations!r:.80}.")
    return {checked_name(key): checked_annotation(value) for key, value in annotations.items()}


def check_index_size(indices: Iterable[Index], what: str, hint: str = "") -> None:
    for index in indices:
        if index.size > MAX_INDEX_NODES or index.depth > MAX_INDEX_DEPTH:
            limits = f"{MAX_INDEX_NODES:,} terms, with // and % nested {MAX_INDEX_DEPTH} deep"
            raise ScheduleError(f"{what} would pass the limits of {limits}.", hint=hint)
        # Its value is no guide to this: a loop of one iteration can have any stride.
        if index.magnitude >= MAX_COEFFICIENT:
            raise ScheduleError(f"{what} would hold a number past the limit of 2**62.")


def check_expression_size(value: Expr, name: str) -> None:
    """Refuse an expression past the limits. It goes level by level, since recursion would fail on a deep one."""
    level = [value]
    nodes = 0
    for _ in range(MAX_EXPRESSION_DEPTH):
        nodes += len(level)
        if nodes > MAX_EXPRESSION_NODES:
            break
        level = list(chain.from_iterable(map(operands, level)))
        if not level:
            check_index_size(indices_in(value), f"An index of {name}")
            return
    raise ScheduleError(
        f"The expression of {name} would pass the limits of {MAX_EXPRESSION_NODES:,} operations, nested "
        f"{MAX_EXPRESSION_DEPTH} deep."
    )


def _both(first: list[Facts], second: list[Facts]) -> list[Facts]:
    """The cases of a conjunction, given those of its two sides."""
    if len(first) * len(second) > _MAX_CASES:
        return first  # forgetting a condition adds points to check, so it only makes the check stricter
    return [a + b for a, b in product(first, second)]


def _one_of(first: list[Facts], second: list[Facts]) -> list[Facts]:
    return list(dict.fromkeys(first + second))


def _cases(condition: Expr) -> dict[bool, list[Facts]]:
    """For each value of `condition`, conjunctions of which one holds whenever it has that value."""
    match condition:
        case Bound():
            return {True: [(condition,)], False: [(failure,) for failure in condition.negations()]}
        case Const(value):
            return {bool(value): [()], not value: []}
        case Unary("not", value):
            return {not truth: cases for truth, cases in _cases(value).items()}
        case Binary("and", left, right):
            first, second = _cases(left), _cases(right)
            return {True: _both(first[True], second[True]), False: _one_of(first[False], second[False])}
        case Binary("or", left, right):
            first, second = _cases(left), _cases(right)
            return {True: _one_of(first[True], second[True]), False: _both(first[False], second[False])}
        case Select(test, then, otherwise):
            tests, first, second = _cases(test), _cases(then), _cases(otherwise)
            cases = {}
            for truth in (True, False):
                cases[truth] = _one_of(_both(tests[True], first[truth]), _both(tests[False], second[truth]))
            return cases

    return {True: [()], False: [()]}  # it depends on data, so either value can occur anywhere


def _check_in_bounds(block: Block, load: Load | Lookup, branches: Branches, advice: str) -> None:
    """Refuse an access that can leave its array. The cases cover every point at which the access is made."""
    array = load.buffer if isinstance(load, Load) else load.table
    inside = [Bound(index, 0, size) for index, size in zip(load.indices, array.shape, strict=True)]
    if all(holds(bound, block.domain) for bound in inside):
        return
    cases = [block.domain]
    for condition, truth in branches:
        cases = _both(cases, _cases(condition)[truth])
    for facts in cases:
        point = counterexample(inside, facts, block.axes)
        if point is not None:
            instance = Instance(block.name, {axis.name: axis.value(point[axis]) for axis in block.axes})
            element = Element(array.name, tuple(index.evaluate(point) for index in load.indices))
            raise WorkbenchError(
                f"`{format_expr(load)}` can leave {array.name}, whose shape is {array.shape}: {instance} "
                f"{'writes' if load is block.target else 'reads'} {element}. {advice}"
            )


def check_block(block: Block, advice: str = _GUARD_THE_READ) -> None:
    """Refuse a block that has too many axes, uses a foreign one, or can leave an array, for which it gives `advice`."""
    if len(block.axes) > MAX_LOOP_DEPTH:
        raise WorkbenchError(f"{block.name} needs {len(block.axes)} nested loops, past the limit of {MAX_LOOP_DEPTH}.")
    if strangers := sorted(var.name for var in vars_in(block.value) - set(block.axes)):
        raise WorkbenchError(
            f"{block.name} uses {', '.join(strangers)}, which is not one of its axes. "
            "A reduction axis must be listed in the axis= of the stage's wb.sum, wb.max or wb.min."
        )
    for load, branches in dict.fromkeys([(block.target, ()), *reads(block.value)]):
        _check_in_bounds(block, load, branches, advice)
