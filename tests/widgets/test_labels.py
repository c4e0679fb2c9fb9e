import json

import pytest

import workbench as wb
from widgets.driver import Driver
from workbench_widgets.common.labels import block_label, loop_labels, relabelled


@pytest.fixture(scope="module")
def convolution():
    return wb.autoschedule(wb.ops.conv2d(1, 28, 28, 32, 32), "cuda")


def fused(*factors):
    schedule = wb.Schedule(wb.ops.matmul(64, 64, 64))
    i0, i1 = schedule.split("i", [None, 8])
    loop = schedule.fuse(i0, i1, "j")
    if factors:
        schedule.split(loop, factors)
    return schedule


def test_a_long_name_becomes_the_loops_that_it_is_made_of():
    schedule = fused()

    assert loop_labels(schedule.program, schedule.original) == {"i0_i1_j": "i·j", "k": "k"}


def test_loops_that_are_made_of_the_same_are_numbered():
    schedule = fused(None, 4, 2)

    assert list(loop_labels(schedule.program, schedule.original).values()) == ["i·j₀", "i·j₁", "i·j₂", "k"]


def test_a_users_own_long_name_stays():
    A = wb.placeholder((8, 8), "float32", name="A")
    program = wb.program([A], [wb.compute((8, 8), lambda row, row_of_the_image: A[row, row_of_the_image], name="B")])

    assert list(loop_labels(program, program).values()) == ["row", "row_of_the_image"]


def test_a_scheduled_convolutions_labels_are_distinct_and_have_no_long_runs_of_names(convolution):
    labels = loop_labels(convolution.program, convolution.original)

    assert max(name.count("_") for name in labels) >= 3
    assert max(label.count("_") for label in labels.values()) <= 2
    assert len(set(labels.values())) == len(labels)


def test_a_copys_name_is_its_tensor_and_its_stages():
    original = wb.ops.conv2d_winograd(1, 8, 8, 16, 16)

    assert block_label("kernel_pack_matrix_shared", original) == ("kernel_pack", "matrix shared")
    assert block_label("data_pack_local", original) == ("data_pack_local", "")


def test_a_sentence_gets_labels_but_not_the_code_that_it_quotes():
    schedule = fused()

    text = relabelled("i0_i1_j is too long: try `split(i0_i1_j)`.", schedule.step)

    assert text == "i·j is too long: try `split(i0_i1_j)`."


def test_every_pane_calls_a_loop_what_the_graph_does():
    def words(*parts):
        return json.dumps(parts, ensure_ascii=False).replace("loop:i0_i1_j", "")

    page = Driver(fused(), "cpu")
    page.schedule.parallel("i0_i1_j")
    page.pick("block:C")
    page.send("pictures", open=True)
    page.send("picture", kind="dependences")
    dependences = page.settled("pictures")["picture"]
    page.send("picture", kind="iterations")
    shown = [page.pane("editor"), page.settled("pictures")["picture"]["data"]["caption"], dependences]
    page.send("undo")
    shown.append(page.settled("advice")["suggestions"])
    page.pick("loop:i0_i1_j")
    shown.append(page.settled("verdicts"))
    page.bench.target = "cuda"
    shown += [page.tab("CUDA")["message"], page.settled("estimate")]

    for view in shown:
        assert "i·j" in words(view) and "i0_i1_j" not in words(view)
