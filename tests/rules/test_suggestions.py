"""Suggestions explain themselves, are ordinary primitives, and lead from any start to a valid kernel."""

import re
import time
from math import prod
from random import Random

import numpy as np
import pytest

import workbench as wb
from support.fuzz import random_case

H100 = wb.Target("cuda", arch="sm_90")


def accept_all(sch, target=H100, most=40):
    accepted = []
    while suggestions := wb.suggest(sch, target):
        accepted.append(suggestions[0])
        suggestions[0].apply(sch)
        assert len(accepted) <= most
    return accepted


def assert_multiplies(sch, target=H100):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, buffer.shape).astype("float32") for buffer in sch.original.inputs)
    np.testing.assert_array_equal(wb.build(sch, target)(a, b), a @ b)


@pytest.mark.parametrize("target", [H100, "cpu"])
def test_the_top_suggestions_lead_to_what_autoschedule_gives(target):
    program = wb.ops.matmul(1024, 1024, 1024)
    sch = wb.Schedule(program)
    assert 1 <= len(accept_all(sch, target)) <= 12
    assert str(sch) == str(wb.autoschedule(program, target))


def test_every_step_on_the_way_is_a_right_kernel():
    sch = wb.Schedule(wb.ops.matmul(70, 66, 100))
    while suggestions := wb.suggest(sch, H100):
        suggestions[0].apply(sch)
        assert_multiplies(sch)


def test_reasons_carry_the_numbers():
    reasons = [suggestion.reason for suggestion in accept_all(wb.Schedule(wb.ops.matmul(1024, 512, 256)))]
    assert any("Each element of B is read 1,024 times from global memory" in reason for reason in reasons)
    assert any("read and written in global memory 256 times" in reason for reason in reasons)


def test_few_outputs_and_a_long_reduction_axis_are_offered_split_k():
    first = wb.suggest(wb.Schedule(wb.ops.matmul(16, 32, 4096)), H100)[0]
    assert first.title.startswith("Split-K") and "reduction axis of K = 4,096" in first.reason


def test_asking_changes_nothing_and_accepting_can_be_undone():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    before = str(sch)
    first = wb.suggest(sch, H100)[0]
    assert (str(sch), len(sch.trace)) == (before, 0)
    first.apply(sch)
    while len(sch.trace):
        sch.undo()
    assert str(sch) == before


def test_its_factors_can_be_edited():
    sch = wb.Schedule(wb.ops.matmul(1024, 1024, 64))
    suggestion = wb.suggest(sch, H100)[0]
    suggestion.apply(unedited := sch.copy())
    text = suggestion.trace.as_python()
    factor = int(re.search(r"factors=\[None, (\d+)", text)[1])
    exec(text.replace(f"factors=[None, {factor}", f"factors=[None, {factor // 2}", 1), {"sch": sch})
    before, after = (prod(wb.build(each, H100).module.launches[0].grid) for each in (unedited, sch))
    assert after == 2 * before


def test_a_stale_suggestion_is_refused_whole():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    first = wb.suggest(sch, H100)[0]
    sch.split("k", [None, 4])
    before = str(sch)
    with pytest.raises(wb.ScheduleError):
        first.apply(sch)
    assert str(sch) == before


def split_only(sch):
    (i0, i1), (j0, j1) = sch.split("i", [None, 16]), sch.split("j", [None, 16])
    sch.reorder(i0, j0, i1, j1)


def bound_in_two_dimensions(sch):
    split_only(sch)
    for loop, tag in {"i0": "blockIdx.y", "j0": "blockIdx.x", "i1": "threadIdx.y", "j1": "threadIdx.x"}.items():
        sch.bind(loop, tag)


def fetched_by_one_thread(sch):
    bound_in_two_dimensions(sch)
    k0, _ = sch.split("k", [None, 16])
    sch.compute_at(sch.cache_read("C", 0, "shared"), k0)


def unplaced_caches(sch):
    bound_in_two_dimensions(sch)
    sch.split("k", [None, 16])
    sch.cache_read("C", 1, "shared")
    sch.cache_write("C", 0, "local")


@pytest.mark.parametrize("start", [split_only, bound_in_two_dimensions, fetched_by_one_thread, unplaced_caches])
def test_a_half_done_matmul_is_finished(start):
    sch = wb.Schedule(wb.ops.matmul(96, 80, 128))
    start(sch)
    assert len(accept_all(sch)) <= 12
    assert_multiplies(sch)
    kernel = wb.build(sch, H100)
    assert len(kernel.module.launches) == 1
    assert all(mark in kernel.source for mark in ("A_shared", "B_shared", "C_local", "copy_async<16>"))


def a_thread_for_each_element(sch):
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")


def all_caches_placed(sch):
    fetched_by_one_thread(sch)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), "j1")


def decomposed(sch):
    sch.decompose_reduction("C", "k")


def marked_parallel(sch):
    sch.parallel("i")


@pytest.mark.parametrize("start", [a_thread_for_each_element, all_caches_placed, decomposed, marked_parallel])
def test_a_start_that_cannot_become_fast_is_offered_new_tiles(start):
    sch = wb.Schedule(wb.ops.matmul(1024, 1024, 32))
    start(sch)
    accept_all(on_cpu := sch.copy(), "cpu")
    assert "vectorized" in [loop.kind for loop in on_cpu.get_loops(on_cpu.blocks()[-2])]
    assert_multiplies(on_cpu, "cpu")

    first, *rest = accept_all(sch)
    assert "replaces its present loops" in first.reason and len(rest) < 12
    (launch,) = wb.build(sch, H100).module.launches
    (fresh,) = wb.build(wb.autoschedule(sch.original, H100), H100).module.launches
    assert (launch.grid, launch.block) == (fresh.grid, fresh.block)
    assert_multiplies(sch, "cpu")


def test_a_good_tile_made_by_hand_is_kept():
    sch = wb.Schedule(wb.ops.matmul(1024, 1024, 64))
    (i0, i1, i2), (j0, j1, j2) = sch.split("i", [None, 16, 4]), sch.split("j", [None, 16, 4])
    sch.reorder(i0, j0, i1, j1, "k", i2, j2)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    assert wb.build(wb.autoschedule(sch, H100), H100).module.launches[0].block == (256, 1, 1)


def test_a_matmul_keeps_the_loops_that_its_own_rule_gave_it():
    wb.rules.register("cuda", "suggested_product")(lambda sch, block: a_thread_for_each_element(sch))
    sch = wb.Schedule(wb.ops.matmul(1024, 512, 32))
    sch.annotate("C", "schedule_rule", "suggested_product")
    assert wb.build(wb.autoschedule(sch, H100), H100).module.launches[0].block == (512, 1, 1)


def test_a_sum_that_another_launch_starts_is_finished():
    sch = wb.Schedule(wb.ops.matmul(9, 8, 6))
    sch.decompose_reduction("C", "i")
    sch.bind("j", "threadIdx.x")
    assert_multiplies(wb.autoschedule(sch, H100))


def test_a_loop_marked_for_cores_goes_to_thread_blocks():
    x = wb.placeholder((64, 48), name="X")
    sch = wb.Schedule(wb.program([x], [wb.compute((64, 48), lambda i, j: x[i, j] + 1, "Y")]))
    sch.parallel("i")
    (launch,) = wb.build(wb.autoschedule(sch, H100), H100).module.launches
    assert launch.grid == (64, 1, 1) and 32 <= prod(launch.block) <= 64  # a warp or more, and no warp idle


def test_a_long_program_is_advised_on_at_once():
    x = last = wb.placeholder((64, 64), name="X")
    for _ in range(500):
        last = wb.compute((64, 64), lambda i, j: last[i, j] * 2 + 1)  # noqa: B023
    sch, start = wb.Schedule(wb.program([x], [last])), time.process_time()
    assert len(wb.suggest(sch, H100)) == 5
    assert time.process_time() - start < 3


def test_thread_blocks_alone_are_given_threads():
    sch = wb.Schedule(wb.ops.matmul(96, 80, 32))
    sch.bind("i", "blockIdx.x")
    accept_all(sch)
    assert_multiplies(sch)
    assert wb.build(sch, H100).module.launches[0].block[0] >= 32


def test_scattered_accesses_are_answered_by_swapping_thread_axes():
    x = wb.placeholder((128, 128), name="X")
    sch = wb.Schedule(wb.program([x], [wb.compute((128, 128), lambda i, j: x[i, j] * 2, "Y")]))
    sch.bind("i", "threadIdx.x")
    sch.bind("j", "blockIdx.x")
    (swap,) = accept_all(sch)
    assert "touches 32 sectors where 4 would do" in swap.reason
    assert [loop.kind for loop in sch.get_loops("Y")] == ["blockIdx.x", "threadIdx.x"]


def test_bank_conflicts_are_answered_by_padding():
    x = wb.placeholder((64, 64), name="X")
    sch = wb.Schedule(wb.program([x], [wb.compute((64, 64), lambda i, j: x[j, i], "Y")]))
    (i0, i1), (j0, j1) = sch.split("i", [None, 32]), sch.split("j", [None, 32])
    sch.reorder(i0, j0, i1, j1)
    for loop, tag in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (j1, "threadIdx.x")):
        sch.bind(loop, tag)
    sch.compute_at(sch.cache_read("Y", 0, "shared"), j0)
    sch.bind(sch.get_loops("X_shared")[-1], "threadIdx.x")
    (pad,) = (suggestion for suggestion in accept_all(sch) if "Pad" in suggestion.title)
    assert "32-way bank conflict" in pad.reason
    (launch,) = wb.build(sch, H100).report().launches
    assert {access.bank_ways for access in launch.accesses if access.scope == "shared"} == {1}


def test_a_registered_rule_comes_first():
    @wb.rules.register("cuda", "suggested_rows")
    def rows(sch, block):
        outer, inner = sch.get_loops(block)
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")

    x = wb.placeholder((8, 48), name="X")
    y = wb.compute((8, 48), lambda i, j: x[i, j] + 1, "Y", annotations={"schedule_rule": "suggested_rows"})
    sch = wb.Schedule(wb.program([x], [y]))
    assert [suggestion.title for suggestion in accept_all(sch)] == ["Schedule Y by the rule suggested_rows"]
    assert wb.build(sch, H100).module.launches[0].block == (48, 1, 1)


def test_a_registered_rule_of_one_step_is_followed():
    wb.rules.register("cpu", "suggested_inline")(lambda sch, block: sch.compute_inline(block))
    x = wb.placeholder((8,), name="X")
    y = wb.compute((8,), lambda i: wb.exp(x[i]), "Y", annotations={"schedule_rule": "suggested_inline"})
    program = wb.program([x], [wb.compute((8, 8), lambda a, b: y[a] * y[b], "Z")])
    assert [block.name for block in wb.autoschedule(program, "cpu").blocks()] == ["Z"]


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("seed", range(12))
def test_suggestions_for_random_schedules_end_and_keep_the_values(seed, target, cases):
    sch, arrays, expected = random_case(cases.one(Random(seed).getrandbits(32)), target)
    accept_all(sch, target)
    outputs = wb.build(sch, "cpu")(*arrays)
    for got, want in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
        np.testing.assert_array_equal(got, want)
