"""Constant memory: what may be kept there, and that every target reads the right values from it."""

import re
from random import Random

import numpy as np
import pytest

import workbench as wb
from support.checks import (
    as_tuple,
    assert_keeps_meaning,
    assert_kernel_is_right,
    assert_nvrtc_is_silent,
    inputs_for,
    refusal,
    whole_numbers,
)
from support.fuzz import build_what_fits
from support.ptx import require_nvrtc, run_ptx
from support.random_programs import random_program
from support.random_schedules import GPU_MOVES, MOVES, Chooser, attempt, cache_in_constant
from workbench.lower.verifier import verify_lowering
from workbench.runtime import compile_cuda, disassemble

EVERYWHERE = ["cuda -arch=sm_86", "opencl", "cpu"]


def filtered(taps=lambda w: w, dtype="float32", constant=True, shape=(3, 4)):
    """Y[y] = sum of X[y + i + j] * taps(W)[i, j], on two thread blocks of 32."""
    x = wb.placeholder((64 + sum(shape),), dtype, name="X")
    w = wb.placeholder(shape, dtype, name="W", constant=constant)
    i, j = wb.reduce_axis(shape[0], name="i"), wb.reduce_axis(shape[1], name="j")
    used = taps(w)
    y = wb.compute((64,), lambda y: wb.sum(x[y + i + j] * used[i, j], [i, j]), name="Y")
    sch = wb.Schedule(wb.program([x, w] if used.name != "table" else [x], [y]))
    blocks, threads = sch.split("y", [None, 32])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return sch


def doubled(w):
    return wb.compute(w.shape, lambda a, b: w[a, b] * 2, name="T")


def table(w):
    return wb.constant(whole_numbers(w.shape, seed=5), "float32", name="table")


def copied(**options):
    sch = filtered(**options)
    sch.cache_read("Y", 1, "constant")
    return sch


def computed():
    sch = filtered(doubled)
    sch.set_scope("T", 0, "constant")
    return sch


def written():
    sch = filtered(doubled)
    sch.compute_inline(sch.cache_write("T", 0, "constant"))
    return sch


def reduced():
    k = wb.reduce_axis(3, name="k")
    sch = filtered(lambda w: wb.compute(w.shape, lambda a, b: wb.sum(w[k, b] * w[a, b], k), name="T"))
    sch.set_scope("T", 0, "constant")
    sch.decompose_reduction("T", "a")
    return sch


def transposed():
    sch = copied()
    sch.transform_layout("W_constant", "W_constant", lambda a, b: (b, a))
    sch.storage_align("W_constant", 0, 0, 4, 0)
    return sch


def in_registers():
    sch = copied()
    row = sch.cache_read("Y", "W_constant", "local")
    sch.compute_at(row, "i")
    sch.vectorize(sch.get_loops(row)[-1])
    return sch


def pipelined():
    sch = copied()
    for name in ("X", "W_constant"):
        sch.compute_at(sch.cache_read("Y", name, "shared"), "i")
    sch.pipeline("i", 2)
    return sch


CASES = {
    "copied": copied,
    "halves": lambda: copied(dtype="float16"),
    "table": lambda: copied(taps=table),
    "copy of a stage": lambda: copied(taps=doubled),
    **{case.__name__: case for case in (computed, written, reduced, transposed, in_registers, pipelined)},
}


@pytest.mark.parametrize("target", EVERYWHERE)
@pytest.mark.parametrize("case", CASES)
def test_kernels_are_right_and_only_one_launch_runs_in_each_call(case, target):
    sch = CASES[case]()
    kernel = assert_kernel_is_right(sch, target)

    *setup, main = kernel.report().launches
    assert all(launch.setup for launch in setup) and not main.setup
    assert [access.writes for access in main.accesses if access.scope == "constant"] == [False]
    assert all(kernel.passes.values())


@pytest.mark.parametrize("case", CASES)
def test_the_ptx_reads_constant_memory(case, tmp_path):
    sch = CASES[case]()
    assert_keeps_meaning(sch)
    sch.save(tmp_path / "schedule.json")
    kernel = wb.build(wb.load(tmp_path / "schedule.json"), "cuda -arch=sm_86")
    arrays = inputs_for(sch.original)

    assert_nvrtc_is_silent(kernel)
    assert "ld.const" in compile_cuda(kernel.module).ptx
    np.testing.assert_array_equal(run_ptx(kernel.module, *arrays)[0], wb.evaluate(sch.original, *arrays))


def test_the_sass_takes_weights_from_a_constant_bank():
    require_nvrtc()
    sch = copied()
    sch.compute_at(sch.cache_read("Y", "X", "shared"), "y1")
    sch.unroll("i")
    sch.unroll("j")
    kernel = wb.build(sch, "cuda -arch=sm_86")
    sass = disassemble(compile_cuda(kernel.module))["Y"]

    assert len(kernel.module.launches) == 1 and "* __restrict__ W" not in kernel.source
    assert len(set(re.findall(r"FFMA .*c\[0x3\]\[(\w+)\]", sass))) == 12


def test_a_symbol_outlives_the_last_read_that_the_compiler_keeps():
    require_nvrtc()
    w = wb.placeholder((4,), "int32", name="W", constant=True)
    sch = wb.Schedule(wb.program([w], [wb.compute((4,), lambda i: w[i] - w[i], name="Y")]))
    sch.bind("i", "threadIdx.x")
    sch.cache_read("Y", "W", "constant")
    module = wb.build(sch, "cuda -arch=sm_86").module
    cubin = compile_cuda(module)

    assert [symbol.name for symbol in module.symbols] == ["W_constant"]
    assert "ld.const" not in cubin.ptx and b"\0W_constant\0" in cubin.binary  # the runtime looks it up by this name


@pytest.mark.parametrize("target", EVERYWHERE)
@pytest.mark.parametrize("case", [copied, computed])
def test_each_call_and_each_bound_kernel_has_its_own_weights(case, target):
    sch = case()
    kernel = wb.build(sch, target)
    x, first = inputs_for(sch.original)
    weights = [first, first + 1]
    bound = [kernel.bind(W=w) for w in weights]

    for w, own in zip(weights, bound, strict=True):
        np.testing.assert_array_equal(kernel(x, w), wb.evaluate(sch.original, x, w))
        np.testing.assert_array_equal(own(x), wb.evaluate(sch.original, x, w))
    assert bound[1].check().ok


def test_a_setup_launch_waits_for_the_input_behind_its_symbol():
    sch = filtered(doubled)
    sch.bind("a", "threadIdx.x")
    sch.cache_read("T", "W", "constant")
    x, w = inputs_for(sch.original)

    np.testing.assert_array_equal(wb.build(sch, "cuda").bind(X=x)(w), wb.evaluate(sch.original, x, w))


def test_what_may_differ_between_calls_is_refused():
    error = refusal(filtered(constant=False), "cache_read", "Y", "W", "constant")
    assert "depends on W, which is not a constant input" in error.reason and "constant=True" in error.hint
    assert "depends on W" in refusal(filtered(doubled, constant=False), "set_scope", "T", 0, "constant").reason
    assert "depends on X" in refusal(filtered(), "cache_write", "Y", 0, "constant").reason


def test_a_constant_buffer_cannot_be_a_tile():
    error = refusal(copied(), "compute_at", "W_constant", "i")
    assert "filled whole before the launches" in error.reason

    sch = filtered(doubled)
    sch.compute_at("T", "i")
    assert "each iteration of i" in refusal(sch, "set_scope", "T", 0, "constant").reason

    sch = copied()
    row = sch.cache_read("Y", "W_constant", "global")
    error = refusal(sch, "reverse_compute_at", row, sch.get_loops("W_constant")[0])
    assert "in the loop nest where W_constant_global reads it" in error.reason


def test_inlining_takes_the_copy_away():
    sch = copied()
    sch.compute_inline("W_constant")

    assert "__constant__" not in wb.build(sch, "cuda").source


def sum_of_constants(*sizes):
    inputs = [wb.placeholder((size,), name=f"W{n}", constant=True) for n, size in enumerate(sizes)]
    sch = wb.Schedule(wb.program(inputs, [wb.compute((4,), lambda i: sum(w[i] for w in inputs), name="Y")]))
    sch.bind("i", "threadIdx.x")
    for w in inputs:
        sch.cache_read("Y", w.name, "constant")
    return sch


def test_all_buffers_together_may_take_64_kb():
    assert_nvrtc_is_silent(wb.build(sum_of_constants(8192, 8192), "cuda"))
    too_large = sum_of_constants(8191, 8193)  # each starts on a vector boundary
    with pytest.raises(wb.BuildError, match=r"65,552 bytes of constant memory \(W0_constant 32,768, W1_constant"):
        wb.build(too_large, "cuda")
    assert_kernel_is_right(too_large, "cpu")


def test_opencl_takes_eight_constant_arguments():
    assert "__constant float* restrict W7_constant" in wb.build(sum_of_constants(*[4] * 8), "opencl").source
    with pytest.raises(wb.BuildError, match="reads 9 constant buffers"):
        wb.build(sum_of_constants(*[4] * 9), "opencl")


def test_the_report_counts_the_addresses_of_a_warp():
    def reported(sch):
        report = wb.build(sch, "cuda").report()
        (access,) = [access for access in report.launches[0].accesses if access.scope == "constant"]
        return access.addresses, [finding for finding in report.findings if "constant cache" in finding]

    assert reported(copied()) == (1, [])
    addresses, (finding,) = reported(sum_of_constants(4))
    assert addresses == 4 and finding.startswith("Y reads W0_constant at 4 addresses in each warp")


def random_constant_case(seed, target, monkeypatch):
    rng = Random(seed)
    placeholder = wb.placeholder
    with monkeypatch.context() as patch:
        patch.setattr(wb, "placeholder", lambda *given, name: placeholder(*given, name, constant=rng.random() < 0.7))
        program, arrays, expected = random_program(rng)
    chooser = Chooser(wb.Schedule(program, seed=seed), rng, target)
    for _ in range(25):
        attempt(cache_in_constant if rng.random() < 0.15 else rng.choice(MOVES + GPU_MOVES), chooser)
    return chooser.sch, arrays, expected


@pytest.mark.parametrize("target", EVERYWHERE)
def test_random_schedules(target, monkeypatch):
    with_constants = 0
    for seed in range(EVERYWHERE.index(target), 24, len(EVERYWHERE)):
        sch, arrays, expected = random_constant_case(seed, target, monkeypatch)
        kernel, sch, _ = build_what_fits(sch, target)
        verify_lowering(kernel.program, kernel.target)
        for got, want in zip(as_tuple(kernel(*arrays)), expected, strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}\n{sch.trace}\n{kernel.source}")
        with_constants += any(buffer.scope == "constant" for buffer in sch.program.buffers)
    assert with_constants
