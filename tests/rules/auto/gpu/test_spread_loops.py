"""Plain loops on a GPU: the parallel work inside factorisations, triangles and dynamic programs is brought out."""

from math import prod

import numpy as np
import pytest

import workbench as wb
from benchmarks.polybench import KERNELS
from benchmarks.polybench.catalog import positive_definite, run_in_python
from benchmarks.polybench.gpu import WIDE, temporary_share, wide_share
from support.checks import as_tuple, assert_keeps_meaning, refusal, witness
from support.random_loops import random_loops
from workbench.lower.verifier import verify_lowering
from workbench.rules.auto.distribution import isolate
from workbench.rules.auto.gpu import loop_launches, plain_loops
from workbench.rules.auto.time_steps import Time, find_times, hoist_time

f64 = wb.float64


def assert_agrees_with_python(function, inputs, sch):
    kernel = wb.build(sch, "cuda")
    verify_lowering(kernel.program, kernel.target)
    expected = run_in_python(function, inputs)
    for buffer, got in zip(sch.original.outputs, as_tuple(kernel(*inputs)), strict=True):
        np.testing.assert_allclose(got, expected[buffer.name], rtol=1e-9, atol=1e-9)


# Each size is about the least at which the step pays.
@pytest.mark.parametrize(
    ("name", "size", "step"),
    [
        ("symm", 24, "reorder_statements"),
        ("trmm", 24, "rfactor"),
        ("doitgen", 9, "rfactor"),
        ("cholesky", 36, "merge"),
        ("ludcmp", 36, "merge"),
        ("gramschmidt", 24, "rfactor"),
        ("durbin", 70, "rfactor"),
        ("floyd-warshall", 30, "loop_partition"),
        ("nussinov", 36, "skew"),
    ],
)
def test_the_values_are_those_of_python(name, size, step):
    function, inputs = KERNELS[name].at(size)
    sch = wb.autoschedule(wb.loops(function), "cuda")
    assert f"sch.{step}(" in sch.trace.as_python()
    assert_agrees_with_python(function, inputs, sch)


@pytest.mark.parametrize("name", ["symm", "cholesky", "ludcmp", "gramschmidt", "floyd-warshall", "nussinov"])
def test_most_work_is_in_wide_launches(name):
    function, _ = KERNELS[name].at(300)
    kernel = wb.build(wb.autoschedule(wb.loops(function), "cuda"), "cuda")
    assert wide_share(kernel) >= 0.5
    assert temporary_share(kernel) <= 2


def crout(n):
    """LU column by column, which PolyBench does not have."""

    def factor(A: f64[n, n]):
        for c in range(n):
            for r in range(c, n):
                for p in range(c):
                    A[r, c] -= A[r, p] * A[p, c]
            for q in range(c + 1, n):
                for p in range(c):
                    A[c, q] -= A[c, p] * A[p, q]
                A[c, q] /= A[c, c]

    return factor


def test_another_spelling_is_spread_by_its_dependences():
    assert_agrees_with_python(crout(30), [positive_definite(30)], wb.autoschedule(wb.loops(crout(30)), "cuda"))
    kernel = wb.build(wb.autoschedule(wb.loops(crout(300)), "cuda"), "cuda")
    assert wide_share(kernel) > 0.9


def test_a_warp_lies_along_memory_whatever_the_order_of_the_loops():
    @wb.loops
    def by_columns(A: f64[900, 900], B: f64[900, 900]):
        for j in range(900):
            for i in range(j):
                B[i, j] = B[i, j] * 2 + A[i, j]

    report = wb.build(wb.autoschedule(by_columns, "cuda"), "cuda").report()
    (launch,) = report.launches
    assert prod(launch.grid) * prod(launch.block) >= WIDE
    assert not report.findings


def test_a_nest_that_a_user_has_arranged_is_left_in_its_order():
    sch = wb.Schedule(wb.loops(crout(300)))
    sch.split("c", [None, 10])
    assert "merge" not in wb.autoschedule(sch, "cuda").trace.as_python()


@wb.loops
def forward_substitution(L: wb.float32[6, 6], x: wb.float32[6]):
    for i in range(6):
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] = x[i] % 5


def test_a_statement_that_goes_up_the_text_is_delayed():
    sch = wb.Schedule(forward_substitution)
    times = find_times(sch.program.body)
    assert times == {"x": Time(("j",), 1), "x_1": Time(("i",), 0)}
    clock = hoist_time(sch, "i", times)
    assert [loop.name for loop in sch.get_loops("x")] == [clock, "i"]
    assert_keeps_meaning(sch)


def test_a_recurrence_has_no_better_time():
    @wb.loops
    def running(A: wb.float32[6, 6], s: wb.float32[1]):
        for i in range(6):
            for j in range(6):
                s[0] = s[0] * 2 + A[i, j]

    assert find_times(running.body) is None


@wb.loops
def lagging(A: wb.float32[8], B: wb.float32[8], C: wb.float32[8]):
    for i in range(1, 8):
        B[i] = A[i - 1] + 1
        A[i] = A[i] * 2
        C[i] = B[i] + A[i]


def test_distribution_puts_a_source_before_its_sink():
    sch = wb.Schedule(lagging)
    assert len(isolate(sch, "i", ["B"])) == 3
    assert [site.block.name for site in sch.program.sites] == ["A", "B", "C"]
    assert_keeps_meaning(sch)


def test_statements_that_meet_in_one_iteration_keep_their_order():
    sch = wb.Schedule(lagging)
    assert witness(refusal(sch, "reorder_statements", "i", [0, 2, 1])) == ("A(i=1)", "C(i=1)", "A[1]")


@pytest.mark.parametrize("order", [[], [0, 1], [0, 1, 1], [1, 2, 3], [-1, 0, 1]])
def test_an_order_names_each_position_once(order):
    assert "from 0 to 2" in str(refusal(wb.Schedule(lagging), "reorder_statements", "i", order))


@pytest.mark.parametrize("seed", range(4))
def test_any_plan_keeps_the_values(seed, cases, monkeypatch):
    """Random loops are too short for a plan to pay, so the costs are random too, and favour the longer plans."""
    rng = cases.one(f"plan {seed}")
    program, arrays, expected = random_loops(rng)
    monkeypatch.setattr(loop_launches, "_time", lambda latency, *_: rng.random() * latency**3)
    monkeypatch.setattr(loop_launches, "_SHORTEST_SHARED_LOOP", 2)
    for name in ("LAUNCH", "BARRIER"):
        monkeypatch.setattr(plain_loops, name, 0)
    for got, want in zip(as_tuple(wb.build(wb.autoschedule(program, "cuda"), "cuda")(*arrays)), expected, strict=True):
        np.testing.assert_array_equal(got, want)
