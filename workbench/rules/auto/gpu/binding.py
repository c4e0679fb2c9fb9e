"""Giving each element its own thread, for whatever no other rule has put on the GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile
from math import prod

from workbench.analysis.dependences import race, sweeps
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.program import BLOCK_TAGS, HARDWARE_TAGS, THREAD_TAGS, Loop, Node, Program, Site, loops_of
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.kept import kept_now
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_contiguous_in, is_unscheduled, leading_spatial, names, only_moves
from workbench.rules.common.schedule_helpers import (
    THREADS,
    arrange,
    fused,
    if_legal,
    lanes_that_align,
    split_off,
    spread,
)
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target


def _unbound(program: Program, node: Node) -> Iterator[Loop]:
    """The outermost loop of each launch that has no bound loop."""
    if not isinstance(node, Loop) or node.kind in HARDWARE_TAGS:
        return
    kinds = {loop.kind for loop in loops_of((node,))}
    if not kinds.isdisjoint(BLOCK_TAGS) or (kinds.isdisjoint(THREAD_TAGS) and sweeps(program, node)):
        for inner in node.body:
            yield from _unbound(program, inner)
    elif kinds.isdisjoint(THREAD_TAGS) and any(loop.extent > 1 for loop in loops_of((node,))):
        yield node


def _awaits_a_place(nest: Loop) -> bool:
    """Whether it only copies to or from a user's on-chip buffer, and so belongs in the launch that uses that."""
    block, caches = nest.sites[-1].block, kept_now().caches
    on_chip = [buffer for buffer in (block.buffer, *block.inputs) if buffer.scope != "global"]
    return len(nest.sites) == 1 and only_moves(block) and any(buffer.name in caches for buffer in on_chip)


def _proposals(program: Program, gpu: Gpu) -> Iterator[tuple[Site, Proposal]]:
    nests = [loop for node in program.body for loop in _unbound(program, node)]
    for loop in sorted(nests, key=_awaits_a_place):
        site = program.site_of[loop.sites[-1].block.key]
        name, main = site.block.name, main_block_name(loop)
        yield (
            site,
            Proposal(
                f"Bind {main} to thread blocks and threads",
                f"{main} is not on the GPU yet: none of its loops is bound. With neighbouring threads on neighbouring "
                "elements, a warp's accesses fall together.",
                partial(_bind, name=name, top=loop.name, gpu=gpu),
            ),
        )


def bind_reductions(program: Program, target: Target) -> Iterator[Proposal]:
    """These go first, since their consumers may yet be fused into them."""
    return (proposal for site, proposal in _proposals(program, target.gpu) if site.block.reducer)


def bind_the_rest(program: Program, target: Target) -> Iterator[Proposal]:
    yield from (proposal for _, proposal in _proposals(program, target.gpu))
    for node in program.body:
        kinds = {loop.kind for loop in loops_of((node,))}
        if isinstance(node, Loop) and kinds.isdisjoint(BLOCK_TAGS) != kinds.isdisjoint(THREAD_TAGS):
            yield from _other_half(
                program, node, "blockIdx.x" if kinds.isdisjoint(BLOCK_TAGS) else "threadIdx.x", target.gpu
            )


def _other_half(program: Program, node: Loop, tag: str, gpu: Gpu) -> Iterator[Proposal]:
    """A launch that has thread blocks but no threads, or the reverse."""
    site = program.site_of[node.sites[-1].block.key]
    last = max((depth for depth, loop in enumerate(site.loops) if loop.kind in HARDWARE_TAGS), default=-1)
    loops = leading_spatial(site.loops[last + 1 :] if tag in THREAD_TAGS else site.loops)
    if (extent := prod(loop.extent for loop in loops)) > 1:
        most = min(THREADS, gpu.threads_per_block)
        idle = "one thread in each thread block" if tag in THREAD_TAGS else f"one of the {gpu.sms} multiprocessors"
        yield Proposal(
            f"Bind {', '.join(names(loops))} to {tag}",
            f"{main_block_name(node)} uses only {idle}, though {extent:,} more iterations could run at the same time.",
            partial(
                _bind_half,
                loops=names(loops),
                tag=tag,
                part=most if tag in THREAD_TAGS and extent > most else None,
            ),
        )


def _bind_half(sch: Schedule, loops: list[str], tag: str, part: int | None) -> None:
    loop = fused(sch, loops)
    sch.bind(sch.split(loop, factors=[None, part])[1] if part else loop, tag)


def _threads(name: str, elements: int, gpu: Gpu) -> int:
    """Smaller thread blocks where large ones would leave multiprocessors idle."""
    threads = min(THREADS, gpu.threads_per_block)
    while threads > 2 * gpu.warp and elements < threads * gpu.sms:
        threads //= 2
    return choose(
        f"{name}.threads", min(threads, elements), powers_of_two(gpu.warp, min(gpu.threads_per_block, elements))
    )


def _independent(program: Program, path: Sequence[Loop]) -> list[Loop]:
    """The outer loops of `path` that can be fused and then run side by side."""
    loops = leading_spatial(path)
    while loops and race(program.path_to[loops[-1].var]):
        loops.pop()
    return [] if any(race(program.path_to[loop.var]) for loop in loops) else loops


def _past_terms(path: Sequence[Loop]) -> list[Loop]:
    return list(dropwhile(lambda loop: not is_spatial(loop) or loop.kind == "unrolled", path))


def _bind_as_arranged(sch: Schedule, path: Sequence[Loop], gpu: Gpu) -> bool:
    """A user's tiles go to thread blocks, and the level inside them to threads. Returns whether there was such a level.

    for i0, j0: for k0: for i1, j1: ...   ->   blockIdx.x over i0, j0: for k0: threadIdx.x over i1, j1: ...
    """
    start, rest = sch.step, _past_terms(path)
    if any(len(loop.body) > 1 for loop in path[: len(path) - len(rest)]):
        return False  # each statement of such a loop would become a launch of its own
    outer = _independent(sch.program, rest)
    inner = _independent(sch.program, _past_terms(rest[len(outer) :])) if outer else []
    most = gpu.threads_per_block
    with if_legal(sch):
        if inner:
            sch.bind(fused(sch, names(outer)), "blockIdx.x")
            too_many = prod(loop.extent for loop in inner) > most
            _bind_half(sch, names(inner), "threadIdx.x", part=min(THREADS, most) if too_many else None)
        elif outer and outer[0] is not path[0]:  # the terms were put outermost, so each is a launch
            spread(sch, names(outer), min(THREADS, most, prod(loop.extent for loop in outer)))
    return sch.step is not start


def _bind(sch: Schedule, name: str, top: str, gpu: Gpu) -> None:
    site = sch.step.block_named(name)
    start = names(site.loops).index(top)
    if is_unscheduled(site) and (spatial := [loop for loop in site.loops if is_spatial(loop)]) != list(
        site.loops[: len(spatial)]
    ):
        with if_legal(sch):
            arrange(sch, names(spatial), names(loop for loop in site.loops if loop not in spatial))
        site = sch.step.block_named(name)
    first = site.loops[start]
    if first.kind == "parallel":  # marked for a CPU's cores, so known to be independent
        sch.bind(first.name, "blockIdx.x")
        return
    loops = _independent(sch.program, site.loops[start:])
    if kept_now().has_loops_of(site) and _bind_as_arranged(sch, site.loops[start:], gpu):
        return
    if not loops:
        sch.bind(sch.add_unit_loop(site.loops[start].name), "blockIdx.x")
        return
    elements = prod(loop.extent for loop in loops)
    lanes = 1
    if len(loops) == len(site.loops) and is_unscheduled(site) and is_contiguous_in(site, loops[-1].var):
        widest = lanes_that_align(site, loops[-1].extent, gpu.vector_bytes)
        plentiful = elements >= 4 * THREADS * gpu.sms
        lanes = choose(f"{name}.vector", widest if plentiful else 1, powers_of_two(1, widest))
    blocks, threads, vector = split_off(sch, fused(sch, names(loops)), [_threads(name, elements // lanes, gpu), lanes])
    sch.bind(blocks, "blockIdx.x")
    if threads is not None:
        sch.bind(threads, "threadIdx.x")
    if vector is not None:
        sch.vectorize(vector)
