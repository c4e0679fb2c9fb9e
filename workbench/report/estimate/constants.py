"""The model's constants: those fitted for all cards, and each card's own refit. `constants.json` holds them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import replace_file
from workbench.targets import Gpu

FILE = Path(__file__).with_name("constants.json")
ANY_CARD = "any card"


@dataclass(frozen=True, slots=True)
class Constants:
    """The defaults are where a fit starts. None of them belongs to one kind of kernel.

    The stored ones are fitted to timings from the FAIR Benchmark Hub for Auto-Tuning by Willemsen, van Nieuwpoort and
    van Werkhoven (doi:10.5281/zenodo.15364124).

    Attributes:
        boost: A GeForce or workstation card's real clock over its data sheet's.
        issue: The cycles that an instruction takes over the least, as for conflicts between register banks.
        l2_rate: The share of its bandwidth that the L2 reaches.
        latency: A global load's latency on a busy card, over that on an idle one.
        spill_load: The L2 traffic of a reloaded word, over its own size.
        spill_store: The same for a spilled word.
        contention: How units that are all busy slow each other. Their times combine as a norm of this order.
        hiding: How sharply more warps hide latency, as such an order.
        merging: The share that counts of what merged accesses to shared memory should save. NVRTC merges them, and
            the published kernels' compiler seldom did. It is a compromise, and not fitted to those.
        launch_us: The cost of a launch in a CUDA graph. The published kernels are too long to show it.
        clock: A correction to one card's clock, in its own refit.
    """

    boost: float = 1.1
    issue: float = 1.05
    l2_rate: float = 0.9
    latency: float = 1.5
    spill_load: float = 0.5
    spill_store: float = 1.0
    contention: float = 3.0
    hiding: float = 4.0
    merging: float = 0.33
    launch_us: float = 1.2
    clock: float = 1.0


@dataclass(frozen=True, slots=True)
class Calibration:
    """Constants for `card`, which may be `ANY_CARD`, fitted to so many `timings`.

    Most estimates are within a factor of e to the `spread`, before any doubt about one kernel.
    """

    card: str
    constants: Constants
    spread: float
    timings: int


def calibration_for(gpu: Gpu) -> Calibration:
    """The card's own, if it has one."""
    stored = stored_calibrations()
    return stored.get(gpu.card) or stored[ANY_CARD]


@cache
def stored_calibrations() -> dict[str, Calibration]:
    """By card."""
    try:
        entries = json.loads(FILE.read_bytes())
        calibrations = [Calibration(**entry | {"constants": Constants(**entry["constants"])}) for entry in entries]
    except (ValueError, LookupError, TypeError) as error:
        raise WorkbenchError(f"{FILE} is damaged ({error}). Restore it, or install the workbench again.") from None
    return {calibration.card: calibration for calibration in calibrations}


def store_calibrations(*calibrations: Calibration) -> None:
    """Those of other cards stay."""
    merged = stored_calibrations() | {calibration.card: calibration for calibration in calibrations}
    replace_file(FILE, json.dumps([asdict(each) for each in merged.values()], indent=1).encode() + b"\n")
    stored_calibrations.cache_clear()
