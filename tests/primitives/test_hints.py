"""A hint works when it is followed."""

from collections import Counter

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, chain, refusal, row_reduction, two_stages
from support.hints import follow_random_refusals, followed


def follow(sch, step, *arguments):
    """The hint of a refused step, once each of its sentences has led to a right schedule."""
    hint = refusal(sch, step, *arguments).hint
    results = followed(sch, hint, lambda again: getattr(again, step)(*arguments))
    assert results, hint
    for result in results:
        assert_keeps_meaning(result)
    return hint


def slanted(reach):
    def stencil(A: wb.float32[5, 24]):
        for i in range(1, 5):
            for j in range(8):
                A[i, j] += A[i - 1, j + 1] + A[i - 1, j + reach]

    return wb.Schedule(wb.loops(stencil))


@pytest.mark.parametrize(("reach", "skew"), [(1, "skew(i, j)"), (2, "skew(i, j, factor=2)"), (7, "factor=7)")])
def test_a_skew_comes_with_its_factor(reach, skew):
    assert skew in follow(slanted(reach), "reorder", "j", "i")


def test_a_skew_covers_distances_that_vary():
    def mirrored(A: wb.float32[4, 40]):
        for i in range(1, 4):
            for j in range(40):
                A[i, j] += A[i - 1, 39 - j]

    follow(wb.Schedule(wb.loops(mirrored)), "reorder", "j", "i")


def test_every_skew_that_an_order_needs_is_named():
    def sweeps(A: wb.float32[6, 6]):
        for _t in range(2):
            for i in range(1, 5):
                for j in range(1, 5):
                    A[i, j] += A[i - 1, j + 1] - A[i + 1, j - 1]

    assert follow(wb.Schedule(wb.loops(sweeps)), "reorder", "j", "i", "_t").count("skew(") > 1


@pytest.mark.parametrize("loop", ["i", "j"])
def test_a_loop_that_carries_a_dependence_is_freed_by_wavefronts(loop):
    def seidel(A: wb.float32[6, 6]):
        for i in range(1, 5):
            for j in range(1, 5):
                A[i, j] += A[i - 1, j + 1] + A[i, j - 1]

    assert "factor=2" in follow(wb.Schedule(wb.loops(seidel)), "parallel", loop)


def test_rfactor_is_not_offered_for_an_argmax():
    def argmax(A: wb.float32[4, 8], best: wb.float32[4], where: wb.int32[4]):
        for i in range(4):
            for j in range(8):
                where[i] = j if A[i, j] > best[i] else where[i]
                best[i] = max(best[i], A[i, j])

    assert "rfactor" not in follow(wb.Schedule(wb.loops(argmax)), "parallel", "j")


def test_rfactor_is_offered_only_while_it_is_accepted():
    sch = row_reduction(4, 6)
    assert "parallel(k_rf)" in follow(sch, "parallel", "k")
    sch.decompose_reduction("S", "k")
    assert "rfactor" not in follow(sch, "parallel", "k")


def test_split_k_is_offered_for_a_loop_whatever_it_is_called():
    a = wb.placeholder((4, 6, 5), name="A")
    outer, inner = wb.reduce_axis(6, name="k"), wb.reduce_axis(5, name="k_rf")
    total = wb.compute((4,), lambda i: wb.sum(a[i, outer, inner], [outer, inner]), name="S")
    hint = follow(wb.Schedule(wb.program([a], [total])), "parallel", "k")
    assert "(split-K), and parallel(k_rf_1)" in hint


def scaled_by_tables(count):
    """Q is P times `count` tables, whose blocks stand between the two."""
    x = wb.placeholder((4,), name="x")
    first = wb.compute((4,), lambda p: x[p] * 2, name="P")
    tables = [wb.constant([1, 2, 3, n], "float32", name=f"T{n}") for n in range(count)]
    last = wb.compute((4,), lambda q: first[q] * sum(table[q] for table in tables), name="Q")
    return wb.Schedule(wb.program([x], [last]))


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("step", [("reverse_compute_at", "Q", "p"), ("merge", "p", "q")])
def test_a_table_that_is_in_the_way_is_to_be_inlined(step, count):
    hint = follow(scaled_by_tables(count), *step)
    assert all(f"compute_inline(T{n})" in hint for n in range(count))


def test_winograds_output_transform_follows_the_matmul_once_its_table_is_inlined():
    sch = wb.Schedule(wb.ops.conv2d_winograd(1, 4, 4, 1, 2, tile=2))
    eps, nu, p, co, _ = sch.get_loops("bgemm")
    sch.reorder(p, co, eps, nu)
    assert "compute_inline(A)" in follow(sch, "reverse_compute_at", "inverse", p)


def test_an_imperfect_nest_is_cut_before_it_is_reordered():
    def rows(A: wb.float32[4, 5], S: wb.float32[4]):
        for i in range(4):
            S[i] = 0
            for j in range(5):
                S[i] += A[i, j]
            S[i] *= 2

    assert follow(wb.Schedule(wb.loops(rows)), "reorder", "j", "i").count("fission(") == 2


@pytest.mark.parametrize(
    ("make", "step", "named"),
    [
        (lambda: two_stages(lambda p, q: p[q]), ("compute_at", "Q", "p"), "reverse_compute_at(Q, p)"),
        (lambda: two_stages(lambda p, q: p[q]), ("reverse_compute_at", "P", "q"), "Try compute_at(P, q)"),
        (lambda: two_stages(lambda p, q: p[q]), ("compute_inline", "Q"), "reverse_compute_inline(Q)"),
        (lambda: row_reduction(4, 6, epilogue=True), ("compute_inline", "S"), "compute_at(S, r)"),
        (lambda: row_reduction(4, 6, epilogue=True), ("reverse_compute_inline", "R"), "cache_write(S, 0, 'local')"),
        (lambda: row_reduction(4, 6), ("set_scope", "S", 0, "local"), "cache_write(S"),
        (lambda: row_reduction(4, 6), ("merge", "k", "i"), "fuse(i, k)"),
        (lambda: wb.Schedule(wb.ops.matmul(2, 3, 4)), ("fuse", "i", "k"), "reorder(i, k, j)"),
        (lambda: wb.Schedule(chain(3)), ("merge", "i", "i_2"), "compute_inline("),
    ],
)
def test_other_hints_name_calls_that_work(make, step, named):
    assert named in follow(make(), *step)


def test_no_remedy_is_named_where_none_works():
    assert not refusal(row_reduction(4, 6), "compute_inline", "S").hint


def test_the_hints_of_random_refusals_work(cases):
    tally = Counter()
    for seed, rng in cases.each(range(6)):
        tally += follow_random_refusals(seed, rng)
    assert tally.total() > 10
