"""The fixed parts of the exported files, and users' names as text inside them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from workbench.codegen.module import Array
from workbench.codegen.printer import LINE_WIDTH

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_LABEL = 60


def filled(template: str, /, **blanks: object) -> str:
    """A file of `templates/`, with each `$blank` filled in."""
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    return Template(text).substitute(blanks).rstrip("\n")


def label(name: str) -> str:
    """A user's name with nothing that could end a comment or a string, or mean something in Markdown."""
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", name)[:_LONGEST_LABEL]


def described(array: Array) -> str:
    return f"{label(array.name)}: {array.dtype}{list(array.shape)}"


def listed(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Items between commas: on one line if they fit, and otherwise on as few as do."""
    one_line = f"{opening}{', '.join(items)}{closing}"
    if len(one_line) <= LINE_WIDTH:
        return [one_line]
    rows = [""]
    for item in items:
        if rows[-1] and len(rows[-1]) + len(item) > LINE_WIDTH - 8:
            rows.append("")
        rows[-1] += f" {item},"
    rows[-1] = rows[-1].removesuffix(",") + closing
    return [opening, *(f"   {row}" for row in rows)]
