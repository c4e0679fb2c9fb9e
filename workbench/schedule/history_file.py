"""History files: versioned JSON that holds a program, a tree of steps, their names and their latencies."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from math import inf
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from workbench.errors import WorkbenchError
from workbench.files import replace_file
from workbench.ir.limits import MAX_FILE_BYTES
from workbench.ir.program import Program
from workbench.schedule.history import History, Latency
from workbench.schedule.history_replay import code_of
from workbench.schedule.program_json import decode_program, encode_program
from workbench.schedule.schedule import Schedule
from workbench.schedule.step import Step
from workbench.schedule.trace import Trace, execute
from workbench.targets import Target

FORMAT = "loop-workbench history"
VERSIONS = 1, 2  # the second is written only for a history of several programs
_LIMIT = f"the limit of {MAX_FILE_BYTES >> 20} MB"
_LEFT_ALONE = "It has been left as it is: choose another path, or move the file away."
_MALFORMED = (WorkbenchError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
_keepers: WeakValueDictionary[Path, HistoryFile] = WeakValueDictionary()


class HistoryFile:
    """Opens the history at `path`, or starts one. It writes only over what it has itself read or written.

    Steps of `schedule` that the file lacks become a new branch, and the current one.
    """

    def __init__(self, path: str | os.PathLike[str], schedule: Schedule) -> None:
        if not isinstance(path, str | os.PathLike):
            raise WorkbenchError(f"A history's file is named by a string or a path, not by {path!r:.80}.")
        self.path = Path(path).expanduser().resolve()
        self._programs: dict[Step, dict[str, Any]] = {}
        self._code: dict[Step, list[str]] = {}
        self._on_disk = self._read()
        if self._on_disk is None:
            self.history = History(schedule)
        else:
            self.history = self._opened(self._on_disk, schedule)
            _graft(self.history, schedule)
        self._write()
        _keepers[self.path] = self

    def save(self) -> None:
        if _keepers.get(self.path) is not self:
            raise WorkbenchError(f"{self.path.name} was opened again, and the newer workbench now saves to it.")
        self._write()

    def _read(self) -> bytes | None:
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise WorkbenchError(f"Cannot read {self.path}: {error.strerror}.") from None

    def _write(self) -> None:
        data, found = self._encoded(), self._read()
        if found not in (None, self._on_disk):
            raise WorkbenchError(f"Something else has changed {self.path}. Run the cell again to open it as it now is.")
        if len(data) > MAX_FILE_BYTES:
            raise WorkbenchError(f"This history takes {len(data):,} bytes, past {_LIMIT} for a saved file.")
        if data != found:
            try:
                replace_file(self.path, data)
            except OSError as error:
                raise WorkbenchError(f"Cannot save to {self.path}: {error.strerror}.") from None
            self._on_disk = data

    def _encoded(self) -> bytes:
        """A line for each step, so that version control shows what was added."""
        history = self.history
        current = history.number(history.current)
        version = VERSIONS[len(history.children(None)) > 1]
        head = json.dumps({"format": FORMAT, "version": version, "seed": history.schedule.seed, "current": current})
        program = json.dumps(self._program(history[0]), allow_nan=False)
        steps = ",\n  ".join(map(json.dumps, self._entries()))
        return f'{head[:-1]},\n "program": {program},\n "steps": [\n  {steps}\n ]}}\n'.encode()

    def _program(self, start: Step) -> dict[str, Any]:
        return self._programs.get(start) or self._programs.setdefault(start, encode_program(start.program))

    def _entries(self) -> Iterator[dict[str, Any]]:
        history, latencies = self.history, defaultdict(list)
        for step, target, latency in history.results(Latency):
            latencies[step].append({"target": str(target), **asdict(latency)})
        for step in map(history.__getitem__, range(len(history))):
            entry: dict[str, Any] = {}
            if step.parent:
                code = self._code.get(step) or self._code.setdefault(step, code_of(step))
                entry = {"parent": history.number(step.parent), "code": code}
            elif step is not history[0]:
                entry = {"program": self._program(step)}
            if (group := history.group(step)) and group.steps[-1] is step:
                entry["group"] = {"title": group.title, "size": len(group.steps)}
            yield entry | {
                key: value for key, value in [("name", history.name(step)), ("latencies", latencies[step])] if value
            }

    def _opened(self, data: bytes, schedule: Schedule) -> History:
        def refused(what: str) -> WorkbenchError:
            return WorkbenchError(f"{self.path} {what.rstrip('.')}. {_LEFT_ALONE}")

        if len(data) > MAX_FILE_BYTES:
            raise refused(f"is past {_LIMIT} for a saved history")
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise refused(f"is not valid JSON, so it is damaged or not a history: {error}") from None
        kind = document.get("format") if isinstance(document, dict) else None
        if kind == "loop-workbench schedule":
            raise refused("holds a single schedule, which wb.load opens, and not a history")
        if kind != FORMAT:
            raise refused("is JSON, but not a workbench's history")
        if (version := document.get("version")) not in VERSIONS:
            raise refused(f"has format version {version!r:.40}, and this release reads 1 and 2. Upgrade to open it")
        try:
            programs = _programs(document, schedule.original)
            if schedule.original in programs.values():
                return _decoded(document, programs)
        except KeyError as error:
            raise refused(f"is damaged: {error} is missing") from None
        except _MALFORMED as error:
            raise refused(f"is damaged: {error}") from None
        raise refused("is the history of another program, or of this one with other sizes")


def _programs(document: dict[str, Any], given: Program) -> dict[int, Program]:
    """Each start's program, by its number. `given` stands in for its like."""
    later = enumerate(_typed(document["steps"], list))
    found = {0: document["program"]} | {number: entry["program"] for number, entry in later if "program" in entry}
    # Decoded first, so that a field which a later release adds gets its default on both sides.
    programs, wanted = {number: decode_program(data) for number, data in found.items()}, encode_program(given)
    return {number: given if encode_program(program) == wanted else program for number, program in programs.items()}


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.60} stands where a value of type {kind.__name__} should")
    return value


def _earlier(history: History, number: Any) -> Step:
    if not 0 <= _typed(number, int) < len(history):
        raise ValueError(f"it refers to a step {number} that it does not have")
    return history[number]


def _latency(entry: dict[str, Any]) -> Latency:
    median, spread, gflops = (float(entry[key]) for key in ("median_us", "spread_us", "gflops"))
    if not (0 < median < inf and 0 <= spread < inf and 0 <= gflops < inf):
        raise ValueError(f"{entry!r:.160} is not a latency")
    return Latency(median, spread, gflops, _typed(entry["device"], str))


def _decoded(document: dict[str, Any], programs: dict[int, Program]) -> History:
    """Every step is replayed, so each is checked again. Its text is parsed, never executed."""
    history = History(Schedule(programs[0], _typed(document["seed"], int)))
    scratch = history.schedule.copy()
    variables: dict[Step, dict[str, Any]] = {history[0]: {}}
    for number, entry in enumerate(_typed(document["steps"], list)):
        if number and number in programs:
            history.add(Step(programs[number]))
            variables[history[number]] = {}
        elif number:
            parent = scratch.step = _earlier(history, entry["parent"])
            known = dict(variables[parent])
            try:
                for instruction in Trace.from_python("\n".join(_typed(entry["code"], list))):
                    execute(instruction, scratch, known)
            except WorkbenchError as error:
                raise ValueError(f"step {number} does not replay. {error}") from None
            if scratch.step.parent is not parent:
                raise ValueError(f"step {number} is not one primitive")
            variables[scratch.step] = known
            history.add(scratch.step)
        step = history[number]
        if "group" in entry:
            size, lineage = _typed(entry["group"]["size"], int), list(step.lineage())
            if not 0 < size < len(lineage) or any(map(history.group, lineage[:size])):
                raise ValueError(f"the group that ends in step {number} cannot have {size} steps")
            history.join(lineage[:size][::-1], _typed(entry["group"]["title"], str))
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
    for step in list(schedule.step.lineage())[-2::-1]:
        code = code_of(step)
        reached = [child for parent in reached for child in history.children(parent) if code_of(child) == code]
    if not reached:
        scratch = history.at(start)
        schedule.trace.apply(scratch)
        history.schedule.step = scratch.step
