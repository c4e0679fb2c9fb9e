"""Suggestions for the current step, and the offer to bind a schedule that cannot run yet."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from workbench import Target, suggest
from workbench.rules.auto.gpu.binding import bind_the_rest
from workbench.rules.suggestions import taken
from workbench.schedule.step import Step
from workbench_widgets.desk import Desk, Offer, View
from workbench_widgets.listings import highlighted


class Advice:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def handle(self, message: Mapping[str, Any]) -> None:
        desk = self._desk
        match message:
            case {"do": "preview" | "accept" as action, "title": title}:
                offers = [desk.preview, *(self._suggestions() or ())]
                offer = next((offer for offer in offers if offer and offer.title == title), None)
                if action == "preview":
                    desk.preview = offer
                elif offer and message.get("step") == desk.history.number(desk.step):
                    desk.accept(offer)
            case {"do": "bind", "stamp": desk.stamp} if offer := self._binding():
                desk.accept(offer)

    def view(self) -> View:
        desk, offers = self._desk, self._suggestions()
        return {
            "step": desk.history.number(desk.step),
            "suggestions": offers and [{"title": offer.title, "reason": offer.reason} for offer in offers],
            "preview": desk.preview and desk.preview.title,
            "preview_code": _code(desk.preview, desk.step) if desk.preview else [],
            "can_bind": not desk.preview and self._binding() is not None,
        }

    def _suggestions(self) -> list[Offer] | None:
        desk, step, target = self._desk, self._desk.step, self._desk.target
        return desk.background.get("slow", "suggestions", (step, target), lambda: _suggested(desk, step, target))

    def _binding(self) -> Offer | None:
        desk, step, target = self._desk, self._desk.step, self._desk.target
        if not target.is_gpu or not isinstance(desk.built, str):
            return None
        return desk.background.get("quick", "binding", (step, target), lambda: _bound(desk, step, target))


def _suggested(desk: Desk, step: Step, target: Target) -> list[Offer]:
    offers = []
    for suggestion in suggest(desk.at(step), target):
        if not desk.background.wants("suggestions", (step, target)):
            break
        suggestion.apply(schedule := desk.at(step))
        offers.append(Offer(suggestion.title, schedule.step, suggestion.reason))
    return offers


def _bound(desk: Desk, step: Step, target: Target) -> Offer | None:
    schedule = desk.at(step)
    for proposal in list(bind_the_rest(step.program, target)):
        schedule = taken(schedule, proposal) or schedule
    return None if schedule.step is step else Offer("Bind to thread blocks and threads", schedule.step)


def _code(offer: Offer, start: Step) -> list[str]:
    steps = takewhile(lambda step: step.parent and step is not start, offer.after.lineage())
    return [highlighted(str(step.instructions[-1]), "python") for step in steps][::-1]
