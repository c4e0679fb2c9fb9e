"""Bringing out the matmul in a sum of products: operands that are computed in it, and axes that hold groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

from workbench.analysis.contraction import contraction_of
from workbench.analysis.whole_numbers import is_exact_in
from workbench.analysis.windows import over_windows
from workbench.errors import ScheduleError
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES, itemsize
from workbench.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Gather,
    Load,
    Select,
    Unary,
    factors_of,
    identity_of,
    implied_bounds,
    indices_in,
    loads,
    reads,
    rewrite,
    rewrite_loads,
    simplify_expr,
    substitute,
    vars_in,
)
from workbench.ir.gathers import innermost
from workbench.ir.index import Bound, Var
from workbench.ir.limits import MAX_EXTENT
from workbench.ir.names import Names
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.ir.simplify import holds
from workbench.primitives.declare import BlockArg, IntArg, MaybeIntArg, Outcome, primitive
from workbench.primitives.moving import element_axes, require_renestable
from workbench.primitives.naming import block_names
from workbench.primitives.nests import renested
from workbench.primitives.storage import read_buffer
from workbench.primitives.tile_sums import element_of


def stays_in_range(expr: Expr) -> bool:
    """Whether each read can be shown to be inside its array, for any values of the variables."""
    for read, branches in reads(expr):
        facts = tuple(bound for condition, truth in branches for bound in implied_bounds(condition, truth))
        shape = read.buffer.shape if isinstance(read, Load) else read.table.shape
        if not all(holds(Bound(index, 0, size), facts) for index, size in zip(read.indices, shape, strict=True)):
            return False
    return True


def largest_load(expr: Expr) -> Load:
    return max((load for load, _ in loads(expr)), key=lambda load: load.buffer.size)


def axes_in_memory_order(expr: Expr, axes: Sequence[Var]) -> tuple[Var, ...]:
    """Those of `axes` that it uses, ordered as the dimensions of the largest array that it reads."""
    stored = dict.fromkeys(axis for index in indices_in(largest_load(expr)) for axis in axes if axis in index.vars)
    return (*(axis for axis in axes if axis in vars_in(expr) and axis not in stored), *stored)


def _stage(value: Expr, axes: Sequence[Var], suffix: str, names: Names) -> Block:
    """A block that holds `value` for each point of the `axes` that it uses."""
    used = axes_in_memory_order(value, axes)
    name = names.fresh(f"{largest_load(value).buffer.name}_{suffix}")
    own_names = Names()
    own = {axis: Var(own_names.fresh(axis.name), axis.extent) for axis in used}
    renamed = substitute(value, {axis: copy.index for axis, copy in own.items()})
    return Block(name, tuple(own.values()), element_of(name, list(own.values()), value.dtype), renamed)


def _before_widening(factor: Expr) -> Expr:
    """The factor without its last cast, if that is to a wider type. A padding with zeros may stand around the cast."""
    if isinstance(factor, Select):
        arms = [_before_widening(arm) for arm in (factor.then, factor.otherwise)]
        narrow = min((arm.dtype for arm in arms), key=itemsize)
        arms = [identity_of("sum", narrow) if repr(arm) == repr(identity_of("sum", arm.dtype)) else arm for arm in arms]
        return Select(factor.condition, *arms) if all(arm.dtype == narrow for arm in arms) else factor
    if isinstance(factor, Cast) and factor.value.dtype != "bool":
        return factor.value if itemsize(factor.value.dtype) < itemsize(factor.dtype) else factor
    return factor


def _two_sides(block: Block) -> tuple[Expr, Expr] | None:
    """The term's two factors. Of more, those that run along the first one's spatial axes go with it."""
    term = block.value.value if isinstance(block.value, Cast) else block.value
    if not isinstance(term, Binary) or term.operator != "*":
        return None
    first, *others = factors_of(term)
    spatial = {axis for axis in block.spatial_axes if axis.extent > 1}
    is_regrouped = isinstance(term.left, Binary) and term.left.operator == "*" and spatial <= vars_in(term.left)
    apart = [factor for factor in others if not vars_in(factor) & spatial <= vars_in(first)]
    if not is_regrouped or len(apart) < 2:
        return term.left, term.right
    beside = [factor for factor in others if factor not in apart]
    return reduce(partial(Binary, "*"), beside, first), reduce(partial(Binary, "*"), apart)


def _as_a_padding(expr: Expr) -> Expr:
    """Copies expect a padding's constant in the second arm."""
    if isinstance(expr, Select) and isinstance(expr.then, Const) and not isinstance(expr.otherwise, Const):
        return Select(Unary("not", expr.condition), expr.otherwise, expr.then)
    return expr


def _operand(factor: Expr, other: Expr) -> Expr:
    """What to store of a factor. Whole numbers take the other one's type, if that is narrow and holds them."""
    core, wanted = rewrite(_before_widening(factor), _as_a_padding), _before_widening(other).dtype
    if factor.dtype in FLOATS:
        would_help = wanted in HALVES and core.dtype != wanted
    else:
        would_help = wanted not in FLOATS and itemsize(wanted) < itemsize(core.dtype)
    if would_help and is_exact_in(core, wanted):
        return Cast(core, wanted)
    return core


def _is_read(expr: Expr) -> bool:
    return isinstance(expr, Load) or (isinstance(expr, Gather) and _is_read(expr.index) and _is_read(innermost(expr)))


def extracted_operands(block: Block, names: Names, reindexed: Buffer | None = None) -> tuple[list[Block], Block] | None:
    """The stages of `extract_operands` and the block that reads them, unless that would change nothing."""
    sides = _two_sides(block) if block.reducer and not block.domain and not block.accumulates else None
    if not sides or not all(any(loads(side)) for side in sides):
        return None
    stages = []
    factors = []
    for factor, other in (sides, sides[::-1]):
        operand = _operand(factor, other)
        is_reindexed = isinstance(operand, Load) and operand.buffer is reindexed
        if _is_read(operand) and not is_reindexed:
            factors.append(factor)
            continue
        windows = over_windows(operand, block)
        value, positions = windows.expr, windows.positions
        # A window's axis also takes the values that the window steps over.
        if is_reindexed or not stays_in_range(value):
            value, positions = operand, {}
        axes = (*block.axes, *positions)
        used = axes_in_memory_order(value, axes)
        if prod(axis.extent for axis in used) > MAX_EXTENT:
            return None
        stages.append(_stage(value, axes, "operand", names))
        read = Load(stages[-1].buffer, tuple(positions.get(axis, axis.index) for axis in used))
        factors.append(read if read.dtype == factor.dtype else Cast(read, factor.dtype))
    term: Expr = Binary("*", *factors)
    if isinstance(block.value, Cast):
        term = Cast(term, block.value.dtype)
    return (stages, replace(block, value=term)) if stages else None


@primitive
def extract_operands(program: Program, block: BlockArg, reindex: MaybeIntArg = None) -> Outcome:
    """Give each computed factor of a sum of products a block `X_operand` of its own.

    C[i, j] += A[i, k] * (q[k // 2, j] >> k % 2 * 4 & 15)   ->   q_operand[k, j] = q[k // 2, j] >> k % 2 * 4 & 15
                                                                 C[i, j] += A[i, k] * q_operand[k, j]

    The sum is then a contraction. Inline the new blocks into the fetches of its tiles, and they are never stored. A
    last cast to a wider type stays in the sum, and small whole numbers take the other factor's type, so that tensor
    cores can multiply them. `a * b * c` becomes `a * (b * c)` if only that parts the axes, which may change how it
    rounds. The input at the position `reindex` gets a block even if it is only read, with a dimension for each axis
    that it uses. The blocks get fresh loops.
    """
    reindexed = None if reindex is None else read_buffer(block.block, reindex)
    found = extracted_operands(block.block, block_names(program), reindexed)
    if found is None:
        raise ScheduleError(
            f"{block.block.name} has no operands to extract: that needs a whole reduction of a product, in which a "
            "factor is more than a read.",
            hint="Do this before decompose_reduction." if block.block.accumulates else "",
        )
    require_renestable(program, block, "parted from its operands")
    stages, total = found
    return Outcome(renested(program, block, stages, total, []))


def with_split_axis(block: Block, axis: Var, factor: int, names: Names) -> tuple[list[Block], Block, Block] | None:
    """The blocks of `split_axis`: those that fill the last group up, the block itself, and the one that joins."""
    axis_names = Names(each.name for each in block.axes)
    outer = Var(axis_names.fresh(f"{axis.name}_group"), ceil_div(axis.extent, factor))
    inner = Var(axis.name, factor)
    position = outer.index * factor + inner.index
    axes = element_axes(block) or []
    at = axes.index(axis)
    spatial = (*axes[:at], outer, inner, *axes[at + 1 :])
    value = simplify_expr(substitute(block.value, {axis: position}))
    fills = []
    if axis.extent % factor:
        if not contraction_of(block):
            return None
        filled = {}
        for load in dict.fromkeys(load for load, _ in loads(value) if inner in vars_in(load)):
            padded = Select(Bound(position, None, axis.extent), load, identity_of("sum", load.dtype))
            all_axes = (*spatial, *block.reduce_axes)
            fills.append(_stage(padded, all_axes, "groups", names))
            filled[load] = Load(fills[-1].buffer, tuple(each.index for each in axes_in_memory_order(padded, all_axes)))
        value = rewrite_loads(value, lambda load: filled.get(load, load))

    target = element_of(names.fresh(f"{block.buffer.name}_split"), spatial, block.buffer.dtype)
    digits = {outer: axis.index.digit(factor), inner: axis.index.digit(1, factor)}
    joining = Block(target.buffer.name, block.spatial_axes, block.target, substitute(target, digits))
    return fills, replace(block, spatial_axes=spatial, target=target, value=value, bindings={}), joining


@primitive
def split_axis(program: Program, block: BlockArg, axis: IntArg, factor: IntArg) -> Outcome:
    """Make two axes of one dimension of a block's output: groups of `factor`, and the place within a group.

    Y[i, o] += X[i, o // 4 * 8 + k] * W[k, o]   ->   Y_split[i, g, o] += X[i, g * 8 + k] * W[k, g * 4 + o]

    `split` changes loops, and this changes the statement, so a grouped convolution or a product with grouped heads
    becomes a batch of matmuls. A block `Y_split` joins the two again; fold it into the write-back. Only a contraction
    may have a shorter last group, which blocks `X_groups` fill up with zeros. The blocks get fresh loops.
    """
    old = block.block
    require_renestable(program, block, "given another axis")
    axes = element_axes(old) or []
    if not -len(axes) <= axis < len(axes):
        raise ScheduleError(f"{old.buffer.name} has {len(axes)} dimensions, so it has no axis {axis}.")
    chosen = axes[axis]
    if not 1 < factor < chosen.extent:
        raise ScheduleError(
            f"A group of {chosen.name} must have more than 1 and fewer than its {chosen.extent} values."
        )
    found = with_split_axis(old, chosen, factor, block_names(program))
    if found is None:
        raise ScheduleError(
            f"{factor} does not divide the {chosen.extent} values of {chosen.name}, and {old.name} is no contraction, "
            "whose last group could be filled up."
        )
    fills, new, joining = found
    return Outcome(renested(program, block, fills, new, [joining]))
