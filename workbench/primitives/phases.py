"""Sums over a tensor with inserted zeros, as in a transposed convolution, which do only their real products.

With a stride of S, the taps that meet a real element depend only on the output's position modulo S: its phase.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import gcd, prod

from workbench.analysis.windows import over_windows
from workbench.errors import ScheduleError
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    conjunction,
    identity_of,
    indices_in,
    rewrite,
    simplify_expr,
    substitute,
    vars_in,
    walk,
)
from workbench.ir.index import Bound, Digit, Index, Var, constant
from workbench.ir.names import Names
from workbench.ir.nodes import Block, BlockKey
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, Outcome, primitive
from workbench.primitives.moving import element_axes, require_renestable
from workbench.primitives.naming import block_names
from workbench.primitives.nests import renested
from workbench.primitives.zeros import (
    choices_among_factors,
    is_plain_sum,
    is_zero,
    skipped_sums,
    sum_block,
    with_factor,
)

MAX_STRIDE = 64
MAX_PHASE_SUMS = 64


@dataclass(frozen=True, slots=True)
class _Side:
    """Along one side of an image, elements are real only where `offset`, an index of `axis` and `tap`, is a multiple
    of `stride`. Their number is then `element`.
    """

    axis: Var
    tap: Var
    offset: Index
    stride: int
    element: Var

    @property
    def tap_step(self) -> int:
        return self.stride // gcd(self.stride, self.offset.coefficient(self.tap))

    def first_tap(self, phase: int) -> int | None:
        """It may be past the kernel's end. With a dilation, some phases have none."""
        taps = range(self.tap_step)
        return next(
            (tap for tap in taps if not self.offset.evaluate({self.axis: phase, self.tap: tap}) % self.stride), None
        )


@dataclass(frozen=True, slots=True)
class _Run:
    """Evenly spaced phases of a side that have as many outputs and taps, and so can be one sum.

    `values` gives the side's variables in terms of the sum's `spatial` axes and its `tap`. Where the side's own axis
    passes the `tests`, `places` gives those spatial axes.
    """

    spatial: tuple[Var, ...]
    tap: Var
    values: dict[Var, Index]
    tests: tuple[Bound, ...]
    places: dict[Var, Index]


def _folded(expr: Expr) -> Expr:
    def rule(node: Expr) -> Expr:
        # The constants are compared as text, since 0.0 == -0.0.
        is_needless = (
            isinstance(node, Select) and isinstance(node.then, Const) and repr(node.then) == repr(node.otherwise)
        )
        return node.then if isinstance(node, Select) and is_needless else node

    return rewrite(simplify_expr(expr), rule)


def divisors_of(expr: Expr, var: Var) -> list[int]:
    """What it divides `var` by, the greatest first."""
    found = set()
    for index in indices_in(expr):
        for atom, _ in index.terms:
            if isinstance(atom, Digit) and atom.vars == {var}:
                found.add(atom.count if atom.step == 1 and atom.count else atom.step)
    return sorted((divisor for divisor in found if 1 < divisor <= MAX_STRIDE), reverse=True)


def _without_zeros(choice: Expr, block: Block) -> tuple[Expr, list[_Side]]:
    """The sides along which `choice` is 0 for all remainders but one, and what it is for those."""
    windows = over_windows(choice, block)
    expr = windows.expr
    positions = dict(windows.positions)
    sides: list[_Side] = []
    for var, position in (*positions.items(), *((axis, axis.index) for axis in block.spatial_axes)):
        axes = [axis for axis in block.spatial_axes if position.coefficient(axis)]
        taps = [axis for axis in block.reduce_axes if position.coefficient(axis)]
        is_taken = any(side.axis in axes or side.tap in taps for side in sides)
        if len(axes) != 1 or len(taps) > 1 or position.depth or is_taken:
            continue
        for stride in divisors_of(expr, var):
            element = Var(var.name, var.extent // stride + 1)
            by_remainder = [_folded(substitute(expr, {var: element.index * stride + each})) for each in range(stride)]
            real = [remainder for remainder, value in enumerate(by_remainder) if not is_zero(value)]
            if len(real) == 1:
                expr = by_remainder[real[0]]
                sides.append(_Side(axes[0], taps[0] if taps else Var("tap", 1), position - real[0], stride, element))
                break
    return substitute(expr, positions), sides


def _runs(side: _Side, names: Names) -> Iterator[_Run]:
    axis, stride, step = side.axis, side.stride, side.tap_step
    firsts = {phase: start for phase in range(stride) if (start := side.first_tap(phase)) is not None}

    def sizes(phase: int) -> tuple[int, int]:
        return len(range(phase, axis.extent, stride)), len(range(firsts[phase], side.tap.extent, step))

    name = names.fresh(f"{axis.name}_phase")
    for (outputs, taps), group in groupby(firsts, sizes):
        first, *others = group
        if not outputs or not taps:
            continue
        second = others[0] if others else first + stride
        spacing = second - first
        phase, place, tap = Var(name, 1 + len(others)), Var(axis.name, outputs), Var(side.tap.name, taps)
        number = phase.index if others else constant(0)
        # The offset is linear, so from each phase to the next the first tap moves alike, modulo the step.
        first_tap = (number * (firsts[second % stride] - firsts[first]) + firsts[first]).digit(1, step)
        values = {axis: place.index * stride + number * spacing + first, side.tap: tap.index * step + first_tap}
        values[side.element] = side.offset.substitute(values).digit(stride)

        remainder = axis.index.digit(1, stride)
        tests: tuple[Bound, ...] = (Bound(remainder, first, max((first, *others)) + 1),)
        if others and spacing > 1:
            tests += (Bound.zero((remainder - first).digit(1, spacing)),)
        places = {place: axis.index.digit(stride), phase: (remainder - first).digit(spacing)}
        yield _Run((phase, place) if others else (place,), tap, values, tests, places)


def _phase_sum(block: Block, term: Expr, runs: dict[_Side, _Run], names: Names) -> Block:
    new_axes = {side.axis: run.spatial for side, run in runs.items()}
    new_taps = {side.tap: run.tap for side, run in runs.items()}
    spatial = tuple(new for axis in element_axes(block) or () for new in new_axes.get(axis, (axis,)))
    values = {var: value for run in runs.values() for var, value in run.values.items()}
    summed = tuple(new_taps.get(axis, axis) for axis in block.reduce_axes)
    phase = sum_block(names.fresh(f"{block.name}_phase"), spatial, simplify_expr(substitute(term, values)), summed)
    return replace(phase, annotations=block.annotations)


def _products_with_zeros(
    block: Block, with_zero: Expr, sides: Sequence[_Side], names: Names
) -> tuple[list[Block], Expr]:
    """The blocks that sum them for each phase, and an output's element of that."""
    phases = {side.axis: Var(f"{side.axis.name}_phase", side.stride) for side in sides}
    by_phase = {axis: phase.index for axis, phase in phases.items()}
    is_real = []
    for side in sides:
        offset = side.offset.substitute(by_phase)
        is_real.append(Bound.zero(offset.digit(1, side.stride)))
    over_phases = replace(block, spatial_axes=tuple(phases.get(axis, axis) for axis in block.spatial_axes))
    by_tap, skipped = skipped_sums(over_phases, conjunction(tuple(is_real)), with_zero, names)
    remainders = {phase: axis.index.digit(1, phase.extent) for axis, phase in phases.items()}
    return [by_tap, skipped], substitute(skipped.target, remainders)


@dataclass(frozen=True, slots=True)
class Phases:
    """The blocks of `split_phases`."""

    zeros: list[Block]
    sums: list[Block]
    total: Block


def phases_of(block: Block, names: Names) -> Phases | None:
    if not is_plain_sum(block):
        return None
    for choice in choices_among_factors(block.value):
        real, sides = _without_zeros(choice, block)
        with_zero = with_factor(block.value, choice, identity_of("sum", choice.dtype))
        if sides and vars_in(with_zero).isdisjoint(side.axis for side in sides):
            return _phases(block, with_factor(block.value, choice, real), with_zero, sides, names)
    return None


def _phases(block: Block, term: Expr, with_zero: Expr, sides: list[_Side], names: Names) -> Phases | None:
    axis_names = Names(axis.name for axis in block.axes)
    runs = [list(_runs(side, axis_names)) for side in sides]
    if not 0 < prod(map(len, runs)) <= MAX_PHASE_SUMS:
        return None
    sums = []
    value: Expr = identity_of("sum", term.dtype)
    for chosen in product(*runs):
        sums.append(_phase_sum(block, term, dict(zip(sides, chosen, strict=True)), names))
        places = {axis: place for run in chosen for axis, place in run.places.items()}
        tests = tuple(test for run in chosen for test in run.tests)
        value = Select(conjunction(tests), substitute(sums[-1].target, places), value)

    zeros: list[Block] = []
    if term.dtype in FLOATS and not is_zero(with_zero):
        zeros, skipped = _products_with_zeros(block, with_zero, sides, names)
        value = Binary("+", value, skipped)
    return Phases(zeros, sums, replace(block, value=simplify_expr(value), reduce_axes=(), reducer=None, bindings={}))


@primitive
def split_phases(program: Program, block: BlockArg) -> Outcome:
    """Have a sum over inserted zeros do only its real products, by a sum for each phase.

    Y[h] += (X[(h + r) // 2] if (h + r) % 2 == 0 else 0) * W[r]   ->   Y_phase[p, j] += X[j + p + t] * W[2 * t + p]
                                                                       Y[h] = Y_phase[h % 2, h // 2] + Y_skipped[h % 2]

    Inline the stage that inserts the zeros first. Phases with as many taps and outputs share a block. `Y_skipped` is
    as in `skip_zeros`: 0, or NaN where a weight that is not finite meets a zero. A test around the whole product needs
    none. The blocks get fresh loops.
    """
    found = phases_of(block.block, block_names(program))
    if found is None:
        raise ScheduleError(
            f"{block.block.name} has no phases: that needs a whole sum of a product that is 0, or has a factor that "
            f"is, for all but one remainder of an index. The stride may be up to {MAX_STRIDE}, and the phases must "
            f"make at most {MAX_PHASE_SUMS} sums.",
            hint="Do this before decompose_reduction."
            if block.block.accumulates
            else "If a stage inserts the zeros, inline that first.",
        )
    require_renestable(program, block, "split into phases")
    return Outcome(renested(program, block, [*found.zeros, *found.sums], found.total, []))


def cases_of(block: Block, names: Names) -> list[Block] | None:
    """The blocks of `split_cases`."""
    if block.reducer or block.domain:
        return None
    tests = conjunction(tuple(node.condition for node in walk(block.value) if isinstance(node, Select)))
    strides = {axis: found[0] for axis in block.spatial_axes if (found := divisors_of(tests, axis))}
    remainders = [range(min(stride, axis.extent)) for axis, stride in strides.items()]
    if not 1 < prod(map(len, remainders)) <= MAX_PHASE_SUMS:
        return None
    cases: list[Block] = []
    for chosen in product(*remainders):
        places, values = {}, {}
        for (axis, stride), remainder in zip(strides.items(), chosen, strict=True):
            places[axis] = Var(axis.name, len(range(remainder, axis.extent, stride)))
            values[axis] = places[axis].index * stride + remainder
        target = Load(block.buffer, tuple(index.substitute(values) for index in block.target.indices))
        spatial = tuple(places.get(axis, axis) for axis in block.spatial_axes)
        value = simplify_expr(substitute(block.value, values))
        case = replace(block, spatial_axes=spatial, target=target, value=value, bindings={})
        cases.append(replace(case, name=names.fresh(block.name), key=BlockKey()) if cases else case)
    return cases


@primitive
def split_cases(program: Program, block: BlockArg) -> Outcome:
    """Give each remainder by which an elementwise block chooses a block of its own, which writes those elements.

    Y[h] = A[h // 2] if h % 2 == 0 else B[h // 2]   ->   Y[2 * h] = A[h]
                                                         Y[2 * h + 1] = B[h]

    After `split_phases`, each can then be folded into the write-back of its phase, and no pass has to interleave them.
    Inline the block into its epilogue first. The blocks get fresh loops.
    """
    found = cases_of(block.block, block_names(program))
    if found is None:
        raise ScheduleError(
            f"{block.block.name} has no cases: that needs an elementwise block that tests the remainders of its axes, "
            f"with at most {MAX_PHASE_SUMS} combinations of those."
        )
    require_renestable(program, block, "split into cases")
    if program.allocation_path(block.block.buffer):
        raise ScheduleError(
            f"{block.block.name} is computed in another block's loops.", hint="Do this before compute_at."
        )
    first, *others = found
    return Outcome(renested(program, block, [], first, others))
