"""`mma.sync` and `ldmatrix`, with the fragment layouts of the PTX manual's "Warp Level Matrix" chapter."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from workbench.frontend.expressions.functions import sum as sum_over
from workbench.frontend.expressions.tensors import compute, placeholder, program, reduce_axis
from workbench.intrinsics.forms import form
from workbench.ir.dtypes import itemsize
from workbench.ir.intrinsic import Digits, Form, Intrinsic, Operand
from workbench.ir.program import Program
from workbench.targets.devices import WARP

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "s8", "uint8": "u8", "int32": "s32"}
_ROWS, _COLUMNS = 0, 1
_PTX_BYTES = {"s8": 1, "u8": 1, "f16": 2, "bf16": 2, "tf32": 4, "f32": 4, "s32": 4}
_REGISTER_BYTES = 4
_N = 8  # of every mma.sync
_TF32_ROUNDING = 2.0**-11


class _Function(NamedTuple):
    """A CUDA function's name, and the source that defines it."""

    name: str
    source: str


def _for_nvidia(signature: str, *lines: str) -> str:
    """A function that only NVIDIA's compiler sees. The emulator has its own of the same name."""
    return "\n".join(["#ifdef __CUDACC__", f"__device__ __forceinline__ {signature} {{", *lines, "}", "#endif"])


def _braces(start: int, count: int) -> str:
    """A vector of asm operands, such as `{%2, %3}`."""
    return "{" + ", ".join(f"%{start + n}" for n in range(count)) + "}"


def _fragment(dtype: str, across: int, shape: tuple[int, int], run: int | None = None) -> Operand:
    """The layout of an mma operand, as lines that are its rows or its columns: `across` is the dimension of those.

    Each lane holds a `run` of adjacent elements, by default a register's worth. With rows as lines and a run of 2:

        row 0:  lane 0  0  1  1  2  2  3  3
        row 1:       4  4  5  5  6  6  7  7      and so on to row 7

    A larger fragment repeats that tile in further registers, first across the lines and then along them.
    """
    along = _COLUMNS if across == _ROWS else _ROWS
    run = run or _REGISTER_BYTES // itemsize(dtype)
    lanes = (along, run, 4), (across, 1, 8)
    slots = (along, 1, run), (across, 8, shape[across] // 8), (along, 4 * run, shape[along] // (4 * run))
    return Operand(lanes=lanes, slots=slots)


def _matmul(m: int, n: int, k: int, left: str, right: str, total: str) -> Program:
    a = placeholder((m, k), left, name="a")
    b = placeholder((k, n), right, name="b")
    r = reduce_axis(k, name="k")
    c = compute((m, n), lambda i, j: sum_over(a[i, r].astype(total) * b[r, j].astype(total), axis=r), name="c")
    return program([a, b], [c])


def _registers(elements: int, ptx_type: str) -> int:
    """How many each lane needs for its share of a fragment."""
    return elements * _PTX_BYTES[ptx_type] // (WARP * _REGISTER_BYTES)


def _instruction(m: int, k: int, left: str, right: str, total: str) -> _Function:
    """The function that is one `mma.sync`. Its types are PTX's."""
    input_types = left if left == right else f"{left}_{right}"
    name = f"mma_m{m}n{_N}k{k}_{input_types}_{total}"
    a = _registers(m * k, left)
    b = _registers(k * _N, right)
    c = _registers(m * _N, total)
    word, constraint = ("float", "f") if total == "f32" else ("unsigned", "r")
    outputs = [f'"+{constraint}"(c[{n}])' for n in range(c)]
    inputs = [f'"r"(a[{n}])' for n in range(a)]
    inputs += [f'"r"(b[{n}])' for n in range(b)]
    source = _for_nvidia(
        f"void {name}(void* sums, const void* left, const void* right)",
        f"  {word}* c = ({word}*)sums;",
        "  const unsigned *a = (const unsigned*)left, *b = (const unsigned*)right;",
        f'  asm volatile("mma.sync.aligned.m{m}n{_N}k{k}.row.col.{total}.{left}.{right}.{total} "',
        f'               "{_braces(0, c)}, {_braces(c, a)}, {_braces(c + a, b)}, {_braces(0, c)};"',
        f"               : {', '.join(outputs)}",
        f"               : {', '.join(inputs)});",
    )
    return _Function(name, source)


def _mma(
    m: int, k: int, types: tuple[str, str, str], arch: int, function: _Function | None = None, rounding: float = 0.0
) -> Form:
    """`types` are those of a, b and c. By default the `function` is the instruction itself."""
    left, right, total = types
    if function is None:
        function = _instruction(m, k, _PTX_TYPES[left], _PTX_TYPES[right], _PTX_TYPES[total])
    operands = {
        "a": _fragment(left, _ROWS, (m, k), run=_REGISTER_BYTES // itemsize(right)),
        "b": _fragment(right, _COLUMNS, (k, _N)),
        "c": _fragment(total, _ROWS, (m, _N), run=2),
    }
    meaning = _matmul(m, _N, k, *types)
    needs = (f"sm_{arch}",)
    return form(
        meaning, operands, function.name, preamble=function.source, kinds=("cuda",), needs=needs, rounding=rounding
    )


def _mma_sync_forms() -> tuple[Form, ...]:
    forms = []
    for k, arch in ((16, 80), (8, 75)):
        for total in ("float32", "float16"):
            forms.append(_mma(16, k, ("float16", "float16", total), arch))
    for k in (16, 8):
        forms.append(_mma(16, k, ("bfloat16", "bfloat16", "float32"), 80))
    for m, k, arch in ((16, 32, 80), (8, 16, 75)):
        for left, right in product(("int8", "uint8"), repeat=2):
            forms.append(_mma(m, k, (left, right, "int32"), arch))
    return tuple(forms)


_TO_TF32 = _for_nvidia(
    "float mma_round_tf32(float x)",
    "  unsigned bits;",
    '  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));',
    "  return __int_as_float(bits);",
)

_TF32 = (
    _TO_TF32
    + """
__device__ __forceinline__ void mma_tf32(float* c, const float* a, const float* b) {
  float left[4], right[2];
  for (int i = 0; i < 4; ++i) left[i] = mma_round_tf32(a[i]);
  for (int i = 0; i < 2; ++i) right[i] = mma_round_tf32(b[i]);
  mma_m16n8k8_tf32_f32(c, left, right);
}"""
)

_TF32_SPLIT = """\
// x = high + low, each with TF32's 11 bits. Only low * low, about 2^-22 of the product, is left out.
__device__ __forceinline__ void mma_split_tf32(float x, float* high, float* low) {
  *high = __int_as_float(__float_as_int(x) & ~0x1fff);
  // The tensor core drops the bits past 11. Adding about half of the last one first rounds, in one instruction.
  *low = (x - *high) * (1.0f + 3.0f / 8192);
}
__device__ __forceinline__ void mma_tf32x3(float* c, const float* a, const float* b) {
  float a_high[4], a_low[4], b_high[2], b_low[2], terms[4] = {};
  for (int i = 0; i < 4; ++i) mma_split_tf32(a[i], &a_high[i], &a_low[i]);
  for (int i = 0; i < 2; ++i) mma_split_tf32(b[i], &b_high[i], &b_low[i]);
  mma_m16n8k8_tf32_f32(terms, a_low, b_high);
  mma_m16n8k8_tf32_f32(terms, a_high, b_low);
  mma_m16n8k8_tf32_f32(terms, a_high, b_high);
  // A tensor core truncates its sums, which would bias a long one.
  for (int i = 0; i < 4; ++i) c[i] += terms[i];
}"""


def _tf32(name: str, source: str, rounding: float) -> Form:
    """`source` defines the function `name`, which calls the TF32 instruction."""
    instruction = _instruction(16, 8, "tf32", "tf32", "f32")
    function = _Function(name, f"{instruction.source}\n{source}")
    return _mma(16, 8, ("float32", "float32", "float32"), 80, function, rounding)


_WIDEN = {
    "float16": _for_nvidia(
        "float mma_widen_f16(unsigned short bits)",
        "  float wide;",
        '  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));',
        "  return wide;",
    ),
    "bfloat16": "__device__ __forceinline__ float mma_widen_bf16(unsigned bits) { return __int_as_float(bits << 16); }",
}

_TF32_BY_HALVES = """\
__device__ __forceinline__ void mma_tf32x2_{half}(float* c, const float* a, const void* halves) {{
  // The terms may come in any order, so each lane gives its two neighbours for the two that the instruction wants.
  const float left[4] = {{a[0], a[2], a[1], a[3]}};
  const unsigned pair = *(const unsigned*)halves;
  const float right[2] = {{mma_widen_{half}(pair & 0xffff), mma_widen_{half}(pair >> 16)}};
  // Both parts have the sign of the whole, and neither is 0 unless it is, so that an infinite factor gives no NaN.
  float high[4], low[4];
  for (int i = 0; i < 4; ++i) {{
    high[i] = __int_as_float(__float_as_int(left[i] * (1.0f - 1.0f / 4096)) & ~0x1fff);
    low[i] = (left[i] - high[i]) * (1.0f + 3.0f / 8192);
  }}
  mma_m16n8k8_tf32_f32(c, low, right);
  mma_m16n8k8_tf32_f32(c, high, right);
}}"""


def _tf32_by_halves(dtype: str) -> Form:
    """TF32 holds a 16-bit float exactly. The left operand lies as a result does, so one matmul can feed the next."""
    half = _PTX_TYPES[dtype]
    sources = _instruction(16, 8, "tf32", "tf32", "f32").source, _WIDEN[dtype], _TF32_BY_HALVES.format(half=half)
    function = _Function(f"mma_tf32x2_{half}", "\n".join(sources))
    return _mma(16, 8, ("float32", dtype, "float32"), 80, function)


def _ldmatrix_function(count: int, transposed: bool) -> _Function:
    name = f"ldmatrix_x{count}"
    opcode = f"ldmatrix.sync.aligned.m8n8.x{count}"
    if transposed:
        name += "_trans"
        opcode += ".trans"
    outputs = ", ".join(f'"=r"(to[{n}])' for n in range(count))
    source = _for_nvidia(
        f"void {name}(void* fragment, const void* row)",
        "  unsigned* to = (unsigned*)fragment;",
        f'  asm volatile("{opcode}.shared.b16 {_braces(0, count)}, [%{count}];"',
        f"               : {outputs}",
        '               : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");',
    )
    return _Function(name, source)


def _ldmatrix(dtype: str, order: tuple[int, ...], transposed: bool) -> Form:
    """Loads a matrix of 8 rows of 16 bytes, doubled along each dimension of `order` in turn."""
    shape = [8, 16 // itemsize(dtype)]
    matrices = []  # the digits that say which of the small matrices an element is in
    for dimension in order:
        matrices.append((dimension, shape[dimension], 2))
        shape[dimension] *= 2

    # Each lane gives the address of one row, and receives one register of each matrix, laid out as in `_fragment`.
    run = _REGISTER_BYTES // itemsize(dtype)
    across, along = (_COLUMNS, _ROWS) if transposed else (_ROWS, _COLUMNS)
    rows: Digits = ((_ROWS, 1, 8), *matrices)
    operands = {
        "fragment": Operand(lanes=((along, run, 4), (across, 1, 8)), slots=((along, 1, run), *matrices)),
        "tile": Operand("shared", alignment=16, lanes=rows),
    }
    tile = placeholder(tuple(shape), dtype, name="tile")
    fragment = compute(tuple(shape), lambda row, column: tile[row, column], name="fragment")
    meaning = program([tile], [fragment])
    function = _ldmatrix_function(2 ** len(order), transposed)
    return form(meaning, operands, function.name, preamble=function.source, kinds=("cuda",), needs=("sm_75",))


def _ldmatrix_forms() -> tuple[Form, ...]:
    forms = []
    for dtype in ("float16", "bfloat16", "int8", "uint8", "float32"):
        can_transpose = itemsize(dtype) == 2  # `.trans` moves 16-bit elements
        transpositions = (False, True) if can_transpose else (False,)
        for transposed, doublings in product(transpositions, (2, 1, 0)):
            for order in product((_ROWS, _COLUMNS), repeat=doublings):
                forms.append(_ldmatrix(dtype, order, transposed))
    return tuple(forms)


INTRINSICS = (
    Intrinsic(
        "mma_sync",
        _mma_sync_forms(),
        "A warp multiplies fragments on the tensor cores: 16×8×16 for 16-bit floats, 16×8×32 for bytes.",
    ),
    Intrinsic(
        "mma_tf32",
        (_tf32("mma_tf32", _TF32, _TF32_ROUNDING),),
        "A 16×8×8 matmul of float32 fragments, with each input rounded to 11 bits.",
    ),
    Intrinsic(
        "mma_tf32x3",
        (_tf32("mma_tf32x3", _TF32_SPLIT, 0.0),),
        "A 16×8×8 matmul of finite float32 fragments as three TF32 matmuls, which keeps float32's accuracy.",
    ),
    Intrinsic(
        "mma_tf32x2",
        tuple(map(_tf32_by_halves, _WIDEN)),
        "A 16×8×8 matmul of finite float32 by 16-bit floats as two TF32 matmuls, which keeps float32's accuracy.",
    ),
    Intrinsic(
        "ldmatrix",
        _ldmatrix_forms(),
        "A warp loads a fragment from shared memory: one, two or four pieces of 8 rows of 16 bytes.",
    ),
)
