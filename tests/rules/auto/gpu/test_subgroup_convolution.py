"""The spatial-pack schedule gives NumPy's values by shuffles alone, as CUDA and as OpenCL."""

from math import prod

import numpy as np
import pytest

import workbench as wb
from benchmarks.sass import marks
from support.checks import assert_kernel_is_right, assert_nvrtc_is_silent, inputs_for, loops_around
from support.convolution import convolve
from support.opencl import OPENCL, running_on
from support.ptx import require_nvrtc

target = running_on("cuda", *OPENCL)

# n, h, w, ci, co, kernel, stride, padding, layout, config
CASES = {
    "row 1": (1, 9, 7, 2, 512, 3, 2, 1, "NCHW", None),
    "row 2": (1, 13, 23, 3, 20, 7, 2, 3, "NCHW", None),
    "row 3": (1, 3, 8, 2, 512, 3, 1, 1, "NCHW", None),
    "row 4": (1, 5, 17, 3, 24, 3, 1, 1, "NCHW", None),
    "row 5": (1, 7, 9, 2, 5, 7, 1, 3, "NCHW", None),
    "row 6": (1, 7, 7, 5, 33, 1, 1, 0, "NCHW", None),
    "blocked, idle lanes": (2, 11, 13, 4, 20, 3, 2, 1, "NCHWc", None),
    "blocked, strided 1x1": (1, 8, 10, 6, 7, 1, 2, 0, "NCHWc", {"tile_ic": 3}),
    "blocked, wide chunks": (2, 6, 6, 4, 80, 7, 1, 3, "NCHWc", {"tile_ic": 2, "tile_oc": 40, "block_oh": 2}),
    "blocked, one column": (1, 4, 3, 2, 16, 1, 1, 0, "NCHWc", {"block_oh": 4, "block_ow": 1}),
    "blocked, one channel a chunk": (1, 4, 14, 2, 17, 3, 1, 1, "NCHWc", {"tile_oc": 1}),
}


def built(program, target):
    return wb.build(wb.autoschedule(program, target), target)


def launches(kernel):
    return [launch.name for launch in kernel.module.launches]


@pytest.mark.parametrize("case", CASES)
def test_values(case, target):
    *arguments, config = CASES[case]
    program = wb.ops.conv2d_spatial_pack(*arguments, config=config)
    kernel, (data, weight) = built(program, target), inputs_for(program)

    np.testing.assert_array_equal(kernel(data, weight), convolve(data, weight, *arguments[6:8]), strict=True)

    assert ("__shfl_sync(" if target == "cuda" else "intel_sub_group_shuffle(") in kernel.source
    assert not any(launch.static_shared_bytes for launch in kernel.module.launches)
    assert kernel.module.steps == tuple(kernel.module.launches)  # no loop is left on the host
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)


def test_the_launches_of_plain_nchw():
    kernel = built(wb.ops.conv2d_spatial_pack(1, 56, 56, 8, 64), "opencl")
    assert [(launch.name, launch.grid, launch.block) for launch in kernel.module.launches] == [
        ("pad_temp", (4, 4, 8), (16, 16, 1)),
        ("conv", (4, 4, 28), (16, 1, 1)),
        ("output_unpack", (8, 7, 14), (8, 8, 4)),
    ]


@pytest.mark.parametrize(("co", "loop"), [(64, "ry"), (512, "rx")])
def test_a_patch_of_2_by_14_holds_a_row_of_weights(co, loop):
    sch = wb.autoschedule(wb.ops.conv2d_spatial_pack(1, 14, 14, 2, co), "opencl")
    shared = [name for name, _ in loops_around(sch, "weight_local") if name in dict(loops_around(sch, "conv"))]
    assert shared[-1] == loop


@pytest.mark.parametrize(("kernel", "kind"), [(3, "unrolled"), (7, "serial"), (9, "unrolled")])
def test_the_taps_are_unrolled_unless_there_are_seven(kernel, kind):
    sch = wb.autoschedule(wb.ops.conv2d_spatial_pack(1, 14, 14, 2, 16, kernel, 1, "same"), "opencl")
    assert [loop.kind for loop in sch.get_loops("conv") if loop.name in ("ry", "rx")] == [kind, kind]


@pytest.mark.parametrize(
    ("layer", "inputs"), [((56, 56, 64, 64, 3, 1, 1), 4 * 16), ((224, 224, 3, 64, 7, 2, 3), 13 * 15)]
)
def test_on_cuda_warps_are_full_and_each_input_is_shuffled_once(layer, inputs):
    require_nvrtc()
    kernel = built(wb.ops.conv2d_spatial_pack(1, *layer), "cuda -arch=sm_90")
    conv = marks(kernel)["conv"]
    assert 0 < conv.count("SHFL") <= inputs and (conv.count("LDL"), conv.spill_bytes) == (0, 0)
    assert launches(kernel)[1:3] == ["kernel_vec", "conv"] and prod(kernel.module.launches[2].block) % 32 == 0
    assert not any(f"{access} uncoalesced" in str(kernel.report()) for access in ("reads kernel_vec", "output_unpack"))


@pytest.mark.parametrize(("layout", "config"), [("NCHW", None), ("NCHWc", {"tile_ic": 3})])
def test_on_cuda_sub_groups_split_many_channels(layout, config):
    program = with_bias_and_relu(wb.ops.conv2d_spatial_pack(1, 2, 14, 72, 20, layout=layout, config=config))
    kernel = assert_kernel_is_right(wb.autoschedule(program, "cuda"), "cuda")
    ((lanes, sub_groups, _),) = [launch.block for launch in kernel.module.launches if launch.name == "conv"]
    assert lanes == 16 and sub_groups > 2  # two would be the chunks of output channels


def test_it_is_the_first_suggestion_and_its_trace_can_be_edited():
    program = wb.ops.conv2d_spatial_pack(1, 8, 14, 2, 16)
    best = wb.suggest(wb.Schedule(program), "opencl")[0]
    assert best.title == "Schedule conv as a spatial pack"

    sch = wb.Schedule(program)
    edited = best.trace.as_python().replace("factors=[None, 14]", "factors=[None, 7]")
    wb.Trace.from_python(edited).apply(sch)

    assert assert_kernel_is_right(sch, "cuda").module.launches[1].grid == (1, 2, 4)
    assert not any("spatial pack" in suggestion.title for suggestion in wb.suggest(sch, "opencl"))


def with_bias_and_relu(conv, constant=False, also_biased=False):
    data, weight = (wb.placeholder(x.shape, name=x.name, constant=constant and x.name != "data") for x in conv.inputs)
    bias, y = wb.placeholder(weight.shape[:1], name="bias"), wb.include(conv, data, weight)
    biased = wb.compute(y.shape, lambda n, c, h, w: y[n, c, h, w] + bias[c], name="biased")
    relu = wb.compute(y.shape, lambda *at: wb.maximum(biased[at], 0), name="relu")
    return wb.program([data, weight, bias], [biased, relu] if also_biased else [relu])


@pytest.mark.parametrize(
    ("layout", "width", "names"),
    [
        ("NCHW", 14, ["pad_temp", "conv", "relu"]),
        ("NCHWc", 9, ["kernel_pack", "pad_temp", "conv", "relu"]),
        ("NCHWc", 14, ["kernel_pack", "pad_temp", "conv"]),
    ],
)
def test_elementwise_stages_are_fused(layout, width, names):
    program = with_bias_and_relu(wb.ops.conv2d_spatial_pack(1, 4, width, 2, 16, layout=layout))
    assert launches(assert_kernel_is_right(wb.autoschedule(program, "opencl"), "opencl")) == names


def test_every_output_is_scheduled():
    program = with_bias_and_relu(wb.ops.conv2d_spatial_pack(1, 4, 9, 2, 16), also_biased=True)
    assert launches(assert_kernel_is_right(wb.autoschedule(program, "cuda"), "cuda"))[2:] == ["biased", "relu"]


def test_constant_weights_are_packed_once():
    kernel = built(with_bias_and_relu(wb.ops.conv2d_spatial_pack(1, 4, 9, 2, 16, layout="NCHWc"), True), "opencl")
    assert [launch.name for launch in kernel.module.launches if launch.setup] == ["kernel_pack"]


def test_an_unpadded_convolution_may_read_another():
    data = wb.placeholder((1, 1, 3, 16, 2), name="data")
    weights = [wb.placeholder(shape, name="weight") for shape in ((1, 1, 1, 1, 2, 16), (2, 1, 1, 1, 16, 8))]
    second = wb.ops.conv2d_nchwc(wb.ops.conv2d_nchwc(data, weights[0], padding=0), weights[1], padding=0)
    kernel = assert_kernel_is_right(wb.autoschedule(wb.program([data, *weights], [second]), "opencl"), "opencl")
    assert launches(kernel) == ["conv", "conv_1"] and kernel.source.count("intel_reqd_sub_group_size(16)") == 2


def test_it_keeps_within_a_smaller_work_group():
    target = "opencl -max_threads_per_block=32"
    sch = wb.autoschedule(wb.ops.conv2d_spatial_pack(1, 4, 9, 2, 16, layout="NCHWc"), target)
    assert "shuffle" in assert_kernel_is_right(sch, target).source


@pytest.mark.parametrize("layout", ["NCHW", "NCHWc"])
def test_a_cpu_runs_the_same_program(layout):
    assert built(wb.ops.conv2d_spatial_pack(1, 5, 9, 2, 20, layout=layout), "cpu").check().ok
