import pytest

import workbench as wb
from widgets.driver import Driver, plain


def tree(page):
    return [(row["title"], row["lane"], row["above"]) for row in page.pane("tree")["rows"]]


def fields(page):
    return {field["name"]: field for field in page.pane("node")["form"]["fields"]}


@pytest.fixture
def page():
    page = Driver()
    page.schedule.split("i", [None, 2, 4])
    page.schedule.bind("i0", "blockIdx.x")
    page.schedule.bind("i2", "threadIdx.x")
    return page


def test_an_older_branch_moves_out_a_lane_and_can_be_gone_back_to(page):
    page.send("jump", step=1)
    page.schedule.unroll("k")
    assert tree(page) == [("start", 0, None), ("split", 0, 0), ("bind", 1, 1), ("bind", 1, 2), ("unroll", 0, 1)]

    page.send("jump", step=3)
    assert page.rows["loop:i2"] == "i2 4 threadIdx.x"


def test_steps_taken_as_one_are_one_row_until_opened_or_entered():
    page = Driver()
    wb.Trace.from_python('sch.unroll("k")\nsch.parallel("i")').apply(page.schedule)
    opened = [("start", 0, None), ("unroll, parallel", 0, None), ("unroll", 0, 0), ("parallel", 0, 2)]
    assert tree(page) == [("start", 0, None), ("unroll, parallel", 0, 0)]

    page.send("open", step=2, open=True)
    assert tree(page) == opened
    page.send("open", step=2, open=False)
    page.send("jump", step=1)
    assert tree(page) == opened


def test_changing_a_factor_replays_the_later_steps(page):
    page.send("jump", step=1)
    assert fields(page)["factors"]["value"] == "*, 2, 4" and ("*, 2, 8", "8") in fields(page)["factors"]["chips"]

    page.act("revise", values={"factors": "*, 2, 8"})

    assert page.rows["loop:i2"] == "i2 8 threadIdx.x" and len(page.history) == 7


def test_a_step_that_cannot_replay_is_named_and_those_before_it_are_offered(page):
    page.send("jump", step=1)
    page.act("revise", values={"factors": "*, 8"})
    refusal = page.settled("verdicts")["refusal"]
    assert "bind on i2 (thread axis threadIdx.x)" in refusal["reason"] and len(page.history) == 4

    page.act("fix", title=refusal["fixes"][0])

    assert page.loops == ["i0", "i1", "j", "k"] and page.rows["loop:i0"] == "i0 8 blockIdx.x"


def test_a_sampled_decision_is_chosen_among_its_candidates():
    page = Driver()
    page.schedule.split("i", [None, page.schedule.sample_categorical([2, 4, 8], decision=0)])
    assert "factors" not in fields(page)
    page.send("undo")
    assert fields(page)["decision"]["options"] == [("0", "2"), ("1", "4"), ("2", "8")]

    page.act("revise", values={"decision": "2"})

    assert page.rows["loop:i1"] == "i1 8"


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_every_step_of_a_real_schedule_replays_and_has_a_form_that_holds_its_arguments(target):
    page = Driver(wb.autoschedule(wb.ops.matmul(256, 256, 256), target), target)
    steps, end = len(page.history), str(page.schedule)

    for number in range(1, steps):
        page.send("jump", step=number)
        if page.pane("node")["form"]:
            page.act("revise", values={name: field["value"] for name, field in fields(page).items()})
    assert len(page.history) == steps and page.pane("verdicts")["refusal"] is None

    page.history.revise(1)
    assert str(page.schedule) == end and len(page.history) == 2 * steps - 1


def test_a_diff_sets_the_base_beside_whatever_is_current(page):
    page.send("rename", step=2, name="blocks only")
    page.send("compare", step=2)
    diff = page.settled("diff")

    assert diff["titles"] == ["Step 2: blocks only", "Step 3: bind i2 threadIdx.x"]
    assert ["blocks × threads", "8×1", "8×4"] in diff["figures"]
    loops, cuda, _ = ([row[1:] for row in tab["rows"] if row[0] == "changed"] for tab in diff["tabs"])
    assert [plain(line).strip() for line in loops[0]] == ["for i2 in range(4):", 'for i2 in bound(4, "threadIdx.x"):']
    assert any("threadIdx.x" in plain(new or "") for _, new in cuda)

    page.send("compare", step=None)
    assert page.pane("diff") == {}
