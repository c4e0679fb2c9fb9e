"""Builds the blocks of an online reduction: what each tile computes, and what is left for after the loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from workbench.analysis.online.algebra import is_zero
from workbench.analysis.online.masks import outside
from workbench.analysis.online.rescaling import is_exponential
from workbench.analysis.online.setting import Sum, condition_of
from workbench.analysis.regions import Span
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import (
    Binary,
    Branches,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    conjunction,
    loads,
    map_indices,
    map_operands,
    rewrite_loads,
    simplify_expr,
    substitute,
    vars_in,
    walk,
)
from workbench.ir.index import Index, Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Node, blocks_of, sites_of
from workbench.ir.program import Program
from workbench.ir.simplify import Facts, simplify
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.running import Tiled, nest_over


@dataclass(frozen=True, slots=True)
class Frame:
    """The axes of the new blocks: those of `tiled`, and the `columns` that only the later reduction has.

    `at` gives each row and column in that reduction's own axes. Its terms are those where `inside` holds.
    """

    tiled: Tiled
    columns: tuple[Var, ...]
    at: Mapping[Var, Index]
    spans: Mapping[Var, Span]
    inside: Facts

    @property
    def element(self) -> tuple[Var, ...]:
        return self.tiled.rows + self.columns


def element_of(name: str, axes: Sequence[Var], dtype: str) -> Load:
    """A new buffer with a dimension for each axis, at those axes."""
    return Load(Buffer(name, tuple(axis.extent for axis in axes), dtype), tuple(axis.index for axis in axes))


def _does_the_same(old: Node, new: Node) -> bool:
    """Whether two nests of one block each differ only in their names."""
    if len(sites_of(old)) != 1:
        return False
    (first,), (second,) = sites_of(old), sites_of(new)
    a, b = first.block, second.block
    extents = [[var.extent for var in (*site.vars, *site.block.axes)] for site in (first, second)]
    if extents[0] != extents[1] or len(a.axes) != len(b.axes) or a.reducer or a.domain or a.partial:
        return False
    axes = {own: other.index for own, other in zip(a.axes, b.axes, strict=True)}
    a = a.substitute({own: other.index for own, other in zip(first.vars, second.vars, strict=True)})
    return (
        simplify_expr(substitute(a.value, axes)) == simplify_expr(b.value)
        and tuple(index.substitute(axes) for index in a.target.indices) == b.target.indices
        and [a.bindings[axis] for axis in a.axes] == [b.bindings[axis] for axis in b.axes]
        and a.guards == b.guards
    )


class TileSums:
    """Collects the nests that go `before` a loop, and `first` and `last` in it. Parts are combined `after` it."""

    def __init__(self, program: Program, var: Var, frame: Frame, name: str) -> None:
        self._program = program
        self._loop = program.loop(var)
        self._frame = frame
        self._name = name
        self._block_names: Names = block_names(program)
        self._loop_names: Names = loop_names(program)
        self._running: set[Buffer] = set()
        self.before: list[Node] = []
        self.first: list[Node] = []
        self.last: list[Node] = []
        self.after: list[Block] = []
        self.per_tile: list[Buffer] = []
        self.lasting: list[Buffer] = []
        self.tile_sums: list[Block] = []

    def previous(self, total: Load) -> Load:
        """The value that a running reduction had before this tile."""
        return self._stage(f"{total.buffer.name}_old", total, at_start=True)

    def add(self, sums: Sequence[Sum], running: set[Buffer], needed: Facts) -> dict[Load, Expr]:
        """Compute `sums`, whose terms read the `running` values. Gives what each of their totals is in the end.

        Tiles in which no term meets the `needed` bounds are skipped, where the sum's terms there are known.
        """
        self._running |= running
        frame = self._frame
        ahead = self._summed_ahead(sums)
        sums = [own for own in sums if own.total not in ahead]
        names = [self._block_names.fresh(f"{self._name}_{own.role}") for own in sums]
        totals = {
            own.total: element_of(name, frame.element, own.total.dtype) for own, name in zip(sums, names, strict=True)
        }
        parts = {own.total: self._tile_sum(own) for own in sums}
        finished: dict[Load, Expr] = {**totals, **ahead}
        for own in sums:
            total = totals[own.total]
            if frame.tiled.init is None:
                carried = with_loads(own.carried, parts)
                combining = Block(total.buffer.name, frame.element, total, carried, (frame.tiled.tile,), "sum")
                self.after.append(replace(combining, factored_from=self._name))
                continue
            domain, skipped = self._skipping(own, needed)
            self._update(
                total, with_loads(self._with_shared_parts(own.carried, totals), totals), parts[own.total], domain
            )
            if skipped:
                finished[own.total] = Binary("+", total, skipped)
        return finished

    def _summed_ahead(self, sums: Sequence[Sum]) -> dict[Load, Load]:
        """What a choice gives in place of a weighted sum, such as `0 * V`, is often the same for a tile's rows."""
        tiled, ahead = self._frame.tiled, {}
        if tiled.init is None or all(own.role == "else" for own in sums):
            return {}
        for own in sums:
            grouped = [axis for axis in tiled.rows if axis not in vars_in(own.term) and tiled.height(axis) > 1]
            if own.role == "else" and grouped:
                ahead[own.total] = self._sum_for_rows(own.role, self._inside(own.term), grouped)
        return ahead

    def _inside(self, term: Expr) -> Expr:
        inside = self._frame.inside
        return Select(conjunction(inside), term, Const(0, term.dtype)) if inside else term

    def _nest(self, block: Block) -> Node:
        return nest_over(block, self._frame.spans, self._frame.tiled.guards, self._loop_names)

    def _tile_sum(self, own: Sum) -> Load:
        frame, tiled = self._frame, self._frame.tiled
        term = self._staged(self._staged(simplify_expr(self._inside(own.term)), (), _is_weight), (), self._is_shared)
        stem = self._name if own.role == "acc" else f"{self._name}_{own.role}"
        name = self._block_names.fresh(f"{stem}_tile" if tiled.init else f"{stem}_rf")
        axes = (*tiled.rows, tiled.tile, *frame.columns)
        parts = element_of(name, axes, term.dtype)
        node = self._nest(Block(name, axes, parts, term, (tiled.within,), "sum", factored_from=self._name))
        self.last.append(node)
        self.tile_sums += blocks_of(node)
        (self.per_tile if tiled.init else self.lasting).append(parts.buffer)
        return parts

    def _update(self, total: Load, carried: Expr, part: Load, domain: Facts) -> None:
        name, axes = total.buffer.name, self._frame.element
        init = Block(self._block_names.fresh(f"{name}_init"), axes, total, Const(0, total.dtype))
        update = Block(name, (*axes, self._frame.tiled.tile), total, Binary("+", carried, part), domain=domain)
        self.before.append(self._nest(init))
        self.last.append(self._nest(update))
        self.lasting.append(total.buffer)

    def _is_running(self, expr: Expr) -> bool:
        return any(load.buffer in self._running for load, _ in loads(expr))

    def _is_shared(self, expr: Expr) -> bool:
        """Whether the columns would all compute it, and it is more than a read."""
        columns = [axis for axis in self._frame.columns if axis.extent > 1]
        while isinstance(expr, Cast) and itemsize(expr.dtype) > itemsize(expr.value.dtype):
            expr = expr.value
        return bool(columns) and not isinstance(expr, Load) and vars_in(expr).isdisjoint(columns)

    def _staged(self, expr: Expr, branches: Branches, is_stage: Callable[[Expr], bool]) -> Expr:
        """`expr` with a block for each largest part that `is_stage`, and for each that a tile's terms share."""
        if isinstance(expr, Load) or not self._is_running(expr):
            return expr
        widens = isinstance(expr, Cast) and itemsize(expr.dtype) > itemsize(expr.value.dtype)
        within = self._frame.tiled.within
        if expr.dtype != "bool" and within.extent > 1 and within not in vars_in(expr):
            return self._stage(f"{self._first_running(expr)}_base", expr)
        if expr.dtype != "bool" and not widens and is_stage(expr):
            value = self._staged(expr, branches, lambda _: False)
            # It is computed only where it was, since its reads may need those conditions.
            for branch in reversed(branches):
                value = Select(condition_of((branch,)), value, Const(0, value.dtype))
            return self._stage(f"{self._name}_weight", _in_normal_form(value))
        if isinstance(expr, Select):
            then = self._staged(expr.then, (*branches, (expr.condition, True)), is_stage)
            otherwise = self._staged(expr.otherwise, (*branches, (expr.condition, False)), is_stage)
            return Select(expr.condition, then, otherwise)
        return map_operands(expr, lambda operand: self._staged(operand, branches, is_stage))

    def _first_running(self, expr: Expr) -> str:
        return next(load.buffer.name for load, _ in loads(expr) if load.buffer in self._running)

    def _with_shared_parts(self, expr: Expr, totals: Mapping[Load, Load]) -> Expr:
        """A sum's update, with a block for each correction in it."""
        if expr.dtype == "bool" or any(node in totals for node in walk(expr) if isinstance(node, Load)):
            return map_operands(expr, lambda operand: self._with_shared_parts(operand, totals))
        if not self._is_running(expr):
            return expr
        if isinstance(expr, Unary) and expr.operator == "abs":  # a test of a correction, which has its own block
            return Unary("abs", self._with_shared_parts(expr.value, totals))
        return self._stage(f"{self._first_running(expr).removesuffix('_old')}_correction", expr)

    def _stage(self, name: str, value: Expr, at_start: bool = False) -> Load:
        """An elementwise block for each tile. One that another online reduction has left in the loop will do."""
        frame, tiled = self._frame, self._frame.tiled
        used = vars_in(value)
        if tiled.within in used:  # a lone tile keeps its dimension, so that a trace fits any length
            used |= {tiled.tile}
        axes = (*tiled.rows, *(axis for axis in (*frame.columns, tiled.tile, tiled.within) if axis in used))
        target = element_of(name, axes, value.dtype)
        block = Block(name, axes, target, value)
        trial = nest_over(block, frame.spans, tiled.guards, Names())
        nests = self.first if at_start else self.last
        for node in chain(self._reusable(at_start), nests):
            if _does_the_same(node, trial):
                self._running.add(blocks_of(node)[0].buffer)
                return Load(blocks_of(node)[0].buffer, target.indices)
        target = element_of(self._block_names.fresh(name), axes, value.dtype)
        nests.append(self._nest(replace(block, name=target.buffer.name, target=target)))
        self.per_tile.append(target.buffer)
        self._running.add(target.buffer)
        return target

    def _reusable(self, at_start: bool) -> list[Node]:
        """The loop's statements that read what they would at its start, or at its end."""
        body, found = self._loop.body, []
        for position, node in enumerate(body):
            block = blocks_of(node)[0]
            passed = body[:position] if at_start else body[position:]
            changing = {other.buffer for other in chain.from_iterable(map(blocks_of, passed))}
            is_own = block.buffer in self._loop.allocates and len(self._program.writers(block.buffer)) == 1
            if is_own and changing.isdisjoint(block.inputs):
                found.append(node)
        return found

    def _skipping(self, own: Sum, needed: Facts) -> tuple[Facts, Load | None]:
        """The tiles that a sum must visit, and the sum of its terms in the others, unless that is 0.

        There a weight is 0, but 0 times NaN or an infinity is NaN. A tile's rows share those products.
        """
        tiled = self._frame.tiled
        if own.idle is None:
            return (), None
        needed = tuple(bound for bound in needed if tiled.in_some_term((bound,)))
        vanishing = tuple(bound for bound in needed if is_zero(outside(own.idle, bound)))
        if len(vanishing) == len(needed) or own.idle == own.term:
            return tiled.in_some_term(vanishing), None
        domain = tiled.in_some_term(needed)
        in_domain = frozenset().union(*(bound.vars for bound in domain))
        grouped = [axis for axis in tiled.rows if axis in in_domain and tiled.height(axis) > 1]
        if not domain or not vars_in(own.idle).isdisjoint(grouped):
            return tiled.in_some_term(vanishing), None
        term = Select(conjunction(domain), Const(0, own.idle.dtype), self._inside(own.idle))
        return domain, self._sum_for_rows("skipped", term, grouped)

    def _sum_for_rows(self, role: str, term: Expr, grouped: Sequence[Var]) -> Load:
        """A sum over all tiles, before the loop, that a tile's rows along the `grouped` axes share."""
        frame, tiled = self._frame, self._frame.tiled
        groups = {axis: Var(axis.name, ceil_div(axis.extent, tiled.height(axis))) for axis in grouped}
        first_rows = {axis: group.index * tiled.height(axis) for axis, group in groups.items()}
        term = map_indices(term, lambda index: simplify(index.substitute(first_rows)))
        axes = tuple(groups.get(axis, axis) for axis in frame.element)
        target = element_of(self._block_names.fresh(f"{self._name}_{role}"), axes, term.dtype)
        spans = {axis: frame.spans[axis] for axis in frame.element}
        spans |= {
            group: Span(simplify(spans[axis].base.digit(tiled.height(axis))), 1) for axis, group in groups.items()
        }
        block = Block(target.buffer.name, axes, target, term, (tiled.tile, tiled.within), "sum")
        self.before.append(nest_over(block, spans, tiled.guards, self._loop_names))
        self.lasting.append(target.buffer)
        place = (axis.index.digit(tiled.height(axis)) if axis in groups else axis.index for axis in frame.element)
        return Load(target.buffer, tuple(place))


def _is_weight(expr: Expr) -> bool:
    """An exponential, which is worth a block because several sums may use it. It may be masked."""
    if isinstance(expr, Select) and (is_zero(expr.then) or is_zero(expr.otherwise)):
        return _is_weight(expr.then) or _is_weight(expr.otherwise)
    return is_exponential(expr)


def _in_normal_form(expr: Expr) -> Expr:
    """Masks with their zero last, so that equal weights are spelled alike."""
    if not isinstance(expr, Select):
        return expr
    if is_zero(expr.then):
        return Select(condition_of(((expr.condition, False),)), _in_normal_form(expr.otherwise), expr.then)
    return Select(expr.condition, _in_normal_form(expr.then), expr.otherwise)


def with_loads(expr: Expr, values: Mapping[Load, Expr]) -> Expr:
    return rewrite_loads(expr, lambda load: values.get(load, load))
