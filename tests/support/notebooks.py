"""Finding the notebooks, and running one as a student would."""

import time
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
SEQUENCE = sorted(FOLDER.glob("*.ipynb"))
LESSONS = SEQUENCE[2:10]


def each_of(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(FOLDER).with_suffix("")))


def source_of(path, kind):
    return "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind)


def executed(path, folder, *extra_cells):
    """The text that each code cell showed. The notebook must finish within a minute, with nothing on stderr."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, extra_cells)
    start = time.monotonic()
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    assert time.monotonic() - start < 60
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not [output.text for shown in outputs for output in shown if output.get("name") == "stderr"]
    return [
        "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in shown) for shown in outputs
    ]


def require_correct_kernels(path, folder):
    shown = "\n".join(executed(path, folder))
    assert "correct on the" in shown and "WRONG" not in shown
