"""A schedule that failed, written as a test to paste."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

import workbench as wb


def unscheduled(saved):
    """The schedule whose file would hold the text `saved`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        path.write_text(saved)
        return wb.load(path)


def as_test(sch, check, *arguments):
    """A test that repeats `sch` and gives it to `check`, the name of a function of `support.checks`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "program.json")
        wb.Schedule(sch.original).save(path)
        saved = json.dumps(json.loads(path.read_text()), separators=(",", ":"))
    body = [
        indent(str(sch.original).strip(), "# "),
        f"sch = unscheduled({saved!r})",
        sch.trace.as_python().strip(),
        f"{check}({', '.join(['sch', *map(repr, arguments)])})",
    ]
    imports = f"from support.checks import {check}\nfrom support.regressions import unscheduled\n"
    return f"{imports}\n\ndef test_regression():\n" + indent("\n".join(body), "    ") + "\n"
