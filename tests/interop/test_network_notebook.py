"""The notebook on a real network, with one tile and small pictures. Its cells run without Jupyter."""

import json
import re
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
matplotlib = pytest.importorskip("matplotlib")

NOTEBOOK = json.loads((Path(__file__).parents[2] / "notebooks/17_real_network.ipynb").read_text(encoding="utf-8"))
CELLS = {cell["id"]: "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"}


@pytest.fixture
def names():
    """The notebook's variables. What it sets for the whole process is put back."""
    matplotlib.use("agg")
    threads = torch.get_num_threads()
    with torch.no_grad():
        yield {"tiles": (4,), "batch": 2, "side": 64, "own_points": {}}
    torch.set_num_threads(threads)


def run(names, *cells):
    for cell in cells:
        exec(CELLS[cell], names)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_a_whole_resnet_with_searched_points_gives_pytorchs_logits(names, capsys):
    run(names, "imports", "network", "weights", "images", "activations", "layer", "points")
    del names["variants"]["direct"], names["variants"]["F(4), default"]
    run(names, "errors", "whole", "operator")

    shown = capsys.readouterr().out
    assert "13 layers" in shown and "correct on the CPU" in shown
    ((worst_layer, logits),) = re.findall(r"F\(4\), searched +(\S+) +(\S+) +2 of 2", shown)
    assert 0 < float(worst_layer) < 1e-4 and 0 < float(logits) < 1e-4
    assert names["relative_error"](names["fast_model"](names["images"]), names["model"](names["images"])) < 1e-4


def test_with_no_hub_it_says_so_and_keeps_its_random_weights(names, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)

    run(names, "imports", "network", "weights")

    assert "RANDOM weights" in capsys.readouterr().out and names["weights"] == "random weights"
