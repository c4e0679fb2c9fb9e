import json
import re
import runpy
import subprocess
import sys
import time
from dataclasses import asdict
from io import BytesIO
from pathlib import Path

import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from matplotlib.text import Text

import workbench as wb
from report.reported import staged_transpose
from teach.models import programs
from teach.models.programs import refused, tiled_matmul, wavefront
from workbench.teach import banks, cache_misses, coalescing, compare, footprint, iteration_space
from workbench.teach.pictures.canvas import RED, YELLOW

pytestmark = pytest.mark.filterwarnings("error")


def pixels(figure):
    image = BytesIO()
    figure.savefig(image, format="png", dpi=60)
    image.seek(0)
    return imread(image)[..., :3]


def has(image, colour):
    return bool((abs(image - to_rgb(colour)) < 0.02).all(axis=-1).any())


def refusal_of_the_stencil():
    sch = wb.Schedule(programs.stencil)
    return iteration_space(sch, refusal=refused(sch, "reorder", "j", "i"))


PICTURES = {
    "refusal": (refusal_of_the_stencil, True),
    "statements": (lambda: compare(a=iteration_space(programs.jacobi), b=iteration_space(programs.solve)), False),
    "footprint": (lambda: footprint(tiled_matmul(64, 4, 8), "k0"), False),
    "coalescing": (lambda: coalescing(staged_transpose(64)), False),
    "conflict": (lambda: banks(staged_transpose(64)), True),
    "no conflict": (lambda: banks(staged_transpose(64, 1)), False),
    "cache": (lambda: cache_misses(programs.stencil), False),
    "caches": (lambda: compare(a=cache_misses(programs.stencil), b=cache_misses(programs.prefix, limit=99)), False),
}


@pytest.mark.parametrize(("make", "is_wrong"), PICTURES.values(), ids=PICTURES)
def test_a_figure_fits_its_page_and_is_red_only_if_something_is_wrong(make, is_wrong):
    picture = make()
    image = pixels(picture.plot())

    assert has(image, RED) == is_wrong
    assert image.std() > 0.05 and min(image[[0, -1]].min(), image[:, [0, -1]].min()) == 1
    assert json.loads(json.dumps(asdict(picture)))["caption"] == picture.caption


def test_a_step_shows_what_is_running():
    picture = iteration_space(wavefront())

    assert has(pixels(picture.plot(step=3, kinds="flow")), YELLOW)
    with pytest.raises(wb.WorkbenchError, match="from 0 to 8"):
        picture.plot(step=9)
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'flow'"):
        picture.plot(kinds=["flows"])


def test_names_stay_text():
    A = wb.placeholder((4,), "float32", name="$\\frac{$")
    sch = wb.Schedule(wb.program([A], [wb.compute((4,), lambda i: A[i] + 1, name="_$^^$")]))
    pictures = {"$x^^$": iteration_space(sch), "elements": footprint(sch, "i"), "misses": cache_misses(sch)}
    figure = compare(**pictures).plot()

    assert pixels(figure).size
    assert {"$\\frac{$", "_$^^$", "$x^^$"} <= {text.get_text() for text in figure.findobj(Text)}


def test_a_notebook_gets_a_png_and_pyplot_is_never_loaded():
    script = """
import sys, workbench as wb
picture = wb.teach.iteration_space(wb.ops.matmul(2, 2, 2))
assert "matplotlib" not in sys.modules
assert all(shown._repr_png_()[0].startswith(b"\\x89PNG") for shown in (picture, picture.plot(step=1)))
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manuals_examples_run(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "pictures.md").read_text(encoding="utf-8")
    (tmp_path / "examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "utf-8")

    assert runpy.run_path(str(tmp_path / "examples.py"))["padded"].ways == 1


def test_compare_wants_pictures():
    with pytest.raises(wb.WorkbenchError, match="2 to 6 pictures"):
        compare(only=cache_misses(programs.seidel))
    with pytest.raises(wb.WorkbenchError, match="a single picture for `after`"):
        compare(before=cache_misses(programs.seidel), after=programs.seidel)


def test_the_pictures_of_a_huge_matmul_cost_no_more_than_their_windows():
    sch = wb.autoschedule(wb.ops.matmul(4096, 4096, 4096), "cuda -arch=sm_90")
    for draw in (iteration_space, coalescing, banks, cache_misses, lambda sch: footprint(sch, "thread block")):
        start = time.thread_time()
        assert draw(sch).window
        assert time.thread_time() - start < 2
