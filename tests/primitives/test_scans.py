"""`wb.cumsum`, and `split_scan`, which lets threads share one."""

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS, assert_keeps_meaning, assert_kernel_is_right, refusal, whole_numbers
from support.random_loops import define
from workbench.schedule.formats.program_python import program_python


def running(shape, axis=-1, dtype="float32"):
    x = wb.placeholder(shape, dtype, name="X")
    return wb.program([x], [wb.cumsum(x, axis, name="Y")])


@pytest.mark.parametrize(("axis", "dtype"), [(0, "float32"), (-1, "float16"), (1, "int8"), (None, "int64")])
def test_it_adds_in_numpys_order(axis, dtype):
    values = (np.random.default_rng(0).standard_normal((3, 4, 5)) * 50).astype(dtype)
    program = running(values.shape, axis, dtype)
    expected = np.cumsum(values, axis, dtype="int32" if dtype == "int8" else dtype)
    np.testing.assert_array_equal(wb.evaluate(program, values), expected, strict=True)
    np.testing.assert_array_equal(wb.build(program, "cpu")(values), expected, strict=True)


def test_of_an_expression_between_other_stages(tmp_path):
    x = wb.placeholder((3, 200), name="X")
    p = wb.include(wb.ops.softmax(3, 200), x)
    so_far = wb.compute(x.shape, lambda i, j: wb.cumsum(p[i, j] * 2, axis=j), name="so_far")
    program = wb.program([x], [wb.compute(x.shape, lambda i, j: wb.minimum(so_far[i, j], 1.5), name="Y")])
    values = whole_numbers(x.shape)
    expected = np.minimum(np.cumsum(2 * np.exp(values) / np.exp(values).sum(axis=1, keepdims=True), axis=1), 1.5)
    for target in TARGETS:
        sch = wb.autoschedule(wb.program([x], [wb.include(program, x)]), target)
        sch.save(tmp_path / "scan.json")
        np.testing.assert_allclose(wb.build(wb.load(tmp_path / "scan.json"), target)(values), expected, rtol=1e-5)
    assert "wb.cumsum(" in "".join(program_python(program))


@pytest.mark.parametrize(("shape", "axis", "loop"), [((50,), 0, "i"), ((3, 48), 1, "j"), ((2, 21, 3), 1, "j")])
def test_parts_can_be_split_again_and_run_in_any_order(shape, axis, loop):
    sch = wb.Schedule(running(shape, axis))
    if axis:
        sch.split("i", [None, 2])
    parts, within = sch.split_scan(loop, 8)
    sch.split_scan(within, 3)
    sch.split_scan(f"{parts.name}_carry", 2)
    sch.reverse(parts)
    assert_keeps_meaning(sch)
    assert_kernel_is_right(sch, "cpu")


def loops(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return wb.Schedule(wb.loops(define(f"def f(A: wb.int32[12, 12], B: wb.int32[12]):\n{body}")))


@pytest.mark.parametrize(
    "lines",
    [
        ["for j in range(1, 12): B[j] += B[j - 1]"],
        ["for j in range(10, -1, -1): B[j] = max(A[0, j], B[j + 1])"],
        ["for i in range(12):", "    for j in range(1, i): A[i, j] = A[i, j - 1] + B[j] * i"],
        ["for j in range(2, 12, 2):", "    for k in range(12): A[j, k] = min(A[j - 2, k], B[k] + j)"],
    ],
)
def test_plain_loops(lines):
    sch = loops(*lines)
    parts, _ = sch.split_scan("j", 3)
    sch.parallel(parts)
    assert_kernel_is_right(sch, "cpu")


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["for j in range(2, 12): B[j] = B[j - 1] + B[j - 2]"], "holds none"),
        (["for j in range(1, 12): B[j] = 2 * B[j - 1] + 1"], "holds none"),
        (["for j in range(1, 12):", "    B[j] += B[j - 1]", "    A[0, j] = B[j]"], "other blocks too"),
        (["for j in range(1, 12):", "    if j != 5: B[j] += B[j - 1]"], "may skip an iteration"),
        (["for j in range(1, 12):", "    for k in range(2): B[j] += B[j - 1]"], "writes an element twice"),
        (["for j in range(1, 6):", "    for k in range(2): B[j + 5 * k] += B[j + 5 * k - 1]"], "starts from another"),
        (["for j in range(12):", "    for k in range(1, 12): A[j, k] += A[j, k - 1]"], "not the whole axis k"),
        (["for j in range(1, 3): B[j] += B[j - 1]"], "from 1 to that"),
    ],
)
def test_refusals(lines, reason):
    assert reason in str(refusal(loops(*lines), "split_scan", "j", 3))


@pytest.mark.parametrize(
    ("shape", "axis", "launches"), [((5, 1024), 1, 1), ((2, 301), 1, 1), ((20_004,), 0, 3), ((600, 3), 0, 3)]
)
def test_autoschedule_shares_it_among_threads(shape, axis, launches):
    kernel = assert_kernel_is_right(wb.autoschedule(running(shape, axis), "cuda"), "cuda")
    assert len(kernel.module.launches) == launches
    assert np.prod(kernel.module.launches[-1].block) >= 32


def test_autoschedule_gives_each_core_a_part():
    sch = wb.autoschedule(running((70_001,), dtype="int32"), "cpu -cores=4")
    values = whole_numbers((70_001,), "int32")
    np.testing.assert_array_equal(wb.build(sch, "cpu")(values), np.cumsum(values))
    assert sch.get_loops("Y")[0].kind == "parallel"


def test_misuse():
    x, k = wb.placeholder((4,)), wb.reduce_axis(4)
    for body, reason in [
        (lambda i: wb.cumsum(x[k], axis=k), "stage's own indices"),
        (lambda i: wb.cumsum(x[i], axis=0), "stage's own indices"),
        (lambda i: wb.cumsum(x[i], axis=i) * 2, "whole body"),
        (lambda i: wb.cumsum(x, axis=1), "has no axis 1"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=reason):
            wb.compute(4, body)
