"""What a search for points found, as a sequence, a table and a figure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import TYPE_CHECKING, Any, overload

from workbench.winograd.assessment import Assessment
from workbench.winograd.naming import error_text, points_text
from workbench.winograd.tables import COLOURS, GREY, INTEGER_STAGES, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Candidate(Assessment):
    """A set of points. Its error, operations and cost are those of the points alone, without `scales`."""

    points: tuple[Any, ...]
    """Fractions for `conv2d_winograd(points=...)`. Where the two axes differ, it is a pair of such tuples."""
    scales: tuple[Any, ...] | None
    """For `conv2d_winograd(scales=...)`, or None if no scaling makes these points more accurate or cheaper."""
    scaled: Assessment
    """The error, operations and cost with `scales`."""
    is_default: bool
    """Whether these are the points that the convolution has if it is given none."""

    @property
    def _loss(self) -> float:
        return max(self.bits.values()) if self.bits else self.error

    def __repr__(self) -> str:
        loss = f"{self._loss} bits" if self.bits else f"error {error_text(self.error, 2)}"
        text = f"{points_text(self.points)}: {loss}, cost {self.cost}"
        if self.scales:
            text += f"; with its scales, error {error_text(self.scaled.error, 2)}, cost {self.scaled.cost}"
        return text


def pareto_front(figures: Sequence[tuple[float, float]]) -> list[int]:
    """The places of the (cost, loss) pairs that no other equals in one and beats in the other, the cheapest first."""
    front = []
    least = inf
    for place in sorted(range(len(figures)), key=figures.__getitem__):
        if figures[place][1] < least:
            front.append(place)
            least = figures[place][1]
    return front


@dataclass(frozen=True, repr=False)
class PointSearch(Sequence[Candidate]):
    """Sets of points, the most accurate first. It displays as a table."""

    _subject: str
    _candidates: tuple[Candidate, ...]

    @overload
    def __getitem__(self, index: int) -> Candidate: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Candidate, ...]: ...
    def __getitem__(self, index: int | slice) -> Candidate | tuple[Candidate, ...]:
        return self._candidates[index]

    def __len__(self) -> int:
        return len(self._candidates)

    @property
    def default(self) -> Candidate:
        """The one with the default points."""
        return next(candidate for candidate in self if candidate.is_default)

    @property
    def front(self) -> tuple[Candidate, ...]:
        """The Pareto front of the points alone, the cheapest first: nothing else is both as cheap and as accurate."""
        return tuple(self[place] for place in self._front_places)

    @property
    def _front_places(self) -> list[int]:
        return pareto_front([(candidate.cost, candidate._loss) for candidate in self])

    def _table(self) -> Table:
        figures = [f"{stage} bits" for stage in INTEGER_STAGES] + ["int32"]
        scaled = []
        if not self.default.bits:
            figures = ["error", "of default"]
            scaled = ["scaled error", "scaled cost"]
        rows = [["", "points", *figures, "cost", "additions", "multiplications", *scaled, ""]]
        front = self._front_places
        for place, candidate in enumerate(self):
            per_call = [candidate.operations[stage] for stage in ("data_pack", "inverse")]
            additions = sum(each.additions for each in per_call)
            multiplications = sum(each.multiplications for each in per_call)
            row = [str(place), points_text(candidate.points), *self._figures(candidate)]
            row += map(str, (candidate.cost, additions, multiplications))
            if candidate.scales:
                row += [error_text(candidate.scaled.error, 2), str(candidate.scaled.cost)]
            elif scaled:
                row += ["", ""]
            notes = {"default": candidate.is_default, "Pareto": place in front}
            rows.append([*row, ", ".join(note for note, applies in notes.items() if applies)])
        return Table(f"{self._subject}. Cost is the instructions of a tile's input and output transforms.", rows)

    def _figures(self, candidate: Candidate) -> list[str]:
        if candidate.bits:
            return [*(str(candidate.bits[stage]) for stage in INTEGER_STAGES), error_text(candidate.error)]
        default = self.default.error
        has_ratio = isfinite(candidate.error) and 0 < default < inf
        return [error_text(candidate.error, 2), f"{candidate.error / default:.2f}" if has_ratio else ""]

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def plot(self) -> Figure:
        """A matplotlib figure of error, or bits, against cost. It marks the Pareto front and the default."""
        from workbench.report.figures import NotebookFigure

        figure = NotebookFigure(figsize=(9, 4.6), layout="constrained")
        panel = figure.subplots()
        self._plot_scaled(panel)
        shown = [candidate for candidate in self if isfinite(candidate._loss)]
        if shown:
            panel.plot(*_coordinates(shown), "o", color=GREY, markersize=5, label="points alone")
            self._plot_front(panel)
        if self.default in shown:
            look: dict[str, Any] = {"color": COLOURS[5], "markersize": 13, "markerfacecolor": "none", "mew": 2}
            panel.plot(*_coordinates([self.default]), "D", label=f"default: {points_text(self.default.points)}", **look)
        self._label_axes(panel)
        overflowing = f"\n{len(self) - len(shown)} of {len(self)} sets overflow without scales"
        figure.suptitle(self._subject + (overflowing if len(shown) < len(self) else ""), fontsize="medium")
        if panel.get_legend_handles_labels()[0]:
            panel.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small", labelspacing=0.9)
        return figure

    def _plot_scaled(self, panel: Axes) -> None:
        scaled = [candidate for candidate in self if candidate.scales and isfinite(candidate.scaled.error)]
        for candidate in scaled:
            if isfinite(candidate.error):
                ends = [candidate.cost, candidate.scaled.cost], [candidate.error, candidate.scaled.error]
                panel.plot(*ends, color=COLOURS[2], alpha=0.25, linewidth=0.8)
        if scaled:
            costs, errors = [each.scaled.cost for each in scaled], [each.scaled.error for each in scaled]
            panel.plot(costs, errors, "+", color=COLOURS[2], markersize=7, label="with their scales")

    def _plot_front(self, panel: Axes) -> None:
        """Each set of the front has its row's number beside it, and its points in the legend."""
        panel.step(*_coordinates(self.front), where="post", color=COLOURS[0], label="Pareto front")
        for place in self._front_places:
            candidate = self[place]
            label = f"[{place}] {points_text(candidate.points)}".replace("; ", ";\n")
            panel.plot(*_coordinates([candidate]), "o", color=COLOURS[0], markersize=7, label=label)
            at = candidate.cost, candidate._loss
            panel.annotate(f"[{place}]", at, xytext=(-7, -7), textcoords="offset points", ha="right", va="top")

    def _label_axes(self, panel: Axes) -> None:
        from matplotlib.ticker import MaxNLocator

        panel.set_xlabel("cost: instructions of a tile's input and output transforms")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if self.default.bits:
            panel.axhline(32, color=GREY, linestyle="--", linewidth=1, label="int32 holds up to here")
            panel.set_ylabel("bits of the widest stage")
            panel.yaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            errors = [error for each in self for error in (each.error, each.scaled.error) if 0 < error < inf]
            if errors and max(errors) > 10 * min(errors):
                panel.set_yscale("log")
            else:
                panel.yaxis.set_major_formatter("{x:.2e}")
            panel.set_ylabel("relative error against float64")
        panel.margins(0.1)
        panel.grid(alpha=0.3, which="both")
        panel.spines[["top", "right"]].set_visible(False)


def _coordinates(candidates: Sequence[Candidate]) -> tuple[list[int], list[float]]:
    return [candidate.cost for candidate in candidates], [candidate._loss for candidate in candidates]
