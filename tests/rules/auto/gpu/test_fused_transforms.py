"""A tile transform, its batched matmul and the inverse as one launch."""

import numpy as np
import pytest

import workbench as wb
from benchmarks.sass import marks
from support.convolutions import convolve, weight_gradient
from support.ptx import require_nvrtc, run_ptx
from workbench.ir.dtypes import numpy_dtype
from workbench.lower.verifier import verify_lowering
from workbench.rules.auto.choices import Choices
from workbench.rules.auto.gpu.fused_transforms import fuse_transforms_where_it_pays, offer_to_fuse_transforms
from workbench.rules.auto.heuristic import Context
from workbench.search.autoschedule import finish_by_rules
from workbench.winograd.scheduling import scheduled

H100 = wb.Target("cuda", card="H100")
TITLE = "Fuse data_pack, bgemm and inverse into one launch"
LARGE, ODD = (32, 56, 56, 64, 64), (2, 13, 11, 19, 37)


def layer(shape, **options):
    return wb.ops.conv2d_winograd(*shape, constant_weights=True, **options)


def fused(program, target=H100):
    return wb.build(scheduled(program, target, fused=True), target)


def calls(kernel):
    return [launch for launch in kernel.report().launches if not launch.setup]


def random_arrays(program):
    rng = np.random.default_rng(0)
    return [(4 * rng.standard_normal(each.shape)).astype(numpy_dtype(each.dtype)) for each in program.inputs]


def assert_close(got, want, tolerance=2e-5):
    assert np.abs(got - want).max() <= tolerance * np.abs(want).max()


def assert_is_a_good_launch(kernel):
    (launch,) = calls(kernel)
    in_global = {access.buffer for access in launch.accesses if access.scope == "global"}
    assert in_global - {"kernel_pack", "kernel_pack_pad"} == {"data", "conv2d_winograd"}
    assert {access.bank_ways for access in launch.accesses if access.scope == "shared"} == {1}
    assert launch.spill_bytes == 0
    assert launch.occupancy.warps_per_sm >= 8


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("tile", [2, 4])
def test_a_large_layer_is_one_coalesced_launch_whose_loop_mostly_multiplies(tile, layout):
    require_nvrtc()
    kernel = wb.build(wb.autoschedule(layer(LARGE, tile=tile, layout=layout), H100), H100)

    assert_is_a_good_launch(kernel)
    assert not any(access.uncoalesced for access in calls(kernel)[0].accesses)
    loop = marks(kernel)["bgemm"]
    assert loop.ffma_share > 0.65 and loop.async_copies and not loop.divisions


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("tile", [2, 4])
def test_ragged_tiles_and_channels_are_right_and_as_clean(tile, layout):
    require_nvrtc()
    program = layer(ODD, tile=tile, layout=layout)
    kernel = fused(program)

    assert_is_a_good_launch(kernel)
    verify_lowering(kernel.program, H100)
    data, weight = random_arrays(program)
    assert_close(kernel(data, weight), convolve(data, weight, layout=layout))


@pytest.mark.parametrize(
    ("layout", "dtype", "tolerance"),
    [("NHWC", "float32", 2e-5), ("NHWC", "float16", 3e-3), ("NCHW", "bfloat16", 3e-2)],
)
def test_the_ptx_is_right(layout, dtype, tolerance):
    require_nvrtc()
    program = layer((1, 7, 9, 36, 20), tile=2, layout=layout, dtype=dtype)
    kernel = fused(program)

    data, weight = random_arrays(program)
    assert_close(run_ptx(kernel.module, data, weight)[0], convolve(data, weight, layout=layout), tolerance)
    assert (marks(kernel)["bgemm"].count("HMMA") > 0) == (dtype != "float32")


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": (5, 3), "tile": (2, 4)},
        {"kernel": (7, 1), "tile": 2, "layout": "NCHW"},
        {"stride": 2, "tile": 2},
        {"groups": 2, "tile": 2},
        {"dtype": "int8", "tile": 2},
        {"tile": 6},
        {"tile": 1, "layout": "NCHW"},
    ],
    ids=str,
)
def test_other_algorithms_fuse_too(options):
    program = layer((1, 13, 12, 24, 40), **options)
    kernel = fused(program)

    assert len(calls(kernel)) == 1
    data, weight = random_arrays(program)
    assert_close(kernel(data, weight), convolve(data, weight, **options), 0 if "dtype" in options else 1e-4)


def test_the_weight_gradient_fuses_the_transform_of_one_of_its_operands():
    program = wb.ops.conv2d_winograd_weight_gradient(2, 6, 7, 12, 20, tile=2)
    kernel = wb.build(finish_by_rules(wb.Schedule(program), H100, Choices({"bgemm.one_launch": 1})), H100)

    assert len(calls(kernel)) == 2
    data, gradient = random_arrays(program)
    assert_close(kernel(data, gradient), weight_gradient(data, gradient))


def test_three_k_tiles_and_a_tail_of_tiles_that_is_no_whole_vector_are_clean():
    require_nvrtc()
    assert_is_a_good_launch(fused(layer((3, 17, 19, 24, 40), layout="NCHW")))


@pytest.mark.parametrize(("shape", "layout"), [((2, 9, 9, 5, 3), "NHWC"), ((1, 7, 7, 3, 2), "NCHW")])
def test_a_matmul_too_small_for_tiles_of_its_own_fuses_too(shape, layout):
    program = layer(shape, layout=layout)
    data, weight = random_arrays(program)
    for target in H100, "cpu":
        assert_close(fused(program, target)(data, weight), convolve(data, weight, layout=layout))


def test_a_row_of_tiles_that_shares_a_factor_with_the_threads_keeps_its_inverse_in_registers():
    assert len(calls(fused(layer((32, 41, 15, 40, 72), tile=2, dtype="float16")))) == 1


def test_odd_16_bit_channels_do_not_spill():
    require_nvrtc()
    assert_is_a_good_launch(fused(layer((7, 55, 57, 65, 63), dtype="float16")))
    program = layer((1, 9, 9, 33, 16), dtype="float16")
    data, weight = random_arrays(program)
    assert_close(fused(program)(data, weight), convolve(data, weight), 1e-2)


def test_staged_rows_that_end_within_a_word_have_no_bank_conflict():
    require_nvrtc()
    program = layer(ODD, dtype="int8", layout="NCHW")
    kernel = fused(program)

    assert_is_a_good_launch(kernel)
    data, weight = random_arrays(program)
    np.testing.assert_array_equal(kernel(data, weight), convolve(data, weight, layout="NCHW"))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_bias_a_residual_and_a_relu_join_the_launch(layout):
    plain = layer((1, 10, 7, 8, 8), tile=2, layout=layout)
    data, weight = (wb.placeholder(each.shape, name=each.name, constant=each.constant) for each in plain.inputs)
    bias, conv = wb.placeholder((8,), name="bias"), wb.include(plain, data, weight)
    biased = wb.compute(conv.shape, lambda *at: conv[at] + bias[at[layout.index("C")]], name="biased")
    relu = wb.compute(conv.shape, lambda *at: wb.maximum(biased[at] + data[at], 0), name="relu")
    program = wb.program([data, weight, bias], [relu])
    kernel = fused(program)

    (launch,) = calls(kernel)
    assert {access.buffer for access in launch.accesses if access.scope == "global" and access.writes} == {"relu"}
    x, w, b = random_arrays(program)
    want = convolve(x, w, layout=layout) + (b if layout == "NHWC" else b[:, None, None]) + x
    assert_close(kernel(x, w, b), np.maximum(want, 0))


def test_it_is_found_by_structure_as_in_a_filter_between_two_hadamard_transforms():
    signs = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]])
    X, F = wb.placeholder((40, 4, 16), name="X"), wb.placeholder((4, 16, 32), name="F")
    H = wb.constant(signs, "float32", name="H")
    r, c, s = wb.reduce_axis(4, name="r"), wb.reduce_axis(16, name="c"), wb.reduce_axis(4, name="s")
    spectrum = wb.compute((4, 40, 16), lambda f, b, i: wb.sum(X[b, r, i] * H[r, f], r), name="spectrum")
    mixed = wb.compute((4, 40, 32), lambda f, b, o: wb.sum(spectrum[f, b, c] * F[f, c, o], c), name="mixed")
    Y = wb.compute((40, 4, 32), lambda b, t, o: wb.sum(mixed[s, b, o] * H[s, t], s), name="Y")
    sch = wb.Schedule(wb.program([X, F], [Y]))

    (offer,) = (each for each in wb.suggest(sch, H100) if each.title == "Fuse spectrum, mixed and Y into one launch")
    offer.apply(sch)
    kernel = wb.build(wb.autoschedule(sch, H100), H100)

    assert len(calls(kernel)) == 1
    x, f = random_arrays(sch.original)
    assert_close(kernel(x, f), np.einsum("brc,rf,fco,ft->bto", x, signs, f, signs))


@pytest.mark.parametrize(("shape", "launches"), [(LARGE, 1), ((1, 14, 14, 256, 256), 3)])
def test_both_are_suggested_and_autoschedule_takes_the_one_estimated_faster(shape, launches):
    program = layer(shape)
    titles = [each.title for each in wb.suggest(wb.Schedule(program), H100)]
    assert {TITLE, "Transform the tiles of data_pack in registers"} <= set(titles)

    taken = wb.build(wb.autoschedule(program, H100), H100)
    other = wb.build(scheduled(program, H100, fused=launches == 3), H100)
    assert len(calls(taken)) == launches
    assert taken.estimate(quick=True).us < other.estimate(quick=True).us


@pytest.mark.parametrize(("card", "layout"), [("T4", "NHWC"), ("RTX 3090", "NCHW")])
def test_a_smaller_card_gets_smaller_tiles(card, layout):
    require_nvrtc()
    assert_is_a_good_launch(fused(layer(LARGE, layout=layout), wb.Target("cuda", card=card)))


def test_what_does_not_fit_is_not_offered():
    program = layer(LARGE, tile=6)
    rules = fuse_transforms_where_it_pays, offer_to_fuse_transforms
    for card, offers in ("H100", 1), ("T4", 0):
        context = Context(wb.Target("cuda", card=card))
        assert sum(len(list(rule(program, context))) for rule in rules) == offers


def test_a_search_can_steer_its_tiles():
    program = layer((1, 16, 16, 16, 64), tile=2)
    wanted = {"one_launch": 1, "fused_rows": 32, "fused_columns": 64, "fused_own_columns": 8, "fused_staged_input": 0}
    choices = Choices({f"bgemm.{name}": value for name, value in wanted.items()})
    kernel = wb.build(finish_by_rules(wb.Schedule(program), H100, choices), H100)

    assert {name: choices.asked[f"bgemm.{name}"].value for name in wanted} == wanted
    assert calls(kernel)[0].grid == (2, 1, 1)
    data, weight = random_arrays(program)
    assert_close(kernel(data, weight), convolve(data, weight))
