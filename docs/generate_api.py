"""Writes api.md from the docstrings and signatures of the public names: python docs/generate_api.py"""

import inspect
import re
import textwrap
from itertools import groupby
from pathlib import Path

from public_names import Entry, class_doc, is_called, public_names
from workbench.primitives import PRIMITIVES

PAGE = Path(__file__).with_name("api.md")
HEAD = """\
# API reference

Every name that the manual shows, after `import workbench as wb`. A class with no module before its name is only ever
a result. `python docs/generate_api.py` writes this page from the docstrings."""
# Each subject's page of the manual, and its names. One that ends in a dot stands for all those of a package.
SUBJECTS = {
    "Programs": (
        "programs.md",
        "wb.placeholder wb.compute wb.reduce_axis wb.constant wb.einsum wb.program wb.include wb.from_torch wb.loops "
        "wb.Program wb.evaluate wb.float16 wb.bfloat16 wb.float32 wb.float64 wb.int8 wb.uint8 "
        "wb.int16 wb.int32 wb.uint32 wb.int64",
    ),
    "Expressions": (
        "programs.md#expressions",
        "wb.abs wb.exp wb.log wb.sqrt wb.rsqrt wb.pow wb.sin wb.cos wb.tanh wb.erf wb.sigmoid wb.floor wb.round "
        "wb.maximum wb.minimum wb.if_then_else wb.all wb.any wb.sum wb.max wb.min wb.argmax wb.argmin wb.cumsum",
    ),
    "Ready-made programs": ("programs.md#ready-made-programs", "wb.ops."),
    "Schedules": ("schedules.md", "wb.Schedule wb.Trace wb.load"),
    "Moves": ("moves.md", "wb.moves."),
    "Targets": ("targets.md", "wb.Target"),
    "Kernels": ("kernels.md", "wb.build wb.Kernel workbench.runtime."),
    "Intrinsics": ("tensorization.md", "wb.intrinsics."),
    "Suggestions": ("suggestions.md", "wb.suggest wb.autoschedule"),
    "Rules": ("rules.md", "wb.design_space wb.rules."),
    "Tuning": ("tuning.md", "wb.tune wb.Knobs wb.Records workbench.search."),
    "Sweeps": ("sweeps.md", "wb.sweep wb.factors"),
    "Winograd": ("winograd.md", "wb.winograd."),
    "Spatial pack": ("spatial_pack.md", "wb.spatial_pack."),
    "The widget": ("widget.md", "workbench_widgets. wb.History"),
    "Teaching": ("teaching.md", "wb.teach."),
    "Errors": ("schedules.md", "wb.WorkbenchError wb.ScheduleError wb.BuildError"),
}


def is_documented(entry: Entry) -> bool:
    """A field needs no docstring of its own if that of its class names it."""
    if entry.doc:
        return True
    return entry.owner is not None and bool(re.search(rf"`{entry.name}[`(]", markdown(class_doc(entry.owner))))


def markdown(doc: str) -> str:
    """A docstring's paragraphs are Markdown already, but for a sketch and a list of attributes."""
    paragraphs = []
    for part in doc.split("\n\n"):
        if "   ->   " in part:
            part = f"```\n{part}\n```"
        elif part.startswith("Attributes:\n"):
            listed = textwrap.dedent(part.removeprefix("Attributes:\n"))
            part = re.sub(r"^(\w+):", r"- `\1`:", listed, flags=re.MULTILINE)
        paragraphs.append(part)
    return "\n\n".join(paragraphs)


class _Default(str):
    """A default whose own repr would differ from run to run."""

    __repr__ = str.__str__


def call(entry: Entry, name: str) -> str:
    """`name`, with the entry's parameters and their defaults."""
    if entry.signature is None or not is_called(entry):
        return name
    parameters = []
    for each in entry.signature.parameters.values():
        if " at 0x" in repr(each.default):
            each = each.replace(default=_Default("..."))
        parameters.append(each.replace(annotation=each.empty))
    return f"{name}{inspect.Signature(parameters)}"


def is_primitive(member: Entry) -> bool:
    return member.path == f"wb.Schedule.{member.name}" and member.name in PRIMITIVES


def member_list(members: list[Entry]) -> list[str]:
    undescribed, items, links = [], [], []
    for member in members:
        label = call(member, member.of.__name__.lower() if member.name == "__call__" else f".{member.name}")
        if is_primitive(member):
            links.append(f"[{member.name}](primitives.md#{member.name})")
        elif member.doc:
            text = textwrap.indent(markdown(member.doc), "  ").lstrip()
            items.append(f"- `{label}`: {text}")
        elif f"- `{member.name}`:" not in markdown(class_doc(member.of)):
            undescribed.append(f"`{label}`")
    parts = []
    if undescribed:
        parts.append(f"It has {', '.join(undescribed)}.")
    parts.append("\n".join(items))
    if links:
        parts.append(f"The [primitives](primitives.md) are methods too: {', '.join(sorted(links))}.")
    return parts


def body(export: Entry, members: list[Entry]) -> list[str]:
    """What comes under an export's heading: itself, its members, and the results that it leads to."""
    parts = []
    if call(export, export.path) != export.path:
        parts.append(f"`{call(export, export.path)}`")
    parts.append(markdown(export.doc))
    for cls, group in groupby(members, lambda member: member.of):
        if cls is not export.value:
            parts += [f"#### {cls.__name__}", markdown(class_doc(cls))]
        parts += member_list(list(group))
    return [part for part in parts if part]


def exports_with_members() -> list[tuple[Entry, list[Entry]]]:
    """What two packages export is listed once, under its first name."""
    found: list[tuple[Entry, list[Entry]]] = []
    for entry in public_names():
        if entry.owner:
            found[-1][1].append(entry)
        elif not inspect.ismodule(entry.value) and not any(entry.value is export.value for export, _ in found):
            found.append((entry, []))
    return found


def place(export: Entry) -> tuple[int, int]:
    """The number of its subject, and its position there."""
    for number, (_, names) in enumerate(SUBJECTS.values()):
        for position, name in enumerate(names.split()):
            if export.path == name or (name.endswith(".") and export.path.startswith(name)):
                return number, position
    raise LookupError(f"{export.path} is public. Add it to one of the SUBJECTS in {__file__}.")


def section(exports: list[tuple[Entry, list[Entry]]]) -> list[str]:
    parts = []
    # Neighbours with the same text, as the element types are, share a heading.
    for text, group in groupby(exports, lambda pair: body(*pair)):
        parts.append("### " + ", ".join(export.path for export, _ in group))
        parts += text
    return parts


def page() -> str:
    ordered = sorted(exports_with_members(), key=lambda pair: place(pair[0]))
    table = ["| Subject | Names |", "|---|---|"]
    sections = []
    for number, (title, (manual, names)) in enumerate(SUBJECTS.items()):
        anchor = title.lower().replace(" ", "-")
        listed = ", ".join(f"`{name.removesuffix('.')}`" for name in names.split())
        table.append(f"| [{title}](#{anchor}) | {listed} |")
        sections += [f"## {title}", f"[The manual]({manual}) has more."]
        sections += section([pair for pair in ordered if place(pair[0])[0] == number])
    return "\n\n".join([HEAD, "\n".join(table), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
