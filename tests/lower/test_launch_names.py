"""A launch is named for its computation, however the schedule has taken that apart and whatever its name is."""

import pytest

import workbench as wb
from support.checks import row_reduction


def launch_names(sch):
    return [launch.name for launch in wb.build(sch, "cpu").module.launches]


@pytest.mark.parametrize("name", ["S", "row_sum", "x_update", "x_rf"])
@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("cached", [False, True])
def test_a_reduction_keeps_its_name(name, decomposed, cached):
    a, k = wb.placeholder((4, 8), name="A"), wb.reduce_axis(8, name="k")
    sch = wb.Schedule(wb.program([a], [wb.compute((4,), lambda i: wb.sum(a[i, k], k), name=name)]))
    if cached:
        sch.cache_write(name, 0, "local")
    if decomposed:
        sch.decompose_reduction(name, "k")
    assert launch_names(sch)[0] == name


def test_partial_results_are_named_for_the_total_only_in_its_nest():
    sch = row_reduction(4, 64)
    parts = sch.rfactor(sch.split("k", [None, 4])[1], 0)
    assert launch_names(sch) == ["S_rf", "S"]
    sch.compute_at(parts, "i")
    assert launch_names(sch) == ["S"]


def test_a_users_block_is_not_taken_for_partial_results():
    a = wb.placeholder((4, 4, 16), name="A")
    j, k = wb.reduce_axis(4, name="j"), wb.reduce_axis(16, name="k")
    inner = wb.compute((4, 4), lambda row, column: wb.sum(a[row, column, k], k), name="x_rf")
    sch = wb.Schedule(wb.program([a], [wb.compute((4,), lambda i: wb.sum(inner[i, j], j), name="x")]))
    sch.compute_at("x_rf", "i")
    assert launch_names(sch) == ["x_rf"]


def test_a_peeled_update_keeps_the_name_of_the_whole():
    sch = wb.Schedule(wb.ops.matmul(8, 8, 8))
    sch.decompose_reduction("C", "k")
    sch.peel("k", 1)
    assert launch_names(sch) == ["C"]
