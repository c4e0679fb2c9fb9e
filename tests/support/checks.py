"""Small programs, and the assertions that most tests of the compiler end with."""

import numpy as np
import pytest

import workbench as wb
from support.interpreter import interpret
from support.ptx import require_nvrtc
from workbench.ir.dtypes import numpy_dtype
from workbench.lower.verifier import verify_lowering
from workbench.runtime import compile_cuda

TARGETS = ["cpu", "cuda"]


def whole_numbers(shape, dtype="float32", seed=0, low=-3, high=4):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(0 if dtype == "uint8" else low, high, shape).astype(numpy_dtype(dtype))


def inputs_for(program):
    return [whole_numbers(buffer.shape, buffer.dtype, seed) for seed, buffer in enumerate(program.inputs)]


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def assert_keeps_meaning(sch):
    """Run by its loops, the schedule gives what the unscheduled program means, and so does its trace."""
    arrays = inputs_for(sch.original)
    for got, want in zip(interpret(sch.program, arrays), as_tuple(wb.evaluate(sch.original, *arrays)), strict=True):
        np.testing.assert_array_equal(got, want)
    replayed = wb.Schedule(sch.original)
    wb.Trace.from_python(sch.trace.as_python()).apply(replayed)
    assert str(replayed) == str(sch)


def assert_kernel_is_right(sch, target):
    """Each pass keeps its contract, and the values are right. Returns the kernel, for a look at its source."""
    kernel = wb.build(sch, target)
    verify_lowering(kernel.program, kernel.target)
    arrays = inputs_for(sch.original)
    for got, want in zip(as_tuple(kernel(*arrays)), as_tuple(wb.evaluate(sch.original, *arrays)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True, err_msg=kernel.source)
    return kernel


def assert_nvrtc_is_silent(kernel):
    require_nvrtc()
    log = compile_cuda(kernel.module).log
    assert "warning" not in log, f"{log}\n{kernel.source}"


def refusal(sch, step, *arguments, **keywords):
    """The error that refuses a primitive, which must leave the schedule as it was."""
    before = sch.step
    with pytest.raises(wb.ScheduleError) as refused:
        getattr(sch, step)(*arguments, **keywords)
    assert sch.step is before
    return refused.value


def witness(error):
    return tuple(str(part) for part in (error.conflict.source, error.conflict.sink, error.conflict.element))


def loops_around(sch, block):
    return [(loop.name, loop.extent) for loop in sch.get_loops(block)]


def block_names(blocks):
    return [block.name for block in blocks]


def bound(program):
    """A schedule that both targets can build: each block's first loop goes to thread blocks and threads."""
    sch = wb.Schedule(program)
    for site in program.sites:
        if site.block.spatial_axes:
            blocks, threads = sch.split(site.loops[0].name, [None, 4])
            sch.bind(blocks, "blockIdx.x")
            sch.bind(threads, "threadIdx.x")
        elif site.loops:
            sch.bind(sch.add_unit_loop(site.loops[0].name), "blockIdx.x")
    return sch


def two_stages(consumer, size=12, produced=None):
    """P[p] = 2 * A[p], then Q[q] = consumer(P, q)."""
    a = wb.placeholder((produced or size,), name="A")
    first = wb.compute(a.shape, lambda p: a[p] * 2, name="P")
    return wb.Schedule(wb.program([a], [wb.compute((size,), lambda q: consumer(first, q), name="Q")]))


def row_reduction(rows, columns, reducer=wb.sum, dtype="float32", epilogue=False):
    """S[i] = reducer(A[i, k]), and with `epilogue` R[r] = S[r] + 1."""
    a, k = wb.placeholder((rows, columns), dtype, name="A"), wb.reduce_axis(columns, name="k")
    total = wb.compute((rows,), lambda i: reducer(a[i, k], k), name="S")
    output = wb.compute((rows,), lambda r: total[r] + 1, name="R") if epilogue else total
    return wb.Schedule(wb.program([a], [output]))


def chain(length, size=8):
    """`length` stages that each add 1."""
    first = last = wb.placeholder((size,), name="A")
    for _ in range(length):
        last = wb.compute((size,), lambda i, previous=last: previous[i] + 1, name="S")
    return wb.program([first], [last])
