import tracemalloc

import numpy as np
import pytest

import workbench as wb
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.expr import Binary, Cast, Const, Load, Lookup, Select, Table, Unary
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import Block, Loop
from workbench.ir.program import Program
from workbench.reference import evaluate as evaluator
from workbench.reference.evaluate import evaluate, evaluate_buffers

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["whole", "in chunks", "by contraction in chunks"])
def any_strategy(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(evaluator, "_CHUNK", 7)
    if "contraction" in request.param:
        monkeypatch.setattr(evaluator, "_PRODUCT_CHUNK", 24)
        monkeypatch.setattr(evaluator, "_FEW_POINTS", 0)


def at(buffer, *axes):
    return Load(buffer, tuple(axis.index if isinstance(axis, Var) else axis for axis in axes))


def times(*factors):
    return factors[0] if len(factors) == 1 else Binary("*", times(*factors[:-1]), factors[-1])


def program_of(inputs, axes, value, over=(), reducer=None, **fields):
    out = Buffer("Out", tuple(axis.extent for axis in axes), value.dtype)
    return Program(inputs, (out,), (Block("Out", axes, at(out, *axes), value, over, reducer, **fields),))


def apply(rule, *arrays):
    """`rule` on each element of some vectors."""
    i = Var("i", len(arrays[0]))
    inputs = tuple(Buffer(f"A{n}", array.shape, array.dtype.name) for n, array in enumerate(arrays))
    return evaluate(program_of(inputs, (i,), rule(*(at(buffer, i) for buffer in inputs))), *arrays)


def whole(*shape, dtype="float32", high=9):
    return np.random.default_rng(sum(shape)).integers(-high, high, shape).astype(dtype)


def matmul(m, n, k, dtype="float32", term=times, **fields):
    A, B, i, j, r = Buffer("A", (m, k), dtype), Buffer("B", (k, n), dtype), Var("i", m), Var("j", n), Var("k", k)
    return program_of((A, B), (i, j), term(at(A, i, r), at(B, r, j)), (r,), "sum", **fields)


def test_integer_arithmetic_wraps_and_rounds_down():
    a, b = np.array([100, -7, 7, 5, -128], "int8"), np.array([100, 2, -2, 0, -1], "int8")

    assert apply(lambda x, y: Binary("+", x, y), a, b).tolist() == [-56, -5, 5, 5, 127]
    assert apply(lambda x, y: Binary("//", x, y), a, b).tolist() == [1, -4, -4, 0, -128]
    assert apply(lambda x, y: Binary("%", x, y), a, b).tolist() == [0, 1, -1, 0, 0]


def test_each_operation_rounds_to_its_own_type():
    one = Const(1, "float16")

    assert apply(lambda x: Binary("-", Binary("+", x, one), x), np.array([4096], "float16")) == 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_pass_through_in_silence(dtype):
    a, b = np.array([[np.nan, 1, 0, -1], [1, np.nan, 0, 2]], numpy_dtype(dtype))

    for operator, last in (("max", 2), ("min", -1)):
        result = apply(lambda x, y, operator=operator: Binary(operator, x, y), a, b)
        assert result.dtype.name == dtype
        np.testing.assert_array_equal(result.astype("float64"), [np.nan, np.nan, 0, last])
    logs = apply(lambda x: Unary("log", x), a)
    np.testing.assert_array_equal(logs.astype("float64"), [np.nan, 0, -np.inf, np.nan])


def test_an_arm_that_is_not_taken_may_leave_its_buffer(any_strategy):
    A, i = Buffer("A", (9,), "float32"), Var("i", 13)
    padded = Select(Bound(i.index, 2, 11), at(A, i.index - 2), Const(0, "float32"))

    np.testing.assert_array_equal(evaluate(program_of((A,), (i,), padded), whole(9)), np.pad(whole(9), 2))


def test_indices_may_mirror_repeat_and_have_digits(any_strategy):
    A, i, a = Buffer("A", (12, 12), "int32"), Var("i", 12), whole(12, 12, dtype="int32")
    shifted, n = i.index - 5, np.arange(12)
    value = Binary("+", at(A, i.index * -1 + 11, i), at(A, shifted.digit(1, 4), i.index.digit(4)))
    program = program_of((A,), (i,), Binary("+", value, Cast(shifted.digit(3), "int32")))

    expected = a[11 - n, n] + a[(n - 5) % 4, n // 4] + (n - 5) // 3
    np.testing.assert_array_equal(evaluate(program, np.asfortranarray(a)), expected)


def test_a_strided_convolution_with_inlined_padding(any_strategy):
    A, W = Buffer("A", (9, 3), "float32"), Buffer("W", (3, 3, 4), "float32")
    x, o, r, c = Var("x", 5), Var("o", 4), Var("r", 3), Var("c", 3)
    place = x.index * 2 + r.index - 1
    term = times(Select(Bound(place, 0, 9), at(A, place, c), Const(0, "float32")), at(W, r, c, o))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(whole(9, 3), ((1, 1), (0, 0))), 3, axis=0)[::2]

    result = evaluate(program_of((A, W), (x, o), term, (r, c), "sum"), whole(9, 3), whole(3, 3, 4))

    np.testing.assert_array_equal(result, np.einsum("xcr,rco->xo", windows, whole(3, 3, 4)))


def test_a_transform_by_a_table_on_both_sides(any_strategy):
    t, d = whole(4, 3), whole(5, 4, 4)
    T, D = Table("T", t.shape, "float32", tuple(t.flat)), Buffer("D", d.shape, "float32")
    p, e, n, a, b = Var("p", 5), Var("e", 3), Var("n", 3), Var("a", 4), Var("b", 4)
    term = times(at(D, p, a, b), Lookup(T, (a.index, e.index)), Lookup(T, (b.index, n.index)))

    np.testing.assert_array_equal(evaluate(program_of((D,), (p, e, n), term, (a, b), "sum"), d), t.T @ d @ t)


def test_axes_that_the_terms_ignore_still_count(any_strategy):
    A, i, j, k = Buffer("A", (4,), "float32"), Var("i", 4), Var("j", 2), Var("k", 5)
    program = program_of((A,), (i, j), times(at(A, i), Const(2, "float32")), (k,), "sum")

    np.testing.assert_array_equal(evaluate(program, whole(4)), np.outer(whole(4), [10, 10]))


def test_integer_products_wrap_in_the_type_they_are_made_in(any_strategy):
    a, b = whole(3, 9, dtype="int8", high=128), whole(9, 4, dtype="int8", high=128)
    widened_first = matmul(3, 4, 9, "int8", lambda x, y: times(Cast(x, "int32"), Cast(y, "int32")))
    widened_last = matmul(3, 4, 9, "int8", lambda x, y: Cast(times(x, y), "int32"))
    large, larger = whole(3, 9, dtype="int32", high=2**31), whole(9, 4, dtype="int32", high=2**31)

    np.testing.assert_array_equal(evaluate(widened_first, a, b), a.astype("int32") @ b)
    np.testing.assert_array_equal(evaluate(widened_last, a, b), (a[:, :, None] * b).sum(axis=1))
    np.testing.assert_array_equal(evaluate(matmul(3, 4, 9, "int32"), large, larger), large @ larger)


@pytest.mark.parametrize("reducer", ["sum", "max", "min"])
def test_a_reduction_to_a_scalar(any_strategy, reducer):
    A, k, a = Buffer("A", (20,), "float32"), Var("k", 20), whole(20) - 20
    program = program_of((A,), (), at(A, k), (k,), reducer)

    assert evaluate(program, a) == getattr(a, reducer)()
    a[11] = np.nan
    assert np.isnan(evaluate(program, a))


def test_points_outside_the_domain_are_skipped(any_strategy):
    A, i, outer, inner = Buffer("A", (3, 12), "float32"), Var("i", 3), Var("outer", 4), Var("inner", 4)
    k = outer.index * 4 + inner.index
    domain = Bound(k, None, 10), Bound(i.index, 1, None)
    program = program_of((A,), (i, outer), times(at(A, i, k), at(A, i, k)), (inner,), "sum", domain=domain)
    a = whole(3, 12)
    a[:, 10:] = np.nan

    expected = np.pad(a[1:, :10] ** 2, ((1, 0), (0, 6))).reshape(3, 4, 4).sum(axis=2)
    np.testing.assert_array_equal(evaluate(program, a), expected)


def test_an_update_combines_onto_its_initialisation_whatever_the_loops(any_strategy):
    product = matmul(3, 4, 5, accumulates=True)
    (update,), i, j = product.body, Var("i", 3), Var("j", 4)
    start = Block("init", (i, j), at(update.buffer, i, j), Const(100, "float32"))
    program = Program(product.inputs, product.outputs, (Loop(Var("tile", 7), (start, update)),))

    np.testing.assert_array_equal(evaluate(program, whole(3, 5), whole(5, 4)), whole(3, 5) @ whole(5, 4) + 100)


def test_every_buffer_is_available_and_a_target_may_be_permuted(any_strategy):
    A, T, B = Buffer("A", (3, 5), "float32"), Buffer("T", (5, 3), "float32"), Buffer("B", (3, 5), "float32")
    i, j = Var("i", 3), Var("j", 5)
    blocks = Block("T", (i, j), at(T, j, i), at(A, i, j)), Block("B", (i, j), at(B, i, j), Unary("-", at(T, j, i)))

    values = evaluate_buffers(Program((A,), (B,), blocks), whole(3, 5))
    both = evaluate(Program((A,), (B, T), blocks), whole(3, 5))

    np.testing.assert_array_equal(values[T], whole(3, 5).T)
    assert isinstance(both, tuple) and both[0].tolist() == (-whole(3, 5)).tolist()


@pytest.mark.parametrize(("n", "term"), [(1024, times), (256, lambda x, y: Binary("max", x, y))])
def test_memory_does_not_grow_with_the_iteration_space(n, term):
    a = whole(n, n)
    tracemalloc.start()
    try:
        result = evaluate(matmul(n, n, n, term=term), a, a)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert result[1, 2] == (np.multiply if term is times else np.maximum)(a[1], a[:, 2]).sum()
    assert peak < 60 * 2**20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((whole(2, 4),), r"Expected 2 input arrays \(A, B\), but got 1"),
        ((whole(2, 4), whole(3, 4)), r"B must have shape \(4, 3\), but has shape \(3, 4\)"),
        ((whole(2, 4, dtype="int32"), whole(4, 3)), "A must have dtype float32, but has dtype int32"),
        ((whole(2, 4), None), "B must be a float32 array of shape"),
    ],
)
def test_evaluate_explains_a_wrong_argument(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        evaluate(matmul(2, 3, 4), *arguments)


def test_a_result_larger_than_memory_is_refused():
    with pytest.raises(WorkbenchError, match="GiB of memory"):
        evaluate(program_of((), (Var("i", 2**46),), Const(1, "float32")))


def test_a_product_of_halves_is_rounded_before_it_is_widened_in_a_long_sum():
    a, q, s = (wb.placeholder(shape, "float16") for shape in [(8, 512), (512, 48), (48,)])
    k = wb.reduce_axis(512)
    c = wb.compute((8, 48), lambda i, j: wb.sum(a[i, k].astype("float32") * (q[k, j] * s[j]).astype("float32"), k))
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(1, 2, tensor.shape).astype("float16") for tensor in (a, q, s)]
    expected = arrays[0].astype("float64") @ (arrays[1] * arrays[2]).astype("float64")
    np.testing.assert_allclose(wb.evaluate(wb.program([a, q, s], [c]), *arrays), expected, rtol=2e-7)
