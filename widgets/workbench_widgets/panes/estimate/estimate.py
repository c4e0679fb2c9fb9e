"""What the page shows of the estimates: the current step's in full, and the others' for their rows."""

from __future__ import annotations

from workbench.report.estimate import Estimate, LaunchEstimate
from workbench.report.estimate.results import format_estimate
from workbench.schedule.step import Step
from workbench_widgets.common.labels import relabelled
from workbench_widgets.panes.estimate.estimator import Estimator
from workbench_widgets.state import Message, View, WidgetState

_MOST_ROWS_IN_VIEW = 40


class EstimatePane:
    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._estimator = Estimator(state)
        self._in_view: list[Step] = []

    def handle(self, message: Message) -> None:
        history = self._state.history
        match message:
            case {"do": "rows", "steps": list(numbers)}:
                known = [number for number in numbers if isinstance(number, int) and 0 <= number < len(history)]
                self._in_view = [history[number] for number in known[:_MOST_ROWS_IN_VIEW]]

    def follow(self, is_timing: bool) -> None:
        self._estimator.follow(self._in_view, is_timing)

    def view(self) -> View:
        """`current` is None, and `reason` empty, until one of them is known."""
        state = self._state
        estimate = state.estimate(state.step)
        return {
            "applies": state.target.kind == "cuda",
            "current": _described(estimate) if estimate else None,
            "reason": "" if estimate else self._why_none(),
        }

    def rows(self) -> View:
        """By step number. They are apart from the tree so that each new one does not send every row again."""
        state = self._state
        rows = {}
        for step, estimate in state.all_estimates().items():
            rows[str(state.history.number(step))] = {
                "time": format_estimate(estimate.us),
                "detail": f"{estimate.headline}; {estimate.range_text}",
                "one_thread": bool(_on_one_thread(estimate)),
            }
        return rows

    def _why_none(self) -> str:
        state = self._state
        if state.target.kind != "cuda":
            return "Only CUDA kernels are estimated."
        if state.is_wrong(state.step):
            return "The kernel failed its check, so its speed means nothing."
        found = state.estimates.get((state.step, state.target))
        return relabelled(found, state.step) if isinstance(found, str) else ""


def _described(estimate: Estimate) -> View:
    longest = max((launch.us for launch in estimate.launches), default=0.0)
    return {
        "time": format_estimate(estimate.us),
        "card": estimate.card,
        "range": estimate.range_text,
        "compiled": estimate.compiled,
        "limits": list(estimate.limits.items()),
        "launches": [_launch(launch, longest) for launch in estimate.launches],
        "one_thread": _on_one_thread(estimate),
        "notes": list(estimate.notes),
        "doubts": list(estimate.doubts),
    }


def _launch(launch: LaunchEstimate, longest_us: float) -> View:
    return {
        "name": launch.name,
        "time": format_estimate(launch.us),
        "share": launch.us / longest_us,
        "setup": launch.setup,
        "limits": list(launch.limits.items()),
    }


def _on_one_thread(estimate: Estimate) -> list[str]:
    return [launch.name for launch in estimate.launches if launch.threads == 1]
