"""What the exported `main` runs the kernel on, and what it must then find. The values are the reference evaluator's.

Both are small for a kernel of any size. An input is drawn from a short pool by a hash of each element's position. An
output is cut into spans, and each span has a sum, with a hash's signs, to which every element contributes.
templates/main.c does the same arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.arrays import Values
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, itemsize, numpy_dtype
from workbench.ir.program import Program
from workbench.reference.ordered import depends_on_order
from workbench.runtime.checking import inputs
from workbench.runtime.checking.cases import count_not_finite, ordinary_draws
from workbench.runtime.checking.compare import Expected
from workbench.runtime.checking.queries import cost, is_large
from workbench.runtime.checking.valid_indices import with_valid_indices
from workbench.runtime.checking.verdict import intrinsic_errors
from workbench.runtime.memory import Arrays, as_bits
from workbench.toolchain.activity import note

POOL = 128
_SPANS = 1024  # of all outputs together
_FEWEST_SPANS = 64  # of one
_LONG_SPAN = 16  # elements
_LOW_BITS = {"float32": 2**16 - 1, "float64": 2**45 - 1}  # these come from the hash, so that few values are equal
# `check` widens a tolerance by further noisy runs when it has to. These are fixed beforehand, and so start wider.
_MARGIN = 3
_HUGE = 2**30  # statements
STAND_INS = {"nan": 12345.0, "posinf": 23456.0, "neginf": -34567.0}


@dataclass(frozen=True, slots=True)
class Recipe:
    """An input's elements are those of `pool`, as bits, with their `low_bits` changed.

    If the input has no more elements than that, the pool is the input. Otherwise, with a `side`, the diagonals of its
    square matrices come from the pool's second half.
    """

    pool: Values
    low_bits: int = 0
    side: int = 0


@dataclass(frozen=True, slots=True)
class Sums:
    """Of an output's spans, of `length` elements each."""

    length: int
    sums: Values
    tolerances: Values


@dataclass(frozen=True, slots=True)
class Expectations:
    """A recipe for each input that is not bound, by its position, and the sums of each output."""

    recipes: dict[int, Recipe]
    outputs: list[Sums]


def expectations(program: Program, reference: Program, bound: Arrays) -> Expectations:
    """For kernels of `reference`. The scheduled `program` only tells how coarsely its intrinsics round."""
    note("evaluating the reference")
    rng = np.random.default_rng(0)
    tried = []
    for draw in ordinary_draws(reference):
        recipes = {}
        given = {}
        for position, buffer in enumerate(reference.inputs):
            if position in bound:
                given[position] = bound[position]
            else:
                recipes[position] = _recipe(reference, buffer, draw, rng)
                given[position] = _following(recipes[position], buffer, position)
        expected = Expected(reference, given)
        tried.append((count_not_finite(expected), recipes, expected))
        if not count_not_finite(expected):
            break
    _, recipes, expected = min(tried, key=lambda attempt: attempt[0])

    intrinsics = intrinsic_errors(program, reference)
    spans = max(_SPANS // len(reference.outputs), _FEWEST_SPANS)
    outputs = []
    for name in expected.names:
        tolerances = expected.tolerances(name, intrinsics, _noisy_runs(reference, spans))
        outputs.append(_sums(expected.values[name].reshape(-1), tolerances, spans))
    return Expectations(recipes, outputs)


def _noisy_runs(reference: Program, spans: int) -> int:
    """One element may hardly move in a few runs, by chance. Among the many of a long span, that evens out."""
    if cost(reference) > _HUGE:
        return 2
    if is_large(reference):
        return 4
    has_long_spans = all(output.size >= _LONG_SPAN * spans for output in reference.outputs)
    if has_long_spans:
        return 6
    return 12 if depends_on_order(reference) else 32  # each run of the former is slow


def _hashes(count: int, seed: int) -> Values:
    """64 well-mixed bits for each position."""
    bits = np.arange(count, dtype=np.uint64)
    bits += np.uint64((seed << 48) + 1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return bits


def _recipe(program: Program, buffer: Buffer, draw: inputs.Draw, rng: np.random.Generator) -> Recipe:
    values = with_valid_indices(program, buffer, draw(buffer, rng), rng)
    if buffer.size <= POOL:
        return Recipe(as_bits(np.ascontiguousarray(values)))
    low_bits = _LOW_BITS.get(buffer.dtype, 0)
    if draw is not inputs.dominant or not inputs.is_square(buffer):
        return Recipe(as_bits(rng.choice(values.reshape(-1), POOL, replace=False)), low_bits)
    side = buffer.shape[-1]
    is_diagonal = np.broadcast_to(np.eye(side, dtype=bool), buffer.shape)
    others = values[~is_diagonal] if side > 1 else values.reshape(-1)
    halves = rng.choice(others, POOL // 2), rng.choice(values[is_diagonal], POOL // 2)
    return Recipe(as_bits(np.concatenate(halves)), low_bits, side)


def _following(recipe: Recipe, buffer: Buffer, seed: int) -> Values:
    bits = recipe.pool
    if buffer.size > POOL:
        hashes = _hashes(buffer.size, seed)
        picks = (hashes >> np.uint64(48)) % np.uint64(POOL)
        if recipe.side:
            is_diagonal = np.broadcast_to(np.eye(recipe.side, dtype=bool), buffer.shape).reshape(-1)
            picks = picks % np.uint64(POOL // 2) + is_diagonal * np.uint64(POOL // 2)
        bits = bits[picks] ^ (hashes & np.uint64(recipe.low_bits)).astype(f"u{itemsize(buffer.dtype)}")
    return bits.view(numpy_dtype(buffer.dtype)).reshape(buffer.shape)


def _sums(values: Values, tolerances: Values, spans: int) -> Sums:
    length = ceil_div(values.size, spans)
    starts = np.arange(0, values.size, length)
    terms = np.nan_to_num(values.astype(np.float64), **STAND_INS)  # type: ignore[call-overload]
    terms[_hashes(values.size, 0) >> np.uint64(63) == 1] *= -1
    with np.errstate(all="ignore"):
        # The signs make the errors of a span add up as independent ones do, whatever they have in common.
        allowed = _MARGIN * np.hypot.reduceat(tolerances, starts)
        sizes = np.add.reduceat(np.abs(terms), starts)
        is_exact = values.dtype.name not in FLOATS and sizes.max() < 2**53
        if not is_exact:  # the sums themselves are rounded
            allowed += sizes * (length - 1) * 2.0**-52
        return Sums(length, np.add.reduceat(terms, starts), allowed)
