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
    MAX_EXPRESSION_DEPTH,
    MAX_EXPRESSION_NODES,
    MAX_INDEX_DEPTH,
    MAX_INDEX_NODES,
    MAX_LOOP_DEPTH,
)
from workbench.ir.printer import format_expr
from workbench.ir.program import Block
from workbench.ir.simplify import Facts, holds

_MAX_CASES = 256
_MAX_NAME = 200
_GUARD_THE_READ = "Guard the read with wb.if_then_else on its indices, or change a shape."


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME or not name.isprintable():
        raise WorkbenchError(f"A name must be 1 to {_MAX_NAME} printable characters on one line, not {name!r:.80}.")
    return name


def checked_annotation(value: object, depth: int = 0) -> Any:
    """The value as plain data that a trace and a saved file can hold."""
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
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
    if any(index.size > MAX_INDEX_NODES or index.depth > MAX_INDEX_DEPTH for index in indices):
        raise ScheduleError(
            f"{what} would pass the limits of {MAX_INDEX_NODES:,} terms, with // and % nested {MAX_INDEX_DEPTH} deep.",
            hint=hint,
        )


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


def _cases(condition: Expr, truth: bool) -> list[Facts]:
    """Conjunctions, one of which holds whenever `condition` has the value `truth`."""
    match condition:
        case Bound():
            return [(condition,)] if truth else [(failure,) for failure in condition.negations()]
        case Const(value):
            return [()] if bool(value) == truth else []
        case Unary("not", value):
            return _cases(value, not truth)
        case Binary("and" | "or" as operator, left, right):
            first, second = _cases(left, truth), _cases(right, truth)
            return _both(first, second) if (operator == "and") == truth else first + second
        case Select(test, then, otherwise):
            taken = _both(_cases(test, True), _cases(then, truth))
            return taken + _both(_cases(test, False), _cases(otherwise, truth))
    return [()]


def _check_in_bounds(block: Block, load: Load | Lookup, branches: Branches, advice: str) -> None:
    array = load.buffer if isinstance(load, Load) else load.table
    inside = [Bound(index, 0, size) for index, size in zip(load.indices, array.shape, strict=True)]
    if all(holds(bound, block.domain) for bound in inside):
        return
    cases = [block.domain]
    for branch in branches:
        cases = _both(cases, _cases(*branch))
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
