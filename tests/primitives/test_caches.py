"""cache_read and cache_write."""

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, block_names, refusal, two_stages


def read_twice():
    a = wb.placeholder((6,), name="A")
    p = wb.compute((6,), lambda p: a[p] + 1, name="P")
    q = wb.compute((6,), lambda q: p[q] * a[5 - q], name="Q")
    return wb.Schedule(wb.program([a], [wb.compute((6,), lambda r: p[r] - q[r], name="R")]))


def test_caches_have_tvms_names_and_places():
    sch = wb.Schedule(wb.ops.matmul(2, 3, 4))
    sch.cache_read(block="C", read_buffer_index=1, storage_scope="shared")
    sch.cache_read("C", 1, "local")
    sch.cache_write(block="C", write_buffer_index=0, storage_scope="local")
    assert block_names(sch.blocks()) == ["B_shared", "B_shared_local", "C", "C_local"]
    assert_keeps_meaning(sch)


def test_a_buffer_can_be_given_by_name():
    sch = wb.Schedule(wb.ops.matmul(2, 3, 4))
    assert sch.cache_read("C", "B", "global").name == "B_global"
    assert sch.cache_write("C", "C", "global").name == "C_global"
    sch.set_scope("B_global", "B_global", "local")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("index", [2, -1, "D"])
def test_a_wrong_input_is_answered_with_the_right_ones(index):
    assert "0 is A, 1 is B" in str(refusal(wb.Schedule(wb.ops.matmul(2, 3, 4)), "cache_read", "C", index, "local"))


@pytest.mark.parametrize(("chosen", "readers"), [(None, ["P", "Q"]), (["Q"], ["Q"])])
def test_a_read_cache_serves_all_readers_or_the_chosen_ones(chosen, readers):
    sch = read_twice()
    assert block_names(sch.get_consumers(sch.cache_read("Q", 1, "local", consumer_blocks=chosen))) == readers
    assert_keeps_meaning(sch)


def test_chosen_consumers_read_a_write_cache_directly():
    sch = read_twice()
    sch.cache_write("P", 0, "local", consumer_blocks=["Q"])
    assert block_names(sch.get_consumers("P")) == ["P_local", "Q"]
    assert_keeps_meaning(sch)


def test_caches_can_be_added_after_placement():
    sch = two_stages(lambda p, q: p[q] + p[q + 1], size=11, produced=12)
    tiles, _ = sch.split("q", [None, 4])
    sch.compute_at("P", tiles)
    sch.cache_read("Q", 0, "local")
    sch.cache_write("P", 0, "shared")
    assert block_names(sch.get_child_blocks(tiles)) == ["P", "P_shared", "P_local", "Q"]
    assert_keeps_meaning(sch)
