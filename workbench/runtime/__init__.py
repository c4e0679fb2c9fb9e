"""Runs, checks and measures generated code.

A `Kernel` hands `jobs` to the `worker` process. There `runners` picks a device's runner from `backends/`, or else the
`emulator/`. `checking/` judges results, for which `ptx/` interprets what NVRTC emits. `vendor/` times baselines.
A CPU kernel that is called stays `resident` in the worker.
"""

from workbench.report import Report
from workbench.runtime.assembly import assembly
from workbench.runtime.kernel import Kernel
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.worker import KernelFault
from workbench.toolchain.disassembler import disassemble
from workbench.toolchain.nvrtc import Cubin, Resources, compile_cuda

__all__ = [
    "Check",
    "Cubin",
    "Kernel",
    "KernelFault",
    "LaunchTime",
    "Measurement",
    "Report",
    "Resources",
    "assembly",
    "compile_cuda",
    "disassemble",
]
