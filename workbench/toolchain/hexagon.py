"""Cross-compiles C for Hexagon, with ziglang."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from workbench.errors import BuildError
from workbench.targets.cpus import hexagon_for
from workbench.toolchain.activity import note
from workbench.toolchain.cache import cached
from workbench.toolchain.host import ZIG, Compiler, run_tool

_TRIPLE = ("-target", "hexagon-linux-none")
_FLAGS = ("-O2", "-ffreestanding", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing", "-g0", "-w")
# Left to find vectors by itself, clang can spend minutes on HVX shuffles.
_ONLY_MARKED_LOOPS = ("-mllvm", "-hexagon-autohvx", "-fno-vectorize", "-fno-slp-vectorize")


def cross_compiler() -> Compiler:
    if not find_spec("ziglang"):
        raise BuildError("Compiling for Hexagon needs ziglang. Run: pip install 'loop-workbench[cc]'")
    return Compiler((*ZIG, "cc"), "c")


def hexagon_flags(version: int) -> list[str]:
    """The flags that compile a kernel for that Hexagon, with 128-byte vectors."""
    processor = f"-mcpu=hexagonv{version}+hvxv{version}+hvx_length128b"
    if "hvx-ieee-fp" in hexagon_for(f"v{version}", 1).features:
        processor += "+hvx_ieee_fp"
    return [*_TRIPLE, processor, *_FLAGS, "-fbuiltin", *_ONLY_MARKED_LOOPS]


def executable(source: str, start: str, version: int, extra_flags: Sequence[str] = ()) -> Path:
    """A program of the kernels in `source` and the entry point in `start`, from the cache if possible."""
    compiler = cross_compiler()
    flags = [*hexagon_flags(version), *extra_flags]

    def produce(folder: Path) -> None:
        note("compiling for Hexagon")
        (folder / "code.c").write_text(source, encoding="utf-8")
        (folder / "start.c").write_text(start, encoding="utf-8")
        run_tool(compiler.command, folder, *flags, "-c", "code.c", "-o", "code.o")
        try:
            _link(compiler, folder, version, with_runtime=False)
        except BuildError:  # it divides or calls a math function; zig takes 15 s to build that library, once
            note("building the compiler's runtime library for Hexagon")
            _link(compiler, folder, version, with_runtime=True)

    key = (*compiler.command, compiler.macros() or "", *flags, start, source)
    return cached(key, produce) / "code"


def _link(compiler: Compiler, folder: Path, version: int, with_runtime: bool) -> None:
    scalar = (*_TRIPLE, f"-mcpu=hexagonv{version}")
    defines = ["-DWITH_RUNTIME_LIBRARY"] if with_runtime else []
    run_tool(compiler.command, folder, *scalar, *_FLAGS, *defines, "-c", "start.c", "-o", "start.o")
    runtime = "-fcompiler-rt" if with_runtime else "-fno-compiler-rt"
    run_tool(ZIG, folder, "build-exe", *scalar, "-OReleaseFast", runtime, "code.o", "start.o", "--name", "code")
