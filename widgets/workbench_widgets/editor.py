"""Picking loops and blocks, the forms for them, and what becomes of a refusal."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from workbench import Schedule, WorkbenchError
from workbench.intrinsics import registry
from workbench.ir.program import Loop, Node
from workbench_widgets import forms
from workbench_widgets.desk import Desk, Offer, Refusal, View, as_refusal
from workbench_widgets.fixes import fixes
from workbench_widgets.picks import find, key_of

_MOST_TRIALS = 24  # for one primitive


class Editor:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def handle(self, message: Mapping[str, Any]) -> None:
        desk = self._desk
        match message:
            case {"do": "pick", "keys": list(keys)}:
                desk.picked, desk.refusal = keys, None
            # The form may be out of date: a second press of Enter must not split what the first one made.
            case {"do": "apply", "stamp": desk.stamp, "picked": desk.picked, "primitive": str(name), "values": values}:
                self._apply(name, find(desk.step.program, desk.picked), values)
            case {"do": "move", "stamp": desk.stamp, "key": str(key), "onto": str(onto)}:
                self._move(key, onto)
            case {"do": "fix", "stamp": desk.stamp, "title": title}:
                for offer in (offer for offer in self._fixes() if offer.title == title):
                    desk.accept(offer)

    def view(self) -> View:
        desk, step = self._desk, self._desk.step
        picked = find(step.program, desk.picked)
        desk.picked = [key_of(node) for node in picked]
        return {
            "stamp": desk.stamp,
            "picked": desk.picked,
            "subject": _subject(picked),
            "forms": desk.memo("forms", self._asked(), lambda: forms.forms_for(step.program, picked)),
        }

    def verdicts(self, view: View) -> View:
        """Which of the forms in `view` would be refused, and the last refusal."""
        desk, key = self._desk, self._asked()
        schedule, wanted = desk.at(desk.step), partial(desk.background.wants, "trials", key)
        refused = desk.background.get("quick", "trials", key, lambda: _trials(schedule, view, wanted))
        return {"refused": refused, "refusal": self._refusal()}

    def _asked(self) -> Hashable:
        """All that the forms depend on. A cell may define an intrinsic at any time."""
        return self._desk.step, *self._desk.picked, *registry.defined.values()

    def _refusal(self) -> View | None:
        if not (refusal := self._desk.refusal):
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
        refusal = self._desk.refusal
        return (refusal and self._desk.background.get("quick", "fixes", refusal, refusal.fixes)) or []

    def _apply(self, primitive: str, picked: Sequence[Node], values: Mapping[str, Any]) -> None:
        desk = self._desk
        try:
            made = forms.submit(desk.history.schedule, primitive, picked, values)
        except WorkbenchError as error:
            desk.refusal = Refusal(
                primitive, as_refusal(error), partial(fixes, desk.at(desk.step), primitive, picked, values)
            )
        else:
            desk.picked = made[:1] or desk.picked

    def _move(self, key: str, onto: str) -> None:
        """A loop dropped on another takes its place, and those in between shift by one."""
        program = self._desk.step.program
        ends = [node for node in find(program, [key, onto]) if isinstance(node, Loop)]
        if len(ends) != 2:
            return
        outer, inner = sorted((program.path_to[loop.var] for loop in ends), key=len)
        span = list(inner[len(outer) - 1 :]) if outer[-1] in inner else ends
        order = [*span[1:], span[0]] if span[0] is ends[0] else [span[-1], *span[:-1]]
        self._desk.picked = [key]
        self._apply("reorder", span, {"loops": [key_of(loop) for loop in order]})


def _subject(picked: Sequence[Node]) -> str:
    if len(picked) == 1:
        return f"{'Loop' if isinstance(picked[0], Loop) else 'Block'} {picked[0].name}"
    return ", ".join(node.name for node in picked) or "Program"


def _trials(schedule: Schedule, view: View, wanted: Callable[[], bool]) -> View:
    """Each form is tried with its defaults, and with each value of its first drop-down.

    A primitive has a `reason` only if all of those are refused.
    """
    picked, found = find(schedule.program, view["picked"]), {}

    def reason(name: str, values: Mapping[str, Any]) -> str:
        try:
            if wanted():
                forms.submit(schedule.copy(), name, picked, values)
        except WorkbenchError as error:
            return as_refusal(error).reason
        return ""

    for form in view["forms"]:
        name, values = form["name"], {field["name"]: field["value"] for field in form["fields"]}
        select = next((f for f in form["fields"] if f["control"] == "select" and not f["advanced"]), None)
        choices = (
            [value for value, _ in select["options"][: None if select["ranked"] else _MOST_TRIALS]] if select else []
        )
        options = {value: reason(name, values | {select["name"]: value}) for value in choices} if select else {}
        default = options[select["value"]] if select and select["value"] in options else reason(name, values)
        found[name] = {
            "reason": default if all(options.values()) else "",
            "field": select and select["name"],
            "options": {value: why for value, why in options.items() if why},
        }
    return found
