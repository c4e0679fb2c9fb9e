import pytest

import workbench as wb
from widgets.driver import Driver
from workbench_widgets.common.picks import find
from workbench_widgets.forms.moves import move_forms, submit_move

CUDA = wb.Target("cuda")


def offered(sch, *keys, target=CUDA):
    return [form["name"] for form in move_forms(sch.program, find(sch.program, keys), target)]


def test_only_the_moves_that_a_block_is_ready_for_are_offered():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    assert offered(sch) == offered(sch, "block:C") == ["tile", "accumulate_in_registers", "split_k"]
    assert offered(sch, "loop:i") == []

    assert submit_move(sch, "tile", [], {}, CUDA) == ["block:C"]

    assert offered(sch) == ["accumulate_in_registers", "stage_in_shared"]
    assert offered(sch, target=wb.Target("cpu")) == ["accumulate_in_registers"]


@pytest.mark.parametrize("typed", ["32×16", "32x16", " 32 * 16", "(32, 16)", "32 16"])
def test_a_tile_is_read_however_it_is_typed(typed):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))

    submit_move(sch, "tile", [], {"block_tile": typed, "thread_tile": ""}, CUDA)

    assert sch.step.move.title == "Tile C: 32×16 for a thread block, 4×4 for a thread"


@pytest.mark.parametrize("typed", ["big", "-4", "4.0", "2, 2", "٤"])
def test_what_is_no_number_is_refused_in_the_forms_words(typed):
    with pytest.raises(wb.ScheduleError, match=r"Cannot read .* as the slices"):
        submit_move(wb.Schedule(wb.ops.matmul(64, 64, 64)), "split_k", [], {"slices": typed}, CUDA)


def test_a_closed_row_is_changed_by_its_numbers_and_an_open_one_by_its_primitives():
    page = Driver()
    wb.moves.tile(page.schedule, "C", (32, 32), (4, 4))
    tiled = page.history.number(page.history.current)
    wb.moves.stage_in_shared(page.schedule, "C")
    assert len(page.pane("tree")["rows"]) == 3

    page.send("jump", step=tiled)
    fields = {field["name"]: field["value"] for field in page.pane("node")["form"]["fields"]}
    assert fields == {"block_tile": "32×32", "thread_tile": "4×4"}
    page.act("revise", values=fields | {"block_tile": "64×32"})

    assert wb.build(page.schedule, "cuda").module.launches[0].block == (8, 16, 1)
    assert page.pane("node")["form"]["name"] == "stage_in_shared"
    page.send("open", step=page.pane("node")["number"], open=True)
    assert page.pane("node")["form"] is None  # its last primitive, unroll, has no numbers


def test_a_refused_change_says_why_and_changes_nothing():
    page = Driver()
    wb.moves.tile(page.schedule, "C", (32, 32), (4, 4))
    size = len(page.history)

    page.act("revise", values={"thread_tile": "5×4"})

    assert "does not divide" in page.pane("verdicts")["refusal"]["reason"]
    assert len(page.history) == size
