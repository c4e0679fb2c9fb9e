"""One configuration of a sweep, and what was found for it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from workbench.errors import WorkbenchError, did_you_mean
from workbench.ir.program import Program
from workbench.report.display import format_time
from workbench.report.estimate import Estimate
from workbench.report.estimate.results import format_estimate
from workbench.schedule import Schedule, Trace
from workbench.schedule.step import Move
from workbench.schedule.trace import perform
from workbench.search.results import By, format_us
from workbench.search.trials import Status

Metric = Literal["latency", "registers", "occupancy"]
METRICS: tuple[Metric, ...] = ("latency", "registers", "occupancy")


@dataclass(frozen=True, slots=True)
class Recipe:
    """A schedule as text, which takes far less memory than its steps. `moves` are by the length of their traces."""

    original: Program
    seed: int
    steps: str
    moves: Mapping[int, Move]

    @staticmethod
    def of(sch: Schedule) -> Recipe:
        moves = {step.length: step.move for step in sch.step.lineage() if step.move}
        return Recipe(sch.original, sch.seed, sch.trace.as_python(), moves)

    def replayed(self) -> Schedule:
        sch = Schedule(self.original, self.seed)
        variables: dict[str, Any] = {}
        for length, instruction in enumerate(Trace.from_python(self.steps), 1):
            perform(instruction, sch, variables)
            if length in self.moves:
                sch.step = replace(sch.step, move=self.moves[length])
        return sch


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class SweepRow:
    """One configuration of a sweep. `row[name]` gives a knob, a factor or any other column of `Sweep.records`."""

    config: dict[str, Any]
    """The value of every knob, or of each factor that was swept, by name."""
    by: By
    """Where its latency comes from: "measurement" or "estimate"."""
    status: Status
    """One of "ok", "refused" (by a primitive, the compiler or the device), "wrong", "fault" and "timeout"."""
    reason: str = ""
    """Why it has no latency, or that the program is inaccurate. Otherwise empty."""
    median_us: float | None = None
    """The measured time in microseconds. None for an estimate."""
    spread: float | None = None
    """Half the interquartile range of the timed samples, in microseconds."""
    estimate: Estimate | None = None
    """In a sweep by estimate, its `Estimate`. None in a measured sweep."""
    launch: str | None = None
    """The launch that `registers`, `spill_bytes` and `occupancy` are of: the longest. None unless NVRTC compiled it."""
    registers: int | None = None
    """Those of one thread."""
    spill_bytes: int | None = None
    """The bytes that a thread stores to memory for want of registers."""
    occupancy: float | None = None
    """The share of an SM's warp slots that it can fill, from 0 to 1."""
    recipe: Recipe | None = None

    @property
    def ok(self) -> bool:
        """Whether it has a latency. A measured one has passed its check."""
        return self.status == "ok"

    @property
    def us(self) -> float | None:
        """The latency in microseconds: `median_us`, or else the estimate. None if it is not `ok`."""
        return self.estimate.us if self.estimate else self.median_us

    @property
    def schedule(self) -> Schedule:
        """A new copy of its schedule. If a primitive refused it, there is none, and a `WorkbenchError` says why."""
        if self.recipe is None:
            raise WorkbenchError(f"There is no schedule for {self.label}. {self.reason}")
        return self.recipe.replayed()

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.config.items())

    def figure(self, metric: Metric) -> float | None:
        return {"latency": self.us, "registers": self.registers, "occupancy": self.occupancy}[metric]

    def text(self, metric: Metric) -> str:
        """`figure` as it is written, or nothing. An estimate has its "≈"."""
        figure = self.figure(metric)
        if figure is None:
            return ""
        if metric == "latency":
            return format_estimate(figure) if self.estimate else format_time(figure)
        return f"{figure:.0%}" if metric == "occupancy" else str(figure)

    def record(self) -> dict[str, Any]:
        found = {
            "status": self.status,
            "measured_us": self.median_us,
            "spread_us": self.spread,
            "estimated_us": self.estimate.us if self.estimate else None,
            "registers": self.registers,
            "spill_bytes": self.spill_bytes,
            "occupancy": self.occupancy,
            "reason": self.reason,
        }
        config = {}
        for name, value in self.config.items():
            column = name
            while column in found or (column != name and column in self.config):
                column = f"knob_{column}"
            config[column] = value
        return config | found

    def __getitem__(self, column: str) -> Any:
        record = self.record()
        if column not in record:
            raise KeyError(f"A row has no column {column!r:.80}. {did_you_mean(str(column), record)}")
        return record[column]

    def __repr__(self) -> str:
        outcome = f"{self.status}: {self.reason:.100}" if self.us is None else format_us(self.us, self.by)
        return f"<{self.label}: {outcome}>"
