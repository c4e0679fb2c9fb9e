"""Winograd with any tile, kernel, points, stride, groups and type, against convolutions written in NumPy."""

from math import prod

import numpy as np
import pytest

import workbench as wb
from support.convolutions import convolve, random_layer, weight_gradient
from workbench.rules.auto.heuristic import Context
from workbench.rules.auto.tile_transforms import transform_tiles
from workbench.runtime.vendor.operators import guesses

H100 = wb.Target("cuda", arch="sm_90")
DIRECT = {
    "conv2d_winograd": "conv2d",
    "conv1d_winograd": "conv1d",
    "conv2d_winograd_weight_gradient": "conv2d_weight_gradient",
}
OPS = ["conv2d_winograd", *DIRECT]


def random_arrays(program, seed=0):
    """Integers are mostly at their limits, where an overflow would show."""
    rng = np.random.default_rng(seed)
    arrays = []
    for buffer in program.inputs:
        if "int" in buffer.dtype:
            limits = np.iinfo(buffer.dtype)
            values = rng.integers(2 * limits.min - 128, 2 * limits.max, buffer.shape).clip(limits.min, limits.max)
        else:
            values = rng.uniform(-1, 1, buffer.shape)
        arrays.append(values.astype(buffer.dtype))
    return arrays


def assert_agrees(got, want, tolerance):
    assert got.shape == want.shape
    if want.dtype.kind == "i":
        assert got.dtype == "int32"
        np.testing.assert_array_equal(got, want)
    else:
        assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)


def drawn(rng, op, dtype, largest):
    """A random layer that is not refused for overflow: its sizes, its options and its program."""
    while True:
        shape, options = random_layer(rng, op, dtype, largest)
        try:
            return shape, options, getattr(wb.ops, op)(*shape, **options)
        except wb.WorkbenchError as error:
            assert "int8" in dtype and "could overflow int32" in str(error)


def reference(op, arrays, options):
    return (weight_gradient if op.endswith("gradient") else convolve)(*arrays, **options)


def extents(program, name):
    return [loop.extent for loop in wb.Schedule(program).get_loops(name)]


@pytest.mark.parametrize("seed", range(96))
def test_any_options_mean_direct_convolution(seed, cases):
    op, dtype = OPS[seed % 4], ["float64", "int8", "float64", "uint8"][seed // 4 % 4]
    shape, options, program = drawn(cases.one(seed), op, dtype, largest=12 if dtype == "float64" else 7)
    arrays = random_arrays(program, seed)
    want = reference(op, arrays, options)
    assert_agrees(wb.evaluate(program, *arrays), want, 1e-9)

    shared = {name: value for name, value in options.items() if name not in ("tile", "points", "scales")}
    assert_agrees(wb.evaluate(getattr(wb.ops, DIRECT[op])(*shape, **shared), *arrays), want, 1e-12)

    if not op.endswith("gradient"):
        data, weight = arrays
        to_oihw = (-1, -2, *range(weight.ndim - 2)) if options["layout"].endswith("C") else range(weight.ndim)
        unpadded = {name: value for name, value in options.items() if name != "padding"}
        packed = wb.evaluate(wb.ops.winograd_weight_transform(*shape[-2:], **unpadded), weight.transpose(to_oihw))
        pretransformed = getattr(wb.ops, op)(*shape, pretransformed=True, **options)
        assert_agrees(wb.evaluate(pretransformed, data, packed), want, 1e-9)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("seed", range(8))
def test_autoscheduled_variants_agree_with_direct_convolution(seed, target, cases):
    op, dtype = OPS[seed % 4], ["float32", "int8"][seed // 4 % 2]
    _, options, program = drawn(cases.one(f"{target}{seed}"), op, dtype, largest=6)
    arrays = random_arrays(program, seed)
    got = wb.build(wb.autoschedule(program, target), target)(*arrays)
    assert_agrees(got, reference(op, arrays, options), 3e-5)


def test_a_stride_wastes_no_multiplication():
    # F(4, 2) on the even taps takes 5 along a side, and the odd tap takes 4. Direct convolution takes 12.
    program = wb.ops.conv2d_winograd(1, 16, 16, 3, 5, stride=2)
    assert extents(program, "bgemm") == [9, 9, 4, 5, 3]


def test_what_is_given_once_is_for_the_long_side_of_a_flat_kernel():
    options = {"kernel": (1, 7), "tile": 2, "padding": (0, 3, 0, 3)}
    program = wb.ops.conv2d_winograd(1, 5, 8, 2, 3, points=[0, 1, -1, 2, -2, 0.5, -0.5], scales=[2] * 8, **options)
    assert extents(program, "bgemm") == [1, 8, 20, 3, 2]
    arrays = random_arrays(program)
    assert_agrees(wb.evaluate(program, *arrays), convolve(*arrays, **options), 1e-4)


def test_a_pair_of_scales_is_for_the_sides_if_the_points_are():
    def tables(**options):
        program = wb.ops.conv2d_winograd(1, 4, 4, 1, 1, tile=2, scales=([2] * 4, [3] * 4), **options)
        return {block.name for block in wb.Schedule(program).blocks() if block.name[0] in "ABG"}

    assert tables() == {"A", "B", "G"}
    assert tables(points=(None, None)) == {"A", "B_h", "B_w", "G_h", "G_w"}


def test_groups_divide_the_multiplications():
    counts = [prod(extents(wb.ops.conv2d_winograd(1, 8, 8, 8, 8, groups=groups), "bgemm")) for groups in (1, 2, 8)]
    assert counts == [9216, 9216 // 2, 9216 // 8]


def test_the_bits_of_f_2_3():
    found = wb.winograd.bits(64, tile=2)
    assert found.stages == {"data_pack": 10, "kernel_pack": 12, "bgemm": 27, "inverse": 27, "conv2d_winograd": 25}
    assert (found.fits, found.divisor, found.most_terms) == (True, 4, 3640)
    assert "Exact in int32" in repr(found) and "<td>kernel_pack</td><td>12</td>" in found._repr_html_()
    assert not wb.winograd.bits(3641, tile=2).fits


@pytest.mark.parametrize(("tile", "dtype"), [(2, "int8"), (4, "int8"), (4, "uint8")])
def test_integers_are_exact_up_to_the_channels_that_are_refused(tile, dtype):
    options = {"tile": tile, "dtype": dtype, "weight_dtype": "int8"}
    most = wb.winograd.bits(1, **options).most_terms
    program = wb.ops.conv2d_winograd(1, 4, 4, most, 2, **options)
    data = np.full((1, 4, 4, most), -128 if dtype == "int8" else 255, dtype)
    weight = np.broadcast_to(np.array([-128, 127], "int8"), (3, 3, most, 2))
    assert_agrees(wb.build(wb.autoschedule(program, "cpu"), "cpu")(data, weight), convolve(data, weight), 0)
    with pytest.raises(wb.WorkbenchError, match=f"overflow int32.* 33.*at most {most:,} input channels"):
        wb.ops.conv2d_winograd(1, 4, 4, most + 1, 2, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stride": 3}, "stride must be one whole number from 1 to 2"),
        ({"stride": 2, "points": [0, 1, -1, 2, -2]}, r"F\(4, 3\) with stride 2 needs 4 points"),
        ({"tile": (4, 2), "points": [0, 1, -1, 2, -2]}, r"F\(2, 3\) needs 3 points"),
        ({"tile": 2, "points": ([0, 1, -1], [0, 1, 1])}, "1 is repeated"),
        ({"tile": 2, "points": ([0, 1, -1], 2)}, "points must be a list"),
        ({"tile": (2, 2, 2)}, "tile must be one number or a pair"),
        ({"tile": 2.5}, "tile must be one whole number"),
        ({"scales": [1, 2]}, "needs 6 scales"),
        ({"scales": [1, 1, 0, 1, 1, 1]}, "scale must be positive"),
        ({"scales": 2}, "scales must be a list"),
        ({"groups": 3}, "groups must divide"),
        ({"groups": 0}, "groups"),
        ({"dtype": "int8", "scales": [1] * 6}, "scales are not supported with int8"),
        ({"dtype": "int8", "tile": 8, "kernel": 7}, "could overflow int32"),
        ({"dtype": "int32"}, "not int32"),
        ({"dilation": 2}, "dilation must be 1"),
        ({"layout": "NWC"}, "'NHWC' or 'NCHW'"),
    ],
)
@pytest.mark.parametrize("op", ["conv2d_winograd", "conv2d_winograd_weight_gradient"])
def test_what_is_unsupported_is_refused_by_name(op, options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        getattr(wb.ops, op)(1, 8, 8, 4, 4, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layout": "NHWC"}, "'NWC' or 'NCW'"),
        ({"padding": (1, 1, 1, 1)}, r"\(left, right\)"),
        ({"kernel": (1, 3)}, "kernel"),
        ({"tile": (1, 4)}, "tile must be one whole number"),
        ({"weight_dtype": "int8"}, "not float32 with int8"),
    ],
)
def test_refusals_in_one_dimension(options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.ops.conv1d_winograd(1, 8, 4, 4, **options)


def scheduled(program):
    return wb.build(wb.autoschedule(program, H100), H100)


def launches(kernel):
    return [launch.name for launch in kernel.module.launches if not launch.setup]


@pytest.mark.parametrize(
    ("multiplier", "options"),
    [
        (1, {"constant_weights": True}),
        (1, {"layout": "NCHW", "tile": 2}),
        (2, {"tile": 2, "stride": 2, "dtype": "int8"}),
        (1, {"kernel": (1, 3), "dtype": "float16", "tile": 2}),
    ],
)
def test_depthwise_is_one_launch_after_setup(multiplier, options):
    program = wb.ops.conv2d_winograd(2, 9, 10, 8, 8 * multiplier, groups=8, **options)
    kernel, arrays = scheduled(program), random_arrays(program)
    assert len(launches(kernel)) == 1
    assert_agrees(kernel(*arrays), convolve(*arrays, groups=8, **options), 2e-3 if "dtype" in options else 1e-5)


def test_a_tile_too_large_for_registers_is_transformed_a_side_at_a_time():
    program = wb.ops.conv2d_winograd(1, 14, 14, 2, 2, stride=2, tile=7, pretransformed=True)
    sch = wb.Schedule(program)
    titles = {suggestion.title: suggestion for suggestion in wb.suggest(sch, "cpu")}
    titles["Transform the tiles of data_pack one side at a time"].apply(sch)
    arrays = random_arrays(program)
    assert_agrees(wb.build(wb.autoschedule(sch, "cpu"), "cpu")(*arrays), wb.evaluate(program, *arrays), 1e-4)


def unfused(program):
    """With the transforms in launches of their own."""
    sch = wb.Schedule(program)
    for proposal in transform_tiles(program, Context(H100)):
        proposal.steps(sch)
    return wb.autoschedule(sch, H100)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_few_tiles_are_computed_beyond_the_36_that_there_are(layout):
    program = wb.ops.conv2d_winograd(1, 24, 24, 256, 256, layout=layout, constant_weights=True)
    computed = prod(loop.extent for loop in unfused(program).get_loops("bgemm"))
    assert 36 <= computed / (36 * 256 * 256) <= 40


@pytest.mark.parametrize(("m", "n"), [(36, 64), (64, 36)])
def test_a_fitted_thread_tile_multiplies_rightly(m, n):
    target = wb.Target("cuda", arch="sm_86", sms=1)
    program = wb.ops.batch_matmul(4, m, n, 32)
    sch, arrays = wb.autoschedule(program, target), random_arrays(program)
    assert prod(loop.extent for loop in sch.get_loops("C")) <= 4 * 40 * 64 * 32
    assert_agrees(wb.build(sch, target)(*arrays), np.matmul(*arrays), 1e-5)


def test_tensor_cores_take_36_rows_in_three_calls():
    program = wb.ops.batch_matmul(4, 36, 64, 32, "float16")
    target = wb.Target("cuda", arch="sm_86", sms=1)
    sch, (left, right) = wb.autoschedule(program, target), random_arrays(program)
    assert 'pad_einsum("C", [1, 48, ' in sch.trace.as_python()
    assert_agrees(wb.build(sch, target)(left, right), left.astype("float64") @ right, 1e-5)


def test_nchw_is_staged_so_that_it_reads_whole_sectors():
    program = wb.ops.conv2d_winograd(2, 16, 28, 8, 32, layout="NCHW")
    kernel = wb.build(unfused(program), H100)
    for launch in kernel.report().launches[:2]:
        (fetch,) = [access for access in launch.accesses if access.scope == "global" and not access.writes]
        assert fetch.sectors < 1.5 * fetch.ideal_sectors
        assert {access.bank_ways for access in launch.accesses if access.scope == "shared" and not access.writes} == {1}
    arrays = random_arrays(program)
    assert_agrees(kernel(*arrays), convolve(*arrays, layout="NCHW"), 1e-5)


def test_a_direct_convolution_in_groups_is_tiled_as_a_matmul():
    program = wb.ops.conv2d(1, 8, 8, 32, 32, groups=2)
    kernel, arrays = scheduled(program), random_arrays(program)
    assert "__shared__" in kernel.source
    assert_agrees(kernel(*arrays), convolve(*arrays, groups=2), 1e-5)


def test_a_sum_over_as_many_channels_as_a_vector_has_lanes():
    program = wb.ops.conv1d_winograd(3, 11, 16, 2, tile=2)
    arrays = random_arrays(program)
    want = convolve(*arrays, padding=(1, 1), layout="NWC")
    assert_agrees(wb.build(wb.autoschedule(program, "cpu"), "cpu")(*arrays), want, 1e-5)


def test_a_weight_gradient_is_not_taken_for_a_vendors_convolution():
    assert guesses(wb.ops.conv2d_weight_gradient(2, 8, 8, 8, 8)) == []
