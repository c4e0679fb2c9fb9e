"""Runs a Hexagon module under qemu-hexagon: for results, never for a time."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from workbench.arrays import require_memory
from workbench.codegen.module import Module
from workbench.errors import BuildError
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.backends.cpu import call_table, with_dispatcher
from workbench.runtime.memory import POISON, Arrays, typed
from workbench.runtime.steps import Steps, names, nbytes, total_bytes
from workbench.runtime.worker import KernelFault, cause_of_exit
from workbench.targets.cpus import hexagon_version
from workbench.toolchain.activity import note
from workbench.toolchain.hexagon import executable

# Debian's qemu has none of the instructions that came later, HVX's floats among them.
_NEWEST_EMULATED = 66
_NO_MEMORY = 2  # an exit status of hexagon_start.c


class HexagonRunner:
    def __init__(self, module: Module) -> None:
        require_memory(3 * total_bytes(module), "Running this kernel")
        qemu = shutil.which("qemu-hexagon") or shutil.which("qemu-hexagon-static")
        if not qemu:
            raise BuildError(
                "Running a Hexagon kernel needs qemu-hexagon, which is not on the PATH. "
                "On Debian or Ubuntu, run: apt-get install qemu-user"
            )
        wanted = hexagon_version(module.target.mcpu)
        assert wanted
        version = min(wanted, _NEWEST_EMULATED)
        self.module = module
        self.command = [qemu, str(_executable(module, version))]
        caveat = f", compiled for v{version}" if version < wanted else ""
        self.where = f"Hexagon emulator (qemu-hexagon{caveat})"

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        wanted = list(wanted)
        request = self._request(steps, given, wanted)
        note(f"running the launch {names(steps)} under qemu-hexagon")
        done = subprocess.run(self.command, input=request, capture_output=True)
        if done.returncode == _NO_MEMORY:
            raise KernelFault("The kernel's arrays do not fit in the memory of the emulated Hexagon.")
        if done.returncode:
            cause = cause_of_exit(done.returncode)
            said = done.stderr.decode(errors="replace")[-1000:]
            raise KernelFault(f"The launch {names(steps)} crashed under qemu-hexagon ({cause}).\n{said}".strip())
        results = {}
        start = 0
        for position in wanted:
            array = self.module.arrays[position]
            end = start + nbytes(array)
            raw = np.frombuffer(done.stdout[start:end], np.uint8)
            results[position] = typed(raw, array).copy()
            start = end
        return results

    def _request(self, steps: Steps, given: Arrays, wanted: list[int]) -> bytes:
        """What hexagon_start.c reads: the arrays, the calls to make, and the arrays to write back."""
        parts = [_numbers(len(self.module.arrays))]
        for position, array in enumerate(self.module.arrays):
            parts.append(_numbers(nbytes(array), array.role == "input"))
            if position in given:
                parts.append(np.asarray(given[position], numpy_dtype(array.dtype)).tobytes())
            else:
                parts.append(bytes([POISON]) * nbytes(array))
        table = call_table(self.module, steps)
        parts += [_numbers(*table.shape), table.tobytes()]
        parts.append(_numbers(len(wanted), *wanted))
        return b"".join(parts)


def _numbers(*values: int) -> bytes:
    return np.array(values, np.int64).tobytes()


def _executable(module: Module, version: int) -> Path:
    source = with_dispatcher(module)
    start = Path(__file__).with_name("hexagon_start.c").read_text()
    if version == hexagon_version(module.target.mcpu):
        return executable(source, start, version)
    # On an older Hexagon the float vectors become scalars, which are too many to unroll as well.
    rolled = re.sub("#pragma GCC unroll .*", "", source)
    return executable(rolled, start, version, ["-fno-unroll-loops"])
