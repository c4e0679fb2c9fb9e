"""The model's fitted constants, and those that `make gpu` has refitted for one card."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from functools import cache
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import replace_file
from workbench.targets import Gpu

REFITS = Path(__file__).with_name("refits.json")


@dataclass(frozen=True, slots=True)
class Constants:
    """`python -m benchmarks.estimate` fits these. They are the same for every card and every kernel.

    The timings are from the FAIR Benchmark Hub for Auto-Tuning by Willemsen, van Nieuwpoort and van Werkhoven
    (doi:10.5281/zenodo.15364124).

    Attributes:
        boost: A GeForce or workstation card's real clock over its data sheet's.
        issue: The cycles that an instruction takes over the least, as for conflicts between register banks.
        l2_rate: The bytes that the L2 gives each SM in a cycle, when all of them ask.
        latency: A global load's latency on a busy card, over that on an idle one.
        staging_latency: The same for a shared tile, which waits for the last of many loads.
        spill_misses: The share of spilled words that go to the L2.
        contention: How units that are all busy slow each other. They combine as a norm of this order.
        hiding: How sharply more warps hide latency, as such an order.
        merging: The share that counts of what merged accesses to shared memory should save. NVRTC merges them, but
            the published kernels' compiler seldom did, so until our own are timed this is halfway.
        launch_us: The gap between two launches of a CUDA graph. The timings are too long to show it.
        clock: A correction to one card's clock, in its own refit.
    """

    boost: float = 1.1
    issue: float = 1.05
    l2_rate: float = 0.9
    spill_loads: float=0.3
    fill: float=0.5
    o1: float=4
    o2: float=4
    latency: float = 1.6
    staging_latency: float = 1
    spill_misses: float = 0.7
    contention: float = 2.2
    hiding: float = 5.0
    merging: float = 0.5
    launch_us: float = 1.2
    clock: float = 1.0


FITTED = Constants()


@dataclass(frozen=True, slots=True)
class Refit:
    """Constants for one card, from `timings` kernels. 80% of those are within a factor of e to the `spread`."""

    constants: Constants
    spread: float
    timings: int


def refit_for(gpu: Gpu) -> Refit | None:
    return _read().get(gpu.card)


def save_refit(card: str, refit: Refit) -> None:
    """Other cards' refits stay."""
    refits = {name: asdict(each) for name, each in (_read() | {card: refit}).items()}
    replace_file(REFITS, json.dumps(refits, indent=1, sort_keys=True).encode() + b"\n")
    _read.cache_clear()


@cache
def _read() -> dict[str, Refit]:
    names = [field.name for field in fields(Constants)]
    refits = {}
    try:
        for card, stored in json.loads(REFITS.read_bytes()).items():
            constants = Constants(*(float(stored["constants"][name]) for name in names))
            refits[card] = Refit(constants, float(stored["spread"]), int(stored["timings"]))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise WorkbenchError(f"{REFITS} is damaged ({error!r}). Restore it, or replace its text with {{}}.") from None
    return refits
