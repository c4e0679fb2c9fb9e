import pytest

import workbench as wb
from workbench.rules.auto.repairs import repairs
from workbench.runtime.obstacles import diagnose

CUDA = wb.Target("cuda", arch="sm_86")


def bound(m, n, k, rows="blockIdx.x"):
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    sch.bind("i", rows)
    sch.bind("j", "threadIdx.x")
    return sch


def titles(sch, target=CUDA):
    """Of the repairs, each of which must build."""
    with pytest.raises(wb.BuildError):
        wb.build(sch, target)
    found = list(repairs(sch, target))
    for remedy in found:
        wb.build(remedy.after, target)
    return [remedy.title for remedy in found]


def causes(sch):
    return [obstacle.error.cause for obstacle in diagnose(sch.program, CUDA).obstacles]


def test_an_unfinished_schedule_has_no_obstacle_but_does_not_hide_one():
    sch = wb.Schedule(wb.ops.matmul(8, 2048, 512))
    sch.cache_read("C", 0, "shared")
    assert causes(sch) == [] and not diagnose(sch.program, CUDA).runs

    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    assert causes(sch) == ["threads"]

    sch.compute_at(sch.cache_read("C", 1, "shared"), "i")
    assert causes(sch) == ["threads", "shared memory"]


def test_still_more_threads_are_a_new_obstacle():
    sch = bound(8, 2048, 8)
    before = diagnose(sch.program, CUDA)
    sch.split("k", [None, 4])
    assert not diagnose(sch.program, CUDA).is_worse_than(before)

    sch.bind("k1", "threadIdx.y")
    assert diagnose(sch.program, CUDA).is_worse_than(before)


def test_too_long_a_thread_loop_is_split_where_it_was_bound():
    assert titles(bound(2, 2048, 4)) == [
        "Split j by 256, and bind the inner part to threadIdx.x",
        "Bind j to blockIdx.y",
    ]


def test_the_steps_after_the_bind_are_kept():
    sch = bound(2, 2048, 8)
    k0, _ = sch.split("k", [None, 4])
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), "j")
    sch.compute_at(sch.cache_read("C", 1, "shared"), k0)
    sch.bind(sch.get_loops("B_shared")[-1], "threadIdx.x")

    after = next(repairs(sch, CUDA)).after

    assert [loop.kind for loop in after.get_loops("C_local")] == ["blockIdx.x", "blockIdx.y", "threadIdx.x"]
    assert wb.build(after, CUDA).check().ok


def test_of_two_thread_loops_the_last_bound_gives_way():
    assert titles(bound(64, 32, 2, "threadIdx.y"))[0] == "Split j by 16, and bind the inner part to threadIdx.x"


def test_too_tall_a_grid_is_repaired():
    assert "Bind i to blockIdx.x" in titles(bound(70_000, 2, 2, "blockIdx.y"))


def test_tiles_that_are_too_large_are_placed_lower():
    sch = bound(512, 512, 512, "blockIdx.x")
    sch.compute_at(sch.cache_read("C", 1, "shared"), "i")

    assert titles(sch)[0] == "Fetch B_shared a tile at a time"


def test_two_tiles_that_are_each_too_large_take_one_repair():
    sch = bound(8, 32, 2**16)
    for operand in (0, 1):
        sch.compute_at(sch.cache_read("C", operand, "shared"), "i")

    assert titles(sch)[0] == "Fetch B_shared a tile at a time, then fetch A_shared a tile at a time"


def test_too_deep_a_pipeline_loses_stages():
    sch = bound(8, 256, 512)
    k0, _ = sch.split("k", [None, 32])
    sch.compute_at(sch.cache_read("C", 1, "shared"), k0)
    sch.pipeline(k0, 5)

    assert titles(sch)[0] == "Pipeline k0 in 3 stages"


def test_too_much_unrolling_is_repaired_on_a_cpu_too():
    sch = wb.Schedule(wb.ops.matmul(2, 400, 300))
    sch.unroll("j")
    sch.unroll("k")
    sch.parallel("i")

    assert titles(sch, wb.Target("cpu")) == ["Unroll j by 8", "Leave out sch.unroll(k)"]
