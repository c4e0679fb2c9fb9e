"""Writes a schedule as a script that rebuilds it in a fresh Python."""

from __future__ import annotations

from pprint import pformat
from typing import NamedTuple

from workbench.intrinsics import registry
from workbench.schedule.formats import documents
from workbench.schedule.formats.expression_python import LINE_WIDTH
from workbench.schedule.formats.program_json import encode_program
from workbench.schedule.formats.program_python import IMPORT, program_python
from workbench.schedule.formats.schedule_json import StoredSchedule
from workbench.schedule.instruction import Instruction
from workbench.schedule.tvm.pipelines import is_pipeline_key

_STORED_HEAD = ("import json", "import tempfile", "from pathlib import Path", "", IMPORT, "")
_STORED_TAIL = (
    "with tempfile.TemporaryDirectory() as folder:",
    '    path = Path(folder, "schedule.json")',
    "    path.write_text(json.dumps(stored))",
    "    sch = wb.load(path)",
)


class Script(NamedTuple):
    """The `setup` lines make `sch`, and the `steps` are the lines of its trace that follow.

    `data` are the positions of those in `setup` that are not for reading.
    """

    setup: list[str]
    steps: list[str]
    data: range = range(0)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in (*self.setup, *self.steps))


def script(schedule: StoredSchedule) -> Script:
    """A program that cannot be written as Python is written as a saved file would hold it."""
    steps = [str(instruction) for instruction in schedule.instructions]
    reminders = _reminders(schedule.instructions)
    # An old file's pipeline annotation is a plain note only when it is read from a file.
    stores_steps = any(map(_is_pipeline_note, schedule.instructions))
    definition = None if stores_steps else program_python(schedule.program)
    if definition:
        seed = f", seed={schedule.seed}" if schedule.seed else ""
        return Script([*definition, *reminders, f"sch = wb.Schedule(program{seed})"], steps)

    document = {
        "format": documents.SCHEDULE,
        "version": documents.NEWEST_VERSION,
        "seed": schedule.seed,
        "trace": steps if stores_steps else [],
        "program": encode_program(schedule.program),
    }
    data = pformat(document, width=LINE_WIDTH, compact=True, sort_dicts=False).split("\n")
    data[0] = f"stored = {data[0]}"
    setup = [*_STORED_HEAD, *data, *reminders, *_STORED_TAIL]
    start = len(_STORED_HEAD)
    return Script(setup, [] if stores_steps else steps, range(start, start + len(data)))


def _is_pipeline_note(instruction: Instruction) -> bool:
    values = (*instruction.arguments[1:2], instruction.keywords.get("ann_key"))
    return instruction.method == "annotate" and any(map(is_pipeline_key, values))


def _reminders(instructions: tuple[Instruction, ...]) -> list[str]:
    """A trace holds only the name of an intrinsic."""
    names = []
    for instruction in instructions:
        if instruction.method == "tensorize":
            values = (*instruction.arguments[1:], *instruction.keywords.values())
            names += [value for value in values if isinstance(value, str) and value in registry.defined]
    return [f"# First define your intrinsic {name!r}, with wb.intrinsics.define." for name in dict.fromkeys(names)]
