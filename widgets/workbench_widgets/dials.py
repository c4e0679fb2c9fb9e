"""A knob template's controls. Each configuration that is tried becomes a branch of the history."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.schedule.history import Group
from workbench.schedule.step import Step
from workbench.search.knobs import Configuration, Knobs
from workbench_widgets.background import explained
from workbench_widgets.desk import Desk, Offer, View


def title_of(configuration: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in configuration.items())


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct


class Dials:
    def __init__(self, desk: Desk, knobs: Knobs) -> None:
        self._desk, self._knobs = desk, knobs
        self._options = {name: _in_order([*values, knobs.default[name]]) for name, values in knobs.values.items()}
        self._configuration = knobs.default
        self._step: Step | None = None  # where the controls were last set
        self._refusal = ""

    def handle(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"do": "knob", "name": str(name), "position": int(at)} if 0 <= at < len(self._options.get(name, ())):
                self._take(self._configuration | {name: self._options[name][at]})
            case {"do": "default_knobs"}:
                self._take(self._knobs.default)

    def view(self) -> View:
        step, (group, configuration) = self._desk.step, self._source()
        if step is not self._step:
            self._step, self._refusal, self._configuration = step, "", configuration or self._configuration
        return {
            "knobs": [
                {"name": name, "options": list(map(str, options)), "chosen": options.index(self._configuration[name])}
                for name, options in self._options.items()
            ],
            "size": f"{self._knobs.size:,}",
            "is_default": self._configuration == self._knobs.default,
            "edited": group is not None and group.steps[-1] is not step,
            "refusal": self._refusal,
        }

    def _take(self, configuration: Configuration) -> None:
        """A refused configuration stays on the controls: two knobs may have to change before it is legal again."""
        self._configuration, self._refusal = configuration, ""
        try:
            schedule = self._knobs(**configuration)
        except Exception as error:  # the template is the user's own code
            self._refusal = explained(error, "The template raised")
        else:
            self._desk.accept(Offer(title_of(configuration), schedule.step, foreign=True))
        self._step = self._desk.step

    def _source(self) -> tuple[Group | None, Configuration | None]:
        """The configuration from which this step descends. It is read from a title, since a file keeps those."""
        history = self._desk.history
        for group in filter(None, dict.fromkeys(map(history.group, self._desk.step.lineage()))):
            found = {
                name: value
                for name, options in self._options.items()
                for value in options
                if f" {title_of({name: value})}," in f" {group.title},"
            }
            if len(found) == len(self._options):
                return group, found
        return None, None
