"""Scopes, alignments and layouts."""

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, assert_kernel_is_right, refusal, two_stages


def test_the_caller_decides_how_arguments_are_stored():
    sch = two_stages(lambda p, q: p[q])
    assert "Use cache_write" in str(refusal(sch, "set_scope", block="Q", buffer_index=0, storage_scope="local"))
    assert "Use cache_read" in str(refusal(sch, "transform_layout", "P", "A", lambda i: (i // 2, i % 2)))


@pytest.mark.parametrize(
    "maps",
    [
        [lambda k, j: (j // 4, k, j % 4)],
        [lambda k, j: (j, k), lambda j, k: 40 - j * 5 - k],
        [lambda k, j: (k, (j + k) % 6)],
    ],
    ids=["packed with a gap", "one on top of another", "skewed"],
)
def test_a_layout_changes_no_value(maps):
    sch = wb.Schedule(wb.ops.matmul(3, 6, 5))
    packed = sch.cache_read("C", 1, "global")
    for index_map in maps:
        sch.transform_layout(block=packed, buffer=("write", 0), index_map=index_map)
    sch.storage_align(block=packed, buffer_index=0, axis=0, factor=8, offset=3)
    assert_keeps_meaning(sch)
    assert_kernel_is_right(sch, "cpu")


@pytest.mark.parametrize(
    ("index_map", "reason"),
    [
        (lambda i: i // 2, "P[0] and P[1] in the same place"),
        (lambda i: i * i, "by a constant"),
        (lambda i, j: (j, i), "P has 1 dimensions"),
        ((1, 0), "a function of the indices"),
    ],
)
def test_a_layout_must_be_a_one_to_one_index(index_map, reason):
    assert reason in str(refusal(two_stages(lambda p, q: p[q]), "transform_layout", "P", ("write", 0), index_map))
