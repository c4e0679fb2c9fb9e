import numpy as np
import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, loops_around, refusal, row_reduction, two_stages, witness


def matmul():
    return wb.Schedule(wb.ops.matmul(6, 4, 3))


@pytest.mark.parametrize(
    ("factors", "extents"),
    [
        ([None, 4], [2, 4]),
        ([4, None], [4, 2]),
        ([2, 3], [2, 3]),
        ([2, None, 2], [2, 2, 2]),
        ([3, 9], [3, 9]),
        ([None], [6]),
    ],
)
def test_split_covers_the_loop_whatever_the_factors(factors, extents):
    sch = matmul()
    assert [loop.extent for loop in sch.split(loop="i", factors=factors, preserve_unit_iters=True)] == extents
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(
    ("factors", "reason"),
    [
        ([2, 2], "cover only 4 of the 6"),
        ([None, None], "Only one factor can be None"),
        ([None, 0], "positive"),
        ([], "at least one factor"),
        ([None, 2.0], "an integer"),
        (4, "a list"),
        (np.array(4), "a list"),
    ],
)
def test_split_explains_bad_factors(factors, reason):
    assert reason in str(refusal(matmul(), "split", "i", factors))


def test_split_can_be_told_to_refuse_a_guard():
    assert "without a guard" in str(refusal(matmul(), "split", "i", [None, 4], disable_predication=True))


def test_a_bound_loop_keeps_its_shape():
    sch = matmul()
    sch.bind(loop="i", thread_axis="blockIdx.x")
    assert "already bound to blockIdx.x" in str(refusal(sch, "split", "i", [2, 3]))
    assert "already bound to blockIdx.x" in str(refusal(sch, "fuse", "i", "j"))


def test_fused_loops_can_be_split_unevenly_and_stay_parallel():
    sch = matmul()
    outer, inner = sch.split(sch.fuse("i", "j"), [None, 5])
    sch.reorder(inner, "k", outer)
    sch.parallel(loop=inner)
    sch.vectorize(loop=outer)
    sch.unroll(loop="k")
    assert [(loop.name, loop.kind) for loop in sch.get_loops("C")] == [
        ("i_j1", "parallel"),
        ("k", "unrolled"),
        ("i_j0", "vectorized"),
    ]
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(
    ("step", "loops", "reason"),
    [
        ("fuse", ("j", "i"), "these stand as i, j"),
        ("fuse", ("i", "k"), "these stand as i, j, k"),
        ("fuse", (), "one or more different loops"),
        ("reorder", ("i", "i"), "different loops"),
    ],
)
def test_loops_that_do_not_form_a_chain(step, loops, reason):
    assert reason in str(refusal(matmul(), step, *loops))


def test_loops_of_different_nests_or_around_a_placed_block():
    sch = two_stages(lambda p, q: p[q])
    assert "neither is inside the other" in str(refusal(sch, "reorder", "p", "q"))
    outer, inner = sch.split("q", [None, 4])
    sch.compute_at("P", outer)
    assert "q0 holds P besides the loop q1" in str(refusal(sch, "reorder", inner, outer))


def test_reorder_leaves_unnamed_loops_in_place():
    sch = matmul()
    sch.reorder("k", "i")
    assert loops_around(sch, "C") == [("k", 3), ("j", 4), ("i", 6)]
    assert_keeps_meaning(sch)


def test_an_update_may_not_come_before_its_reduction_init():
    sch = row_reduction(2, 3)
    outer, inner = sch.split(sch.fuse("i", "k"), [None, 4])
    error = refusal(sch, "reorder", inner, outer)
    assert witness(error) == ("S(i=1, k=0)", "S(i=1, k=1)", "S[1]") and "decompose_reduction" in error.hint

    sch.decompose_reduction("S", outer)
    sch.reorder(inner, outer)
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("step", [("parallel",), ("vectorize",), ("bind", "blockIdx.x"), ("bind", "vthread")])
def test_a_reduction_loop_is_not_independent(step):
    sch = row_reduction(3, 16)
    chunks, _ = sch.split("k", [None, 4])
    error = refusal(sch, step[0], chunks, *step[1:])
    assert witness(error) == ("S(i=0, k=0)", "S(i=0, k=4)", "S[0]")
    assert error.where == ("k0",) and "rfactor(k0)" in error.hint


def test_legality_comes_from_the_accesses_and_not_from_where_a_loop_came_from():
    sch = row_reduction(4, 3)
    fused = sch.fuse("i", "k")
    assert "both a spatial axis and a reduction axis" in str(refusal(sch, "parallel", fused))
    sch.parallel(sch.split(fused, [None, 6])[0])  # two whole rows each
    assert_keeps_meaning(sch)


def test_one_thread_axis_cannot_serve_two_loops_of_a_block():
    sch = matmul()
    sch.bind("i", "threadIdx.x")
    assert refusal(sch, "bind", "j", "threadIdx.x").where == ("i", "j")
    assert "Did you mean 'threadIdx.y'" in str(refusal(sch, "bind", "j", "threadidx.y"))


def test_a_unit_loop_goes_around_a_block_or_a_loop():
    sch = row_reduction(2, 3)
    sch.add_unit_loop(block_or_loop="S")
    sch.add_unit_loop("i")
    assert loops_around(sch, "S") == [("unit_1", 1), ("i", 2), ("k", 3), ("unit", 1)]
    assert_keeps_meaning(sch)


def test_a_pipeline_needs_a_shared_fetch_and_keeps_it():
    sch = matmul()
    assert "nothing to run ahead" in str(refusal(sch, "pipeline", "k"))
    sch.compute_at(sch.cache_read("C", 0, "shared"), "k")
    sch.pipeline("k", stages=2)
    assert "nothing to run ahead" in str(refusal(sch, "compute_at", "A_shared", "j"))
    assert "from 1 to 16 stages" in str(refusal(sch, "pipeline", "k", 0))
    sch.pipeline("k", 1)
    sch.compute_at("A_shared", "j")
    assert_keeps_meaning(sch)
