"""Every operator in every type means what NumPy means, on every target."""

import operator
from itertools import product

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS, assert_nvrtc_is_silent, bound
from support.opencl import OPENCL, running_on, sharing_launches
from support.ptx import require_nvrtc
from workbench.ir.dtypes import FLOATS, NARROW_INTEGERS, TENSOR_DTYPES, numpy_dtype
from workbench.runtime import compile_cuda

target = running_on(*TARGETS, *OPENCL)

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def awkward(dtype):
    if dtype in FLOATS:
        values = [0.0, -0.0, 1, -1, 0.1, -2.5, 3, 7, -7, 1e-7, 300, 60000, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo(dtype)
        values = [v for v in (0, 1, -1, 2, 3, -3, 7, -7, 100, limits.min, limits.max) if v >= limits.min]
    return np.array(values).astype(numpy_dtype(dtype))


def assert_same(got, want, what):
    assert got.dtype == want.dtype, what
    got, want = got.astype("float64"), want.astype("float64")
    np.testing.assert_array_equal(got, want, err_msg=what)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=what)


def built(program, target):
    return wb.build(sharing_launches(wb.Schedule(program)), target)


def run(target, arrays, functions):
    """Each of `functions` applied to the elements of `arrays`, by the kernel and by `wb.evaluate`."""
    inputs = [wb.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = [wb.compute(arrays[0].shape, lambda i, f=f: f(*(x[i] for x in inputs))) for f in functions]
    program = wb.program(inputs, outputs)
    kernel = built(program, target)
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)
    return zip(kernel(*arrays), wb.evaluate(program, *arrays), strict=True)


def assert_like_numpy(target, arrays, cases):
    """`cases` maps a name to a function that serves for both, or to ours and NumPy's."""
    pairs = {name: case if isinstance(case, tuple) else (case, case) for name, case in cases.items()}
    for name, results in zip(pairs, run(target, arrays, [ours for ours, _ in pairs.values()]), strict=True):
        with np.errstate(all="ignore"):
            want = pairs[name][1](*arrays)
        for got in results:
            assert_same(got, want.astype("int32") if want.dtype == bool else want, name)


def all_pairs(first, second):
    a, b = awkward(first), awkward(second)
    return [np.repeat(a, len(b)), np.tile(b, len(a))]


@pytest.mark.parametrize("dtype", TENSOR_DTYPES)
def test_operators(dtype, target):
    cases = {function.__name__: function for function in ARITHMETIC + COMPARISONS}
    cases |= {
        "negative": lambda a, b: -a,
        "abs": lambda a, b: abs(a),
        "each result is rounded": lambda a, b: (a + b) - b,
        "a narrow result wraps before it is used": lambda a, b: (-a + b) // b,
        "overflow wraps": lambda a, b: a + b > a,
        "nested": lambda a, b: -(a * (b - (a - b))) * b - (a + b) * a if a.dtype in ("int32", "int8") else a,
        "at least zero": lambda a, b: a * b >= b - b,
        "logic": lambda a, b: ~(a < b) & ((a == b) | (b != b + b)),
        "select": (lambda a, b: wb.if_then_else(a < b, a, -b), lambda a, b: np.where(a < b, a, -b)),
        # The sign of max(0, -0) is not defined, and abs hides it.
        "maximum": (lambda a, b: abs(wb.maximum(a, b)), lambda a, b: abs(np.maximum(a, b))),
        "minimum": (lambda a, b: abs(wb.minimum(a, b)), lambda a, b: abs(np.minimum(a, b))),
    }
    assert_like_numpy(target, all_pairs(dtype, dtype), cases)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int32"])
def test_python_numbers_take_the_type_that_they_meet(dtype, target):
    cases = {
        "integer": lambda a: 3 - a,
        "float": lambda a: a * 0.1,
        "quotient": lambda a: 7 // a,
        "remainder": lambda a: a % 3,
        "not negative": lambda a: a >= 0,
        "negative": lambda a: a < 0,
        "out of range": lambda a: (a < 300) & (a > -300),
        "far out of range": lambda a: a < 2**40,
        "infinite": lambda a: a * -np.inf,
        "negative zero": lambda a: a * -0.0,
        "not a number": lambda a: a + np.nan,
        "negative factor": lambda a: a.astype("int32") * -3 if a.dtype == "int32" else a,
        "square": lambda a: a**2,
    }
    assert_like_numpy(target, [awkward(dtype)], cases)


@pytest.mark.parametrize(("first", "second"), [("float16", "float32"), ("int32", "float32"), ("uint8", "float16")])
def test_mixed_types_are_promoted(first, second, target):
    assert_like_numpy(target, all_pairs(first, second), {f.__name__: f for f in (*ARITHMETIC, operator.lt)})


def test_conversions(target):
    # A float that the integer type cannot hold has no defined conversion; an integer wraps.
    floats = np.array([0, 1, 2.5, 0.999, 100.7, 127, 1 + 2**-11 + 2**-30, 1 + 2**-8, 1 + 3 * 2**-8])
    integers = np.array([0, 1, -1, 127, 200, -100, 257, 2049, 2**24 + 1])
    with np.errstate(all="ignore"):
        arrays = [(floats if dtype in FLOATS else integers).astype(numpy_dtype(dtype)) for dtype in TENSOR_DTYPES]
    cases = {
        f"{TENSOR_DTYPES[source]} to {to}": lambda *x, source=source, to=to: x[source].astype(numpy_dtype(to))
        for source, to in product(range(len(arrays)), TENSOR_DTYPES)
    }
    assert_like_numpy(target, arrays, cases)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float16", 1e-3), ("bfloat16", 8e-3), ("float32", 1e-6), ("float64", 1e-14), ("int32", 1e-14)],
)
def test_real_functions(dtype, tolerance, target):
    values, names = awkward(dtype), ["exp", "log", "sqrt", "tanh"]
    for name, (got, _) in zip(names, run(target, [values], [getattr(wb, name) for name in names]), strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(values)
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got.astype("float64"), want.astype("float64"), rtol=tolerance, err_msg=name)


def test_tables_hold_every_value_of_their_type(target):
    tables = [awkward(dtype) for dtype in TENSOR_DTYPES] + [np.array([1e-45, 3.4e38, 1 / 3, -0.0], "float32")]
    kernel = built(wb.program([], [wb.constant(table, table.dtype) for table in tables]), target)
    for got, want in zip(kernel(), tables, strict=True):
        assert_same(got, want, str(want.dtype))
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)


def test_index_arithmetic_is_exact_and_rounds_down(target):
    formulas = [
        lambda i: (i - 8) // 3,
        lambda i: (i - 8) % 5,
        lambda i: (i - 8) // -3 * 100 + (3 - i) % -5,
        lambda i: -(i // 2) * 3 - (i % 4) * 2,
        lambda i: 20 // (i - 5) + 20 % (i - 5),
        lambda i: (i * 100_000) * (i * 100_000) % 1009,
        lambda i: (i * 2**33 + 1) // 2**30,
        lambda i: abs(i - 6) + ((i - 9) // 2 % 3 - 1) // 2,
    ]
    kernel = wb.build(bound(wb.program([], [wb.compute((14,), formula) for formula in formulas])), target)
    for got, formula in zip(kernel(), formulas, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, formula(np.arange(14)))


def test_the_gpu_compiler_may_not_assume_that_int32_never_wraps():
    require_nvrtc()
    a = wb.placeholder((4,), "int32", name="A")
    kernel = wb.build(bound(wb.program([a], [wb.compute((4,), lambda i: a[i] + 1 > a[i])])), "cuda")
    assert "ld.global" in compile_cuda(kernel.module).ptx  # folded to a constant, it would not read A
    assert kernel(np.array([0, -1, 2**31 - 1, 5], "int32")).tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize("by_shuffles", [False, True])
def test_the_gpu_compiler_may_not_assume_that_an_int32_sum_never_wraps(by_shuffles):
    a, k = wb.placeholder((4, 2), "uint8", name="A"), wb.reduce_axis(2, name="k")
    total = wb.compute((4,), lambda i: wb.sum(a[i, k].astype("int32") + 2**30, k), name="total")
    sch = wb.Schedule(wb.program([a], [wb.compute((4,), lambda row: total[row] < 0)]))
    sch.bind("row", "threadIdx.y")
    sch.compute_at("total", "row")
    if by_shuffles:
        sch.bind(sch.get_loops("total")[-1], "threadIdx.x")
    kernel = wb.build(sch, "cuda")
    assert "+=" not in kernel.source  # an int's sum of positive terms would be taken to be positive
    assert kernel(np.ones((4, 2), "uint8")).tolist() == [1] * 4


def test_scalars_go_in_and_come_out(target):
    scale, a, k = wb.placeholder((), name="scale"), wb.placeholder((5,), name="A"), wb.reduce_axis(5)
    total = wb.compute((), lambda: wb.sum(a[k] * scale[()], k), name="total")
    offset = wb.constant(0.5)
    shifted = wb.compute((), lambda: total[()] + offset[()], name="shifted")
    kernel = wb.build(bound(wb.program([scale, a], [shifted])), target)

    got = kernel(np.float32(2), np.arange(5, dtype="float32"))
    assert (got.shape, got.item()) == ((), 20.5)


def test_reductions_start_from_their_identity(target):
    inputs, outputs, arrays, expected = [], [], [], []
    for dtype in TENSOR_DTYPES:
        least, most = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        rows = [[least] * 3, [most] * 3, [100, 100, 56], *[[1, np.nan, 2]] * (dtype in FLOATS)]
        arrays.append(array := np.array(rows).astype(numpy_dtype(dtype)))
        inputs.append(a := wb.placeholder(array.shape, dtype))
        for name in ("sum", "max", "min"):
            k = wb.reduce_axis(3)
            outputs.append(wb.compute(len(rows), lambda i, a=a, k=k, name=name: getattr(wb, name)(a[i, k], k)))
            with np.errstate(all="ignore"):
                want = getattr(array, name)(axis=1)
            expected.append(
                want.astype("int32") if name == "sum" and dtype in NARROW_INTEGERS else want.astype(array.dtype)
            )
    for got, want in zip(built(wb.program(inputs, outputs), target)(*arrays), expected, strict=True):
        assert_same(got, want, str(want.dtype))
