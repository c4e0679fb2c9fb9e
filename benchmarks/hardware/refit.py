"""python -m benchmarks.hardware.refit [FILE]: refits the latency estimate for the card that `make gpu` has timed."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import workbench as wb
from benchmarks.hardware.device import Row
from benchmarks.hardware.tables import RESULTS
from workbench.report.estimate.constants import ANY_CARD, FILE, store_calibrations, stored_calibrations
from workbench.report.estimate.fitting import Timing, calibrate, log_errors
from workbench.report.estimate.launches import works_of
from workbench.runtime import compile_cuda

# These are our own kernels, long and short, so they show what the published ones cannot.
FREE = (
    "clock",
    "issue",
    "l2_rate",
    "latency",
    "spill_load",
    "spill_store",
    "contention",
    "hiding",
    "merging",
    "launch_us",
)
FEWEST_TIMINGS = 30


def timing_of(kernel: wb.Kernel, us: float, compiled: bool = True) -> Timing:
    works = works_of(kernel.module, kernel.lowered, compile_cuda(kernel.module) if compiled else None)
    return Timing([launch for launch in works if not launch.setup], kernel.target.gpu, us)


def _timings(rows: list[Row], target: wb.Target) -> list[Timing]:
    programs = {row["name"]: row["definition"] for row in rows if "definition" in row}
    timings = []
    with TemporaryDirectory() as folder:
        path = Path(folder, "schedule.json")
        for row in rows:
            if row["ok"] and "us" in row and row["program"] in programs:
                path.write_text(json.dumps(row["schedule"] | {"program": programs[row["program"]]}))
                timings.append(timing_of(wb.build(wb.load(path), target), row["us"]))
    return timings


def refit(results: Row) -> str:
    """Stores constants for the card, if they do better than those for any card. It returns what it found."""
    target = wb.Target(results["machine"]["target"])
    card = target.gpu.card
    timings = _timings(results["stages"].get("timings", {}).get("rows", []), target)
    if len(timings) < FEWEST_TIMINGS:
        return f"The estimate is not refitted: that needs {FEWEST_TIMINGS} timings, and there are {len(timings)}."

    # Each half is tested on a fit to the other.
    start = stored_calibrations()[ANY_CARD].constants
    halves = timings[::2], timings[1::2]
    unseen = [
        log_errors(tested, calibrate(card, fitted, start, FREE).constants) for fitted, tested in (halves, halves[::-1])
    ]
    before = _median_error(log_errors(timings, start))
    after = _median_error(np.concatenate(unseen))
    found = (
        f"The estimate's median error on the {card} is {before:.0%}, and {after:.0%} when refitted to other timings."
    )
    if after >= before:
        return f"{found} So it stays as it is."
    store_calibrations(calibrate(card, timings, start, FREE))
    return f"{found} The refit is in {FILE}."


def _median_error(logs: np.ndarray) -> float:
    return float(np.median(np.abs(np.expm1(logs))))


if __name__ == "__main__":
    file = Path(sys.argv[1]) if sys.argv[1:] else RESULTS
    try:
        print(refit(json.loads(file.read_bytes())))
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"Cannot read the results of make gpu from {file}: {error!r}")
    except wb.WorkbenchError as error:
        sys.exit(str(error))
