"""Indices: integer linear forms over variables and digits `(e // step) % count`. Nothing here simplifies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count as counter
from typing import Any, ClassVar
from weakref import WeakValueDictionary

_serials = counter()  # atoms are numbered as they are made

Order = tuple[Any, ...]
"""Sorts the terms of an index: variables as they were made, then digits by what they consist of.

When a digit was made must not count, since it is interned, and may be left over from any earlier program.
"""


class Var:
    """An integer in `range(extent)`: a loop's counter or a block's axis. Equal only to itself.

    `parts` holds the names and extents of the loops that were fused into it, for naming its digits. The user sees it
    count from `start` by `step`, which changes only how it is shown. A loop keeps its `identity` when a step gives it
    another range.
    """

    __slots__ = ("extent", "identity", "name", "order", "parts", "serial", "start", "step")
    size = 1
    depth = 0
    magnitude = 0

    def __init__(
        self, name: str, extent: int, parts: tuple[tuple[str, int], ...] = (), start: int = 0, step: int = 1
    ) -> None:
        self.name = name
        self.extent = extent
        self.parts = parts
        self.start = start
        self.step = step
        self.serial = self.identity = next(_serials)
        self.order: Order = (0, self.serial)

    def value(self, counter: Any) -> Any:
        """The user's own index at `counter`, which may be an integer, an array or an `Index`."""
        return counter * self.step + self.start

    def renamed(self, name: str) -> Var:
        """Another variable over the same range."""
        return Var(name, self.extent, self.parts, self.start, self.step)

    def over(self, extent: int, start: int, step: int) -> Var:
        """The same loop over another range."""
        successor = Var(self.name, extent, (), start, step)
        successor.identity = self.identity
        return successor

    @property
    def index(self) -> Index:
        return Index(((self, 1),))

    @property
    def vars(self) -> frozenset[Var]:
        return frozenset((self,))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.extent, self.parts, self.start, self.step)

    def __repr__(self) -> str:
        return self.name


class Position(Var):
    """Stands for an index that comes from data. No loop runs over it, so to analysis it may be anywhere at any time."""

    __slots__ = ()


class Digit:
    """`(of // step) % count`, rounding down; with no `count`, just the quotient. Interned, so equal means identical."""

    __slots__ = ("__weakref__", "count", "depth", "magnitude", "of", "order", "serial", "size", "step", "vars")
    _interned: ClassVar[WeakValueDictionary[tuple[Index, int, int | None], Digit]] = WeakValueDictionary()
    of: Index
    step: int
    count: int | None
    serial: int
    order: Order
    size: int
    depth: int
    magnitude: int
    vars: frozenset[Var]

    def __new__(cls, of: Index, step: int, count: int | None) -> Digit:
        digit = cls._interned.get((of, step, count))
        if digit is None:
            digit = super().__new__(cls)
            digit.of, digit.step, digit.count = of, step, count
            digit.serial = next(_serials)
            terms = tuple((atom.order, coefficient) for atom, coefficient in of.terms)
            digit.order = (1, terms, of.const, -step, count or 0)
            digit.vars = of.vars
            digit.size = of.size + 1
            digit.depth = of.depth + 1
            digit.magnitude = of.magnitude
            digit = cls._interned.setdefault((of, step, count), digit)
        return digit

    @property
    def index(self) -> Index:
        return Index(((self, 1),))

    def __reduce__(self) -> tuple[Any, ...]:
        return Digit, (self.of, self.step, self.count)

    def __repr__(self) -> str:
        return f"({self.of!r}) // {self.step} % {self.count}"


Atom = Var | Digit


class Index:
    """`const + sum(coefficient * atom)`. Terms are in one canonical order and no coefficient is 0."""

    __slots__ = ("_hash", "_vars", "const", "terms")
    dtype = "int64"

    def __init__(self, terms: tuple[tuple[Atom, int], ...] = (), const: int = 0) -> None:
        self.terms, self.const = terms, const
        self._hash = hash((terms, const))
        self._vars: frozenset[Var] | None = None

    @staticmethod
    def sum(terms: Iterable[tuple[Atom, int]], const: int = 0) -> Index:
        """`const + sum(coefficient * atom)`, for terms in any order and with any repeats."""
        merged: dict[Atom, int] = {}
        for atom, coefficient in terms:
            merged[atom] = merged.get(atom, 0) + coefficient
        nonzero = [term for term in merged.items() if term[1]]
        nonzero.sort(key=lambda term: term[0].order)
        return Index(tuple(nonzero), const)

    @staticmethod
    def combine(parts: Iterable[tuple[Index, int]], const: int = 0) -> Index:
        """`const + sum(factor * part)`."""
        terms: list[tuple[Atom, int]] = []
        for part, factor in parts:
            terms += [(atom, coefficient * factor) for atom, coefficient in part.terms]
            const += part.const * factor
        return Index.sum(terms, const)

    @property
    def vars(self) -> frozenset[Var]:
        if self._vars is None:
            self._vars = frozenset().union(*(atom.vars for atom, _ in self.terms))
        return self._vars

    @property
    def size(self) -> int:
        """How many atoms it takes to write it out."""
        return sum(atom.size for atom, _ in self.terms)

    @property
    def depth(self) -> int:
        """How deeply its digits nest."""
        return max((atom.depth for atom, _ in self.terms), default=0)

    @property
    def magnitude(self) -> int:
        """Its largest coefficient, those inside its digits included."""
        return max((max(abs(coefficient), atom.magnitude) for atom, coefficient in self.terms), default=0)

    @property
    def as_var(self) -> Var | None:
        """The variable, if this is nothing but one."""
        if len(self.terms) == 1 and not self.const:
            atom, coefficient = self.terms[0]
            if coefficient == 1 and isinstance(atom, Var):
                return atom
        return None

    def coefficient(self, atom: Atom) -> int:
        """That of `atom` among its own terms, or 0. Uses inside digits do not count."""
        for other, coefficient in self.terms:
            if other is atom:
                return coefficient
        return 0

    def digit(self, step: int, count: int | None = None) -> Index:
        """`self // step % count`; with no `count`, just the quotient."""
        if not self.terms:
            quotient = self.const // step
            return constant(quotient % count if count else quotient)
        return self if step == 1 and count is None else Digit(self, step, count).index

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        if self.vars.isdisjoint(values):
            return self
        var = self.as_var
        if var is not None:
            return values[var]
        parts = []
        for atom, coefficient in self.terms:
            if isinstance(atom, Var):
                parts.append((values.get(atom) or atom.index, coefficient))
            else:
                parts.append((atom.of.substitute(values).digit(atom.step, atom.count), coefficient))
        return Index.combine(parts, self.const)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The value at a point; integers and NumPy arrays both work."""
        total = self.const
        for atom, coefficient in self.terms:
            if isinstance(atom, Var):
                value = values[atom]
            else:
                value = atom.of.evaluate(values) // atom.step
                value = value % atom.count if atom.count else value
            total = total + coefficient * value
        return total

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other)
        return Index.sum(self.terms + other.terms, self.const + other.const)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if not factor:
            return ZERO
        return Index(tuple((atom, coefficient * factor) for atom, coefficient in self.terms), self.const * factor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.const == other.const and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Index.sum, (self.terms, self.const)

    def __repr__(self) -> str:
        return " + ".join([*(f"{coefficient} * {atom!r}" for atom, coefficient in self.terms), str(self.const)])


ZERO = Index()


def constant(value: int) -> Index:
    return Index((), value)


def row_major(indices: Iterable[Index], extents: Iterable[int]) -> Index:
    """The position of `indices` in an array of shape `extents`."""
    position = ZERO
    for index, extent in zip(indices, extents, strict=True):
        position = position * extent + index
    return position


def unravel(position: Var, axes: Sequence[Var]) -> dict[Var, Index]:
    """The inverse of `row_major`: each of `axes` as a digit of `position`, which runs over them all."""
    digits = {}
    step = position.extent
    for axis in axes:
        step //= axis.extent
        count = None if axis is axes[0] else axis.extent  # the first digit cannot overflow
        digits[axis] = position.index.digit(step, count)
    return digits


@dataclass(frozen=True, slots=True)
class Bound:
    """The condition `low <= index < high`; a missing side does not constrain."""

    index: Index
    low: int | None
    high: int | None
    dtype: ClassVar[str] = "bool"

    @staticmethod
    def zero(index: Index) -> Bound:
        """`index == 0`."""
        return Bound(index, 0, 1)

    @property
    def vars(self) -> frozenset[Var]:
        return self.index.vars

    def substitute(self, values: Mapping[Var, Index]) -> Bound:
        return Bound(self.index.substitute(values), self.low, self.high)

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        value = self.index.evaluate(values)
        return (self.low is None or value >= self.low) & (self.high is None or value < self.high)

    def mirrored(self) -> Bound:
        """The same condition on `-index`: `low <= e < high` is `1 - high <= -e < 1 - low`."""
        low = None if self.high is None else 1 - self.high
        high = None if self.low is None else 1 - self.low
        return Bound(self.index * -1, low, high)

    def margins(self) -> list[Index]:
        """Indices that are all at least 0 exactly where it holds."""
        margins = []
        if self.low is not None:
            margins.append(self.index - self.low)
        if self.high is not None:
            margins.append(self.index * -1 + (self.high - 1))
        return margins

    @property
    def is_equality(self) -> bool:
        return self.low is not None and self.high == self.low + 1

    def slope(self, var: Var) -> int | None:
        """How a one-sided bound's margin changes with each step of `var`, or None if it does not change steadily."""
        (margin,) = self.margins()
        slope = margin.coefficient(var)
        return None if var in (margin - var.index * slope).vars else slope

    def negations(self) -> list[Bound]:
        """The ways in which it can fail."""
        failures = []
        if self.low is not None:
            failures.append(Bound(self.index, None, self.low))
        if self.high is not None:
            failures.append(Bound(self.index, self.high, None))
        return failures
