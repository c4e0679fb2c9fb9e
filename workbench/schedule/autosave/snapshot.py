"""A live history as the plain data that its file holds. `merge` goes the other way."""

from __future__ import annotations

from pathlib import Path

from workbench.schedule.formats.history_json import Entry, StoredGroup, StoredHistory, text_of
from workbench.schedule.history import History, Position
from workbench.schedule.notes import StoredCheck
from workbench.schedule.step import Step


def snapshot(history: History, position: Position, path: Path) -> StoredHistory:
    """All that `history` holds, standing at `position`, for the file at `path`."""
    entries = {step: _entry(history, step) for step in list(history.steps)}
    for step in entries:
        group = history.group(step)
        if group and group.steps[-1] is step:
            stored_group = StoredGroup(group.title, tuple(map(history.number, group.steps)), group.move)
            for member in group.steps:
                entries[member].group = stored_group

    # Another thread may have added a step, with its results, since the steps were listed. The next save has those.
    for step, target, latency in history.latencies():
        if step in entries:
            entries[step].latencies.append((target, latency))
    for step, target, check in history.results(StoredCheck):
        if step in entries:
            entries[step].checks.append((target, check))

    # Redo goes to the newest child unless the file says otherwise.
    followed = [history.number(step) for step in position.followed if step is not history.children(step.parent)[-1]]
    current = history.number(position.current)
    return StoredHistory(path, history.schedule.seed, list(entries.values()), current, sorted(followed))


def _entry(history: History, step: Step) -> Entry:
    if step.parent:
        return Entry(text_of(step), parent=history.number(step.parent), name=history.naming(step))
    return Entry(text_of(step), program=step.program, name=history.naming(step))
