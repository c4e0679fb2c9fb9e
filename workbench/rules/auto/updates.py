"""Matmuls written in plain loops with `+=`, which the other rules can tile only once they are reductions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from workbench.analysis.accesses import write_of
from workbench.ir.expr import Load, loads, substitute, vars_in
from workbench.ir.names import Names
from workbench.ir.nodes import Loop, Site
from workbench.ir.program import Program
from workbench.primitives.factorizing import distributed_sums
from workbench.primitives.updates import term_of
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.common.queries import has_one_loop_per_axis, is_plain_loop, is_untouched, iterations
from workbench.rules.common.schedule_helpers import names
from workbench.schedule import Schedule

_SHORTEST_REDUCTION = 8


def _spatial_and_reduction_loops(site: Site) -> tuple[list[Loop], list[Loop]] | None:
    """For an update by a function of other arrays, the loops over its outputs in memory order, and the others."""
    block = site.block
    term = term_of(block)
    if term is None or not all(is_plain_loop(loop) for loop in site.loops):
        return None
    operands = {load for load, _ in loads(term)}
    if len(operands) < 2 or any(load.buffer is block.buffer for load in operands):
        return None

    dimension_of = {}
    for dimension, index in enumerate(write_of(site).simple_indices):
        for var in index.vars:
            dimension_of[var] = dimension
    spatial = [loop for loop in site.loops if loop.var in dimension_of]
    spatial.sort(key=lambda loop: dimension_of[loop.var])
    reduction = [loop for loop in site.loops if loop.var not in dimension_of]

    used = vars_in(substitute(term, block.simple_bindings))
    repeats_a_value = any(loop.extent > 1 and loop.var not in used for loop in reduction)
    if iterations(reduction) < _SHORTEST_REDUCTION or repeats_a_value:
        return None
    # A triangle of outputs is worth the whole rectangle only to a matmul, whose tiles make up for it.
    if block.conditions and not _is_triangular_product(site, operands, spatial):
        return None
    return spatial, reduction


def _is_triangular_product(site: Site, operands: set[Load], spatial: list[Loop]) -> bool:
    block = site.block
    outputs = {loop.var for loop in spatial}
    if any(not fact.vars <= outputs for fact in block.facts):
        return False
    sides = {frozenset(vars_in(substitute(load, block.simple_bindings)) & outputs) for load in operands} - {frozenset()}
    return len(sides) == 2 and not any(side == outputs for side in sides)


def make_updates_a_reduction(program: Program, context: Context) -> Iterator[Proposal]:
    """Sum the updates apart, and apply the sum once.

    for i, k, j: C[i, j] += A[i, k] * B[k, j]   ->   for i, j: C_rf[0, i, j] = sum over k of A[i, k] * B[k, j]
                                                     for i, j: C[i, j] += C_rf[0, i, j]
    """
    for site in program.sites:
        loops = _spatial_and_reduction_loops(site) if has_one_loop_per_axis(site) else None
        if not loops:
            continue
        block = site.block
        _, reduction = loops
        yield Proposal(
            f"Make the updates of {block.name} a reduction",
            f"Each element of {block.buffer.name} is updated {iterations(reduction):,} times, in a fixed order. "
            "As a reduction whose result is applied once, it can be tiled like any matmul. Reassociating it may "
            "change how the result rounds.",
            partial(_factor_out, name=block.name),
        )


def distribute_products(program: Program, context: Context) -> Iterator[Proposal]:
    """A sum that is no matmul only because of a scale factor, or because it has several products.

    The scale may be all that keeps a float16 sum below 65,504, so it stays there.
    """
    for site in program.sites:
        block = site.block
        if block.buffer.dtype == "float16":
            continue
        found = distributed_sums(block, Names()) if is_untouched(site) and not as_matmul(block) else None
        if found and all(map(as_matmul, found[0])) and not context.decisions.has_loops_of(site):
            count = len(found[0])
            yield Proposal(
                f"Make {block.name} {f'{count} matmuls' if count > 1 else 'a matmul'} with an epilogue",
                "With its products summed apart and scaled afterwards, they can be tiled like any matmul. "
                "That may change how the result rounds.",
                methodcaller("distribute_sum", block.name),
            )


def _distribute_loops(sch: Schedule, name: str) -> None:
    """Give the block a nest of its own, by fission from the innermost loop outwards."""
    for depth in reversed(range(len(sch.step.block_named(name).loops))):
        site = sch.step.block_named(name)
        loop = site.loops[depth]
        position = loop.body.index(site.node_at(depth + 1))
        for cut in (position + 1, position):
            if 0 < cut < len(loop.body):
                sch.fission(loop.name, cut)


def _factor_out(sch: Schedule, name: str) -> None:
    _distribute_loops(sch, name)
    site = sch.step.block_named(name)
    loops = _spatial_and_reduction_loops(site)
    assert loops
    spatial, reduction = loops
    order = names([*spatial, *reduction])
    if order != names(site.loops):
        sch.reorder(*order)
    # Over a loop of one iteration, rfactor makes a single partial result: the whole reduction.
    sch.rfactor(sch.add_unit_loop(order[0]), factor_axis=0)
