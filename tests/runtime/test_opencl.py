"""Any GPU schedule runs as OpenCL. A device is chosen, named and timed, and refuses what it cannot run."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, bound, inputs_for, row_reduction, two_stages
from support.fuzz import run_case
from support.opencl import OPENCL, running_on, use
from workbench.runtime.backends import opencl_devices
from workbench.runtime.backends.opencl_devices import CHOICE, Device, chosen_device, require_fit
from workbench.runtime.runners import runner_for, timing_device, why_not_timed

target = running_on(*OPENCL)

SUB_GROUPS = frozenset(("cl_intel_subgroups", "cl_intel_required_subgroup_size"))
PLAIN = Device("Plain 100", "GPU", "Acme", frozenset(), 256, (256, 256, 64), 32768, 2**30, None)
ABLE = replace(PLAIN, name="Able 2", kind="CPU", extensions=SUB_GROUPS | {"cl_khr_fp64"})


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_schedules(seed, target, cases):
    kernel, _, _ = run_case(cases.one(seed), target)  # compares with NumPy
    assert "__kernel" in kernel.source


def test_a_pipelined_matmul_moves_vectors_through_local_memory(target):
    sch = wb.autoschedule(wb.ops.matmul(64, 64, 96), "cuda -arch=sm_80 -max_shared_memory_per_block=16384")
    assert "pipeline" in sch.trace.as_python()
    source = assert_kernel_is_right(sch, target).source
    assert "vload4" in source and "__local float" in source and "barrier(CLK_LOCAL_MEM_FENCE);" in source


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_narrow_types_move_as_vectors(dtype, target):
    a = wb.placeholder((4, 16), dtype, name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((4, 16), lambda i, j: a[3 - i, j], name="B")]))
    sch.bind("i", "threadIdx.x")
    sch.vectorize("j")
    assert f"vstore{16 // np.dtype(dtype).itemsize}(" in assert_kernel_is_right(sch, target).source


def test_values_that_pass_through_global_memory_get_its_fence(target):
    a = wb.placeholder((8,), name="A")
    first = wb.compute((8,), lambda p: a[p] * 2, name="P")
    sch = wb.Schedule(wb.program([a], [first, wb.compute((8,), lambda q: first[7 - q], name="Q")]))
    whole = sch.add_unit_loop("p")
    sch.bind(whole, "blockIdx.x")
    sch.reverse_compute_at("Q", whole)
    for block in ("P", "Q"):
        sch.bind(sch.get_loops(block)[-1], "threadIdx.x")
    assert "CLK_GLOBAL_MEM_FENCE" in assert_kernel_is_right(sch, target).source


@pytest.mark.parametrize(("options", "shuffles"), [("", False), (" -thread_warp_size=16", True)])
def test_a_reduction_across_threads_uses_sub_groups_only_if_the_target_has_them(options, shuffles, target):
    sch = row_reduction(6, 100, wb.max, "int8")
    (i0, i1), (_, k1) = sch.split("i", [None, 3]), sch.split("k", [None, 32])
    for loop, tag in ((i0, "blockIdx.x"), (i1, "threadIdx.y"), (k1, "threadIdx.x")):
        sch.bind(loop, tag)
    assert ("sub_group" in assert_kernel_is_right(sch, target + options).source) == shuffles


def test_a_lone_work_item_sums_once_in_nested_loops_with_a_barrier(target):
    a, b = wb.placeholder((16,), name="A"), wb.placeholder((16, 6), name="B")
    k, r = wb.reduce_axis(16, "k"), wb.reduce_axis(6, "r")
    p = wb.compute((6,), lambda i: wb.sum(a[k] * b[k, i], k), name="P")
    sch = wb.Schedule(wb.program([a, b], [p, wb.compute((), lambda: wb.sum(p[r], r), name="Q")]))
    sch.reverse_compute_at("Q", "i")
    sch.compute_at(sch.cache_read("P", "A", "shared"), "k", preserve_unit_loops=True)
    sch.bind(sch.split(sch.get_loops("A_shared")[-1], [None, 3])[1], "threadIdx.z")
    sch.pipeline("k", stages=2)
    assert "barrier" in assert_kernel_is_right(sch, target).source


@pytest.mark.parametrize(("dtype", "function"), [("bfloat16", lambda x: x * 2), ("float32", lambda x: x // 3)])
def test_an_idle_work_item_passes_no_unwritten_value_to_a_function(dtype, function, target):
    # LLVM would take the call as proof that no work-item is idle, and let them all store.
    a = wb.placeholder((2, 10), dtype, name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((2, 10), lambda i, j: function(a[i, j]), name="B")]))
    fetch, store = sch.cache_read("B", "A", "local"), sch.cache_write("B", 0, "local")
    _, item = sch.split("j", [None, 16])
    sch.bind("i", "threadIdx.y")
    sch.bind(item, "threadIdx.x")
    sch.reverse_compute_at(store, item)
    sch.compute_at(fetch, item)
    assert assert_kernel_is_right(sch, target).source.count("if (j1 < 10)") == 1


def test_a_host_loop_passes_its_counter(target):
    sch = wb.Schedule(wb.ops.matmul(3, 8, 4))
    sch.bind("j", "blockIdx.x")
    assert "long i)" in assert_kernel_is_right(sch, target).source


def test_an_array_past_two_billion_elements_is_indexed_in_64_bits():
    source = wb.build(bound(wb.ops.matmul(2**17, 2**16, 1)), "opencl").source
    assert "const long" in source and "long long" not in source


def test_a_check_and_a_measurement_name_the_device(monkeypatch):
    target = wb.Target(use("opencl device", monkeypatch))
    a, w = wb.placeholder((64,), name="A"), wb.placeholder((64,), name="W", constant=True)
    scaled = wb.compute((64,), lambda i: w[i] * 2, name="scaled")
    program = wb.program([a, w], [wb.compute((64,), lambda i: a[i] + scaled[i], name="out")])
    kernel = wb.build(bound(program), target)

    check, time = kernel.check(), kernel.measure()

    assert check.ok and check.where == time.device == timing_device(target) == str(chosen_device())
    assert [(launch.name, launch.setup) for launch in time.launches] == [("scaled", True), ("out", False)]
    assert time.median_us > 0 and time.setup_us > 0 and why_not_timed(target) is None
    x, y = inputs_for(program)
    np.testing.assert_array_equal(kernel.bind(W=y)(x), x + 2 * y)


def scaled_sum(fault=""):
    """With a `fault`, a real runtime compiles that in place of the factor 2, as a faulty compiler might."""
    a, w = wb.placeholder((8,), name="A"), wb.placeholder((8,), name="W", constant=True)
    scaled = wb.compute((8,), lambda i: w[i] * 2, name="scaled")
    good = wb.build(bound(wb.program([a, w], [wb.compute((8,), lambda i: a[i] + scaled[i])])), "opencl")
    header = f"#ifdef __OPENCL_VERSION__\n#define TWO {fault or '2.0f'}\n#else\n#define TWO 2.0f\n#endif\n"
    return wb.Kernel(
        replace(good.module, source=header + good.source.replace("2.0f", "TWO")), good.program, good.reference
    )


def on_a_cpu_runtime(monkeypatch):
    use("opencl device", monkeypatch)
    if chosen_device().kind == "GPU":
        pytest.skip("needs an OpenCL runtime for CPUs")


def test_a_device_that_miscompiles_a_kernel_gives_no_result_and_no_time(monkeypatch):
    on_a_cpu_runtime(monkeypatch)
    x, y = inputs_for(scaled_sum().reference)
    for call in (lambda kernel: kernel(x, y), lambda kernel: kernel.bind(W=y)(x)):
        with pytest.warns(RuntimeWarning, match="runs on the emulator.*WRONG on the OpenCL CPU"):
            np.testing.assert_array_equal(call(scaled_sum(fault="3.0f")), x + 2 * y)
    with pytest.raises(wb.WorkbenchError, match=r"Cannot measure.*failed a check"):
        scaled_sum(fault="3.0f").measure()


def test_an_executors_device_gives_a_time_only_for_a_kernel_that_it_gets_right(monkeypatch):
    use("opencl device", monkeypatch)
    with ThreadPoolExecutor(1) as executor:
        assert scaled_sum().measure(executor=executor).median_us > 0
        with pytest.raises(wb.WorkbenchError, match=r"Cannot measure.*failed a check"):
            scaled_sum(fault="3.0f").measure(executor=executor)


def test_a_device_is_checked_once_for_all_calls_of_a_kernel(monkeypatch):
    on_a_cpu_runtime(monkeypatch)
    kernel, checks, check = scaled_sum(), [], wb.Kernel.check
    monkeypatch.setattr(wb.Kernel, "check", lambda *given, **named: checks.append(1) or check(*given, **named))
    x, y = inputs_for(kernel.reference)
    for got in (kernel(x, y), kernel(x, y), kernel.bind(W=y)(x)):
        np.testing.assert_array_equal(got, x + 2 * y)
    assert len(checks) == 1


def faulty_product():
    """A real runtime multiplies by W[0] throughout, which a bound W of ones hides."""
    a, w = wb.placeholder((8,), name="A"), wb.placeholder((8,), name="W")
    good = wb.build(bound(wb.program([a, w], [wb.compute((8,), lambda i: a[i] * w[i])])), "opencl")
    header = "#ifdef __OPENCL_VERSION__\n#define AT 0 * \n#else\n#define AT\n#endif\n"
    source = header + re.sub(r"W\[(.*?)\]", r"W[AT (\1)]", good.source)
    return wb.Kernel(replace(good.module, source=source), good.program, good.reference)


@pytest.mark.parametrize("is_sibling", [False, True], ids=["parent", "sibling"])
def test_a_pass_on_bound_values_vouches_for_no_others_but_a_failure_holds_for_all(is_sibling, monkeypatch):
    on_a_cpu_runtime(monkeypatch)
    kernel, x = faulty_product(), np.arange(8, dtype="float32")
    twin = kernel.bind(W=np.ones(8, "float32"))
    np.testing.assert_array_equal(twin(x), x)
    assert twin.check()

    with pytest.warns(RuntimeWarning, match="runs on the emulator"):
        np.testing.assert_array_equal(kernel.bind(W=x)(x) if is_sibling else kernel(x, x), x * x)
    with pytest.warns(RuntimeWarning, match="runs on the emulator"):
        twin(x)


def test_the_emulator_gives_values_and_never_a_time(monkeypatch):
    target = wb.Target(use("opencl emulator", monkeypatch))
    kernel = wb.build(bound(two_stages(lambda p, q: p[q] + 1).original), target)
    assert kernel.check().where == "emulator" and why_not_timed(target) == "no OpenCL device"
    with pytest.raises(wb.WorkbenchError, match=r"Cannot measure an OpenCL kernel.*emulator's time"):
        kernel.measure()


def install(monkeypatch, *devices, choice=""):
    monkeypatch.setattr(opencl_devices, "installed_devices", lambda: devices)
    monkeypatch.setenv(CHOICE, choice)


def test_with_no_runtime_the_emulator_is_used(monkeypatch):
    install(monkeypatch)
    assert runner_for(wb.build(bound(wb.ops.matmul(4, 4, 4)), "opencl").module).where == "emulator"


@pytest.mark.parametrize(("choice", "device"), [("", PLAIN), ("cpu", ABLE), ("ABLE", ABLE), ("emulator", None)])
def test_a_device_is_chosen_by_part_of_its_description(choice, device, monkeypatch):
    install(monkeypatch, PLAIN, ABLE, choice=choice)
    assert chosen_device() == device


def test_a_choice_that_names_nothing_lists_the_devices(monkeypatch):
    install(monkeypatch, PLAIN, choice="radeon")
    with pytest.raises(wb.WorkbenchError, match=r"'radeon'.*OpenCL GPU \(Plain 100, Acme\)"):
        chosen_device()


@pytest.mark.parametrize(
    ("program", "limits", "message"),
    [
        (wb.ops.conv2d_spatial_pack(1, 4, 4, 2, 16), {}, "sub-groups of 16, and the device lacks cl_intel_subgroups"),
        (wb.ops.matmul(4, 4, 4, "float64"), {}, "float64, and the device lacks cl_khr_fp64"),
        (wb.ops.matmul(64, 64, 64), {"threads_per_block": 8}, "allows 8 work-items"),
        (wb.ops.matmul(64, 64, 64), {"shared_per_block": 100}, "bytes of shared memory, and the device has 100"),
        (wb.ops.matmul(64, 64, 64), {"largest_array": 100}, "A takes 16,384 bytes"),
    ],
    ids=["sub-groups", "float64", "work-items", "shared memory", "array"],
)
def test_a_device_refuses_what_it_cannot_run_and_names_those_that_can(program, limits, message, monkeypatch):
    install(monkeypatch, replace(PLAIN, **limits), ABLE)
    module = wb.build(wb.autoschedule(program, "opencl"), "opencl").module
    with pytest.raises(wb.WorkbenchError, match=f"Plain 100.*{message}.*'Able 2' or 'emulator'"):
        runner_for(module)


def test_a_kernel_without_warp_scope_or_float64_asks_nothing_of_its_device():
    for program in (wb.ops.softmax(8, 512), wb.ops.matmul(32, 32, 32, "float16", "float16")):
        module = wb.build(wb.autoschedule(program, "opencl"), "opencl").module
        require_fit(module, PLAIN)
        assert "sub_group" not in module.source and "double" not in module.source
