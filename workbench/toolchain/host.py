"""The host's C and C++ compiler, and the libraries that it builds."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench.errors import BuildError
from workbench.targets import Target
from workbench.toolchain.activity import note
from workbench.toolchain.cache import cached

ZIG = (sys.executable, "-m", "ziglang")
# Hidden visibility keeps a kernel called `select` or `read` from resolving to the C library's function.
_PLAIN_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fwrapv", "-fno-math-errno", "-fno-strict-aliasing", "-g0", "-w")
# Vector code comes from the schedule alone. GCC 12's own vectorizer gets sums, choices and guarded accesses wrong.
_COMMON_FLAGS = (*_PLAIN_FLAGS, "-fno-tree-vectorize", "-fno-tree-slp-vectorize")
# GCC 12 lets two arrays share a stack slot while both are in use, once it has hoisted the address of one out of its
# scope. On x86 it also misaligns arrays in the red zone, where an aligned move then crashes.
_GCC_FLAGS = ("-fstack-reuse=none",)
_GCC_X86_FLAGS = ("-mno-red-zone",)
ALL_FLAGS = (*_COMMON_FLAGS, *_GCC_FLAGS, *_GCC_X86_FLAGS)
_OPTIMISING_FLAGS = ("-O3", "-ffp-contract=fast")
# The extensions that a compiler uses without being asked.
_EXTENSION = re.compile(r"#define __((?:S?SSE\d|AVX|FMA|F16C|BMI|LZCNT|MOVBE|GFNI|XOP|TBM|APX|ARM_FEATURE)\w*?)_* ")


@dataclass(frozen=True, slots=True)
class Compiler:
    """A command that compiles `language`, which is "c" or "c++"."""

    command: tuple[str, ...]
    language: str

    def macros(self, *flags: str) -> str | None:
        """The predefined macros, which identify the compiler and the processor; None if it rejects `flags`."""
        return _macros(self, flags)

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that all our code is compiled with."""
        macros = self.macros() or ""
        if "__clang__" in macros:
            return _COMMON_FLAGS
        return ALL_FLAGS if "__x86_64__" in macros else (*_COMMON_FLAGS, *_GCC_FLAGS)

    def processor_flag(self, mcpu: str) -> str:
        """The flag that selects the processor `mcpu`, as this compiler spells it."""
        flag = processor_flag(mcpu, for_zig="ziglang" in self.command)
        if self.macros(flag) is None:
            raise BuildError(
                f"The compiler ({shlex.join(self.command)}) does not know the processor {mcpu!r}. "
                "Check the target's mcpu, or leave it out to build for this machine."
            )
        return flag

    def extensions(self, mcpu: str) -> set[str]:
        """The instruction sets that it may use in code for `mcpu`."""
        macros = self.macros(self.processor_flag(mcpu))
        return set(_EXTENSION.findall(macros or ""))

    def has_header(self, name: str) -> bool:
        return self.macros("-include", name) is not None

    def assembly(self, source: str, flags: Sequence[str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "source.c").write_text(source, encoding="utf-8")
            run_tool(self.command, Path(folder), *self.flags, *flags, "-S", "source.c", "-o", "code.s")
            return Path(folder, "code.s").read_text(errors="replace")

    def library(
        self, source: str, flags: Sequence[str], link_flags: Sequence[str] = (), headers: Sequence[str] = ()
    ) -> Path:
        """A shared library, from the cache if possible. `headers` is the text of our headers that `source` includes."""

        def produce(folder: Path) -> None:
            note("compiling")
            (folder / "source").write_text(source, encoding="utf-8")
            # Linking apart keeps a sanitizer flag from pulling in the sanitizer's own library.
            run_tool(self.command, folder, "-x", self.language, *self.flags, *flags, "-c", "source", "-o", "code.o")
            # Without -O2, ziglang would first spend half a minute building its libraries for debugging.
            run_tool(self.command, folder, "-O2", "-shared", "code.o", *link_flags, "-lm", "-o", "code.so")
            (folder / "code.o").unlink()

        # Machines may share a cache, so the key says what "native" means on this one.
        native = [flag for flag in flags if flag.endswith("=native")]
        identity = self.macros(*native) or ""
        key = (*self.command, identity, *self.flags, *flags, *link_flags, *headers, source)
        return cached(key, produce) / "code.so"


def processor_flag(mcpu: str, for_zig: bool = False) -> str:
    """The flag that selects the processor `mcpu`."""
    option = "-mcpu=" if platform.machine() in ("arm64", "aarch64") else "-march="
    name = "skylake-avx512" if mcpu == "skx" else mcpu  # gcc lacks the short name
    return option + (name.replace("-", "_") if for_zig else name)


def kernel_flags(target: Target) -> list[str]:
    """The dialect of C that the target's kernels are written in, and how they are optimised."""
    if target.kind == "c":
        return ["-std=c99", "-ffreestanding", "-fbuiltin", *_OPTIMISING_FLAGS]
    return ["-std=gnu11", *_OPTIMISING_FLAGS]


def run_tool(command: Sequence[str], folder: Path, *arguments: str) -> None:
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BuildError(f"{shlex.join(command)} could not compile the kernel:\n{done.stderr[:3000]}")


@cache
def _macros(compiler: Compiler, flags: tuple[str, ...]) -> str | None:
    command = [*compiler.command, "-x", compiler.language, *flags, "-dM", "-E", "-"]
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    if done.returncode:
        return None
    return "\n".join(sorted(done.stdout.splitlines()))


def find_compiler(language: str, float16: bool = False) -> Compiler:
    """The first that works of $CC, the system's compilers and ziglang. A bare gcc has no C++; an old one no halves."""
    commands = [tuple(shlex.split(os.environ.get("CC", ""))), ("cc",), ("gcc",), ("clang",)]
    if find_spec("ziglang"):
        commands.append((*ZIG, "cc"))
    for command in filter(None, commands):
        compiler = Compiler(command, language)
        macros = compiler.macros()
        if macros and (not float16 or "__FLT16_MAX__" in macros):
            return compiler
    condition = " that has _Float16" if float16 else ""
    raise BuildError(
        f"Running this kernel needs a {language.upper()} compiler{condition}, and none was found. "
        "Install gcc or clang, or run: pip install 'loop-workbench[cc]'"
    )


@contextmanager
def loaded(path: Path) -> Iterator[ctypes.CDLL]:
    """A library that is unloaded again, since ctypes would keep every kernel mapped for good."""
    library = ctypes.CDLL(str(path))
    try:
        yield library
    finally:
        libc().dlclose(ctypes.c_void_p(library._handle))


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
