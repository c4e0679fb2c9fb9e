import pytest

import workbench as wb
from widgets.driver import Driver
from workbench_widgets import Workbench


def browsing(program=None, target="cpu", **options):
    page = Driver(program, target, **options)
    page.send("want", tab="sketches")
    page.settled("sketches")
    return page


def test_the_space_is_made_only_when_its_tab_asks():
    page = Driver(target="cpu")
    assert "count" not in page.settled("sketches")

    page.send("want", tab="sketches")

    assert page.settled("sketches")["count"] == len(wb.design_space(page.schedule.original, "cpu")) > 1


def test_each_sketch_is_previewed_in_turn_and_says_what_sets_it_apart():
    page, summaries = browsing(), set()

    for position, sketch in enumerate(wb.design_space(page.schedule.original, "cpu")):
        page.send("sketch", position=position)
        assert page.code("Python").partition("sch = wb.Schedule(program)\n")[2] == sketch.trace.as_python()
        summaries.add(page.pane("sketches")["summary"])

    assert len(summaries) == 3 and "It tiles `C` as SSRSRS." in summaries
    assert [name for name, _ in page.pane("sketches")["choices"]] == ["i", "j", "k", "unroll explicit"]
    assert len(page.history) == 1


def test_a_sketch_opens_as_a_branch_whose_draws_can_be_changed(tmp_path):
    page = browsing(path=tmp_path / "h.json")
    page.schedule.unroll("k")
    page.send("sketch", position=1)
    previewed = page.code("Loops")

    for _ in range(2):
        page.act("open_sketch")

    assert str(page.schedule) == previewed
    assert [row["title"] for row in page.pane("tree")["rows"]] == ["start", "unroll", "Sketch 2"]
    page.history.revise(3, decision=[2, 2, 4, 4])
    assert [loop.extent for loop in page.schedule.get_loops("C") if loop.name[0] == "i"] == [2, 2, 4, 4]
    assert str(Driver(path=tmp_path / "h.json").schedule) == str(page.schedule)


def test_a_sampled_candidate_is_previewed_and_runs_once_opened():
    page, drawn = browsing(), set()
    for _ in range(2):
        page.send("sample")
        assert page.settled("sketches")["candidate"]
        drawn.add(page.code("Python"))

    page.send("accept", title="Sketch 1, candidate 2", step=0)

    assert len(drawn) == 2 and "enter_postproc" in page.schedule.trace.as_python()
    assert wb.build(page.schedule, "cpu").check().ok


def test_a_space_of_the_users_own_is_browsed_as_given():
    def halved(sch):
        sch.split("i", sch.sample_perfect_tile("i", 2))

    page = Driver(wb.design_space(wb.ops.matmul(64, 64, 64), "cpu", generator=halved), "cpu")

    assert page.pane("sketches")["given"] and page.pane("sketches")["count"] == 1
    page.act("open_sketch")
    assert page.loops == ["i0", "i1", "j", "k"]
    with pytest.raises(wb.WorkbenchError, match="list of one or more schedules"):
        Workbench([])
