"""Another schedule, such as a trial or a sketch, taken into a history."""

import pytest

import workbench as wb


def drawn(program, target):
    return wb.rules.candidates(wb.design_space(program, target), target, seed=1)[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: drawn(wb.ops.softmax(16, 32), "cpu"),
        lambda: drawn(wb.ops.conv2d(1, 8, 8, 8, 8), "cuda"),
        lambda: wb.autoschedule(wb.ops.matmul(128, 128, 64, "float16"), "cuda"),
        lambda: wb.autoschedule(wb.ops.conv2d_spatial_pack(1, 8, 8, 16, 16), "opencl"),
    ],
    ids=["compute locations", "MetaSchedule tiling", "float16", "spatial pack"],
)
def test_a_branch_is_the_same_schedule_and_is_made_once(make):
    other = make()
    history = wb.History(wb.Schedule(other.original))

    history.branch(other.step, "theirs")
    size = len(history)
    history.jump(0)
    history.branch(make().step, "theirs again")

    assert str(history.schedule) == str(other) and history.schedule.trace == other.trace
    assert len(history) == size and history.group(history.current).title == "theirs"


def test_it_starts_where_the_two_part_and_the_earlier_draws_stay_open():
    def begun():
        sch = wb.Schedule(wb.ops.matmul(16, 16, 16))
        return sch, sch.sample_perfect_tile("i", 2, decision=[4, 4])

    (mine, _), (other, factors) = begun(), begun()
    history = wb.History(mine)
    mine.unroll("k")
    other.split("i", factors)

    history.branch(other.step, "theirs")

    assert history.current.parent is history[1] and len(history) == 4
    history.revise(1, decision=[2, 8])
    assert [loop.extent for loop in mine.get_loops("C")[:2]] == [2, 8]
