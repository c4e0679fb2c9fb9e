"""`wb.argmax` and `wb.argmin`, as an ordinary `wb.min` of integers that hold both a value's rank and its position.

    I_key[i] = min over k of rank(X[i, k]) * 2**32 + k
    I[i] = I_key[i] & 0xFFFFFFFF

No two keys are equal, so every order of reducing them gives the first of the best values.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Axes, Reduction
from workbench.frontend.expressions.values import NotAValue, Value, as_value, derived, is_index, select
from workbench.ir.dtypes import FLOATS, itemsize
from workbench.ir.expr import SORT_KEY, Const, Unary
from workbench.ir.index import Var, row_major

_POSITIONS = 2**32
_BEST_RANK = -(2**31)


@dataclass(frozen=True, eq=False)
class ArgReduction(NotAValue):
    """The first position along `axes` at which `term` has its "max" or its "min"."""

    reducer: str
    term: Value
    axes: tuple[Var, ...]

    @property
    def misuse(self) -> str:
        return f"wb.arg{self.reducer} must be the whole body of a wb.compute. Use its result in a second stage."

    @property
    def extreme(self) -> Reduction | None:
        """The reduction that `keys` needs first, where a value is too wide to share an integer with a position."""
        return Reduction(self.reducer, self.term, self.axes) if itemsize(self.term.dtype) == 8 else None

    def keys(self, extreme: Value | None) -> Reduction:
        rank = self._rank(self.term) if extreme is None else self._wide_rank(extreme)
        position = row_major([axis.index for axis in self.axes], [axis.extent for axis in self.axes])
        high_half = rank * Value(Const(_POSITIONS, "int64"))
        return Reduction("min", high_half + Value(position, weak=True), self.axes)

    def _rank(self, value: Value) -> Value:
        """An int64 that fits 32 bits, and is least for the best value."""
        if value.dtype in FLOATS:
            narrow = value.astype("float32")
            ordered = -narrow if self.reducer == "max" else narrow
            return derived(Unary(SORT_KEY, ordered.expr), ordered).astype("int64")
        if value.dtype == "uint32":
            value = value ^ 2**31
        wide = value.astype("int32").astype("int64")
        return ~wide if self.reducer == "max" else wide

    def _wide_rank(self, extreme: Value) -> Value:
        """The others keep their order too: a term that is computed again, and rounds otherwise, may miss `extreme`."""
        is_best = self.term >= extreme if self.reducer == "max" else self.term <= extreme
        return select(is_best, _BEST_RANK, self._rank(self.term.astype("float32")))


def position_in(key: Value) -> Value:
    return key & (_POSITIONS - 1)


def _position_of(reducer: str, term: object, axis: Axes | None) -> ArgReduction:
    axes = functions.reduction_vars(f"arg{reducer}", axis)
    if prod(var.extent for var in axes) > _POSITIONS:
        raise WorkbenchError(f"wb.arg{reducer} can choose among 2**32 values at most.")
    value = as_value(term)
    if value.dtype == "bool":
        value = value.astype("int32")
    elif value.weak or is_index(value.expr):
        value = value.astype(value.dtype)
    return ArgReduction(reducer, value, axes)


def argmax(term: object, axis: Axes | None = None) -> ArgReduction:
    """The position along `axis` of the greatest `term`, as an int64. It must be the whole body of its `wb.compute`.

    As in NumPy, it is the first of equal values, and the first NaN if there is one. Several axes count as one, in
    row-major order. The reduction to schedule is the block `<name>_key`, and no schedule changes its result.
    """
    return _position_of("max", term, axis)


def argmin(term: object, axis: Axes | None = None) -> ArgReduction:
    """The position along `axis` of the least `term`, as for `wb.argmax`."""
    return _position_of("min", term, axis)
