"""The report against Nsight Compute's counters."""

import csv
import os
import shutil
import subprocess
import sys

import pytest

import workbench as wb
from report.reported import mapped, staged_transpose
from runtime.handmade import needs_gpu

pytestmark = [needs_gpu, pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")]

METRICS = {
    "registers": "launch__registers_per_thread",
    "warps": "sm__maximum_warps_per_active_cycle_pct",
    "load sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "store sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "shared passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
}
# Device arrays keep the launch in the profiled process.
RUN = """
import sys, cupy, numpy, workbench as wb
kernel = wb.build(wb.load(sys.argv[1]))
kernel(*(cupy.asarray(numpy.ones(each.shape, each.dtype)) for each in kernel.inputs))
cupy.cuda.Device().synchronize()
"""


def profile(path, name):
    options = ["--clock-control=none", "--csv", "--print-units=base", f"--kernel-name={name}"]
    options.append(f"--metrics={','.join(METRICS.values())}")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["ncu", *options, sys.executable, "-c", RUN, path]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    if any(words in done.stdout + done.stderr for words in ("ERR_NVGPUCTRPERM", "Failed to initialize the profiler")):
        pytest.skip("the GPU's counters cannot be read here")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    values = {row["Metric Name"]: float(row["Metric Value"].replace(",", "")) for row in rows}
    return {label: values[metric] for label, metric in METRICS.items()}


@pytest.mark.parametrize(
    "make",
    [
        lambda: mapped((512, 512), (512, 512), lambda A, i, j: A[j, i]),
        lambda: mapped((512, 520), (512, 512), lambda A, i, j: A[i, j + 1]),
        lambda: mapped((512, 512), (512, 512), lambda A, i, j: A[i, j], lanes=4),
        lambda: staged_transpose(512),
        lambda: staged_transpose(512, padding=1),
    ],
)
def test_the_report_agrees_with_the_hardware_counters(make, tmp_path):
    sch = make()
    sch.save(tmp_path / "schedule.json")
    (launch,) = wb.build(sch).report().launches

    def total(scope, writes):
        chosen = [each for each in launch.accesses if (each.scope, each.writes) == (scope, writes)]
        return sum(each.count * 4 / each.bytes / 32 * (each.sectors or each.bank_ways) for each in chosen)

    measured = profile(tmp_path / "schedule.json", launch.name)

    assert (measured["registers"], measured["warps"]) == pytest.approx(
        (launch.registers, 100 * launch.occupancy.fraction), abs=0.01
    )
    assert measured["load sectors"] == pytest.approx(total("global", False), rel=0.02)
    assert measured["store sectors"] == pytest.approx(total("global", True), rel=0.02)
    # This counter also takes in passes lost to other users of the same memory.
    assert measured["shared passes"] == pytest.approx(total("shared", False), rel=0.25)
