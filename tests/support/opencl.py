"""Running a test's OpenCL kernels on the emulator, or on a real runtime that has sub-groups."""

import os
from functools import reduce

import pytest

from workbench.runtime.backends.opencl_devices import CHOICE, installed_devices


def use(place, monkeypatch):
    """The target for "cpu", "cuda", "opencl emulator" or "opencl device"."""
    kind, _, where = place.partition(" ")
    if where:
        monkeypatch.setenv(CHOICE, where if where == "emulator" else str(_device_with_sub_groups()))
    return kind


def _device_with_sub_groups():
    for device in installed_devices():
        if {"cl_intel_required_subgroup_size", "cl_khr_fp64"} <= device.extensions:
            return device
    give_up = pytest.fail if os.environ.get("WORKBENCH_REQUIRE_OPENCL") else pytest.skip
    give_up("needs an OpenCL device with sub-groups and float64, such as conda-forge's pocl-cpu")


def running_on(*places):
    """A fixture that gives the target of each place in turn. A change of place restarts the worker, so it is rare."""

    @pytest.fixture(scope="module", params=places)
    def target(request):
        with pytest.MonkeyPatch.context() as monkeypatch:
            yield use(request.param, monkeypatch)

    return target


OPENCL = ("opencl emulator", "opencl device")


def sharing_launches(sch, most=64):
    """Binds stages that have one extent, up to `most` in a launch: PoCL compiles and links each launch apart."""
    loops = [sch.get_loops(block)[0] for block in sch.blocks()]
    for start in range(0, len(loops), most):
        sch.bind(reduce(sch.merge, loops[start : start + most]), "threadIdx.x")
    return sch
