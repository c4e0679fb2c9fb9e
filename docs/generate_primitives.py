"""Writes primitives.md from the primitives' declarations: python docs/generate_primitives.py"""

import difflib
import textwrap
from pathlib import Path

from primitive_examples import EXAMPLES, before_and_after
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Primitive

PAGE = Path(__file__).with_name("primitives.md")
HEAD = """\
# Primitives

Each is a method of `wb.Schedule` that either succeeds or changes nothing. [Schedules](schedules.md) covers handles,
refusals and traces. Under each example is the printed schedule, with `-` before a line that the step removes and `+`
before one that it adds. `python docs/generate_primitives.py` writes this page from the primitives' declarations."""
# A family is the file that declares a primitive. One that is not listed comes last, under its own name.
FAMILIES = {
    "loops": "Shaping loops",
    "orders": "Changing the order",
    "partitioning": "Cutting a range",
    "kinds": "How a loop runs",
    "placement": "Placing blocks",
    "rolling": "Sliding windows",
    "inlining": "Inlining",
    "caches": "Caches",
    "storage": "Storage",
    "reductions": "Reductions",
    "online": "Online reductions",
    "scans": "Cumulative sums",
    "factorizing": "Factoring sums",
    "zeros": "Skipping zeros",
    "phases": "Inserted zeros",
    "operands": "Operands and groups",
    "matrices": "Contractions as matmuls",
    "padding": "Padding",
    "tensorizing": "Intrinsics",
    "sampling": "Sampling",
    "marks": "Annotations",
}


def example(name: str) -> list[str]:
    """The primitive's example call, and what it changes in the printed schedule."""
    before, after = map(body_lines, before_and_after(name))
    changes = list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]  # without the diff's header
    shown = "\n".join(changes) or "  # the loops stay as they are"
    return [f"```python\n{EXAMPLES[name][2]}\n```", f"```diff\n{shown}\n```"]


def body_lines(schedule: object) -> list[str]:
    """The printed schedule, without its `def` and `return`."""
    body = str(schedule).splitlines()[1:-1]
    return textwrap.dedent("\n".join(body)).splitlines()


def entry(primitive: Primitive) -> list[str]:
    choices = []
    for parameter in primitive.parameters:
        if parameter.choices:
            listed = ", ".join(f"`{choice}`" for choice in parameter.choices)
            choices.append(f"`{parameter.name}` is one of {listed}.")
    call = f"`sch.{primitive.name}{primitive.signature}`"
    # A docstring's sketch, which has an arrow between spaces, gives way to the real thing.
    prose = (paragraph for paragraph in primitive.doc.split("\n\n") if "   ->   " not in paragraph)
    return [f"### {primitive.name}", call, *prose, *choices, *example(primitive.name)]


def page() -> str:
    families: dict[str, list[Primitive]] = {}
    for primitive in PRIMITIVES.values():
        families.setdefault(primitive.family, []).append(primitive)
    table = ["| Family | Primitives |", "|---|---|"]
    sections = []
    for family in [*FAMILIES, *sorted(families.keys() - FAMILIES.keys())]:
        title = FAMILIES.get(family, family.capitalize())
        links = ", ".join(f"[{primitive.name}](#{primitive.name})" for primitive in families[family])
        table.append(f"| {title} | {links} |")
        sections.append(f"## {title}")
        for primitive in families[family]:
            sections += entry(primitive)
    return "\n\n".join([HEAD, "\n".join(table), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
