"""The Passes tab: what each pass of lowering does to the program, as a diff."""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Literal, NamedTuple

from workbench import Target
from workbench.ir.program import Program
from workbench.lower.pipeline import pipeline_for
from workbench.lower.snapshots import snapshots
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.panes.code.tabs import file_stem, lines_of, marked_up
from workbench_widgets.state import View

_CONTEXT = 2
_SHORTEST_FOLD = 3


class _Outcome(NamedTuple):
    """A pass that gives a `refusal` leaves the text as it was."""

    name: str
    summary: str
    before: str
    after: str
    refusal: str = ""

    @property
    def effect(self) -> Literal["refused", "changed", "same"]:
        if self.refusal:
            return "refused"
        return "same" if self.before == self.after else "changed"


def passes_tab(step: Step, target: Target, wanted: str | None) -> View:
    """The `wanted` pass if lowering reaches it. Otherwise the one that refuses, or the first that changes anything."""
    outcomes = _outcomes(step.program, target)
    candidates = [outcome for outcome in outcomes if outcome.name == wanted]
    candidates += [outcome for outcome in outcomes if outcome.refusal]
    candidates += [outcome for outcome in outcomes if outcome.effect == "changed"]
    shown = candidates[0]
    lines, marks = _diff(lines_of(shown.before), lines_of(shown.after))
    return {
        "name": "passes",
        "title": "Passes",
        "lines": marked_up(lines, "python"),
        "folds": _unchanged(marks) if shown.effect == "changed" else [],
        "text": shown.after.rstrip("\n") + "\n",
        "file": f"{file_stem(step)}.{shown.name}.txt",
        "lowering": {
            "passes": [{"name": each.name, "summary": each.summary, "effect": each.effect} for each in outcomes],
            "shown": shown.name,
            "marks": marks,
            "refusal": outcomes[-1].refusal,
        },
    }


@lru_cache(1)
def _outcomes(program: Program, target: Target) -> list[_Outcome]:
    outcomes = []
    before = str(program)
    try:
        for step, after in snapshots(program, target):
            outcomes.append(_Outcome(step.name, step.summary, before, after))
            before = after
    except Exception as error:  # shown in place of the pass's result
        refusing = pipeline_for(target).passes[len(outcomes)]
        outcomes.append(_Outcome(refusing.name, refusing.summary, before, before, explained(error)))
    return outcomes


def _diff(old: list[str], new: list[str]) -> tuple[list[str], str]:
    """The lines of both, and a "-", "+" or " " for each. Indentation is ignored, or a new loop would change all."""
    matcher = SequenceMatcher(None, [line.strip() for line in old], [line.strip() for line in new])
    lines = []
    marks = ""
    for operation, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if operation != "equal":
            lines += old[old_start:old_stop]
            marks += "-" * (old_stop - old_start)
        lines += new[new_start:new_stop]
        marks += (" " if operation == "equal" else "+") * (new_stop - new_start)
    return lines, marks


def _unchanged(marks: str) -> list[View]:
    """A fold for each run of unchanged lines, less those beside a change."""
    folds = []
    for run in re.finditer(" +", marks):
        start = run.start() + _CONTEXT if run.start() else 0
        stop = run.end() - _CONTEXT if run.end() < len(marks) else run.end()
        if stop - start >= _SHORTEST_FOLD:
            folds.append({"start": start, "stop": stop, "label": "unchanged"})
    return folds
