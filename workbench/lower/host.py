"""Cuts a program into launches, and decides which of its buffers are arrays that outlive them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

from workbench.analysis.dependences import overlap
from workbench.analysis.layouts import whole_layout
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import first_reduction_loop, is_spatial
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Lookup, walk
from workbench.ir.index import Var
from workbench.ir.program import BLOCK_TAGS, HARDWARE_TAGS, BlockKey, Loop, Node, Program, blocks_of, loops_of
from workbench.lower.cpu import lower_for_cpu
from workbench.lower.cuda import lower_for_gpu
from workbench.lower.function import Function
from workbench.lower.passes.allocation_scopes import settle
from workbench.lower.passes.allreduce import reduces_across_threads
from workbench.lower.passes.reduction_inits import split_starts
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class HostLoop:
    var: Var
    body: Steps


Steps = tuple[Function | HostLoop, ...]


def functions_in(steps: Steps) -> Iterator[Function]:
    for step in steps:
        yield from functions_in(step.body) if isinstance(step, HostLoop) else (step,)


@dataclass(frozen=True, slots=True)
class Lowered:
    """`arrays` gives the flat array of each of the program's buffers that passes between launches or to the caller."""

    steps: Steps
    arrays: Mapping[Buffer, Buffer]


def lower(program: Program, target: Target, fold: bool = True) -> Lowered:
    """Without `fold`, tables stay tables: the code is slower, but whether it fits the target is known far sooner."""
    nests: dict[Buffer, list[Node]] = {buffer: [] for buffer in program.buffers}
    for node in program.body:
        for buffer in _buffers_of(node):
            nests[buffer].append(node)
    outside = {buffer: users for buffer, users in nests.items() if len(users) != 1 or program.is_argument(buffer)}
    if target.is_gpu:
        for node, _ in _launches(program.body):
            _require_bound(node)
        for buffer in (buffer for buffer in outside if buffer.scope != "global"):
            _require_one_launch(program, buffer, nests[buffer], ())

    arrays = _arrays(list(outside))
    parts = []
    for node in program.body:
        shared = tuple(buffer for buffer in _buffers_of(node) if buffer in outside)
        has_tables = any(isinstance(expr, Lookup) for block in blocks_of(node) for expr in walk(block.value))
        parts.append(_lower_nest(node, shared, target, fold and has_tables))
        arrays |= parts[-1].arrays
    return Lowered(tuple(step for part in parts for step in part.steps), arrays)


def _buffers_of(node: Node) -> list[Buffer]:
    return list(dict.fromkeys(buffer for block in blocks_of(node) for buffer in (block.buffer, *block.inputs)))


@lru_cache(64)
def _lower_nest(node: Node, outside: tuple[Buffer, ...], target: Target, fold: bool) -> Lowered:
    """One top-level nest, which shares the buffers `outside`. A step seldom changes more than one, hence the cache."""
    program = Program(outside, (), (node,))
    if target.is_gpu:
        return _lower_for_gpu(program, target, fold)
    settled = settle(program, gpu=False)
    arrays = _arrays([buffer for buffer in program.buffers if not settled.owner_path(buffer)])
    body = split_starts(settled).body
    return Lowered(
        (lower_for_cpu(body[0] if len(body) == 1 else Loop(Var("once", 1), body), arrays, target, fold),), arrays
    )


_flat_arrays: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()


def _arrays(buffers: list[Buffer]) -> dict[Buffer, Buffer]:
    """A buffer always gets the same array, so that nests lowered at different times fit together."""
    return {b: _flat_arrays.setdefault(b, Buffer(b.name, (whole_layout(b)[1],), b.dtype)) for b in buffers}


def _on_host(node: Node) -> bool:
    """Only the end of a launch orders thread blocks, so a serial loop around blockIdx loops runs on the host."""
    inner = loops_of(node.body) if isinstance(node, Loop) and node.kind not in HARDWARE_TAGS else ()
    return any(loop.kind in BLOCK_TAGS for loop in inner)


def _launches(body: tuple[Node, ...], path: tuple[Loop, ...] = ()) -> Iterator[tuple[Node, tuple[Loop, ...]]]:
    """The nest of each launch, and the host loops around it."""
    for node in body:
        if isinstance(node, Loop) and _on_host(node):
            yield from _launches(node.body, (*path, node))
        else:
            yield node, path


def _require_bound(node: Node) -> None:
    loops = list(loops_of((node,)))
    if not any(loop.kind in HARDWARE_TAGS for loop in loops) and any(loop.extent > 1 for loop in loops):
        first = min((loop for loop in loops if loop.extent > 1), key=lambda loop: not is_spatial(loop))
        advice = (
            f"Split a spatial loop such as {first.name}, and bind the parts to blockIdx.x and threadIdx.x"
            if is_spatial(first)
            else f"Split {first.name} and bind the inner part to threadIdx.x, which shares out the reduction"
        )
        raise BuildError(
            f"{main_block_name(node)} is not on the GPU yet: none of its loops is bound. {advice}; or place the block "
            "inside a bound loop, or inline it."
        )


def _lower_for_gpu(program: Program, target: Target, fold: bool) -> Lowered:
    host_depth: dict[BlockKey, int] = {}
    for node, path in _launches(program.body):
        host_depth |= {block.key: len(path) for block in blocks_of(node)}
    # The total of a reduction that one launch shares out over its threads is stored outright, and needs no start.
    outright = {
        site.block.key
        for site in program.sites
        if reduces_across_threads(site) and first_reduction_loop(site) >= host_depth[site.block.key]
    }
    program = split_starts(settle(program, gpu=True), keep=outright)
    launches = dict(_launches(program.body))
    launch_of = {block.key: node for node in launches for block in blocks_of(node)}

    in_arrays = []
    owns: dict[Node, tuple[Buffer, ...]] = dict.fromkeys(launches, ())
    for buffer in program.buffers:
        users = list(dict.fromkeys(launch_of[site.block.key] for site in program.users(buffer)))
        if users and len(program.owner_path(buffer)) > len(launches[users[0]]) and len(users) == 1:
            continue
        if buffer.scope == "global":
            in_arrays.append(buffer)
        else:
            _require_one_launch(program, buffer, users, launches[users[0]])
            owns[users[0]] += (buffer,)
    arrays = _arrays(in_arrays)

    def steps(body: tuple[Node, ...], counters: tuple[Var, ...]) -> Iterator[Function | HostLoop]:
        for node in body:
            if node in launches:
                yield lower_for_gpu(node, owns[node], counters, arrays, target, fold)
            elif isinstance(node, Loop) and node.extent == 1:
                yield from steps(node.body, counters)
            elif isinstance(node, Loop):
                yield HostLoop(node.var, tuple(steps(node.body, (*counters, node.var))))

    return Lowered(tuple(steps(program.body, ())), arrays)


def _require_one_launch(program: Program, buffer: Buffer, users: list[Node], host_loops: tuple[Loop, ...]) -> None:
    lead = f"{buffer.name} is in {buffer.scope} memory, which does not outlive a launch, but"
    if len(users) > 1:
        raise BuildError(
            f"{lead} it passes between the launches {' and '.join(map(main_block_name, users[:2]))}. Place its "
            "producer and its consumer in one loop nest with compute_at or reverse_compute_at."
        )
    if conflict := overlap(program, buffer, host_loops, len(program.owner_path(buffer))):
        raise BuildError(
            f"{lead} it passes between iterations of a loop outside the blockIdx loops. {conflict} "
            "Move the blockIdx loops outermost."
        )
