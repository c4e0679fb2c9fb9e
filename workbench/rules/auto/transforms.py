"""Small linear transforms by constant tables, applied to many tiles: Winograd's three, a DCT, and their like."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod

from workbench.analysis.accesses import write_of
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, Lookup, factors_of, vars_in
from workbench.ir.index import Var
from workbench.ir.program import Block, Program, Site
from workbench.primitives.factorizing import is_separable
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.contractions import is_fresh
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import (
    is_unscheduled,
    is_untouched,
    loop_of_each_axis,
    offset_of,
    only_moves,
    own_loops,
    product_of,
)
from workbench.rules.common.schedule_helpers import arrange, cached, fused, if_legal, name_of, spread
from workbench.schedule import Schedule
from workbench.targets import Target

_LARGEST_TILE = 200
_THREADS = 128


def _table_blocks(program: Program, block: Block) -> list[Block]:
    return [site.block for b in block.inputs for site in program.writers(b) if isinstance(site.block.value, Lookup)]


def _parts(program: Program, block: Block) -> tuple[Load, frozenset[Var]] | None:
    """The tensor that is transformed and the axes within a tile, if all the block's other factors are tables."""
    tables = {table.buffer for table in _table_blocks(program, block)}
    factors = factors_of(block.value)
    fixed = [f for f in factors if isinstance(f, Lookup) or (isinstance(f, Load) and f.buffer in tables)]
    operands = [factor for factor in factors if factor not in fixed]
    inner = frozenset().union(*map(vars_in, fixed))
    if block.reducer != "sum" or len(operands) != 1 or not inner.issuperset(block.reduce_axes):
        return None
    sizes = [prod(axis.extent for axis in axes if axis in inner) for axes in (block.spatial_axes, block.reduce_axes)]
    return (
        (operands[0], inner)
        if isinstance(operands[0], Load) and 1 < min(sizes) <= max(sizes) <= _LARGEST_TILE
        else None
    )


def transform_tiles(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if block.reducer == "sum" and is_untouched(site) and (parts := _parts(program, block)):
            inner = parts[1]
            whole = prod(axis.extent for axis in inner)
            outputs, sides = (
                prod(a.extent for a in block.spatial_axes if a in inner),
                [a.extent for a in block.reduce_axes],
            )
            if is_separable(block):
                gain = f"One pass for each side does the work of its {whole:,} terms with far fewer"
            else:
                gain = f"It makes {outputs} values from {'×'.join(map(str, sides))}"
            worker = "A thread" if target.is_gpu else "A vector lane"
            yield Proposal(
                f"Transform the tiles of {block.name} in registers",
                f"{worker} can hold a whole {'×'.join(map(str, sides))} tile of {parts[0].buffer.name}, read once. "
                f"{gain}, and unrolled, the tables' zeros and ones cost nothing.",
                partial(_transform, name=block.name, target=target),
            )


def _follower(sch: Schedule, name: str) -> Site | None:
    """The elementwise block that alone reads the result, and so can take it from registers."""
    program = sch.program
    buffer = sch.step.block_named(name).block.buffer
    if len(program.readers(buffer)) != 1 or buffer in program.outputs:
        return None
    (reader,) = program.readers(buffer)
    found = product_of(reader.block)
    if found and is_fresh(reader) and found.right.buffer is buffer and found.runs_along_depth(found.right):
        # The transform can write the product's right operand in the order that the product wants.
        sch.to_matmul(reader.block.name, columns_last=True)
        return _follower(sch, name)
    return reader if is_unscheduled(reader) and not reader.block.reducer else None


def _transform(sch: Schedule, name: str, target: Target) -> None:
    for table in _table_blocks(sch.program, sch.step.block_named(name).block):
        sch.compute_inline(table.name)
    follower = _follower(sch, name)
    site = sch.step.block_named(name)
    parts = _parts(sch.program, site.block)
    assert parts
    operand, inner = parts
    # Neighbouring threads take neighbouring elements of the result, or with a follower, of the operand.
    indices = (operand if follower else site.block.target).indices
    order = [axis for index in indices for axis in site.block.axes if axis in index.vars]
    across = sorted(
        (a for a in site.block.spatial_axes if a not in inner), key=lambda a: order.index(a) if a in order else -1
    )
    loops = loop_of_each_axis(site)
    arrange(sch, [loops[axis] for axis in across], [loops[axis] for axis in site.block.axes if axis in inner])
    passes = set(sch.blocks())
    if is_separable(site.block):
        sch.factorize(name)
    stages = [block.name for block in sch.blocks() if block not in passes]
    tile = _share_out(sch, name, [loops[axis] for axis in across], across, site.block, target)
    stages.insert(0, _gather(sch, stages[0] if stages else name, operand.buffer.name))
    _keep_in_registers(sch, stages, name, follower, tile, target)


def _keep_in_registers(
    sch: Schedule, stages: list[str], name: str, follower: Site | None, tile: str, target: Target
) -> None:
    """Put the `stages` before the transform, and its follower, in the loop over tiles, and unroll them all."""
    for stage in reversed(stages):
        sch.compute_at(stage, tile)
        if sch.step.block_named(stage).block.buffer.scope != "local":
            sch.set_scope(stage, 0, "local")
    while (source := _sole_gather(sch.program, sch.step.block_named(stages[0]).block.inputs[0].name)) is not None:
        sch.compute_inline(source)
    if follower:
        with if_legal(sch):
            sch.reverse_compute_at(follower.block.name, tile)
            sch.set_scope(name, 0, "local")
            stages.append(follower.block.name)
    for stage in (*stages, name):
        for loop in own_loops(sch.step.block_named(stage)):
            sch.unroll(loop.name)
    if follower and follower.block.name in stages and target.is_gpu:
        last = sch.step.block_named(follower.block.name)
        for loop in own_loops(last)[-1:]:
            if offset_of(write_of(last)).coefficient(loop.var) == 1:
                sch.vectorize(loop.name)


def _sole_gather(program: Program, operand: str) -> str | None:
    """The block that only moves data into `operand`, for one reader."""
    for site in program.sites:
        buffer = site.block.buffer
        if buffer.name == operand and only_moves(site.block) and is_unscheduled(site):
            return site.block.name if len(program.readers(buffer)) == 1 and buffer not in program.outputs else None
    return None


def _gather(sch: Schedule, reader: str, operand: str) -> str:
    return _sole_gather(sch.program, operand) or str(cached(sch, reader, operand, "local").name)


def _share_out(sch: Schedule, name: str, loops: list[str], axes: list[Var], block: Block, target: Target) -> str:
    """Give each tile to a thread or a vector lane, and return the loop that then stands for one tile."""
    if not loops:
        loops = [sch.add_unit_loop(sch.get_loops(name)[0]).name]
    if target.is_gpu:
        most = min(target.gpu.threads_per_block, prod(axis.extent for axis in axes))
        count = choose(f"{name}.threads", min(_THREADS, most), powers_of_two(target.gpu.warp, most))
        return name_of(spread(sch, loops, count))
    outer, inner = sch.split(loops[-1], factors=[None, target.cpu.vector_bytes // itemsize(block.buffer.dtype)])
    sch.parallel(fused(sch, [*loops[:-1], outer]))
    sch.vectorize(inner)
    return name_of(inner)
