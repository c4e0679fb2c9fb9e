"""Gives each tile of a transform to a thread or a vector lane, with the gather before it and the epilogue after it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.primitives.factorizing import is_separable
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul, is_fresh
from workbench.rules.auto.tile_staging import Route, bind_chunks, fetch_tiles, plan_staging, read_from_shared
from workbench.rules.auto.transform_steps import (
    attach_epilogue,
    factorize_in_passes,
    gather_tile,
    inline_gathers,
    inline_tables,
    move_into_registers,
    unroll_stages,
)
from workbench.rules.auto.transforms import (
    LARGEST_TILE,
    Between,
    Transform,
    as_transform,
    between_transforms,
    sole_gather,
)
from workbench.rules.common.queries import (
    is_unscheduled,
    is_untouched,
    iterations,
    loop_of_each_axis,
    offset_of,
    own_loops,
    reads,
)
from workbench.rules.common.schedule_helpers import (
    bind_to_grid,
    fused,
    name_of,
    reorder_levels,
)
from workbench.schedule import Schedule

_THREADS = 128
_TILE_REGISTERS = 72
_BUSY_THREADS = 512  # on each SM


def transform_tiles(program: Program, context: Context) -> Iterator[Proposal]:
    sums = [site.block for site in program.sites if site.block.reducer == "sum" and is_untouched(site)]
    transforms = {block: transform for block in sums if (transform := as_transform(program, block))}
    betweens = {block: between for block in transforms if (between := between_transforms(program, transforms[block]))}
    for block, between in betweens.items():
        fused_names = ", ".join([*(feeder.name for feeder, _ in between.feeders), between.block.name])
        yield Proposal(
            f"Compute {fused_names} and {block.name} in registers, a tile at a time",
            f"{between.block.name} is elementwise, so a tile of {block.name} needs one tile of each transform before "
            "it. No transformed tile then has to go through memory.",
            partial(_schedule, name=block.name, context=context),
        )
    for block, transform in transforms.items():
        if block not in betweens:
            yield _in_registers(block, transform, context)
    for block in sums:
        if block not in transforms and is_separable(block) and as_transform(program, block, LARGEST_TILE**2):
            yield Proposal(
                f"Transform the tiles of {block.name} one side at a time",
                "A whole tile is too large for registers, but a row or a column of one is not.",
                partial(_one_side_at_a_time, name=block.name),
            )


def _in_registers(block: Block, transform: Transform, context: Context) -> Proposal:
    shape = "×".join(str(axis.extent) for axis in block.reduce_axes)
    if is_separable(block):
        gain = f"One pass for each side replaces its {iterations(transform.tile_axes):,} products with far fewer"
    else:
        gain = f"It makes {transform.outputs} values from {shape}"
    worker = "A thread" if context.target.is_gpu else "A vector lane"
    return Proposal(
        f"Transform the tiles of {block.name} in registers",
        f"{worker} can hold a whole {shape} tile of {transform.operand.buffer.name}, read once. "
        f"{gain}, and unrolled, the tables' zeros and ones cost nothing.",
        partial(_schedule, name=block.name, context=context),
    )


def _transform_named(sch: Schedule, name: str) -> tuple[Block, Transform]:
    block = sch.step.block_named(name).block
    transform = as_transform(sch.program, block)
    assert transform
    return block, transform


def _one_side_at_a_time(sch: Schedule, name: str) -> None:
    block = sch.step.block_named(name).block
    transform = as_transform(sch.program, block, LARGEST_TILE**2)
    assert transform
    first = factorize_in_passes(sch, name)[0]
    # The first pass's last axis is the side that is still to do. The axes over tiles are the ones to keep together.
    if block.spatial_axes[-1] not in transform.tile_axes:
        sch.transform_layout(first, ("write", 0), lambda *at: [at[-1], *at[:-1]])


def _route(program: Program, block: Block, transform: Transform, between: Between | None) -> tuple[Route, int]:
    """From a transform to the array that its tiles come from, and the position of the block that gathers them."""
    route = [(block, transform.operand)]
    if between:
        feeder, load = between.feeders[0]
        earlier = as_transform(program, feeder)
        assert earlier
        route += [(between.block, load), (feeder, earlier.operand)]
    gather = len(route)
    while sole_gather(program, route[-1][1].buffer.name):
        (writer,) = program.writers(route[-1][1].buffer)
        route.append((writer.block, next(reads(writer.block))))
    if len(route) == gather:
        route.append(_copy_of(route[-1][1].buffer))
    return route, gather


def _copy_of(buffer: Buffer) -> tuple[Block, Load]:
    """A stand-in for the cache that will gather the tiles."""
    axes = tuple(Var(f"i{dimension}", extent) for dimension, extent in enumerate(buffer.shape))
    element = Load(buffer, tuple(axis.index for axis in axes))
    return Block(buffer.name, axes, element, element), element


def _schedule(sch: Schedule, name: str, context: Context) -> None:
    between = between_transforms(sch.program, _transform_named(sch, name)[1])
    feeders = [feeder.name for feeder, _ in between.feeders] if between else []
    for each in (name, *feeders):
        inline_tables(sch, each)
    epilogue = _prepare_epilogue(sch, name)
    block, transform = _transform_named(sch, name)
    between = between_transforms(sch.program, transform)
    operands = {each: _transform_named(sch, each)[1].operand.buffer.name for each in feeders or [name]}

    # Neighbouring threads take neighbouring elements of the result, or with an epilogue, of the operand.
    coalesced = transform.operand if epilogue else block.target
    outer_axes = in_memory_order(block, [a for a in block.spatial_axes if a not in transform.tile_axes], coalesced)
    staging = None
    if context.target.kind == "cuda":
        route, gather_at = _route(sch.program, block, transform, between)
        staging = plan_staging(route, gather_at, outer_axes, context.gpu)
    loop_of = loop_of_each_axis(sch.step.block_named(name))
    over_tiles = {axis: loop_of[axis] for axis in outer_axes}
    within_tile = [loop_of[axis] for axis in block.axes if axis in transform.tile_axes]
    reorder_levels(sch, list(over_tiles.values()), within_tile)

    passes = {each: factorize_in_passes(sch, each) for each in (name, *feeders)}
    if staging:
        grid, tile_loop = bind_chunks(sch, over_tiles, staging)
    else:
        tile_loop = _distribute_tiles(sch, block, list(over_tiles.values()), iterations(outer_axes), context)

    # Each run of stages starts at a gather. The product and the last transform's passes go after all of them.
    last = [between.block.name, *passes[name][:-1]] if between else []
    runs = []
    for each, operand in operands.items():
        own = passes[each] if between else passes[each][:-1]
        runs.append([gather_tile(sch, passes[each][0], operand), *own])
    if staging:
        gather = runs[0][0]
        runs[0][0] = read_from_shared(sch, passes[next(iter(operands))][0], gather)
    stages = [stage for run in (*runs, last) for stage in run]
    move_into_registers(sch, stages, tile_loop)
    for run in runs:
        inline_gathers(sch, gather if staging and run is runs[0] else run[0])
    if staging:
        fetch_tiles(sch, gather, runs[0][0], grid, staging, context.gpu)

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
    last_place = {axis: place for place, axis in enumerate(order)}
    return sorted(axes, key=lambda axis: last_place.get(axis, -1))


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


def _vectorize_stores(sch: Schedule, name: str) -> None:
    site = sch.step.block_named(name)
    loops = own_loops(site)
    if loops and offset_of(write_of(site)).coefficient(loops[-1].var) == 1:
        sch.vectorize(loops[-1].name)
