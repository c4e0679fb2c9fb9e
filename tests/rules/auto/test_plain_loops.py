"""Plain loops reach fast schedules too: matmuls written with `+=`, and stencils in which no loop is parallel."""

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, inputs_for
from support.random_loops import random_loops, run_in_python

each_target = pytest.mark.parametrize("target", ["cuda", "cpu -cores=4"])


def agrees_with_python(function, sch, target):
    kernel, arrays = wb.build(sch, target), inputs_for(sch.original)
    for got, want in zip(as_tuple(kernel(*arrays)), run_in_python(function, sch.original, arrays), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    return kernel


def updating(A: wb.float32[37, 20], B: wb.float32[20, 44], C: wb.float32[37, 44]):
    for j in range(44):
        for k in range(20):
            for i in range(37):
                C[i, j] -= A[i, k] * B[k, j]


def zeroing(A: wb.float32[37, 20], B: wb.float32[20, 44], C: wb.float32[37, 44]):
    for i in range(37):
        for j in range(44):
            C[i, j] = 0
            for k in range(20):
                C[i, j] += A[i, k] * B[k, j]


def in_a_variable(A: wb.float32[37, 20], B: wb.float32[20, 44], C: wb.float32[37, 44]):
    for i in range(1, 36):
        for j in range(44):
            total = 1.0
            for k in range(20):
                total += A[i, k] * B[k, j]
            C[i, j] = max(total, C[i, j])


@each_target
@pytest.mark.parametrize(("function", "launches"), [(updating, 1), (zeroing, 2), (in_a_variable, 3)])
def test_a_matmul_is_tiled(function, launches, target):
    kernel = agrees_with_python(function, wb.autoschedule(wb.loops(function), target), target)
    assert ("_shared" if target == "cuda" else "_global") in kernel.source
    assert len(kernel.module.launches) == launches


def shortest_paths(D: wb.float32[12, 12]):
    for k in range(12):
        for i in range(12):
            for j in range(12):
                D[i, j] = min(D[i, j], D[i, k] + D[k, j])


def reading_ahead(A: wb.float32[12, 12], x: wb.float32[13], y: wb.float32[12]):
    for i in range(12):
        for k in range(12):
            y[i] += A[i, k] * x[k]
        x[i + 1] = y[i] % 3


@each_target
@pytest.mark.parametrize("function", [shortest_paths, reading_ahead])
def test_updates_that_feed_each_other_keep_their_order(function, target):
    sch = wb.autoschedule(wb.loops(function), target)
    assert "rfactor" not in sch.trace.as_python()
    agrees_with_python(function, sch, target)


def gauss_seidel(A: wb.float32[20, 30]):
    for i in range(1, 19):
        for j in range(1, 29):
            A[i, j] = (A[i - 1, j] + A[i, j - 1] + A[i + 1, j] + A[i, j + 1]) / 4


def smoothing(A: wb.float32[40]):
    for _t in range(12):
        for x in range(1, 39):
            A[x] = (A[x - 1] + A[x] + A[x + 1]) / 3


def repeated_sweeps(A: wb.float32[12, 30]):
    for _t in range(3):
        for i in range(1, 11):
            for j in range(1, 29):
                A[i, j] = (A[i - 1, j + 1] + A[i, j - 1] + A[i + 1, j - 1] + A[i, j + 1]) / 4


@pytest.mark.parametrize(("function", "threads"), [(gauss_seidel, 18), (smoothing, 12), (repeated_sweeps, 30)])
def test_a_stencil_becomes_a_wavefront_in_one_launch(function, threads):
    kernel = agrees_with_python(function, wb.autoschedule(wb.loops(function), "cuda"), "cuda")
    (launch,) = kernel.report().launches
    assert (launch.block[0], launch.repeats) == (threads, 1)


def test_fronts_too_wide_for_a_thread_block_are_a_launch_each():
    target = wb.Target("cuda", arch="sm_90", max_threads_per_block=4)
    kernel = agrees_with_python(gauss_seidel, wb.autoschedule(wb.loops(gauss_seidel), target), target)
    assert kernel.report().launches[0].repeats == 18 + 28 - 1


def test_on_a_processor_a_wavefront_is_only_offered():
    sch, target = wb.Schedule(wb.loops(gauss_seidel)), "cpu -cores=2"
    assert not len(wb.autoschedule(sch, target).trace)
    (offer,) = wb.suggest(sch, target)
    offer.apply(sch)
    assert [(loop.name, loop.kind) for loop in sch.get_loops("A")] == [("j", "serial"), ("i", "parallel")]
    agrees_with_python(gauss_seidel, sch, target)


def test_a_long_narrow_stencil_is_not_skewed_into_far_more_iterations():
    @wb.loops
    def narrow(A: wb.float32[5000, 7]):
        for i in range(1, 5000):
            for j in range(1, 7):
                A[i, j] = A[i - 1, j] + A[i, j - 1]

    assert "skew" not in wb.autoschedule(narrow, "cuda").trace.as_python()


@each_target
@pytest.mark.parametrize("seed", range(6))
def test_random_loops_keep_their_values(seed, target, cases):
    program, arrays, expected = random_loops(cases.one(f"auto {seed}"))
    for got, want in zip(as_tuple(wb.build(wb.autoschedule(program, target), target)(*arrays)), expected, strict=True):
        np.testing.assert_array_equal(got, want)


def two_arrays(A: wb.float32[40], B: wb.float32[40]):
    for _t in range(6):
        for i in range(1, 39):
            B[i] = (A[i - 1] + A[i] + A[i + 1]) / 3
        for i in range(1, 39):
            A[i] = B[i]


@pytest.mark.parametrize(("function", "vectors"), [(two_arrays, True), (smoothing, False), (gauss_seidel, False)])
def test_the_metaschedule_rules_leave_loops_that_carry_a_dependence_in_order(function, vectors):
    (sch,) = wb.rules.candidates(wb.design_space(wb.loops(function), "cpu"), "cpu")
    assert ("sch.vectorize" in sch.trace.as_python()) == vectors
    agrees_with_python(function, sch, "cpu")
