"""A schedule on which rules cannot take back what the user has decided.

A rule may split a user's loop further, fuse it with another axis's, or say how it runs. It may not change an order that
was given, fuse a tile with the loop over tiles, replace a loop or its kind, move a block out of one, or remove a cache.
"""

from __future__ import annotations

from itertools import combinations

from workbench.errors import ScheduleError
from workbench.ir.nodes import BLOCK_TAGS
from workbench.rules.auto.decisions import UserDecisions
from workbench.schedule import Schedule
from workbench.schedule.step import Step


class PreservingSchedule(Schedule):
    """A copy of a schedule that refuses each step which takes back a decision, as it would an illegal one."""

    def __init__(self, sch: Schedule, decisions: UserDecisions) -> None:
        super().__init__(sch.original, sch.seed)
        self._decisions_at = {sch.step: decisions}
        self.step = sch.step

    @property
    def decisions(self) -> UserDecisions:
        """The user's decisions, in terms of the present loops."""
        return self._decisions_at[self.step]

    @property
    def step(self) -> Step:
        return self._step

    @step.setter
    def step(self, step: Step) -> None:
        if step not in self._decisions_at:
            assert step.parent
            decisions = self._decisions_at[step.parent]
            if not all(keeps(decisions, step) for keeps in (_keeps_loops, _keeps_places, _keeps_caches)):
                raise ScheduleError(f"`{step.instructions[-1]}` would take back a step of this schedule.")
            self._decisions_at[step] = decisions.carried_through(step)
        self._step = step


def _keeps_loops(decisions: UserDecisions, step: Step) -> bool:
    assert step.parent
    before, after = step.parent.program, step.program
    gone = [var for var in decisions.loops if var not in after.path_to]
    if gone and step.instructions[-1].method not in ("split", "fuse"):
        return False
    if any(var in decisions.marked for var in gone):
        return False
    if any(decisions.are_levels_of_a_tile(first, second) for first, second in combinations(gone, 2)):
        return False
    for var in decisions.marked:
        old, new = before.loop(var), after.loop(var)
        # Thread blocks are a GPU's cores.
        same_kind = old.kind in ("serial", new.kind) or (old.kind == "parallel" and new.kind in BLOCK_TAGS)
        if not same_kind or old.stages != new.stages:
            return False
    return True


def _keeps_places(decisions: UserDecisions, step: Step) -> bool:
    """Whether each of the user's blocks stays inside the same loops of the user's, in the same order."""
    assert step.parent
    after = step.program
    lasting = {var for var in decisions.loops if var in after.path_to}
    for site in step.parent.program.sites:
        if site.block.key not in decisions.blocks:
            continue
        around = [var for var in site.vars if var in lasting]
        moved = after.site_of.get(site.block.key)
        now_around = moved.vars if moved else ()
        if not set(around) <= set(now_around):
            return False
        ordered = [var for var in around if var not in decisions.unordered]
        if ordered != [var for var in now_around if var in ordered]:
            return False
    return True


def _keeps_caches(decisions: UserDecisions, step: Step) -> bool:
    buffers = {buffer.name: buffer for buffer in step.program.buffers}
    for name, old in decisions.caches.items():
        new = buffers.get(name)
        if not new or new.scope != old.scope or not set(old.alignments) <= set(new.alignments):
            return False
        if old.layout and new.layout is not old.layout:
            return False
    return True
