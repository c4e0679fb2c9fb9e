"""What each processor can do, and which one this machine has."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Cpu:
    cores: int
    vector_bytes: int
    vector_registers: int
    vnni: bool = False


HVX = Cpu(cores=4, vector_bytes=128, vector_registers=32)

_VNNI_512 = (
    "cascadelake",
    "cooperlake",
    "icelake-client",
    "icelake-server",
    "rocketlake",
    "tigerlake",
    "sapphirerapids",
)
_AVX_512 = ("skylake-avx512", "skx", "knl", "knm", "cannonlake", "x86-64-v4")
_AVX_2 = ("haswell", "broadwell", "skylake", "alderlake", "core-avx2", "znver1", "znver2", "znver3", "x86-64-v3")


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_for(mcpu: str, cores: int) -> Cpu:
    if mcpu == "native":
        simd = np.show_config(mode="dicts")["SIMD Extensions"]
        features = {*simd.get("baseline", ()), *simd.get("found", ())}
        if features & {"AVX512_SKX", "X86_V4"}:
            return Cpu(cores, 64, 32, vnni=bool(features & {"AVX512_CLX", "AVX512_ICL"}))
        if features & {"AVX2", "X86_V3"}:
            return Cpu(cores, 32, 16)
        return Cpu(cores, 16, 32 if platform.machine() in ("arm64", "aarch64") else 16)
    if mcpu in _VNNI_512 or mcpu in _AVX_512:
        return Cpu(cores, 64, 32, vnni=mcpu in _VNNI_512)
    return Cpu(cores, 32 if mcpu in _AVX_2 else 16, 16, vnni=mcpu == "alderlake")
