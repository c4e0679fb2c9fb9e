"""History files: versioned JSON that holds a program, a tree of steps, their names and their latencies."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.program import Program
from workbench.schedule import documents
from workbench.schedule.history import History, Latency
from workbench.schedule.history_replay import code_of
from workbench.schedule.parser import check_size
from workbench.schedule.program_json import decode_program, encode_program, typed
from workbench.schedule.schedule import Schedule
from workbench.schedule.step import Step
from workbench.schedule.trace import Trace, perform
from workbench.targets import Target

_LEFT_ALONE = "It has been left as it is: choose another path, or move the file away."
_keepers: WeakValueDictionary[Path, HistoryFile] = WeakValueDictionary()


class HistoryFile:
    """Opens the history at `path`, or starts one. It writes only over what it has itself read or written.

    Steps of `schedule` that the file lacks become a new branch, and the current one.
    """

    def __init__(self, path: str | os.PathLike[str], schedule: Schedule) -> None:
        self.path = Path(os.path.realpath(documents.checked_path(path)))
        self._contents: dict[Step, dict[str, Any]] = {}
        self._version = 1
        self._on_disk = documents.read_bytes(self.path)
        if self._on_disk is None:
            self.history = History(schedule)
        else:
            try:
                self.history = _opened(self.path, self._on_disk, schedule.original)
            except WorkbenchError as error:
                raise WorkbenchError(f"{error} {_LEFT_ALONE}") from None
            _graft(self.history, schedule)
        self._write()
        _keepers[self.path] = self

    def save(self) -> None:
        if _keepers.get(self.path) is not self:
            raise WorkbenchError(f"{self.path.name} was opened again, and the newer workbench now saves to it.")
        self._write()

    def _write(self) -> None:
        data, found = self._encoded(), documents.read_bytes(self.path)
        if found not in (None, self._on_disk):
            raise WorkbenchError(f"Something else has changed {self.path}. Run the cell again to open it as it now is.")
        if data != found:
            documents.write_bytes(self.path, data)
            self._on_disk = data

    def _encoded(self) -> bytes:
        """A line for each step, so that version control shows what was added."""
        history, (first, *others) = self.history, self._entries()
        program = json.dumps(first.pop("program"), allow_nan=False)
        steps = ",\n  ".join(map(json.dumps, (first, *others)))
        seed, current = history.schedule.seed, history.number(history.current)
        head = json.dumps({"format": documents.HISTORY, "version": self._version, "seed": seed, "current": current})
        return f'{head[:-1]},\n "program": {program},\n "steps": [\n  {steps}\n ]}}\n'.encode()

    def _content(self, step: Step) -> dict[str, Any]:
        """The part of its entry that never changes. The file's version rises to hold it."""
        if step not in self._contents:
            if step.parent:
                check_size("\n".join(code := code_of(step)))  # or the file could not be opened again
                self._contents[step] = {"parent": self.history.number(step.parent), "code": code}
                version = documents.version_for_calls(step.instructions)
            else:
                self._contents[step] = {"program": encode_program(step.program)}
                version = documents.version_for_program(step.program) if step is self.history[0] else 2
            self._version = max(self._version, version)
        return self._contents[step]

    def _entries(self) -> Iterator[dict[str, Any]]:
        history, latencies = self.history, defaultdict(list)
        for step, target, latency in history.results(Latency):
            latencies[step].append({"target": str(target), **asdict(latency)})
        for step in map(history.__getitem__, range(len(history))):
            entry = dict(self._content(step))
            if (group := history.group(step)) and group.steps[-1] is step:
                entry["group"] = {"title": group.title, "size": len(group.steps)}
            yield entry | {
                key: value for key, value in [("name", history.name(step)), ("latencies", latencies[step])] if value
            }


def _opened(path: Path, data: bytes, given: Program) -> History:
    document = documents.parsed(path, data, documents.HISTORY)
    with documents.decoding(path):
        programs = _programs(document, given)
        if given in programs.values():
            return _decoded(document, programs)
    raise WorkbenchError(f"{path} is the history of another program, or of this one with other sizes.")


def _programs(document: dict[str, Any], given: Program) -> dict[int, Program]:
    """Each start's program, by its number. `given` stands in for its like."""
    later = enumerate(typed(document["steps"], list))
    found = {0: document["program"]} | {number: entry["program"] for number, entry in later if "program" in entry}
    # Decoded first, so that a field which a later release adds gets its default on both sides.
    programs, wanted = {number: decode_program(data) for number, data in found.items()}, encode_program(given)
    return {number: given if encode_program(program) == wanted else program for number, program in programs.items()}


def _earlier(history: History, number: Any) -> Step:
    if not 0 <= typed(number, int) < len(history):
        raise ValueError(f"it refers to a step {number} that it does not have")
    return history[number]


def _latency(entry: dict[str, Any]) -> Latency:
    median, spread, gflops = (float(entry[key]) for key in ("median_us", "spread_us", "gflops"))
    if not (0 < median < inf and 0 <= spread < inf and 0 <= gflops < inf):
        raise ValueError(f"{entry!r:.160} is not a latency")
    return Latency(median, spread, gflops, typed(entry["device"], str))


def _decoded(document: dict[str, Any], programs: dict[int, Program]) -> History:
    """Every step is replayed, so each is checked again. Its text is parsed, never executed."""
    history = History(Schedule(programs[0], document["seed"]))
    scratch = history.schedule.copy()
    variables: dict[Step, dict[str, Any]] = {history[0]: {}}
    last_child = {typed(entry, dict).get("parent"): number for number, entry in enumerate(document["steps"])}
    for number, entry in enumerate(document["steps"]):
        if number and number in programs:
            history.add(Step(programs[number]))
            variables[history[number]] = {}
        elif number:
            parent = scratch.step = _earlier(history, entry["parent"])
            known = variables.pop(parent) if last_child[entry["parent"]] == number else dict(variables[parent])
            try:
                for instruction in Trace.from_python("\n".join(typed(entry["code"], list))):
                    perform(instruction, scratch, known)
            except WorkbenchError as error:
                raise ScheduleError(f"step {number} does not replay. {error}") from None
            if scratch.step.parent is not parent:
                raise ValueError(f"step {number} is not one primitive")
            variables[scratch.step] = known
            history.add(scratch.step)
        step = history[number]
        if "group" in entry:
            size = typed(entry["group"]["size"], int)
            steps = list(islice(step.lineage(), max(0, min(size, number))))[::-1]
            if not 0 < size == len(steps) or not steps[0].parent or any(map(history.group, steps)):
                raise ValueError(f"the group that ends in step {number} cannot have {size} steps")
            history.join(steps, typed(entry["group"]["title"], str))
        if "name" in entry:
            history.rename(step, entry["name"])
        for latency in entry.get("latencies", ()):
            history.record(step, Target(latency["target"]), _latency(latency))
    history.jump(_earlier(history, document["current"]))
    return history


def _graft(history: History, schedule: Schedule) -> None:
    """Add the steps of `schedule`, unless the history has them: running a cell again then changes nothing."""
    start = history.start_of(schedule.original)
    assert start
    reached = [start]
    for step in schedule.step.from_start()[1:]:
        code = code_of(step)
        reached = [child for parent in reached for child in history.children(parent) if code_of(child) == code]
    if not reached:
        scratch = history.at(start)
        schedule.trace.apply(scratch)
        history.schedule.step = scratch.step
