"""Attention on the tensor cores: each warp has some queries, and their scores never leave its registers.

blockIdx for head, tile of queries:
    fetch the queries, and load each warp's as fragments
    for each tile of keys that the mask leaves, pipelined:
        fetch the keys and the values
        scores = queries times keys, as an accumulator
        each row's maximum and sum, and the weights, in the lanes that hold the row
        weights times values, 16 columns at a time, added to the corrected result
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from workbench.analysis.roles import feeds
from workbench.errors import ScheduleError
from workbench.integers import ceil_div, round_up
from workbench.intrinsics.registry import named
from workbench.ir.dtypes import HALVES
from workbench.ir.expr import Binary, Cast, Load, Unary, factors_of, vars_in, walk
from workbench.ir.index import Var
from workbench.ir.nodes import FAST_MATH, Block, Site
from workbench.ir.program import Program
from workbench.primitives.stages import dependents, sources
from workbench.report.display import format_bytes
from workbench.rules.auto.attention import (
    Attention,
    Fused,
    attentions,
    blocks_in,
    copy_operand,
    fuse_attention,
    is_matmul,
    query_axes,
    stays_inside,
)
from workbench.rules.auto.gpu.attention_scales import take_scale_out
from workbench.rules.auto.gpu.shared_memory import distribute_fetch, fetch_lanes
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_untouched, own_loops, reads, reduces_over
from workbench.rules.common.schedule_helpers import Handle, cache_operand, fused, names, reorder_levels
from workbench.rules.metaschedule.tensor_cores import (
    SIDE,
    WANTED_INTRINSIC,
    Instruction,
    instruction_for,
    load_fragments,
)
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target
from workbench.targets.devices import WARP
from workbench.targets.instructions import lacking

_FEWEST_QUERIES = 8
_DEEPEST = 256
_MOST_FRAGMENT_REGISTERS = 128  # the rest of a thread's 255 are for addresses, rows and operands in flight
_OTHER_REGISTERS = 80
_HALF_BYTES = 2
_SQUARE = Instruction("ldmatrix", SIDE, SIDE, SIDE)  # one load serves all the calls on a square, either way round
_BY_PARTS = Instruction("mma_tf32x2", 16, 8, 8)
_FEWEST_BLOCKS_PER_SM, _MOST_BLOCKS_PER_SM = 1.5, 4
_MOST_PADDING = 1.1


@dataclass(frozen=True, slots=True)
class Tiling:
    """Each of `warps` has `rows` queries. If it `holds_queries`, they stay in registers, and not in shared memory."""

    warps: int
    rows: int
    keys: int
    stages: int
    holds_queries: bool = False
    blocks_per_sm: int = 1

    @property
    def queries(self) -> int:
        return self.warps * self.rows

    def registers(self, depth: int, columns: int) -> int:
        """Those of a thread that hold fragments at once."""
        return self.rows * (columns + self.keys + (depth // 2 if self.holds_queries else 0)) // WARP

    def shared_bytes(self, depth: int, columns: int) -> int:
        return (self.stages * self.keys * (depth + columns) + self.queries * depth) * _HALF_BYTES


def tile_attention(program: Program, context: Context) -> Iterator[Proposal]:
    for attention in attentions(program):
        scores = _scores_matmul(program, attention)
        if scores is None or attention.queries < _FEWEST_QUERIES:
            continue
        if proposal := take_scale_out(scores, context.target):
            yield proposal
        if not all(each in HALVES for each in _factor_types(scores)):
            continue
        first = instruction_for(scores, context.target)
        second = first and _second_instruction(attention.product, scores, first, context.target)
        depth, columns = round_up(scores.reduce_axes[0].extent, SIDE), round_up(attention.columns, SIDE)
        if not first or not second or max(depth, columns) > _DEEPEST:
            continue
        needs_more = second != first or _reads_per_score(program, attention, scores)
        tiling = _choose_tiling(attention, depth, columns, needs_more, context)
        yield Proposal(
            f"Compute {attention.product.name} online on the tensor cores, in tiles of {tiling.queries} queries and "
            f"{tiling.keys} keys",
            f"The scores under {attention.peak.name} take {format_bytes(attention.score_bytes)} of global memory. "
            "With a running maximum, a tile of them goes from one matmul to the next in a warp's registers, and "
            "masked tiles are skipped.",
            partial(_tile, attention=attention, tiling=tiling, calls=(first, second), gpu=context.gpu),
        )


def _scores_matmul(program: Program, attention: Attention) -> Block | None:
    """The last matmul that leads to the maximum, if nothing has scheduled it."""
    before = sources(program, attention.peak.inputs)
    for site in reversed(program.sites):
        block = site.block
        if block.buffer in before and block.reducer == "sum" and len(block.reduce_axes) == 1:
            return block if is_untouched(site) else None
    return None


def _factor_types(block: Block) -> list[str]:
    """The types of a term's factors before they are widened."""
    return [factor.value.dtype if isinstance(factor, Cast) else factor.dtype for factor in factors_of(block.value)]


def _second_instruction(product: Block, scores: Block, first: Instruction, target: Target) -> Instruction | None:
    """For the product with the values. Weights that the program keeps in float32 keep their accuracy."""
    if product.annotations.get(WANTED_INTRINSIC) == "None" or product.buffer.dtype != "float32":
        return None
    types = _factor_types(product)
    if types == _factor_types(scores):
        return first
    if sum(each in HALVES for each in types) == 1 and not lacking(named(_BY_PARTS.name).forms[0], target):
        return _BY_PARTS
    return None


def _reads_per_score(program: Program, attention: Attention, scores: Block) -> bool:
    """Whether a mask or a bias comes from memory. Those loads start early, and hold registers."""
    between = sources(program, attention.peak.inputs) - sources(program, [scores.buffer])
    return any(buffer in program.inputs and buffer.size >= attention.keys for buffer in between)


def _usual_tiling(attention: Attention, depth: int, columns: int, needs_more: bool, gpu: Gpu) -> Tiling:
    """128 queries halve the fetches of 64. With 32 of them, a warp also uses each fragment of K and V twice."""
    tiling = Tiling(4, 2 * SIDE, min(64, round_up(attention.keys, SIDE)), 2 if gpu.has_async_copy else 1)
    blocks = attention.rows // attention.queries * ceil_div(attention.queries, tiling.queries)
    padded, half_padded = (round_up(attention.queries, tiling.queries // parts) for parts in (1, 2))
    if blocks < _FEWEST_BLOCKS_PER_SM * gpu.sms or padded > _MOST_PADDING * half_padded:
        tiling = replace(tiling, rows=SIDE)
    elif needs_more or tiling.registers(depth, columns) > _MOST_FRAGMENT_REGISTERS:
        tiling = replace(tiling, warps=8, rows=SIDE)

    # With two warps for each scheduler, one's matmuls can hide the other's exponentials.
    room = min(gpu.shared_per_block, gpu.shared_per_sm * tiling.warps // 8)
    is_too_large = tiling.shared_bytes(depth, columns) > room
    if is_too_large or tiling.registers(depth, columns) > _MOST_FRAGMENT_REGISTERS:
        tiling = replace(tiling, keys=min(tiling.keys, 2 * SIDE))
    while tiling.warps > 1 and replace(tiling, stages=1).shared_bytes(depth, columns) > gpu.shared_per_block:
        tiling = replace(tiling, warps=tiling.warps // 2)
    return tiling


def _choose_tiling(attention: Attention, depth: int, columns: int, needs_more: bool, context: Context) -> Tiling:
    gpu, name = context.gpu, attention.product.name
    usual = _usual_tiling(attention, depth, columns, needs_more, gpu)
    rows = context.choose(f"{name}.warp_rows", usual.rows, (SIDE, 2 * SIDE))
    warps = min(context.choose(f"{name}.warps", usual.warps, (2, 4, 8)), ceil_div(attention.queries, rows))
    keys = min(context.choose(f"{name}.key_tile", usual.keys, (32, 64, 128)), round_up(attention.keys, SIDE))
    stages = context.choose(f"{name}.key_stages", usual.stages, (1, 2, 3)) if keys < attention.keys else 1
    tiling = Tiling(warps, rows, keys, stages)
    if tiling.shared_bytes(depth, columns) > gpu.shared_per_block:
        tiling = replace(tiling, stages=1)
    holding = replace(tiling, holds_queries=True)
    if holding.registers(depth, columns) < _MOST_FRAGMENT_REGISTERS:
        tiling = holding

    registers = tiling.registers(depth, columns) + _OTHER_REGISTERS + (keys // 2 if needs_more else 0)
    by_registers = gpu.registers_per_sm // (registers * warps * WARP)
    by_memory = gpu.shared_per_sm // tiling.shared_bytes(depth, columns)
    return replace(tiling, blocks_per_sm=max(min(by_registers, by_memory, _MOST_BLOCKS_PER_SM), 1))


def _tile(sch: Schedule, attention: Attention, tiling: Tiling, calls: tuple[Instruction, ...], gpu: Gpu) -> None:
    """`calls` are for the scores, and for each product with values."""
    nest = fuse_attention(sch, attention, tiling.queries, tiling.keys)
    band = nest.outer[-1]
    axes = query_axes(sch, attention, band)
    sites = blocks_in(sch, band)
    matmuls = [site.block.name for site in blocks_in(sch, nest.tiles) if is_matmul(site)]
    after_peak = {buffer.name for buffer in dependents(sch.program, [attention.peak.buffer])}
    for site in sites:
        block = sch.step.block_named(site.block.name).block
        if block.buffer.scope == "global" and stays_inside(sch.program, block.buffer, band):
            sch.set_scope(block.name, 0, "local" if block.name in axes else "shared")
        if block.name in axes and block.buffer.name in after_peak and _has_slow_function(block):
            sch.annotate(block.name, FAST_MATH, True)

    layout = _Layout(sch, nest, tiling, gpu)
    for name in matmuls:
        layout.matmul(name, axes[name], calls[name in nest.sums])
    for site in sites:
        name = site.block.name
        if name not in axes:
            layout.share_among_threads(name)
        elif name not in matmuls:
            layout.rows_to_warps(name, axes[name])
    layout.finish()
    if tiling.stages > 1:
        sch.pipeline(nest.tiles, tiling.stages)
    grid = fused(sch, _longest_first(sch, nest, gpu))
    sch.bind(grid, "blockIdx.x")
    # Left to itself, the assembler may spill so that one more thread block fits.
    sch.annotate(grid, "min_blocks_per_sm", tiling.blocks_per_sm)


def _has_slow_function(block: Block) -> bool:
    return any(isinstance(node, Unary | Binary) and node.operator in ("exp", "/") for node in walk(block.value))


def _longest_first(sch: Schedule, nest: Fused, gpu: Gpu) -> list[Handle]:
    """The loops of the grid. Under a causal mask later queries see more keys, and should not be the last to start."""
    *heads, band = nest.outer
    (var,) = (loop.var for loop in blocks_in(sch, band)[0].loops if loop.name == band)
    sites = blocks_in(sch, nest.tiles)
    margins = [margin for site in sites if site.block.domain for fact in site.block.facts for margin in fact.margins()]
    margins = [margin for margin in margins if nest.tiles in names(margin.vars)]
    if {margin.coefficient(var) > 0 for margin in margins if var in margin.vars} != {True}:
        return list(nest.outer)
    sch.reverse(band)
    # A head's thread blocks must run together if that is the only way for them to find its keys in L2.
    read = {buffer for site in sites for buffer in site.block.inputs if buffer.scope == "global"}
    if sum(buffer.nbytes for buffer in read) > gpu.l2_bytes // 2:
        return list(nest.outer)
    sch.reorder(band, *heads)
    return [band, *heads]


class _Layout:
    """Gives the blocks of a fused nest to warps. Each step is checked against all earlier ones, so the marks wait."""

    def __init__(self, sch: Schedule, nest: Fused, tiling: Tiling, gpu: Gpu) -> None:
        self._sch, self._nest, self._tiling, self._gpu = sch, nest, tiling, gpu
        self._warp_loops: list[Handle] = []
        self._calls: list[tuple[Handle, Instruction]] = []
        self._loads: list[Handle] = []
        self._fetches: list[str] = []

    def _site(self, name: str) -> Site:
        return self._sch.step.block_named(name)

    def _loop_over(self, name: str, axis: Var) -> str:
        site = self._site(name)
        loops = [loop for loop in own_loops(site) if feeds(site.block, loop.var, (axis,))]
        if len(loops) != 1:
            raise ScheduleError(f"{name} has no one loop over {axis.name}.")
        return loops[0].name

    def rows_to_warps(self, name: str, query: Var) -> Handle:
        """Give the block an outermost loop over the warps, and return the one over a warp's rows."""
        others = names(own_loops(self._site(name)))
        queries = self._loop_over(name, query)
        warp, rows = self._sch.split(queries, [self._tiling.warps, self._tiling.rows])
        if others[0] != queries:
            self._sch.reorder(warp, rows, *others[: others.index(queries)])
        self._warp_loops.append(warp)
        return rows

    def matmul(self, name: str, query: Var, call: Instruction) -> None:
        sch = self._sch
        site = self._site(name)
        block = site.block
        terms = [loop for loop in own_loops(site) if reduces_over(block, loop)]
        across = [loop for loop in own_loops(site) if loop not in terms and not feeds(block, loop.var, (query,))]
        operands = sorted(dict.fromkeys(reads(block)), key=lambda load: query not in vars_in(load))
        if len(terms) != 1 or len(across) != 1 or len(operands) != 2 or query in vars_in(operands[1]):
            raise ScheduleError(f"{name} is no plain matmul.")
        left, right = operands

        rows = self.rows_to_warps(name, query)
        m, m_in_call = sch.split(rows, [None, call.m])
        n_pair, n, n_in_call = sch.split(across[0].name, [None, SIDE // call.n, call.n])
        k_pair, k, k_in_call = sch.split(terms[0].name, [None, SIDE // call.k, call.k])
        is_fragment = left.buffer.scope == "local"
        # The second matmul finishes some columns at a time, so that few of its sums are live beside the result.
        outer = [n_pair, k_pair] if is_fragment else [k_pair, n_pair]
        reorder_levels(sch, outer, [k, m, n], [m_in_call, n_in_call, k_in_call])
        for loop in (*outer, k, m, n):
            sch.unroll(loop)
        self._calls.append((m_in_call, call))

        self._stage(name, right, self._nest.tiles, outer[-1])
        if is_fragment:
            return
        band = self._nest.outer[-1]
        fragments = self._stage(name, left, band, band if self._tiling.holds_queries else k_pair)
        if self._tiling.holds_queries:
            dimension = next(at for at, index in enumerate(left.indices) if query in index.vars)
            self.rows_to_warps(fragments, self._site(fragments).block.spatial_axes[dimension])

    def _stage(self, reader: str, operand: Load, fetched_at: Handle, loaded_at: Handle) -> str:
        """Bring an operand through shared memory to fragments, and return the block that loads those."""
        sch = self._sch
        fetch = copy_operand(sch, reader, operand.buffer.name, "shared", fetched_at)
        fragments = cache_operand(sch, reader, self._site(fetch).block.buffer.name, "local").name
        sch.compute_at(fragments, loaded_at)
        self._fetches.append(fetch)
        self._loads.append(fragments)
        return str(fragments)

    def share_among_threads(self, name: str) -> None:
        """A block that all queries share, as the sum over the skipped keys is. Lanes go along its columns."""
        sch, site = self._sch, self._site(name)
        terms = [loop for loop in own_loops(site) if reduces_over(site.block, loop)]
        across = [loop for loop in own_loops(site) if loop not in terms]
        if not across:
            return
        run = 4 if across[-1].extent % (4 * WARP) == 0 else 2
        columns, lane, vector = sch.split(fused(sch, names(across)), [None, WARP, run])
        if terms:
            warp, steps = sch.split(terms[-1].name, [self._tiling.warps, None])
            reorder_levels(sch, [warp, lane], names(terms[:-1]), [steps, columns, vector])
            self._warp_loops.append(warp)
            sch.unroll(steps)
        sch.unroll(columns)
        sch.vectorize(vector)
        sch.bind(lane, "threadIdx.x")

    def finish(self) -> None:
        sch = self._sch
        for fetch in self._fetches:
            site = self._site(fetch)
            loops = own_loops(site)
            lanes = fetch_lanes(sch.program, site, loops[-1].extent, self._gpu)
            distribute_fetch(sch, loops, [("threadIdx.y", self._tiling.warps), ("threadIdx.x", WARP)], lanes)
            sch.swizzle(fetch)
        for loop in self._warp_loops:
            sch.bind(loop, "threadIdx.y")
        for loop, call in self._calls:
            sch.tensorize(loop, call.name)
        for fragments in self._loads:
            load_fragments(sch, fragments, _SQUARE, is_k_major=True)
