"""Shared buffers that are never alive together share space, where that gains something."""

import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, assert_nvrtc_is_silent, inputs_for
from support.opencl import OPENCL, running_on
from workbench.lower import lower
from workbench.lower.host import functions_in
from workbench.lower.passes import shared_space
from workbench.lower.statements import count_barriers
from workbench.lower.verifier import BrokenContract, verify_lowering
from workbench.runtime.limits import launch_needs

THREADS = 64
KB = 1024
target = running_on("cuda", *OPENCL)


def phases(size, dtypes=("float32", "float32"), rounds=1, k_tiles=1, stages=1, swizzled=False):
    """Each phase sums mirrored rows of a shared tile of its own into registers. In `rounds`, they alternate."""
    shape = (rounds, k_tiles, size // THREADS, THREADS)
    inputs = [wb.placeholder(shape, dtype, name=f"X{number}") for number, dtype in enumerate(dtypes)]

    def summed(x):
        k, row = wb.reduce_axis(k_tiles, name="k"), wb.reduce_axis(shape[2], name="row")
        return wb.compute(
            (rounds, THREADS),
            lambda r, t: wb.sum(x[r, k, row, THREADS - 1 - t].astype("float32"), [k, row]),
            f"S{x.name}",
        )

    sums = [summed(x) for x in inputs]
    total = wb.compute((rounds, THREADS), lambda r, t: sum(part[r, t] for part in sums), name="Y")
    sch = wb.Schedule(wb.program(inputs, [total]))
    each_round, thread = sch.get_loops("Y")
    sch.bind(thread, "threadIdx.x")
    for x, part in zip(inputs, sums, strict=True):
        sch.set_scope(part.name, 0, "local")
        sch.compute_at(part.name, each_round, preserve_unit_loops=True)
        *_, own_thread, k, _ = sch.get_loops(part.name)
        sch.bind(own_thread, "threadIdx.x")
        fetch = sch.cache_read(part.name, x.name, "shared")
        sch.compute_at(fetch, k, preserve_unit_loops=True)
        sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
        sch.pipeline(k, stages)
        if swizzled:
            sch.swizzle(fetch)
    return sch


def launch_of(sch, target="cuda -arch=sm_90"):
    (function,) = functions_in(lower(sch.program, wb.Target(target)).steps)
    return function


def bytes_and_barriers(sch):
    function = launch_of(sch)
    return function.shared_space.nbytes, count_barriers(function.root)


@pytest.mark.parametrize(
    ("options", "nbytes"),
    [
        ({}, 8 * KB),
        ({"rounds": 3}, 8 * KB),
        ({"dtypes": ("float16", "int8", "float64"), "rounds": 2}, 16 * KB),
        ({"k_tiles": 3, "stages": 2, "rounds": 2}, 16 * KB),
        ({"swizzled": True}, 8 * KB),
    ],
)
def test_phases_take_the_space_of_the_largest(target, options, nbytes):
    kernel = assert_kernel_is_right(phases(2 * KB, **options), target)

    assert kernel.report().launches[0].shared_bytes == nbytes


def test_a_launch_that_fits_only_by_sharing_is_built_and_every_figure_agrees():
    sch = phases(20 * KB, k_tiles=2, stages=2)
    kernel = assert_kernel_is_right(sch, "cuda -arch=sm_90")

    assert kernel.module.launches[0].dynamic_shared_bytes == 160 * KB
    assert launch_needs(sch.program, kernel.target, quick=True)[0].shared_bytes == 160 * KB
    with pytest.raises(wb.BuildError, match=r"needs 163,840 bytes.*share space"):
        wb.build(sch, "cuda -arch=sm_86")


def test_nvrtc_counts_the_static_space_once():
    kernel = wb.build(phases(8 * KB, ("float32", "float16")), "cuda -arch=sm_90")

    assert_nvrtc_is_silent(kernel)
    assert kernel.module.launches[0].static_shared_bytes == 32 * KB
    assert kernel.check(ptx=True).ok


def test_a_barrier_is_added_only_where_it_pays():
    assert bytes_and_barriers(phases(THREADS)) == (512, 2)
    assert bytes_and_barriers(phases(KB // 2)) == (2 * KB, 3)
    # In a loop, it must let an SM hold more thread blocks.
    assert bytes_and_barriers(phases(KB // 2, rounds=3)) == (4 * KB, 2)
    assert bytes_and_barriers(phases(4 * KB, rounds=3)) == (16 * KB, 4)


def test_a_barrier_that_is_there_anyway_is_enough():
    assert bytes_and_barriers(phases(THREADS, k_tiles=2)) == (256, 4)


def test_tiles_that_are_read_together_keep_their_own_arrays():
    sch = wb.autoschedule(wb.ops.matmul(256, 256, 256), "cuda -arch=sm_90")

    for function in functions_in(lower(sch.program, wb.Target("cuda -arch=sm_90")).steps):
        assert not function.shared_space.overlapping


def test_a_buffer_that_a_loop_reads_again_stays_alive_through_the_loop():
    x, w = wb.placeholder((3, 4096), name="X"), wb.placeholder((4096,), name="W")
    k, m = wb.reduce_axis(64, name="k"), wb.reduce_axis(64, name="m")
    first = wb.compute((3, 64), lambda r, t: wb.sum(w[k * 64 + 63 - t] * r, k), name="P")
    second = wb.compute((3, 64), lambda r, t: wb.sum(x[r, m * 64 + 63 - t] * first[r, t], m), name="Q")
    sch = wb.Schedule(wb.program([x, w], [second]))
    each_round, thread, _ = sch.get_loops("Q")
    sch.bind(thread, "threadIdx.x")
    sch.set_scope("P", 0, "local")
    sch.compute_at("P", thread)
    block = sch.add_unit_loop(each_round)
    sch.bind(block, "blockIdx.x")
    for reader, operand, loop in ("P", "W", block), ("Q", "X", thread):
        fetch = sch.cache_read(reader, operand, "shared")
        sch.compute_at(fetch, loop)
        sch.bind(sch.split(sch.get_loops(fetch)[-1], [None, 64])[1], "threadIdx.x")

    assert assert_kernel_is_right(sch, "cuda").module.launches[0].static_shared_bytes == 32 * KB


def test_the_verifier_and_the_emulator_both_see_a_missing_barrier(monkeypatch):
    def forgetful(self, root):
        calls.append(root)
        return root if len(calls) % 2 else placed(self, root)

    calls, placed = [], shared_space._Separator.with_barriers
    monkeypatch.setattr(shared_space._Separator, "with_barriers", forgetful)
    sch = phases(3 * KB)

    with pytest.raises(BrokenContract, match="no barrier between"):
        verify_lowering(sch.program, wb.Target("cuda"))
    with pytest.raises(wb.WorkbenchError, match="has a race"):
        wb.build(sch, "cuda")(*inputs_for(sch.original))
