"""`wb.argmax` and `wb.argmin` give NumPy's results, whatever the schedule."""

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS
from support.ptx import require_nvrtc, run_ptx
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES, numpy_dtype
from workbench.schedule.formats.program_python import program_python


def positions(rows, columns, dtype="float32"):
    x, k = wb.placeholder((rows, columns), dtype, name="X"), wb.reduce_axis(columns, name="k")
    top = wb.compute(rows, lambda i: wb.argmax(x[i, k], axis=k), name="top")
    return wb.program([x], [top, wb.compute(rows, lambda i: wb.argmin(x[i, k], axis=k), name="bottom")])


def hard_rows(dtype, columns):
    """Each row draws from a few values, so that there are ties, and neighbours that a float32 cannot tell apart."""
    own = numpy_dtype(dtype)
    if dtype in FLOATS:
        tiny = np.nextafter(own.type(0), own.type(1))
        pools = [
            [0.0, -0.0],
            [-0.0, 0.0, -1],
            [1, np.nan, -np.nan, np.inf, -np.inf],
            [-np.inf],
            [np.inf],
            [tiny, -tiny, 0],
        ]
        pools += [[sign * own.type(1), np.nextafter(sign * own.type(1), own.type(0))] for sign in (1, -1)]
    else:
        low, high = np.iinfo(own).min, np.iinfo(own).max
        pools = [
            [low],
            [high],
            [low, high, 0],
            [low, low + 1],
            [high, high - 1],
            [0, 1],
            [high // 2, high // 2 + 1],
            [3],
        ]
    rng = np.random.default_rng(0)
    return np.stack([rng.permuted(np.resize(np.array(pool, own), columns)) for pool in pools * 2])


def assert_like_numpy(run, values):
    compared = values.astype("float32") if values.dtype.name == "bfloat16" else values
    for got, want in zip(run(values), (compared.argmax(axis=1), compared.argmin(axis=1)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", TENSOR_DTYPES)
def test_ties_nans_zeros_and_ends_of_every_type(dtype):
    values = hard_rows(dtype, 150)
    program = positions(*values.shape, dtype)
    assert_like_numpy(lambda x: wb.evaluate(program, x), values)
    for target in TARGETS if dtype in ("float32", "float64", "float16", "uint32") else ["cpu"]:
        assert_like_numpy(wb.build(wb.autoschedule(program, target), target), values)


def test_as_ptx():
    require_nvrtc()
    values = hard_rows("float32", 70)
    kernel = wb.build(wb.autoschedule(positions(*values.shape), "cuda -arch=sm_80"), "cuda -arch=sm_80")
    assert_like_numpy(lambda x: run_ptx(kernel.module, x), values)


def test_the_order_of_the_reduction_does_not_matter():
    values = hard_rows("float32", 50)
    sch = wb.Schedule(positions(*values.shape))
    outer, inner = sch.split(sch.get_loops("top_key")[1], [None, 8])
    sch.reorder(inner, outer)
    sch.rfactor(outer)
    sch.rfactor(sch.split(sch.get_loops("bottom_key")[1], [None, 3])[1])
    assert_like_numpy(wb.build(sch, "cpu"), values)


def test_expressions_conditions_and_several_axes():
    x, k, m = wb.placeholder((4, 5, 6), name="X"), wb.reduce_axis(5), wb.reduce_axis(6)
    nearest = wb.compute(4, lambda i: wb.argmin(abs(x[i, k, m] - 1), axis=[k, m]))
    first_positive = wb.compute((4, 5), lambda i, j: wb.argmax(x[i, j, m] > 0, axis=m))
    picked = wb.compute((4, 5), lambda i, j: x[i, j, first_positive[i, j]])
    middle = wb.compute((), lambda: wb.argmin(abs(m - 3), m))
    program = wb.program([x], [nearest, picked, middle])
    values = np.random.default_rng(0).standard_normal(x.shape).astype("float32")
    kernel = wb.build(wb.autoschedule(program, "cpu"), "cpu")
    got = kernel(values)
    np.testing.assert_array_equal(got[0], abs(values - 1).reshape(4, -1).argmin(axis=1))
    np.testing.assert_array_equal(got[1], np.take_along_axis(values, (values > 0).argmax(axis=2)[..., None], 2)[..., 0])
    assert got[2] == 3
    assert kernel.check().ok


def test_a_long_row_takes_many_thread_blocks_and_many_rows_take_one_launch():
    x, k = wb.placeholder((128_256,), name="X"), wb.reduce_axis(128_256)
    kernel = wb.build(wb.autoschedule(wb.program([x], [wb.compute((), lambda: wb.argmax(x[k], k))]), "cuda"), "cuda")
    assert kernel.module.launches[0].grid[0] >= 16
    values = np.zeros(x.shape, "float32")
    values[[70_000, 70_001, 128_255]] = 1
    assert kernel(values) == 70_000

    y, m = wb.placeholder((512, 4096), name="Y"), wb.reduce_axis(4096)
    rows = wb.program([y], [wb.compute(512, lambda i: wb.argmax(y[i, m], m))])
    kernel = wb.build(wb.autoschedule(rows, "cuda"), "cuda")
    assert len(kernel.module.launches) == 1 and "float4" in kernel.source
    assert "sort_key_float(" not in wb.build(wb.autoschedule(rows, "cpu"), "cpu").source  # only its vector form


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint32", "int64"])
def test_files_and_scripts(dtype, tmp_path):
    sch = wb.autoschedule(positions(3, 40, dtype), "cpu")
    sch.save(tmp_path / "argmax.json")
    assert str(wb.load(tmp_path / "argmax.json")) == str(sch)
    assert "wb.argm" in "".join(program_python(sch.original))


def test_misuse():
    x, k, huge = wb.placeholder((4,)), wb.reduce_axis(4), wb.reduce_axis(2**32 + 1)
    with pytest.raises(wb.WorkbenchError, match="whole body"):
        wb.compute((), lambda: wb.argmax(x[k], k) + 1)
    with pytest.raises(wb.WorkbenchError, match="needs axis="):
        wb.argmin(x[k], axis=0)
    with pytest.raises(wb.WorkbenchError, match=r"2\*\*32 values"):
        wb.argmax(x[huge % 4], huge)
