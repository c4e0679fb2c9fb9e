import pytest

import workbench as wb
from widgets.driver import PASSED, TIMED
from workbench.runtime import Kernel
from workbench.runtime.vendor.baselines import Baseline
from workbench.targets import devices
from workbench_widgets import Workbench, background, runner


@pytest.fixture(autouse=True)
def short_lived_widgets(monkeypatch):
    """No test waits to see whether a user stays on a step, nor shares its core with the widgets of the last one."""
    monkeypatch.setitem(background._SETTLE_SECONDS, "slow", 0.05)
    monkeypatch.setitem(background._SETTLE_SECONDS, "backlog", 0)
    yield
    Workbench.close_all()


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "installed_gpu", lambda: None)


@pytest.fixture
def made_up_gpu(monkeypatch):
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("NVIDIA Test", 90))
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: PASSED)
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: TIMED)
    monkeypatch.setattr(runner, "vendor_time", lambda *_: Baseline("cuBLAS", 56.16))


@pytest.fixture
def bound():
    schedule = wb.Schedule(wb.ops.matmul(32, 32, 32))
    schedule.bind("i", "blockIdx.x")
    schedule.bind("j", "threadIdx.x")
    return schedule
