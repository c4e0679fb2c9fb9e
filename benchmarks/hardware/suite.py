"""The tests that need a GPU, and those whose kernels then run on it in place of the emulator."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

from benchmarks.hardware.device import ROOT, Device, Row, attempted

NEED_A_GPU = ("runtime/test_gpu.py", "runtime/test_baselines.py", "interop/test_operator_on_gpu.py")
GAIN_BY_A_GPU = (
    "intrinsics/test_kernels.py",
    "intrinsics/test_rules.py",
    "codegen/test_meanings.py",
    "lower/test_async_copies.py",
    "lower/test_global_exchange.py",
    "lower/test_memory.py",
    "lower/test_ragged_edges.py",
    "lower/test_reductions.py",
    "lower/test_tables.py",
    "lower/test_warp_scope.py",
)
PROFILED = "report/test_report_gpu.py"  # other work on the GPU would show in its counters
_MISSING = "No module named|Reading SASS needs"


def gpu_tests(device: Device) -> Iterator[Row]:
    """A rehearsal only collects the tests that the emulator has already passed."""
    files = [(name, False) for name in NEED_A_GPU] + [(name, device.rehearsal) for name in GAIN_BY_A_GPU]
    with ThreadPoolExecutor(device.jobs) as pool:
        yield from pool.map(lambda file: attempted({"name": file[0]}, partial(_run, *file)), files)
    yield attempted({"name": PROFILED}, _run, PROFILED, False)


def _run(name: str, only_collect: bool) -> Row:
    with TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}", *["--collect-only"] * only_collect]
        command = [sys.executable, "-m", "pytest", *options, f"tests/{name}"]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if not report.exists():
            return {"ok": False, "note": (done.stdout + done.stderr)[-2000:]}
        cases = list(ElementTree.parse(report).iter("testcase"))

    passed, skipped, failed = 0, 0, {}
    for case in cases:
        problems = [*case.iter("failure"), *case.iter("error")]
        # bfloat16 and reading SASS need packages that a bare machine may lack.
        if case.find("skipped") is not None or any(re.search(_MISSING, each.text or "") for each in problems):
            skipped += 1
        elif problems:
            failed[case.get("name")] = (problems[0].text or "")[-2000:]
        else:
            passed += 1
    note = "collected" if only_collect and not cases else f"{passed} passed, {len(failed)} failed, {skipped} skipped"
    return {"ok": not failed and (passed > 0 or None), "note": note, "failed": failed}
