"""`autoschedule`'s CPU convolutions and stencil pipelines, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import workbench as wb
from support.checks import assert_kernel_is_right, inputs_for

TARGETS = ["cpu -cores=1", "cpu -cores=3", "cpu -cores=2 -mcpu=haswell"]


def convolved(data, weight, layout, stride, padding, dilation):
    if layout == "NCHW":
        data, weight = data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)
    padded = np.pad(data, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    reach = [(side - 1) * dilation + 1 for side in weight.shape[:2]]
    windows = sliding_window_view(padded, reach, axis=(1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]
    if weight.shape[2] == data.shape[3]:
        result = np.einsum("nhwcrs,rsco->nhwo", windows, weight)
    else:
        result = np.einsum("nhwcrs,rsc->nhwc", windows, weight[:, :, 0])
    return result if layout == "NHWC" else result.transpose(0, 3, 1, 2)


def check_random_convolution(rng):
    n, h, w = rng.choice([1, 1, 2, 3]), rng.choice([5, 7, 12, 29]), rng.choice([5, 7, 16, 31])
    ci, co = rng.choice([2, 3, 8, 40, 64]), rng.choice([0, 4, 16, 33, 80])
    layout, stride, dilation = rng.choice(["NHWC", "NCHW"]), rng.choice([1, 1, 2]), rng.choice([1, 1, 2])
    kernel, padding = rng.choice([3, 1, (1, 3), (3, 2)]), rng.choice([1, 0, 2])
    window = (kernel, stride, padding, layout, dilation)
    if co:
        program = wb.ops.conv2d(n, h, w, ci, co, *window, constant_weights=rng.random() < 0.5)
    else:
        program = wb.ops.depthwise_conv2d(n, h, w, ci, *window)
    target = rng.choice(TARGETS)
    arrays = inputs_for(program)
    got = wb.build(wb.autoschedule(program, target), target)(*arrays)
    np.testing.assert_array_equal(got, convolved(*arrays, layout, stride, padding, dilation))


def test_random_convolutions_give_what_numpy_does(cases):
    for _, rng in cases.each(range(12)):
        check_random_convolution(rng)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_constant_weights_are_packed_once_and_pixels_are_not_gathered(layout):
    program = wb.ops.conv2d(2, 30, 30, 32, 64, layout=layout, constant_weights=True)
    sch = wb.autoschedule(program, "cpu -cores=2")
    kernel = assert_kernel_is_right(sch, "cpu -cores=2")

    assert [launch.setup for launch in kernel.module.launches] == [True, False]
    assert "to_matmul" not in sch.trace.as_python()
    assert "if" not in str(sch.step.block_named("conv2d").block.value)
    temporaries = [array for array in kernel.module.arrays if array.role in ("temporary", "scratch")]
    assert sum(np.prod(array.shape) for array in temporaries) <= 2 * sum(buffer.size for buffer in program.inputs)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_small_image_is_not_padded_and_an_infinite_weight_still_gives_nan(layout):
    program = wb.ops.conv2d(2, 7, 6, 8, 40, layout=layout, constant_weights=True)
    sch = wb.autoschedule(program, "cpu -cores=2")
    kernel = wb.build(sch, "cpu -cores=2")
    assert "skip_zeros" in sch.trace.as_python()
    assert sum(not launch.setup for launch in kernel.module.launches) == 1

    data, weight = inputs_for(program)
    weight[0, 0, 0, 0] = np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(kernel(data + 9, weight), convolved(data + 9, weight, layout, 1, 1, 1))


def test_a_pipeline_of_stencils_rolls_in_bands():
    tensor = a = wb.placeholder((134, 134), name="A")
    for name in ("first", "second", "third"):
        r, s = wb.reduce_axis(3), wb.reduce_axis(3)
        side = tensor.shape[0] - 2
        tensor = wb.compute((side, side), lambda i, j, x=tensor, r=r, s=s: wb.sum(x[i + r, j + s], [r, s]), name)
    program = wb.program([a], [tensor])

    assert wb.suggest(wb.Schedule(program), "cpu")[0].title == "Slide a window of first and second along i_2"
    sch = wb.autoschedule(program, "cpu -cores=2")
    kernel = assert_kernel_is_right(sch, "cpu -cores=2")
    assert sch.trace.as_python().count("rolling_buffer") == 2
    assert [array.role for array in kernel.module.arrays] == ["input", "output"]


def test_a_padding_copies_its_interior_with_no_test():
    sch = wb.autoschedule(wb.ops.depthwise_conv2d(1, 30, 30, 16, layout="NCHW"), "cpu")
    assert_kernel_is_right(sch, "cpu")
    interior = sch.get_loops("data_pad")[-1]
    assert (interior.extent, interior.kind) == (30, "vectorized")
