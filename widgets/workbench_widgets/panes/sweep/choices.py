"""What can be swept at the current step, and the values that the user has typed for it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from workbench import WorkbenchError
from workbench.rules.knobs import Knobs, plain
from workbench.runtime import worker
from workbench.search.sweeps import Factor, factors
from workbench.search.sweeps.choosing import likeliest
from workbench.search.sweeps.grid import Grid, factor_grid, knob_grid
from workbench_widgets.common.labels import relabelled
from workbench_widgets.common.step_labels import step_label
from workbench_widgets.state import View, WidgetState

T = TypeVar("T")

MOST_CELLS = 256
_USUAL_KNOB_VALUES = 6
_LONGEST_TEXT = 4000


@dataclass(frozen=True, slots=True)
class Option:
    """A knob or a factor, with its present `value` and the `values` that are tried unless others are typed."""

    name: str
    value: Any
    values: tuple[Any, ...]
    factor: Factor | None = None

    @property
    def key(self) -> str:
        """A knob and a factor may have one name."""
        return f"{'factor' if self.factor else 'knob'}:{self.name}"


class Choices:
    """Up to two options, each with its values as text. They stay chosen at any step that has them."""

    def __init__(self, state: WidgetState, knobs: Knobs | None) -> None:
        self._state = state
        self._knobs = knobs
        self._typed: dict[str, str] = {}  # by the options' keys

    def choose(self, axes: list[Any]) -> None:
        """`axes` has a key and the typed values for each. No values means the usual ones."""
        self._typed = {str(key): str(text)[:_LONGEST_TEXT] for key, text in axes[:2]}

    @property
    def is_ready(self) -> bool:
        """Whether `grid` is quick."""
        return self._factors() is not None

    def view(self) -> View | None:
        """None until the step's factors have been worked out."""
        known = self._factors()
        if known is None:
            return None
        options = self._options(known)
        keys = self._chosen(options) or self._likeliest(options, known)
        if keys is None:
            return None
        return {
            "options": [self._option_view(option) for option in options.values()],
            "axes": [(key, self._typed.get(key) or _written(options[key].values)) for key in keys],
        }

    def grid(self) -> tuple[Grid, bool]:
        """The chosen configurations, and whether they are the knobs'. A `WorkbenchError` says what is wrong."""
        state = self._state
        sch = state.at(state.step)
        known = self._factors()
        if known is None:
            known = factors(sch)
        options = self._options(known)
        if not self._typed or any(key not in options for key in self._typed):
            raise WorkbenchError("Choose what to sweep among this step's factors.")
        chosen = [options[key] for key in self._typed]
        over = {option.name: self._values(option) for option in chosen}
        if all(option.factor for option in chosen):
            return factor_grid(sch, known, state.target, over, MOST_CELLS), False
        if self._knobs is None or any(option.factor for option in chosen):
            raise WorkbenchError("Sweep either knobs or a schedule's factors: each knob makes the schedule anew.")
        return knob_grid(self._knobs, over, MOST_CELLS, state.configuration), True

    def _factors(self) -> dict[str, Factor] | None:
        state = self._state
        step = state.step
        return self._in_background("sweep factors", lambda: factors(state.at(step)))

    def _in_background(self, name: str, compute: Callable[[], T]) -> T | None:
        """The job stands aside for clicks, and ends when the user leaves the step."""
        background = self._state.background
        key = self._state.step, self._state.target

        def while_wanted() -> T:
            token = worker.abandoned.set(lambda: not background.wants(name, key))
            try:
                return compute()
            finally:
                worker.abandoned.reset(token)

        return background.get("sweep", name, key, while_wanted)

    def _options(self, known: Mapping[str, Factor]) -> dict[str, Option]:
        options = []
        for name in self._knobs.values if self._knobs else ():
            value = self._state.configuration[name]
            options.append(Option(name, value, _near(value, self._knob_values(name))))
        options += [Option(factor.name, factor.value, factor.values, factor) for factor in known.values()]
        return {option.key: option for option in options}

    def _knob_values(self, name: str) -> list[Any]:
        assert self._knobs
        return _in_order([*self._knobs.values[name], self._knobs.default[name]])

    def _chosen(self, options: Mapping[str, Option]) -> list[str]:
        return [key for key in self._typed if key in options]

    def _likeliest(self, options: Mapping[str, Option], known: Mapping[str, Factor]) -> list[str] | None:
        knobs = [key for key, option in options.items() if not option.factor and len(option.values) > 1]
        if knobs or not known:
            return knobs[:2] or list(options)[:1]
        state = self._state
        step, target = state.step, state.target
        found = self._in_background("sweep defaults", lambda: likeliest(state.at(step), list(known.values()), target))
        return None if found is None else [key for key, option in options.items() if option.factor in found]

    def _option_view(self, option: Option) -> View:
        factor = option.factor
        name = relabelled(option.name, self._state.step) if factor else option.name
        label = f"{name} = {option.value!r:.40}"
        if factor and factor.runs_as not in ("", "serial"):
            label += f", {factor.runs_as}"
        return {"key": option.key, "label": label, "group": self._group(factor), "is_knob": factor is None}

    def _group(self, factor: Factor | None) -> str:
        if factor is None:
            return "Knobs"
        history = self._state.history
        step = factor.step
        label = step_label(history, step)
        what = step.move.title if step.move else f"{label.title} {label.detail}"
        return f"Step {history.number(step)}: {what:.80}"

    def _values(self, option: Option) -> list[Any]:
        text = self._typed[option.key].strip()
        if not text:
            return list(option.values)
        if option.factor:
            return _whole_numbers(option.name, text)
        return _among(option.name, text, self._knob_values(option.name))


def _written(values: tuple[Any, ...]) -> str:
    return ", ".join(map(repr, values))


def _in_order(values: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    are_numbers = all(isinstance(value, int | float) for value in distinct)
    return sorted(distinct) if are_numbers else distinct


def _near(value: Any, values: list[Any]) -> tuple[Any, ...]:
    end = max(values.index(value) + 1 + _USUAL_KNOB_VALUES // 2, _USUAL_KNOB_VALUES)
    return tuple(values[:end][-_USUAL_KNOB_VALUES:])


def _words(text: str) -> list[str]:
    return text.strip("[]").replace(",", " ").split()


def _whole_numbers(name: str, text: str) -> list[Any]:
    words = _words(text)
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,9}", word):
            raise WorkbenchError(f"Write the values of {name} as whole numbers, like 4, 8, 16, and not {word!r:.40}.")
    return _in_order([int(word) for word in words])


def _among(name: str, text: str, allowed: list[Any]) -> list[Any]:
    """The knob's control could not show any other value. A string needs no quotes."""
    try:
        typed = list(plain(ast.literal_eval(f"[{text.strip('[]')}]")))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, WorkbenchError):
        by_text = {str(value): value for value in allowed}
        typed = [by_text.get(word, word) for word in _words(text)]
    for value in typed:
        if value not in allowed:
            raise WorkbenchError(
                f"The knob {name} has the values {_written(tuple(allowed)):.200}, and not {value!r:.40}. "
                "List more in wb.Knobs to sweep them."
            )
    return [value for value in allowed if value in typed]
