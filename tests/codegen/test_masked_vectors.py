"""Tails and edges run as masked vectors, which touch nothing outside their arrays."""

import re
import subprocess

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right
from support.tools import needs_x86
from workbench.toolchain.host import find_compiler

# The last has no masked instructions, and takes the code that arm64 does.
TARGETS = ["cpu", *(pytest.param(f"cpu -mcpu={mcpu}", marks=needs_x86) for mcpu in ("haswell", "x86-64"))]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def ragged(dtype, n):
    """A softmax of five rows."""
    x = wb.placeholder((5, n), dtype, name="X")
    k, r = wb.reduce_axis(n, name="k"), wb.reduce_axis(n, name="r")
    most = wb.compute(5, lambda i: wb.max(x[i, k], k), name="most")
    powers = wb.compute((5, n), lambda i, j: wb.exp(x[i, j] - most[i]), name="powers")
    total = wb.compute(5, lambda i: wb.sum(powers[i, r], r), name="total")
    return wb.program([x], [wb.compute((5, n), lambda i, j: powers[i, j] / total[i], name="Y")])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "n"), [("float32", 17), ("float32", 49), ("float64", 23)])
def test_a_ragged_softmax_has_no_scalar_tail(target, dtype, n):
    kernel = wb.build(wb.autoschedule(ragged(dtype, n), target), target)
    x = np.random.default_rng(0).normal(size=(5, n)).astype(dtype)
    np.testing.assert_allclose(kernel(x), softmax(x), rtol=20 * np.finfo(dtype).eps)
    assert not re.search(r"\bexpf?\(", kernel.source.replace("exp(x)", ""))
    assert "masked_store" in kernel.source


def test_idle_lanes_do_not_reach_a_reduction():
    x, k = wb.placeholder((3, 21), name="X"), wb.reduce_axis(21, name="k")
    program = wb.program([x], [wb.compute(3, lambda i: wb.max(x[i, k], k), name="most")])
    values = -1 - np.arange(63, dtype="float32").reshape(3, 21)
    values[1, 0] = np.nan  # where the first row's tail vector overhangs
    got = wb.build(wb.autoschedule(program, "cpu"), "cpu")(values)
    np.testing.assert_array_equal(got, [-1, np.nan, -43])


def test_threads_that_share_a_local_row_do_not_write_each_others_lanes():
    x = wb.placeholder((4, 6, 20), name="X")
    triple = wb.compute(x.shape, lambda b, i, j: 3 * x[b, i, j], name="triple")
    sch = wb.Schedule(wb.program([x], [wb.compute(x.shape, lambda b, i, j: triple[b, 5 - i, j] + 1, name="Y")]))
    sch.compute_at("triple", sch.get_loops("Y")[0])
    *_, rows, columns = sch.get_loops("triple")
    sch.parallel(rows)
    sch.vectorize(sch.split(columns, [None, 16])[1])
    kernel = assert_kernel_is_right(sch, "cpu -cores=2")
    assert not re.search(r"&triple\[.*\] = choose", kernel.source)


def skewed_edges():
    @wb.loops
    def edges(X: wb.float32[5, 19], Y: wb.float32[5, 19]):
        for i in range(5):
            for j in range(19):
                Y[i, j] = 2 * X[i, j]

    sch = wb.Schedule(edges)
    i, j = sch.get_loops(sch.blocks()[0])
    sch.skew(i, j, -3)  # the first vector starts before the array
    sch.vectorize(sch.split(j, [None, 16])[1])
    return sch


# Each array lies against a page that cannot be touched: first its end, and then its start.
FENCED = """
#include <stdio.h>
#include <sys/mman.h>
#define SIDE 65536
static float* fenced(int at_end) {
  char* pages = mmap(0, 3 * SIDE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  mprotect(pages + SIDE, SIDE, PROT_READ | PROT_WRITE);
  return at_end ? (float*)(pages + 2 * SIDE) - 95 : (float*)(pages + SIDE);
}
int main(void) {
  for (int at_end = 0; at_end < 2; ++at_end) {
    float *x = fenced(at_end), *y = fenced(at_end);
    for (int at = 0; at < 95; ++at) x[at] = at % 7;
    LAUNCH(x, y);
    for (int at = 0; at < 95; ++at) printf("%.9g ", y[at]);
  }
}
"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", ["softmax", "edges"])
def test_no_lane_touches_memory_outside_an_array(target, case, tmp_path):
    target = wb.Target(f"{target} -cores=1")
    sch = skewed_edges() if case == "edges" else wb.autoschedule(ragged("float32", 19), target)
    module = wb.build(sch, target).module
    (launch,) = module.launches
    assert "masked_load" in module.source
    (tmp_path / "main.c").write_text(module.source + FENCED.replace("LAUNCH", launch.name))
    compiler = find_compiler("c")
    flags = [compiler.processor_flag(target.mcpu), "-O2", "-w", "-fno-strict-aliasing"]
    subprocess.run([*compiler.command, *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout

    x = np.arange(95).reshape(5, 19) % 7
    expected = 2 * x if case == "edges" else softmax(x)
    np.testing.assert_allclose(np.array(printed.split(), float).reshape(2, 5, 19), [expected] * 2, rtol=1e-5)


def test_a_private_row_may_be_first_written_under_a_mask():
    x, k = wb.placeholder((12, 6), name="X"), wb.reduce_axis(6, name="k")
    row = wb.compute((11, 6), lambda i, j: x[i, j] - 2 * x[i + 1, j], name="row")
    most = wb.compute(11, lambda i: wb.max(row[i, k], k), name="most")
    sch = wb.Schedule(wb.program([x], [most]))
    sch.compute_at("row", sch.get_loops("most")[0])
    sch.vectorize(sch.get_loops("row")[-1])
    assert_kernel_is_right(sch, "cpu")


def test_an_idle_lane_looks_nothing_up():
    table, ids = wb.placeholder(5, name="T"), wb.placeholder(32, "int32", name="ids")
    sch = wb.Schedule(wb.program([table, ids], [wb.compute(19, lambda i: table[ids[i]] / 2, name="Y")]))
    sch.vectorize(sch.get_loops("Y")[0])
    chosen = np.where(np.arange(32) < 19, np.arange(32) % 5, 99).astype("int32")
    got = wb.build(sch, "cpu")(np.arange(5, dtype="float32"), chosen)
    np.testing.assert_array_equal(got, chosen[:19] / 2)
