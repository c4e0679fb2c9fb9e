"""Histories whose program is what an earlier release made of a function that is now translated otherwise."""

from __future__ import annotations

from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.frontend.earlier import earlier_forms
from workbench.ir.program import Program
from workbench.schedule.autosave.merge import merge
from workbench.schedule.formats.history_json import Entry, StoredHistory, program_text, text_of
from workbench.schedule.history import History
from workbench.schedule.schedule import Schedule

EARLIER_START = "As an earlier release translated it"


def matched(stored: StoredHistory, history: History) -> StoredHistory:
    """`stored`, with a start that `history` has too. That of another program is refused."""
    starts = history.children(None)
    if any(stored.has_start(text_of(start)) for start in starts):
        return stored
    for start in starts:
        earlier = earlier_forms.get(start.program)
        if earlier and stored.has_start(program_text(earlier)):
            return _migrated(stored, program_text(earlier), start.program)
    raise WorkbenchError(f"{stored.path} is the history of another program, or of this one with other sizes.")


def _migrated(stored: StoredHistory, old_text: str, program: Program) -> StoredHistory:
    """The whole tree moves to `program`. If a step is refused there, the tree stays, beside a new start."""
    text = program_text(program)
    moved, kept = [], []
    for entry in stored.entries:
        is_old_start = entry.parent is None and entry.text == old_text
        moved.append(replace(entry, text=text, program=program) if is_old_start else entry)
        needs_name = is_old_start and not entry.name.text
        kept.append(replace(entry, name=entry.name.changed_to(EARLIER_START)) if needs_name else entry)
    whole = replace(stored, entries=moved)
    try:
        merge(History(Schedule(program, stored.seed)), whole)
    except WorkbenchError:
        notice = (
            f"The steps in {stored.path.name} were taken on an earlier release's translation of this function, and "
            "not all apply to today's. They are kept on that program, whose results may differ from Python's, and "
            "the function has a new start."
        )
        return replace(stored, entries=[*kept, Entry(text, program=program)], current=len(kept), notice=notice)
    return whole
