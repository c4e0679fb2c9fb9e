"""Reads a cubin's machine code with NVIDIA's nvdisasm, which needs no GPU."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.errors import WorkbenchError
from workbench.toolchain.nvrtc import Cubin

_KERNEL_HEADING = re.compile(r"^//-+ \.text\.(\S+) +-+$", re.MULTILINE)


def disassemble(cubin: Cubin) -> dict[str, str]:
    """The SASS of each kernel in a result of `compile_cuda`, by the kernel's name.

    Raises `WorkbenchError` if the `nvidia-cuda-nvdisasm` package is missing, or cannot read the cubin.
    """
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
    code, _, _ = done.stdout.partition("- SYMBOLS -")
    parts = _KERNEL_HEADING.split(code)  # a preamble, then names and listings in turn
    names, listings = parts[1::2], parts[2::2]
    return {name: listing.rstrip("/-").strip("\n") for name, listing in zip(names, listings, strict=True)}
