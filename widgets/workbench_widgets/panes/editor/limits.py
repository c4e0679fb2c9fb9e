"""A schedule that is past a limit of its target: what to mark in the graph, and the repairs to offer."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from workbench import BuildError, Program, Schedule, Target
from workbench.rules.auto.repairs import repairs
from workbench_widgets.common.picks import block_key, loop_key
from workbench_widgets.forms.wording import in_form_words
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
