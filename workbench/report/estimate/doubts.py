"""Why an estimate may be further off than those that were tested, and by how much."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import isclose
from typing import NamedTuple

from workbench.report.estimate.constants import ANY_CARD, Calibration
from workbench.report.estimate.launches import LaunchWork
from workbench.report.estimate.model import Limit
from workbench.targets import Gpu
from workbench.targets.cards import Card, card_named

_FITTED_ARCHITECTURES = (75, 80, 86)
_NOTABLE_SHARE = 0.2


class Doubt(NamedTuple):
    """It widens the range by a factor of e to the `spread`, which is judged and not fitted. Squares of spreads add."""

    spread: float
    reason: str


def about_card(gpu: Gpu, calibration: Calibration) -> Iterator[Doubt]:
    listed = card_named(gpu.card)
    if listed and _differs(gpu, listed):
        yield Doubt(0.15, f"The target's figures are not those of a standard {gpu.card}.")
    if calibration.card != ANY_CARD:
        return
    if listed is None:
        yield Doubt(0.3, f"The {gpu.card} is not a known card, so it is taken to have the SMs of a like one.")
    if gpu.capability in _FITTED_ARCHITECTURES:
        yield Doubt(0.12, f"No timing from the {gpu.card} backs the model, and its real clock may differ.")
    else:
        yield Doubt(0.2, f"No timing from an {gpu.name} card backs the model.")


def _differs(gpu: Gpu, card: Card) -> bool:
    """A maker's own version of a card may be clocked a little higher."""
    pairs = (gpu.sms, card.sms), (gpu.clock_mhz, card.clock_mhz), (gpu.memory_gb_per_s, card.memory_gb_per_s)
    return not all(isclose(given, standard, rel_tol=0.25) for given, standard in pairs)


def about_launch(launch: LaunchWork, limits: Mapping[Limit, float], why_uncompiled: str | None) -> Iterator[Doubt]:
    issued = launch.work.instructions
    name = launch.name

    def matters(*some: Limit) -> bool:
        return sum(limits.get(limit, 0) for limit in some) >= _NOTABLE_SHARE

    if why_uncompiled:
        yield Doubt(0.3, f"Registers, spills and instructions are guessed from the source: {why_uncompiled}.")
    if issued.tensor_flops:
        yield Doubt(0.4, "No measurement backs the model of the tensor cores yet.")
    if matters(Limit.SPILLS):
        yield Doubt(0.6, f"{name} keeps values in local memory, whose cost depends on what the caches hold.")
    if matters(Limit.LAUNCH):
        yield Doubt(0.25, "Short launches depend on how they are started. This is for a CUDA graph.")
    if matters(Limit.WARPS, Limit.BARRIERS):
        yield Doubt(0.25, f"{name} spends much of its time waiting, and latencies vary with the load.")
    if matters(Limit.DRAM, Limit.L2):
        yield Doubt(0.2, f"{name} depends on what the L2 holds, which few of the fitted timings test.")
    if matters(Limit.CONSTANT, Limit.ISSUE) or issued.float64:
        yield Doubt(0.25, f"{name} leans on integers, float64, special functions or constants, which no timing tests.")
    if launch.is_rough:
        yield Doubt(0.5, f"A loop of {name} could be counted only roughly in the machine code.")
    if launch.calls_unknown_code:
        yield Doubt(1.5, f"{name} calls an intrinsic of your own, whose code the model cannot count.")
    if launch.branches_on_data:
        yield Doubt(0.5, f"{name} branches on its data, and both arms are counted.")
