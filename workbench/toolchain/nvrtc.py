"""Compiles CUDA for a real GPU, and disassembles the result. Neither needs a GPU or a driver."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.codegen.module import Module
from workbench.errors import BuildError, WorkbenchError
from workbench.runtime.worker import note
from workbench.targets.target import capability_of
from workbench.toolchain.cache import cached
from workbench.toolchain.nvrtc_library import Nvrtc, nvrtc_for


@dataclass(frozen=True, slots=True)
class Resources:
    """What ptxas gave one kernel. `shared_bytes` is the static part; the rest is per thread."""

    registers: int
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    shared_bytes: int


@dataclass(frozen=True, slots=True)
class Cubin:
    arch: str
    resources: Mapping[str, Resources]
    binary: bytes = field(repr=False)
    ptx: str = field(repr=False)
    log: str = field(repr=False)


def compile_cuda(module: Module, arch: str | None = None) -> Cubin:
    """The module compiled for `arch`, by default its target's."""
    if module.target.arch is None:
        raise WorkbenchError(f"Only a CUDA kernel compiles to a cubin, and this one is for '{module.target}'.")
    arch = arch or module.target.arch
    nvrtc = nvrtc_for(capability_of(arch))
    options = [f"-arch={arch}", "-std=c++17", "--ptxas-options=-v"]
    if nvrtc.version >= (12, 9):  # a hit in the driver's own cache would leave the log empty
        options.append("--no-cache")
    if "#include" in module.source:
        options += [f"-I{folder}" for folder in nvrtc.headers]
    entry = cached((str(nvrtc), *options, module.source), partial(_compile, nvrtc, module.source, options))
    log = (entry / "log").read_text()
    return Cubin(arch, parse_log(log), (entry / "cubin").read_bytes(), (entry / "ptx").read_text(), log)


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
    figures = ("registers", "bytes spill stores", "bytes spill loads", "bytes stack frame", "bytes smem")
    resources = {}
    for section in log.split("Compiling entry function '")[1:]:
        found = (re.search(rf"(\d+) {figure}", section) for figure in figures)
        resources[section.partition("'")[0]] = Resources(*(int(match[1]) if match else 0 for match in found))
    return resources


def disassemble(cubin: Cubin) -> dict[str, str]:
    """The SASS of each kernel, by name."""
    from cuda.pathfinder import find_nvidia_binary_utility

    tool = find_nvidia_binary_utility("nvdisasm")
    if tool is None:
        raise WorkbenchError("Reading SASS needs NVIDIA's disassembler. Run: pip install nvidia-cuda-nvdisasm")
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin.binary)
        done = subprocess.run([tool, "--print-code", path], capture_output=True, text=True)
    if done.returncode:
        raise WorkbenchError(f"nvdisasm could not read the compiled kernel: {done.stderr.strip()}")
    parts = re.split(r"^//-+ \.text\.(\S+) +-+$", done.stdout.partition("- SYMBOLS -")[0], flags=re.MULTILINE)
    return {name: text.rstrip("/-").strip("\n") for name, text in zip(parts[1::2], parts[2::2], strict=True)}
