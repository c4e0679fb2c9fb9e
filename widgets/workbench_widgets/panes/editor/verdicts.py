"""Which forms would be refused, and which entries of their drop-downs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from workbench import Schedule, Target, WorkbenchError
from workbench.ir.nodes import Node
from workbench_widgets.common.labels import relabelled
from workbench_widgets.forms.fields import Field, Form, values_of
from workbench_widgets.forms.moves import MOVES
from workbench_widgets.forms.wording import in_form_words
from workbench_widgets.panes.editor.edits import Edit
from workbench_widgets.state import View, as_refusal

_MOST_TRIALS = 24  # for one primitive


def verdicts(
    schedule: Schedule, picked: Sequence[Node], forms: Sequence[Form], target: Target, is_wanted: Callable[[], bool]
) -> View:
    """A verdict on each primitive's form, by its name. A move has a form only where its block is ready for it."""

    def why_refused(name: str, values: Mapping[str, Any]) -> str:
        try:
            if is_wanted():
                Edit(name, picked, values).on(schedule, target)
        except WorkbenchError as error:
            return relabelled(in_form_words(as_refusal(error).reason), schedule.step)
        return ""

    return {
        form["name"]: _verdict(form, partial(why_refused, form["name"])) for form in forms if form["name"] not in MOVES
    }


def _verdict(form: Form, why_refused: Callable[[Mapping[str, Any]], str]) -> View:
    """The form is tried with its defaults, and with each value of its first drop-down.

    It has a `reason` only if all of those are refused.
    """
    defaults = values_of(form["fields"])
    drop_down = _first_drop_down(form)
    if drop_down is None:
        return {"reason": why_refused(defaults), "field": None, "options": {}}
    options = drop_down["options"] if drop_down["ranked"] else drop_down["options"][:_MOST_TRIALS]
    reasons = {value: why_refused(defaults | {drop_down["name"]: value}) for value, _ in options}
    default_reason = reasons.get(drop_down["value"])
    if default_reason is None:
        default_reason = why_refused(defaults)
    return {
        "reason": default_reason if all(reasons.values()) else "",
        "field": drop_down["name"],
        "options": {value: reason for value, reason in reasons.items() if reason},
    }


def _first_drop_down(form: Form) -> Field | None:
    for field in form["fields"]:
        if field["control"] == "select" and not field["advanced"]:
            return field
    return None
