"""Summing a separable product one axis at a time.

It is the distributive law: a factor that ignores a reduction axis can be taken out of the sum over that axis.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod

from workbench.analysis.accesses import reads_of
from workbench.analysis.dependences import reduces_separately
from workbench.analysis.roles import feeds
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Expr, Load, factors_of, vars_in
from workbench.ir.index import ZERO, Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Node, Site
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, Outcome, primitive
from workbench.primitives.moving import (
    LAST,
    innermost_common,
    insert,
    require_renestable,
    require_sole_writer,
    writers_of,
)
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.nests import for_readers, renested
from workbench.primitives.tails import shares_with_other_iterations


@dataclass(frozen=True, slots=True)
class _Pass:
    """Summing over `axes` needs only the factors `inside`, and leaves a tensor over the axes `free`."""

    axes: tuple[Var, ...]
    inside: tuple[int, ...]
    free: tuple[Var, ...]

    @property
    def work(self) -> int:
        return prod(axis.extent for axis in self.axes + self.free)


def _cheapest_pass(block: Block) -> _Pass | None:
    """The pass with the least work, among those that leave out a factor and leave a reduction axis for later."""
    uses = [vars_in(factor) for factor in factors_of(block.value)]
    groups: dict[tuple[int, ...], list[Var]] = {}  # reduction axes, by the factors that use them
    for axis in block.reduce_axes:
        if axis.extent > 1:
            inside = tuple(position for position, used in enumerate(uses) if axis in used)
            groups.setdefault(inside, []).append(axis)
    if len(groups) < 2:
        return None
    passes = []
    for inside, axes in groups.items():
        if 0 < len(inside) < len(uses):
            needed = frozenset().union(*(uses[position] for position in inside))
            free = tuple(axis for axis in block.axes if axis in needed and axis not in axes)
            passes.append(_Pass(tuple(axes), inside, free))
    return min(passes, key=lambda option: option.work, default=None)


def is_separable(block: Block) -> bool:
    """Whether the block is a sum that `factorize` can cut into passes."""
    return block.reducer == "sum" and not block.domain and _cheapest_pass(block) is not None


def _product(factors: list[Expr]) -> Expr:
    return reduce(partial(Binary, "*"), factors)


def _split_off(block: Block, first: _Pass, names: Names) -> tuple[Block, Block]:
    """The block that does the first pass, and what remains of `block`."""
    factors = factors_of(block.value)
    name = names.fresh("_".join([block.name, *(axis.name for axis in first.axes)]))
    buffer = Buffer(name, tuple(axis.extent for axis in first.free), block.buffer.dtype)
    sums = Load(buffer, tuple(axis.index for axis in first.free))
    inside = [factors[position] for position in first.inside]
    outside = [factor for position, factor in enumerate(factors) if position not in first.inside]
    early = Block(name, first.free, sums, _product(inside), first.axes, "sum")
    remaining = tuple(axis for axis in block.reduce_axes if axis not in first.axes)
    return early, replace(block, value=_product([sums, *outside]), reduce_axes=remaining)


def _without_loops(program: Program, site: Site, last: Block) -> Program:
    """The program with `last` in the block's place, and without the loops of the axes that it no longer has."""
    block = site.block
    gone = tuple(axis for axis in block.axes if axis not in last.axes)
    theirs = [loop for loop in site.loops if feeds(block, loop.var, gone)]
    loops = [
        loop for loop in theirs if loop.extent > 1 or len(loop.sites) == 1
    ]  # a unit loop may stay, for other blocks
    dropped = {loop.var for loop in loops}
    # A loop can go only if it serves nothing else: no other axis, no guard on other loops, and no other block.
    in_other_guards = any(not fact.vars.isdisjoint(dropped) and not fact.vars <= dropped for fact in block.facts)
    in_other_axes = not reduces_separately(block) or not dropped.isdisjoint(block.feeding(last.axes))
    if in_other_guards or in_other_axes or any(len(loop.sites) > 1 for loop in loops):
        raise ScheduleError(
            f"{block.name} cannot be factorized here: the loops of {', '.join(axis.name for axis in gone)} are fused "
            "with others, or hold other blocks.",
            hint="Factorize first, and shape the loops afterwards.",
            where=[loop.name for loop in loops],
        )
    bindings = {axis: index for axis, index in block.bindings.items() if axis not in gone}
    guards = tuple(fact for fact in block.facts if fact.vars.isdisjoint(dropped))
    last = replace(last, bindings=bindings, guards=guards).substitute(dict.fromkeys(dropped, ZERO))

    def prune(node: Node) -> Node:
        if isinstance(node, Block):
            return last
        inner = prune(node.body[0])
        return inner if node in loops else replace(node, body=(inner,))

    return program.splice(loops[0].var, prune(loops[0]))


@primitive
def factorize(program: Program, block: BlockArg) -> Outcome:
    """Turn a separable sum into one pass for each axis, the cheapest first, and return the block of the last but one.

    Y[i, j] += X[a, b] * T[a, i] * T[b, j]   ->   Y_a[i, b] += X[a, b] * T[a, i]
                                                  Y[i, j] += Y_a[i, b] * T[b, j]

    The last pass keeps the block's name and its other loops. Follow with `compute_at` to make the earlier ones tiles.
    """
    last = block.block
    if not is_separable(last) or last.accumulates:
        raise ScheduleError(
            f"{last.name} cannot be factorized: that needs a whole sum over two reduction axes or more, of a product "
            "in which some factor ignores one of them.",
            hint="Do this before decompose_reduction." if last.accumulates else "",
        )
    require_sole_writer(program, last, "factorized")
    names = block_names(program)
    passes = []
    while first := _cheapest_pass(last):
        early, last = _split_off(last, first, names)
        passes.append(early)

    # The earlier passes read the block's inputs, so they stay inside every loop in which one of those is written.
    path = innermost_common(writers_of(program, block.block.inputs), block.loops)
    around = [loop.var for loop in path]
    result = _without_loops(program, block, last)
    trim = shares_with_other_iterations(program, block.block, path)
    for early in reversed(passes):
        readers = [site for site in result.sites if early.buffer in site.block.inputs]
        reads = reads_of(readers, early.buffer)
        placed = for_readers(early, reads, frozenset(around), loop_names(result), keep_unit_loops=not path, trim=trim)
        result = insert(result, around, placed.node, early, LAST)
    if around:
        for early in passes:
            result = result.with_allocation(early.buffer, around[-1])
    return Outcome(result, passes[-1].key)


def _signed_terms(value: Expr) -> list[tuple[str, Expr]]:
    """a - b + c   ->   +a, -b, +c"""
    if isinstance(value, Binary) and value.operator in ("+", "-"):
        return [*_signed_terms(value.left), (value.operator, value.right)]
    return [("+", value)]


def _without_divisors(term: Expr, axes: tuple[Var, ...]) -> tuple[Expr, list[Expr]]:
    """The term without its last divisions by what stays the same along `axes`, and those divisors."""
    if isinstance(term, Binary) and term.operator == "/" and vars_in(term.right).isdisjoint(axes):
        rest, divisors = _without_divisors(term.left, axes)
        return rest, [*divisors, term.right]
    return term, []


def distributed_sums(block: Block, names: Names) -> tuple[list[Block], Block] | None:
    """A sum for each of the block's terms and the block that combines them, unless that would change nothing."""
    if block.reducer != "sum" or block.domain or block.accumulates:
        return None
    sums = []
    parts = []
    undivided, divisors = _without_divisors(block.value, block.reduce_axes)
    for sign, term in _signed_terms(undivided):
        inside = [factor for factor in factors_of(term) if not vars_in(factor).isdisjoint(block.reduce_axes)]
        if not inside:
            return None
        outside = [factor for factor in factors_of(term) if factor not in inside]
        free = tuple(axis for axis in block.spatial_axes if axis in vars_in(_product(inside)))
        name = names.fresh(f"{block.name}_sum")
        total = Load(Buffer(name, tuple(axis.extent for axis in free), term.dtype), tuple(axis.index for axis in free))
        sums.append(Block(name, free, total, _product(inside), block.reduce_axes, "sum"))
        parts.append((sign, _product([*outside, total])))
    (_, value), *later = parts
    for sign, part in later:
        value = Binary(sign, value, part)
    value = reduce(partial(Binary, "/"), divisors, value)
    if isinstance(value, Load):
        return None
    return sums, replace(block, value=value, reduce_axes=(), reducer=None, bindings={})


@primitive
def distribute_sum(program: Program, block: BlockArg) -> Outcome:
    """Give each term of a sum a sum of its own, without the factors that stay the same, and return the first.

    C[i, j] += s[i] * A[i, k] * B[k, j] + D[i, k]   ->   C_sum[i, j] += A[i, k] * B[k, j]
                                                         C_sum_1[i] += D[i, k]
                                                         C[i, j] = s[i] * C_sum[i, j] + C_sum_1[i]

    A scaled product thus becomes a plain matmul with an epilogue. A divisor of the whole term goes out too. In float16,
    the unscaled sum may well overflow, so no rule takes this step there. The blocks get fresh loops.
    """
    found = distributed_sums(block.block, block_names(program))
    if found is None:
        raise ScheduleError(
            f"{block.block.name} cannot be distributed: that needs a whole sum of several terms that each change along "
            "it, or of a product with a factor that does not.",
            hint="Do this before decompose_reduction." if block.block.accumulates else "",
        )
    require_renestable(program, block, "distributed")
    sums, total = found
    return Outcome(renested(program, block, sums, total, []), sums[0].key)
