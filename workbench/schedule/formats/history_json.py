"""A history as versioned JSON: a program, a tree of steps, and the notes on each. Nothing is replayed here."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from workbench.ir.program import Program
from workbench.schedule.formats import documents
from workbench.schedule.formats.program_json import decode_program, encode_program, typed
from workbench.schedule.formats.python_text import check_size
from workbench.schedule.history import History, Position
from workbench.schedule.notes import Latency, Name, StoredCheck, checked_step_name
from workbench.schedule.replay import code_of
from workbench.schedule.step import Step
from workbench.targets import Target

_LATENCY_KEYS = ("median_us", "spread_us", "gflops", "device")
_texts: WeakKeyDictionary[Step, str] = WeakKeyDictionary()
_contents: WeakKeyDictionary[Step, dict[str, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True, eq=False)
class StoredGroup:
    title: str
    numbers: tuple[int, ...]


@dataclass(slots=True)
class Entry:
    """A step in a file. `text` is as `text_of` gives it. A start has a `program` and no `parent`."""

    text: str
    parent: int | None = None
    program: Program | None = None
    group: StoredGroup | None = None
    name: Name = field(default_factory=Name)
    latencies: list[tuple[Target, Latency]] = field(default_factory=list)
    checks: list[tuple[Target, StoredCheck]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class StoredHistory:
    """A parent comes before its children. `followed` are the steps that Redo prefers to a newer sibling."""

    path: Path
    seed: int
    entries: list[Entry]
    current: int
    followed: list[int]
    notice: str = ""  # what the user must know of how it was migrated

    def has_start(self, text: str) -> bool:
        return any(entry.parent is None and entry.text == text for entry in self.entries)


def text_of(step: Step) -> str:
    """What tells a step from its siblings: its code, or for a start, its program."""
    if step not in _texts:
        _texts[step] = "\n".join(code_of(step)) if step.parent else program_text(step.program)
    return _texts[step]


def program_text(program: Program) -> str:
    return json.dumps(encode_program(program), sort_keys=True)


def encode_history(history: History, position: Position) -> bytes:
    """A line for each step, so that version control shows what was added."""
    steps = list(history.steps)
    entries = [_entry(history, step) for step in steps]
    results = _results(history)
    for step, entry in zip(steps, entries, strict=True):
        entry.update(results.get(step, {}))

    head = {"format": documents.HISTORY, "version": documents.NEWEST_VERSION, "seed": history.schedule.seed}
    head["current"] = history.number(position.current)
    followed = [step for step in position.followed if step is not history.children(step.parent)[-1]]
    if followed:
        head["followed"] = sorted(map(history.number, followed))
    program = json.dumps(entries[0].pop("program"), allow_nan=False)
    lines = ",\n  ".join(map(json.dumps, entries))
    return f'{json.dumps(head)[:-1]},\n "program": {program},\n "steps": [\n  {lines}\n ]}}\n'.encode()


def _content(step: Step) -> dict[str, Any]:
    """The part of its entry that never changes."""
    if step not in _contents:
        if step.parent:
            check_size(text_of(step))  # or the file could not be opened again
            _contents[step] = {"code": code_of(step)}
        else:
            _contents[step] = {"program": encode_program(step.program)}
    return _contents[step]


def _entry(history: History, step: Step) -> dict[str, Any]:
    entry: dict[str, Any] = {"parent": history.number(step.parent)} if step.parent else {}
    entry.update(_content(step))
    group, name = history.group(step), history.naming(step)
    if group and group.steps[-1] is step:
        entry["group"] = {"title": group.title, "size": len(group.steps)}
    if name.text:
        entry["name"] = name.text
    if name.former:
        entry["former_names"] = name.former
    return entry


def _results(history: History) -> dict[Step, dict[str, list[Any]]]:
    found: dict[Step, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    written = lru_cache(None)(str)  # many results share a few targets
    for step, target, latency in history.latencies():
        record = {"target": written(target), **{key: getattr(latency, key) for key in _LATENCY_KEYS}}
        if latency.made_at:
            record["made_at"] = latency.made_at
        found[step]["latencies"].append(record)
    for step, target, check in history.results(StoredCheck):
        record = {"target": written(target), "code": check.code, "fields": check.fields, "made_at": check.made_at}
        found[step]["checks"].append(record)
    return found


def decode_history(path: Path, data: bytes, programs: dict[str, Program] | None = None) -> StoredHistory:
    """`programs` keeps those that were decoded, by their JSON, for a caller that reads many files of one program."""
    programs = {} if programs is None else programs
    document = documents.parsed(path, data, documents.HISTORY)
    with documents.decoding(path):
        entries: list[Entry] = []
        for item in typed(document["steps"], list):
            entries.append(_decoded_entry(typed(item, dict), entries, document["program"], programs))
            if "group" in item:
                _group_the_last(entries, item["group"])
        followed = [_earlier(entries, number) for number in typed(document.get("followed", []), list)]
        return StoredHistory(path, document["seed"], entries, _earlier(entries, document["current"]), followed)


def _decoded_entry(
    item: dict[str, Any], earlier: list[Entry], first_program: Any, programs: dict[str, Program]
) -> Entry:
    if not earlier or "program" in item:
        encoded = item["program"] if earlier else first_program
        key = json.dumps(encoded)
        if key not in programs:
            programs[key] = decode_program(encoded)
        # Encoded again, so that a field which a later release adds gets its default on both sides.
        entry = Entry(program_text(programs[key]), program=programs[key])
    else:
        entry = Entry("\n".join(typed(item["code"], list)), parent=_earlier(earlier, item["parent"]))
    former = tuple(typed(digest, str) for digest in typed(item.get("former_names", []), list))
    entry.name = Name(checked_step_name(item.get("name", "")), former)
    for record in item.get("latencies", ()):
        entry.latencies.append((_target(record["target"]), _latency(record)))
    for record in item.get("checks", ()):
        check = StoredCheck(typed(record["code"], str), typed(record["fields"], dict), _made_at(record))
        entry.checks.append((_target(record["target"]), check))
    return entry


def _group_the_last(entries: list[Entry], record: dict[str, Any]) -> None:
    size = typed(record["size"], int)
    numbers: list[int] = []
    number = len(entries) - 1
    while len(numbers) < size:
        parent = entries[number].parent
        if parent is None or entries[number].group:
            break
        numbers.append(number)
        number = parent
    if not 0 < size == len(numbers):
        raise ValueError(f"the group that ends in step {len(entries) - 1} cannot have {size} steps")
    group = StoredGroup(typed(record["title"], str), tuple(reversed(numbers)))
    for number in numbers:
        entries[number].group = group


def _earlier(entries: list[Entry], number: Any) -> int:
    if not 0 <= typed(number, int) < len(entries):
        raise ValueError(f"it refers to a step {number} that it does not have")
    return int(number)


def _target(text: Any) -> Target:
    return Target(typed(text, str))


def _latency(record: dict[str, Any]) -> Latency:
    median, spread, gflops = (float(record[key]) for key in ("median_us", "spread_us", "gflops"))
    if not (0 < median < inf and 0 <= spread < inf and 0 <= gflops < inf):
        raise ValueError(f"{record!r:.160} is not a latency")
    return Latency(median, spread, gflops, typed(record["device"], str), _made_at(record))


def _made_at(record: dict[str, Any]) -> float:
    seconds = float(record.get("made_at", 0))
    if not 0 <= seconds < inf:
        raise ValueError(f"{seconds} is not a time")
    return seconds
