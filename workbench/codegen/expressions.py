"""Expressions as C text, with NumPy's meanings."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterable
from typing import cast

import numpy as np

from workbench.analysis.whole_numbers import is_exact_in
from workbench.codegen import helpers
from workbench.codegen.dialects import Dialect
from workbench.codegen.exponents import uncontracted
from workbench.codegen.identifiers import Identifiers
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES, NARROW_INTEGERS, itemsize
from workbench.ir.expr import (
    BIT_OPERATORS,
    COMPARISONS,
    ROUNDINGS,
    SHIFTS,
    SORT_KEY,
    Binary,
    Cast,
    Const,
    Expr,
    Gather,
    Load,
    Lookup,
    Select,
    Table,
    Unary,
    operands,
    vars_in,
    walk,
)
from workbench.ir.gathers import needs_check
from workbench.ir.index import Bound, Index, Position, Var, row_major
from workbench.ir.printer import format_index, format_number

CHOICE, OR, AND, COMPARE, SUM, PRODUCT, PREFIX, ATOM = range(8)
_INFIX = {
    "or": ("||", OR),
    "and": ("&&", AND),
    "+": ("+", SUM),
    "-": ("-", SUM),
    "*": ("*", PRODUCT),
    "/": ("/", PRODUCT),
    **{operator: (operator, COMPARE) for operator in COMPARISONS},
    # In C these bind more loosely than a comparison. They are always bracketed, and so are their operands.
    **{operator: (operator, CHOICE) for operator in BIT_OPERATORS},
}
_HELPERS = {"max": "maximum", "min": "minimum", "//": "floor_div", "%": "floor_mod", "abs": "absolute"}
_HELPERS |= {"**": "power", "<<": "shift_left", ">>": "shift_right", "rsqrt": "rsqrt", "sigmoid": "sigmoid"}
_HELPERS |= {SORT_KEY: "sort_key"}
_IN_LIBRARY = {"abs": "fabs", "round": "rint", "**": "pow"}  # where it has another name
_SIGNS = {"-": "-", "not": "!", "~": "~"}
Text = tuple[str, int]
"""C text, and how tightly it binds."""


class Preamble:
    """What the functions of one source need in front of them, in order of first use."""

    def __init__(self, dialect: Dialect, file_names: Identifiers) -> None:
        self.dialect = dialect
        self.file_names = file_names
        self.symbols: dict[Buffer, str] = {}  # the constant buffers that are declared at file scope
        self._parts: dict[str, None] = {}

    def need(self, text: str) -> None:
        if text:
            self._parts[text] = None

    def lines(self) -> list[str]:
        """The includes and pragmas together, then each other part, with a blank line after each."""
        includes = [part for part in self._parts if part.startswith(("#include", "#pragma"))]
        groups = [part for part in self._parts if part not in includes]
        if includes:
            groups.insert(0, "\n".join(includes))
        lines = []
        for group in groups:
            lines += [*group.splitlines(), ""]
        return lines


def _working_type(dtype: str) -> str:
    """The type in which C does arithmetic on it."""
    if dtype in HALVES:
        return "float32"
    return "int32" if dtype in NARROW_INTEGERS else dtype


def within(text: Text, binding: int) -> str:
    """The text as an operand that must bind at least so tightly."""
    code, own_binding = text
    return f"({code})" if own_binding < binding else code


def _may_overflow(expr: Expr) -> bool:
    if not isinstance(expr, Unary | Binary) or expr.operator not in ("+", "-", "*"):
        return False
    if expr.dtype == "int64":  # arithmetic on indices alone is known to fit
        return any(isinstance(node, Load | Lookup | Cast | Const) or _is_bitwise(node) for node in walk(expr))
    # One operation on two bytes fits in 32 bits.
    return expr.dtype == "int32" and not all(map(_is_widened_byte, operands(expr)))


def _is_bitwise(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.operator in (*BIT_OPERATORS, "**")


def is_plain_count(count: Expr) -> bool:
    """Whether C defines a shift by it, and NumPy means the same."""
    match count:
        case Const(value, dtype):
            return 0 <= value < 8 * itemsize(dtype)
        case Index():
            return not count.terms and 0 <= count.const < 64
    return False


def _is_widened_byte(expr: Expr) -> bool:
    return isinstance(expr, Cast) and expr.value.dtype in ("int8", "uint8", "bool")


def tests_of(bound: Bound) -> list[str]:
    """The comparisons that its index must pass, such as `>= 0`."""
    tests = []
    if bound.low is not None:
        tests.append(f">= {bound.low}")
    if bound.high is not None:
        tests.append(f"< {bound.high}")
    return tests


def _literal_suffix(dtype: str) -> str:
    return "f" if dtype == "float32" else ""


def _rows(entries: Iterable[str]) -> str:
    return textwrap.fill(", ".join(entries), 116, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


class Expressions:
    """Prints the expressions of one function. A value of a narrow type is held in its working type, exactly.

    Indices have the type `index_dtype`. One from data that is out of range sets the array `alarm`.
    """

    def __init__(self, preamble: Preamble, index_dtype: str = "int32", alarm: Buffer | None = None) -> None:
        self._index_dtype = index_dtype
        self._alarm = alarm
        self._positions: dict[Position, str] = {}
        self.preamble = preamble
        self.dialect = preamble.dialect
        self.names = Identifiers(self.dialect.vocabulary, preamble.file_names.taken)

    def name(self, thing: Var | Buffer) -> str:
        if isinstance(thing, Position):
            return self._positions[thing]
        if isinstance(thing, Buffer) and thing in self.preamble.symbols:
            return self._symbol(thing)
        return self.names(thing, thing.name)

    def _symbol(self, buffer: Buffer) -> str:
        name = self.preamble.symbols[buffer]
        qualifiers = f"{self.dialect.constant_symbol} {self.dialect.aligned}"
        self.preamble.need(f"{qualifiers} {self.type(buffer.dtype)} {name}[{buffer.size}];")
        return name

    def type(self, dtype: str) -> str:
        self.preamble.need(self.dialect.preamble(dtype))
        return self.dialect.type(dtype)

    def index(self, index: Index) -> str:
        return format_index(index, self.name, divide="/")

    def gathered(self, gather: Gather, show: Callable[[Expr], Text]) -> Text:
        """What `show` makes of the gather's value, with its index written out wherever the position stands."""
        index = self.text(gather.index)
        is_checked = needs_check(gather)
        if is_checked:
            assert self._alarm
            facts = {"inline": self.dialect.inline, "long": self.type("int64"), "space": self.dialect.array_space}
            self.preamble.need(helpers.CHECKED_INDEX.format(**facts))
            index = f"checked_index({index[0]}, {gather.position.extent}, {self.name(self._alarm)})", ATOM
        self._positions[gather.position] = self._cast(index, self._index_dtype)[0]
        text = show(gather.value)
        del self._positions[gather.position]
        if is_checked and gather.position not in vars_in(gather.value):  # as in a dimension of size 1
            return f"((void){index[0]}, {text[0]})", ATOM
        return text

    def element(self, load: Load | Gather) -> str:
        if isinstance(load, Gather):
            return self.gathered(load, lambda inner: (self.element(cast(Load, inner)), ATOM))[0]
        return f"{self.name(load.buffer)}[{self.index(load.indices[0])}]"

    def value(self, expr: Expr) -> str:
        return self.text(expr)[0]

    def stored(self, expr: Expr) -> str:
        """`expr` in the type that a buffer holds."""
        if expr.dtype not in HALVES:
            return self.value(expr)
        if isinstance(expr, Load):
            return self.element(expr)
        if isinstance(expr, Select):  # a choice needs no conversion
            test = within(self.text(expr.condition), OR)
            return f"({test} ? {self.stored(expr.then)} : {self.stored(expr.otherwise)})"
        if isinstance(expr, Gather):
            return self.gathered(expr, lambda value: (self.stored(value), ATOM))[0]
        if isinstance(expr, Cast):
            return self._as_half(expr.value, expr.dtype)
        return self._narrowed(self._unrounded(expr), expr.dtype)

    def combine_into(self, target: Load, reducer: str, term: str) -> str:
        """A statement that folds `term`, C text in the working type, into `target`."""
        own = self.value(target)
        if reducer == "sum" and target.dtype == "int32":  # an int's sum may not overflow
            return f"{own} = (int)((unsigned){own} + {term});"
        if reducer == "sum" and target.dtype == "int64":
            return f"{own} = ({self.type('int64')})((unsigned {self.type('int64')}){own} + {term});"
        if reducer == "sum" and target.dtype not in HALVES:
            return f"{own} += {term};"
        total = f"{own} + {term}"
        if reducer != "sum":
            total = f"{self._helper_name(reducer, target.dtype)}({own}, {term})"
        stored = self._narrowed((total, SUM), target.dtype) if target.dtype in HALVES else total
        return f"{self.element(target)} = {stored};"

    def text(self, expr: Expr) -> Text:
        """`expr` in its working type, rounded to its own wherever the operation may be inexact there."""
        text = self._unrounded(expr)
        if not isinstance(expr, Binary | Unary) or expr.operator in ("max", "min"):
            return text
        if expr.dtype in HALVES and (isinstance(expr, Binary) or expr.operator not in ("-", "abs", *ROUNDINGS)):
            return self._widened(self._narrowed(text, expr.dtype), expr.dtype)
        return self._cast(text, expr.dtype) if expr.dtype in NARROW_INTEGERS else text

    def _as_half(self, value: Expr, dtype: str) -> str:
        text = self.text(value)
        is_word = value.dtype in (*NARROW_INTEGERS, "int32", "uint32") and not isinstance(value, Const)
        if self.dialect.small_int_to_float and is_word and is_exact_in(value, "float16"):
            text = self.dialect.small_int_to_float.format(within(text, PRODUCT)), SUM
        return self._narrowed(text, dtype, value.dtype == "float64")

    def _narrowed(self, text: Text, dtype: str, from_double: bool = False) -> str:
        self.type(dtype)
        half = self.dialect.halves[dtype]
        if from_double:  # going through float would round twice
            self.preamble.need(half.double_preamble)
            return f"{half.narrow_double}({text[0]})"
        return f"{half.narrow}({text[0]})"

    def _widened(self, text: str, dtype: str) -> Text:
        self.type(dtype)
        return f"{self.dialect.halves[dtype].widen}({text})", PREFIX

    def _cast(self, text: Text, dtype: str) -> Text:
        return f"({self.type(dtype)}){within(text, PREFIX)}", PREFIX

    def _unrounded(self, expr: Expr) -> Text:
        match expr:
            case Const(value, dtype):
                return self._literal(value, _working_type(dtype))
            case Index():
                return self.index(expr), ATOM if type(expr.as_var) is Var else SUM
            case Gather():
                return self.gathered(expr, self.text)
            case Bound():
                return self._bound(expr)
            case Load() if expr.dtype in HALVES:
                return self._widened(self.element(expr), expr.dtype)
            case Load():
                return self.element(expr), ATOM
            case Lookup(table, indices):
                return f"{self._table(table)}[{self.index(row_major(indices, table.shape))}]", ATOM
            case Cast(value, dtype):
                return self._converted(value, dtype)
            case Unary() | Binary() if _may_overflow(expr) and not self.dialect.wraps_signed:
                return self._cast(self._modular(expr), expr.dtype)
            case Unary(operator, value):
                return self._unary(operator, value)
            case Binary(operator, left, right):
                return self._binary(operator, left, right)
            case Select(condition, then, otherwise):
                test = within(self.text(condition), OR)
                taken = within(self.text(then), OR)
                return f"{test} ? {taken} : {self.value(otherwise)}", CHOICE

    def _modular(self, expr: Expr) -> Text:
        """An integer as an unsigned, which wraps as NumPy's does. NVIDIA's compiler assumes that an int never would."""
        match expr:
            case Unary(_, value) if _may_overflow(expr):
                return f"0 - {within(self._modular(value), PRODUCT)}", SUM
            case Binary(operator, left, right) if _may_overflow(expr):
                binding = _INFIX[operator][1]
                # A negative constant that was converted in silence would draw a warning.
                plain = right.value >= 0 if isinstance(right, Const) else isinstance(right, Load)
                second = self.text(right) if plain else self._modular(right)
                return f"{within(self._modular(left), binding)} {operator} {within(second, binding + 1)}", binding
        return f"({self._unsigned(expr.dtype)}){within(self.text(expr), PREFIX)}", PREFIX

    def _unsigned(self, dtype: str) -> str:
        """The unsigned type that is as wide as the working type of `dtype`."""
        return f"unsigned {self.type('int64')}" if itemsize(dtype) == 8 else "unsigned"

    def _literal(self, value: int | float, dtype: str) -> Text:
        if dtype == "uint32":
            return f"{value}u", PREFIX
        if dtype not in FLOATS:
            if value in (-(2**31), -(2**63)):  # C reads these as the negation of a number that does not fit
                return f"{int(value) + 1} - 1", SUM
            return str(int(value)), PREFIX
        self.type(dtype)
        if math.isfinite(value):
            return format_number(value, dtype) + _literal_suffix(dtype), PREFIX
        self.preamble.need(self.dialect.math_header)
        if math.isnan(value):
            special = self.dialect.nan
        else:
            special = f"-{self.dialect.infinity}" if value < 0 else self.dialect.infinity
        return (special, PREFIX) if dtype == "float32" else self._cast((special, PREFIX), dtype)

    def _table(self, table: Table) -> str:
        name = self.preamble.file_names(table, table.name)
        dtype = _working_type(table.dtype)
        scalar = self.type(dtype)
        size = len(table.values)
        if all(map(math.isfinite, table.values)):
            entries = _rows(self._literal(value, dtype)[0] for value in table.values)
            self.preamble.need(f"{self.dialect.table} {scalar} {name}[{size}] = {{\n{entries}\n}};")
            return name
        # NVRTC has no constant expression for an infinity or a NaN, so such a table is given by its bits.
        word = self._unsigned(dtype)
        as_bits = np.array(table.values, dtype).view(f"u{itemsize(dtype)}")
        entries = _rows(f"{bits:#x}u" for bits in as_bits.tolist())
        both = f"union {name}_bits_t {{ {word} bits[{size}]; {scalar} values[{size}]; }}"
        self.preamble.need(f"{self.dialect.table} {both} {name} = {{{{\n{entries}\n}}}};")
        return f"{name}.values"

    def _bound(self, bound: Bound) -> Text:
        text = self.index(bound.index)
        if bound.is_equality:
            return f"{text} == {bound.low}", COMPARE
        sides = [f"{text} {test}" for test in tests_of(bound)]
        return " && ".join(sides), AND if len(sides) > 1 else COMPARE

    def _converted(self, value: Expr, dtype: str) -> Text:
        if dtype in HALVES:
            return self._widened(self._as_half(value, dtype), dtype)
        text = self.text(value)
        if _working_type(value.dtype) == dtype:
            return text
        # A float goes through int, so that a negative one wraps in an unsigned byte as it does in NumPy.
        if value.dtype in FLOATS and dtype in NARROW_INTEGERS:
            text = self._cast(text, "int32")
        return self._cast(text, dtype)

    def _unary(self, operator: str, value: Expr) -> Text:
        if operator in _SIGNS:
            return _SIGNS[operator] + within(self.text(value), ATOM), PREFIX
        if operator == "exp":
            value = uncontracted(value)
        is_in_library = operator not in ("sigmoid", SORT_KEY) and (operator != "rsqrt" or self.dialect.has_rsqrt)
        if value.dtype in FLOATS and is_in_library:
            return self._library_call(operator, value)
        return self._helper(operator, value)

    def _library_call(self, operator: str, *arguments: Expr) -> Text:
        self.preamble.need(self.dialect.math_header)
        function = _IN_LIBRARY.get(operator, operator) + self.dialect.math_suffix(arguments[0].dtype)
        return f"{function}({', '.join(map(self.value, arguments))})", ATOM

    def _shift(self, operator: str, value: Expr, count: Expr) -> Text:
        if not is_plain_count(count):
            return self._helper(operator, value, count)
        dtype = _working_type(value.dtype)
        text, places = self.text(value), (self.value(count), ATOM)
        if operator == ">>" or dtype == "uint32":
            return self.infix(operator, self._cast(text, dtype) if dtype == "int64" else text, places)
        # C does not define a left shift of a negative number, or one into the sign.
        bits = f"({self._unsigned(dtype)}){within(text, PREFIX)}", PREFIX
        return self._cast(self.infix(operator, bits, places), dtype)

    def _binary(self, operator: str, left: Expr, right: Expr) -> Text:
        if operator in SHIFTS:
            return self._shift(operator, left, right)
        if operator == "**" and left.dtype in FLOATS:
            return self._library_call(operator, left, uncontracted(right))
        if operator not in _INFIX:
            return self._helper(operator, left, right)
        if operator in COMPARISONS:
            return self.infix(operator, self._compared(left), self._compared(right))
        first = self.text(left)
        second = self.text(right)
        if left.dtype == "int64":
            first = self._cast(first, "int64")  # indices may be 32 bits wide, and their product not
        return self.infix(operator, first, second)

    def _compared(self, side: Expr) -> Text:
        """An unsigned byte is cast outright, or NVIDIA's compiler calls its comparison with 0 pointless."""
        text = self.text(side)
        if isinstance(side, Cast) and side.value.dtype == "uint8" and side.dtype == "int32":
            return self._cast(text, "int32")
        return text

    @staticmethod
    def infix(operator: str, first: Text, second: Text) -> Text:
        symbol, binding = _INFIX[operator]
        if operator == "or":  # compilers warn of a bare && inside ||
            left, right = AND + 1, AND + 1
        elif operator == "and":
            left, right = AND, AND
        elif operator in BIT_OPERATORS:
            left, right = PREFIX, PREFIX
        elif binding == COMPARE:
            left, right = COMPARE + 1, COMPARE + 1
        else:  # arithmetic groups from the left, and rounding makes the grouping matter
            left, right = binding, binding + 1
        return f"{within(first, left)} {symbol} {within(second, right)}", binding

    def _helper(self, operator: str, *arguments: Expr) -> Text:
        name = self._helper_name(operator, arguments[0].dtype)
        return f"{name}({', '.join(map(self.value, arguments))})", ATOM

    def _helper_name(self, operator: str, operand_type: str) -> str:
        """The function that does `operator` on that type. Its definition goes to the preamble."""
        dtype = _working_type(operand_type)
        family = _HELPERS[operator]
        scalar = self.type(dtype)
        name = f"{family}_{scalar.split()[0]}"
        template = helpers.template(family, dtype)
        if "{f}" in template:
            self.preamble.need(self.dialect.math_header)
        suffixes = {"f": self.dialect.math_suffix(dtype), "literal": _literal_suffix(dtype)}
        widths = {"unsigned": self._unsigned(dtype), "bits": 8 * itemsize(dtype)}
        self.preamble.need(template.format(inline=self.dialect.inline, type=scalar, name=name, **suffixes, **widths))
        return name
