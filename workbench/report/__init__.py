"""What a kernel asks of its device, worked out from the lowered statements. Nothing here needs the device."""

from workbench.report.accesses import MemoryAccess
from workbench.report.launches import (
    CpuFunctionReport,
    GpuLaunchReport,
    LaunchReport,
    OpenClLaunchReport,
    Report,
    Roofline,
)
from workbench.report.occupancy import Occupancy, occupancy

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
