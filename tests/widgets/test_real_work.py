"""Real jobs, each done as its user would do it: by clicks and suggestions."""

import re
from math import prod

import numpy as np
import pytest

import workbench as wb
from support.ptx import require_nvrtc
from widgets.driver import Driver
from workbench.teach import Exercise, goals

RANDOM = np.random.default_rng(0)


def suggested(page):
    return [
        each["title"] for each in page.ready("advice", lambda advice: advice["suggestions"] is not None)["suggestions"]
    ]


def accept(page, words):
    title = next(title for title in suggested(page) if words in title)
    page.send("accept", title=title, step=page.pane("advice")["step"])


def attention_scores(heads, length, depth):
    Q, K = (wb.placeholder((heads, length, depth), name=name) for name in "QK")
    d, m, t = wb.reduce_axis(depth, name="d"), wb.reduce_axis(length, name="m"), wb.reduce_axis(length, name="t")
    shape = heads, length, length
    dot = wb.compute(shape, lambda h, i, j: wb.sum(Q[h, i, d] * K[h, j, d], axis=d), name="dot")
    scaled = wb.compute(shape, lambda h, i, j: dot[h, i, j] * depth**-0.5, name="scaled")
    top = wb.compute(shape[:2], lambda h, i: wb.max(scaled[h, i, m], axis=m), name="top")
    e = wb.compute(shape, lambda h, i, j: wb.exp(scaled[h, i, j] - top[h, i]), name="e")
    total = wb.compute(shape[:2], lambda h, i: wb.sum(e[h, i, t], axis=t), name="total")
    return wb.program([Q, K], [wb.compute(shape, lambda h, i, j: e[h, i, j] / total[h, i], name="P")])


def test_an_engineer_fuses_attention_scores_into_one_launch():
    page = Driver(attention_scores(2, 128, 32))
    accept(page, "Inline scaled")
    accept(page, "Give each row")
    page.pick("block:dot")
    assert page.apply("compute_at") is None
    accept(page, "Stage Q and K")

    kernel = wb.build(page.schedule)
    q, k = RANDOM.standard_normal((2, 2, 128, 32), dtype="float32")
    weights = np.exp(q.astype(float) @ k.transpose(0, 2, 1) / np.sqrt(32))
    np.testing.assert_allclose(kernel(q, k), weights / weights.sum(-1, keepdims=True), rtol=1e-4)
    (launch,) = kernel.report().launches
    # Each thread block reads its head's K once for several rows, and no scores pass through global memory.
    blocks_per_head = prod(launch.grid) // 2
    assert blocks_per_head <= 128 // 2
    assert launch.requested_bytes == q.nbytes + blocks_per_head * k.nbytes + 4 * weights.size
    # Threads share a row, and the graph shows what each holds of it.
    held = int(re.search(r"float e\[(\d+)\];", kernel.source)[1])
    assert held <= 128 // 8
    assert f"local {4 * held} B" in page.pane("graph")["svg"] and "local 512 B" not in page.pane("graph")["svg"]


def heat(U: wb.float32[9, 34]):
    for t in range(1, 9):
        for x in range(1, 33):
            U[t, x] = (U[t - 1, x - 1] + U[t - 1, x] + U[t - 1, x + 1]) / 3


def test_a_teacher_sets_a_time_stencil_and_a_student_solves_it_at_the_second_try():
    exercise = Exercise("Heat", wb.loops(heat), goals.steps_at_most(8), hints=["Which loop do the arrows cross?"])
    page = Driver(exercise.start(), "cpu")
    assert not exercise.check(page.schedule) and "arrows" in str(exercise.hint())

    page.pick("loop:t")
    assert page.apply("parallel")
    assert "red dependence: U(t=1" in str(page.settled("pictures")["picture"]["data"])
    page.pick("loop:x")
    assert page.apply("parallel") is None and exercise.check(page.schedule)

    cells = RANDOM.random((9, 34), dtype="float32")
    result = wb.build(page.schedule, "cpu")(cells)
    heat(cells)
    np.testing.assert_allclose(result, cells, rtol=1e-6)


def test_a_researcher_schedules_winograd_with_large_tiles_and_an_epilogue_on_an_image_with_tails():
    x, w = wb.placeholder((1, 30, 45, 4), name="x"), wb.placeholder((3, 3, 4, 8), name="w", constant=True)
    bias = wb.placeholder(8, name="bias")
    conv = wb.include(wb.ops.conv2d_winograd(1, 30, 45, 4, 8, tile=6), x, w)
    relu = wb.compute(conv.shape, lambda n, h, v, c: wb.maximum(conv[n, h, v, c] + bias[c], 0), name="relu")
    page = Driver(wb.program([x, w, bias], [relu]))
    accept(page, "Transform the tiles of inverse")

    kernel = wb.build(wb.autoschedule(page.schedule, "cuda"))
    image, weights, offsets = (RANDOM.standard_normal(each.shape, dtype="float32") for each in (x, w, bias))
    padded = np.pad(image.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    direct = sum(padded[:, r : r + 30, s : s + 45] @ weights[r, s] for r in range(3) for s in range(3))
    np.testing.assert_allclose(kernel(image, weights, offsets), np.maximum(direct + offsets, 0), atol=2e-3)
    assert len(kernel.module.launches) == 4


@pytest.mark.parametrize(
    "program",
    [wb.ops.matmul(1024, 1024, 1024), wb.ops.conv2d_winograd(1, 56, 56, 64, 64, constant_weights=True)],
    ids=["matmul", "Winograd"],
)
def test_the_accepted_suggestions_give_cuda_that_is_right_as_ptx(program):
    require_nvrtc()
    page = Driver(program)
    while page.settled("advice")["suggestions"]:
        accept(page, "")
    kernel = wb.build(page.schedule, page.bench.target)
    check = kernel.check(ptx=True)

    assert "copy_async<16>" in kernel.source or not kernel.target.gpu.has_async_copy
    assert check.ok and check.accurate and check.where.startswith("PTX interpreter")
