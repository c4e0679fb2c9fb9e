"""Expressions over all the lanes of a vector, in the vector types of GCC and clang.

C has arithmetic and comparisons on these, but no choice and no logic. A condition is therefore a mask: a vector of
integers as wide as the values that it chooses between, each 0 or -1.
"""

from __future__ import annotations

from workbench.codegen import masked, vector_maths
from workbench.codegen.exponents import uncontracted
from workbench.codegen.expressions import ATOM, OR, PREFIX, SUM, Expressions, Text, is_plain_count, tests_of, within
from workbench.ir.dtypes import FLOATS, HALVES
from workbench.ir.expr import (
    COMPARISONS,
    REAL_FUNCTIONS,
    Binary,
    Cast,
    Expr,
    Gather,
    Load,
    Lookup,
    Select,
    Unary,
    conjunction,
    substitute,
    vars_in,
)
from workbench.ir.index import ZERO, Bound, Index, constant
from workbench.lower.statements import VectorStore
from workbench.lower.vectors import lane_bytes, start_of_run

_ELEMENTS = {"int8": "char", "uint8": "uchar", "int32": "int", "int64": "longlong", "float64": "double"}
_ELEMENTS |= {"int16": "short", "uint32": "uint"}
_SPELLINGS = {
    "char": "signed char",
    "uchar": "unsigned char",
    "ushort": "unsigned short",
    "uint": "unsigned",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
_WIDTHS = {"char": 1, "uchar": 1, "short": 2, "int": 4, "uint": 4, "float": 4, "double": 8, "longlong": 8}
_MASKS = {1: "char", 2: "short", 4: "int", 8: "longlong"}

_SHUFFLE = """\
#ifdef __clang__
  return __builtin_shufflevector(a, b, {order});
#else
  return __builtin_shuffle(a, b, ({m}){{{order}}});
#endif
}}"""
# {v} is the vector type, {m} that of its masks, {u} that of its bits, and {h} that of 16-bit floats' bits.
# {n} is that of unsigned integers as wide as its own, which have {bits} bits.
_HELPERS = {
    "choose": "{v} {name}({m} mask, {v} a, {v} b) {{ return ({v})((mask & ({m})a) | (~mask & ({m})b)); }}",
    "maximum": "{v} {name}({v} a, {v} b) {{ return choose_{v}(({m})((a > b) | (a != a)), a, b); }}",
    "minimum": "{v} {name}({v} a, {v} b) {{ return choose_{v}(({m})((a < b) | (a != a)), a, b); }}",
    "absolute": "{v} {name}({v} a) {{ return choose_{v}(({m})(a < 0), -a, a); }}",
    "floor_div": "{v} {name}({v} a, {v} b) {{ return a / b + ({v})(a % b < 0); }}  // for b > 0",
    "floor_mod": "{v} {name}({v} a, {v} b) {{ return a % b + (b & ({v})(a % b < 0)); }}  // for b > 0",
    "shift_left": """\
{v} {name}({v} a, {v} n) {{ return ({v})(({n})a << (({n})n & ({bits} - 1))) & ({v})(({n})n < {bits}); }}""",
    "shift_right": """\
{v} {name}({v} a, {v} n) {{
  return choose_{v}(({m})(({n})n < {bits}), a >> (n & ({bits} - 1)), a >> ({bits} - 1) >> 1);
}}""",
    "sort_key": """\
{m} {name}({v} x) {{  // in the order of the floats, with NaN least and -0 as 0
  const {m} size = ({m})x & 0x7fffffff, negative = ({m})x >> 31, nan = (0x7f800000 - size) >> 31;
  return (nan & (-0x7fffffff - 1)) | (~nan & ((size ^ negative) - negative));
}}""",
    "widened": "{q} {name}({v} a) {{ return __builtin_convertvector(a, {q}); }}",
    "fabs": "{v} {name}({v} a) {{ return ({v})(({m})a & ~({m})-({v}){{0}}); }}",
    "evens": "{v} {name}({v} a, {v} b) {{  // every second element, where b starts at the last of a\n" + _SHUFFLE,
    "reversed": "{v} {name}({v} a) {{\n  const {v} b = a;\n" + _SHUFFLE,
    "from_bfloat16": "{v} {name}({h} x) {{ return ({v})(__builtin_convertvector(x, {u}) << 16); }}",
    "to_bfloat16": """\
{h} {name}({v} x) {{  // to nearest, ties to even
  const {u} bits = ({u})x, nan = ({u})(x != x);
  return __builtin_convertvector((nan & 0x7fc0) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)) >> 16), {h});
}}""",
}
# C has no spelling for these. Each has the types of its argument and result, the x86 instruction, and one lane of it.
_INSTRUCTIONS = {
    "sqrt": ("{v}", "{v}", "vsqrtp{letter} %1, %0", "__builtin_sqrt{suffix}(x[lane])"),
    "from_float16": ("{h}", "{v}", "vcvtph2ps %1, %0", "(union {{ unsigned short bits; _Float16 h; }}){{x[lane]}}.h"),
    "to_float16": (
        "{v}",
        "{h}",
        "vcvtps2ph $0, %1, %0",
        "(union {{ _Float16 h; unsigned short bits; }}){{x[lane]}}.bits",
    ),
}
# GCC takes three or four instructions for these. The key has the operands' type, and the bytes of a vector of them.
_ON_AVX512 = {
    ("widened", "int32", 32): "vpmovsxdq %1, %0",
    ("minimum", "int64", 64): "vpminsq %2, %1, %0",
    ("maximum", "int64", 64): "vpmaxsq %2, %1, %0",
}
_EXTENSIONS = {32: "__F16C__", 64: "__AVX512F__"}  # by a vector's bytes; F16C implies AVX
_CALLS = {**dict.fromkeys(("maximum", "minimum", "absolute", "shift_right"), ("choose",)), **vector_maths.CALLS}
_NAMES = {"max": "maximum", "min": "minimum", "//": "floor_div", "%": "floor_mod"}
_NAMES |= {"**": "pow", "<<": "shift_left", ">>": "shift_right"}


def vector_assignment(store: VectorStore, scalars: Expressions) -> list[str]:
    """The lines of the C statement. `scalars` prints the parts that are the same in every lane."""
    vectors = _Vectors(scalars, store)
    if store.mask:
        return vectors.masked_assignment()
    target = vectors.memory(store.target)
    if store.increment is not None and store.target.dtype not in HALVES:
        increment, _ = vectors.value(store.increment)
        return [f"{target} += {increment};"]
    return [f"{target} = {vectors.stored(store.value)};"]


def _element(dtype: str) -> str:
    return _ELEMENTS.get(dtype, "float")


class _Vectors:
    """Prints what `lower/passes/cpu_vectors.py` accepts."""

    def __init__(self, scalars: Expressions, store: VectorStore) -> None:
        self._scalars = scalars
        self._store = store
        self._lane = store.lane
        self._masks: dict[str, str] = {}  # their definitions, by name

    def masked_assignment(self) -> list[str]:
        target = self._store.target
        mask, value = self._running(target.dtype), self.stored(self._store.value)
        if target.buffer in self._store.whole:
            old = self.memory(target)
            action = f"{old} = {self._call('choose', target.dtype, mask, value, old)[0]}"
        else:
            action, _ = self._call("masked_store", target.dtype, self._address(target), mask, value)
        return ["{", *(f"  {line};" for line in (*self._masks.values(), action)), "}"]

    def _running(self, dtype: str) -> str:
        """The name of the mask of the lanes that pass the store's guards."""
        size = lane_bytes(dtype)
        name = f"workbench_mask{8 * size}"
        self._masks[name] = (
            f"const {self._type(_MASKS[size])} {name} = {self._mask(conjunction(self._store.mask), size)}"
        )
        return name

    def memory(self, load: Load) -> str:
        return f"*{self._address(load)}"

    def _address(self, load: Load) -> str:
        first = Load(load.buffer, (load.indices[0].substitute({self._lane: ZERO}),))
        element = "ushort" if load.dtype in HALVES else _element(load.dtype)
        return f"({self._type(element)}*)&{self._scalars.element(first)}"

    def stored(self, expr: Expr) -> str:
        """`expr` in the type that a buffer holds."""
        if expr.dtype not in HALVES:
            return self.value(expr)[0]
        if isinstance(expr, Load) and start_of_run(expr, self._lane) is not None:
            return self.memory(expr)
        if isinstance(expr, Gather) and not self._varies(expr.index):
            return self._scalars.gathered(expr, lambda value: (self.stored(value), ATOM))[0]
        return self._call(f"to_{expr.dtype}", expr.dtype, self._unrounded(expr)[0])[0]

    def value(self, expr: Expr) -> Text:
        """A 16-bit float is held as a float32, so each inexact result is rounded."""
        match expr:
            case _ if expr.dtype not in HALVES or not self._varies(expr):
                pass
            case Unary(operator) if operator not in REAL_FUNCTIONS:
                pass
            case Cast() | Unary() | Binary("+" | "-" | "*" | "/" | "**"):
                return self._call(f"from_{expr.dtype}", expr.dtype, self.stored(expr))
        return self._unrounded(expr)

    def _unrounded(self, expr: Expr) -> Text:
        vector = self._type(_element(expr.dtype))
        match expr:
            case _ if not self._varies(expr):
                # Subtracting zero, unlike adding it, keeps the sign of -0.
                return f"{within(self._scalar(expr), SUM)} - ({vector}){{0}}", SUM
            case Index():
                return self._index(expr, "longlong")
            case Load() if start_of_run(expr, self._lane) is not None:
                if self._store.mask and expr.buffer not in self._store.whole:
                    return self._call("masked_load", expr.dtype, self._address(expr), self._running(expr.dtype))
                if expr.dtype in HALVES:
                    return self._call(f"from_{expr.dtype}", expr.dtype, self.memory(expr))
                return self.memory(expr), PREFIX
            case Load(buffer, (offset,)) if offset.coefficient(self._lane) == 2 and expr.dtype not in HALVES:
                # The second vector starts one early, so as to end at the last element that is wanted.
                halves = (self.memory(Load(buffer, (offset + start,))) for start in (0, self._lane.extent - 1))
                return self._call("evens", expr.dtype, *halves)
            case Load(buffer, (offset,)) if offset.coefficient(self._lane) == -1 and expr.dtype not in HALVES:
                return self._call(
                    "reversed", expr.dtype, self.memory(Load(buffer, (offset - (self._lane.extent - 1),)))
                )
            case Gather(_, index) if not self._varies(index):
                return self._scalars.gathered(expr, self.value)
            case Load() | Lookup() | Gather():
                lanes = (substitute(expr, {self._lane: constant(lane)}) for lane in range(self._lane.extent))
                return f"({vector}){{{', '.join(map(self._scalars.value, lanes))}}}", PREFIX
            case Cast(value, dtype):
                return self._converted(value, _element(dtype))
            case Select(condition, then, otherwise) if self._varies(condition):
                mask = self._mask(condition, lane_bytes(expr.dtype))
                return self._call("choose", expr.dtype, mask, self.value(then)[0], self.value(otherwise)[0])
            case Select(condition, then, otherwise):
                return self._either(condition, self.value(then)[0], self.value(otherwise)[0]), ATOM
            case Unary("exp", value):
                return self._unary("exp", uncontracted(value))
            case Unary(operator, value):
                return self._unary(operator, value)
            case Binary("**", base, exponent):
                return self._call(_NAMES["**"], expr.dtype, self.value(base)[0], self.value(uncontracted(exponent))[0])
            case Binary(">>", left, right) if is_plain_count(right):
                return self._scalars.infix(">>", self.value(left), self._scalar(right))
            case Binary(operator, left, right) if operator in _NAMES:
                return self._call(_NAMES[operator], expr.dtype, self.value(left)[0], self.value(right)[0])
            case Binary(operator, left, right):
                return self._scalars.infix(operator, self._operand(left), self._operand(right))
        raise AssertionError(f"{expr} has no vector form")

    def _index(self, index: Index, element: str) -> Text:
        steps = (index.coefficient(self._lane) * lane for lane in range(self._lane.extent))
        first = within(self._scalars.text(index.substitute({self._lane: ZERO})), PREFIX)
        vector = f"({self._type(element)}){{{', '.join(map(str, steps))}}}"
        return f"({_SPELLINGS.get(element, element)}){first} + {vector}", SUM

    def _either(self, condition: Expr, then: str, otherwise: str) -> str:
        """One of two vectors, by a `condition` that is the same in every lane."""
        return f"({within(self._scalars.text(condition), OR)} ? {then} : {otherwise})"

    def _varies(self, expr: Expr) -> bool:
        return self._lane in vars_in(expr)

    def _scalar(self, expr: Expr) -> Text:
        """C spreads a scalar over the lanes only if their type holds it."""
        text = self._scalars.text(expr)
        if expr.dtype in (*FLOATS, "int32"):
            return text
        element = _element(expr.dtype)
        return f"({_SPELLINGS.get(element, element)}){within(text, PREFIX)}", PREFIX

    def _operand(self, expr: Expr) -> Text:
        return self.value(expr) if self._varies(expr) else self._scalar(expr)

    def _unary(self, operator: str, value: Expr) -> Text:
        text = self.value(value)
        dtype = value.dtype
        if operator in ("-", "~"):
            return f"{operator}{within(text, ATOM)}", PREFIX
        if operator == "abs":
            helper = "fabs" if dtype in FLOATS else "absolute"
            return self._call(helper, dtype, text[0])
        return self._call(operator, dtype, text[0])

    def _converted(self, value: Expr, element: str) -> Text:
        if value.dtype == "bool":  # a mask is 0 or -1
            source = "int"
            text = f"-({self._mask(value, 4)})", PREFIX
        elif isinstance(value, Index):  # it is known to fit 32 bits
            source = "int"
            text = self._index(value, source)
        else:
            source = _element(value.dtype)
            text = self.value(value)
        if source == element:
            return text
        # GCC converts lane by lane unless the width at most doubles or halves.
        widths = _WIDTHS[source], _WIDTHS[element]
        between = [step for step in ("short", "int") if min(widths) < _WIDTHS[step] < max(widths)]
        if min(widths) < 4 and "float" in (source, element):
            between.append("int")
        if (source, element) == ("int", "longlong"):
            return self._call("widened", "int32", text[0])
        steps = [*(between if widths[0] < widths[1] else reversed(between)), element]
        return self._through(text[0], steps), ATOM

    def _through(self, text: str, elements: list[str]) -> str:
        for element in elements:
            text = f"__builtin_convertvector({text}, {self._type(element)})"
        return text

    def _mask(self, condition: Expr, size: int) -> str:
        """Its lanes have `size` bytes."""
        element = _MASKS[size]
        vector = self._type(element)
        match condition:
            case _ if not self._varies(condition):
                truth = f"({_SPELLINGS.get(element, element)})({self._scalars.value(condition)})"
                return f"(({vector}){{0}} - {truth})"
            case Unary("not", value):
                return f"~{self._mask(value, size)}"
            case Binary("and" | "or" as operator, left, right):
                symbol = "&" if operator == "and" else "|"
                return f"({self._mask(left, size)} {symbol} {self._mask(right, size)})"
            case Select(test, then, otherwise):
                first, second = self._mask(then, size), self._mask(otherwise, size)
                if not self._varies(test):
                    return self._either(test, first, second)
                chosen = self._mask(test, size)
                return f"(({chosen} & {first}) | (~{chosen} & {second}))"
            case Bound(index):
                lanes, _ = self._index(index, "int")
                sides = [f"({lanes} {test})" for test in tests_of(condition)]
                return self._resized(" & ".join(sides), lane_bytes("int32"), size)
            case Binary(operator, left, right) if operator in COMPARISONS:
                compared = self._scalars.infix(operator, self._operand(left), self._operand(right))[0]
                return self._resized(compared, lane_bytes(left.dtype), size)
        raise AssertionError(f"{condition} has no vector form")

    def _resized(self, mask: str, size: int, wanted: int) -> str:
        text = f"({self._type(_MASKS[size])})({mask})"
        steps = []
        while size != wanted:
            size = size * 2 if size < wanted else size // 2
            steps.append(_MASKS[size])
        return self._through(text, steps)

    def _type(self, element: str) -> str:
        scalar = _SPELLINGS.get(element, element)
        lanes = self._lane.extent
        size = f"vector_size({lanes} * sizeof({scalar})), aligned(sizeof({scalar}))"
        self._scalars.preamble.need(f"typedef {scalar} {element}{lanes} __attribute__(({size}));")
        return f"{element}{lanes}"

    def _call(self, helper: str, dtype: str, *arguments: str) -> Text:
        return f"{self._define(helper, dtype)}({', '.join(arguments)})", ATOM

    def _define(self, helper: str, dtype: str) -> str:
        for called in _CALLS.get(helper, ()):
            self._define(called, dtype)
        size = lane_bytes(dtype)
        lanes = self._lane.extent
        vector = self._type(_element(dtype))
        template = _template(helper, dtype, size * lanes)
        elements = {"m": _MASKS[size], "u": "uint", "h": "ushort", "n": f"u{_MASKS[size]}"}
        elements |= {"w": "double", "l": "ulonglong", "q": "longlong"}
        types = {}
        for key, element in elements.items():
            if "{" + key + "}" in template:  # naming a type defines it, so only those in use are named
                types[key] = self._type(element)
        letter, suffix = ("d", "") if dtype == "float64" else ("s", "f")
        name = f"{helper}_{vector}"
        facts = {"lanes": lanes, "letter": letter, "suffix": suffix, "order": _lane_order(helper, lanes)}
        definition = template.format(name=name, v=vector, bits=8 * size, **facts, **types)
        self._scalars.preamble.need(f"static inline {definition}")
        return name


def _lane_order(helper: str, lanes: int) -> str:
    """Which lanes a shuffle takes. Those of its second vector are numbered after the first one's."""
    if helper == "evens":
        return ", ".join(str(at + (at >= lanes)) for at in range(0, 2 * lanes, 2))
    return ", ".join(map(str, reversed(range(lanes))))


def _template(helper: str, dtype: str, vector_bytes: int) -> str:
    if helper in masked.HELPERS:
        return masked.template(helper, lane_bytes(dtype), vector_bytes)
    if helper in vector_maths.HELPERS:
        return vector_maths.template(helper, "float64" if dtype == "float64" else "float32")
    if (helper, dtype, vector_bytes) in _ON_AVX512:
        return _with_instruction(_HELPERS[helper], _ON_AVX512[helper, dtype, vector_bytes])
    return _HELPERS.get(helper) or _by_instruction(helper, vector_bytes)


def _with_instruction(template: str, instruction: str) -> str:
    """A helper of one line, which is one instruction where the processor has it."""
    head, _, portable = template.removesuffix(" }}").partition(" {{ ")
    inputs = '"v"(a), "v"(b)' if "%2" in instruction else '"v"(a)'
    fast = [f"  {head.split()[0]} y;", f'  __asm__("{instruction}" : "=v"(y) : {inputs});', "  return y;"]
    return "\n".join([head + " {{", "#ifdef __AVX512F__", *fast, "#else", f"  {portable}", "#endif", "}}"])


def _by_instruction(helper: str, vector_bytes: int) -> str:
    argument, result, instruction, one_lane = _INSTRUCTIONS[helper]
    body = ["  for (int lane = 0; lane < {lanes}; ++lane) y[lane] = " + one_lane + ";"]
    extension = _EXTENSIONS.get(vector_bytes)
    if extension:
        body = [f"#ifdef {extension}", f'  __asm__("{instruction}" : "=x"(y) : "x"(x));', "#else", *body, "#endif"]
    head = result + " {name}(" + argument + " x) {{"
    return "\n".join([head, f"  {result} y;", *body, "  return y;", "}}"])
