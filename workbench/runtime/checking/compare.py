"""What counts as the same answer: each element may be as far off as rounding can move that element.

The evaluator runs again with noise in every rounding, and an element's tolerance is about twice as far as it moves.
Tolerances only grow, so runs are made only while some element is outside its own: none for a kernel that is exact.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod, sqrt

import numpy as np

from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import COMPARISONS, Binary, Cast, Expr, Unary, loads, walk
from workbench.ir.program import Program
from workbench.reference.evaluate import Values, evaluate_buffers
from workbench.reference.noise import SMALLEST_NORMAL, UNIT_ROUNDOFF, Noise
from workbench.reference.ordered import depends_on_order, runs_one_by_one
from workbench.runtime.checking.accuracy import in_float64
from workbench.runtime.checking.hazards import Watch
from workbench.runtime.memory import Arrays, element_name

_MARGIN = 2.2
_MOST_RUNS = 32
_LARGE = 2**22  # statements
_ONE_BY_ONE_COST = 64
# What follows spares a large program most of its runs.
_PATIENCE = 6  # runs in a row that bring no element within its tolerance
_PLAINLY_WRONG = 0.1  # the share of elements that are still outside after 4 runs
_NEAR_ENOUGH = {"float64": 1e-10, "float32": 1e-5}  # of the element's own value
_MOST_BORROWED = 256


def cost(program: Program) -> int:
    """Roughly the statements that it runs. Those that the evaluator runs one by one count for more."""
    runs = sum(prod(axis.extent for axis in site.block.axes) for site in program.sites)
    return runs + _ONE_BY_ONE_COST * runs_one_by_one(program)


def is_large(program: Program) -> bool:
    return cost(program) > _LARGE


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
        self.program, self.given = program, given
        self.names = names or [buffer.name for buffer in program.outputs]
        self.values = self._evaluate(program, watch)
        self._tolerances: dict[frozenset[tuple[str, float]], _Tolerances] = {}

    @cached_property
    def exact(self) -> dict[str, Values]:
        """The values when every float is a float64."""
        wide = in_float64(self.program)
        return self._evaluate(wide) if wide else self.values

    def compare(
        self, name: str, got: Values, intrinsics: Mapping[str, float], among: Values | None = None
    ) -> Difference:
        """Judges the elements where `among` is true, or all. `intrinsics` is as for `Noise`."""
        expected = self.values[name].reshape(-1)
        got = got.reshape(-1)
        differs = got != expected
        places = np.flatnonzero(differs if among is None else differs & among.reshape(-1))
        if not places.size:
            return Difference(0.0, 0.0)
        gaps = _gaps(got[places], expected[places])
        tolerances = self._tolerances_for(intrinsics)
        allowed = tolerances.covering(name, places, gaps)
        outside = np.flatnonzero(gaps > allowed)
        if not outside.size:
            sizes = np.abs(expected.astype(np.float64))
            scale = float(sizes.max(where=np.isfinite(sizes), initial=0)) or 1.0
            judged = np.isfinite(allowed)
            error, tolerance = (float(each.max(where=judged, initial=0)) for each in (gaps, allowed))
            return Difference(error / scale, tolerance / scale)
        with np.errstate(all="ignore"):
            worst = outside[np.argmax(gaps[outside] - allowed[outside])]
        place = int(places[worst])
        ours, theirs = float(got[place]), float(expected[place])
        detail = f"{element_name(name, self.values[name].shape, place)} is {ours:.10g}, and should be {theirs:.10g}"
        scale = abs(theirs) if 0 < abs(theirs) < inf else 1.0
        return Difference(float(gaps[worst]) / scale, float(allowed[worst]) / scale, detail)

    def prepare(self) -> None:
        """Does now what most comparisons will need, so that it counts against no kernel's time limit."""
        self.exact  # noqa: B018
        sums = sum(site.block.reducer == "sum" for site in self.program.sites)
        for _ in range(2 if sums > 1 else 1):
            self._tolerances_for({}).run()

    def _tolerances_for(self, intrinsics: Mapping[str, float]) -> _Tolerances:
        key = frozenset(intrinsics.items())
        if key not in self._tolerances:
            self._tolerances[key] = _Tolerances(self, intrinsics)
        return self._tolerances[key]

    def with_noise(self, noise: Noise) -> dict[str, Values]:
        return self._evaluate(self.program, noise)

    def _evaluate(self, program: Program, noise: Noise | None = None) -> dict[str, Values]:
        pairs = zip(program.inputs, self.given.values(), strict=True)
        arrays = [
            values if values.dtype.name == buffer.dtype else values.astype(buffer.dtype) for buffer, values in pairs
        ]
        memory = evaluate_buffers(program, *arrays, noise=noise)
        return {buffer.name: values for buffer, values in memory.items() if buffer.name in self.names}


class _Tolerances:
    """How far each element has moved in the noisy runs so far."""

    def __init__(self, expected: Expected, intrinsics: Mapping[str, float]) -> None:
        self._expected, self._intrinsics, self._runs = expected, intrinsics, 0
        self._moves = {name: np.zeros(values.size) for name, values in expected.values.items()}
        self._norms = {name: np.zeros(values.size) for name, values in expected.values.items()}
        nodes = [node for site in expected.program.sites for node in walk(site.block.value)]
        self._rounds = any(node.dtype in FLOATS for node in nodes)
        self._jumps = any(map(_jumps, nodes))
        self._large = is_large(expected.program)

    def covering(self, name: str, places: Values, gaps: Values) -> Values:
        """The tolerances at `places`, once they cover `gaps` or more runs would be of no use."""
        left: list[int] = []
        while True:
            allowed = self._allowed(name, places)
            left.append(int(np.count_nonzero(gaps > allowed)))
            if not left[-1] or not self._rounds or self._runs >= _MOST_RUNS:
                return allowed
            if self._large:
                stuck = len(left) > _PATIENCE and left[-1] == left[-1 - _PATIENCE]
                if stuck or (self._runs >= 4 and left[-1] > max(_PLAINLY_WRONG * self._moves[name].size, 100)):
                    return allowed
            self.run()

    def run(self) -> None:
        expected = self._expected
        seed, turn = divmod(self._runs, 2) if self._jumps else (self._runs, 0)
        noisy = expected.with_noise(Noise(np.random.default_rng([1, seed]), -1 if turn else 1, self._intrinsics))
        for name, moves in self._moves.items():
            move = _gaps(noisy[name], expected.values[name])
            if not self._jumps:  # the root mean square is steadier, but a jump must count in full
                move = np.hypot(self._norms[name], move, out=self._norms[name]) / sqrt(self._runs + 1)
            np.maximum(moves, move, out=moves)
            if not self._runs and depends_on_order(expected.program):
                # Here the evaluator adds in the program's own type, and may drift where a regrouped sum does not.
                np.maximum(moves, _gaps(expected.exact[name], expected.values[name]), out=moves, where=moves > 0)
        self._runs += 1

    def _allowed(self, name: str, places: Values) -> Values:
        values = self._expected.values[name].reshape(-1)
        dtype, moves = values.dtype.name, self._moves[name]
        allowed: Values = _MARGIN * moves[places]
        if dtype not in FLOATS:
            return allowed
        # A device may flush what is too small to be normal, but not a float16.
        allowed += SMALLEST_NORMAL[dtype] * (2 * UNIT_ROUNDOFF[dtype] if dtype == "float16" else 1)
        if not self._large:
            return allowed
        # Among millions, some elements hardly move by chance. Those borrow from the usual one, up to a point.
        some = moves[:: len(moves) // 10_007 + 1]
        usual = _MARGIN * float(np.median(some[some > 0])) if some.any() else 0.0
        sizes = np.nan_to_num(np.abs(values[places].astype(np.float64)), posinf=0)
        allowed = np.maximum(allowed, np.minimum(_MOST_BORROWED * allowed, usual))
        return np.asarray(np.maximum(allowed, _NEAR_ENOUGH.get(dtype, 0) * sizes))


def _jumps(expr: Expr) -> bool:
    """Whether the slightest change of a float may change it by much."""
    match expr:
        case Cast(value, dtype):
            return value.dtype in FLOATS and dtype not in FLOATS
        case Unary("floor" | "round", value):
            return True
        case Binary(operator, left) if operator in (*COMPARISONS, "//", "%"):
            return left.dtype in FLOATS and any(loads(expr))
    return False


def _gaps(got: Values, expected: Values) -> Values:
    """Flat, and infinite where a NaN or an infinity does not match."""
    with np.errstate(all="ignore"):
        ours, theirs = got.reshape(-1), expected.reshape(-1)
        if theirs.dtype.name not in FLOATS:
            return np.asarray(np.maximum(np.abs(ours.astype(np.float64) - theirs), ours != theirs))
        gaps: Values = np.abs(ours.astype(np.float64) - theirs.astype(np.float64))
        odd = np.flatnonzero(np.isnan(gaps))
        same = (ours[odd] == theirs[odd]) | (np.isnan(ours[odd]) & np.isnan(theirs[odd]))
        gaps[odd] = np.where(same, 0, inf)
    return gaps
