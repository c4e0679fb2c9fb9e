"""Quantised weights are unpacked in the fetch, and never stored."""

import re

import numpy as np
import pytest

import workbench as wb
from support import quantised
from support.checks import as_tuple, inputs_for, require_nvrtc
from workbench.lower.verifier import verify_lowering


def assert_right_and_packed(program, target):
    """The words take all their values, and the other inputs small whole ones, so that every sum is exact."""
    sch = wb.autoschedule(program, target)
    kernel = wb.build(sch, target)
    verify_lowering(kernel.program, kernel.target)
    rng = np.random.default_rng(0)
    arrays = inputs_for(program)
    for position, buffer in enumerate(program.inputs):
        if buffer.name == "q":
            limits = np.iinfo(buffer.dtype)
            arrays[position] = rng.integers(limits.min, limits.max, buffer.shape, buffer.dtype, endpoint=True)
    np.testing.assert_array_equal(as_tuple(kernel(*arrays)), as_tuple(wb.evaluate(program, *arrays)))
    for site in sch.program.sites:
        if any(buffer.name == "q" for buffer in site.block.inputs):
            assert sch.program.allocation_path(site.block.buffer) or site.block.reducer
    return sch, kernel


def assert_one_launch_on_tensor_cores(program, target="cuda"):
    sch, kernel = assert_right_and_packed(program, target)
    assert len(sch.program.body) == 1
    assert "mma.sync" in kernel.source


VARIANTS = {
    "one row": ((1, 32, 512), {}),
    "words along K, as rows": ((16, 48, 288), {"word": "uint32", "transposed": True, "inline": True}),
    "signed words along N": ((5, 64, 128), {"word": "int32", "along": "n", "constant": True}),
    "bytes along N, as rows": ((33, 32, 96), {"along": "n", "transposed": True}),
    "ragged": ((70, 37, 101), {"group": 20, "constant": True}),
    "8 bits": ((7, 32, 160), {"word": "int8", "bits": 8, "group": 160, "transposed": True, "constant": True}),
    "2 bits in bfloat16": ((3, 16, 64), {"word": "uint32", "bits": 2, "dtype": "bfloat16"}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_one_launch_on_tensor_cores(name):
    sizes, options = VARIANTS[name]
    assert_one_launch_on_tensor_cores(quantised.matmul(*sizes, **options))


def test_a_card_without_asynchronous_copies():
    assert_one_launch_on_tensor_cores(quantised.matmul(4, 32, 256), "cuda -arch=sm_75")


@pytest.mark.parametrize(
    ("rows", "options", "target"),
    [
        (1, {"constant": True}, "cpu"),
        (20, {"constant": True, "transposed": True}, "cpu"),
        (20, {"constant": True, "transposed": True, "inline": True}, "cuda"),
    ],
)
def test_float32_is_unpacked_into_tiles(rows, options, target):
    assert_right_and_packed(quantised.matmul(rows, 40, 72, dtype="float32", **options), target)


def test_a_vector_times_bytes_with_a_scale_afterwards():
    x, q = wb.placeholder((64,), "float16", name="x"), wb.placeholder((40, 64), "int8", name="q")
    s, k = wb.placeholder((40,), name="s"), wb.reduce_axis(64, "k")
    total = wb.compute((40,), lambda j: wb.sum(q[j, k].astype("float32") * x[k].astype("float32"), k), name="total")
    assert_one_launch_on_tensor_cores(wb.program([x, q, s], [wb.compute((40,), lambda j: total[j] * s[j], name="y")]))


def test_weights_on_the_left_from_a_lookup_table():
    q, x = wb.placeholder((48, 32), "uint8", name="q"), wb.placeholder((64, 4), "float16", name="x")
    table, k = wb.placeholder((16,), "float16", name="table"), wb.reduce_axis(64, "k")
    w = wb.compute((48, 64), lambda j, c: table[q[j, c // 2] >> 4 * (c % 2) & 15], name="W")
    y = wb.compute((48, 4), lambda j, i: wb.sum(w[j, k].astype("float32") * x[k, i].astype("float32"), k), name="y")
    assert_one_launch_on_tensor_cores(wb.program([q, x, table], [y]))


def test_nibbles_times_bytes():
    a, q = wb.placeholder((2, 5, 128), "int8", name="A"), wb.placeholder((32, 64), "uint8", name="q")
    k = wb.reduce_axis(128, "k")

    def element(b, i, j):
        return wb.sum(a[b, i, k].astype("int32") * ((q[j, k // 2] >> 4 * (k % 2) & 15).astype("int32") - 8), k)

    assert_one_launch_on_tensor_cores(wb.program([a, q], [wb.compute((2, 5, 32), element, name="C")]))


@pytest.mark.parametrize("options", [{}, {"word": "uint32", "transposed": True}])
def test_decoding_reads_each_word_once_and_widely(options):
    program = quantised.matmul(8, 4096, 4096, group=128, **options)
    report = wb.build(wb.autoschedule(program, "cuda"), "cuda").report()
    (row,) = [line.split() for line in str(report).splitlines() if " reads q  " in line]
    assert row[3:6] == ["global", "16", f"{program.inputs[1].size:,}"]


@pytest.mark.parametrize(("word", "half"), [("int8", "float16"), ("uint8", "bfloat16")])
def test_every_byte_is_converted_exactly_with_no_conversion_instruction(word, half):
    q = wb.placeholder((256,), word, name="q")
    program = wb.program([q], [wb.compute((256,), lambda i: q[i].astype(half), name="W")])
    kernel = wb.build(wb.autoschedule(program, "cuda"), "cuda")
    values = np.arange(256).astype(word)
    assert kernel(values).astype(int).tolist() == values.tolist()
    require_nvrtc()
    assert not re.search(r"cvt[.a-z]*\.b?f(16|32)\.[su]\d", str(kernel.ptx()))


def test_a_slice_of_words_with_packed_zero_points_and_groups_from_data():
    a, q = wb.placeholder((3, 128), "float16", name="A"), wb.placeholder((16, 256), "int32", name="q")
    zeros, s = wb.placeholder((4, 4), "int32", name="zeros"), wb.placeholder((4, 32), "float16", name="s")
    groups, k = wb.placeholder((128,), "int32", name="groups"), wb.reduce_axis(128, "k")

    def weight(r, j):
        group = groups[r] & 3
        code, zero = q[r // 8, j + 64] >> 4 * (r % 8) & 15, zeros[group, j // 8] >> 4 * (j % 8) & 15
        return (code - zero).astype("float16") * s[group, j]

    w = wb.compute((128, 32), weight, name="W")
    c = wb.compute((3, 32), lambda i, j: wb.sum(a[i, k].astype("float32") * w[k, j].astype("float32"), k), name="C")
    assert_one_launch_on_tensor_cores(wb.program([a, q, zeros, s, groups], [c]))
