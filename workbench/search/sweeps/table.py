"""What a sweep returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, overload

from workbench.errors import WorkbenchError, did_you_mean
from workbench.report.display import aligned, format_bytes, html_row, html_table
from workbench.search.results import By
from workbench.search.sweeps.grid import Axes
from workbench.search.sweeps.rows import Metric, SweepRow
from workbench.targets import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS_SHOWN = 64
_REASON_IN_TEXT = 120


@dataclass(repr=False, eq=False)
class Sweep(Sequence[SweepRow]):
    """What `wb.sweep` returns: a sequence of rows, one for each configuration. The last axis changes fastest."""

    target: Target
    """The target, with the device's own values for the options that were left out."""
    by: By
    """Where every latency comes from: "measurement" or "estimate"."""
    device: str
    """The model of the device that timed the rows, or the card that the estimates are for."""
    axes: Axes
    """The values of each knob or factor that was swept, by name."""
    start: dict[str, Any]
    """The configuration that it was given: the schedule's own factors, or the knobs' defaults."""
    stopped: bool = False
    """Whether `stop` or an interrupt cut it short. It then has only the rows that were finished."""
    finished: dict[int, SweepRow] = field(default_factory=dict)

    @property
    def rows(self) -> list[SweepRow]:
        """The rows, as a list."""
        return [row for _, row in sorted(self.finished.copy().items())]  # another thread may be adding to them

    def __len__(self) -> int:
        return len(self.finished)

    def __iter__(self) -> Iterator[SweepRow]:
        return iter(self.rows)

    @overload
    def __getitem__(self, index: int) -> SweepRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[SweepRow]: ...
    @overload
    def __getitem__(self, index: str) -> list[Any]: ...

    def __getitem__(self, index: int | slice | str) -> SweepRow | list[Any]:
        """A row, a list of rows, or by its name, a column of `records()`."""
        if isinstance(index, str):
            return [row[index] for row in self]
        return self.rows[index]

    @property
    def best(self) -> SweepRow:
        """The row with the least latency. It raises a `WorkbenchError` if none has one."""
        timed = [row for row in self if row.us is not None]
        if not timed:
            first = f" The first is {self[0].status}: {self[0].reason}" if self else ""
            raise WorkbenchError(f"There is no best row: none of {len(self)} has a latency.{first}")
        return min(timed, key=lambda row: row.us or 0.0)

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each row, as `pandas.DataFrame` and `csv.DictWriter` take them.

        After the configuration come `status`, `measured_us`, `spread_us`, `estimated_us`, `registers`, `spill_bytes`,
        `occupancy` and `reason`. A knob that has one of those names gets `knob_` before it.
        """
        return [row.record() for row in self]

    def plot(self, metric: Metric = "latency", x: str | None = None, y: str | None = None) -> Figure:
        """A new matplotlib figure of "latency", "registers" or "occupancy": a line over `x`, or with `y` a heat map.

        By default they are the first two axes that have several values, the first of them down the side. Where
        further axes vary, each point shows the fastest row that it stands for.
        """
        from workbench.search.sweeps.plots import figure_of  # loads matplotlib

        for name in (x, y):
            if name is not None and (not isinstance(name, str) or name not in self.axes):
                raise WorkbenchError(f"{name!r:.80} was not swept. {did_you_mean(str(name), self.axes)}")
        return figure_of(self, metric, x, y)

    @property
    def source(self) -> str:
        return f"estimated for {self.device}" if self.by == "estimate" else f"measured on the {self.device}"

    def _title(self) -> str:
        statuses = Counter(row.status for row in self)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        noun = "configuration" if len(self) == 1 else "configurations"
        stopped = " (stopped)" if self.stopped else ""
        return f"{len(self):,} {noun}{stopped}, {self.source}: {counts or 'none'}"

    def _cells(self) -> list[tuple[str, ...]]:
        """The headings, and then the rows that are shown. The best always is."""
        best = self.best if any(row.ok for row in self) else None
        shown = [(at, row) for at, row in enumerate(self) if at < _MOST_ROWS_SHOWN or row is best]
        has_usage = any(row.registers is not None for row in self)
        latency = "estimated latency" if self.by == "estimate" else "measured latency"
        usage = ("registers", "occupancy") if has_usage else ()
        table = [("", *self.axes, latency, *usage, "")]
        for at, row in shown:
            values = [repr(row.config[name]) for name in self.axes]
            figures = [row.text("registers"), row.text("occupancy")] if has_usage else []
            table.append((str(at), *values, row.text("latency") or row.status, *figures, self._remarks(row, best)))
        return table

    def _remarks(self, row: SweepRow, best: SweepRow | None) -> str:
        remarks = []
        if row is best:
            remarks.append("best")
        if row.config == self.start:
            remarks.append("as given")
        if row.spill_bytes:
            remarks.append(f"spills {format_bytes(row.spill_bytes)}")
        if row.reason:
            remarks.append(" ".join(row.reason.split()))
        return "; ".join(remarks)

    def _notes(self, shown: int) -> list[str]:
        notes = []
        if shown < len(self):
            notes.append(f"{len(self) - shown:,} more rows are not shown.")
        if self.by == "estimate":
            notes.append("No kernel was run or checked.")
        if any(row.estimate and not row.estimate.compiled for row in self):
            notes.append("No machine code was read, so the estimates are rougher than usual.")
        return notes

    def __repr__(self) -> str:
        cells = [(*row[:-1], _shortened(row[-1])) for row in self._cells()]
        return "\n".join([self._title(), *aligned(cells), *self._notes(len(cells) - 1)])

    def _repr_html_(self) -> str:
        headings, *rows = self._cells()
        table = html_table([html_row(headings, len(headings)), *(html_row(row, 1) for row in rows)])
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes(len(rows)))
        return f'<div class="workbench-sweep"><p>{escape(self._title())}</p>{table}{notes}</div>'


def _shortened(text: str) -> str:
    return text if len(text) <= _REASON_IN_TEXT else f"{text[: _REASON_IN_TEXT - 1]}…"
