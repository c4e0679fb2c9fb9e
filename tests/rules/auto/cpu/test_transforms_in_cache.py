"""Winograd in one nest on a CPU, against convolutions written in NumPy."""

import numpy as np
import pytest

import workbench as wb
from support.convolutions import convolve, random_layer

TARGETS = ["cpu -cores=1", "cpu -cores=3", "cpu -cores=2 -mcpu=haswell"]


def random_arrays(program):
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, buffer.shape).astype(buffer.dtype) for buffer in program.inputs]


def each_call(kernel):
    return [launch.name for launch in kernel.module.launches if not launch.setup]


def check_random_layer(rng):
    op = rng.choice(["conv2d_winograd", "conv2d_winograd", "conv1d_winograd"])
    (n, *sizes, _, _), options = random_layer(rng, op, "float32", largest=6)
    channels = [options["groups"] * rng.choice([8, 16, 19, 40]) for _ in range(2)]
    program = getattr(wb.ops, op)(n + 3, *sizes, *channels, constant_weights=rng.random() < 0.5, **options)
    target = rng.choice(TARGETS)
    arrays = random_arrays(program)
    kernel = wb.build(wb.autoschedule(program, target), target)
    want = convolve(*arrays, **options)
    assert np.linalg.norm(kernel(*arrays) - want) <= 3e-5 * np.linalg.norm(want)
    return kernel


def test_random_layers_agree_with_direct_convolution(cases):
    for _, rng in cases.each(range(5)):
        check_random_layer(rng)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_layer_with_its_epilogue_is_one_launch_that_holds_no_transformed_tensor(layout):
    layer = wb.ops.conv2d_winograd(8, 30, 29, 24, 40, tile=2, layout=layout, constant_weights=True)
    x, w = (wb.placeholder(buffer.shape, name=buffer.name, constant=buffer.constant) for buffer in layer.inputs)
    conv = wb.include(layer, x, w)
    bias, skip = wb.placeholder(40, name="bias"), wb.placeholder(conv.shape, name="skip")
    c = layout.index("C")
    biased = wb.compute(conv.shape, lambda *at: conv[at] + bias[at[c]], name="biased")
    relu = wb.compute(conv.shape, lambda *at: wb.maximum(biased[at] + skip[at], 0), name="relu")
    program = wb.program([x, w, bias, skip], [relu])

    assert "into one launch" in wb.suggest(wb.Schedule(program), "cpu -cores=2")[0].title
    kernel = wb.build(wb.autoschedule(program, "cpu -cores=2"), "cpu -cores=2")
    assert len(each_call(kernel)) == 1
    temporaries = [array for array in kernel.module.arrays if array.role in ("temporary", "scratch")]
    assert sum(np.prod(array.shape) for array in temporaries) < np.prod(x.shape)

    data, weight, added, residual = arrays = random_arrays(program)
    want = convolve(data, weight, layout=layout) + (added if c == 3 else added[:, None, None]) + residual
    np.testing.assert_allclose(kernel(*arrays), np.maximum(want, 0), atol=1e-4)


def test_pretransformed_weights_are_packed_in_setup():
    program = wb.ops.conv2d_winograd(1, 12, 12, 16, 48, tile=2, pretransformed=True)
    kernel = wb.build(wb.autoschedule(program, "cpu"), "cpu")
    assert len(each_call(kernel)) == 1

    data, weight = random_arrays(wb.ops.conv2d(1, 12, 12, 16, 48))
    packed = wb.evaluate(wb.ops.winograd_weight_transform(16, 48, tile=2), weight.transpose(3, 2, 0, 1))
    np.testing.assert_allclose(kernel(data, packed.astype("float32")), convolve(data, weight), atol=1e-4)
