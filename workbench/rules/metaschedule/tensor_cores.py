"""The MetaSchedule tiling for tensor cores, and the steps that the heuristic rule for them shares with it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.contraction import Contraction, contraction_of
from workbench.analysis.matching import same_arithmetic
from workbench.errors import ScheduleError, WorkbenchError
from workbench.intrinsics.registry import named
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Expr, Load
from workbench.ir.gathers import with_reads_replaced
from workbench.ir.nodes import Block
from workbench.rules.common.queries import TILING_STRUCTURE, has_reuse, site_of
from workbench.rules.metaschedule.rule import Rule, attempt, checked_integers, checked_limit, draw, split_perfectly
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.targets import Target
from workbench.targets.devices import VECTOR_BYTES
from workbench.targets.instructions import lacking

WANTED_INTRINSIC = "tensor_cores"
"""A block's annotation that names the intrinsic for the rules to use. TF32 is never used without it."""
SIDE = 16  # a warp's tile is made of squares that one ldmatrix fills


@dataclass(frozen=True, slots=True)
class Instruction:
    """An intrinsic that does a block's matmul, and the M, N and K of one call."""

    name: str
    m: int
    n: int
    k: int


def instruction_for(block: Block, target: Target, default: str = "mma_sync") -> Instruction | None:
    """The tensor-core instruction for the block on this target, or None.

    A block that names an intrinsic which cannot serve is refused.
    """
    name = str(block.annotations.get(WANTED_INTRINSIC, default))
    found = contraction_of(block, with_gathers=True) if target.kind == "cuda" and name != "None" else None
    if not found:
        return None
    # A gather has the arithmetic of any read, and `to_matmul` will make it one.
    stand_ins: dict[Expr, Load] = {gather: load for load, gather in found.gathers.items()}
    as_matmul = replace(block, value=with_reads_replaced(block.value, stand_ins))
    warp_matmuls = [form for form in named(name).forms if form.lanes > 1 and len(form.axes) == 3]
    forms = [form for form in warp_matmuls if same_arithmetic(form, as_matmul)]
    for form in forms:
        if not lacking(form, target):
            m, n, k = form.axes
            return Instruction(name, m.extent, n.extent, k.extent)
    if WANTED_INTRINSIC in block.annotations:
        reason = lacking(forms[0], target) if forms else "is not a matmul of its types"
        raise WorkbenchError(f"{block.name} asks for {name}, which {reason}. Remove its {WANTED_INTRINSIC} annotation.")
    return None


def contraction_named(sch: Schedule, name: str) -> Contraction:
    found = contraction_of(sch.step.block_named(name).block)
    if not found:
        raise ScheduleError(f"{name} is no longer a matmul.")
    return found


def padded_loops(sch: Schedule, name: str, multiples: Sequence[int]) -> list[LoopHandle]:
    """Pad a plain matmul's M, N and K to `multiples`, and give its batch loops and then those three."""
    found = contraction_named(sch, name)
    mnk = [found.rows[0], found.columns[0], found.k_axes[0]]
    axes = list(sch.step.block_named(name).block.bindings)
    padding = [multiples[mnk.index(axis)] if axis in mnk else 1 for axis in axes]
    if any(axis.extent % multiple for axis, multiple in zip(axes, padding, strict=True)):
        sch.pad_einsum(name, padding)

    # Padding makes new axes, in the same order. Each is bound to one loop.
    by_name = {loop.name: loop for loop in sch.get_loops(name)}
    bindings = sch.step.block_named(name).block.bindings.values()
    loop_of = {}
    for axis, binding in zip(axes, bindings, strict=True):
        var = next(iter(binding.vars))
        loop_of[axis] = by_name[var.name]
    batch = [axis for axis in axes if axis not in mnk]
    return [loop_of[axis] for axis in (*batch, *mnk)]


def stage_operand(
    sch: Schedule, name: str, side: int, instruction: Instruction, k_tile: LoopHandle, k_step: LoopHandle, sampled: bool
) -> BlockHandle:
    """Bring the left (0) or right (1) operand to a shared tile at `k_tile`, and to fragments at `k_step`.

    Returns the fetch, whose last two loops are left to be distributed. With `sampled` factors, unit loops are kept, so
    that the same steps fit every draw.
    """
    found = contraction_named(sch, name)
    operand = (found.left, found.right)[side]
    position = sch.step.block_named(name).block.inputs.index(operand.buffer)
    fetch: BlockHandle = sch.cache_read(name, position, "shared", consumer_blocks=[name])
    fragments = sch.cache_read(name, position, "local")
    sch.compute_at(fragments, k_step, preserve_unit_loops=sampled)
    sch.compute_at(fetch, k_tile, preserve_unit_loops=sampled)

    element_bytes = itemsize(operand.dtype)
    is_k_major = found.is_k_major(operand)
    if is_k_major or element_bytes == 2:  # the only size that ldmatrix can transpose
        load_fragments(sch, fragments, instruction, is_k_major)
        sch.swizzle(fetch)
    elif element_bytes == 4:  # four rows of eight are read at once, so rows lie eight banks apart
        sch.storage_align(fetch, 0, axis=-2, factor=16, offset=8)
    else:
        sch.swizzle(fetch)
    return fetch


def load_fragments(sch: Schedule, fragments: BlockHandle, instruction: Instruction, is_k_major: bool) -> None:
    """Do a copy from a shared tile to fragments by ldmatrix."""
    height, width = (SIDE, instruction.k) if is_k_major else (instruction.k, SIDE)
    rows, columns = sch.get_loops(fragments)[-2:]
    row_tile, row = sch.split(rows, factors=[None, height])
    column_tile, column = sch.split(columns, factors=[None, width])
    sch.reorder(row_tile, column_tile, row, column)
    sch.tensorize(row, "ldmatrix")
    sch.unroll(row_tile)
    sch.unroll(column_tile)


def _fold_copies(sch: Schedule, known: Iterable[str], write_back: BlockHandle, fetches: Sequence[BlockHandle]) -> None:
    """Fold the gathers and paddings that are not among `known` into the fetches and the write-back."""
    kept = set(known)

    def added(blocks: Iterable[BlockHandle]) -> list[BlockHandle]:
        return [block for block in blocks if block.name not in kept]

    while consumers := added(sch.get_consumers(write_back)):
        sch.reverse_compute_inline(consumers[0])
    for fetch in fetches:
        while producers := added(sch.get_producers(fetch)):
            sch.compute_inline(producers[0])


@dataclass
class MultiLevelTilingTensorCore(Rule):
    """Tiles each contraction that `intrinsic` can do as SSSRRSRS around its calls, with sampled factors.

    The levels are blockIdx.y, blockIdx.x and the warps. Operands go through swizzled shared tiles to fragments, and
    results straight from fragments to memory. There is a sketch for each number of `stages` that the target can use.
    `max_innermost_factor` bounds the last drawn factor of M, N and K.
    """

    intrinsic: str = "mma_sync"
    max_innermost_factor: int | None = 4
    stages: Sequence[int] = (1, 3)

    def __post_init__(self) -> None:
        named(self.intrinsic)
        self.max_innermost_factor = checked_limit("max_innermost_factor", self.max_innermost_factor)
        self.stages = checked_integers("stages", self.stages, needed=True)

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        if not (self.target and site and has_reuse(site)):
            return [sch.copy()]
        instruction = instruction_for(site.block, self.target, self.intrinsic)
        found = contraction_of(site.block)
        if not (instruction and found and found.rows and found.columns and found.k_axes):
            return [sch.copy()]
        stage_counts = self.stages if self.target.gpu.has_async_copy else (1,)
        sketches = []
        for stages in stage_counts:
            sketch = attempt(sch, self._tile, site.block.name, instruction, stages)
            if sketch is None:
                return [sch.copy()]
            sketches.append(sketch)
        return sketches

    def _tile(self, sch: Schedule, name: str, instruction: Instruction, stages: int) -> None:
        known = [block.name for block in sch.blocks()]
        sch.to_matmul(name)
        *batch, i, j, k = padded_loops(sch, name, (SIDE, SIDE, instruction.k))
        sch.annotate(name, TILING_STRUCTURE, "SSSRRSRS")

        def levels(loop: LoopHandle, count: int, *fixed: int) -> list[LoopHandle]:
            """`count` loops of drawn extents, around those of `fixed` ones."""
            tiles, *inner = sch.split(loop, factors=[None, *fixed])
            return [*split_perfectly(sch, tiles, count, self.max_innermost_factor), *inner]

        m_loops = levels(i, 5, SIDE // instruction.m, instruction.m)
        n_loops = levels(j, 5, SIDE // instruction.n, instruction.n)
        k_tile, k_step, k_inner, k_call = levels(k, 3, instruction.k)
        # Each of these is a loop over M and one over N.
        block_y, block_x, warp, outer, inner, square, call = zip(m_loops, n_loops, strict=True)
        sch.reorder(*batch, *block_y, *block_x, *warp, k_tile, k_step, *outer, k_inner, *inner, *square, *call, k_call)
        sch.bind(sch.fuse(*batch, *block_y), "blockIdx.y")
        sch.bind(sch.fuse(*block_x), "blockIdx.x")
        warps = sch.fuse(*warp)
        sch.bind(warps, "threadIdx.y")
        write_back = sch.cache_write(name, 0, "local")
        sch.reverse_compute_at(write_back, warps, preserve_unit_loops=True)

        fetches = [stage_operand(sch, name, side, instruction, k_tile, k_step, sampled=True) for side in (0, 1)]
        for fetch in fetches:
            sch.fuse(*sch.get_loops(fetch)[-2:])
            tile = sch.step.block_named(fetch.name).block.buffer
            widest = VECTOR_BYTES // itemsize(tile.dtype)
            lanes = draw(sch, [widest // 4, widest // 2, widest])
            sch.annotate(fetch, COOPERATIVE_FETCH, lanes)
        _fold_copies(sch, known, write_back, fetches)
        for loop in (*outer, k_inner, *inner, *square):
            sch.unroll(loop)
        sch.tensorize(call[0], instruction.name)
        if stages > 1:
            sch.pipeline(k_tile, stages)
