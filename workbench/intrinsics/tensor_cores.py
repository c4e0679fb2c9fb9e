"""`mma.sync` and `ldmatrix`, with the fragment layouts of the PTX manual's "Warp Level Matrix" chapter."""

from __future__ import annotations

from itertools import product

from workbench.frontend.functions import sum as sum_over
from workbench.frontend.tensors import compute, placeholder, program, reduce_axis
from workbench.intrinsics.definition import form
from workbench.ir.dtypes import itemsize
from workbench.ir.intrinsic import Digits, Form, Intrinsic, Operand
from workbench.ir.program import Program

_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "s8", "uint8": "u8", "int32": "s32"}
_ROWS, _COLUMNS = 0, 1
_TF32_ROUNDING = 2.0**-11


def _for_nvidia(signature: str, *lines: str) -> str:
    """The emulator has functions of the same names."""
    return "\n".join(["#ifdef __CUDACC__", f"__device__ __forceinline__ {signature} {{", *lines, "}", "#endif"])


def _braces(start: int, count: int) -> str:
    return "{" + ", ".join(f"%{start + n}" for n in range(count)) + "}"


def _fragment(dtype: str, lanes_down: int, shape: tuple[int, int], per_lane: int | None = None) -> Operand:
    """Four neighbouring lanes hold a line's first elements, and there are eight such lines along `lanes_down`."""
    along, run = 1 - lanes_down, per_lane or 4 // itemsize(dtype)
    slots = (along, 1, run), (lanes_down, 8, shape[lanes_down] // 8), (along, 4 * run, shape[along] // (4 * run))
    return Operand(lanes=((along, run, 4), (lanes_down, 1, 8)), slots=slots)


def _product(m: int, n: int, k: int, left: str, right: str, total: str) -> Program:
    a, b, terms = placeholder((m, k), left, name="a"), placeholder((k, n), right, name="b"), reduce_axis(k, name="k")
    c = compute(
        (m, n), lambda i, j: sum_over(a[i, terms].astype(total) * b[terms, j].astype(total), axis=terms), name="c"
    )
    return program([a, b], [c])


def _instruction(m: int, k: int, left: str, right: str, total: str) -> tuple[str, str]:
    """The name and the text of the function that is one `mma.sync`. Its types are PTX's."""
    name = "_".join([f"mma_m{m}n8k{k}", *dict.fromkeys([left, right]), total])
    size = {"tf32": 4, "f32": 4, "s32": 4, "f16": 2, "bf16": 2}
    c, a, b = (count * size.get(kind, 1) // 128 for count, kind in ((m * 8, total), (m * k, left), (k * 8, right)))
    word, constraint = ("float", "f") if total == "f32" else ("unsigned", "r")
    results = ", ".join(f'"+{constraint}"(c[{n}])' for n in range(c))
    factors = ", ".join(f'"r"({array}[{n}])' for array, count in (("a", a), ("b", b)) for n in range(count))
    return name, _for_nvidia(
        f"void {name}(void* sums, const void* left, const void* right)",
        f"  {word}* c = ({word}*)sums;",
        "  const unsigned *a = (const unsigned*)left, *b = (const unsigned*)right;",
        f'  asm volatile("mma.sync.aligned.m{m}n8k{k}.row.col.{total}.{left}.{right}.{total} "',
        f'               "{_braces(0, c)}, {_braces(c, a)}, {_braces(c + a, b)}, {_braces(0, c)};"',
        f"               : {results}",
        f"               : {factors});",
    )


def _mma(
    m: int, k: int, types: tuple[str, str, str], arch: int, code: tuple[str, str] | None = None, rounding: float = 0.0
) -> Form:
    left, right, total = types
    name, text = code or _instruction(m, k, *(_PTX_TYPES[dtype] for dtype in types))
    operands = {
        "a": _fragment(left, _ROWS, (m, k)),
        "b": _fragment(right, _COLUMNS, (k, 8)),
        "c": _fragment(total, _ROWS, (m, 8), per_lane=2),
    }
    meaning = _product(m, 8, k, *types)
    return form(meaning, operands, name, preamble=text, kinds=("cuda",), needs=(f"sm_{arch}",), rounding=rounding)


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


def _tf32(name: str, text: str, rounding: float) -> Form:
    preamble = "\n".join([_instruction(16, 8, "tf32", "tf32", "f32")[1], text])
    return _mma(16, 8, ("float32",) * 3, 80, (name, preamble), rounding)


def _ldmatrix(dtype: str, order: tuple[int, ...], transposed: bool) -> Form:
    """Loads 8 rows of 16 bytes, then doubles that along each dimension of `order` in turn."""
    shape, matrices = [8, 16 // itemsize(dtype)], []
    for dimension in order:
        matrices.append((dimension, shape[dimension], 2))
        shape[dimension] *= 2
    count, run = 2 ** len(order), 4 // itemsize(dtype)
    down, along = (_COLUMNS, _ROWS) if transposed else (_ROWS, _COLUMNS)
    rows: Digits = ((_ROWS, 1, 8), *matrices)
    operands = {
        "fragment": Operand(lanes=((along, run, 4), (down, 1, 8)), slots=((along, 1, run), *matrices)),
        "tile": Operand("shared", alignment=16, lanes=rows),
    }
    tile = placeholder(tuple(shape), dtype, name="tile")
    meaning = program([tile], [compute(tuple(shape), lambda row, column: tile[row, column], name="fragment")])
    name = f"ldmatrix_x{count}{'_trans' * transposed}"
    results = ", ".join(f'"=r"(to[{n}])' for n in range(count))
    text = _for_nvidia(
        f"void {name}(void* fragment, const void* row)",
        "  unsigned* to = (unsigned*)fragment;",
        f'  asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16 '
        f'{_braces(0, count)}, [%{count}];"',
        f"               : {results}",
        '               : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");',
    )
    return form(meaning, operands, name, preamble=text, kinds=("cuda",), needs=("sm_75",))


_BYTES = list(product(("int8", "uint8"), ("int8", "uint8")))
INTRINSICS = (
    Intrinsic(
        "mma_sync",
        (
            *(_mma(16, 16, ("float16", "float16", total), 80) for total in ("float32", "float16")),
            *(_mma(16, 8, ("float16", "float16", total), 75) for total in ("float32", "float16")),
            *(_mma(16, k, ("bfloat16", "bfloat16", "float32"), 80) for k in (16, 8)),
            *(_mma(m, k, (*pair, "int32"), arch) for m, k, arch in ((16, 32, 80), (8, 16, 75)) for pair in _BYTES),
        ),
        "A warp multiplies fragments on the tensor cores: 16×8×16 for 16-bit floats, 16×8×32 for bytes.",
    ),
    Intrinsic(
        "mma_tf32",
        (_tf32("mma_tf32", _TF32, _TF32_ROUNDING),),
        "A 16×8×8 product of float32 fragments, with each factor rounded to 11 bits.",
    ),
    Intrinsic(
        "mma_tf32x3",
        (_tf32("mma_tf32x3", _TF32_SPLIT, 0.0),),
        "A 16×8×8 product of finite float32 fragments as three TF32 products, which keeps float32's accuracy.",
    ),
    Intrinsic(
        "ldmatrix",
        tuple(
            _ldmatrix(dtype, order, transposed)
            for dtype in ("float16", "bfloat16", "int8", "uint8", "float32")
            for transposed in (False, True)[: 1 + (itemsize(dtype) == 2)]
            for doublings in (2, 1, 0)
            for order in product((_ROWS, _COLUMNS), repeat=doublings)
        ),
        "A warp loads a fragment from shared memory: one, two or four pieces of 8 rows of 16 bytes.",
    ),
)
