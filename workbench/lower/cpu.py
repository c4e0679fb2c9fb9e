"""The passes that turn one loop nest into a C function. Thread bindings are accepted, so any schedule can be timed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

from workbench.analysis.nests import main_block_name
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.program import BLOCK_TAGS, TAGS, Node
from workbench.lower.function import Function, work_of
from workbench.lower.passes.calls import address_operands, call_intrinsics, matches_for
from workbench.lower.passes.compaction import compact, flat_size, flatten
from workbench.lower.passes.cpu_vectors import vectorize_for_cpu, vectorize_for_hexagon
from workbench.lower.passes.guards import drop_harmless_guards, hoist_guards, split_interior
from workbench.lower.passes.indices import name_indices, needs_64_bits
from workbench.lower.passes.interleave import interleave, mark_interleaved
from workbench.lower.passes.scalarize import scalarize
from workbench.lower.passes.tables import fold_tables
from workbench.lower.statements import (
    Body,
    For,
    Let,
    Statement,
    loops,
    owned,
    rebuild_root,
    rescope,
    scope,
    stores,
    varying_with,
)
from workbench.lower.verify import verify_unrolling
from workbench.targets import Target


def lower_for_cpu(node: Node, arrays: Mapping[Buffer, Buffer], target: Target, fold: bool) -> Function:
    name, cpu = main_block_name(node), target.cpu
    root = call_intrinsics(scope(scalarize((node,), pipelines=False)), matches_for(node, target)[0])
    # Only a cpu target has threads, and only a Hexagon has memory for `shared` buffers.
    root = scope(_without_threads(root.body, in_parallel=target.kind != "cpu"))
    in_vtcm = {buffer.name for buffer in owned(root) if buffer.scope == "shared" and target.kind == "hexagon"}
    root = rescope(root, dict.fromkeys(owned(root), "local"))
    root = drop_harmless_guards(mark_interleaved(root))
    verify_unrolling(root, name)  # before any of it is written out
    root = fold_tables(root) if fold else root
    root = interleave(compact(root, lambda _: ((), ())), unroll=False)
    verify_unrolling(root, name)
    work = work_of(root)

    worker = Var("worker", cpu.cores)
    in_memory = _off_the_stack(root, worker, cpu.stack_bytes, in_vtcm)
    root = address_operands(flatten(root, arrays, in_memory), target, arrays.values())
    root = _scalar_loops(root, cpu.scalar_types)
    vectorize = vectorize_for_hexagon if target.kind == "hexagon" else vectorize_for_cpu
    root = hoist_guards(vectorize(split_interior(root, frozenset()), cpu.vector_bytes))

    def ask_for_worker(loop: Statement) -> Statement:
        if isinstance(loop, For) and loop.kind == "parallel" and any(worker in s.vars for s in stores(loop)):
            return replace(loop, body=(Let(worker, None), *loop.body))
        return loop

    return Function(name, name_indices(rebuild_root(root, ask_for_worker)), needs_64_bits(root), work)


def _without_threads(body: Body, in_parallel: bool) -> Body:
    """The outermost parallel or blockIdx loop goes to the cores, and a thread loop becomes a serial one."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            spreads = statement.kind in (*BLOCK_TAGS, "parallel")
            kind = "parallel" if spreads and not in_parallel and statement.var.extent > 1 else "serial"
            loop = replace(statement, body=_without_threads(statement.body, in_parallel or kind == "parallel"))
            statement = replace(loop, kind=kind) if spreads else _thread_loop(loop) if loop.kind in TAGS else loop
        result.append(statement)
    return tuple(result)


def _thread_loop(loop: For) -> For:
    """Work that the threads have in common, such as a shared fetch, is done once, between passes over all of them.

    The loop is repeated around each stretch that differs by thread. It stays outside as a virtual loop, which gives
    every thread a slice of the buffers that it keeps from one stretch to the next.
    """
    varying, inside = varying_with(loop)[0], stores(loop)
    if len(varying) == len(inside) or any(loop.var in s.block.feeding(s.block.reduce_axes) for s in inside):
        return replace(loop, kind="serial")

    def passes(body: Body) -> Body:
        result: list[Statement] = []
        for own, run in groupby(body, lambda statement: varying.issuperset(stores(statement))):
            if own:
                result.append(For(loop.var, tuple(run), origin=loop.origin))
            else:
                result += (replace(s, body=passes(s.body)) if isinstance(s, For) else s for s in run)
        return tuple(result)

    return replace(loop, kind="virtual", body=passes(loop.body))


def _scalar_loops(root: For, dtypes: Collection[str]) -> For:
    """A vectorized loop that touches a type which the processor has no vectors of becomes a plain one."""

    def rule(loop: Statement) -> Statement:
        if isinstance(loop, For) and loop.kind == "vectorized":
            touched = (load.dtype for store in stores(loop) for load, _, _ in store.touches)
            return replace(loop, kind="serial") if any(dtype in dtypes for dtype in touched) else loop
        return loop

    return rebuild_root(root, rule)


def _off_the_stack(
    root: For, worker: Var, stack_bytes: int, in_vtcm: Collection[str]
) -> dict[Buffer, tuple[Index, int]]:
    """The buffers that become arrays, with a slice for each worker where a parallel loop has them."""
    parallel = {buffer for loop in loops(root) if loop.kind == "parallel" for buffer in owned(loop)}
    in_memory, used = {}, 0
    for buffer in sorted(owned(root), key=flat_size):
        used += 0 if buffer.name in in_vtcm else flat_size(buffer) * itemsize(buffer.dtype)
        if used > stack_bytes or buffer.name in in_vtcm:
            in_memory[buffer] = (worker.index, worker.extent) if buffer in parallel else (ZERO, 1)
    return in_memory
