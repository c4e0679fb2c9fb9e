"""Plain loops compute what Python computes, whatever mixture of types they have."""

import math
import platform
import warnings

import numpy as np
import pytest

import workbench as wb
from support.random_arithmetic import assert_computes_what_python_does
from support.random_loops import define

ARGUMENTS = "H: wb.float16[4], X: wb.float32[4], B: wb.int8[4], I: wb.int32[4], out: wb.float64[4]"
ARRAYS = [
    np.float16([300, -0.1, 2.5, 60000]),
    np.float32([100, -1, np.nan, 0.7]),
    np.int8([100, -128, 7, 127]),
    np.int32([2**31 - 1, 2**24 + 1, -7, 50_000]),
    np.zeros(4),
]


def function_of(*lines):
    body = "".join(f"        {line}\n" for line in lines)
    return define(f"def f({ARGUMENTS}):\n    for i in range(4):\n{body}", np=np, math=math, N=np.int64(3))


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_functions(first, cases):
    for _, rng in cases.each(range(first, first + 40)):
        assert_computes_what_python_does(rng)


@pytest.mark.parametrize("target", ["cuda", "cpu -mcpu=x86-64"])  # neither contracts to FMA here
def test_random_functions_as_kernels(target, cases):
    if wb.Target(target).is_gpu and wb.runtime.runners.timing_device(wb.Target(target)):
        pytest.skip("a GPU contracts to FMA")
    if "x86" in target and platform.machine() != "x86_64":
        pytest.skip("needs x86")
    for _, rng in cases.each(range(2)):
        assert_computes_what_python_does(rng, target)


@pytest.mark.parametrize(
    "lines",
    [
        ["out[i] = float(H[i]) * float(H[i])"],
        ["out[i] = float(H[i]) * H[i]"],
        ["out[i] = math.exp(X[i])"],
        ["out[i] = math.log(abs(H[i]), 2) + math.sin(1)"],
        ["out[i] = math.pow(B[i], 2) + B[i] ** 2 + H[i] ** -1"],
        ["out[i] = int(I[i]) * int(I[i]) % 1000"],
        ["out[i] = int(B[i]) * X[i]"],
        ["out[i] = B[i] + i"],
        ["out[i] = B[i] * np.uint8(255) * B[i]"],
        ["out[i] = X[i] * np.sqrt(2)"],
        ["out[i] = np.sqrt(abs(B[i] // 2))"],
        ["out[i] = max(H[i], 300) * 300"],
        ["out[i] = max(X[i], 0.1) + min(1, X[i])"],
        ["out[i] = max(X[3], X[i])"],
        ["out[i] = max(B[i], 1000)"],
        [f"out[i] = max({', '.join(f'X[(i + {k}) % 4] - {k}' for k in range(16))})"],
        [f"out[i] = {''.join(f'min(X[(i + {k}) % 4] - {k}, ' for k in range(12))}X[0]{')' * 12}"],
        ["out[i] = 1 / max(i - 5, 1) + i // (0 if B[i] == 1 else I[i])"],
        ["out[i] = (B[i] > 0) + (I[i] > 0)"],
        ["out[i] = ~B[i] + ~(i < 2)"],
        ["out[i] = round(H[i]) + divmod(I[i], 7)[1] + np.clip(B[i], 0, 9)"],
        ["out[i] = X[min(i + 1, N) - np.int32(1)]", "if min(i, N) + 1 < N: out[i] = 1"],
        ["t = H[i]", "t = t * t", "out[i] = t", "t = X[i]"],
        ["t = 0", "for k in range(i): t += B[k]", "out[i] = t * 3"],
        ["t = 0", "for k in range(4): t += int(I[k])", "out[i] = t"],
        ["t = I[i]", "t = int(t) + 1", "out[i] = t"],
        ["t = 1", "for k in range(1, 26): t *= k", "out[i] = t"],
        ["t = 1", "for k in range(9): t = (t * 1103515245 + 12345) % 2**31", "out[i] = t"],
        ["t = 0", "u = 1", "for k in range(60):", "    s = t + u", "    t = u", "    u = s", "out[i] = t"],
        ["t = -1e30", "for k in range(i): t = max(t, X[k])", "out[i] = t"],
    ],
    ids=lambda lines: "; ".join(lines)[:60],
)
def test_each_kind_of_number_behaves_as_in_python(lines):
    function, expected = function_of(*lines), ARRAYS[-1].copy()
    with warnings.catch_warnings(action="ignore"):
        function(*ARRAYS[:-1], expected)
    program = wb.loops(function)
    for got in (wb.evaluate(program, *ARRAYS), wb.build(program, "cpu")(*ARRAYS)):
        np.testing.assert_allclose(got, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        (["X[i] = max(X[i], 0) * 2"], "X[i] = max(X[i], 0.0) * 2.0"),
        (["t = 0.0", "for k in range(i): t = t * 0.5 + X[k]", "X[i] = t / 8"], "t[i] = t[i] * 0.5 + X[k]"),
        (["t = 0.0", "for k in range(i + 1): t += X[k]", "X[i] = t / (i + 1)"], "X[i] = t[i] / float32(i + 1)"),
        (
            ["t = 0", "for k in range(4): t += 1 if X[k] > 0 else 0", "I[i] = t"],
            "t[i] = t[i] + (1 if 0.0 < X[k] else 0)",
        ),
    ],
)
def test_common_mixtures_need_no_tag_and_no_wider_type(lines, text):
    program = wb.loops(function_of(*lines))
    assert text in str(program)
    assert all(buffer.dtype in ("float32", "int32") for buffer in program.buffers if buffer not in program.inputs)
    assert "t_type" not in str(program)


def test_an_index_that_python_would_refuse_to_add_to_a_byte_is_exact():
    @wb.loops
    def ramp(B: wb.int8[1], out: wb.int32[200]):
        for i in range(200):
            out[i] = B[0] + i

    got = wb.evaluate(ramp, np.int8([100]), np.zeros(200, "int32"))
    assert got[[27, 28, 127, 128, 199]].tolist() == [127, -128, -29, 228, 299]
