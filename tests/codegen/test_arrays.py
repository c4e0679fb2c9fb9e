from pathlib import Path

import pytest

import workbench as wb
from support.checks import assert_kernel_is_right
from workbench.lower.passes import dead_stores


@pytest.mark.parametrize("target", ["cuda", "opencl"])
def test_scratch_memory_whose_writer_never_runs_is_still_provided(target, monkeypatch):
    """A random schedule: the peeled iteration lies wholly in a tail, and its cache is read all the same."""
    monkeypatch.setattr(dead_stores, "_dead_stores", lambda root: set())  # in this small case, that read would go
    sch = wb.load(Path(__file__).with_name("fixtures") / "scratch_that_is_only_read.json")
    module = assert_kernel_is_right(sch, target).module

    written = {position for launch in module.launches for position in launch.writes}
    assert [array.name for at, array in enumerate(module.arrays) if at not in written] == ["In0", "P_peeled"]
