"""Lines a later sum up with the tiles of an earlier reduction, puts its blocks in place, and proves their reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import prod

from workbench.analysis.accesses import reads_of
from workbench.analysis.dependences import repeated_instance, runs_all_of
from workbench.analysis.online.derivation import derive
from workbench.analysis.online.setting import Reading, Setting, Statistic
from workbench.analysis.reduction_inits import init_block
from workbench.analysis.regions import clip, hull
from workbench.analysis.wellformed import check_block, check_expression_size
from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Cast, Expr, Gather, Load, loads, simplify_expr, substitute, walk
from workbench.ir.gathers import with_standard_positions
from workbench.ir.index import ZERO, Digit, Index, Var, constant
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node, Site, blocks_of, common_loops
from workbench.ir.printer import format_expr
from workbench.ir.program import Program
from workbench.ir.simplify import simplify
from workbench.primitives.declare import Outcome
from workbench.primitives.moving import is_overwritten
from workbench.primitives.naming import loop_names
from workbench.primitives.nests import for_readers
from workbench.primitives.running import (
    Tiled,
    inside_tail,
    reductions_over,
    term_in_tiles,
)
from workbench.primitives.stages import (
    dependents,
    is_read_too_early,
    sources,
    without_unread,
    written_out,
)
from workbench.primitives.tile_sums import Frame, TileSums, with_loads


def own_depth(site: Site) -> int:
    """How many of its loops hold other blocks too."""
    return sum(len(loop.sites) > 1 for loop in site.loops)


def fusions(program: Program, site: Site, var: Var, found: Sequence[Tiled]) -> Iterator[Fusion]:
    """The ways to line the sum's terms up with the tiles: in runs, or as `rfactor` may leave them, interleaved."""
    reads = [load for load, _ in loads(simplify_expr(written_out(program, site.block.value)))]
    own_axes = set(site.block.spatial_axes)
    row_reads = [load for load in reads if all(index.vars <= own_axes for index in load.indices)]
    anchors = [(tiled, load) for tiled in found for load in row_reads if load.buffer is tiled.total]
    tiled, anchor = anchors[0] if anchors else (found[0], None)
    tile, within = tiled.tile, tiled.within
    yield Fusion(program, site, var, found, tiled, anchor, tile.index * within.extent + within.index)
    if tiled.init is None:
        yield Fusion(program, site, var, found, tiled, anchor, within.index * tile.extent + tile.index)


def _line_up(block: Block, tiled: Tiled, row: Sequence[Index]) -> tuple[dict[Var, Index], dict[Var, Index]]:
    """The block's spatial axes in terms of the rows and of new column axes, and the other way round.

    It reads the earlier reduction at `row`. An axis may hold a row as one of its digits, as where heads are merged.
    """
    at = dict(zip(tiled.rows, row, strict=False))
    digits: dict[Var, list[tuple[int, Var]]] = {axis: [] for axis in block.spatial_axes}
    for axis, index in at.items():
        atom = index.terms[0][0] if index.terms else None
        own, step = (atom.of.as_var, atom.step) if isinstance(atom, Digit) else (atom, 1)
        if own is not None:
            digits[own].append((step, axis))
    names = Names(axis.name for axis in (*tiled.rows, tiled.tile, tiled.within))
    values = {}
    for own, parts in digits.items():
        value, reach = ZERO, 1
        for step, row_axis in [*sorted(parts, key=lambda part: part[0]), (own.extent, None)]:
            if step > reach:
                column = Var(names.fresh(own.name), max(step // reach, 1))
                at[column] = simplify(own.index.digit(reach, column.extent))
                value += column.index * reach
            if row_axis:
                value, reach = value + row_axis.index * step, step * row_axis.extent
        values[own] = value
    there_and_back = all(simplify(value.substitute(at)) == simplify(own.index) for own, value in values.items())
    same_size = prod(axis.extent for axis in at) == prod(axis.extent for axis in values)
    if len(row) != len(tiled.rows) or not there_and_back or not same_size:
        raise ScheduleError(f"Its elements do not each belong to one element of {tiled.total.name}.")
    return values, at


class Fusion:
    """The sum at `site` in the loop `var`, with the term at `position` in each tile's place `tiled.within`."""

    def __init__(
        self,
        program: Program,
        site: Site,
        var: Var,
        found: Sequence[Tiled],
        tiled: Tiled,
        anchor: Load | None,
        position: Index,
    ) -> None:
        block = site.block
        self.program, self.site, self.var, self.tiled, self.position = program, site, var, tiled, position
        self.is_anchored = anchor is not None
        self.count = prod(axis.extent for axis in block.reduce_axes)
        self.shared = common_loops(site.loops, program.path_to[var])
        row = anchor.indices if anchor else [simplify(axis.index) for axis in block.spatial_axes[: len(tiled.rows)]]
        self.values, at = _line_up(block, tiled, row)
        columns = tuple(axis for axis in at if axis not in tiled.rows)
        spans = dict(tiled.spans)
        fixed = frozenset(loop.var for loop in self.shared)
        for column in columns:
            index = simplify(at[column].substitute(block.simple_bindings), block.facts)
            spans[column] = clip(hull([(index, block.facts)], fixed), column.extent)
        self.frame = Frame(tiled, columns, at, spans, inside_tail(position, self.count))
        self.peers = [other for other in found if other is tiled or self._goes_in_step(other)]
        unfinished = [other.block.buffer for other in reductions_over(program, var)]
        unfinished += [inner.buffer for inner in blocks_of(program.loop(var)) if is_overwritten(program, inner.buffer)]
        self.late = dependents(program, [*unfinished, *(other.parts.buffer for other in found)])
        self.blocks = TileSums(program, var, self.frame, block.name)

    def _goes_in_step(self, other: Tiled) -> bool:
        def shape(tiled: Tiled) -> object:
            spans = [tiled.spans[axis] for axis in (*tiled.rows, tiled.tile)]
            return tiled.total.shape, spans, tiled.guards, tiled.within.extent, tiled.init is None

        return shape(other) == shape(self.tiled)

    def _expand(self, expr: Expr) -> Expr:
        return simplify_expr(with_standard_positions(written_out(self.program, expr)), self.frame.inside)

    def _statistic(self, other: Tiled) -> Statistic:
        tiled = self.tiled
        own_axes, axes = (*other.rows, other.tile, other.within), (*tiled.rows, tiled.tile, tiled.within)
        renamed = {own: axis.index for own, axis in zip(own_axes, axes, strict=True)}
        total = Load(other.total, tuple(simplify(axis.index) for axis in tiled.rows))
        dtype = "float64" if total.dtype == "float64" else "float32"
        tile, length, everything = tiled.tile.index, tiled.within.extent, constant(self.count)

        def reading(value: Expr, *limits: Index) -> Reading:
            first, *rest = (Cast(simplify(limit), dtype) for limit in limits)
            return Reading(value, Binary("min", first, *rest) if rest else first)

        final = reading(total, everything)
        term = self._expand(substitute(other.term, renamed))
        if other.init:
            start = reading(self.blocks.previous(total), tile * length, everything)
            end = reading(total, (tile + 1) * length, everything)
            return Statistic(other.reducer, term, final, end, start, end)
        parts = simplify_expr(substitute(other.parts, renamed))
        if self.position.coefficient(tiled.within) == 1:
            part = reading(parts, everything - tile * length, constant(length))
        else:
            part = reading(parts, (everything - tile + (tiled.tile.extent - 1)).digit(tiled.tile.extent))
        return Statistic(other.reducer, term, final, part, part, final)

    def _term(self, terms: frozenset[Var]) -> Expr:
        """The sum's term in the new axes. Stages that differ from term to term and are late cannot be read."""
        block = self.site.block

        def is_unavailable(load: Load) -> bool:
            return load.buffer in self.late and any(not terms.isdisjoint(index.vars) for index in load.indices)

        term = term_in_tiles(substitute(block.value, self.values), block.reduce_axes, self.position)
        term = simplify_expr(written_out(self.program, term, is_unavailable), self.frame.inside)
        for load, _ in loads(term):
            if is_unavailable(load):
                raise ScheduleError(
                    f"Its terms read `{format_expr(load)}`, which is not finished until after the loop, and is no "
                    "elementwise stage of one row."
                )
        for node in walk(term):
            if isinstance(node, Gather) and any(load.buffer in self.late for load, _ in loads(node)):
                raise ScheduleError(f"`{format_expr(node)}` reads at an index from data, and needs the finished loop.")
        return term

    def outcome(self) -> Outcome:
        tiled, block = self.tiled, self.site.block
        capacity = tiled.tile.extent * tiled.within.extent
        if capacity < self.count:
            raise ScheduleError(f"It has {self.count:,} terms, and {tiled.total.name} has only {capacity:,}.")
        terms = frozenset((tiled.tile, tiled.within))
        term = self._term(terms)
        statistics = {}
        for other in self.peers:
            statistic = self._statistic(other)
            assert isinstance(statistic.final.value, Load)
            statistics[statistic.final.value] = statistic
        setting = Setting(terms, self.frame.inside, self.late, statistics, self._expand)
        sums, result = derive(setting, term)
        if not sums:
            raise ScheduleError("All of its terms are 0.")

        running = {buffer for other in self.peers for buffer in (other.total, other.parts.buffer)}
        used = {load.buffer for own in sums for load, _ in loads(own.term)} & running
        needed = tiled.needed(self.program) if used <= {tiled.total} else ()
        totals = self.blocks.add(sums, running, needed)
        finished = simplify_expr(substitute(with_loads(result, totals), self.frame.at))
        program = self._finishing(self._with_tile_blocks(), finished)
        program = without_unread(program, [*self.late & sources(self.program, block.inputs), *self.blocks.per_tile])
        self._check(program)
        return Outcome(program, self.blocks.tile_sums[0].key)

    def _with_tile_blocks(self) -> Program:
        blocks = self.blocks
        read = {buffer for node in blocks.last for block in blocks_of(node) for buffer in block.inputs}
        read -= {*self.late, *blocks.per_tile, *blocks.lasting}
        program = _with_producers_first(self.program, self.var, len(self.shared), read)
        loop = program.loop(self.var)
        body = (*blocks.first, *loop.body, *blocks.last)
        loop = replace(loop, body=body, allocates=(*loop.allocates, *blocks.per_tile))
        program = program.splice(self.var, *blocks.before, loop)
        if self.shared:
            owner = program.loop(self.shared[-1].var)
            program = program.splice(owner.var, replace(owner, allocates=(*owner.allocates, *blocks.lasting)))
        return program

    def _finishing(self, program: Program, value: Expr) -> Program:
        """The program in which the block keeps only its spatial loops, and gives `value`."""
        site = program.site_of[self.site.block.key]
        old, depth = site.block, own_depth(site)
        elements, kept = init_block(old, site.loops[depth:])
        block = replace(
            old, value=value, reduce_axes=(), reducer=None, bindings=elements.bindings, guards=elements.guards
        )
        node: Node = block
        for loop in reversed(kept):
            node = Loop(loop.var, (node,), loop.kind, annotations=loop.annotations)
        path, fixed = site.loops[:depth], frozenset(site.vars[:depth])
        names = loop_names(program)
        finish = Site(block, (*path, *kept))
        helpers = [helper for helper in self.blocks.after if helper.buffer in block.inputs]
        nests = [
            for_readers(helper, reads_of([finish], helper.buffer), fixed, names, not path, trim=False).node
            for helper in helpers
        ]
        siblings = program.children(path)
        position = siblings.index(site.node_at(depth))
        body = (*siblings[:position], *nests, node, *siblings[position + 1 :])
        if not path:
            return program.with_children(path, body)
        allocates = (*path[-1].allocates, *(helper.buffer for helper in helpers))
        return program.splice(path[-1].var, replace(path[-1], body=body, allocates=allocates))

    def _check(self, program: Program) -> None:
        for site in program.sites:
            block = site.block
            if block.key in self.program.site_of and block.key is not self.site.block.key:
                continue
            check_expression_size(block.value, block.name)
            try:
                check_block(block, advice="")
            except WorkbenchError as error:
                raise ScheduleError(f"Outside its mask, {error}") from None
            for buffer in block.inputs:
                if buffer in self.program.buffers:
                    self._require_ready(program, site, buffer)
        for block in self.blocks.tile_sums:
            site = program.site_of[block.key]
            if conflict := repeated_instance(site, len(self.shared)):
                raise ScheduleError(
                    f"The iterations around that loop do not each have a box of {self.tiled.total.name} to themselves.",
                    conflict=conflict,
                )
            if (self.shared or not self.is_anchored) and not self._covers(site):
                raise ScheduleError(f"It needs elements of {self.tiled.total.name} that other iterations compute.")

    def _require_ready(self, program: Program, site: Site, buffer: Buffer) -> None:
        scope = [loop.var for loop in self.program.allocation_path(buffer)]
        in_loop = bool(scope) and scope[-1] is self.var and buffer in self.late  # a stage of another online sum
        lasts = len(scope) <= len(self.shared) or in_loop or self.var not in site.vars
        if not lasts or tuple(scope) != site.vars[: len(scope)]:
            raise ScheduleError(
                f"{buffer.name} lasts only for an iteration of {scope[-1].name}.",
                hint=f"Do this before placing {buffer.name}.",
            )
        if buffer not in self.late and is_read_too_early(program, site, buffer):
            raise ScheduleError(f"It would read {buffer.name} before that is finished.")

    def _covers(self, site: Site) -> bool:
        """Whether each iteration of the shared loops sums the tiles of all elements that the block needs in it."""
        tiled, old = self.tiled, self.site.block
        bindings = {axis: index.substitute(old.bindings) for axis, index in self.frame.at.items()}
        bindings |= {axis: axis.renamed(axis.name).index for axis in (tiled.tile, tiled.within)}
        wanted = replace(site.block, bindings=bindings, guards=old.conditions)
        return runs_all_of(site, Site(wanted, self.site.loops))


def _with_producers_first(program: Program, var: Var, depth: int, read: set[Buffer]) -> Program:
    """The program in which the statements that make `read` stand before the one that holds the loop `var`."""
    path = program.path_to[var]
    siblings = program.children(path[:depth])
    position = siblings.index(path[depth])
    wanted = sources(program, read)
    early = [node for node in siblings[position + 1 :] if any(block.buffer in wanted for block in blocks_of(node))]
    for node in early:
        passed = [other for other in siblings[position : siblings.index(node)] if other not in early]
        for block, other in ((a, b) for a in blocks_of(node) for b in chain.from_iterable(map(blocks_of, passed))):
            if other.buffer in (block.buffer, *block.inputs) or block.buffer in other.inputs:
                raise ScheduleError(f"It needs {block.name}, which cannot be computed before {other.name}.")
    rest = [node for node in siblings[position:] if node not in early]
    return program.with_children(path[:depth], (*siblings[:position], *early, *rest))
