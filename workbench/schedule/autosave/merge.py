r"""Taking a stored history into a live one, so that it holds all that either held.

    live:  0 - a - b      stored:  0 - a - c      merged:  0 - a - b
                                                                 \ c

Steps are matched by what they do and not by their numbers, so the two need have no common past, and merging
the same file again changes nothing.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.schedule.formats import documents
from workbench.schedule.formats.history_json import Entry, StoredHistory, text_of
from workbench.schedule.history import History, Position
from workbench.schedule.notes import Name, StoredCheck
from workbench.schedule.replay import variables_at
from workbench.schedule.step import Step
from workbench.schedule.trace import Trace, perform


def merge(history: History, stored: StoredHistory) -> Position:
    """Add all of `stored` to `history`, and return where `stored` stands.

    `history` does not move, and if a step does not replay, does not change.
    """
    with documents.decoding(stored.path):
        steps = _counterparts(history, stored.entries)
    own = history.position

    pairs = list(zip(steps, stored.entries, strict=True))
    new = {step for step in steps if step not in history.steps}
    for number, (step, entry) in enumerate(pairs):
        if step in new:
            history.add(step)
            if entry.group and entry.group.numbers[-1] == number:
                history.join([steps[member] for member in entry.group.numbers], entry.group.title)
    last_children = {step.parent: step for step in steps}
    for number in stored.followed:
        last_children[steps[number].parent] = steps[number]
    theirs = Position(steps[stored.current], tuple(last_children.values()))

    for step, entry in pairs:
        _merge_name(history, step, entry.name)
    _merge_checks(history, pairs)
    _merge_latencies(history, pairs)
    history.prefer(theirs.followed + own.followed)
    return theirs


def _counterparts(history: History, entries: list[Entry]) -> list[Step]:
    """The live step for each entry, or else a new one. That is replayed, and so checked again."""
    unmatched: dict[tuple[Step | None, str, object], deque[Step]] = defaultdict(deque)
    places = _places_in_groups(history)
    for step in list(history.steps):
        unmatched[step.parent, text_of(step), places.get(step)].append(step)

    stored_places = _stored_places_in_groups(entries)
    last_child = {entry.parent: number for number, entry in enumerate(entries)}
    steps: list[Step] = []
    variables: dict[Step, dict[str, Any]] = {}
    for number, entry in enumerate(entries):
        parent = None if entry.parent is None else steps[entry.parent]
        alike = unmatched.get((parent, entry.text, stored_places.get(number)))
        if alike:
            steps.append(alike.popleft())
        elif parent is None:
            assert entry.program
            start = history.start_of(entry.program)
            program = start.program if start else entry.program
            steps.append(Step(program))
        else:
            if parent not in variables:
                variables[parent] = variables_at(parent, history.at(parent))
            # The last child takes over its parent's variables, so that a long chain is not copied at every step.
            is_last_child = last_child[entry.parent] == number
            known = variables.pop(parent) if is_last_child else dict(variables[parent])
            step = _replayed(history, parent, entry.text, known, number)
            if entry.group and entry.group.move and entry.group.numbers[-1] == number:
                step = replace(step, move=entry.group.move)
            steps.append(step)
            variables[steps[-1]] = known
    return steps


def _places(title: str, texts: list[str]) -> Iterator[object]:
    """A key for each step of a group.

    A step matches only within an equal group, or two groups that start alike would come to share steps.
    """
    digest = sha256(ascii((title, texts)).encode()).digest()
    return ((digest, index) for index in range(len(texts)))


def _places_in_groups(history: History) -> dict[Step, object]:
    places: dict[Step, object] = {}
    groups = {history.group(step) for step in list(history.steps)}
    for group in filter(None, groups):
        texts = [text_of(step) for step in group.steps]
        places.update(zip(group.steps, _places(group.title, texts), strict=True))
    return places


def _stored_places_in_groups(entries: list[Entry]) -> dict[int, object]:
    places: dict[int, object] = {}
    for group in {entry.group for entry in entries if entry.group}:
        texts = [entries[number].text for number in group.numbers]
        places.update(zip(group.numbers, _places(group.title, texts), strict=True))
    return places


def _replayed(history: History, parent: Step, code: str, variables: dict[str, Any], number: int) -> Step:
    """The step that `code` takes from `parent`. The text is parsed, never executed."""
    scratch = history.at(parent)
    try:
        for instruction in Trace.from_python(code):
            perform(instruction, scratch, variables)
    except WorkbenchError as error:
        raise ScheduleError(f"step {number} does not replay. {error}") from None
    if scratch.step.parent is not parent:
        raise ValueError(f"step {number} is not one primitive")
    return scratch.step


def _merge_name(history: History, step: Step, theirs: Name) -> None:
    """A name that was given in knowledge of the other replaces it. Otherwise both are kept."""
    ours = history.naming(step)
    if ours.replaces(theirs):
        return
    if theirs.replaces(ours):
        history.set_naming(step, theirs)
    elif not ours.text:
        history.set_naming(step, theirs.after(ours))
    else:
        if theirs.text not in ("", ours.text):  # a step has one name, so the other goes on a copy of it
            history.set_naming(_twin(history, step), theirs)
        history.set_naming(step, ours.after(theirs))


def _twin(history: History, step: Step) -> Step:
    """Adds a sibling that is the same step, or for the end of a group, the same group."""
    group = history.group(step)
    if not group or group.steps[-1] is not step:
        twin = replace(step)
        history.add(twin)
        return twin
    twins = [replace(group.steps[0])]
    for member in group.steps[1:]:
        twins.append(replace(member, parent=twins[-1]))
    for twin in twins:
        history.add(twin)
    history.join(twins, group.title)
    return twins[-1]


def _merge_checks(history: History, pairs: Iterable[tuple[Step, Entry]]) -> None:
    for step, entry in pairs:
        for target, theirs in entry.checks:
            ours = history.result(step, target, StoredCheck)
            if ours is None or ours.made_at < theirs.made_at:
                history.record(step, target, theirs)


def _merge_latencies(history: History, pairs: Iterable[tuple[Step, Entry]]) -> None:
    """Each device's newest stays, unless the step has since failed a check."""
    ours = history.latencies()
    theirs = []
    for step, entry in pairs:
        theirs += [(step, target, latency) for target, latency in entry.latencies]
    kept = []
    for step, target, latency in sorted(theirs + ours, key=lambda found: found[2].made_at):
        check = history.result(step, target, StoredCheck)
        has_failed_since = check is not None and check.failed and check.made_at > latency.made_at
        if not has_failed_since:
            kept.append((step, target, latency))
    history.set_latencies(kept)
