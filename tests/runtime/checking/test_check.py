"""`check()` fails wrong kernels, passes right ones, and says when a program is inaccurate or a grid was sampled."""

import json
import math
import re
from dataclasses import asdict

import numpy as np
import pytest

import workbench as wb
from runtime.handmade import EMULATED, cpu_kernel, doubling, edited
from support.fuzz import run_case
from support.mutants import trial, with_source
from support.random_loops import random_loops
from support.random_programs import random_program
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime import Check, jobs
from workbench.runtime.checking.cases import random_case
from workbench.runtime.checking.verdict import judge


class InNumpy:
    """Runs a NumPy function in a kernel's place."""

    where = "NumPy"

    def __init__(self, function, program):
        self.function, self.program = function, program

    def run(self, steps, given, wanted):
        with np.errstate(all="ignore"):
            results = self.function(*(given[at].copy() for at in range(len(self.program.inputs))))
            results = results if isinstance(results, tuple) else (results,)
            typed = (
                np.asarray(r).astype(numpy_dtype(b.dtype)) for r, b in zip(results, self.program.outputs, strict=True)
            )
            return dict(zip(wanted, typed, strict=True))


def check_of(program, function, seed=0):
    module, rng = wb.build(wb.Schedule(program), "cpu").module, np.random.default_rng(seed)
    return judge(InNumpy(function, program), module, program, random_case(program, {}, rng))


def elementwise(rule, dtype="float32", size=64):
    a = wb.placeholder(size, dtype, name="A")
    return wb.program([a], [wb.compute(size, lambda i: rule(a[i]), name="B")])


def reduction(terms, dtype="float32", reducer=wb.sum, term=lambda x: x, rows=1):
    a, k = wb.placeholder((rows, terms), dtype, name="A"), wb.reduce_axis(terms)
    return wb.program([a], [wb.compute(rows, lambda i: reducer(term(a[i, k]), k), name="S")])


def in_order(terms):
    """Each row's sum, rounded after every addition."""
    return np.add.accumulate(terms, axis=-1)[..., -1]


@pytest.mark.parametrize("added", [False, True], ids=["chosen", "added"])
def test_a_mask_does_not_hide_the_other_values(added):
    a = wb.placeholder((32, 32), name="A")
    masked = wb.compute(a.shape, lambda r, c: wb.if_then_else(c < r - 16, a[r, c] * 3, a[r, c] * added - 1e9))
    program, seen = wb.program([a], [masked]), np.tri(32, k=-17, dtype=bool)

    assert check_of(program, lambda a: np.where(seen, a * 3, a * added - 1e9))
    assert not check_of(program, lambda a: np.where(seen, a * 3.001, a * added - 1e9))


def test_small_probabilities_are_judged_on_their_own_scale():
    def softmax(x, floor=0.0):
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return np.maximum(powers / in_order(powers)[:, None], floor)

    assert check_of(wb.ops.softmax(4, 100), softmax)
    assert not check_of(wb.ops.softmax(4, 100), lambda x: softmax(x, floor=1e-12))


def test_each_output_has_its_own_tolerance():
    a, h, k = wb.placeholder(64, name="A"), wb.placeholder((4, 256), "bfloat16", name="H"), wb.reduce_axis(256)
    outputs = [wb.compute(64, lambda i: a[i] * 2, name="B"), wb.compute(4, lambda r: wb.sum(h[r, k], k), name="S")]
    program = wb.program([a, h], outputs)

    assert check_of(program, lambda a, h: (a * 2, in_order(h)))
    assert "B[" in check_of(program, lambda a, h: (a * 2.0001, in_order(h))).detail


@pytest.mark.parametrize(
    ("dtype", "off"), [("float64", 1e-13), ("float32", 1e-5), ("float16", 1e-3), ("bfloat16", 1e-2)]
)
def test_tolerance_follows_the_type_computed_in(dtype, off):
    program = elementwise(lambda x: x.astype(dtype) * 3, "float16")

    def tripled(a, factor=3.0):
        return a.astype(numpy_dtype(dtype)).astype("float64") * factor

    assert check_of(program, tripled)
    assert not check_of(program, lambda a: tripled(a, 3 * (1 + off)))


@pytest.mark.parametrize(
    "faulty",
    [
        lambda a: (a * 2).astype("int16"),
        lambda a: a.astype("float32").astype("int64") * 2,
        lambda a: np.clip(a.astype("int64") * 2, -(2**31), 2**31 - 1),
        lambda a: np.where(a == -(2**31), 1, a * 2),
        lambda a: np.where(a == 0, 1, a * 2),
    ],
    ids=["16 bits", "through a float", "saturating", "the least", "zero"],
)
def test_integers_come_from_their_whole_range(faulty):
    program = elementwise(lambda x: x * 2, "int32")

    assert check_of(program, lambda a: a * 2)
    assert not check_of(program, faulty)


def test_a_product_of_full_range_integers_wraps():
    assert check_of(wb.ops.matmul(32, 32, 32, "int32"), lambda a, b: a @ b)


@pytest.mark.parametrize(
    ("dtype", "condition"),
    [
        ("float32", lambda x: x > 1e7),
        ("float32", lambda x: x * 4 + 1 == 1001),
        ("float32", lambda x: abs(x - 300) < 0.001),
        ("float32", lambda x: (x * x > 1e6) & (x * x < 1.001e6)),
        ("float32", lambda x: x != x),
        ("float16", lambda x: x < -2000),
        ("int32", lambda x: x == 123_456),
        ("int32", lambda x: x - 7 == -99),
        ("uint8", lambda x: x == 200),
    ],
)
def test_a_rare_branch_is_taken(dtype, condition):
    program = elementwise(lambda x: wb.if_then_else(condition(x), 5, 9).astype("int32"), dtype, size=16)

    assert check_of(program, lambda a: np.where(condition(a), 5, 9))
    assert not check_of(program, lambda a: np.where(condition(a), 6, 9))
    assert not check_of(program, lambda a: np.where(condition(a), 5, 8))


def test_a_threshold_is_met_exactly():
    program = elementwise(lambda x: wb.if_then_else(x < 0.37, x, 2.0))

    assert check_of(program, lambda a: np.where(a < np.float32(0.37), a, 2))
    assert not check_of(program, lambda a: np.where(a <= np.float32(0.37), a, 2))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("operand", [lambda x: x * 2, lambda x: x + 1.5, lambda x: x / 4, lambda x: 6 * x - 1.5])
def test_a_tie_is_not_excused_where_nothing_rounds(operand, dtype):
    program = elementwise(lambda x: wb.if_then_else(operand(x) <= 3, x, 0), dtype)

    assert check_of(program, lambda a: np.where(operand(a) <= 3, a, 0))
    assert not check_of(program, lambda a: np.where(operand(a) < 3, a, 0))


def test_a_tie_is_not_excused_in_plain_loops():
    def running(A: wb.float32[64], B: wb.float32[64]):
        for i in range(1, 64):
            A[i] = B[i] if A[i - 1] * 2 <= 3 else -B[i]

    kernel = wb.build(wb.Schedule(wb.loops(running)), "cpu")

    assert kernel.check() and not edited(kernel, "<= 3", "< 3").check()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_half_rounds_to_even(dtype):
    program = elementwise(lambda x: np.rint(x * 4), dtype, size=4096)

    assert check_of(program, lambda a: np.rint(a * 4))
    assert not check_of(program, lambda a: np.where(abs(a * 4 % 1) == 0.5, np.ceil(a * 4), np.rint(a * 4)))


def test_three_terms_may_be_added_in_another_order():
    a = wb.placeholder((3, 4096), name="A")
    program = wb.program([a], [wb.compute(4096, lambda i: wb.maximum(a[0, i], 0) * 2 + abs(a[1, i]) + abs(a[2, i]))])

    assert check_of(program, lambda a: np.maximum(a[0], 0) * 2 + (abs(a[1]) + abs(a[2])))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "faulty",
    [
        lambda a: np.where(a > 0, a, 0),
        lambda a: np.where(a == np.inf, 0, np.maximum(a, 0)),
        lambda a: np.where(a == -np.inf, a, np.maximum(a, 0)),
        lambda a: np.where(np.isfinite(a) & (a > (2e4 if a.dtype == "float16" else 1e30)), 1, np.maximum(a, 0)),
    ],
    ids=["NaN", "infinity", "minus infinity", "huge"],
)
def test_floats_come_from_their_whole_range(faulty, dtype):
    program = elementwise(lambda x: wb.maximum(x, 0), dtype, size=256)

    assert check_of(program, lambda a: np.maximum(a, 0))
    assert not check_of(program, faulty)


def test_a_maximum_keeps_nan():
    program = reduction(300, reducer=wb.max, rows=8)

    assert check_of(program, lambda a: a.max(axis=1))
    assert not check_of(program, lambda a: np.fmax.reduce(a, axis=1))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_conversion_is_judged_as_far_as_it_is_defined(dtype):
    program = elementwise(lambda x: x.astype("int32"), dtype)

    assert check_of(program, lambda a: np.nan_to_num(np.clip(a.astype("float64"), -(2**31), 2**31 - 1)))
    assert not check_of(program, lambda a: np.clip(a, -(2**25), 2**25))


def test_huge_inputs_stop_short_of_what_a_fused_multiply_add_changes():
    a = wb.placeholder((4, 4096), name="A")
    program = wb.program([a], [wb.compute(4096, lambda i: a[0, i] * a[1, i] - a[2, i] * a[3, i])])

    def fused(a):
        return a[0].astype("float64") * a[1] - a[2] * a[3]

    assert check_of(program, fused)
    assert not check_of(program, lambda a: fused(np.where(np.isinf(a), a, np.clip(a, -1e12, 1e12))))


def test_huge_inputs_do_not_overflow_a_part_of_a_term():
    a, k, n = wb.placeholder((256, 64), name="A"), wb.reduce_axis(64), wb.reduce_axis(64)
    peak = wb.compute(256, lambda i: wb.max(abs(a[i, k]), k), name="peak")
    total = wb.compute(256, lambda j: wb.sum(a[j, n] * a[j, n] * (1 / (peak[j] + 1)), n), name="total")

    assert check_of(wb.program([a], [total]), lambda a: in_order(a * a * (1 / (abs(a).max(1, keepdims=True) + 1))))


def test_a_product_keeps_nan_but_may_make_it_of_an_infinity():
    program = wb.ops.matmul(16, 16, 16)

    assert check_of(program, lambda a, b: np.where(np.isinf(a), np.nan, a) @ b)
    assert not check_of(program, lambda a, b: np.nan_to_num(a) @ b)


def test_a_condition_on_a_sum_goes_both_ways():
    a, k = wb.placeholder((8, 50), name="A"), wb.reduce_axis(50)
    total = wb.compute(8, lambda i: wb.sum(a[i, k], k), name="S")
    inside = wb.compute(8, lambda j: wb.if_then_else(wb.all(total[j] > 4000, total[j] < 6000), 1.0, 0.0), name="B")
    program = wb.program([a], [inside])

    assert check_of(program, lambda a: (in_order(a) > 4000) & (in_order(a) < 6000))
    assert not check_of(program, lambda a: np.zeros(8))


@pytest.mark.parametrize("kept", [slice(1, None), slice(-1)], ids=["first", "last"])
@pytest.mark.parametrize("reducer", ["max", "min"])
def test_a_maximum_cannot_lose_an_end(reducer, kept):
    program = reduction(5000, reducer=getattr(wb, reducer))

    assert not check_of(program, lambda a: getattr(a[:, kept], reducer)(axis=1))


@pytest.mark.parametrize(("dtype", "terms"), [("float32", 2**19), ("float16", 4096), ("bfloat16", 512)])
@pytest.mark.parametrize("term", [lambda x: x, lambda x: x * x], ids=["signed", "squares"])
def test_a_long_sum_may_take_any_order_but_lose_no_term(dtype, terms, term):
    program = reduction(terms, dtype, term=term, rows=1 if dtype == "float32" else 32)

    assert check_of(program, lambda a: in_order(term(a)))
    assert not check_of(program, lambda a: in_order(term(a)[:, 1:]))


def test_a_tensor_core_may_truncate_its_sums():
    def truncating(a, b):
        total = np.zeros((16, 16))
        for k in range(0, 4096, 8):
            total += a[:, k : k + 8].astype("float64") @ b[k : k + 8].astype("float64")
            total = (total.view("uint64") >> 29 << 29).view("float64")
        return total

    assert check_of(wb.ops.matmul(16, 16, 4096, "float16"), truncating).verdict == "correct"


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sqrt"])
def test_a_library_function_may_be_off_by_a_few_ulp(name):
    program = elementwise(lambda x: getattr(wb, name)(x) - 0.5, size=4096)

    def off_by(ulps):
        return lambda a: (getattr(np, name)(a) * np.float32(1 + ulps * 2**-23)) - np.float32(0.5)

    assert check_of(program, off_by(3)) and not check_of(program, off_by(200))


def test_rounding_may_tip_a_comparison_or_a_conversion():
    a, k = wb.placeholder((4096, 64), "float16", name="A"), wb.reduce_axis(64)
    total = wb.compute(4096, lambda i: wb.sum(a[i, k], k), name="S")
    sign = wb.compute(4096, lambda j: wb.if_then_else(total[j] > 0, 1.0, -1.0), name="sign")
    program = wb.program([a], [sign, wb.compute(4096, lambda n: total[n].astype("int8"), name="level")])

    assert check_of(program, lambda a: (np.where(in_order(a) > 0, 1, -1), np.clip(in_order(a), -128, 127)))
    assert not check_of(program, lambda a: (np.where(in_order(a) > 1, 1, -1), in_order(a)))


def test_a_solver_gets_a_matrix_that_it_can_factor():
    def cholesky(A: wb.float32[12, 12]):
        for i in range(12):
            for j in range(i):
                for k in range(j):
                    A[i, j] -= A[i, k] * A[j, k]
                A[i, j] /= A[j, j]
            for k in range(i):
                A[i, i] -= A[i, k] ** 2
            A[i, i] = math.sqrt(A[i, i])

    kernel = wb.build(wb.Schedule(wb.loops(cholesky)), "cpu")

    assert kernel.check().verdict == "correct"
    assert not edited(kernel, "sqrt", "(i == 11 ? 1.001f : 1) * sqrt").check()


def test_a_large_program_is_judged_by_each_element_too():
    def product(a, b, off=0.0):
        c = a @ b
        c[7, 9] += off
        return c

    program = wb.ops.matmul(256, 256, 1100)

    assert check_of(program, product)
    assert "C[7, 9]" in check_of(program, lambda a, b: product(a, b, 0.01)).detail


@pytest.mark.parametrize(("points", "verdict"), [([0, 1, 2, 3, 4], "inaccurate"), (None, "correct")])
def test_an_inaccurate_program_is_told_from_a_wrong_kernel(points, verdict):
    program = wb.ops.conv2d_winograd(1, 12, 12, 16, 16, tile=4, points=points)
    kernel = wb.build(wb.Schedule(program), "cpu")
    right = kernel.check()
    wrong = with_source(kernel, re.sub(r"(bgemm\[.*\] \+= )", r"\g<1>1.1f * ", kernel.source)).check()

    assert right.ok and right.verdict == verdict and repr(right).startswith(verdict)
    assert (right.float64_error > 0.02) if points else (0 < right.float64_error < 1e-5)
    assert wrong.verdict == "wrong" and wrong.accurate is right.accurate is (points is None)


def test_a_kernel_that_matches_an_inaccurate_program_exactly_is_inaccurate():
    check = check_of(elementwise(lambda x: (x + 1e6) - 1e6), lambda a: (a + 1e6) - 1e6)

    assert (check.verdict, check.error) == ("inaccurate", 0)


def test_a_check_is_plain_data():
    check = cpu_kernel(doubling(8), "for (int i = 0; i < 8; ++i) B[i] = A[i] * 2.0000002f;").check()

    assert check.error > 0 and Check(**json.loads(json.dumps(asdict(check)))) == check


@pytest.fixture(scope="module")
def tiled():
    """16 × 24 tiles with tails, numbered by one fused loop."""
    a = wb.placeholder((125, 190), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute(a.shape, lambda i, j: a[i, j] * 2, name="B")]))
    (i0, i1), (j0, j1) = sch.split("i", [None, 8]), sch.split("j", [None, 8])
    sch.reorder(i0, j0, i1, j1)
    for loop, tag in ((sch.fuse(i0, j0), "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x")):
        sch.bind(loop, tag)
    return wb.build(sch, EMULATED)


def sampled_check(kernel, monkeypatch, seed=0):
    monkeypatch.setattr("workbench.runtime.checking.sampling.MAX_WORK", 10_000)
    return jobs.check(kernel.module, jobs.for_evaluating(kernel.program), kernel.reference, {}, seed)


def test_a_sample_is_never_called_correct(tiled, monkeypatch):
    check = sampled_check(tiled, monkeypatch)

    assert check.ok and check.verdict == "sampled" and "correct" not in repr(check)
    assert int(re.search(r"(\d+) of 384", check.where)[1]) < 40


@pytest.mark.parametrize(
    "store",
    [
        r"B[\1] = \2 + ((\1) / 190 == 43);",
        r"B[\1] = \2 + ((\1) % 190 == 101);",
        r"if ((\1) / 190 != 77) B[\1] = \2;",
        r"B[\1] = \2 + ((\1) == 189);",
        r"if ((\1) != 124 * 190) B[\1] = \2;",
    ],
    ids=["a wrong row", "a wrong column", "an unwritten row", "a wrong corner", "an unwritten corner"],
)
def test_a_sample_reaches_every_row_column_and_corner(tiled, store, monkeypatch):
    faulty = with_source(tiled, re.sub(r"B\[(.*?)\] = (.*);", store, tiled.source))

    assert not any(sampled_check(faulty, monkeypatch, seed) for seed in range(3))


def test_planted_faults_are_caught():
    outcomes = [trial(seed)[1] for seed in range(10)]

    assert "missed" not in outcomes and outcomes.count("caught") >= 5


@pytest.mark.parametrize("generator", [random_program, random_loops])
def test_right_schedules_raise_no_false_alarm(generator, cases):
    for seed, rng in cases.each(range(4)):
        run_case(rng, ("cpu", "cuda")[seed % 2], generator, check=True)
