"""A schedule that is past a limit of its target: what to mark in the graph, and the repairs to offer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from workbench import BuildError, Program, Schedule, Target
from workbench.rules.auto.repairs import repairs
from workbench_widgets.common.picks import block_key, loop_key
from workbench_widgets.forms.wording import in_form_words
from workbench_widgets.panes.editor.edits import Edit
from workbench_widgets.state import Offer

_MOST_REPAIRS = 2


def keys_at_fault(error: BuildError, program: Program) -> list[str]:
    """The loops that the error names. For a buffer, the block that fills it and the loop that it is allocated in."""
    keys = [loop_key(name) for name in error.loop_names]
    for buffer in program.buffers:
        if buffer.name in error.buffer_names[:1]:
            keys += [loop_key(loop.name) for loop in program.allocation_path(buffer)[-1:]]
            keys += [block_key(site.block.name) for site in program.writers(buffer)]
    return keys


def repair_offers(schedule: Schedule, target: Target, is_wanted: Callable[[], bool]) -> list[Offer]:
    found = (remedy for remedy in repairs(schedule, target, is_wanted) if remedy.deeds)
    return [Offer(in_form_words(remedy.title), remedy.after.step) for remedy in islice(found, _MOST_REPAIRS)]


def with_its_edit(repair: Offer, edit: Edit) -> Offer:
    """A repair that is taken before Apply includes the edit. Its title says so, unless it redoes the same thing."""
    names = [node.name for node in edit.picked]
    _, subject, *_ = repair.title.split()
    if subject in names:
        return repair
    done = " ".join([edit.name, *names])
    return replace(repair, title=f"{done}, then {repair.title[0].lower()}{repair.title[1:]}")
