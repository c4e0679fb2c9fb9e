"""Schedule files: versioned JSON that holds a program and a trace."""

from __future__ import annotations

import json
import os
import warnings
from itertools import count
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.schedule import documents
from workbench.schedule.parser import check_size
from workbench.schedule.program_json import decode_program, encode_program, typed
from workbench.schedule.trace import Trace


def write(path: str | os.PathLike[str], program: Program, seed: int, trace: Trace) -> None:
    lines = list(map(str, trace))
    check_size("\n".join(lines))  # or the file could not be opened again
    document = {
        "format": documents.SCHEDULE,
        "version": max(documents.version_for_program(program), documents.version_for_calls(trace)),
        "seed": seed,
        "trace": lines,
        "program": encode_program(program),
    }
    text = json.dumps(document, indent=1, allow_nan=False) + "\n"
    file = documents.checked_path(path)
    _set_history_aside(file)
    documents.write_bytes(file, text.encode())


def _set_history_aside(file: Path) -> None:
    """Both kinds of file end in .json, and a schedule is only one branch of what a history holds."""
    try:
        data = (file.is_file() and documents.read_bytes(file)) or b"{}"
        if json.loads(data)["format"] != documents.HISTORY:
            return
    except (WorkbenchError, OSError, ValueError, RecursionError, LookupError, TypeError):
        return
    names = (file.with_name(f"{file.stem}.history{number}{file.suffix}") for number in count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    documents.write_bytes(aside, data)
    warnings.warn(f"{file} held a workbench's history, which is now in {aside.name}.", stacklevel=4)


def read(path: str | os.PathLike[str]) -> tuple[Program, int, Trace]:
    file = documents.checked_path(path)
    if (data := documents.read_bytes(file)) is None:
        raise WorkbenchError(f"Cannot read {file}: there is no such file.")
    document = documents.parsed(file, data, documents.SCHEDULE)
    with documents.decoding(file):
        trace = Trace.from_python("\n".join(typed(document["trace"], list)))
        return decode_program(document["program"]), document["seed"], trace
