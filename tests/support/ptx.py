"""Runs kernels as the PTX that NVRTC makes of them."""

import numpy as np
import pytest

from workbench.codegen.module import Array, Launch, Module
from workbench.errors import BuildError
from workbench.runtime.ptx import PtxRunner
from workbench.targets import Target
from workbench.toolchain.nvrtc_library import nvrtc_for

ARCHS = ["sm_75", "sm_80", "sm_90"]


def has_nvrtc(capability=90):
    try:
        return bool(nvrtc_for(capability))
    except BuildError:
        return False


def require_nvrtc():
    if not has_nvrtc():
        pytest.skip("needs NVRTC, which macOS lacks", allow_module_level=True)


def run_ptx(module, *arrays):
    """The outputs, as a tuple."""
    return PtxRunner(module).outputs(arrays)


def run_cuda(body, result, threads=None, blocks=1, arch="sm_90", preamble="", **inputs):
    """Runs `body`, in which `t` is the thread's number, and returns `out`: an array like `result`."""
    c_types = {"f8": "double", "f4": "float", "i8": "long long", "u8": "unsigned long long", "i4": "int"}
    c_types |= {"u4": "unsigned", "f2": "__half", "u2": "unsigned short", "i1": "signed char", "u1": "unsigned char"}
    arrays = inputs | {"out": result}
    parameters = ", ".join(f"{c_types[values.dtype.str[1:]]}* {name}" for name, values in arrays.items())
    source = f"""{"#include <cuda_fp16.h>" * ("half" in body + parameters)}
{preamble}
extern "C" __global__ void work({parameters}) {{
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  {body}
}}"""
    described = tuple(
        Array(name, values.shape, values.dtype.name, "output" if name == "out" else "input")
        for name, values in arrays.items()
    )
    shape = (blocks, 1, 1), (threads or len(result) // blocks, 1, 1)
    launch = Launch("work", tuple(range(len(arrays))), (len(inputs),), *shape)
    module = Module(Target("cuda", arch=arch), source, described, (launch,))
    (out,) = run_ptx(module, *map(np.asarray, inputs.values()))
    return out
