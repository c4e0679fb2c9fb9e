"""Giving each element its own thread, for whatever no other rule has put on the GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile

from workbench.analysis.dependences import race, sweeps
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.nodes import BLOCK_TAGS, HARDWARE_TAGS, THREAD_TAGS, Loop, Node, Site, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_contiguous_in, is_unscheduled, iterations, only_moves_data
from workbench.rules.common.schedule_helpers import (
    THREADS,
    aligned_lanes,
    bind_to_grid,
    fused,
    if_legal,
    names,
    reorder_levels,
    split_off,
)
from workbench.schedule import Schedule


def bind_reductions(program: Program, context: Context) -> Iterator[Proposal]:
    """These go first, since their consumers may yet be fused into them."""
    for nest in _unbound_nests(program, context):
        if nest.sites[-1].block.reducer:
            yield _binding(nest, context)


def bind_unbound_loops(program: Program, context: Context) -> Iterator[Proposal]:
    """Launches with no bound loop, then those that have thread blocks but no threads, or the reverse."""
    for nest in _unbound_nests(program, context):
        yield _binding(nest, context)
    for node in program.body:
        if not isinstance(node, Loop):
            continue
        has_blocks, has_threads = _has_blocks_and_threads(node)
        if has_blocks and not has_threads:
            yield from _add_threads(node, context)
        elif has_threads and not has_blocks:
            yield from _add_thread_blocks(node, context)


def _has_blocks_and_threads(nest: Loop) -> tuple[bool, bool]:
    kinds = {loop.kind for loop in loops_of((nest,))}
    return not kinds.isdisjoint(BLOCK_TAGS), not kinds.isdisjoint(THREAD_TAGS)


def _unbound_within(program: Program, node: Node) -> Iterator[Loop]:
    """The outermost loop of each launch that has no bound loop."""
    if not isinstance(node, Loop) or node.kind in HARDWARE_TAGS:
        return
    has_blocks, has_threads = _has_blocks_and_threads(node)
    runs_on_the_host = has_blocks or (not has_threads and sweeps(program, node))
    if runs_on_the_host:
        for inner in node.body:
            yield from _unbound_within(program, inner)
    elif not has_threads and any(loop.extent > 1 for loop in loops_of((node,))):
        yield node


def _unbound_nests(program: Program, context: Context) -> list[Loop]:
    """A copy to or from a user's on-chip buffer comes last, since it belongs in the launch that uses that."""

    def awaits_a_place(nest: Loop) -> bool:
        block = nest.sites[-1].block
        if len(nest.sites) > 1 or not only_moves_data(block):
            return False
        on_chip = [buffer for buffer in (block.buffer, *block.inputs) if buffer.scope != "global"]
        return any(buffer.name in context.decisions.caches for buffer in on_chip)

    nests: list[Loop] = []
    for node in program.body:
        # Lowering drops or binds what fills constant memory.
        if any(block.buffer.scope != "constant" for block in blocks_of(node)):
            nests += _unbound_within(program, node)
    return sorted(nests, key=awaits_a_place)


def _binding(nest: Loop, context: Context) -> Proposal:
    main = main_block_name(nest)
    return Proposal(
        f"Bind {main} to thread blocks and threads",
        f"{main} is not on the GPU yet: none of its loops is bound. With neighbouring threads on neighbouring "
        "elements, a warp's accesses are coalesced.",
        partial(_bind, name=nest.sites[-1].block.name, top=nest.name, context=context),
    )


def _add_threads(nest: Loop, context: Context) -> Iterator[Proposal]:
    path = nest.sites[-1].loops
    bound_depths = [depth for depth, loop in enumerate(path) if loop.kind in HARDWARE_TAGS]
    inside = path[bound_depths[-1] + 1 :] if bound_depths else path
    loops = context.decisions.fusable_outer_loops(inside)
    if iterations(loops) > 1:
        most = min(THREADS, context.gpu.threads_per_block)
        extent = most if iterations(loops) > most else None
        yield _completion(nest, loops, "threadIdx.x", extent, "one thread in each thread block")


def _add_thread_blocks(nest: Loop, context: Context) -> Iterator[Proposal]:
    loops = context.decisions.fusable_outer_loops(nest.sites[-1].loops)
    if iterations(loops) > 1:
        yield _completion(nest, loops, "blockIdx.x", None, f"one of the {context.gpu.sms} multiprocessors")


def _completion(nest: Loop, loops: list[Loop], tag: str, extent: int | None, in_use: str) -> Proposal:
    return Proposal(
        f"Bind {', '.join(names(loops))} to {tag}",
        f"{main_block_name(nest)} uses only {in_use}, though {iterations(loops):,} more iterations could run at the "
        "same time.",
        partial(_fuse_and_bind, loops=names(loops), tag=tag, extent=extent),
    )


def _fuse_and_bind(sch: Schedule, loops: list[str], tag: str, extent: int | None) -> None:
    """With `extent`, only that many iterations are bound, inside a serial loop over the rest."""
    loop = fused(sch, loops)
    if extent:
        _, loop = sch.split(loop, factors=[None, extent])
    sch.bind(loop, tag)


def _independent_outer_loops(program: Program, path: Sequence[Loop], context: Context) -> list[Loop]:
    """The outer loops of `path` that can be fused and then run side by side."""
    loops = context.decisions.fusable_outer_loops(path)
    while loops and race(program.path_to[loops[-1].var]):
        loops.pop()
    if any(race(program.path_to[loop.var]) for loop in loops):
        return []
    return loops


def _past_reduction_loops(path: Sequence[Loop]) -> list[Loop]:
    return list(dropwhile(lambda loop: not is_spatial(loop) or loop.kind == "unrolled", path))


def _bind_users_tiles(sch: Schedule, path: Sequence[Loop], context: Context) -> bool:
    """A user's tiles go to thread blocks, and the level inside them to threads. Returns whether there was such a level.

    for i0, j0: for k0: for i1, j1: ...   ->   blockIdx.x over i0, j0: for k0: threadIdx.x over i1, j1: ...
    """
    rest = _past_reduction_loops(path)
    skipped = path[: len(path) - len(rest)]
    if any(len(loop.body) > 1 for loop in skipped):
        return False  # each statement of such a loop would become a launch of its own
    outer = _independent_outer_loops(sch.program, rest, context)
    if not outer:
        return False
    inner = _independent_outer_loops(sch.program, _past_reduction_loops(rest[len(outer) :]), context)
    most_threads = context.gpu.threads_per_block
    usual_threads = min(THREADS, most_threads)
    start = sch.step
    with if_legal(sch):
        if inner:
            sch.bind(fused(sch, names(outer)), "blockIdx.x")
            extent = usual_threads if iterations(inner) > most_threads else None
            _fuse_and_bind(sch, names(inner), "threadIdx.x", extent)
        elif skipped:  # the reduction axis was put outermost, so each of its iterations is a launch
            bind_to_grid(sch, names(outer), min(usual_threads, iterations(outer)))
    return sch.step is not start


def _move_spatial_loops_outermost(sch: Schedule, site: Site) -> None:
    spatial = [loop for loop in site.loops if is_spatial(loop)]
    reduction = [loop for loop in site.loops if loop not in spatial]
    if (*spatial, *reduction) != site.loops:
        with if_legal(sch):
            reorder_levels(sch, names(spatial), names(reduction))


def _choose_lanes(site: Site, loops: list[Loop], context: Context) -> int:
    """A thread takes a whole vector of an elementwise stage, if that leaves threads enough."""
    if len(loops) < len(site.loops) or not is_unscheduled(site) or not is_contiguous_in(site, loops[-1].var):
        return 1
    widest = aligned_lanes(site, loops[-1].extent, context.gpu.vector_bytes)
    usual = widest if iterations(loops) >= 4 * THREADS * context.gpu.sms else 1
    return context.choose(f"{site.block.name}.vector", usual, powers_of_two(1, widest))


def choose_threads(name: str, elements: int, context: Context) -> int:
    """Smaller thread blocks where large ones would leave multiprocessors idle."""
    gpu = context.gpu
    threads = min(THREADS, gpu.threads_per_block)
    while threads > 2 * gpu.warp and elements < threads * gpu.sms:
        threads //= 2
    options = powers_of_two(gpu.warp, min(gpu.threads_per_block, elements))
    return context.choose(f"{name}.threads", min(threads, elements), options)


def _bind(sch: Schedule, name: str, top: str, context: Context) -> None:
    """Bind the loops around the block `name`, from `top` inwards."""
    site = sch.step.block_named(name)
    depth = names(site.loops).index(top)
    if is_unscheduled(site):
        _move_spatial_loops_outermost(sch, site)
        site = sch.step.block_named(name)
    path = site.loops[depth:]
    if path[0].kind == "parallel":  # marked for a CPU's cores, so known to be independent
        sch.bind(path[0].name, "blockIdx.x")
        return
    if context.decisions.has_loops_of(site) and _bind_users_tiles(sch, path, context):
        return
    loops = _independent_outer_loops(sch.program, path, context)
    if not loops:
        sch.bind(sch.add_unit_loop(path[0].name), "blockIdx.x")
        return

    lanes = _choose_lanes(site, loops, context)
    elements = iterations(loops)
    whole = fused(sch, names(loops))
    threads = choose_threads(name, elements // lanes, context)
    block_loop, thread_loop, vector = split_off(sch, whole, [threads, lanes])
    sch.bind(block_loop, "blockIdx.x")
    if thread_loop is not None:
        sch.bind(thread_loop, "threadIdx.x")
    if vector is not None:
        sch.vectorize(vector)
