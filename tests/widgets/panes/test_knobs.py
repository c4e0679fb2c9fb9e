import pytest

import workbench as wb
from widgets.driver import Driver


def template(tile, size):
    sch = wb.Schedule(wb.ops.matmul(size, size, size))
    if tile == 7:
        raise KeyError("seven")
    _, inner = sch.split("j", [None, tile])
    sch.vectorize(inner)
    return sch


KNOBS = wb.Knobs(template, {"tile": [4, 16, 0, 7], "size": [32, 16]}, default={"tile": 8})


def turn(page, name, value):
    (knob,) = (knob for knob in page.pane("knobs")["knobs"] if knob["name"] == name)
    page.send("knob", name=name, position=knob["options"].index(str(value)))


def shown(page):
    return {knob["name"]: int(knob["options"][knob["chosen"]]) for knob in page.pane("knobs")["knobs"]}


def titles(page):
    return [row["title"] for row in page.pane("tree")["rows"]]


def test_a_knob_reschedules_and_a_configuration_is_one_branch_however_often_it_is_tried():
    page = Driver(KNOBS, "cpu")
    assert shown(page) == {"tile": 8, "size": 32}

    turn(page, "tile", 16)
    assert str(page.schedule) == str(template(16, 32))
    page.send("default_knobs")

    assert str(page.schedule) == str(KNOBS())
    assert titles(page) == ["start", "tile=8, size=32", "tile=16, size=32"]


def test_the_result_can_be_edited_and_the_controls_follow_the_history():
    page = Driver(KNOBS, "cpu")
    page.pick("loop:k")
    assert page.apply("unroll") is None and page.pane("knobs")["edited"]
    turn(page, "tile", 4)
    assert not page.pane("knobs")["edited"]

    page.history.jump(3)

    assert shown(page) == {"tile": 8, "size": 32} and "unrolled" in page.rows["loop:k"]


@pytest.mark.parametrize(("tile", "reason"), [(0, "positive integers"), (7, "The template raised KeyError('seven')")])
def test_a_refused_configuration_says_why_and_changes_nothing(tile, reason):
    page = Driver(KNOBS, "cpu")

    turn(page, "tile", tile)

    assert reason in page.pane("knobs")["refusal"] and str(page.schedule) == str(KNOBS())
    turn(page, "tile", 4)
    assert not page.pane("knobs")["refusal"]


def test_a_configuration_of_another_program_is_checked_against_that_one_and_is_kept(tmp_path):
    path = tmp_path / "h.json"
    page = Driver(KNOBS, "cpu", path)

    turn(page, "size", 16)
    page.schedule.unroll("k")
    page.send("check")

    assert page.results()["check"]["ok"] and page.schedule.original.inputs[0].shape == (16, 16)
    reopened = Driver(KNOBS, "cpu", path)
    assert titles(reopened) == ["start", "tile=8, size=32", "start", "tile=8, size=16", "unroll"]
    assert shown(reopened) == {"tile": 8, "size": 16} and str(reopened.schedule) == str(page.schedule)
    reopened.history.jump(2)
    assert reopened.schedule.original.inputs[0].shape == (32, 32)


def test_undo_after_turning_a_knob_goes_back_to_the_last_configuration():
    def template(size, tile):
        schedule = wb.Schedule(wb.ops.matmul(size, size, size))
        schedule.split("k", [None, tile])
        return schedule

    page = Driver(wb.Knobs(template, {"size": [16, 32], "tile": [4, 8]}))
    page.schedule.unroll("k1")
    visited = [page.history.current]
    for name, position in [("size", 1), ("tile", 1), ("tile", 0)]:
        page.send("knob", name=name, position=position)
        visited.append(page.history.current)

    for step in reversed(visited[:-1]):
        page.send("undo")
        assert page.history.current is step
    assert [knob["chosen"] for knob in page.pane("knobs")["knobs"]] == [0, 0]
    for step in visited[1:]:
        assert page.pane("toolbar")["can_redo"]
        page.send("redo")
        assert page.history.current is step
    assert not page.pane("toolbar")["can_redo"]
