"""Users' names survive in the source where they can, and never change what it means."""

import shutil
import subprocess

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS, assert_kernel_is_right, assert_nvrtc_is_silent, bound
from support.opencl import OPENCL, running_on, sharing_launches

target = running_on(*TARGETS, *OPENCL)

NAMES = [
    *["float", "default", "class", "new", "restrict", "main", "linux", "asm", "_Bool", "__half", "size_t"],
    *["threadIdx", "warpSize", "float4", "half", "dim3", "cudaError", "unroll", "copy_async", "dynamic_shared"],
    *["NAN", "M_PI", "INT_MAX", "NULL", "P_tmpdir", "WNOHANG", "MAX_INPUT", "SNANF32", "isnan", "assert", "errno"],
    *["exp", "sqrtf", "max", "abs", "y0", "gamma", "norm", "select", "memcpy", "printf", "maximum_float", "lgamma_r"],
    *["kernel", "local", "global", "constant", "uchar", "half4", "barrier", "get_group_id", "CLK_LOCAL_MEM_FENCE"],
    *["dot", "step", "as_float", "vload_half", "from_half", "cl_khr_fp64", "MAX_WORK_DIM"],
    *["A7", "WARP_SZ", "function_name", "inlined_at"],
    *["a b", "a_b", "a.b", "a__b", "1x", "重み", "偏り", "é", "e", "*/", "x\\", "root", "sch", "i", "i", "i_1", "i0"],
]


def awkwardly_named():
    """Each name is an input's, a reduce axis's, a table's and a stage's."""
    inputs, outputs = [], []
    for name in NAMES:
        x, k = wb.placeholder((4, 2), "float16", name=name), wb.reduce_axis(2, name=name)
        t = wb.constant([1, 2], name=name)
        inputs.append(x)
        outputs.append(wb.compute((4,), lambda i, x=x, k=k, t=t: wb.max(wb.sqrt(x[i, k] ** 2) * t[k], k), name=name))
    return inputs, outputs


def named_launches():
    """Each name is a kernel's, without the suffix that a repeat would get."""
    x = wb.placeholder((4,), "float16", name="X")
    stages = [wb.compute((4,), lambda i: wb.maximum(wb.sqrt(x[i] ** 2), 1), name=name) for name in NAMES]
    return bound(wb.program([x], stages))


def test_any_name_serves_for_inputs_axes_and_tables(target):
    sch = wb.Schedule(wb.program(*awkwardly_named()))
    for block in sch.blocks():
        if len(sch.get_loops(block)) == 1:
            sch.compute_inline(block)
    kernel = assert_kernel_is_right(sharing_launches(sch, 10), target)
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)


def test_any_name_serves_for_a_kernel(target):
    kernel = assert_kernel_is_right(named_launches(), target)
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)


@pytest.mark.parametrize(
    ("target", "command"),
    [
        ("cuda", ["nvcc", "-arch=sm_90", "-ptx", "-Werror=all-warnings", "-x", "cu"]),
        ("cpu", ["cc", "-std=gnu11", "-fopenmp", "-fsyntax-only", "-Wall", "-Werror", "-x", "c"]),
    ],
)
def test_the_source_stands_alone_without_warnings(target, command, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (tmp_path / "kernel").write_text(wb.build(named_launches(), target).source)
    done = subprocess.run([*command, "kernel"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_any_name_survives_a_trace_and_a_file(tmp_path):
    sch = wb.Schedule(wb.program(*awkwardly_named()))
    for block in sch.blocks():
        sch.split(sch.get_loops(block)[-1], [None, 2])
    sch.save(tmp_path / "names.json")
    again = wb.Schedule(sch.original)
    exec(sch.trace.as_python(), {"sch": again})
    assert str(wb.load(tmp_path / "names.json")) == str(again) == str(sch)


def test_harmless_names_are_kept_and_no_preamble_is_unused():
    source = wb.build(bound(wb.ops.matmul(8, 8, 8)), "cuda").source
    assert " C(" in source and "const float* __restrict__ A," in source and "for (int k = 0; k < 8; ++k)" in source
    assert "#include" not in source and "__device__" not in source


def test_each_line_knows_its_loops_and_block():
    module = wb.build(bound(wb.ops.matmul(8, 8, 8)), "cuda").module
    origins = dict(zip(module.source.splitlines(), module.origins, strict=True))
    (update,) = (origin for line, origin in origins.items() if "+=" in line)
    assert (update.block, update.loops) == ("C", ("i0", "i1", "j", "k"))


def test_only_launches_of_constant_inputs_count_as_setup():
    a, w = wb.placeholder((4,), name="A"), wb.placeholder((4,), name="W", constant=True)
    scaled = wb.compute((4,), lambda i: w[i] * 2, name="scaled")
    packed = wb.compute((4,), lambda i: scaled[3 - i], name="packed")
    mixed = wb.compute((4,), lambda i: a[i] + packed[i], name="mixed")
    kernel = wb.build(wb.program([a, w], [wb.compute((4,), lambda i: -mixed[i], name="out")]), "cpu")

    assert [launch.name for launch in kernel.module.launches if launch.setup] == ["scaled", "packed"]
    values = np.arange(4, dtype="float32")
    assert kernel.bind(W=values)(values).tolist() == [-6, -5, -4, -3]
