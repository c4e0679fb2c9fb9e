"""Which timings may be compared: those of one device model."""

from __future__ import annotations

import re

from workbench import History, Target
from workbench.schedule.history import Latency
from workbench.schedule.step import Step


def device_model(device: str) -> str:
    """A timing's device, less the number of threads, which is the schedule's choice."""
    return re.sub(r", \d+ threads?\b", "", device)


def comparable_latencies(history: History, target: Target) -> dict[Step, Latency]:
    """The latencies that may stand side by side: those of the device model that has timed a step last."""
    found = {}
    for step, timed_for, latency in history.results(Latency):
        if timed_for == target.without_card:
            found[step] = latency
    if not found:
        return {}
    newest = list(found.values())[-1]
    model = device_model(newest.device)
    return {step: latency for step, latency in found.items() if device_model(latency.device) == model}
