"""Knobs, layout alteration and layout inference."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, inputs_for
from support.opencl import use
from workbench.analysis.arithmetic import arithmetic
from workbench.runtime.jobs import for_evaluating
from workbench.spatial_pack import alter_layout, configuration, infer_layout, knobs

TUNED = {"tile_ic": 2, "tile_oc": 8, "block_oh": 3, "block_ow": 3}
FORMS = {
    "conv2d": lambda *sizes, **options: wb.ops.conv2d(*sizes, layout="NCHW", **options),
    "NCHW": wb.ops.conv2d_spatial_pack,
    "NCHWc": lambda *sizes, **options: wb.ops.conv2d_spatial_pack(*sizes, layout="NCHWc", **options),
}


def shape_of(program, name):
    return next(buffer.shape for buffer in program.buffers if buffer.name == name)


def assert_same_meaning(program, other):
    arrays = inputs_for(program)
    np.testing.assert_array_equal(wb.evaluate(other, *arrays), wb.evaluate(program, *arrays), strict=True)


def test_the_knobs_and_their_default():
    template = knobs(wb.ops.conv2d_spatial_pack(1, 56, 56, 64, 96))
    assert template.values == {
        "tile_ic": (1, 2, 4, 8, 16, 32),
        "tile_oc": (8, 12, 16, 24, 32, 48),
        "block_oh": (14, 8, 7, 4, 2, 1),
        "block_ow": (14, 8, 7, 4, 2, 1),
    }
    assert template.default == {"tile_ic": 1, "tile_oc": 16, "block_oh": 2, "block_ow": 14}


def test_short_lists_are_filled_up():
    assert knobs(wb.ops.conv2d_spatial_pack(1, 7, 7, 3, 67)).values == {
        "tile_ic": (1, 3),
        "tile_oc": (1, 67),
        "block_oh": (7, 1, 2, 3, 4),
        "block_ow": (7, 1, 6, 5, 4),
    }


def test_each_side_keeps_all_its_divisors():
    values = knobs(wb.ops.conv2d_spatial_pack(1, 2, 48, 2, 4)).values
    assert (values["block_oh"], values["block_ow"]) == ((2, 1), (16, 12, 8, 6, 4, 3, 2, 1))


@pytest.mark.parametrize(("padding", "sides"), [("SAME", (9, 9)), ((0, 1, 2, 3), (9, 11))])
def test_the_knobs_see_all_four_sides_of_the_padding(padding, sides):
    values = knobs(wb.ops.conv2d_spatial_pack(1, 9, 9, 2, 4, padding=padding)).values
    assert (values["block_oh"][0], values["block_ow"][0]) == sides


def test_a_configuration_is_a_schedule_of_plain_arrays():
    program = wb.ops.conv2d_spatial_pack(1, 6, 6, 4, 16)
    sch = knobs(program, "cuda")(**TUNED)
    assert shape_of(sch.original, "kernel_pack") == (2, 2, 3, 3, 2, 8)
    assert_same_meaning(program, sch.original)
    assert "__shfl_sync" in assert_kernel_is_right(sch, "cuda").source


@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": "same"}, {"kernel": 1, "padding": 0}])
def test_every_form_of_one_workload_has_one_key(options):
    keys = {knobs(make(1, 6, 6, 4, 16, **options)).key for make in FORMS.values()}
    assert len(keys) == 1 and keys != {knobs(FORMS["NCHW"](1, 6, 6, 4, 16, padding=2)).key}


@pytest.mark.parametrize("form", FORMS)
def test_the_rate_counts_only_the_outputs_that_are_kept(form):
    program = FORMS[form](1, 5, 9, 3, 20)
    assert arithmetic(for_evaluating(program)) == 2 * 20 * 5 * 9 * 3 * 3 * 3


@pytest.mark.parametrize(
    "program",
    [
        wb.ops.conv2d(2, 7, 9, 4, 20, (3, 2), (2, 1), (0, 1, 2, 3), "NCHW"),
        wb.ops.conv2d(1, 3, 3, 4, 20, 3, 2, 0, "NCHW", dtype="float16", out_dtype="float16"),
        wb.ops.conv2d(1, 5, 5, 1, 20, 1, 1, 0, "NCHW", dtype="uint8", weight_dtype="int8"),
        wb.ops.conv2d_spatial_pack(1, 7, 9, 4, 20, out_dtype="float16"),
    ],
    ids=["uneven", "one output", "bytes", "spatial pack"],
)
def test_alteration_blocks_a_convolution_and_keeps_its_meaning(program):
    altered = alter_layout(program)
    assert (shape_of(altered, "data_pack")[-1], shape_of(altered, "kernel_pack")[-2:]) == (1, (1, 10))
    assert_same_meaning(program, altered)
    assert alter_layout(altered) is altered


def test_alteration_finds_each_convolution_of_a_larger_program():
    first, second = FORMS["conv2d"](1, 6, 6, 2, 16), FORMS["conv2d"](1, 6, 6, 16, 8, kernel=1, padding=0)
    x, u, v = (wb.placeholder(b.shape, constant=b.name == "weight") for b in (*first.inputs, second.inputs[1]))
    hidden = wb.include(first, x, u)
    relu = wb.compute(hidden.shape, lambda *at: wb.maximum(hidden[at], 0), name="relu")
    program = wb.program([x, u, v], [wb.include(second, relu, v)])

    altered = alter_layout(program)

    assert_same_meaning(program, altered)
    kernel = assert_kernel_is_right(wb.autoschedule(altered, "opencl"), "opencl")
    assert kernel.source.count("intel_reqd_sub_group_size(16)") == 2
    assert [launch.name for launch in kernel.module.launches if launch.setup] == ["kernel_pack", "kernel_pack_1"]


def flipped():
    data, weight = wb.placeholder((1, 2, 6, 6)), wb.placeholder((4, 2, 3, 3))
    c, y, x = (wb.reduce_axis(extent) for extent in (2, 3, 3))
    total = wb.compute(
        (1, 4, 4, 4), lambda n, o, h, w: wb.sum(data[n, c, h + y, w + x] * weight[o, c, x, y], [c, y, x])
    )
    return wb.program([data, weight], [total])


@pytest.mark.parametrize(
    "program",
    [
        wb.ops.conv2d(1, 6, 6, 6, 6),
        wb.ops.conv2d(1, 6, 6, 4, 4, layout="NCHW", dilation=2),
        wb.ops.depthwise_conv2d(1, 6, 6, 4, layout="NCHW"),
        flipped(),
    ],
    ids=["NHWC", "dilation", "depthwise", "a look-alike"],
)
def test_other_convolutions_are_left_alone_and_have_no_knobs(program):
    assert alter_layout(program) is program
    with pytest.raises(wb.WorkbenchError, match=r"has 0.*NHWC.*dilation.*depthwise"):
        knobs(program)


def test_one_channel_counts_as_depthwise():
    program = FORMS["conv2d"](1, 6, 6, 1, 1)
    assert alter_layout(program) is program


def test_inference_reads_default_and_tuned_configurations_alike():
    program = FORMS["conv2d"](2, 9, 7, 4, 24, stride=2)
    assert infer_layout(program) == (((2, 4, 9, 7, 1), "NCHW1c"), ((2, 2, 5, 4, 12), "NCHW12c"))
    assert infer_layout(program, TUNED) == (((2, 2, 9, 7, 2), "NCHW2c"), ((2, 3, 5, 4, 8), "NCHW8c"))


def test_inference_keeps_what_a_configuration_leaves_out_or_the_tensors_settle():
    data, weight = wb.placeholder((1, 2, 6, 6, 2)), wb.placeholder((2, 2, 3, 3, 2, 8))
    blocked = wb.program([data, weight], [wb.ops.conv2d_nchwc(data, weight)])
    packing = FORMS["NCHWc"](1, 6, 6, 4, 16, config={"tile_ic": 2})
    want = (((1, 2, 6, 6, 2), "NCHW2c"), ((1, 2, 6, 6, 8), "NCHW8c"))
    assert infer_layout(packing, {"tile_oc": 8}) == infer_layout(blocked, {"tile_ic": 4}) == want


def test_alteration_takes_the_tuned_configuration_and_files_it_under_the_blocked_workload(tmp_path):
    records, program = tmp_path / "records.sqlite", FORMS["conv2d"](1, 6, 6, 4, 16)
    wb.Records(records).file_configuration(knobs(program).key, "opencl", TUNED)
    data, weight = wb.placeholder((1, 2, 6, 6, 2)), wb.placeholder((2, 2, 3, 3, 2, 8))
    blocked = wb.program([data, weight], [wb.ops.conv2d_nchwc(data, weight)])
    assert configuration(blocked, "opencl", records) == TUNED | {"block_oh": 2, "block_ow": 14}

    altered = alter_layout(program, "opencl", records)

    assert configuration(altered) == configuration(blocked, "opencl", records) == TUNED
    assert configuration(alter_layout(program, "cuda", records)) == knobs(program).default


def test_tuning_on_a_device_leaves_its_winner_for_alteration(tmp_path, monkeypatch):
    target, records = use("opencl device", monkeypatch), tmp_path / "records.sqlite"
    program = FORMS["conv2d"](1, 2, 2, 2, 16, kernel=1, padding=0)

    tuning = wb.tune(knobs(program, target), target, trials=2, records=records, progress=False)

    assert [trial.status for trial in tuning.trials] == ["ok"] * 2 and "OpenCL" in tuning.device
    assert configuration(alter_layout(program, target, records)) == tuning.best_trial.config
