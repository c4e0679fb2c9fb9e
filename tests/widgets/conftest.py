import pytest

import workbench as wb
from workbench.targets import devices
from workbench_widgets import Workbench, background


@pytest.fixture(autouse=True)
def short_lived_widgets(monkeypatch):
    """No test waits to see whether a user stays on a step, nor shares its core with the widgets of the last one."""
    monkeypatch.setitem(background._SETTLE_SECONDS, "slow", 0.05)
    yield
    Workbench.close_all()


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "installed_gpu", lambda: None)


@pytest.fixture
def bound():
    schedule = wb.Schedule(wb.ops.matmul(32, 32, 32))
    schedule.bind("i", "blockIdx.x")
    schedule.bind("j", "threadIdx.x")
    return schedule
