"""Single instructions, against Python's integers and fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from support.ptx import require_nvrtc, run_cuda

require_nvrtc()
COUNT = 256
WORD = 2**32


def words(seed):
    """Half are random, and half are the values at which instructions go wrong."""
    rng = np.random.default_rng(seed)
    edges = [0, 1, 2, 7, 8, 31, 32, 33, 255, 256, 2**23, 2**31 - 1, 2**31, WORD - 1, WORD - 2]
    return np.where(rng.random(COUNT) < 0.5, rng.choice(edges, COUNT), rng.integers(0, WORD, COUNT)).astype("uint32")


def signed(value, bits=32):
    value %= 2**bits
    return value - (value >> (bits - 1) << bits)


def towards_zero(a, b):
    return int(Fraction(a, b))


def parts(word, bits, sign):
    return [signed(word >> at, bits) if sign else (word >> at) % 2**bits for at in range(0, 32, bits)]


def field(a, start, length, sign):
    start, length = start % 256, length % 256
    fill = a >> min(start + length - 1, 31) & 1 if sign and length else 0
    return sum((a >> (start + i) & 1 if i < length and start + i < 32 else fill) << i for i in range(32))


def inserted(a, b, start):
    start %= 256
    return sum((a >> (i - start) if start <= i < start + 5 else b >> i) % 2 << i for i in range(32))


def permuted(a, b, selectors):
    source, picks = [*parts(a, 8, False), *parts(b, 8, False)], parts(selectors, 4, False)[:4]
    return sum((source[pick % 8] // 128 * 255 if pick > 7 else source[pick]) << 8 * i for i, pick in enumerate(picks))


def dot(left, right):
    return sum(x * y for x, y in zip(left, right, strict=True))


def wide(text):
    """`text` works on x = c:a and y = a:b, and the result is the sum of the halves of x."""
    return f"{{.reg .b64 x, y; .reg .b32 l, h; mov.b64 x, {{%1, %3}}; mov.b64 y, {{%2, %1}}; {text}; mov.b64 {{l, h}}, x; add.u32 %0, l, h;}}"  # noqa: E501


def folded(value):
    return value + (value >> 32)


INTEGERS = {
    "add.sat.s32 %0, %1, %2;": lambda a, b, c: max(min(signed(a) + signed(b), 2**31 - 1), -(2**31)),
    "sub.u32 %0, %1, %2;": lambda a, b, c: a - b,
    "mul.hi.s32 %0, %1, %2;": lambda a, b, c: signed(a) * signed(b) >> 32,
    "mad.hi.u32 %0, %1, %2, %3;": lambda a, b, c: (a * b >> 32) + c,
    "mad24.lo.s32 %0, %1, %2, %3;": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "mul24.hi.u32 %0, %1, %2;": lambda a, b, c: (a % 2**24) * (b % 2**24) >> 16,
    "div.s32 %0, %1, %2;": lambda a, b, c: towards_zero(signed(a), signed(b)) if b else None,
    "div.u32 %0, %1, %2;": lambda a, b, c: a // b if b else None,
    "rem.s32 %0, %1, %2;": lambda a, b, c: a - b * towards_zero(signed(a), signed(b)) if b else None,
    "sad.s32 %0, %1, %2, %3;": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "abs.s32 %0, %1;": lambda a, b, c: abs(signed(a)),
    "min.u32 %0, %1, %2;": lambda a, b, c: min(a, b),
    "max.relu.s32 %0, %1, %2;": lambda a, b, c: max(signed(a), signed(b), 0),
    "cnot.b32 %0, %1;": lambda a, b, c: int(a == 0),
    "shl.b32 %0, %1, %2;": lambda a, b, c: a << min(b, 32),
    "shr.u32 %0, %1, %2;": lambda a, b, c: a >> b,
    "shr.s32 %0, %1, %2;": lambda a, b, c: signed(a) >> b,
    "shf.l.wrap.b32 %0, %1, %2, %3;": lambda a, b, c: (b * WORD + a) << c % 32 >> 32,
    "shf.r.clamp.b32 %0, %1, %2, %3;": lambda a, b, c: (b * WORD + a) >> min(c, 32),
    "popc.b32 %0, %1;": lambda a, b, c: a.bit_count(),
    "clz.b32 %0, %1;": lambda a, b, c: 32 - a.bit_length(),
    "bfind.s32 %0, %1;": lambda a, b, c: max(signed(a), ~signed(a)).bit_length() - 1,
    "bfind.shiftamt.u32 %0, %1;": lambda a, b, c: 32 - a.bit_length() if a else -1,
    "brev.b32 %0, %1;": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "bfe.u32 %0, %1, %2, %3;": lambda a, b, c: field(a, b, c, False),
    "bfe.s32 %0, %1, %2, %3;": lambda a, b, c: field(a, b, c, True),
    "bfi.b32 %0, %1, %2, %3, 5;": inserted,
    "prmt.b32 %0, %1, %2, %3;": permuted,
    "lop3.b32 %0, %1, %2, %3, 0x6a;": lambda a, b, c: a & b ^ c,
    "dp4a.u32.s32 %0, %1, %2, %3;": lambda a, b, c: dot(parts(a, 8, False), parts(b, 8, True)) + c,
    "dp2a.hi.s32.u32 %0, %1, %2, %3;": lambda a, b, c: dot(parts(a, 16, True), parts(b, 8, False)[2:]) + c,
    "cvt.s32.s8 %0, %1;": lambda a, b, c: signed(a, 8),
    "cvt.sat.u8.s32 %0, %1;": lambda a, b, c: max(min(signed(a), 255), 0),
    "slct.u32.s32 %0, %1, %2, %3;": lambda a, b, c: a if signed(c) >= 0 else b,
    "set.lo.u32.u32 %0, %1, %2;": lambda a, b, c: -(a < b),
    "{.reg .pred p, q; setp.gt.u32 p, %3, 9; setp.lt.and.s32 p|q, %1, %2, !p; mov.u32 %0, 4; @q mov.u32 %0, 5;}": (
        lambda a, b, c: 5 if signed(a) >= signed(b) and c <= 9 else 4
    ),
    "{.reg .b32 l; mad.lo.cc.u32 l, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0;}": lambda a, b, c: (a * b + c) >> 32,
    "{.reg .b32 l; sub.cc.u32 l, %1, %2; subc.cc.u32 l, %3, %2; subc.u32 %0, 7, 0;}": (
        lambda a, b, c: 7 - (c * WORD + a < b * WORD + b)
    ),
    "{.reg .b32 l; add.cc.u32 l, %1, %2; addc.cc.u32 l, %3, %2; addc.u32 %0, 7, 0;}": (
        lambda a, b, c: 7 + ((c * WORD + a + b * WORD + b) >> 64)
    ),
    wide("mul.hi.u64 x, x, y"): lambda a, b, c: folded((c * WORD + a) * (a * WORD + b) >> 64),
    wide("mul.hi.s64 x, x, y"): lambda a, b, c: folded(signed(c * WORD + a, 64) * signed(a * WORD + b, 64) >> 64),
    wide("mad.wide.s32 x, %1, %2, y"): lambda a, b, c: folded(signed(a) * signed(b) + a * WORD + b),
    wide("shr.s64 x, x, %2"): lambda a, b, c: folded(signed(c * WORD + a, 64) >> b),
}


def test_integer_instructions():
    a, b, c = map(words, range(3))
    body = "".join(
        f'asm("{text}" : "=r"(out[t * {len(INTEGERS)} + {n}]) : "r"(a[t]), "r"(b[t]), "r"(c[t]));\n'
        for n, text in enumerate(INTEGERS)
    )
    out = run_cuda(body, np.zeros((COUNT, len(INTEGERS)), "uint32"), a=a, b=b, c=c)

    for column, (text, meaning) in zip(out.T.tolist(), INTEGERS.items(), strict=True):
        for got, *given in zip(column, a.tolist(), b.tolist(), c.tolist(), strict=True):
            expected = meaning(*given)
            assert expected is None or got == expected % WORD, (text, given)


FORMATS = {"f16": (11, 15), "bf16": (8, 127), "tf32": (11, 127), "f32": (24, 127), "f64": (53, 1023)}
WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
WHOLE["rna"] = lambda x: math.trunc(x + (Fraction(1, 2) if x > 0 else Fraction(-1, 2)))


def rounded(exact, kind, mode):
    precision, top = FORMATS[kind]
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - top) - precision + 1)
    result, largest = WHOLE[mode](exact / unit) * unit, (2 - Fraction(2) ** (1 - precision)) * 2**top
    if abs(result) <= largest:
        return float(result)
    stops = mode == "rz" or mode == ("rm" if exact > 0 else "rp")
    return math.copysign(float(largest) if stops else math.inf, exact)


def floats(seed, dtype, spread):
    """Many have few bits, so that sums and products land on ties."""
    rng = np.random.default_rng(seed)
    bits = rng.choice([2, 9, 12, 13, 24, 53], COUNT)
    significands = np.floor(rng.uniform(1, 2, COUNT) * 2.0 ** (bits - 1)) / 2.0 ** (bits - 1)
    return (rng.choice([-1, 1], COUNT) * significands * 2.0 ** rng.integers(-spread, spread, COUNT)).astype(dtype)


@pytest.mark.parametrize(("kind", "dtype", "letter"), [("f32", "float32", "f"), ("f64", "float64", "d")])
def test_arithmetic_rounds_once_in_each_mode(kind, dtype, letter):
    meanings = {"add": lambda a, b, c: a + b, "mul": lambda a, b, c: a * b, "fma": lambda a, b, c: a * b + c}
    meanings |= {"div": lambda a, b, c: a / b} if kind == "f32" else {}
    cases = [(name, mode) for name in meanings for mode in ("rn", "rz", "rm", "rp")]
    a, b, c = (floats(seed, dtype, 40) for seed in range(3))
    c[::4] = -a[::4] * b[::4]  # leaves only what a separate product would round away
    # Rounded to float64 first, this fma is a tie, which would then go the wrong way.
    a[1], b[1], c[1] = 1 + 2**-12, 1 + 2**-12, 2**-80
    body = "".join(
        f'asm("{name}.{mode}.{kind} %0, %1, %2{", %3" * (name == "fma")};" : "={letter}"(out[t * {len(cases)} + {n}])'
        f' : "{letter}"(a[t]), "{letter}"(b[t]), "{letter}"(c[t]));\n'
        for n, (name, mode) in enumerate(cases)
    )
    out = run_cuda(body, np.zeros((COUNT, len(cases)), dtype), a=a, b=b, c=c)

    given = [list(map(Fraction, row)) for row in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)]
    for column, (name, mode) in zip(out.T.tolist(), cases, strict=True):
        assert column == [rounded(meanings[name](*row), kind, mode) for row in given], (name, mode)


def test_conversions_round_and_saturate():
    x = floats(0, "float32", 34)
    cases = {}
    for kind in ("f16", "bf16"):
        for mode in ("rn", "rz", "rm", "rp"):
            text = f"{{.reg .b16 h; cvt.{mode}.{kind}.f32 h, %1; cvt.f32.{kind} %0, h;}}"
            cases[text] = lambda v, kind=kind, mode=mode: rounded(v, kind, mode)
    for mode in ("rn", "rz", "rm", "rp"):
        text = f"{{.reg .b32 n; cvt.{mode}i.s32.f32 n, %1; cvt.rz.f32.s32 %0, n;}}"
        cases[text] = lambda v, mode=mode: rounded(Fraction(max(min(WHOLE[mode](v), 2**31 - 1), -(2**31))), "f32", "rz")
    cases |= {
        "{.reg .b32 n; cvt.rna.tf32.f32 n, %1; mov.b32 %0, n;}": lambda v: rounded(v, "tf32", "rna"),
        "{.reg .b64 n; cvt.rzi.u64.f32 n, %1; mad.lo.u64 n, n, n, 1; cvt.rp.f32.u64 %0, n;}": (
            lambda v: rounded(Fraction((max(int(v), 0) ** 2 + 1) % 2**64), "f32", "rp")
        ),
        "cvt.sat.f32.f32 %0, %1;": lambda v: float(max(min(v, 1), 0)),
        "cvt.rmi.f32.f32 %0, %1;": math.floor,
        "{.reg .b32 p; .reg .b16 l, h; cvt.rn.relu.f16x2.f32 p, %1, 2.0; mov.b32 {l, h}, p; cvt.f32.f16 %0, h;}": (
            lambda v: max(rounded(v, "f16", "rn"), 0)
        ),
    }
    body = "".join(f'asm("{text}" : "=f"(out[t * {len(cases)} + {n}]) : "f"(x[t]));\n' for n, text in enumerate(cases))
    out = run_cuda(body, np.zeros((COUNT, len(cases)), "float32"), x=x)

    for column, (text, meaning) in zip(out.T.tolist(), cases.items(), strict=True):
        assert column == [meaning(Fraction(value)) for value in x.tolist()], text


def test_packed_halves_are_computed_lane_by_lane():
    a, b, c = (floats(seed, "float16", 6) for seed in range(3))
    body = (
        "((__half2*)out)[t] = __hmax2(__hfma2(((__half2*)a)[t], ((__half2*)b)[t], ((__half2*)c)[t]), ((__half2*)b)[t]);"
    )
    out = run_cuda(body, np.zeros(COUNT, "float16"), threads=COUNT // 2, a=a, b=b, c=c)

    rows = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    assert out.tolist() == [max(rounded(Fraction(x) * Fraction(y) + Fraction(z), "f16", "rn"), y) for x, y, z in rows]


def test_nan_zeros_and_subnormals():
    nan, tiny = np.nan, 1e-40
    a, b = np.float32([nan, 1, -0.0, 0.0, tiny, np.inf]), np.float32([2, nan, 0.0, -0.0, tiny, -np.inf])
    cases = {
        "min.f32 %0, %1, %2;": [2, 1, -0.0, -0.0, tiny, -np.inf],
        "max.NaN.f32 %0, %1, %2;": [nan, nan, 0.0, 0.0, tiny, np.inf],
        "add.ftz.f32 %0, %1, %2;": [nan, nan, 0.0, 0.0, 0.0, nan],
        "add.sat.f32 %0, %1, %2;": [0, 0, 0.0, 0.0, np.float32(tiny) * 2, 0],
        "set.ne.f32.f32 %0, %1, %2;": [0, 0, 0, 0, 0, 1],
        "set.geu.f32.f32 %0, %2, %1;": [1, 1, 1, 1, 1, 0],
        "copysign.f32 %0, %2, 3.0;": [3, 3, 3, -3, 3, -3],
        "{.reg .b32 n; cvt.rzi.s32.f32 n, %1; cvt.rn.f32.s32 %0, n;}": [0, 1, 0, 0, 0, 2**31],
    }
    body = "".join(
        f'asm("{text}" : "=f"(out[t * {len(cases)} + {n}]) : "f"(a[t]), "f"(b[t]));\n' for n, text in enumerate(cases)
    )
    out = run_cuda(body, np.zeros((len(a), len(cases)), "float32"), a=a, b=b)

    for column, (text, expected) in zip(out.T, cases.items(), strict=True):
        assert list(map(repr, column)) == list(map(repr, np.float32(expected))), text


@pytest.mark.parametrize(("dtype", "suffix"), [("float32", "f"), ("float64", "")])
def test_nvidias_math_library_comes_out_within_its_stated_error(dtype, suffix):
    """It leans on exact fused products, directed rounding, tables and calls, so a slip in any shows as many ulps."""
    x = np.concatenate([np.geomspace(1e-3, 60, COUNT - 4), [1e5, 3e9, 1e20, 1e30]]).astype(dtype)
    functions = {
        "exp(-x[t])": lambda v: math.exp(-v),
        "log(x[t])": math.log,
        "tanh(x[t])": math.tanh,
        "sin(x[t])": math.sin,
        "erf(x[t])": math.erf,
        "rsqrt(x[t])": lambda v: v**-0.5,
        "pow(x[t], 0.75f + 0 * x[t])": lambda v: v**0.75,
        "fmod(x[t], 0.375f + 0 * x[t])": lambda v: math.fmod(v, 0.375),
    }
    calls = [call.replace("(", f"{suffix}(", 1) for call in functions]
    body = "".join(f"out[t * {len(calls)} + {n}] = {call};\n" for n, call in enumerate(calls))
    out = run_cuda(body, np.zeros((COUNT, len(calls)), dtype), x=x)

    for column, meaning in zip(out.T, functions.values(), strict=True):
        np.testing.assert_array_max_ulp(column, np.array(list(map(meaning, x.tolist())), dtype), 3)
