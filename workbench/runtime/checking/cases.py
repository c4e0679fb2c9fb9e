"""Chooses the sets of inputs that a program is checked on: many if it is small, and the few that matter if not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from math import inf, nan, sqrt

import numpy as np

from workbench.arrays import Values
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES
from workbench.ir.expr import COMPARISONS, Binary, Cast, Lookup, Unary, loads
from workbench.ir.program import Program
from workbench.reference.ordered import depends_on_order
from workbench.runtime.checking import inputs
from workbench.runtime.checking.compare import Expected
from workbench.runtime.checking.hazards import HazardError, Watch, hides_products
from workbench.runtime.checking.queries import blocks_in, cost, expressions_in, is_large, reduction_length
from workbench.runtime.checking.thresholds import choices, thresholds
from workbench.runtime.memory import Arrays

Case = list[Expected]
"""Sets of inputs, each with its outputs. The first is the ordinary one, on which errors are reported."""

_SPARE = 2**20  # statements, for draws that are seldom needed
_MOST_CHOICE_DRAWS = 16
_SPECIAL_SHARE = 0.3  # of the results, roughly, meet a NaN or an infinity of one input
_LONG_SUM = 2**14  # terms; past this, rounding may hide the loss of one
_EXACT_TERMS = {"float64": 2**48, "float32": 2**20, "float16": 400, "bfloat16": 40}  # of `whole` inputs, squared
_TINY = 2**10  # statements
_HUGE = 2**26  # statements


def random_case(reference: Program, bound: Arrays, rng: np.random.Generator) -> Case:
    """The sets of inputs to check kernels of `reference` on. Many kernels can share them, and their tolerances."""

    def drawn(draw: inputs.Draw) -> Expected:
        return Expected(reference, inputs.random_inputs(reference, bound, draw, rng))

    if len(bound) == len(reference.inputs):
        return [drawn(inputs.ordinary)]
    # Negative inputs to a logarithm give NaN, which a wrong kernel gives just as well.
    tried = []
    for draw in ordinary_draws(reference):
        tried.append(drawn(draw))
        if not count_not_finite(tried[-1]):
            break
    first, *others = sorted(tried, key=count_not_finite)
    others += [drawn(draw) for draw in _further_draws(reference)]
    others += _extreme_sets(reference, bound, rng)
    if _has_tables(reference):  # lowering drops a product with a table's 0, even if the other factor is infinite
        others = [expected for expected in others if not count_not_finite(expected)]
    return [first, *others]


def _extreme_sets(program: Program, bound: Arrays, rng: np.random.Generator) -> Case:
    """Sets with huge floats, NaN and infinities, as far as all right kernels must agree on them."""
    floats = []
    for position, buffer in enumerate(program.inputs):
        if buffer.dtype in FLOATS and position not in bound:
            floats.append(position)
    if not floats:
        return []
    sets = []
    if cost(program) <= _SPARE and not hides_products(program):
        sets += _first_without_hazard(program, _with_huge_floats(program, bound, rng), rng)
    for specials in _specials(program):
        draw = next(ordinary_draws(program))
        usual = inputs.random_inputs(program, bound, draw, rng)
        candidates = _with_specials(program, usual, floats, specials, rng)
        sets += _first_without_hazard(program, candidates, rng)
    return sets


def _with_huge_floats(program: Program, bound: Arrays, rng: np.random.Generator) -> Iterator[Arrays]:
    """The largest magnitudes first."""
    for level in range(inputs.HUGE_LEVELS):
        yield inputs.random_inputs(program, bound, partial(inputs.huge, level=level), rng)


def _first_without_hazard(program: Program, candidates: Iterable[Arrays], rng: np.random.Generator) -> Case:
    for given in candidates:
        try:
            return [Expected(program, given, watch=Watch(rng))]
        except HazardError:
            continue
    return []


def _specials(program: Program) -> Iterator[tuple[float, ...]]:
    """The special values to try together. NaN comes apart from the infinities, since it is no hazard to a sum."""
    if _has_tables(program):
        return
    if cost(program) <= _SPARE:
        yield (nan,)
        yield (inf, -inf)
    elif cost(program) <= _HUGE and not depends_on_order(program):
        reducers = {site.block.reducer for site in program.sites}
        chooses = choices(program) or reducers & {"max", "min"}
        if chooses and not (is_large(program) and "sum" in reducers):
            yield (nan,)


def _with_specials(
    program: Program, usual: Arrays, floats: list[int], specials: tuple[float, ...], rng: np.random.Generator
) -> Iterator[Arrays]:
    """`usual` with `specials` in all the inputs `floats`, and then in each alone. Some sums are left without any."""
    longest = max(map(reduction_length, blocks_in(program)), default=1)
    density = _SPECIAL_SHARE / longest
    changed = {at: inputs.sprinkled(usual[at], rng, specials, density) for at in floats}
    yield {**usual, **changed}
    if len(floats) > 1:
        for at in floats:
            yield {**usual, at: changed[at]}


def count_not_finite(expected: Expected) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(values))) for values in expected.values.values())


def _has_tables(program: Program) -> bool:
    return any(isinstance(node, Lookup) for node in expressions_in(program))


def ordinary_draws(program: Program) -> Iterator[inputs.Draw]:
    if _is_solver(program):
        yield inputs.dominant
    yield inputs.modest if _converts_integers(program) else inputs.ordinary
    yield inputs.positive


def _converts_integers(program: Program) -> bool:
    """Whether integers may become floats. Those of their whole range would then drown all other terms, or overflow."""
    if all(buffer.dtype in FLOATS for buffer in program.inputs):
        return False
    for node in expressions_in(program):
        is_to_float = isinstance(node, Cast) and node.dtype in FLOATS and node.value.dtype not in FLOATS
        if is_to_float and any(loads(node)):
            return True
    return False


def _is_solver(program: Program) -> bool:
    """Whether it works in place and divides by what may be a pivot. A random matrix would magnify its errors."""
    if not depends_on_order(program):
        return False
    for node in expressions_in(program):
        match node:
            case Binary("/", _, pivot) | Unary("sqrt", pivot) if any(loads(pivot)):
                return any(map(inputs.is_square, program.inputs))
    return False


def _further_draws(program: Program) -> Iterator[inputs.Draw]:
    if _converts_integers(program):
        yield inputs.ordinary
    yield from _draws_for_sums(program)
    if not is_large(program) or (cost(program) <= _HUGE and not depends_on_order(program)):
        yield inputs.wide
    if cost(program) <= _SPARE:
        yield partial(inputs.scaled, up=False)
        yield partial(inputs.scaled, up=True)
    if cost(program) <= _TINY:  # so few elements leave too much to chance
        for _ in range(3):
            yield inputs.wide
            yield partial(inputs.scaled, up=True)
    yield from _draws_for_choices(program)


def _draws_for_sums(program: Program) -> Iterator[inputs.Draw]:
    """Whole numbers, whose sums are exact, and so show one lost term."""
    of_floats = [block for block in blocks_in(program) if block.buffer.dtype in FLOATS]
    sums = [block for block in of_floats if block.reducer == "sum" or block.buffer in block.inputs]
    may_hide_a_term = any(block.buffer.dtype in HALVES or reduction_length(block) > _LONG_SUM for block in sums)
    if not is_large(program) or may_hide_a_term:
        yield inputs.whole
    exact_shares = [_EXACT_TERMS[block.buffer.dtype] / reduction_length(block) for block in sums]
    density = min(exact_shares, default=1.0)
    if density < 1:
        yield partial(inputs.sparse, density=density)
        yield partial(inputs.sparse, density=sqrt(density))  # for terms that are products of two inputs


def _draws_for_choices(program: Program) -> Iterator[inputs.Draw]:
    """Inputs that take each comparison, maximum and minimum both ways."""
    extremes = [block for block in blocks_in(program) if block.reducer in ("max", "min")]
    found = choices(program)
    tipping = thresholds(program)
    if not found and not extremes:
        return
    # Where rows are many, chance puts some row's maximum at each end.
    if not is_large(program) or any(reduction_length(block) > block.buffer.size for block in extremes):
        yield partial(inputs.sorted_values, descending=False)
        yield partial(inputs.sorted_values, descending=True)
    draws = min(_SPARE // cost(program), _MOST_CHOICE_DRAWS)
    # Ordinary inputs take a ReLU both ways already.
    compares = any(choice.operator in COMPARISONS for choice in found)
    tips_away_from_zero = any(any(values) for values in tipping.values())
    if compares or tips_away_from_zero:
        draws = max(draws, 2)

    def near_thresholds(buffer: Buffer, rng: np.random.Generator, in_runs: bool) -> Values:
        return inputs.around(buffer, rng, tipping[buffer], in_runs)

    for number in range(draws):
        # Only chance decides which of a row's elements is its maximum.
        if not found or (extremes and number % 4 == 3):
            yield inputs.modest
        else:
            yield partial(near_thresholds, in_runs=number % 3 == 1)
