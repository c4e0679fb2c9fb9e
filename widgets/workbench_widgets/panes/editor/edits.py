"""A filled-in form, of a primitive or of a move, and what comes of it on a copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import Schedule, Target
from workbench.ir.nodes import Node
from workbench.rules.auto.finishing import Remedy, finished
from workbench.runtime.obstacles import unfinished_parts
from workbench_widgets.forms.calls import submit
from workbench_widgets.forms.moves import MOVES, submit_move
from workbench_widgets.state import Offer


@dataclass(frozen=True, slots=True)
class Edit:
    """A form's name, what is picked for it, and its values."""

    name: str
    picked: Sequence[Node]
    values: Mapping[str, Any]

    def on(self, before: Schedule, target: Target) -> Edited:
        """It raises if it is refused. `before` does not move."""
        after = before.copy()
        if self.name in MOVES:
            made = submit_move(after, self.name, self.picked, self.values, target)
        else:
            made = submit(after, self.name, self.picked, self.values)
        return Edited(self, before, after, made)


@dataclass(frozen=True, slots=True)
class Edited:
    """An edit that was accepted. `made` has the keys of what to pick next."""

    edit: Edit
    before: Schedule
    after: Schedule
    made: list[str]

    def finish(self, target: Target) -> Remedy | None:
        """The steps that bind or place what the edit has added to a finished schedule, as `cache_read` adds a copy."""
        if not target.is_gpu or not any(unfinished_parts(self.after.program)):
            return None
        if any(unfinished_parts(self.before.program)):
            return None
        return finished(self.after, target)

    def offer(self, finish: Remedy | None = None) -> Offer:
        """One row of the history."""
        move = self.after.step.move if self.edit.name in MOVES else None
        title = move.title if move else ""
        if finish:
            return Offer(f"{title or self.edit.name}, then {finish.text}", finish.after.step)
        return Offer(title, self.after.step)
