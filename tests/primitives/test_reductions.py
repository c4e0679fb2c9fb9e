import pytest

import workbench as wb
from support.checks import (
    TARGETS,
    assert_keeps_meaning,
    assert_kernel_is_right,
    block_names,
    loops_around,
    refusal,
    row_reduction,
    witness,
)
from support.random_schedules import bind_the_rest
from workbench.schedule.autosave.file import HistoryFile


@pytest.mark.parametrize(
    ("loop", "loops"),
    [("i0", ["i0_init", "i1_init"]), ("k", ["i0", "i1_init"])],
)
def test_the_init_gets_copies_of_the_spatial_loops(loop, loops):
    sch = row_reduction(5, 4, wb.max)
    sch.reorder("k", sch.split("i", [None, 2])[1])
    init = sch.decompose_reduction(block="S", loop=loop)
    assert block_names(sch.blocks()) == ["S_init", "S_update"]
    assert [loop.name for loop in sch.get_loops(init)] == loops
    assert_keeps_meaning(sch)


def test_an_init_cannot_stand_inside_the_reduction_loops():
    sch = row_reduction(5, 4)
    sch.reorder("k", "i")
    assert refusal(sch, "decompose_reduction", "S", "i").hint == "Choose k or a loop outside it."


def test_an_update_is_never_moved_or_split_up_without_its_init():
    sch = row_reduction(5, 4, epilogue=True)
    sch.decompose_reduction("S", "i")
    assert "before decompose_reduction" in str(refusal(sch, "compute_at", "S_update", "r"))
    assert "already been decomposed" in str(refusal(sch, "decompose_reduction", "S_update", "k"))
    assert "already been decomposed" in str(refusal(sch, "rfactor", "k", 0))
    sch.reverse_compute_at("R", "i")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("reducer", [wb.sum, wb.max, wb.min])
@pytest.mark.parametrize(("piece", "axis", "shape"), [(0, 0, (3, 2)), (1, -1, (2, 4))])
def test_rfactor_makes_an_uneven_piece_parallel(reducer, piece, axis, shape):
    sch = row_reduction(2, 10, reducer)
    loop = sch.split("k", [None, 4])[piece]
    partial = sch.rfactor(loop=loop, factor_axis=axis)
    sch.parallel(f"{loop.name}_rf")
    assert (partial.name, sch.program.sites[0].block.buffer.shape) == ("S_rf", shape)
    assert loops_around(sch, "S") == [("i", 2), (loop.name, loop.extent)]
    assert_keeps_meaning(sch)


def test_rfactor_keeps_producers_with_the_partial_results_and_consumers_with_the_total():
    sch = row_reduction(3, 8, epilogue=True)
    chunks, _ = sch.split("k", [None, 4])
    sch.compute_at(sch.cache_read("S", 0, "local"), chunks)
    sch.reverse_compute_at("R", "i")
    sch.rfactor(chunks, 0)
    assert block_names(sch.get_child_blocks("i")) == ["A_local", "S_rf", "S", "R"]
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(("columns", "factored"), [(1, 0), (1, 1), (4, 0), (4, 1)])
def test_a_consumer_inside_a_unit_reduction_loop_still_follows_the_total(columns, factored):
    sch = row_reduction(3, columns, epilogue=True)
    pieces = sch.split("k", [1, None])
    sch.reverse_compute_at("R", pieces[columns == 1])
    sch.rfactor(pieces[factored], 0)
    assert block_names(sch.blocks()) == ["S_rf", "S", "R"]
    assert_keeps_meaning(sch)


def test_rfactor_explains_itself():
    sch = row_reduction(3, 8)
    assert "no reduction runs over i" in str(refusal(sch, "rfactor", "i", 0))
    assert "from -2 to 1" in str(refusal(sch, "rfactor", "k", 2))
    assert "both a spatial axis and a reduction axis" in str(refusal(sch, "rfactor", sch.fuse("i", "k"), 0))


def recomputed(read, reducer=wb.sum, k_extent=3):
    """The reduction P, alone in the loop j0, whose iterations compute some of the same elements."""
    a, k = wb.placeholder((9, k_extent), name="A"), wb.reduce_axis(k_extent)
    p = wb.compute((9,), lambda i: reducer(a[i, k], k), name="P")
    q = wb.compute((8,), lambda j: read(p, j), name="Q")
    sch = wb.Schedule(wb.program([a], [wb.compute((8,), lambda r: q[r] * 2, name="R")]))
    sch.compute_at("P", sch.split("j", [2, 4])[0])
    sch.compute_inline("Q")
    return sch


def test_a_sum_that_is_computed_twice_keeps_its_updates_before_its_second_init():
    sch = recomputed(lambda p, j: p[j] + p[j + 1])
    error = refusal(sch, "reorder", "k", "j0", "i")
    assert witness(error) == ("P(i=4, k=1)", "P(i=4, k=0)", "P[4]")
    assert "more than once" in error.reason
    sch.reorder("k", "i")
    sch.reverse("k")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("join", ["fuse", "skew"])
def test_a_loop_that_both_repeats_a_sum_and_runs_over_its_reduction_axis_runs_its_init_each_time(join):
    sch = recomputed(lambda p, j: p[3])
    reducing = getattr(sch, join)("j0", "k") or "k"
    assert "more than once" in str(refusal(sch, "bind", reducing, "threadIdx.x"))
    outer, inner = sch.split(reducing, [None, 2]) if join == "fuse" else ("j0", "k")
    refusal(sch, "reorder", inner, outer)
    assert_kernel_is_right(sch, "cpu")


def test_a_repeated_sum_with_no_loops_of_its_own_is_left_for_a_gpu_to_refuse():
    sch = recomputed(lambda p, j: p[j] + p[j + 1])
    sch.skew("j0", "k")
    sch.bind("k", "threadIdx.x")
    assert_kernel_is_right(sch, "cpu")
    bind_the_rest(sch)
    with pytest.raises(wb.BuildError, match="cannot be reduced across threads"):
        wb.build(sch, "cuda")


@pytest.mark.parametrize("target", TARGETS)
def test_a_maximum_may_count_an_update_twice(target):
    sch = recomputed(lambda p, j: p[j] + p[j + 1], wb.max)
    sch.reorder("k", "j0", "i")
    assert_keeps_meaning(sch)
    sch.bind("k", "threadIdx.x")
    bind_the_rest(sch)
    assert_kernel_is_right(sch, target)


def test_files_with_a_step_that_counts_updates_twice_name_it_and_are_left_whole(tmp_path):
    """An earlier release accepted the last step."""
    sch, files = recomputed(lambda p, j: p[j] + p[j + 1]), [tmp_path / "schedule.json", tmp_path / "history.json"]
    sch.reorder("k", "i")
    sch.save(files[0])
    HistoryFile(files[1], sch)
    for path, reopen in zip(files, (wb.load, lambda path: HistoryFile(path, wb.Schedule(sch.original))), strict=True):
        text = path.read_text().replace("reorder(k, i)", r"reorder(k, \"j0\", i)")
        path.write_text(text)
        with pytest.raises(wb.WorkbenchError, match=r"does not replay.* order k, j0, i .* more than once"):
            reopen(path)
        assert path.read_text() == text


def test_a_repeat_inside_a_unit_reduction_loop_still_runs_its_init():
    sch = recomputed(lambda p, j: p[3])
    sch.reorder(sch.split("k", [2, 3])[0], "j0")
    assert_kernel_is_right(sch, "cpu")
