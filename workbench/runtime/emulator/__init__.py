"""Runs unchanged CUDA or OpenCL source on the host, as unforgivingly as it can. It gives values, never times."""

from workbench.runtime.emulator.emulation import EmulatorRunner

__all__ = ["EmulatorRunner"]
