"""The search for points and scales."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

import workbench as wb
from support.convolutions import convolve
from workbench.winograd.proposals import POOLS, Amplification, Growth, best_sets

IMAGE, WEIGHTS = np.ones((1, 8, 8, 4)), np.ones((3, 3, 4, 2))


@pytest.fixture(scope="module")
def found():
    return wb.winograd.search_points(4, 3)


def kernel_error(data, weights, **options):
    program = wb.ops.conv2d_winograd(*data.shape, weights.shape[3], **options)
    exact = convolve(data, weights)
    return np.linalg.norm(wb.build(program, "cpu")(data, weights) - exact) / np.linalg.norm(exact)


def test_the_best_points_alone_gain_in_a_real_kernel_on_fresh_data(found):
    rng = np.random.default_rng(7)
    arrays = [rng.standard_normal(shape, "float32") for shape in ((2, 24, 24, 32), (3, 3, 32, 32))]
    assert found[0].error < 0.7 * found.default.error
    assert kernel_error(*arrays, points=found[0].points) < 0.72 * kernel_error(*arrays)


def test_scales_keep_small_weights_out_of_float16s_subnormals():
    rng = np.random.default_rng(0)
    data = rng.random((1, 16, 16, 8)).astype("float16")
    weights = rng.normal(0, 3e-6, (3, 3, 8, 16)).astype("float16")
    best = wb.winograd.search_points(3, 3, "float16", activations=data, weights=weights)[0]

    options = {"tile": 3, "dtype": "float16", "points": best.points}
    assert best.scaled.error < 0.2 * best.error
    assert kernel_error(data, weights, scales=best.scales, **options) < 0.2 * kernel_error(data, weights, **options)


def test_the_result_is_a_sorted_sequence_with_a_front_and_the_default(found):
    assert [each.error for each in found] == sorted(each.error for each in found)
    assert len({frozenset(each.points) for each in found}) == len(found) > len(found[:3]) == 3
    assert found.default.points == wb.winograd.matrices(4, 3).points
    for one in found:
        beaten = any(other.cost <= one.cost and other.error < one.error for other in found)
        assert (one in found.front) != beaten
        assert one.cost == wb.winograd.assess(4, 3, one.points).cost
        assert one.scaled.cost == wb.winograd.assess(4, 3, one.points, one.scales).cost


def test_the_table_and_the_figure_show_the_front_and_the_default(found):
    for text in (repr(found), found._repr_html_()):
        assert "0, ±2/3, ±3/2" in text and text.count("Pareto") == len(found.front)
    assert found.plot()._repr_png_()[0].startswith(b"\x89PNG")
    lines = {line.get_label(): line.get_xydata().tolist() for line in found.plot().axes[0].lines}
    assert lines["Pareto front"] == [[each.cost, each.error] for each in found.front]
    assert lines["default: 0, ±1, 1/2, -2"] == [[found.default.cost, found.default.error]]


def test_a_seed_decides_the_result():
    first, again, other = (wb.winograd.search_points(2, 2, channels=8, seed=seed) for seed in (0, 0, 1))
    assert list(first) == list(again) != list(other)


@pytest.mark.parametrize(
    "options", [{"tile": (3, 2), "kernel": (2, 3)}, {"tile": 2, "kernel": (1, 5)}, {"tile": 2, "stride": 2}], ids=str
)
def test_the_convolution_takes_the_points_and_scales_of_any_variant(options):
    for candidate in wb.winograd.search_points(**options, dtype="float16", channels=8)[:3]:
        given = {"points": candidate.points, "scales": candidate.scales, "dtype": "float16", **options}
        wb.ops.conv2d_winograd(1, 8, 8, 2, 2, **given)
        assert wb.winograd.assess(**given, channels=8).error == pytest.approx(candidate.scaled.error, rel=0.1)


def test_integer_points_come_by_their_bits():
    search = wb.winograd.search_points(4, 3, "int8", channels=32)
    widest = [max(each.bits.values()) for each in search]
    assert widest == sorted(widest) and widest[0] <= 32 < widest[-1]
    assert [each.error for each in search] == [0 if bits <= 32 else np.inf for bits in widest]
    assert search[0].bits == wb.winograd.bits(32, points=search[0].points).stages
    assert "bits" in search.plot().axes[0].get_ylabel()


def test_the_formulas_agree_with_the_matrices():
    points = [Fraction(text) for text in ("0", "2/3", "-1", "3", "-1/4")]
    row = np.array([points], dtype=float)
    exact = wb.winograd.matrices(4, 3, points)
    squares = [np.square(np.array(matrix)).sum(1) for matrix in (exact.A, exact.B.T, exact.G)]
    assert Amplification(np.eye(6), np.eye(3))(row) == pytest.approx(np.prod(squares, 0).sum())
    assert Growth(3)(row) ** 2 == pytest.approx(9 * wb.winograd.bits(1, points=points).divisor, rel=0.01)


def test_the_beam_finds_what_trying_every_set_finds():
    score = Amplification(np.eye(5), np.eye(3))
    values = [0, *POOLS[1], *(-size for size in POOLS[1])]
    least = score(np.array(list(combinations(values, 4)), dtype=float)).min()
    assert score(np.array(best_sets(4, 0, POOLS[1], score), dtype=float))[0] == pytest.approx(least)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tile": 9}, "tile must be one whole number"),
        ({"dtype": "int32"}, "floating-point type, int8 or uint8"),
        ({"seed": -1}, "seed must be"),
        ({"channels": 0}, "from 1 to"),
        ({"channels": 2.5}, "whole number"),
        ({"layout": "HWC"}, "layout"),
        ({"weights": WEIGHTS.T}, r"2×4 filters.*\[y, x, ci, co\]"),
        ({"weights": WEIGHTS * np.nan}, "weights hold NaN"),
        ({"weights": WEIGHTS * 0}, "all zero"),
        ({"weights": WEIGHTS * 1j}, "real numbers"),
        ({"weights": [[1], [1, 2]]}, "cannot be read"),
        ({"activations": IMAGE[0]}, r"\[n, h, w, ci\]"),
        ({"activations": IMAGE[:0]}, "none empty"),
        ({"activations": IMAGE * 1e6, "dtype": "float16"}, "range of float16"),
        ({"activations": IMAGE[..., :3], "weights": WEIGHTS}, "3 in the activations and 4 in the weights"),
        ({"activations": IMAGE * [1, 0, 0, 0], "weights": WEIGHTS * [[0], [1], [1], [1]]}, "zero in all"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.winograd.search_points(**arguments)
