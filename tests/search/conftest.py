import pytest

from workbench.runtime.worker import stop_builders


@pytest.fixture(autouse=True, scope="module")
def warm_builders():
    """Starting the builders again for every run would be a fifth of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("workbench.search.dispatch.stop_builders", lambda: None)
        patch.setattr("workbench.search.sweeps.filling.stop_builders", lambda: None)
        yield
    stop_builders()
