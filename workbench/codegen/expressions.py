"""Expressions as C text, with NumPy's meanings."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable

import numpy as np

from workbench.codegen import helpers
from workbench.codegen.dialects import Dialect
from workbench.codegen.identifiers import Identifiers
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES, itemsize
from workbench.ir.expr import (
    COMPARISONS,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Lookup,
    Select,
    Table,
    Unary,
    operands,
    vars_in,
)
from workbench.ir.index import ZERO, Bound, Index, Var, row_major
from workbench.ir.printer import format_index, format_number

_CHOICE, _OR, _AND, _COMPARE, _SUM, _PRODUCT, _PREFIX, _ATOM = range(8)
_INFIX = {"or": ("||", _OR), "and": ("&&", _AND), "+": ("+", _SUM), "-": ("-", _SUM), "*": ("*", _PRODUCT)}
_INFIX |= {"/": ("/", _PRODUCT)} | {operator: (operator, _COMPARE) for operator in COMPARISONS}
_HELPERS = {"max": "maximum", "min": "minimum", "//": "floor_div", "%": "floor_mod", "abs": "absolute"}
Text = tuple[str, int]
"""C text, and how tightly it binds."""


class Preamble:
    """What the functions of one source need in front of them, in order of first use."""

    def __init__(self, dialect: Dialect, file_names: Identifiers) -> None:
        self.dialect, self.file_names = dialect, file_names
        self._parts: dict[str, None] = {}

    def need(self, text: str) -> None:
        if text:
            self._parts[text] = None

    def lines(self) -> list[str]:
        includes = [part for part in self._parts if part.startswith(("#include", "#pragma"))]
        groups = ["\n".join(includes)] * bool(includes) + [part for part in self._parts if part not in includes]
        return [line for group in groups for line in (*group.splitlines(), "")]


def _working_type(dtype: str) -> str:
    return "float32" if dtype in HALVES else "int32" if dtype in ("int8", "uint8") else dtype


def _within(text: Text, binding: int) -> str:
    return f"({text[0]})" if text[1] < binding else text[0]


def _may_overflow(expr: Expr) -> bool:
    if not isinstance(expr, Unary | Binary) or expr.dtype != "int32" or expr.operator not in ("+", "-", "*"):
        return False
    return not all(isinstance(x, Cast) and x.value.dtype in ("int8", "uint8", "bool") for x in operands(expr))


def _rows(entries: Iterable[str]) -> str:
    return textwrap.fill(", ".join(entries), 116, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


class Expressions:
    """Prints the expressions of one function. A value of a narrow type is held in its working type, exactly."""

    def __init__(self, preamble: Preamble) -> None:
        self.preamble, self.dialect = preamble, preamble.dialect
        self.names = Identifiers(self.dialect.vocabulary, preamble.file_names.taken)
        self._lane: Var | None = None

    def name(self, thing: Var | Buffer) -> str:
        return self.names(thing, thing.name)

    def type(self, dtype: str) -> str:
        self.preamble.need(self.dialect.preamble(dtype))
        return self.dialect.type(dtype)

    def index(self, index: Index) -> str:
        return format_index(index, self.name, divide="/")

    def element(self, load: Load) -> str:
        return f"{self.name(load.buffer)}[{self.index(load.indices[0])}]"

    def value(self, expr: Expr) -> str:
        return self._print(expr)[0]

    def stored(self, expr: Expr) -> str:
        """`expr` in the type that a buffer holds."""
        if expr.dtype not in HALVES:
            return self.value(expr)
        if isinstance(expr, Load):
            return self.element(expr)
        if isinstance(expr, Cast):
            return self._narrowed(self._print(expr.value), expr.dtype, expr.value.dtype == "float64")
        return self._narrowed(self._unrounded(expr), expr.dtype)

    def vector(self, expr: Expr, lane: Var) -> str:
        """`expr` for all values of `lane`. C broadcasts the operands that ignore it."""
        self._lane = lane
        text = self._print(expr)
        self._lane = None
        # Subtracting zero, unlike adding it, keeps the sign of -0.
        return (
            text[0]
            if lane in vars_in(expr)
            else f"{_within(text, _SUM)} - ({self._vector_type(expr.dtype, lane)}){{0}}"
        )

    def combine_into(self, target: Load, reducer: str, term: str) -> str:
        """A statement that folds `term`, C text in the working type, into `target`."""
        own = self.value(target)
        if reducer == "sum" and target.dtype == "int32":  # an int's sum may not overflow
            return f"{own} = (int)((unsigned){own} + {term});"
        if reducer == "sum" and target.dtype not in HALVES:
            return f"{own} += {term};"
        total = f"{own} + {term}" if reducer == "sum" else f"{self._helper_name(reducer, target.dtype)}({own}, {term})"
        stored = self._narrowed((total, _SUM), target.dtype) if target.dtype in HALVES else total
        return f"{self.element(target)} = {stored};"

    def _vector_type(self, dtype: str, lane: Var) -> str:
        scalar = self.type(dtype)
        name = f"{scalar}{lane.extent}"
        size = f"vector_size({lane.extent} * sizeof({scalar})), aligned(sizeof({scalar}))"
        self.preamble.need(f"typedef {scalar} {name} __attribute__(({size}));")
        return name

    def _print(self, expr: Expr) -> Text:
        text = self._unrounded(expr)
        if not isinstance(expr, Binary | Unary) or expr.operator in ("max", "min"):
            return text
        if expr.dtype in HALVES and (isinstance(expr, Binary) or expr.operator not in ("-", "abs")):
            return self._widened(self._narrowed(text, expr.dtype), expr.dtype)
        return self._cast(text, expr.dtype) if expr.dtype in ("int8", "uint8") else text

    def _narrowed(self, text: Text, dtype: str, from_double: bool = False) -> str:
        self.type(dtype)
        half = self.dialect.halves[dtype]
        self.preamble.need(half.double_preamble * from_double)
        return f"{half.narrow_double if from_double else half.narrow}({text[0]})"

    def _widened(self, text: str, dtype: str) -> Text:
        self.type(dtype)
        return f"{self.dialect.halves[dtype].widen}({text})", _PREFIX

    def _cast(self, text: Text, dtype: str) -> Text:
        return f"({self.type(dtype)}){_within(text, _PREFIX)}", _PREFIX

    def _unrounded(self, expr: Expr) -> Text:
        match expr:
            case Const(value, dtype):
                return self._literal(value, _working_type(dtype))
            case Index():
                return self.index(expr), _ATOM if expr.as_var else _SUM
            case Bound():
                return self._bound(expr)
            case Load() if self._lane in expr.indices[0].vars and self._lane:
                first = Load(expr.buffer, (expr.indices[0].substitute({self._lane: ZERO}),))
                return f"*({self._vector_type(expr.dtype, self._lane)}*)&{self.element(first)}", _PREFIX
            case Load() if expr.dtype in HALVES:
                return self._widened(self.element(expr), expr.dtype)
            case Load():
                return self.element(expr), _ATOM
            case Lookup(table, indices):
                return f"{self._table(table)}[{self.index(row_major(indices, table.shape))}]", _ATOM
            case Cast(value, dtype):
                return self._converted(value, dtype)
            case Unary() | Binary() if _may_overflow(expr) and not self.dialect.wraps_signed:
                return self._cast(self._modular(expr), "int32")
            case Unary(operator, value):
                return self._unary(operator, value)
            case Binary(operator, left, right):
                return self._binary(operator, left, right)
            case Select(condition, then, otherwise):
                test, taken = (_within(self._print(part), _OR) for part in (condition, then))
                return f"{test} ? {taken} : {self.value(otherwise)}", _CHOICE

    def _modular(self, expr: Expr) -> Text:
        """An int32 as an unsigned, which wraps as NumPy's does. NVIDIA's compiler assumes that an int never would."""
        match expr:
            case Unary(_, value) if _may_overflow(expr):
                return f"0 - {_within(self._modular(value), _PRODUCT)}", _SUM
            case Binary(operator, left, right) if _may_overflow(expr):
                binding = _INFIX[operator][1]
                # A negative constant that was converted in silence would draw a warning.
                plain = right.value >= 0 if isinstance(right, Const) else isinstance(right, Load)
                second = self._print(right) if plain else self._modular(right)
                return f"{_within(self._modular(left), binding)} {operator} {_within(second, binding + 1)}", binding
        return f"(unsigned){_within(self._print(expr), _PREFIX)}", _PREFIX

    def _literal(self, value: int | float, dtype: str) -> Text:
        if dtype not in FLOATS:
            return ("-2147483647 - 1", _SUM) if value == -(2**31) else (str(int(value)), _PREFIX)
        self.type(dtype)
        if math.isfinite(value):
            return format_number(value, dtype) + "f" * (dtype == "float32"), _PREFIX
        self.preamble.need(self.dialect.math_header)
        special = self.dialect.nan if math.isnan(value) else "-" * (value < 0) + self.dialect.infinity
        return (special, _PREFIX) if dtype == "float32" else self._cast((special, _PREFIX), dtype)

    def _table(self, table: Table) -> str:
        name, dtype = self.preamble.file_names(table, table.name), _working_type(table.dtype)
        scalar, size = self.type(dtype), len(table.values)
        if all(map(math.isfinite, table.values)):
            entries = _rows(self._literal(value, dtype)[0] for value in table.values)
            self.preamble.need(f"{self.dialect.table} {scalar} {name}[{size}] = {{\n{entries}\n}};")
            return name
        # NVRTC has no constant expression for an infinity or a NaN, so such a table is given by its bits.
        word = "unsigned" if dtype == "float32" else f"unsigned {self.type('int64')}"
        entries = _rows(f"{bits:#x}u" for bits in np.array(table.values, dtype).view(f"u{itemsize(dtype)}").tolist())
        both = f"union {name}_bits_t {{ {word} bits[{size}]; {scalar} values[{size}]; }}"
        self.preamble.need(f"{self.dialect.table} {both} {name} = {{{{\n{entries}\n}}}};")
        return f"{name}.values"

    def _bound(self, bound: Bound) -> Text:
        text = self.index(bound.index)
        if bound.low is not None and bound.high == bound.low + 1:
            return f"{text} == {bound.low}", _COMPARE
        sides = [f"{text} {order} {end}" for order, end in ((">=", bound.low), ("<", bound.high)) if end is not None]
        return " && ".join(sides), _AND if len(sides) > 1 else _COMPARE

    def _converted(self, value: Expr, dtype: str) -> Text:
        text = self._print(value)
        if dtype in HALVES:
            return self._widened(self._narrowed(text, dtype, value.dtype == "float64"), dtype)
        if _working_type(value.dtype) == dtype:
            return text
        # A float goes through int, so that a negative one wraps in an unsigned byte as it does in NumPy.
        return self._cast(
            self._cast(text, "int32") if value.dtype in FLOATS and dtype in ("int8", "uint8") else text, dtype
        )

    def _unary(self, operator: str, value: Expr) -> Text:
        if operator in ("-", "not"):
            return ("-" if operator == "-" else "!") + _within(self._print(value), _ATOM), _PREFIX
        if value.dtype not in FLOATS:
            return self._helper(operator, value)
        self.preamble.need(self.dialect.math_header)
        return f"{operator.replace('abs', 'fabs')}{self.dialect.math_suffix(value.dtype)}({self.value(value)})", _ATOM

    def _binary(self, operator: str, left: Expr, right: Expr) -> Text:
        if operator not in _INFIX:
            return self._helper(operator, left, right)
        symbol, binding = _INFIX[operator]
        first, second = self._print(left), self._print(right)
        if left.dtype == "int64" and operator not in COMPARISONS:
            first = self._cast(first, "int64")  # indices may be 32 bits wide, and their product not
        if operator in COMPARISONS:  # or NVIDIA's compiler calls a comparison with 0 pointless
            first, second = (
                self._cast(text, "int32")
                if isinstance(side, Cast) and (side.value.dtype, side.dtype) == ("uint8", "int32")
                else text
                for side, text in ((left, first), (right, second))
            )
        tighter = _AND + 1 if operator == "or" else binding + (binding == _COMPARE)
        return (
            f"{_within(first, tighter)} {symbol} {_within(second, max(tighter, binding + (operator != 'and')))}",
            binding,
        )

    def _helper(self, operator: str, *operands: Expr) -> Text:
        return f"{self._helper_name(operator, operands[0].dtype)}({', '.join(map(self.value, operands))})", _ATOM

    def _helper_name(self, operator: str, operand_type: str) -> str:
        dtype, family = _working_type(operand_type), _HELPERS[operator]
        scalar = self.type(dtype)
        name = f"{family}_{scalar.split()[0]}"
        template = (helpers.ARITHMETIC if dtype in FLOATS else helpers.INTEGER_ARITHMETIC)[family]
        if "{f}" in template:
            self.preamble.need(self.dialect.math_header)
        suffixes = {"f": self.dialect.math_suffix(dtype), "literal": "f" * (dtype == "float32")}
        self.preamble.need(template.format(inline=self.dialect.inline, type=scalar, name=name, **suffixes))
        return name
