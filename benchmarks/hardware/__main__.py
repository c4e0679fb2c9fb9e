"""Proves the workbench on this machine's GPU, and writes each stage's results to one JSON file as it ends.

With no GPU it rehearses: the same stages at tiny sizes, on the PTX interpreter, with no timing.
"""

import argparse
import json
import os
import platform
import sys
import time
from datetime import date
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import workbench as wb
from benchmarks.hardware import tables
from benchmarks.hardware.device import ROOT, Device, Row
from benchmarks.hardware.refit import refit
from benchmarks.hardware.stages import STAGES, Stage, allowance, run_stage
from workbench.files import replace_file
from workbench.runtime.backends.gpu import cupy_command
from workbench.targets import devices
from workbench.targets.cpus import host_cores
from workbench.toolchain.nvrtc_library import nvrtc_for

REHEARSAL = ROOT / "build" / "gpu-rehearsal.json"
_BYTES_PER_JOB = 3 * 2**30  # of the GPU: two contexts, the libraries' workspace and the arrays
_LIBRARIES = ("numpy", "torch", "triton", "cupy-cuda12x", "cupy-cuda13x", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")


def describe(device: Device) -> Row:
    """What the figures depend on."""
    gpu = None if device.rehearsal else devices.installed_gpu()
    versions = {name: found.version for name in _LIBRARIES for found in metadata.distributions(name=name)}
    return {
        "gpu": gpu and gpu.name,
        "cuda_version": gpu and gpu.cuda_version,
        "target": str(device.target),
        "compiler": str(nvrtc_for(device.target.gpu.capability)),
        "cores": host_cores(),
        "versions": {"python": platform.python_version(), **versions},
    }


def run(stages: list[Stage], device: Device, seconds: float, output: Path) -> bool:
    """Whether all passed. The file's other stages stay, if they are from the same machine."""
    machine = describe(device)
    results: Row = {"rehearsal": device.rehearsal, "machine": machine, "stages": {}}
    if output.exists():
        earlier = json.loads(output.read_bytes())
        results = earlier if earlier["machine"] == machine else results
    output.parent.mkdir(parents=True, exist_ok=True)
    deadline, summary = time.monotonic() + seconds, {}
    for at, stage in enumerate(stages):
        began = time.monotonic()
        print(f"{stage.name}:", flush=True)
        outcome = run_stage(stage, device, allowance(stages[at:], deadline - began), _show)
        if not device.rehearsal:
            outcome |= {"date": date.today().isoformat(), "seconds": round(time.monotonic() - began)}
        results["stages"][stage.name] = summary[stage.name] = outcome
        replace_file(output, json.dumps(results, indent=1, ensure_ascii=False).encode() + b"\n")
    print()
    for name, outcome in summary.items():
        print(f"{name:<10} {tables.tally(outcome)}")
    print(f"The results are in {output}.")
    return all(outcome["status"] in ("passed", "not run") for outcome in summary.values())


def _show(row: Row) -> None:
    """All but the hundreds of rows that only say that they passed."""
    figures = [f"{row['us']:,.1f} µs"] if "us" in row else []
    figures += [f"{row['ratio']:.2f}×"] if "ratio" in row else []
    if not row["ok"] or "table" in row or row.get("note"):
        mark = {True: "ok", False: "FAILED", None: "not run"}[row["ok"]]
        print(f"  {mark:<8}{row['name']}", *figures, row.get("note", ""), sep="  ", flush=True)


def main(arguments: list[str] | None = None) -> int:
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--rehearse", action="store_true", help="even where there is a GPU")
    parser.add_argument("--seconds", type=float, default=520, help="for all the stages together (default: 520)")
    parser.add_argument("--output", type=Path, help=f"by default {tables.RESULTS.relative_to(ROOT)}")
    options = parser.parse_args(arguments)
    if unknown := set(options.stages) - set(names):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}. There are: {', '.join(names)}")
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif failure := devices.driver_failure():
        parser.exit(1, f"{failure}.\n")
    rehearsal = devices.installed_gpu() is None
    if not rehearsal and find_spec("cupy") is None:
        parser.exit(1, f"Using the GPU needs CuPy. Run: {cupy_command()}\n")
    output = options.output or (REHEARSAL if rehearsal else tables.RESULTS)
    if output.exists() and (why := _why_kept(output, rehearsal)):
        parser.exit(1, f"{output} is left as it is: {why}. Give another --output.\n")

    target = wb.Target("cuda")
    device = Device(target, rehearsal, max(1, min(host_cores(), target.gpu.memory_bytes // _BYTES_PER_JOB)))
    print("There is no GPU, so this is a rehearsal, and nothing is timed." if rehearsal else f"On {target}.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # every core has a process of its own
    with TemporaryDirectory() as cache:  # a bare checkout lacks platformdirs
        os.environ.setdefault("WORKBENCH_CACHE_DIR", cache)
        chosen = [stage for stage in STAGES if stage.name in (options.stages or names)]
        passed = run(chosen, device, options.seconds, output)
        if output == tables.RESULTS:
            tables.update_docs()
            print(refit(json.loads(output.read_bytes())))
    return 0 if passed else 1


def _why_kept(output: Path, rehearsal: bool) -> str | None:
    try:
        measured = not json.loads(output.read_bytes())["rehearsal"]
    except (ValueError, LookupError, TypeError):
        return "it is not a file of these results"
    return "it holds measurements, and this is a rehearsal" if measured and rehearsal else None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except wb.WorkbenchError as error:
        sys.exit(str(error))
