"""A knob template's controls. Each configuration that is tried becomes a branch of the history."""

from __future__ import annotations

from typing import Any

from workbench.rules.knobs import Configuration, Knobs
from workbench.schedule.history import Group
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.common.formatting import format_configuration
from workbench_widgets.state import Message, Offer, View, WidgetState


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    are_numbers = all(isinstance(value, int | float) for value in distinct)
    return sorted(distinct) if are_numbers else distinct


class KnobPanel:
    def __init__(self, state: WidgetState, knobs: Knobs) -> None:
        self._state = state
        self._knobs = knobs
        self._options = {name: _in_order([*values, knobs.default[name]]) for name, values in knobs.values.items()}
        self._state.configuration = knobs.default
        self._step: Step | None = None  # where the controls were last set
        self._refusal = ""

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "knob", "name": str(name), "position": int(position)}:
                options = self._options.get(name, [])
                if 0 <= position < len(options):
                    self._take(self._state.configuration | {name: options[position]})
            case {"do": "default_knobs"}:
                self._take(self._knobs.default)

    def view(self) -> View:
        step = self._state.step
        group, configuration = self._source()
        if step is not self._step:
            self._step = step
            self._refusal = ""
            self._state.configuration = configuration or self._state.configuration
        return {
            "knobs": [self._control(name) for name in self._options],
            "size": f"{self._knobs.size:,}",
            "is_default": self._state.configuration == self._knobs.default,
            "edited": group is not None and group.steps[-1] is not step,
            "refusal": self._refusal,
        }

    def _control(self, name: str) -> View:
        options = self._options[name]
        return {
            "name": name,
            "options": list(map(str, options)),
            "chosen": options.index(self._state.configuration[name]),
        }

    def _take(self, configuration: Configuration) -> None:
        """A refused configuration stays on the controls: two knobs may have to change before it is legal again."""
        self._state.configuration = configuration
        self._refusal = ""
        try:
            schedule = self._knobs(**configuration)
        except Exception as error:  # the template is the user's own code
            self._refusal = explained(error, "The template raised")
        else:
            self._state.accept(Offer(format_configuration(configuration), schedule.step, foreign=True))
        self._step = self._state.step

    def _source(self) -> tuple[Group | None, Configuration | None]:
        """The nearest group above this step that a configuration made, and that configuration."""
        history = self._state.history
        groups = dict.fromkeys(history.group(step) for step in self._state.step.lineage())
        for group in groups:
            if group is None:
                continue
            configuration = self._values_in(group)
            if len(configuration) == len(self._options):
                return group, configuration
        return None, None

    def _values_in(self, group: Group) -> Configuration:
        """The knobs' values that a group's title lists. A history's file keeps a configuration in no other form."""
        listed = f" {group.title},"
        found = {}
        for name, options in self._options.items():
            for value in options:
                if f" {format_configuration({name: value})}," in listed:
                    found[name] = value
        return found
