"""The workbench as pip installs it beside a user's own CuPy for CUDA 12 and ipywidgets 7, as `.ci/run` does."""

import os
import subprocess
from pathlib import Path

import pytest

from support.driver import T4, V100, build_driver, with_driver

PYTHON = os.environ.get("WORKBENCH_CUDA12_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs the environment that .ci/run makes")


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # away from the checkout, so that the installed copy is the one that runs
    return build_driver(tmp_path)


def test_installing_replaces_nothing_and_adds_no_second_cuda():
    before = Path(PYTHON).parents[1].joinpath("before.txt").read_text().split()
    after = subprocess.check_output([PYTHON, "-m", "pip", "freeze"], text=True).split()

    assert "ipywidgets==7.7.1" in before and set(before) <= set(after)
    assert not [line for line in after if line.startswith(("nvidia-cuda-nvrtc==", "cupy-cuda13x"))]


@pytest.mark.parametrize(("card", "cuda", "arch"), [(V100, 13000, "sm_70"), (T4, 12040, "sm_75"), (T4, 13000, "sm_75")])
def test_we_and_cupy_both_compile_with_nvrtc_12(driver, card, cuda, arch):
    script = """
from workbench.runtime.backends.gpu import why_no_gpu
kernel = wb.build(wb.autoschedule(wb.ops.matmul(40, 48, 64, "float16")))
cubin = wb.runtime.compile_cuda(kernel.module)
from cupy.cuda import nvrtc
result = [cubin.arch, "release 12." in cubin.ptx, nvrtc.getVersion()[0], why_no_gpu(kernel.module)]
result.append(kernel.check(ptx=True).ok)"""

    assert with_driver(driver, script, card, cuda, python=PYTHON) == [arch, True, 12, None, True]


def test_the_widget_works_with_ipywidgets_7(driver):
    script = """
from IPython import InteractiveShell
from IPython.display import display
from IPython.utils.capture import capture_output
from workbench_widgets import Workbench
InteractiveShell.instance()
bench = Workbench(wb.ops.matmul(8, 8, 8), auto=False)
bench.schedule.split("i", [None, 2])
with capture_output() as shown:
    display(bench)
is_widget = "application/vnd.jupyter.widget-view+json" in shown.outputs[0].data
result = [len(bench.history), is_widget, dict(bench._toolbar["targets"])["cuda"]]
bench.close()"""

    assert with_driver(driver, script, T4, python=PYTHON) == [2, True, "cuda · T4"]
