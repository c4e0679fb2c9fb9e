"""Writes primitives.md from the primitives' declarations: python docs/generate_primitives.py"""

import difflib
import textwrap
from itertools import groupby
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
    "kinds": "How a loop runs",
    "placement": "Placing blocks",
    "inlining": "Inlining",
    "caches": "Caches",
    "storage": "Storage",
    "reductions": "Reductions",
    "factorizing": "Separable sums",
    "matrices": "Matrix products",
    "padding": "Padding",
    "tensorizing": "Intrinsics",
    "sampling": "Sampling",
    "marks": "Annotations",
}


def example(name: str) -> list[str]:
    before, after = (
        textwrap.dedent("\n".join(str(sch).splitlines()[1:-1])).splitlines() for sch in before_and_after(name)
    )
    changes = list(difflib.unified_diff(before, after, n=len(before), lineterm=""))[3:]
    shown = "\n".join(changes) or "  # the loops stay as they are"
    return [f"```python\n{EXAMPLES[name][2]}\n```", f"```diff\n{shown}\n```"]


def entry(primitive: Primitive) -> list[str]:
    choices = [
        f"`{parameter.name}` is one of {', '.join(f'`{choice}`' for choice in parameter.choices)}."
        for parameter in primitive.parameters
        if parameter.choices
    ]
    call = f"`sch.{primitive.name}{primitive.signature}`"
    # A docstring's sketch, which has an arrow between spaces, gives way to the real thing.
    prose = (paragraph for paragraph in primitive.doc.split("\n\n") if "   ->   " not in paragraph)
    return [f"### {primitive.name}", call, *prose, *choices, *example(primitive.name)]


def page() -> str:
    order = [*FAMILIES, *sorted(primitive.family for primitive in PRIMITIVES.values())]
    table, sections = ["| Family | Primitives |", "|---|---|"], []
    for family, group in groupby(sorted(PRIMITIVES.values(), key=lambda p: order.index(p.family)), lambda p: p.family):
        title, members = FAMILIES.get(family, family.capitalize()), list(group)
        table.append(f"| {title} | {', '.join(f'[{p.name}](#{p.name})' for p in members)} |")
        sections += [f"## {title}", *(part for primitive in members for part in entry(primitive))]
    return "\n\n".join([HEAD, "\n".join(table), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
