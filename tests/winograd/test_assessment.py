"""The quick figures for an algorithm agree with compiled kernels."""

import re

import numpy as np
import pytest

import workbench as wb
from support.convolutions import convolve
from workbench.winograd.scheduling import scheduled
from workbench.winograd.transforms import rounded

SCALED = {"points": "0, 2/3, -2/3, 3/2, -3/2", "scales": ([1, 3, 3, 9, 9, 1], [1, 27, 27, 1, 1, 1])}
ALGORITHMS = [
    {"tile": 4, "kernel": 3, "dtype": "float32"},
    {"tile": 4, "kernel": 3, "dtype": "float16", **SCALED},
    {"tile": (3, 2), "kernel": (3, 2), "dtype": "bfloat16"},
    {"tile": 2, "kernel": (5, 3), "stride": (2, 1), "dtype": "float32"},
]


@pytest.mark.parametrize("options", ALGORITHMS, ids=lambda options: f"{options['tile']}-{options['dtype']}")
def test_the_error_is_that_of_a_compiled_kernel(options):
    program = wb.ops.conv2d_winograd(1, 26, 26, 32, 16, padding=0, **options)
    rng = np.random.default_rng(1)
    arrays = [rounded(rng.uniform(-1, 1, buffer.shape), buffer.dtype) for buffer in program.inputs]
    exact = convolve(*arrays, padding=(0, 0, 0, 0), stride=options.get("stride", 1))
    got = wb.build(wb.autoschedule(program, "cpu"), "cpu")(*(array.astype(options["dtype"]) for array in arrays))

    error = np.linalg.norm(got - exact) / np.linalg.norm(exact)
    assert wb.winograd.assess(**options, channels=32).error == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("options", [{"tile": 4, **SCALED}, {"tile": (4, 2), "kernel": (3, 5)}], ids=["scaled", "4×2"])
def test_the_operations_are_those_in_the_source(options):
    program = wb.ops.conv2d_winograd(1, 8, 8, 8, 8, **options)
    schedule = scheduled(program, "cuda", fused=False)
    launches = wb.build(schedule, "cuda").source.split("__global__")

    for stage, operations in wb.winograd.assess(**options).operations.items():
        (source,) = (launch for launch in launches if f" {stage}(" in launch)
        without_indices = re.sub(r"\[[^]]*\]", "", source)
        sums = "\n".join(re.findall(rf"^ *(?:{stage}|common)\w* = .*", without_indices, re.MULTILINE))
        assert (operations.additions, operations.multiplications) == (len(re.findall(" [+-] ", sums)), sums.count("*"))


def test_a_multiply_add_is_one_instruction():
    found = wb.winograd.assess(4, 3, [0, 1, -1, 2, -2])
    inverse = found.operations["inverse"]
    assert (inverse.additions, inverse.multiplications, inverse.instructions) == (100, 30, 100)
    assert found.cost == found.operations["data_pack"].instructions + 100


def test_rounding_to_float16_agrees_with_numpy():
    values = np.random.default_rng(0).integers(2**32, size=200_000, dtype="uint32").view("float32")
    edges = np.array([65504, 65519.99, 65520, -65520, 2**-25, 1.5 * 2**-24, 1 + 2**-11, np.inf], "float32")
    values = np.concatenate([values[~np.isnan(values)], edges])
    with np.errstate(over="ignore"):
        assert np.array_equal(rounded(values, "float16"), values.astype("float16"))


def test_overflow_is_an_infinite_error():
    large = np.full((1, 6, 6, 4), 6e4)
    assert wb.winograd.assess(dtype="float16", activations=large).error == np.inf
    assert wb.winograd.assess(6, dtype="int8").error == np.inf


def test_integers_are_exact_and_have_bits():
    found = wb.winograd.assess(2, dtype="int8", channels=32)
    assert (found.error, found.bits) == (0, wb.winograd.bits(32, tile=2).stages)


def test_both_layouts_draw_the_same_tiles():
    rng = np.random.default_rng(0)
    image, weights = rng.random((2, 9, 4, 5)), rng.standard_normal((3, 2, 5, 7))
    last = wb.winograd.assess(4, (3, 2), activations=image, weights=weights)
    moved = {"activations": image.transpose(0, 3, 1, 2), "weights": weights.transpose(3, 2, 0, 1)}
    assert wb.winograd.assess(4, (3, 2), layout="NCHW", **moved) == last
    assert 1e-8 < last.error < 1e-5
