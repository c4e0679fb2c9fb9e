"""Grouped and transposed convolutions, and grouped heads, become matmuls."""

from math import prod

import pytest

import workbench as wb
from support import workloads
from support.checks import assert_kernel_is_right
from support.transposed import transposed_convolution


def grouped_convolution(outputs=32, dtype="float16", pads_in_the_sum=False, interleaved=False):
    x, w = wb.placeholder((2, 5, 6, 32), dtype, name="X"), wb.placeholder((3, 3, 16, outputs), dtype, name="W")
    r, s, k = wb.reduce_axis(3, "r"), wb.reduce_axis(3, "s"), wb.reduce_axis(16, "k")

    def pixel(n, y, v, c):
        return wb.if_then_else((y >= 1) & (y < 6) & (v >= 1) & (v < 7), x[n, y - 1, v - 1, c], 0)

    padded = wb.compute((2, 7, 8, 32), pixel, name="P")

    def element(n, h, v, o):
        at = n, h + r, v + s, (o % 2 if interleaved else o // 16) * 16 + k
        value = pixel(*at) if pads_in_the_sum else padded[at]
        return wb.sum(value.astype("float32") * w[r, s, k, o].astype("float32"), [r, s, k])

    return wb.program([x, w], [wb.compute((2, 5, 6, outputs), element, name="Y")])


GROUPED = {
    "convolution": grouped_convolution,
    "a shorter last group": lambda dtype: grouped_convolution(27, dtype),
    "padded in the sum": lambda dtype: grouped_convolution(32, dtype, pads_in_the_sum=True),
    "interleaved": lambda dtype: grouped_convolution(32, dtype, interleaved=True),
    "heads": lambda dtype: workloads.grouped_heads(16, 8, queries=1, dtype=dtype),
}
TARGETS = [("cuda", "float16"), ("cpu", "float32")]


@pytest.mark.parametrize(
    ("name", "target", "dtype"),
    [
        *((name, "cuda", "float16") for name in GROUPED),
        ("convolution", "cuda", "float32"),
        ("a shorter last group", "cpu", "float32"),
        ("heads", "cpu", "float32"),
    ],
)
def test_groups_become_a_batch_of_matmuls(name, target, dtype):
    sch = wb.autoschedule(GROUPED[name](dtype=dtype), target)
    assert "split_axis" in sch.trace.as_python()
    assert len(sch.program.body) == 1
    assert ("mma.sync" in assert_kernel_is_right(sch, target).source) == (dtype == "float16")


def test_a_depthwise_convolution_with_a_multiplier_is_left_alone():
    assert "split_axis" not in wb.autoschedule(wb.ops.conv2d(1, 8, 8, 8, 16, groups=8), "cuda").trace.as_python()


@pytest.mark.parametrize(
    ("spelling", "kernel", "target", "dtype"),
    [
        ("stages", 4, "cuda", "float16"),
        ("negated", 4, "cuda", "float16"),
        ("product", 4, "cuda", "float16"),
        ("product", 3, "cuda", "float32"),
        ("factor", 3, "cpu", "float32"),
        ("product", 4, "cpu", "float32"),
    ],
)
def test_transposed_convolutions_are_tiled(spelling, kernel, target, dtype):
    # With three taps, none falls beyond the ends, so the phases need no test.
    sch = wb.autoschedule(transposed_convolution(spelling, 17, 16, 16, kernel, dtype=dtype), target)
    assert ("multiply_first" if (spelling, kernel) == ("product", 4) else "split_phases") in sch.trace.as_python()
    assert ("mma.sync" in assert_kernel_is_right(sch, target).source) == (dtype == "float16")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_constant_weights_and_whole_phases_take_one_launch_of_the_real_products(layout):
    program = wb.ops.conv2d_transpose(
        4, 32, 32, 128, 128, layout=layout, dtype="float16", out_dtype="float16", constant_weights=True, groups=2
    )
    sch = wb.autoschedule(program, "cuda")
    (matmul,) = [site for site in sch.program.sites if site.block.intrinsic and site.block.reducer]
    assert prod(axis.extent for axis in matmul.block.axes) == 4 * 32 * 32 * 16 * 64 * 128
    reads_data = {site.loops[0] for site in sch.program.readers(program.inputs[0])}
    assert reads_data == {matmul.loops[0]} == {sch.program.body[-1]}


@pytest.mark.parametrize(("target", "dtype"), TARGETS)
def test_unequal_phases_write_the_output_themselves(target, dtype):
    program = wb.ops.conv2d_transpose(1, 5, 4, 16, 16, kernel=(3, 4), dtype=dtype, out_dtype="float16")
    sch = wb.autoschedule(program, target)
    assert len(sch.program.body) == 4  # two look for weights that are not finite
    assert_kernel_is_right(sch, target)


@pytest.mark.parametrize(
    "program",
    [
        lambda: wb.ops.conv2d(1, 6, 6, 16, 16, groups=2, layout="NCHW", constant_weights=True),
        lambda: wb.ops.conv2d_transpose(1, 5, 4, 16, 16, padding=0),
        lambda: wb.ops.conv2d_transpose(1, 5, 4, 16, 16, layout="NCHW", groups=2, constant_weights=True),
    ],
)
def test_a_cpu_reads_the_pixels_of_groups_and_phases_where_they_lie(program):
    sch = wb.autoschedule(program(), "cpu")
    assert "reindex" in sch.trace.as_python()
    assert "to_matmul" not in sch.trace.as_python()
    assert_kernel_is_right(sch, "cpu")
