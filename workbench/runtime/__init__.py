"""Compiles, runs, checks and measures generated code: on the CPU, on a GPU, or on the CUDA emulator."""

from workbench.report import Report
from workbench.runtime.assembly import assembly
from workbench.runtime.kernel import Kernel
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.worker import KernelFault
from workbench.toolchain.nvrtc import Cubin, Resources, compile_cuda, disassemble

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
