"""The variables of plain loops: the types that each may have at each statement, and the array that holds it.

    acc = 0.0                 # a Python float
    for k in range(i):
        acc += A[i, k]        # reads a float or a float32, and adds in float32 either way
    B[i] = acc                # so one float32 holds it

Where a result does depend on which type it has, a second array holds a tag that says.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import reduce
from numbers import Integral

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.conversions import holds, magnitude, rounded, span, widens
from workbench.frontend.arithmetic.numbers import DTYPES, Choice, Dynamic, Number, converted, leaves
from workbench.frontend.expressions.values import Value, select
from workbench.frontend.loops.scopes import Scalar
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Const, Expr, Load, Select, operands, walk

Kinds = dict[str, object]
"""The kinds that a variable may have, each with the one constant that it then is, or None."""
State = dict[Scalar, Kinds]

_TAGS = list(DTYPES)
# In order of preference.
_STORAGE = ("int8", "uint8", "int32", "uint32", "float16", "bfloat16", "float32", "float64", "int64")


@dataclass
class Plan:
    """What one pass over a function finds out for the next. It is repeated until nothing here changes."""

    carried: dict[ast.For, State] = field(default_factory=dict)  # at the top of each loop
    dtypes: dict[Scalar, str] = field(default_factory=dict)
    large: set[Scalar] = field(default_factory=set)  # those whose integers may pass 32 bits
    tagged: set[Scalar] = field(default_factory=set)  # those whose tag is read
    temporaries: dict[Hashable, Scalar] = field(default_factory=dict)  # those that the function does not name


def _either(first: Kinds, second: Kinds) -> Kinds:
    kinds = first | second
    for kind in first.keys() & second.keys():
        if repr(first[kind]) != repr(second[kind]):  # unlike ==, this tells 0.0 from -0.0, and takes NaN for itself
            kinds[kind] = None
    return kinds


def joined(first: State, second: State) -> State:
    """The state where two paths meet."""
    return {variable: _either(first.get(variable, {}), second.get(variable, {})) for variable in first | second}


def same(first: State, second: State) -> bool:
    return _spelled(first) == _spelled(second)


def _spelled(state: State) -> dict[Scalar, dict[str, str]]:
    spelled = {}
    for variable, kinds in state.items():
        spelled[variable] = {kind: repr(constant) for kind, constant in kinds.items()}
    return spelled


def kinds_of(number: Dynamic) -> Kinds:
    return reduce(_either, ({leaf.kind: leaf.constant} for leaf in leaves(number)))


def tag_of(number: Dynamic) -> Value:
    """The int32 that says which kind the number has."""
    if isinstance(number, Choice):
        return select(number.test, tag_of(number.then), tag_of(number.otherwise))
    return Value(Const(_TAGS.index(number.kind), "int32"))


@dataclass
class Variable:
    """`place` and `tag` are its elements in the current iteration. The other fields record how it is used."""

    place: Load
    tag: Load
    unknown: set[str] = field(default_factory=set)  # the kinds in which it is ever more than a constant
    constants: list[object] = field(default_factory=list)
    start: float = 0  # the largest integer that it is set to
    growth: float = 0  # the most that updates add to that

    def read(self, kinds: Kinds) -> Dynamic:
        """Its number at a statement where it has one of `kinds`. The tag chooses between several."""
        self._record(kinds)
        value = Value(self.place)
        numbers = []
        for kind, constant in kinds.items():
            is_exact = constant is None or holds(self.place.dtype, constant)
            numbers.append(Number(kind, value if is_exact else None, constant))
        result: Dynamic = numbers.pop()
        for number in reversed(numbers):
            result = Choice(Value(self.tag) == _TAGS.index(number.kind), number, result, value)
        return result

    def stored(self, number: Dynamic, runs: int) -> Value:
        """What an assignment that runs at most `runs` times writes to `place`."""
        self._record(kinds_of(number))
        for leaf in leaves(number):
            if DTYPES[leaf.kind] == "int64":
                self._record_size(converted(leaf, "int64").expr, runs)
        return converted(number, self.place.dtype)

    @property
    def holds_integers(self) -> bool:
        return self.place.dtype in ("int32", "int64") or not self.unknown.isdisjoint(("int", "int64"))

    @property
    def is_large(self) -> bool:
        grows_from_int32 = self.growth > 0 and "int32" in self.unknown
        return grows_from_int32 or self.start + self.growth >= 2**31

    def narrowest_dtype(self, is_large: bool) -> str:
        """The element type that holds all its values. A float32 may round a constant, such as -1e30."""
        needed = self._needed_dtypes(is_large)
        suitable = (dtype for dtype in _STORAGE if self._suits(dtype, needed))
        dtype = next(suitable, "float64")
        if "int" not in self.unknown:
            return dtype
        for constant in self.constants:
            if isinstance(constant, int) and not holds(dtype, constant):
                raise WorkbenchError(
                    f"{self.place.buffer.name} cannot hold {constant} exactly. Keep integers below 2**63, in a "
                    "variable that is never a float, or write this one as a float."
                )
        return dtype

    def _needed_dtypes(self, is_large: bool) -> set[str]:
        """The types of which it must be able to hold any value."""
        stored_as = {"int64": "int64" if is_large else "int32", "bool": "int32"}
        computed_as = {DTYPES[kind] for kind in self.unknown}
        needed = {stored_as.get(dtype, dtype) for dtype in computed_as}
        if not needed:
            are_ints = all(isinstance(number, int) for number in self.constants)
            needed = {"int32" if are_ints else "float64"}
        is_integer = needed.isdisjoint(FLOATS) and all(isinstance(number, Integral) for number in self.constants)
        if is_integer and not all(holds("int32", number) for number in self.constants):
            needed.add("int64")
        return needed

    def _suits(self, dtype: str, needed: set[str]) -> bool:
        if not all(widens(own, dtype) for own in needed):
            return False
        if dtype == "float32" and dtype in needed:
            # `read` gives a rounded constant as the constant itself, so it is enough that it stays in range.
            return all(holds(dtype, x) or 1e-38 < abs(rounded(x, dtype)) < 1e39 for x in self.constants)
        return all(holds(dtype, constant) for constant in self.constants)

    def _record(self, kinds: Kinds) -> None:
        self.unknown |= {kind for kind, constant in kinds.items() if constant is None}
        self.constants += [constant for constant in kinds.values() if constant is not None]

    def _record_size(self, expr: Expr, runs: int) -> None:
        """A max or a min keeps to the size of its other operand, and a sum adds that on each run.

        A product, or a sum of the variable and itself, may grow without bound.
        """
        size = magnitude(span(expr, {self.place: (0, 0)}))
        updates = [node for node in _value_parts(expr) if isinstance(node, Binary) and self._reads_itself(node)]
        if all(node.operator in ("max", "min") for node in updates):
            self.start = max(self.start, size)
        elif not any(map(self._multiplies, updates)):
            self.growth += size * runs
        else:
            self.growth = 2**31

    def _multiplies(self, update: Binary) -> bool:
        return update.operator in ("*", "<<", "**") or all(map(self._reads_itself, operands(update)))

    def _reads_itself(self, expr: Expr) -> bool:
        return self.place in _value_parts(expr)


def _value_parts(expr: Expr) -> list[Expr]:
    """The sub-expressions that its size depends on, which a test and the dividend of a remainder are not."""
    match expr:
        case Select(_, then, otherwise):
            return [expr, *_value_parts(then), *_value_parts(otherwise)]
        case Binary("%", _, divisor):
            return list(walk(divisor))
    parts: list[Expr] = [expr]
    for operand in operands(expr):
        parts += _value_parts(operand)
    return parts
