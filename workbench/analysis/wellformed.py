"""What every block must satisfy before it is scheduled, whether it was just defined or read from a file."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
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
from workbench.ir.printer import format_expr
from workbench.ir.program import Block
from workbench.ir.simplify import Facts, holds

_MAX_CASES = 256
_MAX_NAME = 200
_GUARD_THE_READ = "Guard the read with wb.if_then_else on its indices, or change a shape."


def _plain(text: str) -> str:
    """A subclass, such as NumPy's, would print as something that no trace can hold."""
    return str.__str__(text)


def checked_name(name: object, *, generated: bool = False) -> str:
    """A `generated` name may have gained a suffix for each block, such as `_shared`."""
    longest = _MAX_NAME + generated * 20 * MAX_BLOCKS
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
    level, nodes = [value], 0
    for _ in range(MAX_EXPRESSION_DEPTH):
        nodes += len(level)
        if nodes > MAX_EXPRESSION_NODES:
            break
        if not (level := [operand for expr in level for operand in operands(expr)]):
            check_index_size(indices_in(value), f"An index of {name}")
            return
    raise ScheduleError(
        f"The expression of {name} would pass the limits of {MAX_EXPRESSION_NODES:,} operations, nested "
        f"{MAX_EXPRESSION_DEPTH} deep."
    )


def _both(first: list[Facts], second: list[Facts]) -> list[Facts]:
    # Past the cap, forgetting a condition only makes the check stricter.
    return first if len(first) * len(second) > _MAX_CASES else [a + b for a in first for b in second]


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
        case Binary("and" | "or" as operator, left, right):
            first, second, both = _cases(left), _cases(right), operator == "and"
            return {both: _both(first[both], second[both]), not both: _one_of(first[not both], second[not both])}
        case Select(test, then, otherwise):
            tests, first, second = _cases(test), _cases(then), _cases(otherwise)
            return {
                truth: _one_of(_both(tests[True], first[truth]), _both(tests[False], second[truth])) for truth in tests
            }
    return {True: [()], False: [()]}


def _check_in_bounds(block: Block, load: Load | Lookup, branches: Branches, advice: str) -> None:
    array = load.buffer if isinstance(load, Load) else load.table
    inside = [Bound(index, 0, size) for index, size in zip(load.indices, array.shape, strict=True)]
    if all(holds(bound, block.domain) for bound in inside):
        return
    cases = [block.domain]
    for condition, truth in branches:
        cases = _both(cases, _cases(condition)[truth])
    for facts in cases:
        if (point := counterexample(inside, facts, block.axes)) is not None:
            instance = Instance(block.name, {axis.name: axis.value(point[axis]) for axis in block.axes})
            element = Element(array.name, tuple(index.evaluate(point) for index in load.indices))
            raise WorkbenchError(
                f"`{format_expr(load)}` can leave {array.name}, whose shape is {array.shape}: {instance} "
                f"{'writes' if load is block.target else 'reads'} {element}. {advice}"
            )


def check_block(block: Block, advice: str = _GUARD_THE_READ) -> None:
    if len(block.axes) > MAX_LOOP_DEPTH:
        raise WorkbenchError(f"{block.name} needs {len(block.axes)} nested loops, past the limit of {MAX_LOOP_DEPTH}.")
    if strangers := sorted(var.name for var in vars_in(block.value) - set(block.axes)):
        raise WorkbenchError(
            f"{block.name} uses {', '.join(strangers)}, which is not one of its axes. "
            "A reduce axis must be listed in the axis= of the stage's wb.sum, wb.max or wb.min."
        )
    for load, branches in dict.fromkeys([(block.target, ()), *reads(block.value)]):
        _check_in_bounds(block, load, branches, advice)
