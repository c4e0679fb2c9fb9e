"""Cross-compiles a Hexagon module with ziglang, and runs it under qemu-hexagon: for results, never for a time."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from workbench.codegen.module import Module
from workbench.errors import BuildError
from workbench.ir.dtypes import numpy_dtype
from workbench.reference.evaluate import require_memory
from workbench.runtime.backends.cpu import call_table
from workbench.runtime.memory import POISON, Arrays
from workbench.runtime.steps import Steps, dispatcher, names, nbytes
from workbench.runtime.worker import KernelFault, note
from workbench.targets.cpus import hexagon_for, hexagon_version
from workbench.toolchain.cache import cached
from workbench.toolchain.host import ZIG, Compiler, run_tool

_TRIPLE = ("-target", "hexagon-linux-none")
_FLAGS = ("-O2", "-ffreestanding", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing", "-g0", "-w")
# Left to find vectors by itself, clang can spend minutes on HVX shuffles.
_ONLY_MARKED_LOOPS = ("-mllvm", "-hexagon-autohvx", "-fno-vectorize", "-fno-slp-vectorize")
# Debian's qemu has none of the instructions that came later, HVX's floats among them.
_NEWEST_EMULATED = 66
_NO_MEMORY = 2  # an exit status of hexagon_start.c


def cross_compiler() -> Compiler:
    if not find_spec("ziglang"):
        raise BuildError("Compiling for Hexagon needs ziglang. Run: pip install 'loop-workbench[cc]'")
    return Compiler((*ZIG, "cc"), "c")


def hexagon_flags(version: int) -> list[str]:
    """Those that compile a kernel for that Hexagon, with 128-byte vectors."""
    floats = "+hvx_ieee_fp" * ("hvx-ieee-fp" in hexagon_for(f"v{version}", 1).features)
    processor = f"-mcpu=hexagonv{version}+hvxv{version}+hvx_length128b{floats}"
    return [*_TRIPLE, processor, *_FLAGS, "-fbuiltin", *_ONLY_MARKED_LOOPS]


class HexagonRunner:
    def __init__(self, module: Module) -> None:
        require_memory(3 * sum(map(nbytes, module.arrays)), "Running this kernel")
        if not (qemu := shutil.which("qemu-hexagon") or shutil.which("qemu-hexagon-static")):
            raise BuildError(
                "Running a Hexagon kernel needs qemu-hexagon, which is not on the PATH. "
                "On Debian or Ubuntu, run: apt-get install qemu-user"
            )
        wanted = hexagon_version(module.target.mcpu)
        assert wanted
        version = min(wanted, _NEWEST_EMULATED)
        self.module, self.command = module, [qemu, str(_executable(module, version))]
        self.where = f"Hexagon emulator (qemu-hexagon{f', compiled for v{version}' * (version < wanted)})"

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        arrays, wanted = self.module.arrays, list(wanted)
        message = [_numbers(len(arrays))]
        for at, array in enumerate(arrays):
            contents = np.asarray(given[at], numpy_dtype(array.dtype)).tobytes() if at in given else None
            message += [_numbers(nbytes(array), array.role == "input"), contents or bytes([POISON]) * nbytes(array)]
        table = call_table(self.module, steps)
        message += [_numbers(*table.shape), table.tobytes(), _numbers(len(wanted), *wanted)]
        note(f"running the launch {names(steps)} under qemu-hexagon")
        done = subprocess.run(self.command, input=b"".join(message), capture_output=True)
        if done.returncode == _NO_MEMORY:
            raise KernelFault("The kernel's arrays do not fit in the memory of the emulated Hexagon.")
        if status := done.returncode:
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            said = done.stderr.decode(errors="replace")[-1000:]
            raise KernelFault(f"The launch {names(steps)} crashed under qemu-hexagon ({cause}).\n{said}".strip())
        results, start = {}, 0
        for at in wanted:
            array, end = arrays[at], start + nbytes(arrays[at])
            results[at] = np.frombuffer(done.stdout[start:end], numpy_dtype(array.dtype)).reshape(array.shape).copy()
            start = end
        return results


def _numbers(*values: int) -> bytes:
    return np.array(values, np.int64).tobytes()


def _executable(module: Module, version: int) -> Path:
    compiler, flags = cross_compiler(), hexagon_flags(version)
    source = f"{module.source}\n{dispatcher(module, 'workbench', '{}')}"
    if version != hexagon_version(module.target.mcpu):  # its float vectors become scalars, too many to unroll as well
        source, flags = re.sub("#pragma GCC unroll .*", "", source), [*flags, "-fno-unroll-loops"]
    start = Path(__file__).with_name("hexagon_start.c").read_text()
    scalar = (*_TRIPLE, f"-mcpu=hexagonv{version}")

    def link(folder: Path, with_runtime: bool) -> None:
        defined = ["-DWITH_RUNTIME_LIBRARY"] * with_runtime
        run_tool(compiler.command, folder, *scalar, *_FLAGS, *defined, "-c", "start.c", "-o", "start.o")
        runtime = "-fcompiler-rt" if with_runtime else "-fno-compiler-rt"
        run_tool(ZIG, folder, "build-exe", *scalar, "-OReleaseFast", runtime, "code.o", "start.o", "--name", "code")

    def produce(folder: Path) -> None:
        note("compiling for Hexagon")
        (folder / "code.c").write_text(source, encoding="utf-8")
        (folder / "start.c").write_text(start, encoding="utf-8")
        run_tool(compiler.command, folder, *flags, "-c", "code.c", "-o", "code.o")
        try:
            link(folder, with_runtime=False)
        except BuildError:  # it divides or calls a math function; zig takes 15 s to build that library, once
            note("building the compiler's runtime library for Hexagon")
            link(folder, with_runtime=True)

    return cached((*compiler.command, compiler.macros() or "", *flags, start, source), produce) / "code"
