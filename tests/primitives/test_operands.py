"""`extract_operands` and `split_axis`."""

import pytest

import workbench as wb
from support import quantised, workloads
from support.checks import assert_keeps_meaning, refusal


def product_with(weight, word="uint8"):
    a, q = wb.placeholder((2, 4), "float16", name="A"), wb.placeholder((4, 3), word, name="q")
    k = wb.reduce_axis(4, "k")
    c = wb.compute((2, 3), lambda i, j: wb.sum(a[i, k].astype("float32") * weight(q[k, j]), k), name="C")
    return wb.Schedule(wb.program([a, q], [c]))


def test_an_operand_is_stored_as_its_words_lie():
    sch = wb.Schedule(quantised.matmul(2, 3, 8, group=4, transposed=True, inline=True))
    sch.extract_operands("C")
    operand = sch.step.block_named("q_operand").block.buffer
    assert (operand.shape, operand.dtype) == ((3, 8), "float16")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(
    ("weight", "word", "stored"),
    [
        (lambda q: q.astype("float32"), "int8", "float16"),
        (lambda q: (q & 15).astype("float32") - 8, "int32", "float16"),
        (lambda q: (q >> 21).astype("float32"), "uint32", "float16"),
        (lambda q: (q >> 20).astype("float32"), "uint32", "float32"),
        (lambda q: q.astype("float32") - 0.5, "uint8", "float32"),
        (lambda q: q.astype("float32") + 1900, "uint8", "float32"),
    ],
)
def test_only_whole_numbers_that_fit_are_narrowed(weight, word, stored):
    sch = product_with(weight, word)
    sch.extract_operands("C")
    assert sch.step.block_named("q_operand").block.buffer.dtype == stored
    assert_keeps_meaning(sch)


def test_a_padding_is_stored_as_an_image_and_not_for_each_tap():
    sch = wb.Schedule(wb.ops.conv2d(1, 4, 5, 2, 2))
    sch.compute_inline("data_pad")
    sch.extract_operands("conv2d")
    assert sch.step.block_named("data_operand").block.buffer.shape == (1, 6, 7, 2)
    assert_keeps_meaning(sch)


def test_a_matmul_has_no_operands_to_extract():
    assert "no operands to extract" in str(refusal(wb.Schedule(wb.ops.matmul(2, 2, 2)), "extract_operands", "C"))


@pytest.mark.parametrize(("heads", "groups"), [(6, 2), (7, 3)])
def test_groups_get_an_axis(heads, groups):
    sch = wb.Schedule(workloads.grouped_heads(heads, 3, keys=2, depth=2))
    sch.split_axis("S", 0, 3)
    assert [loop.extent for loop in sch.get_loops("S")] == [groups, 3, 2, 2, 2]
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(
    ("axis", "factor", "reason"), [(2, 2, "no axis 2"), (1, 8, "fewer than"), (1, 3, "not divide")]
)
def test_split_axis_refuses(axis, factor, reason):
    assert reason in str(refusal(wb.Schedule(wb.ops.softmax(2, 8)), "split_axis", "softmax", axis, factor))
