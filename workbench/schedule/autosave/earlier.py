"""Histories that earlier workbenches have left, and what each would add to a live one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.schedule.autosave.merge import merge
from workbench.schedule.autosave.migration import matched
from workbench.schedule.formats import documents
from workbench.schedule.formats.history_json import StoredHistory, decode_history, text_of
from workbench.schedule.history import History

MOST_OFFERED = 20


@dataclass(frozen=True, slots=True)
class Contents:
    """A step is the hash of all the code that leads to it, and a name is such a hash and its text."""

    steps: frozenset[int]
    names: frozenset[tuple[int, str]]

    def __sub__(self, other: Contents) -> Contents:
        return Contents(self.steps - other.steps, self.names - other.names)

    def __bool__(self) -> bool:
        return bool(self.steps or self.names)


@dataclass(frozen=True, slots=True)
class EarlierHistory:
    """`last` is the name of the step at which it was left, or else that step's title or code."""

    path: Path
    saved_at: float
    contents: Contents
    last: str


def contents_of(history: History) -> Contents:
    """The steps and names of a live history, to compare with those of stored ones."""
    rows = []
    for step in list(history.steps):
        parent = history.number(step.parent) if step.parent else None
        rows.append((parent, text_of(step), history.name(step)))
    return _contents(rows)


def earlier_histories(paths: Iterable[Path], history: History) -> list[EarlierHistory]:
    """The histories at `paths` that are of the program of `history`, newest first.

    One that a newer one holds whole is left out.
    """
    saved_at = {}
    for path in paths:
        with suppress(OSError):
            saved_at[path] = os.path.getmtime(path)

    found: list[EarlierHistory] = []
    programs: dict[str, Program] = {}
    for path in sorted(saved_at, key=saved_at.__getitem__, reverse=True):
        try:
            stored = _read(path, history, programs)
        except WorkbenchError:  # nobody asked for this file
            continue
        contents = _contents([(entry.parent, entry.text, entry.name.text) for entry in stored.entries])
        if all(contents - newer.contents for newer in found):
            found.append(EarlierHistory(path, saved_at[path], contents, _last(stored)))
        if len(found) == MOST_OFFERED:
            break
    return found


def restore(history: History, path: Path) -> None:
    """Merge the file into `history`, and go to the step at which it was left. The file stays as it is."""
    stored = _read(path, history, {})
    history.resume(merge(history, stored))
    if stored.notice:
        warnings.warn(stored.notice, stacklevel=2)


def _read(path: Path, history: History, programs: dict[str, Program]) -> StoredHistory:
    stored = decode_history(path, documents.existing_bytes(path), programs)
    return matched(stored, history)


def _contents(rows: list[tuple[int | None, str, str]]) -> Contents:
    """Each row is a step's parent, its text and its name."""
    steps: list[int] = []
    names = set()
    for parent, text, name in rows:
        before = 0 if parent is None else steps[parent]
        steps.append(hash((before, text)))
        if name:
            names.add((steps[-1], name))
    return Contents(frozenset(steps), frozenset(names))


def _last(stored: StoredHistory) -> str:
    entry = stored.entries[stored.current]
    if entry.name.text:
        return entry.name.text
    if entry.group and entry.group.title:
        return entry.group.title
    if entry.parent is None:
        return "the start"
    last_line = entry.text.rpartition("\n")[2]
    _, _, call = last_line.partition("sch.")
    return call
