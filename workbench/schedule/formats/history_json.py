"""A history as versioned JSON: a program, a tree of steps, and the notes on each."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import inf
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from workbench.ir.program import Program
from workbench.schedule.formats import documents
from workbench.schedule.formats.calls_json import encode_calls, remember_calls
from workbench.schedule.formats.documents import typed
from workbench.schedule.formats.program_json import decode_program, encode_program
from workbench.schedule.formats.python_text import check_size
from workbench.schedule.notes import Latency, Name, StoredCheck, checked_step_name
from workbench.schedule.step import Move, Step
from workbench.targets import Target

# A history is written again after every click, so what cannot change is encoded once.
_texts: WeakKeyDictionary[Step, str] = WeakKeyDictionary()
_encoded_programs: WeakKeyDictionary[Program, dict[str, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True, eq=False)
class StoredGroup:
    """`numbers` are those of its steps, each the parent of the next."""

    title: str
    numbers: tuple[int, ...]
    move: Move | None = None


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
        _texts[step] = "\n".join(step.code()) if step.parent else program_text(step.program)
    return _texts[step]


def program_text(program: Program) -> str:
    """Text that is the same for equal programs."""
    return json.dumps(encode_program(program), sort_keys=True)


def encode_history(stored: StoredHistory) -> bytes:
    """A line for each step, so that version control shows what was added."""
    head = {
        "format": documents.HISTORY,
        "version": documents.NEWEST_VERSION,
        "seed": stored.seed,
        "current": stored.current,
    }
    if stored.followed:
        head["followed"] = stored.followed
    target_text = cache(str)  # many results share a few targets
    items = [_encoded_entry(entry, number, target_text) for number, entry in enumerate(stored.entries)]

    open_head = json.dumps(head).removesuffix("}")
    program = json.dumps(items[0].pop("program"), allow_nan=False)
    lines = ",\n  ".join(map(json.dumps, items))
    return f'{open_head},\n "program": {program},\n "steps": [\n  {lines}\n ]}}\n'.encode()


def _encoded_entry(entry: Entry, number: int, target_text: Callable[[Target], str]) -> dict[str, Any]:
    item: dict[str, Any]
    if entry.program:
        if entry.program not in _encoded_programs:
            _encoded_programs[entry.program] = encode_program(entry.program)
        item = {"program": _encoded_programs[entry.program]}
        if number:  # the first program is the one that the cell gives
            item |= encode_calls(entry.program)
    else:
        check_size(entry.text)  # or the file could not be opened again
        item = {"parent": entry.parent, "code": entry.text.split("\n")}
    if entry.group and entry.group.numbers[-1] == number:
        item["group"] = {"title": entry.group.title, "size": len(entry.group.numbers)}
        if entry.group.move:
            item["group"]["move"] = {"name": entry.group.move.name, "arguments": entry.group.move.arguments}
    if entry.name.text:
        item["name"] = entry.name.text
    if entry.name.former:
        item["former_names"] = entry.name.former
    if entry.latencies:
        item["latencies"] = [_encoded_latency(target_text(target), latency) for target, latency in entry.latencies]
    if entry.checks:
        item["checks"] = [_encoded_check(target_text(target), check) for target, check in entry.checks]
    return item


def _encoded_latency(target: str, latency: Latency) -> dict[str, Any]:
    record = {
        "target": target,
        "median_us": latency.median_us,
        "spread_us": latency.spread_us,
        "gflops": latency.gflops,
        "device": latency.device,
    }
    if latency.made_at:
        record["made_at"] = latency.made_at
    return record


def _encoded_check(target: str, check: StoredCheck) -> dict[str, Any]:
    return {"target": target, "code": check.code, "fields": check.fields, "made_at": check.made_at}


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
        followed = [_step_number(entries, number) for number in typed(document.get("followed", []), list)]
        current = _step_number(entries, document["current"])
        return StoredHistory(path, document["seed"], entries, current, followed)


def _decoded_entry(
    item: dict[str, Any], earlier: list[Entry], first_program: Any, programs: dict[str, Program]
) -> Entry:
    if not earlier or "program" in item:
        encoded = item["program"] if earlier else first_program
        key = json.dumps(encoded)
        if key not in programs:
            programs[key] = decode_program(encoded)
        remember_calls(programs[key], item)
        # Encoded again, so that a field which a later release adds gets its default on both sides.
        entry = Entry(program_text(programs[key]), program=programs[key])
    else:
        text = "\n".join(typed(item["code"], list))
        entry = Entry(text, parent=_step_number(earlier, item["parent"]))
    former = tuple(typed(digest, str) for digest in typed(item.get("former_names", []), list))
    entry.name = Name(checked_step_name(item.get("name", "")), former)
    for record in item.get("latencies", ()):
        entry.latencies.append((_target(record["target"]), _latency(record)))
    for record in item.get("checks", ()):
        check = StoredCheck(typed(record["code"], str), typed(record["fields"], dict), _made_at(record))
        entry.checks.append((_target(record["target"]), check))
    return entry


def _group_the_last(entries: list[Entry], record: dict[str, Any]) -> None:
    """A group is stored on its last step, as a size, and its other steps are that one's ancestors."""
    size = typed(record["size"], int)
    numbers: list[int] = []
    number = len(entries) - 1
    while len(numbers) < size:
        parent = entries[number].parent
        if parent is None or entries[number].group:
            break
        numbers.append(number)
        number = parent
    if size < 1 or len(numbers) != size:
        raise ValueError(f"the group that ends in step {len(entries) - 1} cannot have {size} steps")
    title = typed(record["title"], str)
    move = None
    if "move" in record:
        call = typed(record["move"], dict)
        move = Move(typed(call["name"], str), title, typed(call["arguments"], dict), size)
    group = StoredGroup(title, tuple(reversed(numbers)), move)
    for number in numbers:
        entries[number].group = group


def _step_number(entries: list[Entry], number: Any) -> int:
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
