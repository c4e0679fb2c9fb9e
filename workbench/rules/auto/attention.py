"""Finding attention, and fusing it into one loop over tiles of keys. Each target then schedules that loop's blocks.

Attention here is any softmax along rows whose later sums include a matmul, whatever computes the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import methodcaller

from workbench.analysis.online.rescaling import is_exponential
from workbench.analysis.roles import feeds
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, simplify_expr, vars_in, walk
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.primitives.online import candidate_loops
from workbench.primitives.running import tiled_reductions
from workbench.primitives.stages import dependents, sources, written_out
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import (
    is_unscheduled,
    is_untouched,
    iterations,
    own_loops,
    reads,
    reduces_over,
    times_read,
)
from workbench.rules.common.schedule_helpers import cache_operand, if_legal, names, reorder_levels
from workbench.schedule import Schedule


@dataclass(frozen=True, slots=True)
class Attention:
    """`peak` is the maximum of each row of scores, and `sums` are all that need it. `product` is the widest of those.

    The rows along the axis `query` of `peak` have their values in common; with None, no two rows do.
    """

    peak: Block
    sums: tuple[Block, ...]
    product: Block
    query: Var | None

    @property
    def queries(self) -> int:
        return self.query.extent if self.query else 1

    @property
    def keys(self) -> int:
        return self.peak.reduce_axes[0].extent

    @property
    def rows(self) -> int:
        return iterations(self.peak.spatial_axes)

    @property
    def columns(self) -> int:
        return iterations(self.product.spatial_axes) // self.rows

    @property
    def score_bytes(self) -> int:
        return self.peak.buffer.nbytes * self.keys


def attentions(program: Program) -> Iterator[Attention]:
    """Those that nothing has scheduled yet, and in which no score or weight is needed afterwards."""
    for site in program.sites:
        peak = site.block
        if peak.reducer != "max" or len(peak.reduce_axes) != 1 or not peak.spatial_axes or not is_untouched(site):
            continue
        later = dependents(program, [peak.buffer])
        others = [other for other in program.sites if other.block.buffer in later and is_unscheduled(other)]
        sums = [other.block for other in others if site.vars[-1] in candidate_loops(program, other.block)]
        product = max(sums, key=lambda block: iterations(block.spatial_axes), default=None)
        if product is None or iterations(product.spatial_axes) <= iterations(peak.spatial_axes):
            continue
        if _has_weights(program, peak, product) and _only_the_sums_need_the_weights(program, peak, sums):
            yield Attention(peak, tuple(sums), product, _query_axis(program, peak, product))


def _has_weights(program: Program, peak: Block, product: Block) -> bool:
    """A matmul of rows that are only scaled or shifted by their maximum is left to the matmul rules."""
    exponentials = filter(is_exponential, walk(written_out(program, product.value)))
    return any(isinstance(node, Load) and node.buffer is peak.buffer for each in exponentials for node in walk(each))


def _only_the_sums_need_the_weights(program: Program, peak: Block, sums: list[Block]) -> bool:
    summed = sources(program, [buffer for block in sums for buffer in block.inputs])
    for buffer in dependents(program, [peak.buffer]) & summed:
        if buffer.size > peak.buffer.size:
            readers = [site.block for site in program.readers(buffer)]
            if buffer in program.outputs or any(block not in sums and block.buffer not in summed for block in readers):
                return False
    return True


def _query_axis(program: Program, peak: Block, product: Block) -> Var | None:
    """The longest axis of the rows that the values do not depend on."""
    later = dependents(program, [peak.buffer])
    term = simplify_expr(written_out(program, product.value, lambda load: load.buffer in later))
    loads = list(reads(Block(product.name, (), product.target, term)))
    row = next((load for load in loads if load.buffer is peak.buffer), None)
    if row is None:
        return None
    columns = {axis for axis in product.spatial_axes if not any(index.as_var is axis for index in row.indices)}
    values = [load for load in loads if _has_whole_axis(load, columns) and vars_in(load) & set(product.reduce_axes)]
    used = frozenset().union(*map(vars_in, values))
    free = [axis for axis, index in zip(peak.spatial_axes, row.indices, strict=True) if index.vars - used]
    return max(free, key=lambda axis: axis.extent, default=None)


def _has_whole_axis(load: Load, axes: set[Var]) -> bool:
    """Whether it tells neighbouring values of one of `axes` apart, as a head's number that is cut from it does not."""
    atoms = (atom for index in load.indices for atom, _ in index.terms)
    return any(atom.vars & axes and (isinstance(atom, Var) or atom.step == 1) for atom in atoms)


def offer_to_join(program: Program, context: Context) -> Iterator[Proposal]:
    """Once one sum is online, so can the others be that need the same running value."""
    for site in filter(is_unscheduled, program.sites):
        name = site.block.name
        for var in candidate_loops(program, site.block):
            running = [tiled.total.name for tiled in tiled_reductions(program, var)]
            if running:
                yield Proposal(
                    f"Compute {name} online at {var.name} too",
                    f"{name} waits until {running[0]} is finished, and then passes over its terms again. It could "
                    "take each tile as it comes, with a correction.",
                    methodcaller("compute_online", name, var.name),
                )


@dataclass(frozen=True, slots=True)
class Fused:
    """The loops `outer` each have a tile of rows, and `tiles` goes along them. `sums` are the blocks for one tile."""

    outer: tuple[str, ...]
    tiles: str
    sums: tuple[str, ...]


def fuse_attention(sch: Schedule, attention: Attention, queries: int, keys: int) -> Fused:
    """Compute it online, in tiles of that many queries and keys. No buffer is left with a score for each pair."""
    peak = attention.peak
    _inline_chains_of_scores(sch, attention)
    *rows, key_loop = sch.get_loops(peak.name)
    within = None
    if attention.query:
        position = peak.spatial_axes.index(attention.query)
        query_tiles, within = sch.split(rows.pop(position), [None, queries])
        rows.append(query_tiles)
    tiles, terms = sch.split(key_loop, [None, keys])
    reorder_levels(sch, rows, [tiles, within, terms])
    sums = [sch.compute_online(block.name, tiles).name for block in attention.sums]
    _place_scores(sch, tiles.name, attention)
    _finish_rows(sch, attention, rows[-1].name)
    return Fused(tuple(loop.name for loop in rows), tiles.name, tuple(sums))


def fuse_in_parts(sch: Schedule, attention: Attention, keys: int) -> Fused:
    """The split form: each row has parts of that many keys, which are independent. Later nests combine them."""
    _inline_chains_of_scores(sch, attention)
    parts, _ = sch.split(sch.get_loops(attention.peak.name)[-1], [None, keys])
    *rows, tiles, _ = sch.get_loops(sch.rfactor(parts, factor_axis=-1))
    sums = [sch.compute_online(block.name, tiles).name for block in attention.sums]
    _place_scores(sch, tiles.name, attention)
    return Fused(tuple(loop.name for loop in rows), tiles.name, tuple(sums))


def _score_stages(program: Program, read: list[Site], attention: Attention) -> list[Site]:
    """The producers of `read` that have an element for each query and key, the last first."""
    found: list[Site] = []
    wanted = {buffer for site in read for buffer in site.block.inputs}
    for site in reversed(program.sites):
        buffer = site.block.buffer
        if buffer in wanted and is_unscheduled(site) and _is_scores(program, buffer, attention):
            found.append(site)
            wanted.update(site.block.inputs)
    return found


def _is_scores(program: Program, buffer: Buffer, attention: Attention) -> bool:
    """Scores are read with no reduction axis but that of the keys, unlike the operands of their matmul."""
    if program.is_argument(buffer) or buffer.size < attention.queries * attention.keys:
        return False
    return all(not _is_operand(site, buffer) for site in program.readers(buffer))


def _is_operand(site: Site, buffer: Buffer) -> bool:
    return site.block.reducer is not None and len(site.block.inputs) > 1 and times_read(site.block, buffer) > 1


def _inline_chains_of_scores(sch: Schedule, attention: Attention) -> None:
    """A scale, a bias and a mask become one stage."""
    peak = sch.step.block_named(attention.peak.name)
    for site in _score_stages(sch.program, [peak], attention):
        readers = sch.program.readers(site.block.buffer)
        if not site.block.reducer and (not site.block.inputs or (len(readers) == 1 and not readers[0].block.reducer)):
            sch.compute_inline(site.block.name)


def blocks_in(sch: Schedule, loop: str) -> list[Site]:
    return [site for site in sch.program.sites if loop in names(site.loops)]


def stays_inside(program: Program, buffer: Buffer, loop: str) -> bool:
    return not program.is_argument(buffer) and all(loop in names(user.loops) for user in program.users(buffer))


def is_matmul(site: Site) -> bool:
    """Whether it is a reduction that has a tile of results, and not just one for each query."""
    return site.block.reducer is not None and sum(not reduces_over(site.block, loop) for loop in own_loops(site)) > 1


def _place_scores(sch: Schedule, tiles: str, attention: Attention) -> None:
    for site in _score_stages(sch.program, blocks_in(sch, tiles), attention):
        sch.compute_at(site.block.name, tiles)


def _finish_rows(sch: Schedule, attention: Attention, loop: str) -> None:
    """The elementwise stages that follow go into the loop over tiles of rows, so that the running sums stay in it."""
    later = dependents(sch.program, [attention.peak.buffer])
    for site in sch.program.sites:
        block = site.block
        if block.buffer not in later or block.reducer or not is_unscheduled(site):
            continue
        inside = {other.block.buffer for other in blocks_in(sch, loop)}
        if inside.isdisjoint(block.inputs):
            continue
        with if_legal(sch):
            sch.reverse_compute_at(block.name, loop)


def query_axes(sch: Schedule, attention: Attention, loop: str) -> dict[str, Var]:
    """For each block in the loop that has one, the axis that runs over the queries, as traced from the maximum."""
    if attention.query is None:
        return {}
    blocks = [site.block for site in blocks_in(sch, loop)]
    written = {block.buffer.name for block in blocks}
    dimensions = {attention.peak.buffer.name: attention.peak.spatial_axes.index(attention.query)}
    axes: dict[str, Var] = {}
    while True:
        known = len(axes)
        for block in blocks:
            touched = [load for load in (block.target, *reads(block)) if load.buffer.name in written]
            indices = (load.indices[dimensions[load.buffer.name]] for load in touched if load.buffer.name in dimensions)
            axis = next((index.as_var for index in indices if index.as_var in block.spatial_axes), None)
            if axis is None:
                continue
            axes[block.name] = axis
            for load in touched:
                if axis.index in load.indices:
                    dimensions.setdefault(load.buffer.name, load.indices.index(axis.index))
        if len(axes) == known:
            return axes


def copy_operand(sch: Schedule, reader: str, operand: str, scope: str, loop: str) -> str:
    """Copy a matmul's operand at the start of `loop`. The copy takes over the elementwise stages that only it reads."""
    name = cache_operand(sch, reader, operand, scope).name
    while stage := _own_stage(sch.program, sch.step.block_named(name).block):
        sch.compute_inline(stage.name)
    sch.compute_at(name, loop, index=-2)
    return str(name)


def _own_stage(program: Program, copy: Block) -> Block | None:
    for buffer in copy.inputs:
        if program.is_argument(buffer) or len(program.users(buffer)) != 2:
            continue
        (site,) = program.writers(buffer)
        if not site.block.reducer and is_unscheduled(site) and times_read(copy, buffer) <= 1:
            return site.block
    return None


def query_operands(sch: Schedule, attention: Attention, nest: Fused) -> list[tuple[str, str]]:
    """Each reduction in the loop over keys with an input that differs between queries, but not between keys: Q."""
    axes = query_axes(sch, attention, nest.tiles)
    sites = blocks_in(sch, nest.tiles)
    inside = {site.block.buffer for site in blocks_in(sch, nest.outer[-1])}
    found = []
    for site in sites:
        block = site.block
        if not block.reducer or block.name not in axes or block.name in nest.sums:
            continue
        others = {axis for axis in block.spatial_axes if axis is not axes[block.name]}
        moving = {axis for axis in others if any(feeds(block, loop.var, (axis,)) for loop in own_loops(site))}
        for load in dict.fromkeys(reads(block)):
            used = vars_in(load)
            if load.buffer not in inside and axes[block.name] in used and moving and used.isdisjoint(moving):
                found.append((block.name, load.buffer.name))
    return list(dict.fromkeys(found))
