"""The classic tiling for tensor cores, and the steps that our own rule for them shares with it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.analysis.contraction import Contraction, contraction_of
from workbench.analysis.matching import same_arithmetic
from workbench.errors import ScheduleError, WorkbenchError
from workbench.intrinsics.registry import named
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Block
from workbench.rules.common.queries import TILING_STRUCTURE, has_reuse, site_of
from workbench.rules.metaschedule.rule import Rule, attempt, checked_integers, checked_limit, draw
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
    """An intrinsic that does a block's product, and the rows, columns and terms of one call."""

    name: str
    rows: int
    columns: int
    terms: int


def instruction_for(block: Block, target: Target, default: str = "mma_sync") -> Instruction | None:
    name = str(block.annotations.get(WANTED_INTRINSIC, default))
    if target.kind != "cuda" or name == "None" or not contraction_of(block):
        return None
    forms = [
        form for form in named(name).forms if form.lanes > 1 and len(form.axes) == 3 and same_arithmetic(form, block)
    ]
    for form in (form for form in forms if not lacking(form, target)):
        return Instruction(name, *(axis.extent for axis in form.axes))
    if WANTED_INTRINSIC in block.annotations:
        reason = lacking(forms[0], target) if forms else "is not a product of its types"
        raise WorkbenchError(f"{block.name} asks for {name}, which {reason}. Remove its {WANTED_INTRINSIC} annotation.")
    return None


def product_named(sch: Schedule, name: str) -> Contraction:
    if not (found := contraction_of(sch.step.block_named(name).block)):
        raise ScheduleError(f"{name} is no longer a matrix product.")
    return found


def padded_loops(sch: Schedule, name: str, multiples: Sequence[int]) -> list[LoopHandle]:
    """Pad a plain product's rows, columns and terms, and give its batch loops and then those three."""
    found = product_named(sch, name)
    roles = [axes[0] for axes in (found.rows, found.columns, found.depth)]
    axes = list(sch.step.block_named(name).block.bindings)
    padding = [multiples[roles.index(axis)] if axis in roles else 1 for axis in axes]
    if any(axis.extent % multiple for axis, multiple in zip(axes, padding, strict=True)):
        sch.pad_einsum(name, padding)
    bindings = sch.step.block_named(name).block.bindings.values()
    by_name = {loop.name: loop for loop in sch.get_loops(name)}
    loops = [by_name[next(iter(index.vars)).name] for index in bindings]
    return [
        *(loop for loop, axis in zip(loops, axes, strict=True) if axis not in roles),
        *(loops[axes.index(a)] for a in roles),
    ]


def stage_operand(
    sch: Schedule, name: str, side: int, instruction: Instruction, rounds: LoopHandle, steps: LoopHandle, sampled: bool
) -> BlockHandle:
    """Bring the left (0) or right (1) operand to a shared tile at `rounds`, and to fragments at `steps`.

    Returns the fetch, whose last two loops are left to be shared out. With `sampled` factors, unit loops are kept, so
    that the same steps fit every draw.
    """
    found = product_named(sch, name)
    operand = (found.left, found.right)[side]
    along_terms, size = found.runs_along_depth(operand), itemsize(operand.dtype)
    position = sch.step.block_named(name).block.inputs.index(operand.buffer)
    fetch: BlockHandle = sch.cache_read(name, position, "shared", consumer_blocks=[name])
    fragments = sch.cache_read(name, position, "local")
    sch.compute_at(fragments, steps, preserve_unit_loops=sampled)
    sch.compute_at(fetch, rounds, preserve_unit_loops=sampled)
    if along_terms or size == 2:
        tile = (SIDE, instruction.terms) if along_terms else (instruction.terms, SIDE)
        loops = zip(sch.get_loops(fragments)[-2:], tile, strict=True)
        (down, rows), (across, columns) = (sch.split(loop, factors=[None, extent]) for loop, extent in loops)
        sch.reorder(down, across, rows, columns)
        sch.tensorize(rows, "ldmatrix")
        sch.unroll(down)
        sch.unroll(across)
        sch.swizzle(fetch)
    elif size == 4:  # ldmatrix cannot transpose these. Four rows of eight are read at once, so rows lie eight apart.
        sch.storage_align(fetch, 0, axis=-2, factor=16, offset=8)
    else:
        sch.swizzle(fetch)
    return fetch


def _fold_copies(sch: Schedule, known: Iterable[str], write_back: BlockHandle, fetches: Sequence[BlockHandle]) -> None:
    """Fold the gathers and paddings that are not among `known` into the fetches and the write-back."""
    kept = set(known)
    while added := [block for block in sch.get_consumers(write_back) if block.name not in kept]:
        sch.reverse_compute_inline(added[0])
    for fetch in fetches:
        while added := [block for block in sch.get_producers(fetch) if block.name not in kept]:
            sch.compute_inline(added[0])


@dataclass
class MultiLevelTilingTensorCore(Rule):
    """Tiles each product that `intrinsic` can do as SSSRRSRS around its calls, with sampled factors.

    The levels are blockIdx.y, blockIdx.x and the warps. Operands go through swizzled shared tiles to fragments, and
    results straight from fragments to memory. There is a sketch for each number of `stages` that the target can use.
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
        if self.target and site and has_reuse(site):
            instruction, found = instruction_for(site.block, self.target, self.intrinsic), contraction_of(site.block)
            if instruction and found and found.rows and found.columns and found.depth:
                depths = self.stages if self.target.gpu.has_async_copy else (1,)
                sketches = [attempt(sch, self._tile, site.block.name, instruction, stages) for stages in depths]
                if all(sketches):
                    return [sketch for sketch in sketches if sketch]
        return [sch.copy()]

    def _tile(self, sch: Schedule, name: str, instruction: Instruction, stages: int) -> None:
        known = [block.name for block in sch.blocks()]
        sch.to_matmul(name)
        *batch, i, j, k = padded_loops(sch, name, (SIDE, SIDE, instruction.terms))
        sch.annotate(name, TILING_STRUCTURE, "SSSRRSRS")

        def levels(loop: LoopHandle, count: int, *inner: int) -> list[LoopHandle]:
            tiles, *call = sch.split(loop, factors=[None, *inner])
            return [*sch.split(tiles, sch.sample_perfect_tile(tiles, count, self.max_innermost_factor or -1)), *call]

        rows = levels(i, 5, SIDE // instruction.rows, instruction.rows)
        columns = levels(j, 5, SIDE // instruction.columns, instruction.columns)
        terms = levels(k, 3, instruction.terms)
        s = list(zip(rows, columns, strict=True))
        sch.reorder(*batch, *s[0], *s[1], *s[2], *terms[:2], *s[3], terms[2], *s[4], *s[5], *s[6], terms[3])
        sch.bind(sch.fuse(*batch, *s[0]), "blockIdx.y")
        sch.bind(sch.fuse(*s[1]), "blockIdx.x")
        sch.bind(warps := sch.fuse(*s[2]), "threadIdx.y")
        write_back = sch.cache_write(name, 0, "local")
        sch.reverse_compute_at(write_back, warps, preserve_unit_loops=True)

        fetches = [stage_operand(sch, name, side, instruction, terms[0], terms[1], sampled=True) for side in (0, 1)]
        for fetch in fetches:
            sch.fuse(*sch.get_loops(fetch)[-2:])
            widest = VECTOR_BYTES // itemsize(sch.step.block_named(fetch.name).block.buffer.dtype)
            sch.annotate(fetch, COOPERATIVE_FETCH, draw(sch, [widest // 4, widest // 2, widest]))
        _fold_copies(sch, known, write_back, fetches)
        for loop in (*s[3], terms[2], *s[4], *s[5]):
            sch.unroll(loop)
        sch.tensorize(s[6][0], instruction.name)
        if stages > 1:
            sch.pipeline(terms[0], stages)
