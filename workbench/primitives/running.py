"""Reductions that go a tile at a time, so that a later one can use their value so far.

    m = -inf                                     for s: m_rf[s] = max over part s
    for t: m_tile[t] = max over tile t           m = max over m_rf
           m = max(m, m_tile[t])

The running form on the left is made here. The split form on the right is what `rfactor` leaves.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

from workbench.analysis.dependences import reduces_separately, repeated_instance
from workbench.analysis.online.masks import is_surely_infinite, needed_bounds, outside
from workbench.analysis.reduction_inits import reducer_identity
from workbench.analysis.regions import Span, span
from workbench.analysis.roles import feeds
from workbench.analysis.solve import counterexample
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Expr, Load, Select, conjunction, simplify_expr, substitute
from workbench.ir.index import Bound, Index, Var, row_major, unravel
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node, Site
from workbench.ir.program import Program
from workbench.ir.simplify import Facts, simplify, simplify_bounds
from workbench.primitives.moving import element_axes, require_sole_writer
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.nests import over_spans, visited
from workbench.primitives.stages import written_out


@dataclass(frozen=True, slots=True)
class Tiled:
    """`total[rows]` is the reduction of `parts`, and each of those is that of `term` over `within`, for one `tile`.

    `spans` and `guards` are the rows and the tile that an iteration of the loop has. `init` is the block that starts
    the running form, and None in the split form.
    """

    total: Buffer
    reducer: str
    rows: tuple[Var, ...]
    tile: Var
    within: Var
    term: Expr
    parts: Load
    spans: Mapping[Var, Span]
    guards: Facts
    init: Site | None

    def needed(self, program: Program) -> Facts:
        """Conditions on indices, without which a term can change the total only to NaN."""
        return () if self.reducer == "sum" else needed_bounds(written_out(program, self.term), self.reducer)

    def in_some_term(self, bounds: Facts) -> Facts:
        """Conditions on the axes that hold throughout each iteration in which some term meets all of `bounds`."""
        anywhere = {self.within: Var("anywhere", self.within.extent).index}
        for axis in self.rows:
            height = self.height(axis)
            anywhere[axis] = axis.index.digit(height) * height + Var("anywhere", height).index
        fixed = frozenset((*self.rows, self.tile))
        projected = []
        for bound in bounds:
            for margin in bound.margins():
                reach = span(simplify(margin.substitute(anywhere)), fixed)
                projected.append(Bound(reach.base + (reach.extent - 1), 0, None))
        return simplify_bounds(projected)

    def height(self, axis: Var) -> int:
        """How many rows along `axis` go together, if each iteration starts at a multiple of that, and otherwise 1."""
        rows = self.spans[axis]
        return rows.extent if simplify(rows.base.digit(1, rows.extent)) == Index() else 1


def nest_over(block: Block, spans: Mapping[Var, Span], guards: Facts, names: Names) -> Node:
    return over_spans(block, spans, names, keep_unit_loops=False).guarded(guards).node


def _outer_guards(site: Site, fixed: frozenset[Var], var: Var) -> Facts:
    return tuple(fact for fact in site.block.facts if fact.vars <= fixed and var not in fact.vars)


def _tile_length(site: Site, path: tuple[Loop, ...], position: Index) -> int:
    """How many consecutive terms each iteration of the last loop of `path` has."""
    block, loop = site.block, path[-1]
    count = prod(axis.extent for axis in block.reduce_axes)
    if outer := [around.name for around in path[:-1] if around.var in block.feeding(block.reduce_axes)]:
        raise ScheduleError(f"The reduction {block.name} also runs over {outer[0]}.", hint=f"Use {outer[0]}.")
    length = count if loop.extent == 1 else position.coefficient(loop.var)
    within = position - loop.var.index * length
    is_tile = length > 0 and (loop.extent == 1 or loop.var not in within.vars)
    if not is_tile or not reduces_separately(block) or counterexample([Bound(within, 0, length)], block.facts):
        raise ScheduleError(
            f"An iteration of {loop.name} is not one run of consecutive terms of {block.name}.",
            hint="Split the reduction's loop, and use the outer part.",
        )
    return length


def start_running(program: Program, site: Site, var: Var) -> Program:
    """The program with the reduction at `site` in the running form over the loop `var`. It keeps its inner loops."""
    block, path = site.block, program.path_to[var]
    require_sole_writer(program, block, "made a running reduction")
    rows = element_axes(block)
    assert block.reducer and rows is not None
    if len(program.allocation_path(block.buffer)) >= len(path):
        raise ScheduleError(f"{block.name} starts anew in each iteration of {var.name}.")
    if conflict := repeated_instance(site, len(program.allocation_path(block.buffer))):
        raise ScheduleError(f"{block.name} computes some elements more than once.", conflict=conflict)
    extents = [axis.extent for axis in block.reduce_axes]
    position = simplify(row_major((block.bindings[axis] for axis in block.reduce_axes), extents), block.facts)
    length = _tile_length(site, path, position)

    axis_names = Names(axis.name for axis in rows)
    stem = block.reduce_axes[0].name
    tile, within = Var(axis_names.fresh(f"{stem}_tile"), var.extent), Var(axis_names.fresh(stem), length)
    value = term_in_tiles(block.value, block.reduce_axes, tile.index * length + within.index)
    if inside := inside_tail(tile.index * length + within.index, prod(extents)):
        value = Select(conjunction(inside), value, reducer_identity(block))
    offset = simplify(position - var.index * length)
    guards = (*(fact for fact in block.facts if var not in fact.vars), *simplify_bounds([Bound(offset, 0, length)]))

    names = block_names(program)
    buffer = Buffer(names.fresh(f"{block.name}_tile"), (*block.buffer.shape, tile.extent), block.buffer.dtype)
    parts = Load(buffer, (*block.target.indices, tile.index))
    bindings = {axis: block.bindings[axis] for axis in rows} | {tile: var.index, within: offset}
    partial = Block(
        buffer.name,
        (*rows, tile),
        parts,
        value,
        (within,),
        block.reducer,
        bindings=bindings,
        guards=tuple(dict.fromkeys(guards)),
    )
    fixed = frozenset(loop.var for loop in path)
    spans = {axis: own for axis, own in visited(block, fixed).items() if axis in rows} | {tile: Span(var.index, 1)}
    outer_guards = _outer_guards(site, fixed, var)
    tiled = Tiled(block.buffer, block.reducer, tuple(rows), tile, within, value, parts, spans, outer_guards, None)

    needed = tiled.needed(program)
    whole = written_out(program, value)
    skipped = tuple(bound for bound in needed if is_surely_infinite(outside(whole, bound)))
    update = Block(
        block.name,
        (*rows, tile),
        block.target,
        Binary(COMBINERS[block.reducer], block.target, parts),
        domain=tiled.in_some_term(skipped),
        key=block.key,
    )
    init = Block(names.fresh(f"{block.name}_init"), tuple(rows), block.target, reducer_identity(block))
    loops = loop_names(program)
    program = program.with_blocks({block.key: partial})
    loop = program.loop(var)
    body = (*loop.body, nest_over(update, spans, outer_guards, loops))
    loop = replace(loop, body=body, allocates=(*loop.allocates, buffer))
    return program.splice(var, nest_over(init, spans, outer_guards, loops), loop)


def term_in_tiles(term: Expr, axes: tuple[Var, ...], position: Index) -> Expr:
    """`term` at the point of `axes` that has that `position` in their row-major order."""
    count = prod(axis.extent for axis in axes)
    flat = Var("position", count)
    point = {axis: index.substitute({flat: position}) for axis, index in unravel(flat, axes).items()}
    return simplify_expr(substitute(term, point), inside_tail(position, count))


def inside_tail(position: Index, count: int) -> Facts:
    return simplify_bounds([Bound(position, None, count)])


def _parts_block(program: Program, parts: Load, reducer: str, loop: Loop) -> Site | None:
    """The reduction inside `loop` that alone writes `parts`, with all of its reduction loops inside too."""
    writers = program.writers(parts.buffer)
    if len(writers) != 1 or loop not in writers[0].loops:
        return None
    (site,) = writers
    block = site.block
    around = site.vars[: site.loops.index(loop) + 1]
    is_whole = not block.domain and not block.partial and element_axes(block) is not None
    is_inside = bool(block.reduce_axes) and block.feeding(block.reduce_axes).isdisjoint(around)
    return site if block.reducer == reducer and is_whole and is_inside else None


def _tiled(program: Program, site: Site, parts: Load, reducer: str, var: Var, init: Site | None) -> Tiled | None:
    """The block at `site` combines `parts`. It is the update of the running form if there is an `init`."""
    block, path = site.block, program.path_to[var]
    source = _parts_block(program, parts, reducer, path[-1])
    rows = [index.as_var for index in block.target.indices]
    others = [axis for axis in block.axes if axis not in rows]
    dimensions = [index.as_var for index in parts.indices]
    if source is None or len(others) != 1 or len(dimensions) != len(block.axes) or set(dimensions) != set(block.axes):
        return None
    axes = [axis for axis in dimensions if axis]
    if tuple(axis.extent for axis in axes) != parts.buffer.shape:
        return None
    renamed = dict(zip(element_axes(source.block) or (), axes, strict=True))
    reduce_axes = source.block.reduce_axes
    name = Names(axis.name for axis in axes).fresh(reduce_axes[0].name)
    within = Var(name, prod(axis.extent for axis in reduce_axes))
    term = substitute(source.block.value, {old: new.index for old, new in renamed.items()})
    term = term_in_tiles(term, reduce_axes, within.index)

    fixed = frozenset(loop.var for loop in path)
    spans = {renamed[axis]: own for axis, own in visited(source.block, fixed).items() if axis in renamed}
    (tile,) = others
    guards = tuple(fact for fact in source.block.facts if fact.vars <= fixed)
    if init:
        spans = visited(block, fixed) | {tile: Span(var.index, 1)}
        guards = tuple(fact for fact in simplify_bounds(block.guards) if fact.vars <= fixed)
    row_axes = tuple(axis for axis in rows if axis)
    return Tiled(block.buffer, reducer, row_axes, tile, within, term, parts, spans, guards, init)


def _running(program: Program, site: Site, var: Var) -> Tiled | None:
    block, path = site.block, program.path_to[var]
    value, writers = block.value, program.writers(block.buffer)
    if block.reducer or not isinstance(value, Binary) or value.left != block.target or len(writers) != 2:
        return None
    reducers = [reducer for reducer, operator in COMBINERS.items() if operator == value.operator]
    init = writers[0]
    if not reducers or not isinstance(value.right, Load) or path[-1] in init.loops:
        return None
    tiled = _tiled(program, site, value.right, reducers[0], var, init)
    if tiled is None or init.block.value != reducer_identity(replace(block, reducer=tiled.reducer)):
        return None
    # The loop takes the tiles in order, each once, and passes over none that could change the total.
    in_order = block.simple_bindings[tiled.tile] == simplify(var.index) and tiled.tile.extent == var.extent
    same_rows = var not in block.feeding(tiled.rows) and not any(var in fact.vars for fact in tiled.guards)
    if not in_order or not same_rows or block.partial or init.loops[: len(path) - 1] != path[:-1]:
        return None
    return None if block.domain and counterexample(block.domain, tiled.needed(program)) else tiled


def tiled_reductions(program: Program, var: Var) -> Iterator[Tiled]:
    """Those in the running form over the loop, and those in the split form whose parts are made inside it."""
    loop = program.loop(var)
    for site in program.sites:
        block = site.block
        tiled = None
        if loop in site.loops:
            tiled = _running(program, site, var)
        elif block.reducer and isinstance(block.value, Load) and not block.accumulates and not block.domain:
            tiled = _tiled(program, site, block.value, block.reducer, var, None)
        if tiled:
            yield tiled


def reductions_over(program: Program, var: Var) -> list[Site]:
    """The reductions that are not finished until the loop is."""
    inside = (program.site_of[site.block.key] for site in program.loop(var).sites)
    return [site for site in inside if feeds(site.block, var, site.block.reduce_axes)]
