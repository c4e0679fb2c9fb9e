"""Moves beside a tail guard or a mask. Each is legal, so must be accepted and right."""

from itertools import product

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS, assert_keeps_meaning, assert_kernel_is_right, block_names, refusal
from support.random_schedules import bind_the_rest


def tiled_chain(last=lambda b, k: b[k] * 3, size=16):
    """a, b and c, each in tiles of 8 under the loop i0."""
    x = wb.placeholder((size,), name="x")
    a = wb.compute((size,), lambda i: x[i] * 2, name="a")
    b = wb.compute((size,), lambda j: a[j] + 1, name="b")
    sch = wb.Schedule(wb.program([x], [wb.compute((size,), lambda k: last(b, k), name="c")]))
    sch.split("i", [None, 8])
    sch.reverse_compute_at("b", "i0")
    sch.reverse_compute_at("c", "i0")
    return sch


@pytest.mark.parametrize(("size", "level", "bind_first"), list(product([16, 21], [0, 1, 2], [True, False])))
def test_a_producer_stops_at_its_consumers_tail(size, level, bind_first):
    sch = tiled_chain(size=size)
    if bind_first:
        sch.bind("i0", "blockIdx.x")
    outer, inner = sch.split(sch.get_loops("c")[-1], [None, 3])
    sch.compute_at("b", [outer, *sch.split(inner, [None, 2])][level])
    sch.bind("i0", "blockIdx.x")
    assert_keeps_meaning(sch)
    if level == 0:
        assert_kernel_is_right(sch, "cuda")


def test_the_tail_reaches_a_producer_through_a_private_copy():
    sch = tiled_chain()
    sch.parallel("i0")
    outer, _ = sch.split(sch.get_loops("c")[-1], [None, 3])
    copy = sch.cache_read("c", "b", "local")
    sch.compute_at("b", "i0")
    sch.compute_at(copy, outer)
    sch.compute_at("b", outer)
    assert_keeps_meaning(sch)


def test_a_box_that_reads_only_arguments_gets_no_more_guards():
    sch = wb.Schedule(wb.ops.matmul(16, 4, 4))
    _, inner = sch.split("i", [None, 8])
    outer, _ = sch.split(inner, [None, 3])
    sch.compute_at(sch.cache_read("C", "A", "local"), outer)
    assert len(sch.step.block_named("A_local").block.guards) == 1  # the array's own end


def test_a_true_race_is_still_refused():
    sch = tiled_chain(lambda b, k: b[k] + b[wb.maximum(k - 1, 0)])
    sch.compute_at("b", sch.split(sch.get_loops("c")[-1], [None, 3])[0])
    assert_keeps_meaning(sch)
    assert refusal(sch, "parallel", "i0").conflict.element.buffer == "a"


@pytest.mark.parametrize("threads", [9, 12, 20])
def test_a_separable_sum_follows_tiles_that_its_threads_overshoot(threads):
    """As in the output transform of a Winograd convolution that is fused with its matmul."""
    x, t = wb.placeholder((10, 4, 3, 3), name="x"), wb.placeholder((3, 2), name="t")
    made = wb.compute(x.shape, lambda p, c, a, b: x[p, c, a, b] * 2, name="made")
    a, b = wb.reduce_axis(3, name="ra"), wb.reduce_axis(3, name="rb")
    out = wb.compute((10, 4, 2, 2), lambda q, d, v, w: wb.sum(made[q, d, a, b] * t[a, v] * t[b, w], [a, b]), name="out")
    sch = wb.Schedule(wb.program([x, t], [out]))
    tiles, _ = sch.split("p", [None, 4])
    sch.bind(tiles, "blockIdx.x")
    sch.reverse_compute_at("out", tiles)
    _, lane = sch.split(sch.fuse(*sch.get_loops("out")[1:3]), [None, threads])
    sch.bind(lane, "threadIdx.x")
    sch.compute_at(sch.factorize("out"), lane)
    assert_keeps_meaning(sch)


def uneven_increment():
    def increment(A: wb.float32[12]):
        for i in range(12):
            A[i] = A[i] + 1

    sch = wb.Schedule(wb.loops(increment))
    tile, within = sch.split("i", [2, 6])
    return sch, [tile, *sch.split(within, [2, 4])]


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)])
@pytest.mark.parametrize("outer_first", [True, False])
def test_an_update_with_a_tail_runs_in_parallel_under_two_write_caches(first, second, outer_first):
    sch, loops = uneven_increment()
    outer = sch.cache_write("A", 0, "global")
    if outer_first:
        sch.reverse_compute_at(outer, loops[first])
    sch.reverse_compute_at(sch.cache_write("A", 0, "local"), loops[second])
    sch.reverse_compute_at(outer, loops[first])
    sch.reverse_compute_at("A", loops[second])
    sch.parallel(loops[0])
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("target", TARGETS)
def test_the_first_of_two_write_caches_moves_out_of_the_loop_that_they_share(target):
    sch, (tile, part, _) = uneven_increment()
    for scope in "global", "local":
        sch.reverse_compute_at(sch.cache_write("A", 0, scope), part)
    sch.reverse_compute_at("A_global", tile)
    sch.bind(tile, "blockIdx.x")
    assert part not in sch.get_loops("A_global")
    assert_keeps_meaning(sch)
    assert_kernel_is_right(sch, target)


def masked(consumer, shape=(7,)):
    x, k = wb.placeholder((7, 7), name="x"), wb.reduce_axis(7, name="k")
    scores = wb.compute((7, 7), lambda i, j: x[i, j] * 2, name="S")
    rows = (lambda r: consumer(scores, r, k)) if len(shape) == 1 else (lambda r, c: consumer(scores, r, c))
    return wb.Schedule(wb.program([x], [wb.compute(shape, rows, name="m")]))


def causal_maximum(s, r, k):
    return wb.max(wb.if_then_else(k <= r, s[r, k], -100.0), k)


MASKED = {
    "causal maximum": (causal_maximum, (7,)),
    "sum over a band": (lambda s, r, k: wb.sum(wb.if_then_else(wb.all(k <= r, k > r - 3), s[r, k], 1.0), k), (7,)),
    "causal mask": (lambda s, r, c: wb.if_then_else(c <= r, s[r, c], -100.0), (7, 7)),
    "padded rows": (lambda s, r, c: wb.if_then_else(wb.all(c >= 1, c < 8), s[r, c - 1], 5.0), (7, 9)),
}


@pytest.mark.parametrize("case", MASKED)
@pytest.mark.parametrize("tiles", [[], [3], [5, 2]])
def test_a_masked_consumer_follows_the_rows_of_its_producer(case, tiles):
    sch = masked(*MASKED[case])
    at = inner = "i"
    for factor in tiles:
        at, inner = sch.split(inner, [None, factor])
    sch.reverse_compute_at("m", at)
    sch.parallel(sch.get_loops("m")[0])
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("target", TARGETS)
def test_a_causal_maximum_takes_each_score_as_it_is_made(target):
    sch = masked(causal_maximum)
    sch.reverse_compute_at("m", "j")
    sch.set_scope("S", 0, "local")
    bind_the_rest(sch)
    assert_kernel_is_right(sch, target)


def test_a_mask_is_folded_into_its_producer():
    sch = masked(*MASKED["causal mask"])
    sch.reverse_compute_inline("m")
    assert block_names(sch.blocks()) == ["S"]
    assert_keeps_meaning(sch)


def test_a_triangle_follows_a_triangle():
    def lower(x: wb.float32[6, 6], S: wb.float32[6, 6], T: wb.float32[6, 6]):
        for i in range(6):
            for j in range(i + 1):
                S[i, j] = x[i, j] * 2
        for r in range(6):
            for c in range(r + 1):
                T[r, c] = S[r, c] + 1

    sch = wb.Schedule(wb.loops(lower))
    sch.reverse_compute_at("T", "i")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize(
    ("consumer", "shape", "loop"),
    [
        (lambda s, r, c: wb.if_then_else(r >= 1, s[r - 1, c], 5.0), (8, 7), "i"),  # no iteration has the first row
        (*MASKED["padded rows"], "j"),
        (lambda s, r, k: wb.max(wb.if_then_else(k >= r, s[r, k] + s[6 - r, k], -100.0), k), (7,), "j"),  # reads ahead
    ],
)
def test_a_masked_consumer_never_misses_a_point_or_reads_early(consumer, shape, loop):
    sch = masked(consumer, shape)
    refusal(sch, "reverse_compute_at", "m", loop)
    refusal(sch, "reverse_compute_inline", "m")


def test_a_masked_consumer_does_not_follow_a_producer_that_skips_what_is_masked():
    sch = masked(lambda s, r, c: wb.if_then_else(r < 4, s[r, c], 5.0), (7, 7))
    sch.compute_at("S", sch.add_unit_loop("r"))
    assert np.prod([loop.extent for loop in sch.get_loops("S")]) == 4 * 7
    refusal(sch, "reverse_compute_at", "m", sch.get_loops("S")[1])
