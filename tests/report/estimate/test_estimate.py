"""What an estimate says. No test pins a fitted figure: each holds a bound of the hardware, or a large effect."""

import math

import pytest

import workbench as wb
from benchmarks.estimate import families
from benchmarks.schedules import gpu_matmul
from support.fuzz import build_what_fits, random_case
from support.tools import needs_nvrtc
from workbench.report.estimate import estimate as estimate_with
from workbench.report.estimate.constants import ANY_CARD, stored_calibrations
from workbench.report.estimate.launches import works_of
from workbench.runtime import compile_cuda
from workbench.runtime import kernel as kernel_module

pytestmark = needs_nvrtc
RTX_3090 = wb.Target("cuda", card="RTX 3090")


def estimate(sch, target=RTX_3090, **options):
    return wb.build(sch, target).estimate(**options)


def one_thread(size):
    sch = wb.Schedule(wb.ops.matmul(size, size, size))
    sch.bind(sch.add_unit_loop("i"), "threadIdx.x")
    return sch


def naive(size, along="j"):
    sch = wb.Schedule(wb.ops.matmul(size, size, size))
    outer, inner = sch.split(along, [None, 128])
    sch.bind("i" if along == "j" else "j", "blockIdx.y")
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


def elementwise(size, threads=256, name="Y", function=lambda x: x * 2):
    x = wb.placeholder((size,), name="X")
    sch = wb.Schedule(wb.program([x], [wb.compute((size,), lambda i: function(x[i]), name=name)]))
    outer, inner = sch.split("i", [None, threads])
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    return sch


def transpose(padded):
    a = wb.placeholder((512, 512), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((512, 512), lambda i, j: a[j, i], name="B")]))
    i0, i1 = sch.split("i", [None, 32])
    j0, j1 = sch.split("j", [None, 32])
    sch.reorder(i0, j0, i1, j1)
    fetch = sch.cache_read("B", 0, "shared")
    sch.compute_at(fetch, j0)
    for loop, tag in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (j1, "threadIdx.x")):
        sch.bind(loop, tag)
    sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
    if padded:
        sch.storage_align(fetch, 0, axis=0, factor=32, offset=1)
    return sch


@pytest.mark.parametrize("quick", [False, True])
def test_each_classic_step_on_a_matmul_is_much_faster_and_none_beats_the_hardware(quick):
    steps = one_thread(1024), naive(1024, along="i"), naive(1024), gpu_matmul(1024, 1024, 1024)
    alone, uncoalesced, coalesced, tiled = (estimate(sch, quick=quick) for sch in steps)

    assert alone.us > 100 * uncoalesced.us > 300 * coalesced.us > 900 * tiled.us
    peak_us = 2 * 1024**3 / RTX_3090.gpu.fp32_tflops / 1e6
    assert 0.9 * peak_us < tiled.us < 3 * peak_us
    assert alone.launches[0].limited_by == "too few warps"
    assert alone.notes == ("C runs on one thread.",)
    assert uncoalesced.launches[0].limited_by == "L1"
    assert not tiled.notes


def test_a_large_copy_runs_at_the_memorys_rate_and_follows_the_cards():
    sch, moved = elementwise(2**26), 8 * 2**26
    for rate in (400, 936):
        found = estimate(sch, wb.Target(RTX_3090, memory_gb_per_s=rate))
        assert found.launches[0].limited_by == "DRAM"
        assert 1 < found.us / (moved / rate / 1000) < 1.5


def test_data_that_fits_the_l2_does_not_wait_for_dram():
    assert "DRAM" not in estimate(elementwise(2**21), wb.Target("cuda", card="H100")).limits
    assert "DRAM" in estimate(elementwise(2**21)).limits


def test_a_tiny_kernel_costs_its_launch():
    found = estimate(elementwise(256))
    assert found.launches[0].limited_by == "launch cost"
    assert 0.5 < found.us < 5
    assert found.notes == ("Y gives work to only 1 of the 82 SMs.",)


def test_one_block_past_a_full_wave_costs_a_second():
    sch = gpu_matmul(64 * 4, 64 * 4, 4096)
    full, over = (estimate(sch, wb.Target(RTX_3090, sms=sms), quick=True) for sms in (16, 15))
    assert over.us > 1.3 * full.us
    assert over.limits["last wave"] > 0.3
    assert "last wave" not in full.limits


def test_a_bank_conflict_shows_and_padding_removes_it():
    conflicting, padded = estimate(transpose(False)), estimate(transpose(True))
    assert conflicting.limits["shared memory"] > 3 * padded.limits.get("shared memory", 0)
    assert conflicting.us > 1.3 * padded.us


@pytest.mark.parametrize("quick", [False, True])
def test_spills_are_named_and_dear(quick):
    fits, spills = (estimate(families.gemm(128, 128, n, n, n, n, 4, 4, 1, 1, 1024), quick=quick) for n in (16, 8))
    assert spills.launches[0].limited_by == "spills"
    assert spills.us > 2 * fits.us
    assert any("local memory" in doubt for doubt in spills.doubts)


def test_a_warps_instructions_are_counted_through_the_compilers_loops():
    kernel = wb.build(families.gemm(64, 64, 16, 16, 16, 16, 4, 4, 1, 1, 1024), RTX_3090)
    (launch,) = works_of(kernel.module, kernel.lowered, compile_cuda(kernel.module))
    issued = launch.work.instructions

    assert issued.float32 == pytest.approx(16 * 1024 + 16, rel=0.02)
    assert issued.float32 + 2 * 1024 < issued.total < 1.5 * issued.float32  # two LDS.128 for each k
    assert launch.work.barriers == 2 * 1024 // 32
    assert 1024 // 32 <= round(issued.staging_trips * 1.1) <= 4 * 1024 // 32


def test_special_functions_cost_more_than_a_product():
    def chain(function):
        def applied(x):
            for _ in range(12):
                x = function(x)
            return x

        return estimate(elementwise(2**18, function=applied))

    assert chain(wb.tanh).us > 1.5 * chain(lambda x: x * 3).us


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_a_loop_that_works_only_in_registers_is_counted(dtype):
    def iterated(count):
        x, k = wb.placeholder((65536,), dtype, name="X"), wb.reduce_axis(count, name="k")

        def term(i):
            # The compiler sums an integer polynomial in closed form.
            return wb.log(x[i] + k) if dtype == "float32" else wb.maximum((x[i] + k) * (x[i] - k), x[i]) * x[i]

        y = wb.compute((65536,), lambda i: wb.sum(term(i), k), name="Y")
        sch = wb.Schedule(wb.program([x], [y]))
        outer, inner = sch.split("i", [None, 128])
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")
        return estimate(sch)

    short, long = iterated(1000), iterated(100_000)
    assert long.us > 65536 * 100_000 / (RTX_3090.gpu.fp32_tflops * 1e6)
    assert 50 < long.us / short.us < 200


def test_integer_products_run_no_faster_than_their_unit():
    gpu = RTX_3090.gpu
    found = estimate(wb.autoschedule(wb.ops.matmul(2048, 2048, 2048, dtype="int32"), RTX_3090))
    assert found.us > 0.9 * 2048**3 / (64 * gpu.sms * gpu.clock_mhz)


def test_only_the_part_of_an_array_that_is_read_must_fit_the_l2():
    def head_of(size):
        x = wb.placeholder((size,), name="X")
        program = wb.program([x], [wb.compute((2**18,), lambda i: x[i] * 2, name="Y")])
        return estimate(wb.autoschedule(program, RTX_3090), quick=True).us

    assert head_of(2**28) == pytest.approx(head_of(2**18))


def test_a_fetch_that_starts_in_one_step_of_a_k_tile_still_brings_all_its_bytes():
    h100 = wb.Target("cuda", card="H100")
    kernel = wb.build(wb.autoschedule(wb.ops.matmul(4096, 4096, 4096, "float16"), h100), h100)
    (launch,) = works_of(kernel.module, kernel.lowered, None)
    work = launch.work

    # No tile with that many outputs reads less than a square one.
    side = (4096**2 / work.blocks) ** 0.5
    assert work.traffic.l2_bytes * work.warps >= 2 * side * 4096 * 2


def test_starting_a_million_small_thread_blocks_takes_time():
    h100 = wb.Target("cuda", card="H100")
    small, usual = (estimate(elementwise(2**25, threads), h100, quick=True) for threads in (32, 256))
    assert small.us > 2 * usual.us
    assert small.launches[0].limited_by == "launch cost"


def test_machine_code_that_cannot_be_read_is_a_doubt():
    kernel = wb.build(naive(128), RTX_3090)
    old = wb.build(naive(128), "cuda -arch=sm_61")
    found = estimate_with(old.module, old.lowered, compile_cuda(kernel.module))
    assert not found.compiled
    assert "before sm_70" in repr(found)


def test_a_filter_in_constant_memory_takes_no_loads():
    found = estimate(families.convolution(32, 4, 1, 1, 0, 512))
    assert found.launches[0].limited_by == "shared memory"
    assert "constant memory" not in found.limits


def test_accesses_that_the_compiler_merges_widen_the_range_downwards_and_say_so():
    scalar, vector = (estimate(families.gemm(128, 16, 32, 16, 16, 16, width, 1, 1, 1, 1024)) for width in (1, 4))
    assert any("merges" in doubt for doubt in scalar.doubts)
    assert not any("merges" in doubt for doubt in vector.doubts)
    assert scalar.high_us / scalar.low_us > 1.5 * vector.high_us / vector.low_us


def test_launches_add_up_and_setup_stands_apart():
    found = estimate(wb.autoschedule(wb.ops.conv2d_winograd(1, 14, 14, 32, 32, constant_weights=True), RTX_3090))
    timed = [launch for launch in found.launches if not launch.setup]

    assert len(timed) == 3
    assert found.us == pytest.approx(sum(launch.us for launch in timed))
    assert found.setup_us == pytest.approx(sum(launch.us for launch in found.launches) - found.us)
    assert found.setup_us > 0
    assert sum(found.limits.values()) == pytest.approx(1)
    assert all(launch.name in repr(found) for launch in found.launches)


def test_a_kernel_of_constant_inputs_alone_is_timed_as_a_call():
    x = wb.placeholder((4096,), name="X", constant=True)
    program = wb.program([x], [wb.compute((4096,), lambda i: x[i] * 2, name="Y")])
    found = estimate(wb.autoschedule(program, RTX_3090), quick=True)
    assert found.us > 0 == found.setup_us


def test_a_launch_in_a_host_loop_counts_each_time():
    def sweeps(count):
        @wb.loops
        def decay(A: wb.float32[count + 1, 4096]):
            for t in range(count):
                for i in range(4096):
                    A[t + 1, i] = A[t, 4095 - i] * 0.5

        sch = wb.Schedule(decay)
        outer, inner = sch.split("i", [None, 128])
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")
        return estimate(sch, quick=True).us

    assert sweeps(40) == pytest.approx(10 * sweeps(4), rel=0.05)


def width(found):
    return found.high_us / found.low_us


def test_what_no_measurement_backs_gets_a_wider_range_and_the_reason():
    sch = gpu_matmul(2048, 2048, 2048, depth=8)
    known = estimate(sch)
    figures = {"sms": 82, "clock_mhz": 1695, "memory_gb_per_s": 936, "l2_bytes": 6 << 20}
    halves = wb.autoschedule(wb.ops.matmul(2048, 2048, 2048, dtype="float16"), RTX_3090)
    wider = {
        "not a known card": estimate(sch, wb.Target("cuda", card="Acme 9", arch="sm_86", **figures)),
        "sm_89": estimate(sch, wb.Target("cuda", card="RTX 4090")),
        "guessed from the source": estimate(sch, quick=True),
        "tensor cores": estimate(halves),
    }

    assert known.low_us < known.us < known.high_us < 1.5 * known.us
    for reason, found in wider.items():
        # A card with timings has their spread, and one without has all cards' spread, widened by its doubt.
        least = width(known) if found.card == known.card else math.exp(2 * stored_calibrations()[ANY_CARD].spread)
        assert width(found) > 1.05 * least
        assert reason in repr(found)
        assert reason not in repr(known)
    assert wider["tensor cores"].launches[0].limited_by == "tensor cores"


def test_without_nvrtc_it_still_answers_and_says_why_it_is_less_sure(monkeypatch):
    def missing(*_, **__):
        raise wb.WorkbenchError("macOS has no NVRTC.")

    compiled = estimate(naive(256))
    monkeypatch.setattr(kernel_module, "in_builder", missing)
    guessed = estimate(naive(256))

    assert compiled.compiled and not guessed.compiled
    assert any("macOS has no NVRTC" in doubt for doubt in guessed.doubts)
    assert guessed.low_us < compiled.us < guessed.high_us


def test_a_users_intrinsic_is_a_doubt():
    x = wb.placeholder((4,), name="X")
    meaning = wb.program([x], [wb.compute((4,), lambda i: x[i] * 2, name="Y")])
    wb.intrinsics.define("twice_for_estimate", meaning, "for (int i = 0; i < 4; ++i) Y[i] = X[i] * 2;", target="cuda")
    data = wb.placeholder((4096,), name="A")
    sch = wb.Schedule(wb.program([data], [wb.compute((4096,), lambda i: data[i] * 2, name="B")]))
    blocks, threads, lanes = sch.split("i", [None, 128, 4])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.tensorize(lanes, "twice_for_estimate")
    found = estimate(sch)
    assert "intrinsic of your own" in repr(found)
    assert width(found) > 10


def test_a_branch_on_data_is_a_doubt():
    a, b = wb.placeholder((4096,), name="A"), wb.placeholder((4096,), name="B")
    program = wb.program([a, b], [wb.compute((4096,), lambda i: wb.if_then_else(a[i] > 0, b[i], 0.0), name="C")])
    assert any("branches on its data" in doubt for doubt in estimate(wb.autoschedule(program, RTX_3090)).doubts)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_other_targets_are_refused_with_the_reason(target):
    with pytest.raises(wb.WorkbenchError, match=f"only for NVIDIA's GPUs, and this kernel is for '{target}"):
        estimate(naive(128), target)


def test_a_thread_block_that_fits_no_sm_has_no_latency():
    with pytest.raises(wb.BuildError, match=r"not one of its thread blocks fits .* warp slots"):
        estimate(elementwise(4096, threads=1024), wb.Target(RTX_3090, threads_per_sm=512), quick=True)


def test_the_rules_pass_over_tiles_that_fit_no_sm():
    cramped = wb.Target(RTX_3090, threads_per_sm=128)
    assert wb.autoschedule(wb.ops.matmul(64, 64, 4096), cramped).trace.instructions


def test_it_never_looks_like_a_measurement_and_names_change_nothing():
    plain, odd = estimate(elementwise(2**20)), estimate(elementwise(2**20, name="gemm"))
    assert odd.us == plain.us
    assert repr(plain).startswith("≈ ")
    assert "estimated for RTX 3090" in plain._repr_html_()
    assert not hasattr(plain, "median_us")


def test_a_huge_kernel_is_estimated_without_enumerating_it():
    small, huge = (estimate(gpu_matmul(size, size, size), quick=True) for size in (4096, 2**20))
    assert 0.8 < huge.us / small.us / 256**3 < 3


@pytest.mark.parametrize("seed", range(16))
def test_any_schedule_that_builds_has_an_estimate(cases, seed):
    target = ("cuda -arch=sm_75", "cuda -arch=sm_90")[seed % 2]
    kernel, _, _ = build_what_fits(random_case(cases.one(seed), target)[0], target)
    for found in (kernel.estimate(), kernel.estimate(quick=True)):
        for launch in found.launches:
            assert 0 < launch.low_us < launch.us < launch.high_us < math.inf
            assert sum(launch.limits.values()) == pytest.approx(1)


def test_the_notes_are_about_a_call_and_not_its_setup():
    program = wb.ops.conv2d_winograd(1, 8, 8, 8, 8, tile=2, constant_weights=True)
    found = wb.build(wb.autoschedule(program, "cuda"), "cuda").estimate(quick=True)

    assert [launch.name for launch in found.launches if launch.setup] == ["kernel_pack"]
    assert found.notes and not any("kernel_pack" in note for note in found.notes)
