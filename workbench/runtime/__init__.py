"""Compiles, runs, checks and measures generated code: on the CPU, on a GPU, or on the CUDA emulator."""

from workbench.runtime.assembly import assembly
from workbench.runtime.kernel import Kernel
from workbench.runtime.nvrtc import Cubin, Resources, compile_cuda, disassemble
from workbench.runtime.report import Report
from workbench.runtime.results import Check, LaunchTime, Measurement
from workbench.runtime.worker import KernelFault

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
