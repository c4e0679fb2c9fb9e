"""The schedule of a spatial-pack convolution: a patch of inputs in a sub-group's registers, read by shuffles.

OpenCL gets the schedule that was designed for Intel Graphics. CUDA's warps are twice as wide and its devices far
larger, so there a thread block has several sub-groups, and weights and results are moved in runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from math import gcd, prod

from workbench.ir.buffer import Buffer
from workbench.ir.program import Block, Program
from workbench.ops.spatial_pack.config import LANES
from workbench.ops.spatial_pack.convolution import ENDINGS, PATCH, STAGE
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, terms
from workbench.rules.common.schedule_helpers import THREADS, Handle, cached, fused, if_legal, name_of, spread
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_BUSY_SM = 32  # sub-groups that hide each other's loads
_DEEP, _LEAST_SHARE, _MOST_SHARES = 64, 8, 16  # input channels in all and for each sub-group, and how many share them
_WORTH_PACKING = 2**15  # scattered reads of weights that cost about as much as a launch


def spatial_pack(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites if target.gpu.threads_per_block >= LANES else ():
        conv = site.block
        shaped = (len(conv.spatial_axes), len(conv.reduce_axes), len(conv.inputs)) == (5, 3, 2)
        match conv.annotations.get(PATCH):
            case [int(rows), int(columns)] if _stage(conv) == "conv" and shaped and is_untouched(site):
                yield Proposal(
                    f"Schedule {conv.name} as a spatial pack",
                    f"A sub-group of {LANES} lanes makes a {rows} × {columns} patch for {LANES} channels. Its lanes "
                    f"all need the same part of {conv.inputs[0].name}, so each loads a share and they shuffle "
                    "it round.",
                    partial(_schedule, name=conv.name, patch=(rows, columns), target=target),
                )


def _stage(block: Block) -> object:
    return block.annotations.get(STAGE)


def _producer(program: Program, buffer: Buffer, stage: str) -> Block | None:
    return next((s.block for s in program.writers(buffer) if _stage(s.block) == stage and is_untouched(s)), None)


def _schedule(sch: Schedule, name: str, patch: tuple[int, int], target: Target) -> None:
    threads = min(THREADS, target.gpu.threads_per_block)
    conv, cuda = sch.step.block_named(name).block, "cuda" in target.keys
    image, weights = conv.inputs
    *chunks, lanes = conv.buffer.shape
    sub_groups = prod(chunks) // prod(patch) * -(-lanes // LANES)

    _prepare_image(sch, image, threads)
    kernel_vec = _producer(sch.program, weights, "kernel_vec")
    if kernel_vec and not (cuda and sub_groups * terms(conv) >= _WORTH_PACKING):
        sch.compute_inline(kernel_vec.name)
    elif pack := kernel_vec or _producer(sch.program, weights, "pack"):
        spread(sch, sch.get_loops(pack.name), threads)
    cropped, results = _merge_epilogue(sch, name)
    shares = _shares(conv.reduce_axes[0].extent, sub_groups, target.gpu) if cuda else 1
    write_back = _convolve(sch, name, patch, shares, target)
    if len(results) == 1 and not cropped:
        with if_legal(sch):
            sch.reverse_compute_inline(results[0])
            results = []
    for result in results:
        if len(loops := sch.get_loops(result)) in (4, 5):
            zyx = (3, 2, 4) if len(loops) == 5 else (2, 1, 3) if cuda else (3, 2, 1)
            _tile3(sch, loops, [loops[axis] for axis in zyx], (4, 8, 8), threads)
    _unroll(sch, [loop for loop in sch.get_loops(write_back) if loop.kind == "serial"])


def _shares(channels: int, sub_groups: int, gpu: Gpu) -> int:
    """How many sub-groups share out the input channels of each patch, if the patches alone do not fill the GPU."""
    wanted = min(2 * _BUSY_SM * gpu.sms // sub_groups, channels // _LEAST_SHARE, gpu.threads_per_block // LANES)
    return gcd(channels, _MOST_SHARES, 2 ** (wanted.bit_length() - 1)) if wanted and channels >= _DEEP else 1


def _prepare_image(sch: Schedule, image: Buffer, threads: int) -> None:
    """One launch packs and pads it."""
    pad = _producer(sch.program, image, "pad")
    pack = _producer(sch.program, pad.inputs[0] if pad else image, "pack")
    if pad and pack:
        sch.compute_inline(pack.name)
    if stage := pad or pack:
        loops = sch.get_loops(stage.name)
        _tile3(sch, loops[:4], loops[1:4], (1, 16, 16), threads)


def _tile3(sch: Schedule, loops: Sequence[Handle], zyx: Sequence[Handle], sizes: Sequence[int], threads: int) -> None:
    """Tile three of `loops` over the work-groups. The others join blockIdx.x, or each iteration would be a launch."""
    z, y, x = sizes
    z = max(1, min(z, threads // (y * x)))
    y = min(y, threads // x)
    others = [loop for loop in loops if name_of(loop) not in map(name_of, zyx)]
    (z0, z1), (y0, y1), (x0, x1) = (
        sch.split(loop, factors=[None, size]) for loop, size in zip(zyx, (z, y, x), strict=True)
    )
    sch.reorder(z0, y0, *others, x0, z1, y1, x1)
    for kind, parts in (("blockIdx", (z0, y0, fused(sch, [*others, x0]))), ("threadIdx", (z1, y1, x1))):
        for loop, axis in zip(parts, "zyx", strict=True):
            sch.bind(loop, f"{kind}.{axis}")


def _epilogue(program: Program, conv: Block) -> list[Block]:
    """The elementwise stages that follow from the convolution, up to those that prepare another."""
    stages, made = [], {conv.buffer}
    for site in program.sites:
        block, read = site.block, made.intersection(site.block.inputs)
        elementwise = read and not block.reducer and all(block.buffer.size <= buffer.size for buffer in read)
        if elementwise and is_untouched(site) and _stage(block) in (None, *ENDINGS):
            stages.append(block)
            made.add(block.buffer)
    return stages


def _merge_epilogue(sch: Schedule, name: str) -> tuple[bool, list[str]]:
    """Inline all that nothing else reads. Returns whether an unpack stage was among them, and those that are left."""
    stages = _epilogue(sch.program, sch.step.block_named(name).block)
    inside = {stage.key for stage in stages}
    for stage in stages:
        readers = sch.program.readers(stage.buffer)
        if stage.buffer not in sch.program.outputs and all(site.block.key in inside for site in readers):
            with if_legal(sch):
                sch.compute_inline(stage.name)
    left = [stage.name for stage in stages if stage.key in sch.program.site_of]
    return any(_stage(stage) == "unpack" for stage in stages), left


def _convolve(sch: Schedule, name: str, patch: tuple[int, int], shares: int, target: Target) -> Handle:
    """Returns the block that stores the accumulator."""
    image, weights = (buffer.name for buffer in sch.step.block_named(name).block.inputs)
    inputs, taps = cached(sch, name, image, "warp"), cached(sch, name, weights, "local")
    write_back = sch.cache_write(name, 0, "local")

    n, f, y, x, v, rc, ry, rx = sch.get_loops(name)
    cuda = "cuda" in target.keys
    unrolled_taps = [ry, rx] * (cuda or rx.extent != 7)
    (y0, y1), (x0, x1), (v0, lane) = (
        sch.split(loop, factors=[None, size]) for loop, size in zip((y, x, v), (*patch, LANES), strict=True)
    )
    sch.reorder(y0, x0, n, f, v0, lane, rc, ry, rx, y1, x1)
    chunk, row = sch.fuse(n, f, v0), None
    if shares > 1:
        rc, row = sch.split(rc, factors=[None, shares])
        sch.reorder(row, rc)
    elif cuda and chunk.extent % 2 == 0 and target.gpu.threads_per_block >= 2 * LANES:
        chunk, row = sch.split(chunk, factors=[None, 2])
    for loop, tag in ((y0, "blockIdx.z"), (x0, "blockIdx.y"), (chunk, "blockIdx.x"), (lane, "threadIdx.x")):
        sch.bind(loop, tag)
    sch.reverse_compute_at(write_back, lane)

    sch.compute_at(inputs, rc, preserve_unit_loops=True)
    rows, columns = _inside(sch, inputs, rc)[2:4]
    slots, owner = sch.split(columns, factors=[None, LANES])
    sch.bind(owner, "threadIdx.x")
    sch.storage_align(inputs, 0, axis=2, factor=LANES, offset=0)

    taps_at = ry if patch == (2, 14) else rx
    sch.compute_at(taps, taps_at)
    if row is not None:  # only now, or each sub-group's patch would have covered those of the others
        sch.bind(row, "threadIdx.y")
    _unroll(sch, [rows, slots, *_inside(sch, taps, taps_at), *unrolled_taps, y1, x1])
    return write_back


def _inside(sch: Schedule, block: Handle, loop: Handle) -> list[Handle]:
    loops = sch.get_loops(block)
    return list(loops[loops.index(loop) + 1 :])


def _unroll(sch: Schedule, loops: Sequence[Handle]) -> None:
    """Registers need constant indices."""
    for loop in loops:
        if loop.extent > 1:
            sch.unroll(loop)
