"""What is true after every pass, whatever its contract: the state is well formed."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.buffer import Buffer
from workbench.ir.expr import vars_in
from workbench.ir.index import Var
from workbench.ir.nodes import ORDERED_KINDS, TAGS, THREAD_TAGS, loops_of
from workbench.ir.program import Program
from workbench.lower.declare import Problems
from workbench.lower.function import Function
from workbench.lower.state import State
from workbench.lower.statements import (
    ARRAY_SCOPES,
    Barrier,
    Body,
    For,
    If,
    IntrinsicStore,
    LaneRead,
    Let,
    Shuffle,
    Store,
    TileCall,
    VectorStore,
    touched_buffers,
)

_LOOP_KINDS = (*ORDERED_KINDS, *TAGS, "parallel", "vectorized", "virtual", "simd")


def program_problems(program: Program) -> Problems:
    """Each block's variables are loops around it, and each buffer's allocation scope holds all of its uses."""
    for site in program.sites:
        for var in site.block.used_loops.difference(site.vars):
            yield f"{site.block.name} uses {var.name} outside its loop"
    for loop in loops_of(program.body):
        for buffer in loop.allocates:
            if program.is_argument(buffer):
                yield f"the loop {loop.name} allocates {buffer.name}, which is an argument"
            users = program.users(buffer) if buffer in program.buffers else []
            for site in users:
                if loop.var not in site.vars:
                    yield f"{site.block.name} uses {buffer.name} outside its allocation scope {loop.name}"


@dataclass(frozen=True, slots=True)
class _Surroundings:
    """What a statement may use. `per_thread` variables differ within a thread block; a `divergent` guard uses one."""

    variables: frozenset[Var]
    buffers: frozenset[Buffer]
    per_thread: frozenset[Var]
    divergent: bool = False


def launch_problems(function: Function, state: State, is_flat: bool) -> Problems:
    """Each variable is bound, each buffer is in scope, and all threads reach each barrier and shuffle."""
    variables = {*function.counters, *function.hardware.values()}
    if function.worker is not None:
        variables.add(function.worker)

    if is_flat:
        # Flattening makes arrays of scratch memory too. The program's own buffers are then out of reach.
        used = {buffer for buffer in touched_buffers(function.root) if buffer.scope in ARRAY_SCOPES}
        arguments = used - set(state.program.buffers)
    else:
        arguments = set(state.arrays)
    outermost = _Surroundings(frozenset(variables), frozenset(arguments), frozenset(function.threads))
    return _body_problems((function.root,), outermost)


def _body_problems(body: Body, around: _Surroundings) -> Problems:
    for statement in body:
        match statement:
            case For():
                yield from _loop_problems(statement, around)
            case If(condition, then, otherwise):
                tested = vars_in(condition)
                yield from _unbound(tested, around, "a branch")
                divergent = around.divergent or not tested.isdisjoint(around.per_thread)
                for arm in (then, otherwise):
                    yield from _body_problems(arm, replace(around, divergent=divergent))
            case Let(var, value):
                used = frozenset() if value is None else value.vars
                yield from _unbound(used, around, f"the definition of {var.name}")
                around = _binding(var, around, per_thread=not used.isdisjoint(around.per_thread))
            case Store():
                yield from _store_problems(statement, around)
            case Barrier() if around.divergent:
                yield "a barrier is under a guard that differs between threads"


def _binding(var: Var, around: _Surroundings, per_thread: bool) -> _Surroundings:
    if per_thread:
        around = replace(around, per_thread=around.per_thread | {var})
    return replace(around, variables=around.variables | {var})


def _loop_problems(loop: For, around: _Surroundings) -> Problems:
    if loop.kind not in _LOOP_KINDS:
        yield f"the loop {loop.var.name} has the unknown kind {loop.kind!r}"
    for buffer in around.buffers.intersection(loop.allocates):
        yield f"{buffer.name} is allocated again inside its own scope"
    inside = _binding(loop.var, around, per_thread=loop.kind in THREAD_TAGS)
    for bound in loop.when:
        yield from _unbound(bound.vars, inside, f"the range of {loop.var.name}")
        if not bound.vars.isdisjoint(inside.per_thread):
            yield f"the range of {loop.var.name} differs between threads"
    yield from _body_problems(loop.body, replace(inside, buffers=inside.buffers.union(loop.allocates)))


def _store_problems(store: Store, around: _Surroundings) -> Problems:
    name = store.block.name
    free = store.vars
    if isinstance(store, TileCall):
        free = free.difference(store.tile_axes)
    elif isinstance(store, VectorStore):
        free = free - {store.lane}
    yield from _unbound(free, around, name)

    for load in store.elements:
        if load.buffer not in around.buffers:
            yield f"{name} uses {load.buffer.name}, which is neither allocated around it nor an argument"
        if len(load.indices) != len(load.buffer.shape):
            yield f"{name} gives {load.buffer.name} {len(load.indices)} indices for {len(load.buffer.shape)} dimensions"
    if not isinstance(store, IntrinsicStore) and store.value.dtype != store.target.dtype:
        yield f"{name} stores {store.value.dtype} in {store.target.dtype}"

    if isinstance(store, Shuffle | LaneRead):
        guarded = any(not guard.vars.isdisjoint(around.per_thread) for guard in store.when)
        if guarded or around.divergent:
            yield f"a shuffle of {name} is under a guard that differs between threads"


def _unbound(used: frozenset[Var], around: _Surroundings, user: str) -> Problems:
    for var in used - around.variables:
        yield f"{user} uses {var.name}, which nothing around it binds"
