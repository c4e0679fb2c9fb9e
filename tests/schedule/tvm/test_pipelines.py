"""TVM's pipeline annotations make a pipeline or are refused. In a stored file they stay the notes that they were."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.schedule.autosave.file import HistoryFile

FIXTURES = Path(__file__).parents[1] / "fixtures"
GPU = "cuda -arch=sm_80"
STAGE, ORDER, ASYNC = (f"software_pipeline_{word}" for word in ("stage", "order", "async_stages"))


def staged():
    sch = wb.Schedule(wb.ops.matmul(8, 8, 32))
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    k_tiles, _ = sch.split("k", [None, 4])
    for operand in (0, 1):
        sch.compute_at(sch.cache_read("C", operand, "shared"), k_tiles)
    return sch


def test_the_annotations_give_the_kernel_that_pipeline_gives():
    sch, by_hand = staged(), staged()
    for key, numbers in ((ORDER, [0, 1, 2]), (STAGE, [0, 0, 2]), (ASYNC, [0])):
        sch.annotate("k0", key, numbers)
    by_hand.pipeline("k0", 3)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in ((8, 32), (32, 8)))

    assert wb.build(sch, GPU).source == wb.build(by_hand, GPU).source != wb.build(staged(), GPU).source
    np.testing.assert_array_equal(wb.build(sch, GPU)(a, b), a @ b)


def test_they_go_to_tvm_and_come_back_and_can_be_removed():
    sch = staged()
    sch.annotate("k0", STAGE, [0, 0, 3])
    text, again = sch.trace.as_python(dialect="tvm"), wb.Schedule(sch.original)
    wb.Trace.from_python(text).apply(again)

    assert f'ann_key="{STAGE}", ann_val=[0, 0, 3]' in text and str(again) == str(sch)
    again.unannotate("k0", STAGE)
    assert str(again) == str(staged())


@pytest.mark.parametrize(
    ("place", "key", "numbers", "cause"),
    [
        ("k0", STAGE, [0, 0, 0, 0, 1], "k0 holds 3: A_shared, B_shared, C"),
        ("k0", STAGE, [0, 1, 2], r"as in \[0, 0, 2\]"),
        ("k1", STAGE, [1], "it has none"),
        ("k0", STAGE, 2, "list of integers"),
        ("k0", ORDER, [0, 2, 1], "in their order"),
        ("k0", ASYNC, [0], f"{STAGE} first"),
        ("k0", "software_pipeline_stages", [0, 0, 1], "Did you mean"),
        ("C", STAGE, [0, 0, 1], "belongs on a loop"),
    ],
)
def test_what_no_pipeline_here_does_is_refused(place, key, numbers, cause):
    sch = staged()
    with pytest.raises(wb.ScheduleError, match=cause):
        wb.Trace.from_python(f"sch.annotate({place!r}, {key!r}, {numbers})").apply(sch)
    assert str(sch.trace) == str(staged().trace)


def test_stored_annotations_open_as_the_notes_that_they_were(tmp_path):
    path = shutil.copy(FIXTURES / "history_v1_pipeline_notes.json", tmp_path)
    history = HistoryFile(path, wb.Schedule(staged().original)).history

    for sch in (wb.load(FIXTURES / "schedule_v1_pipeline_notes.json"), history.schedule):
        k_tiles = sch.program.loop(sch.step.loop_named("k0"))
        assert (k_tiles.stages, k_tiles.annotations.keys()) == (1, {STAGE, ORDER})
        assert wb.build(sch, GPU).source == wb.build(staged(), GPU).source
        sch.trace.apply(again := wb.Schedule(sch.original))
        assert str(again) == str(sch)
        again.unannotate("k0", ORDER)
        assert ORDER not in str(again)
