"""Says what this machine has, what each thing is for, and how to get what is missing."""

from __future__ import annotations

import platform
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec

from workbench.cli.lab import DISTRIBUTION
from workbench.errors import WorkbenchError
from workbench.ops import matmul
from workbench.runtime.backends.gpu import cupy_command
from workbench.runtime.backends.opencl_devices import installed_devices
from workbench.runtime.build import build
from workbench.search import autoschedule
from workbench.targets import Target, devices
from workbench.toolchain.cache import cache_dir
from workbench.toolchain.host import Compiler, find_compiler
from workbench.toolchain.nvrtc_library import cupy_cuda_major, nvrtc_for

_GET_COMPILER = f"install gcc or clang, or run: pip install '{DISTRIBUTION}[cc]'"


@dataclass(frozen=True, slots=True)
class Finding:
    """`found` describes the thing, or is empty. The workbench is of little use without one that is `needed`."""

    name: str
    found: str
    purpose: str
    remedy: str
    needed: bool = False

    def __str__(self) -> str:
        if self.found:
            return f"  found    {self.name:<15}{self.found}"
        status = "MISSING" if self.needed else "absent"
        return f"  {status:<9}{self.name:<15}For {self.purpose}, {self.remedy}"


def _compiler(language: str) -> Compiler | None:
    try:
        return find_compiler(language)
    except WorkbenchError:
        return None


def _package(module: str, distribution: str | None = None) -> str:
    """Its version, without the cost of importing it."""
    return version(distribution or module) if find_spec(module) else ""


def _extra(name: str) -> str:
    return f"run: pip install '{DISTRIBUTION}[{name}]'"


def _nvrtc() -> Finding:
    purpose = "compiling CUDA, and for registers and spills"
    try:
        nvrtc = nvrtc_for(Target("cuda").gpu.capability)
        return Finding("NVRTC", str(nvrtc), purpose, "")
    except WorkbenchError as error:
        return Finding("NVRTC", "", purpose, f"mend this: {error}")


def _cuda_gpu(gpu: devices.InstalledGpu | None) -> Finding:
    found = ""
    if gpu:
        card = Target("cuda").gpu
        figures = f"{card.sms} SMs at {card.clock_mhz:g} MHz, {card.memory_gb_per_s:g} GB/s"
        found = f"{gpu.name}, {card.name}, {figures}; its driver runs CUDA {gpu.cuda_version // 1000}"
    failure = devices.driver_failure()
    driver = f"mend this: {failure}" if failure else "install NVIDIA's driver"
    remedy = f"{driver}, or use another machine's GPU (docs/tuning.md). The emulator stands in for checks"
    return Finding("CUDA GPU", found, "GPU latency", remedy)


def _command(compiler: Compiler | None) -> str:
    return shlex.join(compiler.command) if compiler else ""


def _simde(compiler: Compiler | None) -> str:
    return "installed" if compiler and compiler.has_header("simde/x86/avx512.h") else ""


def _cupy() -> str:
    if not find_spec("cupy"):
        return ""
    major = cupy_cuda_major()
    return f"for CUDA {major}" if major else "installed"


def findings() -> Iterator[Finding]:
    c = _compiler("c")
    cpp = _compiler("c++")
    gpu = devices.installed_gpu()
    yield Finding("C compiler", _command(c), "CPU kernels", _GET_COMPILER, needed=True)
    yield Finding("C++ compiler", _command(cpp), "the emulator", _GET_COMPILER, needed=not gpu)
    yield _nvrtc()
    yield _cuda_gpu(gpu)
    yield Finding("CuPy", _cupy(), "running on a CUDA GPU", f"run: {cupy_command()}")
    yield Finding("PyTorch", _package("torch"), "cuBLAS and cuDNN as baselines", "run: pip install torch")
    yield Finding("pyopencl", _package("pyopencl"), "running OpenCL", _extra("opencl"))
    yield Finding(
        "OpenCL device",
        "; ".join(map(str, installed_devices())),
        "OpenCL latency",
        "install pyopencl and your GPU's driver, or a CPU runtime (docs/opencl.md)",
    )
    yield Finding("Dask", _package("distributed"), "measuring on other machines", _extra("cluster"))
    yield Finding("ziglang", _package("ziglang"), "compiling for Hexagon", _extra("cc"))
    qemu = shutil.which("qemu-hexagon") or ""
    yield Finding("qemu-hexagon", qemu, "checking Hexagon kernels", "run: apt-get install qemu-user")
    yield Finding("SIMDe", _simde(c), "checking AVX-512 on a CPU without it", "run: apt-get install libsimde-dev")


def _trial(target: str) -> tuple[bool, str]:
    """Whether a small matmul is right on the target, and what the check or the error said."""
    try:
        schedule = autoschedule(matmul(32, 32, 32), target)
        check = build(schedule, target).check()
    except WorkbenchError as error:
        return False, str(error)
    return check.ok, str(check)


def examine() -> int:
    """Print the findings and the trials. Returns 1 if a needed thing is missing or a kernel fails, or else 0."""
    print(
        f"Loop Workbench {version(DISTRIBUTION)}, Python {platform.python_version()}, {platform.platform(terse=True)}"
    )
    healthy = True
    for finding in findings():
        print(finding, flush=True)
        if finding.needed and not finding.found:
            healthy = False
    print(f"Compiled kernels are kept in {cache_dir()}. A small matmul:")
    for target in ("cpu", "cuda", "opencl"):
        ok, outcome = _trial(target)
        status = "ok" if ok else "FAILED"
        print(f"  {status:<9}{target:<15}{outcome}", flush=True)
        healthy &= ok
    return 0 if healthy else 1
