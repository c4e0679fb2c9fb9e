"""A sweep's schedules, against the same ones written out with other numbers."""

import pytest

import workbench as wb
from search.lab import on_gpu
from widgets.driver import tiled_matmul
from workbench.search.sweeps.grid import factor_grid

CUDA = wb.Target("cuda", card="A100")


def grid_of(sch, over=None, target=CUDA):
    return factor_grid(sch, wb.factors(sch), wb.Target(target), over, 1024)


def variant(sch, values, target=CUDA):
    return grid_of(sch, list(values), target).schedule_of(**values)


def by_moves(block_tile=(32, 32), thread_tile=(4, 4), k_tile=8, stages=1):
    sch = wb.Schedule(wb.ops.matmul(128, 128, 64))
    wb.moves.tile(sch, "C", block_tile, thread_tile)
    wb.moves.accumulate_in_registers(sch, "C")
    wb.moves.stage_in_shared(sch, "C", k_tile=k_tile, stages=stages)
    return sch


def staged(threads=32, k_tile=8, stages=2, padding=1, fetch_first=False):
    sch = wb.Schedule(wb.ops.matmul(64, 128, 64))
    j0, j1 = sch.split("j", [None, threads])
    k0, _ = sch.split("k", [None, k_tile])
    sch.bind("i", "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    shared = sch.cache_read("C", 1, "shared")
    if fetch_first:
        sch.reorder(k0, j1)
    else:
        sch.bind(j1, "threadIdx.x")
    sch.compute_at(shared, k0)
    _, thread = sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, threads])
    if fetch_first:
        sch.bind(j1, "threadIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.storage_align(shared, 0, axis=0, factor=32, offset=padding)
    sch.pipeline(k0, stages=stages)
    return sch


def test_a_schedules_numbers_are_listed_by_name_but_for_one_that_repeats_the_threads():
    found = wb.factors(staged())

    assert {name: factor.value for name, factor in found.items()} == {
        "j1": 32,
        "k1": 8,
        "B_shared.factor": 32,
        "B_shared.offset": 1,
        "k0.stages": 2,
    }
    assert found["j1"].values == (4, 8, 16, 32, 64)
    assert found["j1"].runs_as == "threadIdx.x"
    assert all(factor.value in factor.values for factor in found.values())


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ({"j1": 64}, {"threads": 64}),
        ({"j1": 16, "k1": 4}, {"threads": 16, "k_tile": 4}),
        ({"k0.stages": 3, "B_shared.offset": 4}, {"stages": 3, "padding": 4}),
    ],
)
def test_any_steps_numbers_change_and_a_cooperative_fetch_follows_the_threads(values, written):
    assert variant(staged(), values).trace.as_python() == staged(**written).trace.as_python()


def test_a_fetch_that_is_split_before_the_threads_are_bound_follows_them_too():
    swept = variant(staged(fetch_first=True), {"j1": 16})

    assert str(swept) == str(staged(threads=16, fetch_first=True))


def test_where_no_factor_is_none_the_outermost_takes_what_is_left():
    def split(factors):
        sch = wb.Schedule(wb.ops.matmul(64, 8, 8))
        sch.split("i", factors)
        return sch

    assert str(variant(split([4, 4, 4]), {"i2": 8})) == str(split([2, 4, 8]))
    assert str(variant(split([4, 4, 4]), {"i0": 8})) == str(split([8, 2, 4]))


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ({"block_tile[0]": 64, "thread_tile[1]": 2}, {"block_tile": (64, 32), "thread_tile": (4, 2)}),
        ({"k_tile": 16, "stages": 2}, {"k_tile": 16, "stages": 2}),
    ],
)
def test_a_moves_numbers_change_and_later_moves_are_worked_out_afresh(values, written):
    swept, expected = variant(by_moves(), values), by_moves(**written)

    assert swept.trace.as_python() == expected.trace.as_python()
    assert wb.factors(swept).keys() == wb.factors(expected).keys()


def test_a_primitive_after_a_move_is_replayed_and_can_be_swept():
    def with_split(block_tile, factor):
        sch = wb.Schedule(wb.ops.matmul(128, 128, 64))
        wb.moves.tile(sch, "C", block_tile, (4, 4))
        sch.unroll(sch.split("k", [None, factor])[1])
        return sch

    swept = variant(with_split((32, 32), 4), {"block_tile[1]": 64, "k1": 8})

    assert str(swept) == str(with_split((32, 64), 8))


def test_the_given_values_give_the_given_schedule_though_its_move_would_now_take_other_steps():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    history = wb.History(sch)
    _, j1 = sch.split("j", [None, 16])
    sch.bind("i", "blockIdx.x")
    sch.bind(j1, "threadIdx.x")
    wb.moves.stage_in_shared(sch, "C", ["B"], k_tile=8)
    history.revise(1, factors=[None, 32])  # the fetch stays as it was for 16 threads

    assert variant(sch, {"k_tile": 8}).trace.as_python() == sch.trace.as_python()


def test_draws_are_swept_by_their_values():
    def drawn(tile, unroll):
        sch = wb.Schedule(wb.ops.matmul(48, 8, 8))
        sch.split("i", sch.sample_perfect_tile("i", 2, decision=[48 // tile, tile]))
        sch.split("k", [None, sch.sample_categorical([2, 4, 8], [0.25, 0.25, 0.5], decision=[2, 4, 8].index(unroll))])
        return sch

    assert variant(drawn(4, 2), {"i1": 6, "k1": 8}, "cpu").trace.as_python() == drawn(6, 8).trace.as_python()
    with pytest.raises(wb.ScheduleError, match=r"must divide 48, and \[5\] do not"):
        variant(drawn(4, 2), {"i1": 5}, "cpu")
    with pytest.raises(wb.WorkbenchError, match=r"k1 is drawn from \[2, 4, 8\], so it cannot be 3"):
        grid_of(drawn(4, 2), {"k1": [3]}, "cpu")


def test_a_refusal_names_the_step():
    with pytest.raises(wb.ScheduleError, match=r"sch\.split\(k, factors=\[None, 0\]\)` is refused"):
        variant(staged(), {"k1": 0})
    with pytest.raises(wb.ScheduleError, match="The move `tile` is refused"):
        variant(by_moves(), {"thread_tile[0]": 5})


@pytest.mark.parametrize(
    ("sch", "names"),
    [
        (by_moves, ["block_tile[0]", "block_tile[1]"]),
        (lambda: on_gpu(2, 4, 4, 8), ["i2", "j2"]),
        (lambda: tiled_matmul(256), ["i1", "j1"]),
    ],
)
def test_with_no_names_the_sides_of_the_main_tile_are_swept(sch, names):
    assert list(grid_of(sch()).axes) == names
