"""One sweep, and how the page is told of its cells."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench import Target
from workbench.report.display import format_bytes, format_time
from workbench.rules.knobs import Configuration
from workbench.runtime.turns import Ticket
from workbench.schedule.step import Step
from workbench.search.results import By
from workbench.search.sweeps import Sweep, SweepRow
from workbench.search.sweeps.grid import Grid
from workbench.search.sweeps.rows import METRICS
from workbench_widgets.common.formatting import format_configuration
from workbench_widgets.common.obstacles import obstacle_words
from workbench_widgets.state import View

_LONGEST_REASON = 600
_FAILED_CHECK = "It was opened, and failed its check."


@dataclass(eq=False)
class Run:
    """A cell's number is its place among the grid's configurations. `asked_target` is as the state's."""

    grid: Grid
    of_knobs: bool
    subject: str
    step: Step
    asked_target: str | Target
    target: Target
    by: By
    ticket: Ticket
    cells: dict[Step, int] = field(default_factory=dict)  # the steps of the history that are known to be cells
    table: Sweep | None = None  # until the device has answered
    stop: threading.Event = field(default_factory=threading.Event)
    running: bool = False
    error: str = ""

    @cached_property
    def configurations(self) -> list[Configuration]:
        return self.grid.configurations()

    @property
    def rows(self) -> dict[int, SweepRow]:
        """By cell. The sweep's thread goes on adding to the table's."""
        return self.table.finished.copy() if self.table is not None else {}

    @property
    def is_finished(self) -> bool:
        return len(self.rows) == len(self.configurations)

    def label(self, number: int) -> str:
        config = self.configurations[number]
        return format_configuration({name: config[name] for name in self.grid.axes})


def run_view(run: Run, wrong: frozenset[int]) -> View:
    """`wrong` are the cells that have failed a check since they were estimated or timed."""
    rows = run.rows
    for number in wrong & rows.keys():
        rows[number] = replace(rows[number], status="wrong", reason=_FAILED_CHECK, median_us=None, estimate=None)
    times = {number: row.us for number, row in sorted(rows.items()) if row.us is not None}
    return {
        "subject": run.subject,
        "state": _progress(run),
        "error": run.error,
        "obstacle": obstacle_words(run.ticket),
        "estimated": run.by == "estimate",
        "source": run.table.source if run.table is not None else "",
        "axes": [{"name": name, "values": list(map(str, values))} for name, values in run.grid.axes.items()],
        "cells": [_cell(run.label(number), rows.get(number)) for number in range(len(run.configurations))],
        "best": min(times, key=times.__getitem__) if times else None,
    }


def _progress(run: Run) -> str:
    if run.running:
        return "stopping" if run.stop.is_set() else "running"
    return "finished" if run.is_finished else "stopped"


def _cell(label: str, row: SweepRow | None) -> View:
    if row is None:
        return {"label": label, "status": "waiting", "figures": {}, "notes": [], "reason": "", "opens": False}
    figures = {metric: (row.figure(metric), row.text(metric)) for metric in METRICS if row.text(metric)}
    return {
        "label": label,
        "status": row.status,
        "figures": figures,
        "notes": _notes(row),
        "reason": row.reason[:_LONGEST_REASON],
        "opens": row.recipe is not None,
    }


def _notes(row: SweepRow) -> list[str]:
    notes = []
    if row.estimate:
        notes.append(row.estimate.range_text)
        if not row.estimate.compiled:
            notes.append("not compiled")
    elif row.median_us is not None and row.spread:
        notes.append(f"± {format_time(row.spread)}")
    if row.registers is not None:
        notes += [f"{row.registers} registers", f"{row.text('occupancy')} occupancy"]
    if row.spill_bytes:
        notes.append(f"spills {format_bytes(row.spill_bytes)}")
    return notes
