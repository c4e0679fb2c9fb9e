import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import workbench as wb
from benchmarks.schedules import gpu_matmul

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def executed(path, folder, *extra_cells):
    """The text that each code cell showed."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, extra_cells)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not [output.text for shown in outputs for output in shown if output.get("name") == "stderr"]
    return [
        "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in shown) for shown in outputs
    ]


@every_notebook
def test_a_notebook_is_stored_without_outputs_and_its_links_work(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")

    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    assert "widgets" not in notebook.metadata
    assert [link for link in re.findall(r"\]\(([^):#]+)\)", prose) if not (path.parent / link).exists()] == []


@pytest.mark.parametrize("path", [p for p in NOTEBOOKS if p.stem != "10_matmul_by_hand"], ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_checks_pass(path, tmp_path):
    shown = "\n".join(executed(path, tmp_path))

    assert "correct on the" in shown and "WRONG" not in shown


def test_the_matmul_notebook_finds_what_its_text_says_and_ends_in_the_benchmarks_schedule(tmp_path):
    (path,) = (path for path in NOTEBOOKS if path.stem == "10_matmul_by_hand")
    *shown, source = executed(path, tmp_path, "print(wb.build(bench.schedule).source, end='')")
    steps = [text for text in shown if text.startswith("correct on the")]

    def steps_with(words):
        return [number for number, text in enumerate(steps, 1) if words in text]

    assert steps_with("uncoalesced") == [1]
    assert steps_with("bank conflict") == [4, 5]
    assert steps_with("A is read 1,024 times") == [1, 2, 3]
    assert steps_with("A is read 16 times") == [4, 5, 6, 7]
    assert steps_with("on the CPU") == steps_with("No GPU")
    assert source == wb.build(gpu_matmul(1024, 1024, 1024)).source
