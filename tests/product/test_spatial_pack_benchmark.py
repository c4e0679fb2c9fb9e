import re

import workbench as wb
from benchmarks import spatial_pack
from support.opencl import use


def test_it_checks_and_times_each_form_beside_the_naive_one(monkeypatch):
    layer, target = (1, 2, 2, 2, 16, 1, 1, 0), wb.Target(use("opencl device", monkeypatch))
    row = spatial_pack.compare(layer, target, trials=1)

    assert len(re.findall(r"µs +\d+\.\d\dx", row)) == 3
    only_trial = wb.spatial_pack.knobs(wb.ops.conv2d(*layer, layout="NCHW"), target).default
    assert row.endswith(str(tuple(only_trial.values())))
