"""Small linear transforms by constant tables, applied to many tiles: Winograd's three, a DCT, and their like."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, Lookup, factors_of, vars_in
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.primitives.factorizing import is_separable
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul, is_fresh
from workbench.rules.common.queries import (
    is_unscheduled,
    is_untouched,
    iterations,
    loop_of_each_axis,
    offset_of,
    only_moves_data,
    own_loops,
)
from workbench.rules.common.schedule_helpers import (
    bind_to_grid,
    cache_operand,
    fused,
    if_legal,
    name_of,
    own_loops_of,
    reorder_levels,
)
from workbench.schedule import Schedule

_LARGEST_TILE = 200
_THREADS = 128
_TILE_REGISTERS = 72
_BUSY_THREADS = 512  # on each SM


@dataclass(frozen=True, slots=True)
class Transform:
    """The tensor that is transformed, the axes within a tile, and the results that one tile gives."""

    operand: Load
    tile_axes: frozenset[Var]
    outputs: int


def table_blocks(program: Program, block: Block) -> list[Block]:
    """The producers of its inputs that only hold a constant table."""
    tables = []
    for buffer in block.inputs:
        tables += [site.block for site in program.writers(buffer) if isinstance(site.block.value, Lookup)]
    return tables


def as_transform(program: Program, block: Block) -> Transform | None:
    """A sum counts if all of its factors but one are tables, and those cover its reduction axes."""
    tables = {table.buffer for table in table_blocks(program, block)}
    operands = []
    tile_axes: set[Var] = set()
    for factor in factors_of(block.value):
        if isinstance(factor, Lookup) or (isinstance(factor, Load) and factor.buffer in tables):
            tile_axes |= vars_in(factor)
        else:
            operands.append(factor)
    if len(operands) != 1 or not isinstance(operands[0], Load) or not tile_axes.issuperset(block.reduce_axes):
        return None
    inputs = iterations(block.reduce_axes)
    outputs = iterations(axis for axis in block.spatial_axes if axis in tile_axes)
    if 1 < inputs <= _LARGEST_TILE and 1 < outputs <= _LARGEST_TILE:
        return Transform(operands[0], frozenset(tile_axes), outputs)
    return None


def transform_tiles(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if block.reducer != "sum" or not is_untouched(site):
            continue
        transform = as_transform(program, block)
        if not transform:
            continue
        shape = "×".join(str(axis.extent) for axis in block.reduce_axes)
        if is_separable(block):
            gain = f"One pass for each side replaces its {iterations(transform.tile_axes):,} products with far fewer"
        else:
            gain = f"It makes {transform.outputs} values from {shape}"
        worker = "A thread" if context.target.is_gpu else "A vector lane"
        yield Proposal(
            f"Transform the tiles of {block.name} in registers",
            f"{worker} can hold a whole {shape} tile of {transform.operand.buffer.name}, read once. "
            f"{gain}, and unrolled, the tables' zeros and ones cost nothing.",
            partial(_schedule, name=block.name, context=context),
        )


def _schedule(sch: Schedule, name: str, context: Context) -> None:
    for table in table_blocks(sch.program, sch.step.block_named(name).block):
        sch.compute_inline(table.name)
    epilogue = _prepare_epilogue(sch, name)
    site = sch.step.block_named(name)
    block = site.block
    transform = as_transform(sch.program, block)
    assert transform

    # Neighbouring threads take neighbouring elements of the result, or with an epilogue, of the operand.
    coalesced = transform.operand if epilogue else block.target
    outer_axes = in_memory_order(block, [a for a in block.spatial_axes if a not in transform.tile_axes], coalesced)
    loop_of = loop_of_each_axis(site)
    over_tiles = [loop_of[axis] for axis in outer_axes]
    within_tile = [loop_of[axis] for axis in block.axes if axis in transform.tile_axes]
    reorder_levels(sch, over_tiles, within_tile)

    known = set(sch.blocks())
    if is_separable(block):
        sch.factorize(name)
    passes = [new.name for new in sch.blocks() if new not in known]
    tile_loop = _distribute_tiles(sch, block, over_tiles, iterations(outer_axes), context)
    first_pass = passes[0] if passes else name
    stages = [gather_tile(sch, first_pass, transform.operand.buffer.name), *passes]
    compute_in_registers(sch, stages, tile_loop)

    if epilogue and attach_epilogue(sch, name, epilogue, tile_loop):
        unroll_stages(sch, [*stages, epilogue, name])
        if context.target.is_gpu:
            _vectorize_stores(sch, epilogue)
    else:
        unroll_stages(sch, [*stages, name])


def in_memory_order(block: Block, axes: list[Var], access: Load) -> list[Var]:
    """`axes` as they come in the element's stored position, after those that it does not use."""
    layout = access.buffer.layout
    order = []
    for index in layout.apply(access.indices) if layout else access.indices:
        order += [axis for axis in block.axes if axis in index.vars]
    return sorted(axes, key=lambda axis: order.index(axis) if axis in order else -1)


def _prepare_epilogue(sch: Schedule, name: str) -> str | None:
    """The elementwise block that alone reads the result, and so can take it from registers."""
    program = sch.program
    result = sch.step.block_named(name).block.buffer
    if len(program.readers(result)) != 1 or result in program.outputs:
        return None
    (reader,) = program.readers(result)
    matmul = as_matmul(reader.block)
    if matmul and is_fresh(reader) and matmul.right.buffer is result and matmul.is_k_major(matmul.right):
        # This makes a transposing copy of the matmul's right operand, which then is the epilogue.
        sch.to_matmul(reader.block.name, columns_last=True)
        return _prepare_epilogue(sch, name)
    if is_unscheduled(reader) and not reader.block.reducer:
        return reader.block.name
    return None


def _distribute_tiles(sch: Schedule, block: Block, loops: list[str], tiles: int, context: Context) -> str:
    """Give each tile to a thread or a vector lane, and return the loop that then stands for one tile."""
    if not loops:
        loops = [sch.add_unit_loop(sch.get_loops(block.name)[0]).name]
    if context.target.is_gpu:
        return _tiles_to_threads(sch, block, loops, tiles, context)
    lanes = context.cpu.vector_bytes // itemsize(block.buffer.dtype)
    outer, vector = sch.split(loops[-1], factors=[None, lanes])
    sch.parallel(fused(sch, [*loops[:-1], outer]))
    sch.vectorize(vector)
    return name_of(vector)


def _tiles_to_threads(sch: Schedule, block: Block, loops: list[str], tiles: int, context: Context) -> str:
    """A thread takes one tile, or of 16-bit floats a vector of neighbouring ones."""
    lanes = _paired_lanes(block, sch.step.loop_named(loops[-1]).extent, tiles, context)
    vector = None
    if lanes > 1:
        outer, vector = sch.split(loops[-1], factors=[None, lanes])
        loops = [*loops[:-1], name_of(outer)]
        sch.vectorize(vector)
    most = min(context.gpu.threads_per_block, tiles // lanes)
    threads = context.choose(f"{block.name}.threads", min(_THREADS, most), powers_of_two(context.gpu.warp, most))
    thread = bind_to_grid(sch, loops, threads)
    return name_of(vector or thread)


def _paired_lanes(block: Block, neighbours: int, tiles: int, context: Context) -> int:
    """Two tiles take the registers and instructions of one. More widen the accesses, if enough threads remain."""
    gpu = context.gpu
    if not gpu.paired_operators(block.buffer.dtype):
        return 1
    options = [lanes for lanes in powers_of_two(1, gpu.vector_bytes // 2) if neighbours % lanes == 0]
    usual = 1
    for lanes in options:
        registers = iterations(block.reduce_axes) * lanes // 2
        if lanes <= 2 or (registers <= _TILE_REGISTERS and tiles // lanes >= gpu.sms * _BUSY_THREADS):
            usual = lanes
    return context.choose(f"{block.name}.lanes", usual, options)


def sole_gather(program: Program, operand: str) -> str | None:
    """The block that only moves data into `operand`, for one reader."""
    for site in program.sites:
        buffer = site.block.buffer
        if buffer.name == operand and only_moves_data(site.block) and is_unscheduled(site):
            is_private = len(program.readers(buffer)) == 1 and buffer not in program.outputs
            return site.block.name if is_private else None
    return None


def gather_tile(sch: Schedule, reader: str, operand: str) -> str:
    """The block that brings a tile of `operand` to the reader: the program's own, or else a new cache."""
    return sole_gather(sch.program, operand) or name_of(cache_operand(sch, reader, operand, "local"))


def compute_in_registers(sch: Schedule, stages: list[str], tile_loop: str) -> None:
    """Move the stages into the loop over tiles, and inline any paddings and gathers into the first."""
    for stage in reversed(stages):
        sch.compute_at(stage, tile_loop)
        if sch.step.block_named(stage).block.buffer.scope != "local":
            sch.set_scope(stage, 0, "local")
    while True:
        source = sch.step.block_named(stages[0]).block.inputs[0]
        gather = sole_gather(sch.program, source.name)
        if gather is None:
            return
        sch.compute_inline(gather)


def attach_epilogue(sch: Schedule, name: str, epilogue: str, tile_loop: str) -> bool:
    """Have the epilogue take each tile from registers. Returns whether that was legal."""
    start = sch.step
    with if_legal(sch):
        sch.reverse_compute_at(epilogue, tile_loop)
        sch.set_scope(name, 0, "local")
    return sch.step is not start


def unroll_stages(sch: Schedule, stages: list[str]) -> None:
    for stage in stages:
        for loop in own_loops_of(sch, stage):
            sch.unroll(loop.name)


def _vectorize_stores(sch: Schedule, name: str) -> None:
    site = sch.step.block_named(name)
    loops = own_loops(site)
    if loops and offset_of(write_of(site)).coefficient(loops[-1].var) == 1:
        sch.vectorize(loops[-1].name)
