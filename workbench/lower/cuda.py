"""The passes that turn one loop nest into a CUDA or OpenCL kernel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod

from workbench.analysis.nests import main_block_name
from workbench.analysis.regions import box
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var, row_major
from workbench.ir.program import HARDWARE_TAGS, THREAD_TAGS, Node, loops_of
from workbench.lower.function import Function, launch_shape, work_of
from workbench.lower.passes.allreduce import combine_across_threads
from workbench.lower.passes.barriers import place_barriers
from workbench.lower.passes.calls import address_operands, call_intrinsics, matches_for
from workbench.lower.passes.compaction import compact, flatten
from workbench.lower.passes.fragments import share_out_fragments
from workbench.lower.passes.guards import drop_harmless_guards, hoist_guards, split_interior
from workbench.lower.passes.indices import name_indices, needs_64_bits
from workbench.lower.passes.interleave import interleave, mark_interleaved
from workbench.lower.passes.overlap import fetch_among_products
from workbench.lower.passes.pipelining import drop_idle_waits, pipeline, unordered_blocks
from workbench.lower.passes.scalarize import integer_annotation, scalarize
from workbench.lower.passes.swizzles import row_pitches, swizzle
from workbench.lower.passes.tables import fold_tables
from workbench.lower.passes.threads import distribute, hardware_indices
from workbench.lower.passes.vectors import vectorize_for_gpu
from workbench.lower.passes.warps import spread_over_lanes, warp_width
from workbench.lower.statements import For, loops, owned, rescope, scope, stores, walk
from workbench.lower.verify import verify_memory, verify_shape, verify_sharing, verify_unrolling
from workbench.targets import Gpu, Target

_LARGEST_PROMOTED = 4096


def lower_for_gpu(
    node: Node,
    owns: tuple[Buffer, ...],
    counters: tuple[Var, ...],
    arrays: Mapping[Buffer, Buffer],
    target: Target,
    fold: bool,
) -> Function:
    """`owns` are the buffers, beside those of its loops, that live only as long as the launch."""
    name, gpu = main_block_name(node), target.gpu
    matches, fragments = matches_for(node, target)
    hardware = hardware_indices(node, max((match.form.lanes for match in matches.values()), default=1))
    verify_shape(name, *launch_shape(hardware), gpu)

    root = call_intrinsics(scope(scalarize((node,), pipelines=True), owns), matches)
    root, lanes_own = share_out_fragments(root, fragments, hardware, name)
    root = _choose_memory(root, counters, hardware)
    root = combine_across_threads(root, hardware, gpu.warp)
    lanes = warp_width(root, hardware, gpu, name)
    root, distribution = distribute(root, hardware)
    for store in (store for store in distribution.spread if store.target.buffer in lanes_own):
        distribution.spread[store].discard(hardware["threadIdx.x"])
    verify_sharing(root, distribution, counters, name)
    blocks, threads = distribution.blocks, distribution.threads

    root = drop_harmless_guards(mark_interleaved(root))
    verify_unrolling(root, name)  # before any of it is written out
    root = fold_tables(root) if fold else root
    root = interleave(compact(root, partial(distribution.sharing, counters=counters)), unroll=True)
    verify_unrolling(root, name)
    work = work_of(root) * prod(var.extent for var in hardware.values())
    root = fetch_among_products(place_barriers(pipeline(root), (*counters, *blocks), threads))
    extents = [var.extent for var in blocks]
    own_slice = row_major((var.index for var in blocks), extents), prod(extents)
    pitches = row_pitches(root)
    root = flatten(root, arrays, {buffer: own_slice for buffer in owned(root) if buffer.scope == "scratch"})
    root = address_operands(root, target, arrays.values())
    root = spread_over_lanes(root, hardware) if lanes else root
    root = split_interior(root, frozenset(threads))
    unordered = unordered_blocks(root) if gpu.has_async_copy else set()
    root = drop_idle_waits(vectorize_for_gpu(root, gpu.vector_bytes, unordered))
    root = hoist_guards(swizzle(root, pitches))

    min_blocks = _min_blocks_per_sm(node, prod(var.extent for var in threads), gpu)
    function = Function(name, name_indices(root), needs_64_bits(root), work, counters, hardware, min_blocks, lanes)
    shared, local = function.buffers("shared"), function.buffers("local")
    verify_memory(name, shared, function.shared_offsets[1], gpu.shared_per_block, "shared memory", gpu)
    verify_memory(name, local, sum(b.nbytes for b in local), gpu.local_per_thread, "local memory in each thread", gpu)
    return function


def _min_blocks_per_sm(node: Node, threads: int, gpu: Gpu) -> int | None:
    """The annotation, within what an SM can hold: the assembler ignores a larger number."""
    wanted = max((integer_annotation(loop, "min_blocks_per_sm") for loop in loops_of((node,))), default=0)
    fitting = gpu.threads_per_sm // (threads + -threads % gpu.warp)
    return max(min(wanted, fitting, gpu.blocks_per_sm), 0) or None


def _choose_memory(root: For, counters: tuple[Var, ...], hardware: Mapping[str, Var]) -> For:
    """A global buffer that a loop of the launch owns goes to registers if one thread has a small one to itself.

    Otherwise it is "scratch": like shared memory, but a slice of a global array.
    """
    scopes = {}
    for home, path in ((statement, path) for statement, path in walk((root,)) if isinstance(statement, For)):
        around = {loop.kind for loop in (*path, home)}
        # A cooperative fetch inside the home does not share out the buffers that it never touches.
        spread = (store for loop in loops(*home.body) if loop.kind in HARDWARE_TAGS for store in stores(loop))
        shared_out = {load.buffer for store in spread for load, _, _ in store.touches}
        fixed = frozenset((*counters, *(loop.var for loop in (*path, home))))
        for buffer in (buffer for buffer in home.owns if buffer.scope == "global"):
            uses = [access for store in stores(home) for access in store.accesses(()) if access.buffer is buffer]
            small = not uses or prod(span.extent for span in box(uses, fixed)) <= _LARGEST_PROMOTED
            alone = around.issuperset(hardware.keys() & THREAD_TAGS) and buffer not in shared_out
            scopes[buffer] = "local" if alone and small else "scratch"
    return rescope(root, scopes)
