"""Finds the NVRTC that a card and its driver need, and calls it.

CUDA 13 has dropped the V100 and needs driver 580, and CUDA 12 lacks the newest chips. `cuda.bindings` holds one NVRTC
for a whole process, and always the newest, so the few calls that compiling takes are made through ctypes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from workbench.errors import BuildError
from workbench.targets import devices

# Where NVIDIA's wheels put the library and the headers, inside the package `nvidia`.
_WHEELS = {
    13: ("cu13/lib/libnvrtc.so.13", "cu13/include"),
    12: ("cuda_nvrtc/lib/libnvrtc.so.12", "cuda_runtime/include"),
}
_OLDEST_FOR_CUDA_13 = 75
SOURCE_NAME = "kernel.cu"  # in errors and in line information


class NoCompilerError(BuildError):
    """This machine has no NVRTC for the architecture. That is no fault of the source."""


@dataclass(frozen=True, slots=True)
class Compiled:
    """`cubin` is empty if compiling failed."""

    log: bytes
    cubin: bytes = b""
    ptx: bytes = b""


class Nvrtc:
    """One loaded NVRTC. `headers` are the folders that hold its CUDA headers."""

    def __init__(self, library: str, headers: Sequence[Path]) -> None:
        self._library = ctypes.CDLL(library)
        self.headers = tuple(headers)
        major, minor, count = c_int(), c_int(), c_int()
        self._library.nvrtcVersion(byref(major), byref(minor))
        self.version = major.value, minor.value
        # NVRTC opens this by name when it compiles, and some wheels, 13.0's among them, do not say where to look.
        for builtins in Path(library).parent.glob("libnvrtc-builtins.so.{}.{}".format(*self.version)):
            ctypes.CDLL(str(builtins))
        self._library.nvrtcGetNumSupportedArchs(byref(count))
        capabilities = (c_int * count.value)()
        self._library.nvrtcGetSupportedArchs(capabilities)
        self.capabilities = tuple(capabilities)

    def __str__(self) -> str:
        return "NVRTC {}.{}".format(*self.version)

    def compile(self, source: str, options: Sequence[str]) -> Compiled:
        library = self._library
        program = c_void_p()

        def fetch(what: str) -> bytes:
            size = c_size_t()
            getattr(library, f"nvrtcGet{what}Size")(program, byref(size))
            data = ctypes.create_string_buffer(size.value)
            getattr(library, f"nvrtcGet{what}")(program, data)
            return data.raw if what == "CUBIN" else data.value

        library.nvrtcCreateProgram(byref(program), source.encode(), SOURCE_NAME.encode(), 0, None, None)
        try:
            encoded = [option.encode() for option in options]
            arguments = (c_char_p * len(options))(*encoded)
            failed = library.nvrtcCompileProgram(program, len(options), arguments)
            if failed:
                return Compiled(fetch("ProgramLog"))
            return Compiled(fetch("ProgramLog"), fetch("CUBIN"), fetch("PTX"))
        finally:
            library.nvrtcDestroyProgram(byref(program))


def extra_for(capability: int, cuda_version: int) -> str:
    """The extra that brings CuPy and NVRTC for a card and its driver."""
    return "gpu12" if capability < _OLDEST_FOR_CUDA_13 or 0 < cuda_version < 13000 else "gpu"


@cache
def cupy_cuda_major() -> int | None:
    """The CUDA that the installed CuPy wheel is for."""
    from importlib import metadata  # slow to load

    for major in _WHEELS:
        if any(metadata.distributions(name=f"cupy-cuda{major}x")):
            return major
    return None


def nvrtc_for(capability: int) -> Nvrtc:
    """One that compiles for the architecture. If that is this machine's GPU's, its driver can load the result."""
    gpu = devices.installed_gpu()
    cuda_version = gpu.cuda_version if gpu and gpu.capability == capability else 0
    unfit = []
    for nvrtc in _installed(_preferred_major(gpu)):
        if capability not in nvrtc.capabilities:
            unfit.append(f"{nvrtc} has sm_{min(nvrtc.capabilities)} to sm_{max(nvrtc.capabilities)}, and not that one")
        elif cuda_version and nvrtc.version[0] > cuda_version // 1000:
            unfit.append(f"{nvrtc} is too new for the driver, which runs CUDA {cuda_version // 1000}")
        else:
            return nvrtc
    if not unfit:
        raise NoCompilerError(
            "NVIDIA's compiler, NVRTC, is unavailable here. It comes with the workbench, except on macOS."
        )
    needs_cuda_12 = extra_for(capability, cuda_version) == "gpu12" or capability == 101  # CUDA 13 calls it sm_110
    suffix = "-cu12" if needs_cuda_12 else ""
    raise NoCompilerError(
        f"No compiler here suits sm_{capability}: {'; '.join(dict.fromkeys(unfit))}. "
        f"Try: pip install --upgrade nvidia-cuda-nvrtc{suffix} nvidia-cuda-runtime{suffix}"
    )


def _preferred_major(gpu: devices.InstalledGpu | None) -> int:
    """CuPy takes an NVRTC that is already loaded, so loading another than its own would switch the user's CuPy."""
    major = cupy_cuda_major()
    if major:
        return major
    if gpu and extra_for(gpu.capability, gpu.cuda_version) == "gpu12":
        return 12
    return 13


def _installed(preferred: int) -> Iterator[Nvrtc]:
    """Each is loaded only when it is reached: NVIDIA's wheels, then conda's or the system's toolkit."""
    for major in sorted(_WHEELS, key=lambda major: major != preferred):
        nvrtc = _from_wheel(major)
        if nvrtc:
            yield nvrtc
    nvrtc = _from_toolkit()
    if nvrtc:
        yield nvrtc


def _in_wheels(relative: str) -> list[Path]:
    package = find_spec("nvidia")
    if package is None:
        return []
    paths = [Path(folder, relative) for folder in package.submodule_search_locations or ()]
    return [path for path in paths if path.exists()]


@cache
def _from_wheel(major: int) -> Nvrtc | None:
    library, headers = _WHEELS[major]
    found = _in_wheels(library)
    if not found:
        return None
    folders = _in_wheels(headers)
    # `mma.h` includes the headers in `crt`, of which only CUDA 13 has a small wheel.
    folders += [crt.parent for crt in _in_wheels("cu13/include/crt")]
    return Nvrtc(str(found[0]), list(dict.fromkeys(folders)))


@cache
def _from_toolkit() -> Nvrtc | None:
    try:
        from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

        library = load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError):
        return None
    headers = find_nvidia_header_directory("cudart")
    return Nvrtc(library, [Path(headers)] if headers else [])
