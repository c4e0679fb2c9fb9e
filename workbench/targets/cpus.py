"""What each processor can do, and which one this machine has."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import dataclass

import numpy as np

from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES


@dataclass(frozen=True, slots=True)
class Cpu:
    """`features` are the instruction sets that an intrinsic may need, under the names that C compilers give them.

    A loop that touches one of `scalar_types` runs an element at a time. A launch keeps at most `stack_bytes` of its
    buffers on the stack.
    """

    cores: int
    vector_bytes: int
    vector_registers: int
    vnni: bool = False
    features: frozenset[str] = frozenset()
    scalar_types: tuple[str, ...] = ()
    stack_bytes: int = 192 * 1024  # worker threads may have as little as 512 KB


PLAIN_C = Cpu(1, 16, 16, scalar_types=TENSOR_DTYPES, stack_bytes=4 * 1024)

HEXAGON_VERSIONS = (60, 62, 65, 66, 67, 68, 69, 71, 73, 75, 79)
DEFAULT_HEXAGON = 66
HVX_BYTES = 128
CACHE_LINE = 64  # bytes, which is also the widest vector of x86

_AVX_2 = frozenset({"avx2"})
_AVX_512 = _AVX_2 | {"avx512f", "avx512bw"}
_VNNI_512 = _AVX_512 | {"avx512vnni"}
_X86 = {
    name: features
    for features, names in {
        _AVX_2: "haswell broadwell skylake core-avx2 znver1 znver2 znver3 x86-64-v3",
        _AVX_2 | {"avxvnni"}: "alderlake",
        _AVX_2 | {"avx512f"}: "knl knm",
        _AVX_512: "skylake-avx512 skx cannonlake x86-64-v4",
        _VNNI_512: "cascadelake cooperlake icelake-client icelake-server rocketlake tigerlake",
        _VNNI_512 | {"avxvnni"}: "sapphirerapids",
    }.items()
    for name in names.split()
}


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _host_features() -> frozenset[str]:
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*simd.get("baseline", ()), *simd.get("found", ())}
    if found & {"AVX512_SKX", "X86_V4"}:
        return _VNNI_512 if found & {"AVX512_CLX", "AVX512_ICL"} else _AVX_512
    return _AVX_2 if found & {"AVX2", "X86_V3"} else frozenset()


def cpu_for(mcpu: str, cores: int) -> Cpu:
    features = _host_features() if mcpu == "native" else _X86.get(mcpu, frozenset())
    vector_bytes = 16
    if "avx512f" in features:
        vector_bytes = 64
    elif "avx2" in features:
        vector_bytes = 32
    is_arm = mcpu == "native" and platform.machine() in ("arm64", "aarch64")
    vnni = not features.isdisjoint({"avx512vnni", "avxvnni"})
    vector_registers = 32 if vector_bytes == 64 or is_arm else 16
    return Cpu(cores, vector_bytes, vector_registers, vnni, features)


def hexagon_version(mcpu: str | None) -> int | None:
    """68 for "hexagonv68" or "v68", and None for a name that is not that of a Hexagon with HVX."""
    named = re.fullmatch(r"(?:hexagon)?v([0-9]{2})", mcpu or f"v{DEFAULT_HEXAGON}")
    return int(named[1]) if named and int(named[1]) in HEXAGON_VERSIONS else None


def hexagon_for(mcpu: str | None, cores: int) -> Cpu:
    """HVX has integer arithmetic, and from v68 that of float32."""
    has_floats = (hexagon_version(mcpu) or 0) >= 68
    scalar = tuple(dtype for dtype in FLOATS if not (has_floats and dtype == "float32"))
    features = frozenset({"hvx", "hvx-ieee-fp"} if has_floats else {"hvx"})
    return Cpu(cores, HVX_BYTES, 32, features=features, scalar_types=scalar, stack_bytes=16 * 1024)
