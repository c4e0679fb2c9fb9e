"""Picking loops and blocks, the forms for them, and what becomes of a refusal."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from workbench import Schedule, WorkbenchError
from workbench.intrinsics import registry
from workbench.ir.nodes import Loop, Node
from workbench_widgets.common.picks import find, key_of
from workbench_widgets.forms.calls import submit
from workbench_widgets.forms.fields import Field, Form, forms_for
from workbench_widgets.panes.editor.fixes import RefusedCall, fixes
from workbench_widgets.state import Message, Offer, Refusal, View, WidgetState, as_refusal

_MOST_TRIALS = 24  # for one primitive


class EditorPane:
    def __init__(self, state: WidgetState) -> None:
        self._state = state

    def handle(self, message: Message) -> None:
        state = self._state
        match message:
            case {"do": "pick", "keys": list(keys)}:
                state.picked = keys
                state.refusal = None
            # The form may be out of date: a second press of Enter must not split what the first one made.
            case {
                "do": "apply",
                "stamp": state.stamp,
                "picked": state.picked,
                "primitive": str(name),
                "values": values,
            }:
                self._apply(name, find(state.step.program, state.picked), values)
            case {"do": "move", "stamp": state.stamp, "key": str(key), "onto": str(onto)}:
                self._move(key, onto)
            case {"do": "fix", "stamp": state.stamp, "title": title}:
                for offer in self._fixes():
                    if offer.title == title:
                        state.accept(offer)

    def view(self) -> View:
        state = self._state
        program = state.step.program
        picked = find(program, state.picked)
        state.picked = [key_of(node) for node in picked]
        return {
            "stamp": state.stamp,
            "picked": state.picked,
            "subject": _subject(picked),
            "forms": state.memo("forms", self._forms_key(), lambda: forms_for(program, picked)),
        }

    def verdicts(self, view: View) -> View:
        """Which of the forms in `view` would be refused, and the last refusal."""
        state = self._state
        key = self._forms_key()
        schedule = state.at(state.step)
        still_wanted = partial(state.background.wants, "trials", key)
        refused = state.background.get("quick", "trials", key, lambda: _try_forms(schedule, view, still_wanted))
        return {"refused": refused, "refusal": self._refusal()}

    def _forms_key(self) -> Hashable:
        """All that the forms depend on. A cell may define an intrinsic at any time."""
        return self._state.step, *self._state.picked, *registry.defined.values()

    def _refusal(self) -> View | None:
        refusal = self._state.refusal
        if not refusal:
            return None
        return {
            "primitive": refusal.primitive,
            "reason": refusal.error.reason,
            "example": str(refusal.error.conflict or ""),
            "hint": refusal.error.hint,
            "keys": refusal.keys,
            "fixes": [offer.title for offer in self._fixes()],
        }

    def _fixes(self) -> list[Offer]:
        refusal = self._state.refusal
        if not refusal:
            return []
        return self._state.background.get("quick", "fixes", refusal, refusal.fixes) or []

    def _apply(self, primitive: str, picked: Sequence[Node], values: Mapping[str, Any]) -> None:
        state = self._state
        try:
            made = submit(state.history.schedule, primitive, picked, values)
        except WorkbenchError as error:
            find_fixes = partial(fixes, state.at(state.step), RefusedCall(primitive, picked, values))
            state.refusal = Refusal(primitive, as_refusal(error), find_fixes)
        else:
            state.picked = made[:1] or state.picked

    def _move(self, key: str, onto: str) -> None:
        """A loop dropped on another takes its place, and those in between shift by one."""
        program = self._state.step.program
        ends = [node for node in find(program, [key, onto]) if isinstance(node, Loop)]
        if len(ends) != 2:
            return
        dragged = ends[0]
        outer, inner = sorted((program.path_to[loop.var] for loop in ends), key=len)
        are_nested = outer[-1] in inner
        span = list(inner[len(outer) - 1 :]) if are_nested else ends
        others = [loop for loop in span if loop is not dragged]
        order = [*others, dragged] if span[0] is dragged else [dragged, *others]
        self._state.picked = [key]
        self._apply("reorder", span, {"loops": [key_of(loop) for loop in order]})


def _subject(picked: Sequence[Node]) -> str:
    if len(picked) == 1:
        kind = "Loop" if isinstance(picked[0], Loop) else "Block"
        return f"{kind} {picked[0].name}"
    return ", ".join(node.name for node in picked) or "Program"


def _try_forms(schedule: Schedule, view: View, still_wanted: Callable[[], bool]) -> View:
    """A verdict on each form of `view`, by its primitive's name."""
    picked = find(schedule.program, view["picked"])

    def why_refused(name: str, values: Mapping[str, Any]) -> str:
        try:
            if still_wanted():
                submit(schedule.copy(), name, picked, values)
        except WorkbenchError as error:
            return as_refusal(error).reason
        return ""

    return {form["name"]: _verdict(form, partial(why_refused, form["name"])) for form in view["forms"]}


def _verdict(form: Form, why_refused: Callable[[Mapping[str, Any]], str]) -> View:
    """The form is tried with its defaults, and with each value of its first drop-down.

    It has a `reason` only if all of those are refused.
    """
    defaults = {field["name"]: field["value"] for field in form["fields"]}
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
