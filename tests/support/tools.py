"""Marks for the tests that need a tool which may be missing."""

import platform
import shutil
from importlib.util import find_spec

import pytest

from support.ptx import has_nvrtc
from workbench.toolchain.host import find_compiler

needs_nvrtc = pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC, which macOS lacks")
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86 processors")
needs_simde = pytest.mark.skipif(
    platform.machine() != "x86_64" or not find_compiler("c").has_header("simde/simde-arch.h"),
    reason="needs an x86 compiler and SIMDe: apt-get install libsimde-dev",
)
needs_hexagon = pytest.mark.skipif(
    not find_spec("ziglang") or not shutil.which("qemu-hexagon"),
    reason="needs the cc extra and qemu-hexagon: apt-get install qemu-user",
)
