"""Checks that outlive the kernel. One is shown again only if its step still gives the code that it was made on."""

from __future__ import annotations

import json
import math
from dataclasses import fields
from functools import partial
from hashlib import sha256
from typing import Any, get_origin, get_type_hints

import numpy as np

from workbench import Kernel, Target
from workbench.runtime import Check
from workbench.schedule.formats.program_json import encode_program
from workbench.schedule.notes import StoredCheck
from workbench.schedule.step import Step
from workbench_widgets.state import WidgetState


class StoredChecks:
    """The current step's comes back as soon as it is built. The others' steps are built in the background."""

    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._history = state.history
        self._settled: set[StoredCheck] = set()
        self._restored: set[tuple[Step, Target]] = set()

    def keep(self, step: Step, target: Target, kernel: Kernel, check: Check) -> None:
        values = {field.name: _encoded(getattr(check, field.name)) for field in fields(check)}
        stored = StoredCheck(_digest(kernel), values)
        self._history.record(step, target, stored)
        self._settled.add(stored)
        self._restored.discard((step, target.without_card))

    def discard(self, step: Step, target: Target) -> None:
        self._history.forget(step, target, StoredCheck)

    def is_restored(self, step: Step, target: Target) -> bool:
        return (step, target.without_card) in self._restored

    def follow(self, is_timing: bool) -> None:
        """No other step is built while `is_timing`, since that would slow a CPU's kernel."""
        state = self._state
        target = state.target
        stored = self._history.result(state.step, target, StoredCheck)
        if stored and stored not in self._settled and state.built is not None:
            self._settle(state.step, target, stored, state.built)
        if is_timing:
            return
        for step, checked_for, stored in reversed(self._history.results(StoredCheck)):
            if stored not in self._settled and checked_for == target.without_card and step is not state.step:
                job = partial(self._build_and_settle, step, target, stored)
                state.background.get("stored", "stored check", stored, job)
                return  # the redraw at its end asks for the next

    def _build_and_settle(self, step: Step, target: Target, stored: StoredCheck) -> None:
        kernel = self._state.kernel(step, target)
        with self._state.lock:
            self._settle(step, target, stored, kernel)

    def _settle(self, step: Step, target: Target, stored: StoredCheck, kernel: Kernel | str) -> None:
        """Show the stored check if it still holds for `kernel`. Either way it is not looked at again."""
        self._settled.add(stored)
        history = self._history
        was_replaced = history.result(step, target, StoredCheck) is not stored
        if was_replaced or history.result(step, target, Check) is not None:
            return
        if isinstance(kernel, Kernel) and _digest(kernel) == stored.code:
            check = _decoded_check(stored)
            if check is not None:
                history.record(step, target, check)
                self._restored.add((step, target.without_card))


def _digest(kernel: Kernel) -> str:
    """Of all that a check runs, and of what it compares that with."""
    reference = json.dumps(encode_program(kernel.reference), sort_keys=True)
    made_on = kernel.source, kernel.module.steps, reference
    return sha256(ascii(made_on).encode()).hexdigest()[:32]


def _decoded_check(stored: StoredCheck) -> Check | None:
    """None unless it has exactly the fields of a Check: a default would claim what was never looked at."""
    if stored.fields.keys() != {field.name for field in fields(Check)}:
        return None
    values = {name: _decoded(value) for name, value in stored.fields.items()}
    hints = get_type_hints(Check)
    if all(_fits(value, hints[name]) for name, value in values.items()):
        return Check(**values)
    return None


def _fits(value: object, hint: Any) -> bool:
    if get_origin(hint) is tuple:
        return isinstance(value, tuple)
    takes_floats = isinstance(0.0, hint)
    return isinstance(value, hint) or (takes_floats and isinstance(value, int))


def _encoded(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple):
        return list(map(_encoded, value))
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers
        return {"float": str(value)}
    return value


def _decoded(value: object) -> Any:
    match value:
        case list():
            return tuple(map(_decoded, value))
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
    return value
