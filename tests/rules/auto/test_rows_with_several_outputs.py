"""Row-wise programs that return more than their last stage."""

import numpy as np
import pytest

import workbench as wb


def wide(value):
    return value.astype("float32")


def rms_norm(shape, sums_in_float32=False):
    *rows, width = shape
    x, r = (wb.placeholder(shape, "float16", name=name) for name in "xr")
    w, k = wb.placeholder((width,), "float16", name="w"), wb.reduce_axis(width, "k")
    if sums_in_float32:
        h = wb.compute(shape, lambda *at: wide(x[at]) + wide(r[at]), name="h")
        residual = wb.compute(shape, lambda *at: h[at].astype("float16"), name="residual")
    else:
        h = residual = wb.compute(shape, lambda *at: x[at] + r[at], name="h")
    s = wb.compute(tuple(rows), lambda *at: wb.sum(wide(h[(*at, k)]) * wide(h[(*at, k)]), k), name="s")

    def normed(*at):
        return (wide(h[at]) * wb.rsqrt(s[at[:-1]] / width + 1e-6)).astype("float16") * w[at[-1]]

    return wb.program([x, r, w], [wb.compute(shape, normed, name="y"), residual])


def layer_norm_with_statistics(shape):
    rows, width = shape
    x, j, k = wb.placeholder(shape, name="x"), wb.reduce_axis(width, "j"), wb.reduce_axis(width, "k")
    total = wb.compute((rows,), lambda i: wb.sum(x[i, j], j), name="total")
    mean = wb.compute((rows,), lambda i: total[i] / width, name="mean")
    squares = wb.compute((rows,), lambda i: wb.sum((x[i, k] - mean[i]) * (x[i, k] - mean[i]), k), name="squares")
    rstd = wb.compute((rows,), lambda i: wb.rsqrt(squares[i] / width + 1e-5), name="rstd")
    return wb.program([x], [wb.compute(shape, lambda i, c: (x[i, c] - mean[i]) * rstd[i], name="y"), mean, rstd])


def extremes(shape):
    rows, width = shape
    x, k = wb.placeholder(shape, name="x"), wb.reduce_axis(width, "k")
    low = wb.compute((rows,), lambda i: wb.min(x[i, k], k), name="low")
    return wb.program([x], [low, wb.compute((rows,), lambda i: wb.max(x[i, k], k), name="high")])


PROGRAMS = {
    "a residual": lambda: rms_norm((6, 256)),
    "ragged, in a batch": lambda: rms_norm((2, 3, 301)),
    "one row": lambda: rms_norm((1, 256)),
    "a residual that is rounded apart": lambda: rms_norm((5, 200), sums_in_float32=True),
    "statistics": lambda: layer_norm_with_statistics((7, 130)),
    "short rows": lambda: layer_norm_with_statistics((150, 6)),
    "two reductions": lambda: extremes((9, 70)),
}


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_they_take_one_nest(name, target):
    sch = wb.autoschedule(PROGRAMS[name](), target)
    assert len(sch.program.body) == 1
    assert wb.build(sch, target).check().ok


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "short rows"])
def test_a_gpu_reads_each_input_once_and_no_output(name):
    program = wb.autoschedule(PROGRAMS[name](), "cuda").program
    assert [len(program.readers(buffer)) for buffer in program.inputs] == [1] * len(program.inputs)
    assert not any(map(program.readers, program.outputs))


def test_an_output_that_is_read_across_rows_keeps_its_launch():
    x, k = wb.placeholder((32, 32), name="x"), wb.reduce_axis(32, "k")
    h = wb.compute((32, 32), lambda i, j: x[i, j] * 2, name="h")
    s = wb.compute((32,), lambda i: wb.sum(h[31 - i, k], k), name="s")
    sch = wb.autoschedule(wb.program([x], [h, s]), "cuda")
    assert len(sch.program.body) == 2
    values = np.arange(1024, dtype="float32").reshape(32, 32)
    np.testing.assert_array_equal(wb.build(sch, "cuda")(values)[1], 2 * values[::-1].sum(1))
