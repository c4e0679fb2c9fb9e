"""The spatial-pack convolution: its stages, its default table and its refusals."""

import numpy as np
import pytest

import workbench as wb
from support.checks import inputs_for, whole_numbers
from support.convolution import convolve
from workbench.reference.evaluate import evaluate_buffers


def shapes(program):
    return {buffer.name: buffer.shape for buffer in program.buffers}


def patch(*sizes, **options):
    program = wb.ops.conv2d_spatial_pack(1, *sizes, **options)
    return next(tuple(site.block.annotations["patch"]) for site in program.sites if site.block.name == "conv")


def test_the_stages_of_plain_nchw():
    assert shapes(wb.ops.conv2d_spatial_pack(1, 9, 15, 3, 20)) == {
        "data": (1, 3, 9, 15),
        "weight": (20, 3, 3, 3),
        "pad_temp": (1, 3, 12, 30),
        "kernel_vec": (2, 3, 3, 3, 16),
        "conv": (1, 2, 10, 28, 16),
        "output_unpack": (1, 20, 9, 15),
    }


def test_the_stages_of_nchwc():
    assert shapes(wb.ops.conv2d_spatial_pack(2, 9, 15, 6, 20, layout="NCHWc", config={"tile_ic": 3})) == {
        "data": (2, 6, 9, 15),
        "weight": (20, 6, 3, 3),
        "data_pack": (2, 2, 9, 15, 3),
        "kernel_pack": (2, 2, 3, 3, 3, 10),
        "pad_temp": (2, 2, 12, 30, 3),
        "conv": (2, 2, 10, 28, 10),
        "output_unpack": (2, 2, 9, 15, 10),
        "output_nchw": (2, 20, 9, 15),
    }


def test_nchwc_pads_and_crops_only_where_it_must():
    assert not {"pad_temp", "output_unpack"} & {*shapes(wb.ops.conv2d_spatial_pack(1, 4, 16, 2, 8, 1, 1, 0, "NCHWc"))}
    assert {"pad_temp", "output_unpack"} <= {*shapes(wb.ops.conv2d_spatial_pack(1, 4, 16, 2, 16, 1, 1, 0))}


@pytest.mark.parametrize(
    ("co", "kernel", "stride", "padding", "plain", "blocked"),
    [
        (512, 3, 2, 1, (4, 4), (4, 4)),
        (64, 3, 2, 1, (4, 5), (4, 5)),
        (512, 3, 1, 1, (2, 7), (2, 7)),
        (64, 3, 1, 1, (2, 14), (2, 14)),
        (64, 7, 1, 3, (3, 4), (1, 16)),
        (64, 7, 1, 2, (1, 16), (1, 16)),
        (512, 1, 1, 0, (1, 16), (1, 16)),
        pytest.param(514, 1, 2, 0, (4, 5), (4, 5), id="channels and kernel are not added: 514 and 1"),
        pytest.param(508, 7, 2, 3, (4, 5), (4, 5), id="channels and kernel are not added: 508 and 7"),
        pytest.param(64, (7, 7), (1, 1), (3, 3), (3, 4), (1, 16), id="pairs match as numbers do"),
        pytest.param(64, 7, 1, "SAME", (3, 4), (1, 16), id="so does same"),
    ],
)
def test_the_default_patch(co, kernel, stride, padding, plain, blocked):
    assert [patch(14, 14, 2, co, kernel, stride, padding, layout) for layout in ("NCHW", "NCHWc")] == [plain, blocked]


@pytest.mark.parametrize(
    ("arguments", "padded"),
    [
        pytest.param((56, 56, 2, 16, 3, 1, 1, "NCHW"), (58, 58), id="not too much"),
        pytest.param((7, 7, 2, 16, 1, 1, 0, "NCHW"), (7, 16), id="enough for one patch"),
        pytest.param((56, 56, 2, 16, 3, 2, 1, "NCHWc"), (58, 61), id="a stride for each extra column"),
    ],
)
def test_the_padding_is_what_whole_patches_read(arguments, padded):
    assert shapes(wb.ops.conv2d_spatial_pack(1, *arguments))["pad_temp"][2:4] == padded


def test_the_extra_channels_of_kernel_vec_are_zero():
    program = wb.ops.conv2d_spatial_pack(1, 4, 4, 2, 20)
    values = evaluate_buffers(program, *(np.ones(x.shape, "float32") for x in program.inputs))
    (packed,) = (array for buffer, array in values.items() if buffer.name == "kernel_vec")
    assert packed[1, ..., :4].all() and not packed[1, ..., 4:].any()


@pytest.mark.parametrize("layout", ["NCHW", "NCHWc"])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "margins"),
    [(4, 2, "SAME", (1, 1, 2, 1)), (3, 1, (0, 1, 2, 3), (0, 1, 2, 3)), ((1, 5), (2, 1), "valid", (0, 0, 0, 0))],
)
def test_padding_is_resolved_to_four_sides(kernel, stride, padding, margins, layout):
    program = wb.ops.conv2d_spatial_pack(1, 9, 10, 2, 5, kernel, stride, padding, layout)
    data, weight = inputs_for(program)
    np.testing.assert_array_equal(wb.evaluate(program, data, weight), convolve(data, weight, stride, margins))


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "result"),
    [("float16", None, "float32"), ("int8", "int32", "int32"), ("float32", "float16", "float16")],
)
def test_operands_are_cast_to_the_output_type(dtype, out_dtype, result):
    program = wb.ops.conv2d_spatial_pack(1, 1, 1, 2, 1, 1, 1, 0, dtype=dtype, out_dtype=out_dtype)
    data = np.array([127, -100] if dtype == "int8" else [2049, -2048]).astype(dtype).reshape(1, 2, 1, 1)
    got = wb.evaluate(program, data, np.full((1, 2, 1, 1), 100, dtype))
    assert (got.dtype, got.item()) == (result, 2700 if dtype == "int8" else 0)  # a half rounds 2049 to 2048


def test_the_blocked_operator_takes_its_chunks_from_its_tensors():
    data, weight = wb.placeholder((2, 2, 5, 6, 3), name="data"), wb.placeholder((2, 2, 3, 3, 3, 4), name="weight")
    config = {"tile_ic": 1, "tile_oc": 8, "block_oh": 5, "block_ow": 3}
    program = wb.program([data, weight], [wb.ops.conv2d_nchwc(data, weight, config=config)])
    x, w = whole_numbers((2, 6, 5, 6)), whole_numbers((8, 6, 3, 3), seed=1)

    blocked = x.reshape(2, 2, 3, 5, 6).transpose(0, 1, 3, 4, 2), w.reshape(2, 4, 2, 3, 3, 3).transpose(0, 2, 4, 5, 3, 1)

    want = convolve(x, w, 1, (1, 1, 1, 1)).reshape(2, 2, 4, 5, 6).transpose(0, 1, 3, 4, 2)
    np.testing.assert_array_equal(wb.evaluate(program, *blocked), want)
    assert [buffer.name for buffer in program.outputs] == ["conv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dilation": 2}, "no dilation"),
        ({"dilation": (1, 2), "layout": "NCHWc"}, "no dilation"),
        ({"groups": 2}, "no groups"),
        ({"groups": 8, "layout": "NCHWc"}, "no depthwise"),
        ({"n": 2}, "batch of 1, not 2"),
        ({"layout": "NHWC"}, "'NCHW' or 'NCHWc', not 'NHWC'"),
        ({"config": {"block_oh": 2}}, "NCHW has no knobs"),
        ({"layout": "NCHWc", "config": {"tile_ic": 3}}, "tile_ic must divide the 8 channels"),
        ({"layout": "NCHWc", "config": {"tile_oc": (1, 8)}}, "tile_oc must be a whole number"),
        ({"layout": "NCHWc", "config": {"block_h": 2}}, "no knob 'block_h'.*block_oh"),
        ({"layout": "NCHWc", "config": [2, 7]}, "must be a dictionary"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.ops.conv2d_spatial_pack(**{"n": 1, "h": 8, "w": 8, "ci": 8, "co": 8} | options)


@pytest.mark.parametrize(("shape", "message"), [((1, 3, 3, 3, 2, 4), "the same ib"), ((4, 6, 3, 3), "takes tensors")])
def test_the_blocked_operator_refuses_weights_that_do_not_fit(shape, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.ops.conv2d_nchwc(wb.placeholder((1, 2, 5, 6, 3)), wb.placeholder(shape))
