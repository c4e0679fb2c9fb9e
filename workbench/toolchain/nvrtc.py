"""Compiles CUDA for a real GPU. That needs neither the GPU nor its driver."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from workbench.codegen.module import Module
from workbench.errors import BuildError, WorkbenchError
from workbench.targets.target import capability_of
from workbench.toolchain.activity import note
from workbench.toolchain.cache import cached
from workbench.toolchain.nvrtc_library import Nvrtc, nvrtc_for


@dataclass(frozen=True, slots=True)
class Resources:
    """What ptxas gave one kernel.

    Attributes:
        registers: The registers of each thread.
        spill_store_bytes: The bytes of a thread's stores to local memory, for want of registers.
        spill_load_bytes: The bytes of its loads of those values.
        stack_bytes: A thread's local memory, which holds spills and arrays that are indexed at run time.
        shared_bytes: A thread block's static shared memory. The dynamic part is not counted.
    """

    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    shared_bytes: int


@dataclass(frozen=True, slots=True)
class Cubin:
    """A module as NVRTC compiled it.

    Attributes:
        arch: The architecture that it is for, such as "sm_90".
        resources: What each kernel uses, by the kernel's name.
        binary: The cubin, which a driver loads.
        ptx: The PTX that ptxas made the cubin from.
        log: What NVRTC and ptxas printed.
    """

    arch: str
    resources: Mapping[str, Resources]
    binary: bytes = field(repr=False)
    ptx: str = field(repr=False)
    log: str = field(repr=False)


def compile_cuda(module: Module, arch: str | None = None, *, line_info: bool = False) -> Cubin:
    """Compile `kernel.module` with NVRTC, or fetch the result from the cache. No GPU is needed.

    `arch` is an architecture such as "sm_80", by default the target's. With `line_info`, the PTX and the cubin say
    which source line each instruction is from. Raises `WorkbenchError` for a module that is not CUDA, and `BuildError`
    if no installed NVRTC has the architecture or the source does not compile.
    """
    if module.target.arch is None:
        raise WorkbenchError(f"Only a CUDA kernel compiles to a cubin, and this one is for '{module.target}'.")
    arch = arch or module.target.arch
    nvrtc = nvrtc_for(capability_of(arch))
    options = [f"-arch={arch}", "-std=c++17", "--ptxas-options=-v"]
    if nvrtc.version >= (12, 9):  # a hit in the driver's own cache would leave the log empty
        options.append("--no-cache")
    if line_info:
        options.append("-lineinfo")
    if "#include" in module.source:
        options += [f"-I{folder}" for folder in nvrtc.headers]
    entry = cached((str(nvrtc), *options, module.source), partial(_compile, nvrtc, module.source, options))
    log = (entry / "log").read_text()
    binary = (entry / "cubin").read_bytes()
    ptx = (entry / "ptx").read_text()
    return Cubin(arch, parse_log(log), binary, ptx, log)


def _compile(nvrtc: Nvrtc, source: str, options: list[str], folder: Path) -> None:
    note("compiling")
    compiled = nvrtc.compile(source, options)
    if not compiled.cubin:
        log = compiled.log[:3000].decode(errors="replace")
        raise BuildError(f"NVRTC could not compile the kernel ({options[0]}):\n{log}")
    (folder / "log").write_bytes(compiled.log)
    (folder / "cubin").write_bytes(compiled.cubin)
    (folder / "ptx").write_bytes(compiled.ptx)


def parse_log(log: str) -> dict[str, Resources]:
    """Each kernel's resources, from what `ptxas -v` printed."""
    resources = {}
    for section in log.split("Compiling entry function '")[1:]:
        name, _, _ = section.partition("'")
        resources[name] = Resources(
            registers=_figure(section, "registers"),
            spill_store_bytes=_figure(section, "bytes spill stores"),
            spill_load_bytes=_figure(section, "bytes spill loads"),
            stack_bytes=_figure(section, "bytes stack frame"),
            shared_bytes=_figure(section, "bytes smem"),
        )
    return resources


def _figure(section: str, label: str) -> int:
    """The number before `label`. ptxas leaves out some figures that are 0."""
    found = re.search(rf"(\d+) {label}", section)
    return int(found[1]) if found else 0
