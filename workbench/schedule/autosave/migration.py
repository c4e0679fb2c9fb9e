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
    moved_entries = list(stored.entries)
    kept_entries = list(stored.entries)
    for number, entry in enumerate(stored.entries):
        if entry.parent is None and entry.text == old_text:
            moved_entries[number] = replace(entry, text=text, program=program)
            if not entry.name.text:
                kept_entries[number] = replace(entry, name=entry.name.changed_to(EARLIER_START))
    moved = replace(stored, entries=moved_entries)
    try:
        merge(History(Schedule(program, stored.seed)), moved)  # a trial, on a history that is thrown away
    except WorkbenchError:
        notice = (
            f"The steps in {stored.path.name} were taken on an earlier release's translation of this function, and "
            "not all apply to today's. They are kept on that program, whose results may differ from Python's, and "
            "the function has a new start."
        )
        new_start = Entry(text, program=program)
        return replace(stored, entries=[*kept_entries, new_start], current=len(kept_entries), notice=notice)
    return moved
