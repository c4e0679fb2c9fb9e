"""Schedule files: versioned JSON that holds a program and a trace."""

from __future__ import annotations

import json
import os
import shutil
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.schedule.formats import documents
from workbench.schedule.formats.program_json import decode_program, encode_program, typed
from workbench.schedule.formats.python_text import check_size
from workbench.schedule.trace import Trace


def write(path: str | os.PathLike[str], program: Program, seed: int, trace: Trace) -> None:
    lines = list(map(str, trace))
    check_size("\n".join(lines))  # or the file could not be opened again
    document = {
        "format": documents.SCHEDULE,
        "version": documents.NEWEST_VERSION,
        "seed": seed,
        "trace": lines,
        "program": encode_program(program),
    }
    text = json.dumps(document, indent=1, allow_nan=False) + "\n"
    file = documents.checked_path(path)
    documents.require_writable(file)
    old = documents.read_bytes(file) if os.path.isfile(file) else None
    if old:  # an empty file, such as a temporary one, has nothing to lose
        _make_way(file, old, json.loads(text))
    documents.write_bytes(file, text.encode())


def read(path: str | os.PathLike[str]) -> tuple[Program, int, Trace]:
    file = documents.checked_path(path)
    document = documents.parsed(file, documents.existing_bytes(file), documents.SCHEDULE)
    with documents.decoding(file):
        trace = Trace.from_python("\n".join(typed(document["trace"], list)))
        return decode_program(document["program"]), document["seed"], trace


def _make_way(file: Path, old: bytes, new: dict[str, Any]) -> None:
    """Only a schedule that opens is simply replaced. Our other files are copied first, and the rest refused."""
    kind = documents.HISTORY if _format_of(old) == documents.HISTORY else documents.SCHEDULE
    try:
        document = documents.parsed(file, old, kind)
    except WorkbenchError as error:
        raise WorkbenchError(f"The schedule was not saved. {error} {documents.LEFT_ALONE}") from None
    if kind == documents.HISTORY:  # a schedule is only one branch of what a history holds
        _set_aside(file, old, "history", "a workbench's history")
    elif not _continues(new, document) and not _opens(file):
        _set_aside(file, old, "unreadable", "a schedule that cannot be opened here")


def _format_of(data: bytes) -> object:
    try:
        return json.loads(data)["format"]
    except (ValueError, RecursionError, LookupError, TypeError):
        return None


def _continues(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Then the old steps are known to replay, which saves replaying them at every save."""
    lines = old.get("trace")
    return isinstance(lines, list) and lines == new["trace"][: len(lines)] and old.get("program") == new["program"]


def _opens(file: Path) -> bool:
    from workbench.schedule.schedule import load  # which imports this module

    try:
        load(file)
    except WorkbenchError:
        return False
    return True


def _set_aside(file: Path, data: bytes, label: str, description: str) -> None:
    names = (file.with_name(f"{file.stem}.{label}{number}{file.suffix}") for number in count(1))
    aside = next(name for name in names if not os.path.lexists(name))
    documents.write_bytes(aside, data)
    with suppress(OSError):  # some file systems have no modes
        shutil.copymode(file, aside)
    warnings.warn(f"{file} held {description}, which is now in {aside.name}.", stacklevel=5)
