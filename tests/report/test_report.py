import numpy as np
import pytest

import workbench as wb
from report.reported import mapped, naive_matmul, staged_transpose
from runtime.handmade import cpu_doubling
from support.tools import needs_nvrtc
from workbench.runtime import compile_cuda, kernel

H100 = "cuda -arch=sm_90"


def launch_of(sch, target=H100):
    (launch,) = wb.build(sch, target).report().launches
    return launch


def access_to(launch, buffer, writes=False):
    (access,) = (each for each in launch.accesses if (each.buffer, each.writes) == (buffer, writes))
    return access


@pytest.mark.parametrize(
    ("rule", "sectors", "ideal"),
    [
        pytest.param(lambda A, i, j: A[i, j], 4, 4, id="row"),
        pytest.param(lambda A, i, j: A[j, i], 32, 4, id="column"),
        pytest.param(lambda A, i, j: A[i, 0], 1, 1, id="broadcast"),
        pytest.param(lambda A, i, j: A[i, j + 1], 5, 4, id="shifted"),
        pytest.param(lambda A, i, j: A[i, 2 * j], 8, 4, id="every other"),
        pytest.param(lambda A, i, j: A[i, j // 2], 2, 2, id="pairs"),
        pytest.param(lambda A, i, j: A[255 - i, 127 - j], 4, 4, id="backwards"),
    ],
)
def test_sectors_of_a_global_read(rule, sectors, ideal):
    read = access_to(launch_of(mapped((256, 256), (128, 128), rule)), "A")

    assert (read.sectors, read.ideal_sectors, read.bank_ways) == (sectors, ideal, None)
    assert (read.block, read.scope, read.bytes, read.count) == ("B", "global", 4, 128 * 128)


@pytest.mark.parametrize(("dtype", "lanes", "size"), [("float32", 4, 16), ("float16", 4, 8), ("int8", 1, 1)])
def test_vectors_and_narrow_types_change_the_bytes_but_not_the_count(dtype, lanes, size):
    launch = launch_of(mapped((64, 128), (64, 128), lambda A, i, j: A[i, j], dtype=dtype, lanes=lanes))

    assert [(each.bytes, each.sectors, each.count) for each in launch.accesses] == [(size, size, 64 * 128)] * 2


@pytest.mark.parametrize(("padding", "ways"), [(0, 32), (1, 1), (2, 2), (4, 4)])
def test_padding_removes_the_bank_conflicts_of_a_transpose(padding, ways):
    launch = launch_of(staged_transpose(256, padding))

    assert (launch.grid, launch.block) == ((8, 8, 1), (32, 32, 1))
    assert launch.shared_bytes == pytest.approx(4 * 32 * (32 + padding), abs=16)
    assert access_to(launch, "A_shared").bank_ways == ways
    assert access_to(launch, "A_shared", writes=True).bank_ways == 1
    assert access_to(launch, "A").sectors == access_to(launch, "B", writes=True).sectors == 4
    assert launch.findings == [f"B reads A_shared with a {ways}-way bank conflict."] * (ways > 1)


def test_guards_and_choices_are_left_out_of_the_count():
    def padded(A, i, j):
        return wb.if_then_else(wb.all(i >= 1, i < 21, j >= 2, j < 32), A[i - 1, j - 2], 0.0)

    launch = launch_of(mapped((20, 30), (22, 35), padded))

    assert (access_to(launch, "A").count, access_to(launch, "B", writes=True).count) == (20 * 30, 22 * 35)


def test_a_choice_that_depends_on_data_counts_both_arms():
    launch = launch_of(mapped((3, 128), (1, 128), lambda A, i, j: wb.if_then_else(A[0, j] > 0, A[1, j], A[2, j])))

    assert access_to(launch, "A").count == 3 * 128


@pytest.mark.parametrize("n", [1000, 100_003])
def test_a_grid_too_large_to_enumerate_is_sampled(n):
    launch = launch_of(staged_transpose(n))

    assert [each.count for each in launch.accesses] == pytest.approx([n * n] * 4, rel=0.01)
    assert access_to(launch, "A_shared").bank_ways == pytest.approx(32, rel=0.05)


def test_intensity_and_the_roofline_bound():
    matmul = launch_of(naive_matmul(1024, 1024, 1024))
    doubling = launch_of(mapped((1024, 1024), (1024, 1024), lambda A, i, j: A[i, j] * 2))

    assert (matmul.flops, matmul.footprint_bytes) == (2 * 1024**3, 3 * 4 * 1024**2)
    assert matmul.intensity < 0.26
    assert (matmul.roofline.gflops, matmul.roofline.limited_by) == (67_000, "arithmetic")
    assert "Each element of B is read 1,024 times from global memory." in matmul.findings
    assert doubling.intensity == doubling.best_intensity == 1 / 8
    assert (doubling.roofline.gflops, doubling.roofline.limited_by) == (3350 / 8, "memory bandwidth")


def test_accesses_and_findings_compile_nothing(monkeypatch):
    monkeypatch.setattr(kernel, "in_worker", lambda *_, **__: pytest.fail("it compiled"))
    launch = launch_of(staged_transpose(64))

    assert len(launch.accesses) == 4 and launch.findings and launch.roofline.card == "H100"


@needs_nvrtc
def test_registers_come_from_ptxas_for_each_launch():
    sch = wb.Schedule(wb.ops.softmax(64, 32))
    for block in sch.blocks():
        sch.bind(sch.get_loops(block)[0], "threadIdx.x")
    built = wb.build(sch, H100)
    launches = built.report().launches

    assert len(launches) > 1
    assert {each.name: each.resources for each in launches} == compile_cuda(built.module).resources
    assert all(each.registers > 0 and each.spill_bytes == 0 and each.unavailable is None for each in launches)
    assert {each.occupancy.warps_per_sm for each in launches} <= set(range(2, 65, 2))


def test_an_architecture_that_does_not_compile_still_gets_a_report():
    launch = launch_of(staged_transpose(64), "cuda -arch=sm_999")

    assert launch.registers is None and launch.spill_bytes is None and "NVRTC" in launch.unavailable
    assert "unavailable" in repr(launch) and "at most 67% (1 block per SM" in repr(launch)


def test_a_launch_in_a_host_loop_is_reported_once():
    sch = wb.Schedule(wb.ops.matmul(5, 64, 8))
    blocks, threads = sch.split(sch.get_loops("C")[1], factors=[2, 32])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    launch = launch_of(sch)

    assert (launch.repeats, launch.flops, access_to(launch, "B").count) == (5, 2 * 64 * 8, 64 * 8)


def test_a_cpu_function_shows_threads_vectors_and_stack():
    sch = wb.Schedule(wb.ops.matmul(64, 16, 32))
    i, j, k = sch.get_loops("C")
    sch.reorder(k, j)
    sch.parallel(i)
    sch.vectorize(j)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), i)
    function = launch_of(sch, "cpu -mcpu=haswell -cores=4")

    assert (function.threads, function.vector_bytes, function.local_bytes) == (4, (32,), 64)
    assert function.flops == 2 * 64 * 16 * 32
    assert [(access_to(function, name).bytes, access_to(function, name).count) for name in "AB"] == [
        (4, 64 * 32 * 2),
        (32, 64 * 32 * 16),
    ]
    assert "4 of 4" in repr(function) and "sector" not in repr(function)


def test_the_report_reads_as_text_and_escapes_names_in_html():
    A = wb.placeholder((64, 64), "float32", name="A")
    sch = wb.Schedule(wb.program([A], [wb.compute((64, 64), lambda i, j: A[j, i] + 1, name="B")]))
    sch.bind(sch.get_loops("B")[1], "threadIdx.x")
    report = wb.build(sch, H100).report()
    report.launches[0].name = "<script>"

    assert "B reads A uncoalesced: 32 sectors where 4 would do." in repr(report)
    assert "roofline bound" in repr(report) and "µs" not in repr(report)
    assert "&lt;script&gt;" in report._repr_html_() and "<script>" not in report._repr_html_()


def test_a_kernel_with_no_schedule_has_no_report():
    with pytest.raises(wb.WorkbenchError, match="not built from"):
        cpu_doubling().report()


def test_the_reported_kernels_are_right():
    a = np.arange(40 * 40, dtype="float32").reshape(40, 40)

    np.testing.assert_array_equal(wb.build(staged_transpose(40, padding=1))(a), a.T)
