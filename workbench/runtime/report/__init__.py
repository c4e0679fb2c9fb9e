"""What a kernel asks of its device, worked out from the lowered statements. Nothing here needs the device."""

from workbench.runtime.report.accesses import MemoryAccess
from workbench.runtime.report.launches import (
    CpuFunctionReport,
    GpuLaunchReport,
    LaunchReport,
    OpenClLaunchReport,
    Report,
    Roofline,
)
from workbench.runtime.report.occupancy import Occupancy, occupancy

__all__ = [
    "CpuFunctionReport",
    "GpuLaunchReport",
    "LaunchReport",
    "MemoryAccess",
    "Occupancy",
    "OpenClLaunchReport",
    "Report",
    "Roofline",
    "occupancy",
]
