"""What counts as the same answer: each element may be as far off as rounding can move that element.

The evaluator runs again with noise in every rounding, and an element's tolerance is about twice as far as it moves.
Tolerances only grow, so runs are made only while some element is outside its own: none for a kernel that is exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, sqrt

import numpy as np

from workbench.arrays import Values
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import COMPARISONS, Binary, Cast, Expr, Unary, loads
from workbench.ir.program import Program
from workbench.reference.evaluate import evaluate_buffers
from workbench.reference.noise import SMALLEST_NORMAL, UNIT_ROUNDOFF, Noise
from workbench.reference.ordered import depends_on_order
from workbench.runtime.checking.accuracy import in_float64
from workbench.runtime.checking.hazards import Watch
from workbench.runtime.checking.queries import blocks_in, expressions_in, is_large
from workbench.runtime.checking.valid_indices import clamping
from workbench.runtime.memory import Arrays, element_name

_MARGIN = 2.2
_MOST_RUNS = 32
# What follows spares a large program most of its runs.
_PATIENCE = 6  # runs in a row that bring no element within its tolerance
_EARLY_RUNS = 4
_PLAINLY_WRONG = 0.1  # the share of elements that are still outside after those
_NEAR_ENOUGH = {"float64": 1e-10, "float32": 1e-5}  # of the element's own value
_MOST_BORROWED = 256


@dataclass(frozen=True, slots=True)
class Difference:
    """How far an array is from what was expected. `detail` shows the worst element, if any is outside its tolerance.

    `error` and `tolerance` are then that element's own, and otherwise the largest, over the largest expected value.
    """

    error: float
    tolerance: float
    detail: str = ""


class Expected:
    """What `program` leaves in the buffers `names`, or else in its outputs, for the inputs `given`."""

    def __init__(
        self, program: Program, given: Arrays, names: list[str] | None = None, watch: Watch | None = None
    ) -> None:
        self.program = clamping(program)
        self.given = given
        self.names = names or [buffer.name for buffer in program.outputs]
        self.values = self._evaluate(self.program, watch)
        self._tolerances: dict[frozenset[tuple[str, float]], _Tolerances] = {}

    @cached_property
    def exact(self) -> dict[str, Values]:
        """The values when every float is a float64."""
        wide = in_float64(self.program)
        return self._evaluate(wide) if wide else self.values

    def compare(
        self, name: str, got: Values, intrinsics: Mapping[str, float], among: Values | None = None
    ) -> Difference:
        """Judge the elements where `among` is true, or all. `intrinsics` is as for `Noise`."""
        expected = self.values[name].reshape(-1)
        got = got.reshape(-1)
        differs = got != expected
        if among is not None:
            differs &= among.reshape(-1)
        places = np.flatnonzero(differs)
        if not places.size:
            return Difference(0.0, 0.0)
        gaps = _gaps(got[places], expected[places])
        allowed = self._tolerances_for(intrinsics).covering(name, places, gaps)
        outside = np.flatnonzero(gaps > allowed)
        if not outside.size:
            return _within_tolerance(expected, gaps, allowed)

        with np.errstate(all="ignore"):
            worst = outside[np.argmax(gaps[outside] - allowed[outside])]
        place = int(places[worst])
        ours, theirs = float(got[place]), float(expected[place])
        element = element_name(name, self.values[name].shape, place)
        detail = f"{element} is {ours:.10g}, and should be {theirs:.10g}"
        scale = abs(theirs) if 0 < abs(theirs) < inf else 1.0
        return Difference(float(gaps[worst]) / scale, float(allowed[worst]) / scale, detail)

    def tolerances(self, name: str, intrinsics: Mapping[str, float], runs: int) -> Values:
        """Each element's tolerance after so many noisy runs, flat. It is for results that are not there yet."""
        return self._tolerances_for(intrinsics).after(name, runs)

    def prepare(self) -> None:
        """Does now what most comparisons will need, so that it counts against no kernel's time limit."""
        self.exact  # noqa: B018
        sums = [block for block in blocks_in(self.program) if block.reducer == "sum"]
        runs = 2 if len(sums) > 1 else 1
        for _ in range(runs):
            self._tolerances_for({}).run()

    def _tolerances_for(self, intrinsics: Mapping[str, float]) -> _Tolerances:
        key = frozenset(intrinsics.items())
        if key not in self._tolerances:
            self._tolerances[key] = _Tolerances(self, intrinsics)
        return self._tolerances[key]

    def with_noise(self, noise: Noise) -> dict[str, Values]:
        return self._evaluate(self.program, noise)

    def _evaluate(self, program: Program, noise: Noise | None = None) -> dict[str, Values]:
        arrays = []
        for buffer, values in zip(program.inputs, self.given.values(), strict=True):
            is_widened = values.dtype.name != buffer.dtype
            arrays.append(values.astype(buffer.dtype) if is_widened else values)
        memory = evaluate_buffers(program, *arrays, noise=noise)
        return {buffer.name: values for buffer, values in memory.items() if buffer.name in self.names}


def _within_tolerance(expected: Values, gaps: Values, allowed: Values) -> Difference:
    """The largest gap and the largest tolerance, over the largest finite expected magnitude."""
    sizes = np.abs(expected.astype(np.float64))
    scale = float(sizes.max(where=np.isfinite(sizes), initial=0)) or 1.0
    judged = np.isfinite(allowed)
    error = float(gaps.max(where=judged, initial=0))
    tolerance = float(allowed.max(where=judged, initial=0))
    return Difference(error / scale, tolerance / scale)


class _Tolerances:
    """How far each element has moved in the noisy runs so far."""

    def __init__(self, expected: Expected, intrinsics: Mapping[str, float]) -> None:
        self._expected = expected
        self._intrinsics = intrinsics
        self._runs = 0
        self._moves = {name: np.zeros(values.size) for name, values in expected.values.items()}
        self._norms = {name: np.zeros(values.size) for name, values in expected.values.items()}
        nodes = list(expressions_in(expected.program))
        self._rounds = any(node.dtype in FLOATS for node in nodes)
        self._jumps = any(map(_jumps, nodes))
        self._large = is_large(expected.program)

    def covering(self, name: str, places: Values, gaps: Values) -> Values:
        """The tolerances at `places`, once they cover `gaps` or more runs would be of no use."""
        outside: list[int] = []  # how many elements were, after each run
        while True:
            allowed = self._allowed(name, places)
            outside.append(int(np.count_nonzero(gaps > allowed)))
            if not outside[-1] or not self._is_worth_another_run(name, outside):
                return allowed
            self.run()

    def after(self, name: str, runs: int) -> Values:
        while self._rounds and self._runs < runs:
            self.run()
        return self._allowed(name, np.arange(self._moves[name].size))

    def _is_worth_another_run(self, name: str, outside: list[int]) -> bool:
        """Stopping early leaves tolerances smaller, so it cannot let a wrong kernel pass."""
        if not self._rounds or self._runs >= _MOST_RUNS:
            return False
        if not self._large:
            return True
        is_stuck = len(outside) > _PATIENCE and outside[-1] == outside[-1 - _PATIENCE]
        many = max(_PLAINLY_WRONG * self._moves[name].size, 100)
        is_plainly_wrong = self._runs >= _EARLY_RUNS and outside[-1] > many
        return not is_stuck and not is_plainly_wrong

    def _next_noise(self) -> Noise:
        """Where values can jump, runs come in pairs that push each value both ways."""
        seed, sign = self._runs, 1
        if self._jumps:
            seed = self._runs // 2
            sign = -1 if self._runs % 2 else 1
        return Noise(np.random.default_rng([1, seed]), sign, self._intrinsics)

    def run(self) -> None:
        """Evaluate once more with noise, and widen the tolerances of the elements that moved further."""
        expected = self._expected
        noisy = expected.with_noise(self._next_noise())
        for name, moves in self._moves.items():
            move = _gaps(noisy[name], expected.values[name])
            if not self._jumps:  # the root mean square is steadier, but a jump must count in full
                norms = self._norms[name]
                np.hypot(norms, move, out=norms)
                move = norms / sqrt(self._runs + 1)
            np.maximum(moves, move, out=moves)
            if not self._runs and depends_on_order(expected.program):
                # Here the evaluator adds in the program's own type, and may drift where a regrouped sum does not.
                drift = _gaps(expected.exact[name], expected.values[name])
                np.maximum(moves, drift, out=moves, where=moves > 0)
        self._runs += 1

    def _allowed(self, name: str, places: Values) -> Values:
        values = self._expected.values[name].reshape(-1)
        dtype = values.dtype.name
        moves = self._moves[name]
        allowed: Values = _MARGIN * moves[places]
        if dtype not in FLOATS:
            return allowed
        # A device may flush what is too small to be normal, but not a float16.
        if dtype == "float16":
            allowed += SMALLEST_NORMAL[dtype] * 2 * UNIT_ROUNDOFF[dtype]  # the smallest subnormal
        else:
            allowed += SMALLEST_NORMAL[dtype]
        if not self._large:
            return allowed
        # Among millions, some elements hardly move by chance. Those borrow from the usual one, up to a point.
        some = moves[:: len(moves) // 10_007 + 1]
        usual = _MARGIN * float(np.median(some[some > 0])) if some.any() else 0.0
        borrowed = np.minimum(_MOST_BORROWED * allowed, usual)
        sizes = np.abs(values[places].astype(np.float64))
        near_enough = _NEAR_ENOUGH.get(dtype, 0) * np.nan_to_num(sizes, posinf=0)
        allowed = np.maximum(allowed, borrowed)
        return np.asarray(np.maximum(allowed, near_enough))


def _jumps(expr: Expr) -> bool:
    """Whether the slightest change of a float may change it by much."""
    match expr:
        case Cast(value, dtype):
            return value.dtype in FLOATS and dtype not in FLOATS
        case Unary("floor" | "round" | "sort_key", value):
            return True
        case Binary(operator, left) if operator in (*COMPARISONS, "//", "%"):
            return left.dtype in FLOATS and any(loads(expr))
    return False


def _gaps(got: Values, expected: Values) -> Values:
    """The absolute differences, flat. They are infinite where a NaN or an infinity does not match."""
    with np.errstate(all="ignore"):
        ours, theirs = got.reshape(-1), expected.reshape(-1)
        if theirs.dtype.name not in FLOATS:
            distances = np.abs(ours.astype(np.float64) - theirs)
            # Large integers that differ may be the same float64, and are still at least 1 apart.
            return np.asarray(np.maximum(distances, ours != theirs))
        gaps: Values = np.abs(ours.astype(np.float64) - theirs.astype(np.float64))
        odd = np.flatnonzero(np.isnan(gaps))
        same = (ours[odd] == theirs[odd]) | (np.isnan(ours[odd]) & np.isnan(theirs[odd]))
        gaps[odd] = np.where(same, 0, inf)
    return gaps
