"""Fits the model's constants to measured times. It uses only NumPy, since `make gpu` may have no SciPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workbench.report.estimate.constants import Calibration, Constants
from workbench.report.estimate.launches import LaunchWork
from workbench.report.estimate.model import launch_times, total
from workbench.targets import Gpu

_ROUNDS = 12
_STEP = 0.02
_LARGEST_MOVE = 0.4  # of a constant's logarithm, in one round
_TYPICAL_ERROR = 0.1  # larger ones count less than squares, so that a few strange kernels do not steer the fit
# Nothing issues faster than the hardware, and limits that overlap take no longer than their sum.
_LEAST = {"issue": 1.0, "contention": 1.2, "hiding": 1.2}
_TINY = 1e-3
_COVERED = 0.8
_LEAST_SPREAD = 0.15  # kernels unlike the fitted ones stray further than those do
_PULL = 0.3  # towards the start, which holds a constant that the timings say nothing of


@dataclass(frozen=True, slots=True)
class Timing:
    """A call's measured time, and the launches that it makes."""

    launches: Sequence[LaunchWork]
    gpu: Gpu
    us: float

    def estimate_us(self, constants: Constants) -> float:
        return sum(each.repeats * total(launch_times(each.work, self.gpu, constants)) for each in self.launches)


def log_errors(timings: Sequence[Timing], constants: Constants) -> NDArray[np.float64]:
    """The logarithm of each estimate over its measurement."""
    return np.log([each.estimate_us(constants) / each.us for each in timings])


def calibrate(card: str, timings: Sequence[Timing], start: Constants, free: Sequence[str]) -> Calibration:
    """The constants that `fit` finds, and how far from them the timings lie."""
    constants = fit(timings, start, free)
    return Calibration(card, constants, spread_of(timings, constants), len(timings))


def spread_of(timings: Sequence[Timing], constants: Constants) -> float:
    spread = float(np.quantile(np.abs(log_errors(timings, constants)), _COVERED))
    return round(max(spread, _LEAST_SPREAD), 3)


def fit(timings: Sequence[Timing], start: Constants, free: Sequence[str]) -> Constants:
    """Moves the constants named `free`, by Gauss-Newton on their logarithms with weights that make the loss robust."""

    def errors_at(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        return log_errors(timings, replace(start, **dict(zip(free, np.exp(logs).tolist(), strict=True))))

    first = np.log([getattr(start, name) for name in free])
    logs = first.copy()
    floor = np.log([_LEAST.get(name, _TINY) for name in free])
    identity = np.eye(len(logs))
    for _ in range(_ROUNDS):
        errors = errors_at(logs)
        slopes = np.column_stack([(errors_at(logs + _STEP * unit) - errors) / _STEP for unit in identity])
        weights = (1 + (errors / _TYPICAL_ERROR) ** 2) ** -0.25
        system = np.vstack([slopes * weights[:, None], _PULL * identity])
        wanted = np.concatenate([-errors * weights, _PULL * (first - logs)])
        # A constant that is pressed against its floor stays there, and the others make up for it.
        system[:, (logs <= floor) & (system.T @ wanted < 0)] = 0
        move = np.clip(np.linalg.lstsq(system, wanted)[0], -_LARGEST_MOVE, _LARGEST_MOVE)
        logs = np.maximum(logs + move, floor)
        if np.abs(move).max() < _STEP / 4:
            break
    rounded = [float(f"{value:.3g}") for value in np.exp(logs)]
    return replace(start, **dict(zip(free, rounded, strict=True)))
