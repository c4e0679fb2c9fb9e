"""A guard that protects only unread elements of a register tile is dropped; one that protects memory is not."""

from itertools import pairwise

import numpy as np

import workbench as wb
from support.checks import assert_kernel_is_right


def test_a_packed_panel_frees_the_inner_loop_of_its_column_guard():
    target = wb.Target("cpu", mcpu="native", cores=2)
    kernel = wb.build(wb.autoschedule(wb.ops.matmul(37, 83, 20), target), target)
    a, b = (np.random.default_rng(0).integers(-9, 9, shape).astype("float32") for shape in ((37, 20), (20, 83)))

    np.testing.assert_array_equal(kernel(a, b), a @ b)
    updates = [line for line in kernel.source.splitlines() if "] += " in line]
    assert updates and all("*(float" in line for line in updates)
    assert "< 37" in kernel.source


def test_a_long_fetch_of_single_elements_is_unguarded_in_whole_tiles():
    sch = wb.Schedule(wb.ops.matmul(1, 32, 43))
    k0, _ = sch.split("k", [None, 8])
    sch.bind("j", "threadIdx.x")
    fetch = sch.cache_read("C", "B", "shared")
    sch.compute_at(fetch, k0)
    *_, rows, columns = sch.get_loops(fetch)
    sch.bind(columns, "threadIdx.x")
    sch.unroll(rows)
    sch.pipeline(k0, stages=2)

    lines = [line.strip() for line in assert_kernel_is_right(sch, "cuda").source.splitlines()]
    before_copies = [before.split()[0] for before, line in pairwise(lines) if line.startswith("copy_async<4>")]
    assert before_copies == ["for", "for", "if"]  # the first tile, whole ones, and the last
