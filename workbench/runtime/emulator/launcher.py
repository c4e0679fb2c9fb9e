"""Builds CUDA or OpenCL source for the host, runs one launch of it, and explains a fault."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_char, c_longlong, c_uint, c_void_p
from dataclasses import dataclass
from functools import cache
from math import prod
from pathlib import Path

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Array, Launch, Module
from workbench.codegen.opencl import work_group
from workbench.runtime.memory import GUARD_BYTES, POISON, guarded, pointers
from workbench.runtime.steps import dispatcher, launch_numbers
from workbench.runtime.worker import KernelFault
from workbench.toolchain.host import Compiler, find_compiler

_FOLDER = Path(__file__).parent
_FLAGS = (
    *("-std=c++17", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics", "-ffp-contract=off", "-fsigned-char"),
    *("-fsanitize=bounds,alignment,object-size", "-fsanitize-recover=alignment,object-size"),
    "-fno-sanitize-recover=bounds",
    "-fno-strict-aliasing",  # kernels move halves as words, and keep several types in one space
    f"-I{_FOLDER}",
)
_POISON_LOCALS = "-ftrivial-auto-var-init=pattern"
_EXPORTED = '__attribute__((visibility("default")))'
_WORTH_OPTIMISING = 10**7  # statements
_BASE_STACK_BYTES = 2**18


@dataclass(frozen=True, slots=True)
class Order:
    """One of the two runs. All that a correct kernel cannot depend on differs between them."""

    reverse: bool
    poison: int

    def allocate(self, array: Array, values: Values | None) -> Values:
        """Forwards an array starts at a guard page, and in reverse it ends at one, at the cost of its alignment."""
        end_alignment = 1 if self.reverse else None
        return guarded(array, values, self.poison, end_alignment)


ORDERS = Order(reverse=False, poison=POISON), Order(reverse=True, poison=0x7F)


class Request(ctypes.Structure):
    """`struct request` in scheduler.c."""

    _fields_ = (
        ("connect", c_void_p),
        ("launch", c_void_p),
        ("arrays", c_void_p),
        ("counters", c_void_p),
        ("blocks", c_void_p),
        ("dynamic_shared", c_void_p),
        ("number", c_longlong),
        ("block_count", c_longlong),
        ("dynamic_bytes", c_longlong),
        ("stack_bytes", c_longlong),
        ("reverse", c_longlong),
        ("poison", c_longlong),
        ("grid_shape", c_uint * 3),
        ("block_shape", c_uint * 3),
        ("block", c_uint * 3),
        ("thread", c_uint * 3),
        ("line", c_longlong),
        ("address", c_void_p),
        ("cause", c_char * 256),
    )


def build(module: Module) -> Path:
    """A host library of the module's unchanged source, compiled with the checks of bounds and alignment."""
    compiler = find_compiler("c++")
    optional = [flag for flag in (_POISON_LOCALS, "-fno-sanitize-trap=all") if compiler.macros(flag)]
    work = sum(launch.work for launch in module.launches)
    level = "-O2" if work > _WORTH_OPTIMISING else "-O1"
    entry = dispatcher(module, "emu", "emu_pointer{{{}}}")
    header = "opencl.h" if module.target.kind == "opencl" else "device.h"
    source = f'#include "{header}"\n#line 1 "kernel.cu"\n{module.source}\nextern "C" {entry}'
    for symbol in module.symbols:
        source += f'extern "C" {_EXPORTED} void* const emu_symbol_{symbol.name} = {symbol.name};\n'
    return compiler.library(source, [level, *_FLAGS, *optional], headers=_headers())


class Launcher:
    """Launches the kernels of `library`, which `build` made from `module`."""

    def __init__(self, module: Module, library: ctypes.CDLL) -> None:
        self.module = module
        self.entries = [ctypes.cast(entry, c_void_p) for entry in (library.emu_connect, library.emu_launch)]
        self.numbers = launch_numbers(module)
        self.symbols = {symbol: c_void_p.in_dll(library, f"emu_symbol_{symbol.name}") for symbol in module.symbols}
        command = find_compiler("c++").command
        self.scheduler = _scheduler(Compiler(command, "c"))

    def launch(
        self, launch: Launch, counters: tuple[int, ...], arrays: Sequence[Values], order: Order, blocks: Values | None
    ) -> None:
        """Run the thread blocks numbered `blocks`, or all."""
        for symbol in launch.symbols:
            values = arrays[symbol.array]
            ctypes.memmove(self.symbols[symbol], values.ctypes.data, values.nbytes)
        dynamic = Array("dynamic shared memory", (launch.dynamic_shared_bytes,), "uint8", "scratch")
        shared = order.allocate(dynamic, None)
        addresses = pointers(arrays)
        host_loops = np.array(counters, np.int64)
        block_shape = work_group(launch.block) if self.module.target.kind == "opencl" else launch.block
        request = Request(
            *self.entries,
            arrays=ctypes.addressof(addresses),
            counters=host_loops.ctypes.data,
            dynamic_shared=shared.ctypes.data,
            number=self.numbers[launch],
            block_count=prod(launch.grid),
            dynamic_bytes=launch.dynamic_shared_bytes,
            stack_bytes=_BASE_STACK_BYTES + 2 * launch.local_bytes,
            reverse=order.reverse,
            poison=order.poison,
            grid_shape=launch.grid,
            block_shape=block_shape,
        )
        if blocks is not None:
            request.blocks = blocks.ctypes.data
            request.block_count = len(blocks)
        self.scheduler.emu_run(ctypes.byref(request))
        if request.cause:
            memory = [*zip(self.module.arrays, arrays, strict=True), (dynamic, shared)]
            cause = _stray_access(request.address or 0, memory) or request.cause.decode()
            place = f"block {tuple(request.block)}, thread {tuple(request.thread)}"
            quote = _quoted_line(self.module.source, request.line)
            raise KernelFault(f"The emulator stopped the launch {launch.name} in {place}: {cause}.{quote}")


def _quoted_line(source: str, number: int) -> str:
    lines = source.splitlines()
    if not 0 < number <= len(lines):
        return ""
    return f"\n  line {number}: {lines[number - 1].strip()}"


def _distance(address: int, values: Values) -> int:
    """How far `address` is outside the array. It is negative inside."""
    half = values.nbytes // 2
    middle = values.ctypes.data + half
    return abs(address - middle) - half


def _stray_access(address: int, memory: list[tuple[Array, Values]]) -> str | None:
    """What was wrong with `address`, if it is in or near one of the arrays."""
    array, values = min(memory, key=lambda pair: _distance(address, pair[1]))
    offset = address - values.ctypes.data
    if 0 <= offset < values.nbytes:  # only a read-only page faults inside an array
        return f"a write to the input {array.name}"
    if not -2 * GUARD_BYTES <= offset < values.nbytes + 2 * GUARD_BYTES:
        return None
    side = "before the start" if offset < 0 else "past the end"
    unit = "byte" if values.itemsize == 1 else "element"
    return f"an access out of bounds, {side} of {array.name} ({unit} {offset // values.itemsize} of {values.size})"


@cache
def _headers() -> tuple[str, ...]:
    return tuple(path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.h")))


@cache
def _scheduler(compiler: Compiler) -> ctypes.CDLL:
    # A fortified longjmp refuses to leave a fiber's stack.
    flags = ["-std=gnu11", "-O2", "-U_FORTIFY_SOURCE", f"-I{_FOLDER}"]
    source = (_FOLDER / "scheduler.c").read_text(encoding="utf-8")
    return ctypes.CDLL(str(compiler.library(source, flags, headers=_headers())))
