"""Choices left to chance. Each records its decision in the trace, and obeys one that is supplied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import comb, isqrt, prod
from random import Random

import numpy as np

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.limits import MAX_LOOP_DEPTH
from workbench.ir.memo import memoized
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.primitives.declare import (
    BlockArg,
    Elsewhere,
    IntArg,
    IntsArg,
    LoopArg,
    MaybeIntArg,
    MaybeIntsArg,
    NumbersArg,
    Outcome,
    RandomArg,
    primitive,
)
from workbench.primitives.inlining import compute_inline
from workbench.primitives.invariants import check_invariants
from workbench.primitives.placement import accepts, consumer_loops, move_producer

_TRIAL_BATCH = 2**16


@memoized(256)
def _primes_of(number: int) -> tuple[int, ...]:
    """The distinct prime factors, by trial division. It goes in batches: an extent may have no factor below 2**24."""
    primes = []
    first = 2
    while first * first <= number:
        batch = np.arange(first, min(first + _TRIAL_BATCH, isqrt(number) + 1), dtype=np.int64)
        for divisor in batch[number % batch == 0].tolist():
            if number % divisor == 0:  # a composite one no longer does, once its own factors are gone
                primes.append(divisor)
            while number % divisor == 0:
                number //= divisor
        first += _TRIAL_BATCH
    return (*primes, number) if number > 1 else tuple(primes)


def _powers(number: int, primes: Sequence[int]) -> dict[int, int]:
    """How often each of `primes` divides `number`."""
    powers = dict.fromkeys(primes, 0)
    for prime in primes:
        while number % prime == 0:
            number //= prime
            powers[prime] += 1
    return powers


def divisors(number: int) -> list[int]:
    """All positive divisors, in rising order."""
    options = []
    for prime, power in _powers(number, _primes_of(number)).items():
        options.append([prime**n for n in range(power + 1)])
    return sorted(map(prod, product(*options)))


def _draw_tile(extent: int, n: int, limit: int, random: Random) -> list[int]:
    """Uniform over the ordered factorisations whose last factor is within `limit`."""
    if n == 1:
        return [extent]
    primes = _primes_of(extent)
    lasts = [divisor for divisor in divisors(extent) if limit < 0 or divisor <= limit]
    ways = []
    for last in lasts:
        # Each prime's power is distributed over the other n - 1 factors, independently of the other primes.
        powers = _powers(extent // last, primes).values()
        ways.append(prod(comb(power + n - 2, power) for power in powers))
    (last,) = random.choices(lasts, ways)
    factors = [1] * (n - 1)
    for prime, power in _powers(extent // last, primes).items():
        # Stars and bars: the stars before the first bar go to the first factor, and so on.
        for rank, star in enumerate(sorted(random.sample(range(power + n - 2), power))):
            factors[star - rank] *= prime
    return [*factors, last]


def _repaired_tile(extent: int, decision: Sequence[int]) -> list[int]:
    factors: list[int] = []
    for factor in reversed(decision[1:]):
        factors.insert(0, factor if extent % factor == 0 else extent)
        extent //= factors[0]
    return [extent, *factors]


@primitive
def sample_perfect_tile(
    program: Program,
    loop: LoopArg,
    n: IntArg,
    max_innermost_factor: IntArg = 16,
    decision: MaybeIntsArg = None,
    *,
    random: RandomArg,
) -> Outcome:
    """Draw `n` factors whose product is the loop's extent, the last at most `max_innermost_factor` (-1: no limit).

    A `decision` made for another extent is repaired: from the inside out, a factor that does not divide what
    remains becomes all that remains.
    """
    if not 1 <= n <= MAX_LOOP_DEPTH or max_innermost_factor == 0:
        raise ScheduleError(f"A tile has 1 to {MAX_LOOP_DEPTH} factors and a limit that is positive or -1.")
    if decision is not None and (len(decision) != n or min(decision) < 1):
        raise ScheduleError(f"The decision must be {n} positive factors, not {list(decision)}.")
    if decision is None:
        decision = _draw_tile(loop.extent, n, max_innermost_factor, random)
    factors = _repaired_tile(loop.extent, decision)
    return Outcome(program, factors, {"decision": factors})


@primitive
def sample_categorical(
    program: Program, candidates: IntsArg, probs: NumbersArg = None, decision: MaybeIntArg = None, *, random: RandomArg
) -> Outcome:
    """Draw one of `candidates`, with weights `probs` or else uniformly. The decision is its index."""
    weights = [1] * len(candidates) if probs is None else probs
    if not candidates or len(weights) != len(candidates) or min(weights) < 0 or not any(weights):
        raise ScheduleError(
            f"There must be one weight for each candidate, none negative and not all 0: {candidates}, {probs}."
        )
    if decision is None:
        (decision,) = random.choices(range(len(candidates)), probs)
    if not 0 <= decision < len(candidates):
        raise ScheduleError(
            f"The decision is an index into the {len(candidates)} candidates, so it cannot be {decision}."
        )
    return Outcome(program, candidates[decision], {"decision": decision})


def _worthwhile_loops(program: Program, site: Site) -> Iterator[tuple[int, Var]]:
    """The consumers' loops, down to where a producer would be recomputed at each step of a reduction axis."""
    readers = program.readers(site.block.buffer)
    spatial = [is_spatial(loop) for loop in readers[0].loops] if readers else []
    inside_reduction = False
    for position, loop in enumerate(consumer_loops(program, site)):
        if loop.extent == 1:
            continue
        if spatial[position] and inside_reduction:
            return
        if not any(spatial[position:]):  # only reduction loops remain
            return
        if not spatial[position]:
            inside_reduction = True
        yield position, loop.var


def _is_legal(program: Program, site: Site, place: Var | Elsewhere) -> bool:
    if isinstance(place, Var):
        return accepts(partial(move_producer, program, site, keep_unit_loops=True), place)
    if place is Elsewhere.ROOT:
        return True
    try:
        check_invariants(program, compute_inline(program, site).program)
    except ScheduleError:
        return False
    return True


@primitive
def sample_compute_location(
    program: Program, block: BlockArg, decision: MaybeIntArg = None, *, random: RandomArg
) -> Outcome:
    """Draw a legal place for `compute_at`: -2 inlines, -1 stays, and n is the first consumer's loop number n.

    A `decision` that is not legal drops to the nearest lower one that is.
    """
    places: dict[int, Var | Elsewhere] = {place.value: place for place in Elsewhere}
    places |= _worthwhile_loops(program, block)
    if decision is None:
        order = random.sample(list(places), len(places))
    else:
        order = sorted((position for position in places if position <= decision), reverse=True)
    for position in order:
        if _is_legal(program, block, places[position]):
            return Outcome(program, places[position], {"decision": position})
    return Outcome(program, Elsewhere.ROOT, {"decision": Elsewhere.ROOT.value})
