"""Chooses the sets of inputs that a program is checked on: many if it is small, and the few that matter if not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from math import inf, nan, prod, sqrt

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES
from workbench.ir.expr import COMPARISONS, Binary, Cast, Lookup, Unary, loads, walk
from workbench.ir.program import Block, Program
from workbench.reference.evaluate import Values
from workbench.reference.ordered import depends_on_order
from workbench.runtime.checking import inputs
from workbench.runtime.checking.compare import Expected, cost, is_large
from workbench.runtime.checking.hazards import HazardError, Watch, hides_products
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
    """Many kernels of `reference` can share the result, and with it the work of finding tolerances."""

    def arrays(draw: inputs.Draw) -> Arrays:
        return {at: bound[at] if at in bound else draw(buffer, rng) for at, buffer in enumerate(reference.inputs)}

    def drawn(draw: inputs.Draw) -> Expected:
        return Expected(reference, arrays(draw))

    if len(bound) == len(reference.inputs):
        return [drawn(inputs.ordinary)]
    # Negative inputs to a logarithm give NaN, which a wrong kernel gives just as well.
    tried = []
    for draw in _ordinary_draws(reference):
        tried.append(drawn(draw))
        if not _not_finite(tried[-1]):
            break
    tried.sort(key=_not_finite)
    others = [*tried[1:], *map(drawn, _further_draws(reference))]
    floats = [at for at, buffer in enumerate(reference.inputs) if buffer.dtype in FLOATS and at not in bound]
    if floats and cost(reference) <= _SPARE and not hides_products(reference):
        levels = (partial(inputs.huge, level=level) for level in range(inputs.HUGE_LEVELS))
        others += _first_without_hazard(reference, map(arrays, levels), rng)
    for specials in _specials(reference) if floats else ():
        usual = arrays(next(_ordinary_draws(reference)))
        others += _first_without_hazard(reference, _with_specials(reference, usual, floats, specials, rng), rng)
    if _has_tables(reference):  # lowering drops a product with a table's 0, even if the other factor is infinite
        others = [expected for expected in others if not _not_finite(expected)]
    return [tried[0], *others]


def _first_without_hazard(program: Program, candidates: Iterable[Arrays], rng: np.random.Generator) -> Case:
    for given in candidates:
        try:
            return [Expected(program, given, watch=Watch(rng))]
        except HazardError:
            continue
    return []


def _specials(program: Program) -> Iterator[tuple[float, ...]]:
    """NaN comes apart from the infinities, since it is no hazard to a sum."""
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
    density = _SPECIAL_SHARE / max((_terms(site.block) for site in program.sites), default=1)
    changed = {at: inputs.sprinkled(usual[at], rng, specials, density) for at in floats}
    yield {**usual, **changed}
    if len(floats) > 1:
        for at in floats:
            yield {**usual, at: changed[at]}


def _not_finite(expected: Expected) -> int:
    return sum(int(np.count_nonzero(~np.isfinite(values))) for values in expected.values.values())


def _has_tables(program: Program) -> bool:
    return any(isinstance(node, Lookup) for site in program.sites for node in walk(site.block.value))


def _ordinary_draws(program: Program) -> Iterator[inputs.Draw]:
    if _is_solver(program):
        yield inputs.dominant
    yield inputs.modest if _converts_integers(program) else inputs.ordinary
    yield inputs.positive


def _converts_integers(program: Program) -> bool:
    """Whether integers may become floats. Those of their whole range would then drown all other terms, or overflow."""
    casts = (node for site in program.sites for node in walk(site.block.value) if isinstance(node, Cast))
    converts = any(cast.dtype in FLOATS and cast.value.dtype not in FLOATS and any(loads(cast)) for cast in casts)
    return converts and any(buffer.dtype not in FLOATS for buffer in program.inputs)


def _is_solver(program: Program) -> bool:
    """Whether it works in place and divides by what may be a pivot. A random matrix would magnify its errors."""
    if not depends_on_order(program):
        return False
    for node in (node for site in program.sites for node in walk(site.block.value)):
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


def _terms(block: Block) -> int:
    """How many runs meet in one element. In plain loops a sum has no reduction axes."""
    if block.reducer:
        return prod(axis.extent for axis in block.reduce_axes)
    return prod(axis.extent for axis in block.axes if all(axis not in index.vars for index in block.target.indices))


def _draws_for_sums(program: Program) -> Iterator[inputs.Draw]:
    blocks = [site.block for site in program.sites if site.block.buffer.dtype in FLOATS]
    sums = [block for block in blocks if block.reducer == "sum" or block.buffer in block.inputs]
    if not is_large(program) or any(block.buffer.dtype in HALVES or _terms(block) > _LONG_SUM for block in sums):
        yield inputs.whole
    density = min((_EXACT_TERMS[block.buffer.dtype] / _terms(block) for block in sums), default=1.0)
    if density < 1:
        yield partial(inputs.sparse, density=density)
        yield partial(inputs.sparse, density=sqrt(density))  # for terms that are products of two inputs


def _draws_for_choices(program: Program) -> Iterator[inputs.Draw]:
    extremes = [site.block for site in program.sites if site.block.reducer in ("max", "min")]
    found, tipping = choices(program), thresholds(program)
    if not found and not extremes:
        return
    # Where rows are many, chance puts some row's maximum at each end.
    if not is_large(program) or any(_terms(block) > block.buffer.size for block in extremes):
        yield partial(inputs.sorted_values, descending=False)
        yield partial(inputs.sorted_values, descending=True)
    draws = min(_SPARE // cost(program), _MOST_CHOICE_DRAWS)
    # Ordinary inputs take a ReLU both ways already.
    if any(choice.operator in COMPARISONS for choice in found) or any(map(any, tipping.values())):
        draws = max(draws, 2)

    def near_thresholds(buffer: Buffer, rng: np.random.Generator, in_runs: bool) -> Values:
        return inputs.around(buffer, rng, tipping[buffer], in_runs)

    for number in range(draws):
        # Only chance decides which of a row's elements is its maximum.
        if not found or (extremes and number % 4 == 3):
            yield inputs.modest
        else:
            yield partial(near_thresholds, in_runs=number % 3 == 1)
