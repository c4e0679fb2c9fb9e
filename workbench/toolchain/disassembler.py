"""Reads a cubin's machine code with NVIDIA's nvdisasm, which needs no GPU."""

from __future__ import annotations

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.errors import WorkbenchError
from workbench.toolchain.nvrtc import Cubin

_KERNEL_HEADING = re.compile(r"^//-+ \.text\.(\S+) +-+$", re.MULTILINE)


def disassemble(cubin: Cubin, *, line_info: bool = False) -> dict[str, str]:
    """The SASS of each kernel in a result of `compile_cuda`, by the kernel's name.

    With `line_info`, comments give the source lines, if it was compiled with them.
    Raises `WorkbenchError` if the `nvidia-cuda-nvdisasm` package is missing, or cannot read the cubin.
    """
    options = ["--print-code", "--print-line-info-inline"] if line_info else ["--print-code"]
    code, _, _ = _run(cubin, options).partition("- SYMBOLS -")
    parts = _KERNEL_HEADING.split(code)  # a preamble, then names and listings in turn
    names, listings = parts[1::2], parts[2::2]
    return {name: listing.rstrip("/-").strip("\n") for name, listing in zip(names, listings, strict=True)}


def _run(cubin: Cubin, options: list[str]) -> str:
    """NVIDIA's wheels begin with CUDA 13, which has dropped the V100. So an older tool on the PATH gets its turn."""
    tools = _installed()
    if not tools:
        raise WorkbenchError(
            "Reading SASS needs NVIDIA's disassembler. Run `pip install nvidia-cuda-nvdisasm`, and restart Python."
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin.binary)
        for tool in tools:
            done = subprocess.run([tool, *options, str(path)], capture_output=True, text=True)
            if not done.returncode:
                return done.stdout
    if "deprecated" in done.stderr:
        raise WorkbenchError(
            f"NVIDIA's disassembler here is too new for {cubin.arch}. Put the `nvdisasm` of a CUDA 12 toolkit on the "
            "PATH, as `conda install -c conda-forge cuda-nvdisasm=12` does."
        )
    raise WorkbenchError(f"nvdisasm could not read the compiled kernel: {done.stderr.strip()}")


def _installed() -> list[str]:
    found = []
    with suppress(ImportError):  # macOS has no cuda.pathfinder
        from cuda.pathfinder import find_nvidia_binary_utility

        found.append(find_nvidia_binary_utility("nvdisasm"))
    found.append(shutil.which("nvdisasm"))
    return [tool for tool in dict.fromkeys(found) if tool]
