"""Winograd convolution: exact matrices, agreement with direct convolution, and the cost of its transforms."""

from fractions import Fraction

import numpy as np
import pytest

import workbench as wb
from benchmarks.sass import float_instructions
from support.ptx import require_nvrtc
from workbench.runtime import compile_cuda
from workbench.winograd.scheduling import scheduled

H100 = wb.Target("cuda", arch="sm_90")
PAIRED = [0, 1, -1, 2, -2]


def rows(text):
    return tuple(tuple(map(Fraction, row.split())) for row in text.split(";"))


def direct(data, weight, padding, layout):
    if layout == "NCHW":
        return direct(data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0), padding, "NHWC").transpose(0, 3, 1, 2)
    top, left, bottom, right = padding
    image = np.pad(data.astype("float64"), ((0, 0), (top, bottom), (left, right), (0, 0)))
    patches = np.lib.stride_tricks.sliding_window_view(image, weight.shape[:2], axis=(1, 2))
    return np.einsum("nhwcyx,yxco->nhwo", patches, weight.astype("float64"))


def random_arrays(program):
    rng = np.random.default_rng(1)
    return [rng.uniform(-1, 1, buffer.shape).astype(buffer.dtype) for buffer in program.inputs]


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_the_matrices_of_f_2_3():
    found = wb.winograd.matrices(2, 3)
    assert rows("1 0; 1 -1; 1 1; 0 1") == found.A
    assert rows("1 0 0 0; 0 -1 1 -1; -1 1 1 0; 0 0 0 1") == found.B
    assert rows("1 0 0; 1/2 -1/2 1/2; 1/2 1/2 1/2; 0 0 1") == found.G
    assert found.saving == 2.25


def test_the_weight_matrix_of_f_4_3():
    want = rows("1 0 0; -1/3 1/3 -1/3; 1/3 1/3 1/3; -16/15 -8/15 -4/15; 1/15 -2/15 4/15; 0 0 1")
    assert want == wb.winograd.matrices(4, 3).G


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", range(1, 8))
def test_the_matrices_filter_exactly(kernel, stride):
    rng = np.random.default_rng(0)
    for tile in range(1, 9):
        plain = wb.winograd.matrices(tile, kernel, stride=stride)
        assert plain.alpha == (tile if kernel == 1 else (tile - 1) * stride + kernel)
        scaled = wb.winograd.matrices(tile, kernel, scales=rng.integers(1, 9, (2, plain.alpha)) / 3, stride=stride)
        for found in (plain, scaled):
            a, b, g = (np.array(matrix, dtype=object) for matrix in (found.A, found.B, found.G))
            signal, taps = rng.integers(-9, 9, len(b)).astype(object), rng.integers(-9, 9, kernel).astype(object)
            assert list(a.T @ ((g @ taps) * (b.T @ signal))) == list(np.correlate(signal, taps)[::stride])


def test_scales_move_factors_from_g_into_b_and_a():
    found = wb.winograd.matrices(2, 3, scales=([1, "1/2", 0.5, 1], [3, 1, 1, 1]))
    assert rows("1 0 -1 0; 0 -1/2 1/2 0; 0 1/2 1/2 0; 0 -1 0 1") == found.B.T
    assert rows("1/3 0 0; 1 -1 1; 1 1 1; 0 0 1") == found.G
    assert rows("3 0; 1 -1; 1 1; 0 1") == found.A
    assert found.B == wb.winograd.matrices(2, 3, scales="1, 1/2, 1/2, 1").B


@pytest.mark.parametrize(
    "points", [[0, 1 / 3, -0.75], ["0", " 1/3", "−3/4"], "0, 1/3, -3/4", np.array([0, 1 / 3, -0.75])]
)
def test_points_may_be_written_in_any_usual_way(points):
    assert wb.winograd.matrices(2, 3, points).points == (0, Fraction(1, 3), Fraction(-3, 4))


def test_matrices_display_as_mathematics():
    found = wb.winograd.matrices(2, 3)
    assert r"\tfrac{1}{2} & -\tfrac{1}{2} & \tfrac{1}{2}" in found.G._repr_latex_()
    assert all(name in found._repr_latex_() for name in ("B^T =", "G =", "A^T ="))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dilation": (1, 2)}, "dilation must be 1"),
        ({"points": [0, 1, -1, 0.5, "1/2"]}, "1/2 is repeated"),
        ({"points": [0, 1, -1]}, "needs 5 points"),
        ({"points": [0, 1, -1, 2, float("inf")]}, "Infinity is always added"),
        ({"tile": 9}, "from 1 to 8"),
        ({"kernel": 8}, "from 1 to 7"),
        ({"layout": "NHCW"}, "'NHWC' or 'NCHW'"),
        ({"dtype": "float16", "points": [0, 1, -1, 300, -300]}, "too large for float16"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.ops.conv2d_winograd(1, 8, 8, 4, 4, **options)


def test_the_stages_have_their_usual_names_and_shapes():
    sch = wb.Schedule(wb.ops.conv2d_winograd(2, 9, 14, 3, 5, layout="NCHW"))
    stages = {block.name: [loop.extent for loop in sch.get_loops(block)] for block in sch.blocks()}
    assert list(stages.items()) == [
        ("data_pad", [2, 3, 14, 18]),
        ("input_tile", [3, 24, 6, 6]),
        ("B", [6, 6]),
        ("data_pack", [6, 6, 3, 24, 6, 6]),
        ("G", [6, 3]),
        ("kernel_pack", [6, 6, 3, 5, 3, 3]),
        ("bgemm", [6, 6, 5, 24, 3]),
        ("A", [6, 4]),
        ("inverse", [5, 24, 4, 4, 6, 6]),
        ("conv2d_winograd", [2, 5, 9, 14]),
    ]


def random_layer(rng, largest_tile):
    kernel = rng.choice([3, 3, 3, 4, 5, 7] if largest_tile > 5 else [3, 3, 4])
    options = {"kernel": kernel, "tile": rng.randint(2, largest_tile), "layout": rng.choice(["NHWC", "NCHW"])}
    options["padding"] = tuple(rng.randint(0, 3) for _ in range(4))
    shape = rng.randint(1, 3), rng.randint(kernel, 15), rng.randint(kernel, 15), rng.randint(1, 9), rng.randint(1, 9)
    return shape, options


@pytest.mark.parametrize("seed", range(60))
def test_any_layer_means_direct_convolution(seed, cases):
    shape, options = random_layer(cases.one(seed), largest_tile=8)
    program = wb.ops.conv2d_winograd(*shape, dtype="float64", **options)
    arrays = random_arrays(program)
    assert relative_error(wb.evaluate(program, *arrays), direct(*arrays, options["padding"], options["layout"])) < 1e-9


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("seed", range(8))
def test_autoscheduled_layers_agree_with_direct_convolution(seed, target, cases):
    shape, options = random_layer(cases.one(f"{target}{seed}"), largest_tile=5)
    program = wb.ops.conv2d_winograd(*shape, constant_weights=seed % 2, **options)
    arrays = random_arrays(program)
    got = wb.build(wb.autoschedule(program, target), target)(*arrays)
    assert relative_error(got, direct(*arrays, options["padding"], options["layout"])) < 3e-5


@pytest.mark.parametrize("target", ["cuda -arch=sm_70", "cpu"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_the_metaschedule_rules_agree_with_direct_convolution(layout, target):
    program = wb.ops.conv2d_winograd(2, 7, 10, 4, 8, tile=2, padding=(1, 0, 2, 1), layout=layout)
    arrays = random_arrays(program)
    (sch,) = wb.rules.candidates(wb.design_space(program, target), target, 1)
    assert relative_error(wb.build(sch, target)(*arrays), direct(*arrays, (1, 0, 2, 1), layout)) < 1e-5


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_pretransformed_weights_come_from_the_stand_alone_transform(layout):
    data, raw = random_arrays(wb.ops.conv2d(1, 9, 7, 5, 6, layout=layout))
    transform = wb.ops.winograd_weight_transform(5, 6, layout=layout, points=PAIRED)
    packed = wb.build(wb.autoschedule(transform))(raw.transpose(3, 2, 0, 1) if layout == "NHWC" else raw)
    program = wb.ops.conv2d_winograd(1, 9, 7, 5, 6, layout=layout, points=PAIRED, pretransformed=True)
    assert relative_error(wb.build(wb.autoschedule(program))(data, packed), direct(data, raw, (1,) * 4, layout)) < 1e-5


def test_constant_weights_are_transformed_once_into_the_matmuls_layout():
    program = wb.ops.conv2d_winograd(1, 14, 14, 64, 64, constant_weights=True)
    kernel = wb.build(wb.autoschedule(program, H100), H100)
    launches = [(launch.name, launch.setup) for launch in kernel.module.launches]
    assert launches == [("data_pack", False), ("kernel_pack", True), ("bgemm", False), ("inverse", False)]
    accesses = [access for launch in kernel.report().launches for access in launch.accesses]
    assert all(access.sectors == access.ideal_sectors for access in accesses)
    assert {access.bank_ways for access in accesses if access.scope == "shared" and not access.writes} == {1}
    data, weight = random_arrays(program)
    assert relative_error(kernel.bind(weight=weight)(data), direct(data, weight, (1,) * 4, "NHWC")) < 1e-5


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_bias_and_relu_are_fused_into_the_inverse(layout):
    plain = wb.ops.conv2d_winograd(1, 10, 7, 8, 8, layout=layout)
    data, weight = (wb.placeholder(buffer.shape, name=buffer.name) for buffer in plain.inputs)
    bias, conv = wb.placeholder((8,), name="bias"), wb.include(plain, data, weight)
    biased = wb.compute(conv.shape, lambda *at: conv[at] + bias[at[layout.index("C")]], name="biased")
    program = wb.program([data, weight, bias], [wb.compute(conv.shape, lambda *at: wb.maximum(biased[at], 0), "relu")])
    kernel = wb.build(scheduled(program, "cuda", fused=False))
    assert [launch.name for launch in kernel.module.launches] == ["data_pack", "kernel_pack", "bgemm", "inverse"]
    x, w, b = random_arrays(program)
    want = np.maximum(direct(x, w, (1,) * 4, layout) + (b if layout == "NHWC" else b[:, None, None]), 0)
    assert relative_error(kernel(x, w, b), want) < 1e-5


@pytest.mark.parametrize(
    ("layout", "points", "most"), [("NHWC", None, 260), ("NCHW", None, 260), ("NHWC", PAIRED, 220)]
)
def test_the_input_transform_is_cheap_and_nothing_spills(layout, points, most):
    require_nvrtc()
    program = wb.ops.conv2d_winograd(1, 56, 56, 64, 64, layout=layout, points=points)
    kernel = wb.build(wb.autoschedule(program, H100), H100)
    assert 100 < float_instructions(kernel)["data_pack"] <= most
    cubin = compile_cuda(kernel.module)
    assert ".local" not in cubin.ptx
    assert {resources.stack_bytes for resources in cubin.resources.values()} == {0}


def test_heuristic_and_metaschedule_rules_are_both_suggested():
    suggestions = wb.suggest(wb.Schedule(wb.ops.conv2d_winograd(1, 8, 8, 8, 8, tile=2)), H100)
    titles = [suggestion.title for suggestion in suggestions]
    transforms = {f"Transform the tiles of {name} in registers" for name in ("data_pack", "kernel_pack", "inverse")}
    assert set(titles[:4]) == transforms | {
        "Fuse data_pack, bgemm and inverse into one launch"
    }  # in the order of their gains
    for name in ("data_pack", "inverse"):
        assert any(title.startswith(f"Schedule {name} by") and "Winograd" in title for title in titles)


def test_a_tiny_point_is_not_taken_for_zero():
    with pytest.raises(wb.WorkbenchError, match="1e-09 is too small"):
        wb.winograd.matrices(2, 3, [1, -1, 1e-9])


def test_pretransformed_weights_are_repacked_once():
    program = wb.ops.conv2d_winograd(1, 14, 14, 32, 64, tile=2, pretransformed=True)
    launches = wb.build(scheduled(program, "cuda", fused=False), "cuda").module.launches
    assert [launch.name for launch in launches if not launch.setup] == ["data_pack", "bgemm", "inverse"]
    assert sum(launch.setup for launch in launches) == 1
