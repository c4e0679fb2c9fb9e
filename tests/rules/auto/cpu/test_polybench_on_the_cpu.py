"""`autoschedule` of PolyBench's kernels, against the same functions run by Python."""

import numpy as np
import pytest

import workbench as wb
from benchmarks.polybench import KERNELS
from benchmarks.polybench.catalog import run_in_python
from support.checks import as_tuple

TARGET = "cpu -cores=2"
# From these sizes, a running sum is vectorized. The others are slow in Python at that size.
SIZES = {"cholesky": 125, "lu": 67, "ludcmp": 67, "nussinov": 69, "trisolv": 83, "durbin": 83, "heat-3d": 13}
SIZES["floyd-warshall"] = 65


@pytest.mark.parametrize("name", KERNELS)
def test_it_gives_what_python_does(name):
    function, inputs = KERNELS[name].at(SIZES.get(name, 19))
    program = wb.loops(function)
    expected = run_in_python(function, inputs)
    results = wb.build(wb.autoschedule(program, TARGET), TARGET)(*inputs)
    for buffer, got in zip(program.outputs, as_tuple(results), strict=True):
        want = expected[buffer.name]
        np.testing.assert_allclose(got, want, atol=1e-11 * np.abs(want).max(), rtol=0, err_msg=buffer.name)


def timed_schedule(name):
    function, _ = KERNELS[name].at(KERNELS[name].timed_size)
    return wb.autoschedule(wb.loops(function), TARGET)


@pytest.mark.parametrize("name", ["gemm", "syrk", "syr2k", "covariance"])
def test_scaled_and_triangular_products_get_register_tiles(name):
    sums = [site for site in timed_schedule(name).program.sites if len(site.block.inputs) == 2 and site.block.reducer]
    assert sums
    for site in sums:
        assert site.block.buffer.scope == "local"
        assert [loop.kind for loop in site.loops[-2:]] == ["unrolled", "vectorized"]


def test_strips_of_columns_go_outermost_and_to_the_cores_with_no_reassociation():
    sch = timed_schedule("symm")
    assert [node.kind for node in sch.program.body] == ["parallel"]
    assert "vectorize" in sch.trace.as_python()
    assert "rfactor" not in sch.trace.as_python()


def test_tiles_beyond_a_triangle_are_not_multiplied():
    function, _ = KERNELS["syrk"].at(600)
    sch = wb.autoschedule(wb.loops(function), "cpu -cores=1 -mcpu=haswell")
    source = wb.build(sch, "cpu -cores=1 -mcpu=haswell").source
    (over_column_tiles,) = (line for line in source.splitlines() if "for (int j1 " in line)
    assert "i1" in over_column_tiles.split(";")[1]


def test_the_loops_around_a_pivot_are_cut_and_vectorized():
    sch = timed_schedule("floyd-warshall")
    kinds = {tuple(loop.kind for loop in site.loops) for site in sch.program.sites}
    assert ("serial", "parallel", "vectorized") in kinds


def test_a_running_sum_over_a_triangle_stops_at_its_edge():
    source = wb.build(timed_schedule("trisolv"), TARGET).source
    (loop,) = (line for line in source.splitlines() if "for (int j0 " in line)
    assert "i" in loop.split(";")[1].replace("minimum", "")


@pytest.mark.parametrize("target", [TARGET, "cuda"])
def test_a_scaled_product_passes_its_check(target):
    function, _ = KERNELS["syr2k"].at(40)
    sch = wb.autoschedule(wb.loops(function), target)
    assert "distribute_sum" in sch.trace.as_python()
    assert wb.build(sch, target).check().ok


def test_a_factorisation_updates_whole_rows_with_no_reassociation():
    sch = timed_schedule("lu")
    assert "rfactor" not in sch.trace.as_python()
    for site in sch.program.sites:
        if site.block.value.operator == "-":
            assert "vectorized" in [loop.kind for loop in site.loops]


@pytest.mark.parametrize(("size", "is_shared"), [(700, False), (704, True)])
def test_cores_share_a_row_of_sums_only_if_their_parts_meet_between_cache_lines(size, is_shared):
    function, _ = KERNELS["lu"].at(size)
    assert ("parallel" in wb.autoschedule(wb.loops(function), TARGET).trace.as_python()) == is_shared
