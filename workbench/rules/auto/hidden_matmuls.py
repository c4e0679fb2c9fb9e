"""Sums that are matmuls once rewritten: with inserted zeros, with operands that they compute, or in groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import methodcaller

from workbench.analysis.contraction import contraction_of
from workbench.ir.expr import Expr, Load, Select, indices_in, loads, simplify_expr, walk
from workbench.ir.index import Digit
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.primitives.moving import element_axes
from workbench.primitives.operands import extracted_operands, with_split_axis
from workbench.primitives.phases import Phases, cases_of, phases_of
from workbench.primitives.zeros import tap_products_of
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.auto.packed_operands import inline_stages, seen_through, unpacks
from workbench.rules.common.queries import (
    is_untouched,
    iterations,
    memoized_per_block,
    only_moves_data,
    reduction_extent,
)
from workbench.schedule import Schedule

_WIDE_ENOUGH = 64  # a side of a matmul, past which joining the members of a group gains little
_SHORTEST_PHASED_SUM = 64
_TERMS_WORTH_TWO_LAUNCHES = 2**25


def _open_sums(program: Program, context: Context) -> Iterator[Site]:
    for site in program.sites:
        if site.block.reducer == "sum" and is_untouched(site) and not context.decisions.has_loops_of(site):
            yield site


@memoized_per_block
def _best_grouping(block: Block) -> tuple[int, int] | None:
    """The dimension and the factor by which `split_axis` moves the most of a contraction's batch into M or N."""
    found = contraction_of(block)
    if not found or not found.batch:
        return None
    axes = element_axes(block) or []
    _, m, n, _ = found.sizes
    if as_matmul(block) and min(m, n) >= _WIDE_ENOUGH:
        return None
    digits = [atom for index in indices_in(simplify_expr(block.value)) for atom, _ in index.terms]
    outputs = {}
    for digit in digits:
        if not isinstance(digit, Digit) or digit.of.as_var not in found.batch or not digit.of.as_var:
            continue
        axis = digit.of.as_var
        factor = digit.count if digit.step == 1 and digit.count else digit.step
        split = with_split_axis(block, axis, factor, Names()) if 1 < factor < axis.extent else None
        matmul = as_matmul(split[1]) if split else None
        if matmul and matmul.sizes[1] * matmul.sizes[2] > m * n:
            outputs[axes.index(axis), factor] = matmul.sizes[1] * matmul.sizes[2]
    return max(outputs, key=outputs.__getitem__, default=None)


def split_groups(program: Program, context: Context) -> Iterator[Proposal]:
    for site in _open_sums(program, context):
        grouping = _best_grouping(site.block)
        if grouping:
            name = site.block.name
            yield Proposal(
                f"Give the groups of {name} an axis",
                f"The outputs in a group of {name} read the same elements of one operand. With an axis for the groups "
                "they are the rows or columns of a batch of matmuls, and a tile serves them all.",
                methodcaller("split_axis", name, *grouping),
            )


def _is_matmul(block: Block) -> bool:
    return bool(as_matmul(block) or _best_grouping(block))


@memoized_per_block
def _is_matmul_of_computed_operands(block: Block) -> bool:
    """Those operands must be such as a fetch can compute: a padding, or the unpacking of quantised values."""
    found = extracted_operands(block, Names())
    if not found:
        return False
    stages, total = found
    return all(only_moves_data(stage) or unpacks(stage) for stage in stages) and _is_matmul(total)


def extract_operands(program: Program, context: Context) -> Iterator[Proposal]:
    for site in _open_sums(program, context):
        if _is_matmul_of_computed_operands(site.block):
            name = site.block.name
            yield Proposal(
                f"Take the computed operands out of {name}",
                f"{name} pads or unpacks an operand again for each product. Without that it is a matmul, and the copy "
                "of each tile can do it once.",
                partial(_extract, name=name),
            )


def _extract(sch: Schedule, name: str) -> None:
    sch.extract_operands(name)
    # In the same step, or the operands would be inlined again into what is no matmul yet.
    grouping = _best_grouping(sch.step.block_named(name).block)
    if grouping:
        sch.split_axis(name, *grouping)


@memoized_per_block
def _chooses_by_remainder(block: Block) -> bool:
    tests = [node.condition for node in walk(block.value) if isinstance(node, Select)]
    return any(index.depth for test in tests for index in indices_in(test))


def _inserts_zeros(program: Program, load: Load) -> bool:
    """Whether it reads a stage that may, or a copy or padding of one."""
    for writer in program.writers(load.buffer):
        block = writer.block
        if not is_untouched(writer) or block.reducer or len(block.inputs) != 1 or block.buffer in program.inputs:
            return False
        return _chooses_by_remainder(block) or any(_inserts_zeros(program, read) for read, _ in loads(block.value))
    return False


def _is_worth_phases(block: Block, sums: int, context: Context) -> bool:
    """For sums that are no matmuls, such as depthwise ones. A short one costs less than the passes that phases add."""
    is_one_long_launch = context.target.is_gpu and sums == 1 and iterations(block.axes) >= _TERMS_WORTH_TWO_LAUNCHES
    return is_one_long_launch or reduction_extent(block) >= _SHORTEST_PHASED_SUM


@memoized_per_block
def _phases(original: Block, value: Expr) -> Phases | None:
    """It takes the value apart from the block, since each look through the stages makes a new block."""
    block = replace(original, value=value)
    return phases_of(block, Names()) if _chooses_by_remainder(block) else None


def skip_inserted_zeros(program: Program, context: Context) -> Iterator[Proposal]:
    for site in _open_sums(program, context):
        block, stages = seen_through(program, site.block, partial(_inserts_zeros, program))
        phases = _phases(site.block, block.value)
        if not phases:
            continue
        finding = f"Most terms of {block.name} fall between the real elements of an operand, and are zeros."
        are_matmuls = all(_is_matmul(each) or _is_matmul_of_computed_operands(each) for each in phases.sums)
        products = None if are_matmuls else tap_products_of(block, Names())
        if products and _is_matmul(products[0]):
            yield Proposal(
                f"Multiply the real elements of {block.name} first",
                f"{finding} One matmul makes the real products, and a second pass adds up each output's. That may "
                "change how the result rounds.",
                partial(_rewrite, name=block.name, stages=stages, primitive="multiply_first"),
            )
        elif are_matmuls or _is_worth_phases(block, len(phases.sums), context):
            yield Proposal(
                f"Split {block.name} into phases",
                f"{finding} The outputs of one phase all need the same few taps, so each is a smaller convolution.",
                partial(_rewrite, name=block.name, stages=stages, primitive="split_phases"),
            )


def _rewrite(sch: Schedule, name: str, stages: list[str], primitive: str) -> None:
    inline_stages(sch, stages)
    getattr(sch, primitive)(name)


def write_phases_in_place(program: Program, context: Context) -> Iterator[Proposal]:
    """Only for an output: an array that several blocks write could not be inlined into its readers' fetches."""
    for site in program.sites:
        block = site.block
        is_result = block.buffer in program.outputs and not program.readers(block.buffer)
        if not is_result or not is_untouched(site) or not _chooses_by_remainder(block):
            continue
        matmuls = {
            buffer for buffer in block.inputs if any(as_matmul(writer.block) for writer in program.writers(buffer))
        }
        cases = cases_of(block, Names()) if len(matmuls) > 1 else None
        if not cases or context.decisions.has_loops_of(site):
            continue
        read = [matmuls.intersection(case.inputs) for case in cases]
        if all(len(each) == 1 for each in read) and len(cases) == len(matmuls):
            yield Proposal(
                f"Have each phase write its own part of {block.name}",
                f"{block.name} only interleaves the results of {len(matmuls)} matmuls. Each can store its elements "
                "while it still holds them.",
                methodcaller("split_cases", block.name),
            )
