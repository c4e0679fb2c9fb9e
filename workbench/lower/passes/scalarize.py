"""Cuts a nest into launches, turns blocks into stores in terms of their loops, and drops the loops that do nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

from workbench.analysis.fetches import pipeline_of
from workbench.analysis.nests import main_block_name
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, substitute
from workbench.ir.index import Var
from workbench.ir.nodes import HARDWARE_TAGS, Block, Loop, Node, blocks_of
from workbench.lower.declare import program_pass
from workbench.lower.function import Function
from workbench.lower.host import HostLoop
from workbench.lower.launches import allocated_outside, flat_arrays, gpu_launches, integer_annotation
from workbench.lower.properties import explicit_inits, guards_on_stores, launches
from workbench.lower.state import State
from workbench.lower.statements import ARRAY_SCOPES, Ahead, Body, For, Statement, Store, scope, simplified


@program_pass(requires=[explicit_inits], provides=[launches, guards_on_stores])
def scalarize(state: State) -> State:
    """Cuts the nest into launches and host loops, and turns blocks into guarded stores."""
    return _gpu_steps(state) if state.target.is_gpu else _cpu_steps(state)


def _cpu_steps(state: State) -> State:
    """On a CPU, the whole nest is one function, with any init that stands before it."""
    program = state.program
    nest = program.body[0] if len(program.body) == 1 else Loop(Var("once", 1), program.body)
    outside = [buffer for buffer in program.buffers if not program.allocation_path(buffer)]
    rings = tuple(buffer for buffer in outside if buffer.rolling and not program.is_argument(buffer))
    root = scope(_statements((nest,), pipelines=False), rings)
    arrays = flat_arrays(buffer for buffer in outside if buffer not in rings)
    return replace(state, steps=(Function(main_block_name(nest), nest, root),), arrays=arrays)


def _gpu_steps(state: State) -> State:
    nests = gpu_launches(state.program.body)
    in_arrays = []
    on_chip: dict[Node, tuple[Buffer, ...]] = dict.fromkeys(nests, ())
    for buffer, users in allocated_outside(state.program, nests).items():
        if buffer.scope in ARRAY_SCOPES:
            in_arrays.append(buffer)
        else:
            on_chip[users[0]] += (buffer,)  # `check_launch_lifetimes` has seen that there is no other

    def steps(body: tuple[Node, ...], counters: tuple[Var, ...]) -> Iterator[Function | HostLoop]:
        for node in body:
            if node in nests:
                root = scope(_statements((node,), pipelines=True), on_chip[node])
                yield Function(main_block_name(node), node, root, counters)
            elif isinstance(node, Loop) and node.extent == 1:
                yield from steps(node.body, counters)
            elif isinstance(node, Loop):
                inside = steps(node.body, (*counters, node.var))
                yield HostLoop(node.var, tuple(inside))

    return replace(state, steps=tuple(steps(state.program.body, ())), arrays=flat_arrays(in_arrays))


def _statements(
    body: tuple[Node, ...], pipelines: bool, unroll_within: int = 0, ahead: Mapping[Block, Ahead] = {}
) -> Body:
    """`unroll_within` is the limit of `pragma_auto_unroll_max_step`, and `ahead` the pipeline of each fetch."""
    statements: list[Statement] = []
    for node in body:
        if isinstance(node, Block):
            statements += _store_of(node, ahead.get(node))
            continue
        limit = integer_annotation(node, "pragma_auto_unroll_max_step") or unroll_within
        early = _running_ahead(node) if pipelines else {}
        inner = _statements(node.body, pipelines, limit, {**ahead, **early})

        kind = node.kind
        if kind == "serial" and limit and _statements_run(node) <= limit:
            kind = "unrolled"
        if node.extent > 1 or kind in HARDWARE_TAGS:
            stages = node.stages if early else 1
            statements.append(For(node.var, inner, kind, node.allocates, stages, origin=node.var))
        elif node.allocates:
            statements.append(For(node.var, inner, allocates=node.allocates))
        else:
            statements += inner
    return tuple(statements)


def _store_of(block: Block, ahead: Ahead | None) -> tuple[Store, ...]:
    target = Load(block.buffer, tuple(index.substitute(block.bindings) for index in block.target.indices))
    value = substitute(block.stored_value, block.bindings)
    return simplified(Store(target, value, block, block.conditions, ahead))


def _running_ahead(loop: Loop) -> dict[Block, Ahead]:
    """The blocks that the loop's pipeline runs early."""
    early: dict[Block, Ahead] = {}
    for fetch in pipeline_of(loop) if loop.extent > 1 else ():
        ahead = Ahead(loop.var, fetch.lead, fetch.copies, fetch.only_copies)
        for node in fetch.nodes:
            early.update(dict.fromkeys(blocks_of(node), ahead))
    return early


def _statements_run(loop: Loop) -> int:
    """How many statements one thread executes in the loop."""
    total = 0
    for site in loop.sites:
        total += prod(inner.extent for inner in site.loops if inner.kind not in HARDWARE_TAGS)
    return total
