"""Reads at an index that comes from data: their values, and the error for a bad one, on every back end."""

import sys
from functools import cache

import numpy as np
import pytest

import workbench as wb
from runtime.fake_cupy import DeviceArray, FakeGpu
from support.checks import assert_nvrtc_is_silent, bound, refusal
from support.opencl import OPENCL, running_on
from support.ptx import require_nvrtc
from support.random_loops import define
from workbench.lower.verifier import verify_lowering
from workbench.runtime.checking.inputs import ordinary, random_inputs
from workbench.schedule.formats.program_python import program_python
from workbench.targets import devices

target = running_on("cpu", "c", "cuda", *OPENCL)
TABLE = np.arange(10 * 32, dtype="float32").reshape(10, 32)
IDS = np.array([3, 9, 0, 3, 7, 1])


def lookup(element, rows=10, ids_dtype="int64", dtype="float32"):
    table = wb.placeholder((rows, 32), dtype, name="table")
    ids = wb.placeholder((6,), ids_dtype, name="ids")
    return wb.program([table, ids], [wb.compute((6, 32), lambda i, j: element(table, ids, i, j), name="E")])


def plain(table, ids, i, j):
    return table[ids[i], j]


def scheduled(program, target):
    return wb.build(wb.autoschedule(program, target), target)


def with_bad(index):
    return np.where(np.arange(6) == 4, index, IDS)


def test_an_embedding_is_right_and_a_bad_index_is_an_error(target):
    kernel = scheduled(lookup(plain), target)
    for bad in (10, -1, 2**32 + 3, -(2**63)):
        with pytest.raises(wb.WorkbenchError, match=rf"index {bad} is out of range for table.*i=4.*`ids\[i\]`.*0 to 9"):
            kernel(TABLE, with_bad(bad))
    np.testing.assert_array_equal(kernel(TABLE, IDS), TABLE[IDS])


def test_an_index_that_a_select_excludes_is_no_error(target):
    kernel = scheduled(lookup(lambda t, ids, i, j: wb.if_then_else(ids[i] < 0, 0, t[ids[i], j])), target)
    padded = with_bad(-100)
    np.testing.assert_array_equal(kernel(TABLE, padded), np.where(padded[:, None] < 0, 0, TABLE[IDS]))
    with pytest.raises(wb.WorkbenchError, match="index 10 is out of range"):
        kernel(TABLE, with_bad(10))


def test_an_index_from_an_earlier_stage_is_checked(target):
    x, lut = wb.placeholder((6, 32), name="X"), wb.placeholder((8,), name="lut")
    k = wb.reduce_axis(32)
    peak = wb.compute((6,), lambda i: wb.max(x[i, k], k), name="peak")
    picked = wb.compute((6,), lambda i: lut[peak[i].astype("int32") // 32 + 1], name="picked")
    kernel = scheduled(wb.program([x, lut], [picked]), target)
    np.testing.assert_array_equal(kernel(TABLE[:6], TABLE[0, :8]), [1, 2, 3, 4, 5, 6])
    with pytest.raises(wb.WorkbenchError, match=r"index 8 is out of range for lut, whose shape is \(8,\)"):
        kernel(TABLE[2:8], TABLE[0, :8])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_only_row_is_checked_too(target):
    kernel = scheduled(lookup(plain, rows=1), target)
    with pytest.raises(wb.WorkbenchError, match="index 3 is out of range for table"):
        kernel(TABLE[:1], IDS)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_setup_launch_keeps_its_alarm(target):
    table, ids = wb.placeholder((10,), name="table", constant=True), wb.placeholder((6,), "int64", "ids", constant=True)
    x = wb.placeholder((6,), name="X")
    rows = wb.compute((6,), lambda i: table[ids[i]], name="rows")
    kernel = wb.build(bound(wb.program([table, ids, x], [wb.compute((6,), lambda i: rows[i] + x[i])])), target)
    zeros = np.zeros(6, "float32")
    np.testing.assert_array_equal(kernel.bind(table=TABLE[0, :10], ids=IDS)(zeros), IDS)
    with pytest.raises(wb.WorkbenchError, match="index 12 is out of range"):
        kernel.bind(table=TABLE[0, :10], ids=with_bad(12))(zeros)


def test_device_arrays_are_checked_unless_a_graph_is_being_captured(monkeypatch):
    def launch(table, ids, out, alarm):
        alarm.view("int32")[0] |= ids.view("int64").max() > 9
        return 1

    require_nvrtc()
    gpu = FakeGpu({"E": launch})
    gpu.cupy.zeros = gpu.cupy.empty
    monkeypatch.setitem(sys.modules, "cupy", gpu.cupy)
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("Fake H100", 90))
    kernel = wb.build(bound(lookup(plain)), "cuda -arch=sm_90")
    with pytest.raises(wb.WorkbenchError, match="index 10 is out of range for table"):
        kernel(DeviceArray(TABLE), DeviceArray(with_bad(10)))
    assert kernel(DeviceArray(TABLE), DeviceArray(IDS)).shape == (6, 32)
    gpu.begin()
    assert kernel(DeviceArray(TABLE), DeviceArray(with_bad(10))).shape == (6, 32)


@pytest.mark.parametrize(
    ("index", "dtype", "is_checked"),
    [
        (lambda q: q >> 4 & 15, "int32", False),
        (lambda q: q >> 4, "uint8", False),
        (lambda q: q % 16, "int64", False),
        (lambda q: np.clip(q, 0, 15), "int16", False),
        (lambda q: q >> 4, "int8", True),
        (lambda q: q & 31, "uint32", True),
        (lambda q: (q & 15) * 64 // 64, "int8", True),  # the product wraps
        (lambda q: wb.minimum(abs(q), 15), "int32", True),  # the least int32 has no absolute value
    ],
)
def test_only_an_index_that_can_be_bad_is_checked(index, dtype, is_checked):
    program = lookup(lambda t, ids, i, j: t[index(ids[i]), j], rows=16, ids_dtype=dtype)
    assert ("checked_index" in wb.build(program, "cpu").source) == is_checked


@pytest.mark.parametrize(
    ("index", "dtype"),
    [
        (lambda ids, i: ids[i], "int64"),
        (lambda ids, i: 2 * ids[i] + 1, "int16"),
        (lambda ids, i: ids[i] - ids[5 - i], "int32"),
        (lambda ids, i: ids[i] + i, "uint32"),
        (lambda ids, i: ids[ids[i]], "int32"),
        (lambda ids, i: (ids[i] * 4 + 5).astype("int32"), "float32"),
    ],
)
def test_check_draws_valid_indices(index, dtype):
    program = lookup(lambda t, ids, i, j: t[index(ids, i), j], ids_dtype=dtype)
    for seed in range(5):
        table, ids = random_inputs(program, {}, ordinary, np.random.default_rng(seed)).values()
        np.testing.assert_array_equal(wb.evaluate(program, table, ids), table[index(ids, np.arange(6))])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_embedding_is_copied_in_vectors(dtype):
    table, ids = wb.placeholder((100, 1024), dtype, name="table"), wb.placeholder((3, 87), "int64", name="ids")
    program = wb.program([table, ids], [wb.compute((3, 87, 1024), lambda b, t, j: table[ids[b, t], j], name="E")])
    assert "*)&table[" in scheduled(program, "cpu").source
    kernel = scheduled(program, "cuda -arch=sm_90")
    assert_nvrtc_is_silent(kernel)
    assert "ld.global.nc.v4" in str(kernel.ptx()) and "st.global.v4" in str(kernel.ptx())
    assert kernel.check(ptx=True).ok


def test_check_notices_a_kernel_that_reads_the_wrong_row():
    right, wrong = lookup(plain), wb.build(lookup(lambda t, ids, i, j: t[wb.minimum(ids[i], 8), j]), "cpu")
    wrong.reference = right
    assert not wrong.check().ok


@cache
def chase():
    source = """def f(next: wb.int32[5], at: wb.int32[7]):
    for step in range(1, 7):
        here = at[step - 1]
        at[step] = next[here]
"""
    return wb.loops(define(source))


def test_plain_loops_follow_what_they_wrote():
    start = np.zeros(7, "int32")
    for run in (wb.build(chase(), "cpu"), lambda *arrays: wb.evaluate(chase(), *arrays)):
        assert run(np.int32([2, 4, 1, 0, 3]), start).tolist() == [0, 2, 1, 4, 3, 0, 2]
        with pytest.raises(wb.WorkbenchError, match=r"index 5 is out of range for next.*step=4"):
            run(np.int32([2, 0, 4, 0, 5]), start)


def test_analysis_takes_the_whole_dimension_to_be_read():
    source = """def f(A: wb.float32[8], ids: wb.int32[8]):
    for i in range(8):
        A[i] = A[ids[i]] + 1
"""
    sch = wb.Schedule(wb.loops(define(source)))
    assert refusal(sch, "parallel", "i").conflict.element.buffer == "A"

    sch = wb.Schedule(lookup(plain))
    sch.compute_at(sch.cache_read("E", "table", "local"), "j")
    assert [loop.extent for loop in sch.get_loops("table_local")][2:] == [10]


def test_a_write_at_such_an_index_is_refused_by_name():
    source = "def f(H: wb.int32[4], ids: wb.int32[8]):\n    for i in range(8):\n        H[ids[i]] += 1\n"
    with pytest.raises(wb.WorkbenchError, match="scatter"):
        wb.loops(define(source))


def test_a_program_that_is_included_twice_keeps_its_indices_apart():
    x, ids = wb.placeholder((6,), name="X"), wb.placeholder((6,), "int64", name="ids")
    step = wb.program([x, ids], [wb.compute((6,), lambda i: x[(ids[i] + i) % 6] - x[i], name="S")])
    sch = wb.Schedule(wb.program([x, ids], [wb.include(step, wb.include(step, x, ids), ids)]))
    sch.compute_inline("S")
    values = TABLE[1, :6] ** 2
    np.testing.assert_array_equal(wb.build(sch, "cpu")(values, IDS), wb.evaluate(sch.original, values, IDS))


def test_it_is_printed_and_saved_as_it_was_written(tmp_path):
    program = lookup(lambda t, ids, i, j: t[ids[i] >> 4 & 7, ids[ids[i]]])
    assert "E[i, j] = table[ids[i] >> 4 & 7, ids[ids[i]]]" in str(program)
    assert "table[ids[i] >> 4 & 7, ids[ids[i]]]" in "\n".join(program_python(program))
    wb.Schedule(program).save(tmp_path / "lookup.json")
    assert str(wb.load(tmp_path / "lookup.json").program) == str(program)


@pytest.mark.parametrize(
    ("target", "dtype", "mark"), [("cpu", "float32", "vector_size"), ("cuda -arch=sm_80", "float16", "mma.sync")]
)
def test_a_matmul_of_gathered_rows_is_tiled_as_any_other(target, dtype, mark):
    table, ids = wb.placeholder((50, 64), dtype, name="table"), wb.placeholder((70,), "int32", name="ids")
    w, k = wb.placeholder((64, 128), dtype, name="W"), wb.reduce_axis(64)

    def element(i, j):
        return wb.sum(table[ids[i], k].astype("float32") * w[k, j].astype("float32"), k)

    sch = wb.autoschedule(wb.program([table, ids, w], [wb.compute((70, 128), element, name="C")]), target)
    assert "to_matmul" in [step.method for step in sch.trace]
    kernel = wb.build(sch, target)
    assert mark in kernel.source and kernel.check().ok


def test_a_padding_cannot_make_up_indices():
    sch = wb.Schedule(lookup(plain))
    assert "index from data" in refusal(sch, "pad_einsum", "E", [4, 1]).reason


@pytest.mark.parametrize("target", ["c", "hexagon"])
def test_a_freestanding_entry_point_returns_its_alarm(target):
    source = scheduled(lookup(plain), target).source
    assert "int workbench_run(" in source and "return *(int*)((char*)workspace + 0);" in source


@pytest.mark.parametrize("stages", [1, 3])
def test_gathered_rows_can_be_fetched_by_a_pipeline(stages):
    table, ids = wb.placeholder((50, 64), name="table"), wb.placeholder((8,), "int32", name="ids")
    k = wb.reduce_axis(64, name="k")
    rows = wb.compute((8, 64), lambda r, c: table[ids[r], c], name="rows")
    sch = wb.Schedule(wb.program([table, ids], [wb.compute((8,), lambda i: wb.sum(rows[i, k], k), name="S")]))
    k0, _ = sch.split("k", [None, 16])
    sch.bind("i", "threadIdx.x")
    sch.compute_at("rows", k0)
    sch.set_scope("rows", 0, "shared")
    sch.vectorize(sch.get_loops("rows")[-1])
    if stages > 1:
        sch.pipeline(k0, stages)
    kernel = wb.build(sch, "cuda")
    verify_lowering(kernel.program, kernel.target)
    assert "*(const float4*)&table[" in kernel.source and kernel.check().ok
