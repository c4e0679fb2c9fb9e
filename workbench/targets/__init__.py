"""Devices and their limits, as data."""

from workbench.targets.cpus import Cpu
from workbench.targets.devices import Gpu
from workbench.targets.target import Target

__all__ = ["Cpu", "Gpu", "Target"]
