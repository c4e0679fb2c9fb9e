"""Threads of a block may also pass values to each other through global memory."""

import numpy as np

import workbench as wb


def test_an_array_that_threads_exchange_is_not_restricted():
    x = wb.placeholder((4, 32), name="X")
    doubled = wb.compute((4, 32), lambda i, j: 2 * x[i, j], name="doubled")
    mirrored = wb.compute((4, 32), lambda row, column: doubled[row, 31 - column], name="mirrored")
    sch = wb.Schedule(wb.program([x], [mirrored]))
    sch.bind("row", "blockIdx.x")
    sch.compute_at("doubled", "row")
    for block in ("doubled", "mirrored"):
        sch.bind(sch.get_loops(block)[-1], "threadIdx.x")
    kernel, values = wb.build(sch), np.arange(128, dtype="float32").reshape(4, 32)

    np.testing.assert_array_equal(kernel(values), 2 * values[:, ::-1])
    assert "float* doubled" in kernel.source and "__restrict__ mirrored" in kernel.source


def test_an_array_that_threads_only_write_in_turns_is_not_restricted():
    # NVIDIA's compiler would sink the store out of the loop, past every barrier.
    @wb.loops
    def turns(x: wb.float32[8, 32], last: wb.float32[32]):
        for step in range(8):
            for i in range(32):
                last[(i + step) % 32] = x[step, i]

    sch = wb.Schedule(turns)
    sch.bind("i", "threadIdx.x")
    kernel, values = wb.build(sch), np.arange(256, dtype="float32").reshape(8, 32)

    np.testing.assert_array_equal(kernel(values, np.zeros(32, "float32")), np.roll(values[7], 7))
    assert "__syncthreads" in kernel.source and "float* last" in kernel.source
