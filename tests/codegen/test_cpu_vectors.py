"""A vectorized loop becomes vector code on a CPU, and gives what its scalar loop gives."""

import platform
import re

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, assert_kernel_is_right
from support.draws import step
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES, numpy_dtype
from workbench.runtime import assembly

IN_VECTORS = [dtype for dtype in TENSOR_DTYPES if dtype != "int64"]
LENGTH = 83  # has a remainder at every width


def vectorized(program):
    sch = wb.Schedule(program)
    for block in sch.blocks():
        sch.vectorize(sch.get_loops(block)[-1])
    return sch


def values_of(dtype, rng):
    if dtype in FLOATS:
        choices = [0.0, -0.0, 1, -1, 0.1, -2.5, 3, 7, 1e-7, 300, 257, np.inf, -np.inf, np.nan]
    else:
        choices = [0, 1, -1, 2, -3, 7, -7, 100, np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.array(rng.choices(choices, k=2 * LENGTH)).astype(numpy_dtype(dtype))


def random_condition(rng, tensors, i, depth):
    a, b = (random_value(rng, tensors, i, rng.choice(IN_VECTORS), depth - 1) for _ in range(2))
    if "uint32" in (a.dtype, b.dtype) and {a.dtype, b.dtype}.isdisjoint(FLOATS):  # or they would meet in int64
        a, b = a.astype("uint32"), b.astype("uint32")
    options = [a < b, a == b, a != b, a >= b, i < 40, 2 * i - 9 >= 30, i == 17, tensors["int32"][1] > 0]
    first, second, third = (rng.choice(options) for _ in range(3))
    return rng.choice([first, first, ~first, first & second, first | second, wb.if_then_else(first, second, third)])


def random_value(rng, tensors, i, dtype, depth):
    x = tensors[dtype]
    if depth <= 0:
        padded = wb.if_then_else(i >= 3, x[i - 3], 1)
        return rng.choice([x[i], x[i], x[i + 5], x[2 * i], x[LENGTH - i], x[3], i.astype(dtype), padded])
    a, b = (random_value(rng, tensors, i, dtype, depth - 1) for _ in range(2))
    other = random_value(rng, tensors, i, rng.choice(IN_VECTORS), depth - 1)
    if other.dtype in FLOATS and dtype not in FLOATS:  # only what fits has a defined conversion
        other = wb.if_then_else(abs(other) < 100, abs(other), 0)
    if (other.dtype, dtype) == ("float64", "float16"):  # this one conversion stays scalar
        other = other.astype("float32")
    test = random_condition(rng, tensors, i, depth)
    options = [a + b, a - b, -a, abs(a), wb.if_then_else(test, a, b), test.astype(dtype), other.astype(dtype)]
    # abs hides the sign of max(0, -0), and keeps a product from being contracted with a sum.
    options += [abs(wb.maximum(a, b)), abs(wb.minimum(a, 2)), abs(a * b)]
    if dtype in FLOATS:
        return rng.choice([*options, a / b, wb.sqrt(a), wb.floor(a), wb.round(a)])
    return rng.choice([*options, a // 3, a % 7, a // 4, a & b, a | 6, a ^ b, ~a, a << b, a >> b, a >> 3, a << 2])


def random_case(rng, stages):
    tensors = {dtype: wb.placeholder((2 * LENGTH,), dtype) for dtype in TENSOR_DTYPES}

    def element(i):
        return random_value(rng, tensors, i, rng.choice(IN_VECTORS), rng.choice([1, 1, 2]))

    drawn = [step(rng, wb.compute, (LENGTH,), element) for _ in range(stages)]
    outputs = [tensor for tensor in drawn if tensor is not False]
    return wb.program(list(tensors.values()), outputs), [values_of(dtype, rng) for dtype in TENSOR_DTYPES]


@pytest.mark.parametrize(("seed", "target"), [(0, "cpu"), (1, "cpu -mcpu=haswell"), (2, "cpu -mcpu=x86-64")])
def test_random_expressions_give_what_numpy_does(seed, target, cases):
    if "mcpu" in target and platform.machine() != "x86_64":
        pytest.skip("needs x86")
    program, arrays = random_case(cases.one(seed), stages=16)
    kernel = wb.build(vectorized(program), target)
    assert all(launch.vector_bytes for launch in kernel.report().launches)
    for got, want, site in zip(as_tuple(kernel(*arrays)), wb.evaluate(program, *arrays), program.sites, strict=True):
        np.testing.assert_array_equal(got.astype("float64"), want.astype("float64"), err_msg=site.block.name)


A, B = wb.placeholder((4, 128), name="A"), wb.placeholder((4, 128), name="B")
BYTES, BRAIN = wb.placeholder((4, 128), "int8", name="Bytes"), wb.placeholder((4, 128), "bfloat16", name="Brain")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("element", "instruction"),
    [
        (lambda i, j: wb.maximum(A[i, j] + B[i, 0], 0), "vaddps"),
        (lambda i, j: wb.if_then_else(j <= 20 * i, A[i, j] * 3, -1e9), "vmulps"),
        (lambda i, j: wb.if_then_else(wb.all(j >= 1, j < 60), A[i, j - 1] * 3, 0), "vmulps"),
        (lambda i, j: wb.if_then_else(j < 30, A[i, j + 98] * 3, B[i, j - 30] + 1), "vaddps"),
        (lambda i, j: A[i, 2 * j] * B[i, j], "vmulps"),
        (lambda i, j: wb.sqrt(abs(A[i, j])), "vsqrtps"),
        (lambda i, j: BYTES[i, j] + BYTES[i, j + 1], "vpaddb"),
        (lambda i, j: BYTES[i, j].astype("int32") * BYTES[i, j + 1].astype("int32"), "vpmull[dw]"),
        (lambda i, j: BYTES[i, j].astype("float32") / 3, "vdivps"),
        (lambda i, j: BRAIN[i, j] * BRAIN[i, j + 1], "vmulps"),
        (lambda i, j: A[i, j].astype("float16") * 3, "vcvtps2ph"),
    ],
)
def test_vectorized_loops_become_vector_instructions(element, instruction):
    sch = vectorized(wb.program([A, B, BYTES, BRAIN], [wb.compute((4, 64), element)]))
    kernel = assert_kernel_is_right(sch, "cpu -mcpu=haswell")
    assert re.search(rf"\b{instruction}\s.*ymm", assembly(kernel.module))


def test_a_triangle_is_done_in_whole_vectors_where_it_can_be():
    @wb.loops
    def lower_half(A: wb.float32[50, 50]):
        for i in range(50):
            for j in range(i):
                A[i, j] *= 3

    kernel = assert_kernel_is_right(vectorized(lower_half), "cpu")
    assert kernel.report().launches[0].vector_bytes[0] == kernel.target.cpu.vector_bytes


@pytest.mark.parametrize("of_conditions", [False, True], ids=["values", "conditions"])
def test_a_nested_condition_may_be_the_same_in_every_lane(of_conditions):
    a, m = wb.placeholder((4, 16), name="A"), wb.placeholder(4, name="M")

    def chosen(i, j):
        flag = wb.if_then_else(i >= 1, m[i - 1] > 0, m[i] < 0)
        if of_conditions:
            flag = wb.if_then_else(flag, a[i, j] > 1, a[i, j] < -1)
        return wb.if_then_else(flag, a[i, j], -a[i, j])

    kernel = assert_kernel_is_right(vectorized(wb.program([a, m], [wb.compute(a.shape, chosen)])), "cpu")
    assert "vector_size" in kernel.source


def test_int64_has_vectors():
    a, b = wb.placeholder((37,), "int64", name="A"), wb.placeholder((37,), "int16", name="B")

    def mixed(i):
        wide = wb.maximum(a[i] * 3 - b[i], ~a[i] >> 5) + (abs(a[i]) << (b[i] & 63)) + i * 7
        return wb.if_then_else(a[i] < i, wide, wb.minimum(a[i], i)) + (a[i].astype("float32") / 4).astype("int64")

    sch = wb.Schedule(wb.program([a, b], [wb.compute(37, mixed, name="C")]))
    sch.vectorize("i")
    kernel, rng = wb.build(sch, "cpu"), np.random.default_rng(0)
    arrays = rng.integers(-(2**62), 2**62, 37) >> rng.integers(0, 60, 37), rng.integers(-999, 999, 37, "int16")
    np.testing.assert_array_equal(kernel(*arrays), wb.evaluate(sch.original, *arrays))
    assert "maximum_longlong" in kernel.source
