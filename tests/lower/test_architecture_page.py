"""The architecture page shows what the code gives. A failure prints the text that the page should have."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from workbench.lower.pipeline import CPU, GPU, Pipeline
from workbench.lower.verifier import properties_after, verify_lowering

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


def examples_of(text):
    """The names that the page's Python examples define."""
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    lines.insert(1, "|" + "---|" * len(header))
    return "\n".join(lines) + "\n\n"


def table_of_passes():
    """Both pipelines as one list, in which each keeps its order."""
    merged = list(GPU.passes)
    for earlier, step in pairwise(CPU.passes):
        if step not in merged:
            merged.insert(merged.index(earlier) + 1, step)
    rows = []
    for step in merged:
        numbers = [str(one.passes.index(step) + 1) if step in one.passes else "" for one in (GPU, CPU)]
        rows.append([*numbers, f"`{step.name}`", step.summary])
    return table(["GPU", "CPU", "Pass", "What it does"], rows)


def table_of_properties():
    passes = dict.fromkeys(GPU.passes + CPU.passes)
    rows = []
    for held in dict.fromkeys(provided for step in passes for provided in step.provides):
        first = ", ".join(f"`{step.name}`" for step in passes if held in step.provides)
        last = ", ".join(f"`{step.name}`" for step in passes if held in step.destroys)
        rows.append([f"`{held.name}`", held.summary, first, last])
    return table(["Property", "What holds", "From", "Until"], rows)


@pytest.mark.parametrize("make", [table_of_passes, table_of_properties])
def test_the_tables_are_those_of_the_pipelines(make):
    assert make() in PAGE.read_text(encoding="utf-8"), make()


def test_the_listings_are_those_of_the_kernel():
    text = PAGE.read_text(encoding="utf-8")
    kernel = examples_of(text)["kernel"]
    listings = re.findall(r"```text\n# after (\w+)\n(.*?)\n```", text, re.DOTALL)

    assert len(listings) >= 5
    for name, listing in listings:
        assert listing == kernel.passes[name], kernel.passes[name]
    shown = [name for name, _ in listings]
    assert shown == [name for name in kernel.passes if name in shown]


def test_the_example_of_a_pass_fits_the_pipeline_and_does_its_job():
    names = examples_of(PAGE.read_text(encoding="utf-8"))
    kernel, added = names["kernel"], names["unroll_pairs"]
    others = [step for step in GPU.each_nest if step.name != added.name]  # a reader may have added it already
    position = [step.name for step in others].index("interleave") + 1
    passes = (*others[:position], added, *others[position:])
    pipeline = Pipeline(GPU.whole_program, passes)

    assert names["no_serial_pairs"] in properties_after(pipeline)[passes[-1]]
    verify_lowering(kernel.program, kernel.target, pipeline)  # its loop k0 is such a pair
