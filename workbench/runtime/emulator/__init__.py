"""Runs unchanged CUDA or OpenCL source on the host, as unforgivingly as it can. It gives values, never times."""

from workbench.runtime.emulator.emulation import EmulatorRunner
from workbench.runtime.emulator.sampling import check_sample, plan_sample

__all__ = ["EmulatorRunner", "check_sample", "plan_sample"]
