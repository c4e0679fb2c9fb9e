"""Classic loop nests give what Python gives, and so do their transformations, on both targets."""

import numpy as np
import pytest

import workbench as wb
from support.checks import (
    TARGETS,
    as_tuple,
    assert_keeps_meaning,
    block_names,
    loops_around,
    refusal,
    row_reduction,
    witness,
)
from support.random_loops import run_in_python
from support.random_schedules import bind_the_rest

N = 12


def jacobi(A: wb.float32[N, N], B: wb.float32[N, N]):
    for _t in range(3):
        for i in range(1, N - 1):
            for j in range(1, N - 1):
                B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
        for p in range(1, N - 1):
            for q in range(1, N - 1):
                A[p, q] = B[p, q]


def gauss_seidel(A: wb.float32[N, N]):
    for i in range(1, N - 1):
        for j in range(1, N - 1):
            A[i, j] = 0.2 * (A[i - 1, j + 1] + A[i - 1, j] + A[i, j - 1] + A[i, j + 1] + A[i + 1, j])


def red_black(A: wb.float32[N, N]):
    for colour in range(2):
        for i in range(1, N - 1):
            for j in range(1 + (i + colour) % 2, N - 1, 2):
                A[i, j] += A[i - 1, j] - A[i + 1, j] + A[i, j - 1] - A[i, j + 1]


def triangular_solve(L: wb.float32[N, N], x: wb.float32[N]):
    for i in range(N):
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] /= L[i, i]


def prefix_sum(A: wb.float32[N], S: wb.float32[N], D: wb.float32[N]):
    S[0] = A[0]
    for i in range(1, N):
        S[i] = S[i - 1] + A[i]
        D[i] = S[i] * 2


def matmul_relu(A: wb.float32[N, N], B: wb.float32[N, N], C: wb.float32[N, N], D: wb.float32[N, N]):
    for i in range(N):
        for j in range(N):
            for k in range(N):
                C[i, j] += A[i, k] * B[k, j]
    for p in range(N):
        for q in range(N):
            half = C[p, q] / 2
            D[p, q] = max(half, 3)


CASES = {
    "jacobi": (jacobi, ""),
    "jacobi, a launch for each sweep": (jacobi, """
sch.bind("i", "blockIdx.x"); sch.bind("j", "threadIdx.x"); sch.bind("p", "blockIdx.x"); sch.bind("q", "threadIdx.x")
sch.compute_at(sch.cache_read("B", "A", "shared"), "i")"""),
    "jacobi, peeled and interchanged": (jacobi, """
sch.peel("i", 1); sch.reverse("j"); sch.reorder("q", "p"); sch.vectorize("p")"""),
    "jacobi in one sweep": (jacobi, 'sch.merge("i", "p", delay=1); sch.merge("j", "q"); sch.vectorize("j")'),
    "jacobi in tiles of time and space": (jacobi, """
sch.merge("i", "p", delay=1); sch.skew("_t", "i", 2); i0, i1 = sch.split("i", [None, 4]); sch.reorder(i0, "_t")"""),
    "gauss-seidel": (gauss_seidel, ""),
    "gauss-seidel in wavefronts": (gauss_seidel, """
sch.skew("i", "j", 2); sch.reorder("j", "i"); sch.bind("i", "blockIdx.x")"""),
    "gauss-seidel in cached tiles": (gauss_seidel, """
sch.skew("i", "j"); i0, i1 = sch.split("i", [None, 4]); j0, j1 = sch.split("j", [None, 4]); sch.reorder(j0, i1)
sch.reverse_compute_at(sch.cache_write("A", 0, "local"), j0)"""),
    "gauss-seidel from a copy of each neighbourhood": (gauss_seidel, 'sch.cache_read("A", "A", "local")'),
    "red-black from a shared copy": (red_black, """
sch.bind("i", "threadIdx.x"); sch.cache_read("A", "A", "shared")"""),
    "triangular solve": (triangular_solve, ""),
    "triangular solve with partial sums": (triangular_solve, """
j0, j1 = sch.split("j", [None, 4]); sch.rfactor(j1, 0); sch.vectorize("j1_rf"); sch.peel("i", -2)"""),
    "prefix sum": (prefix_sum, ""),
    "prefix sum, cut in two": (prefix_sum, """
rest = sch.fission("i", 1); sch.reverse(rest); sch.bind(rest, "threadIdx.x")"""),
    "prefix sum, cut and merged": (prefix_sum, 'rest = sch.fission("i", 1); sch.peel("i", 3); sch.merge("i", rest)'),
    "matmul in registers": (matmul_relu, """
j0, j1 = sch.split("j", [None, 4]); sch.reorder("k", j1); sch.bind("i", "blockIdx.x"); sch.bind(j0, "threadIdx.x")
sch.compute_at(sch.cache_read("C", "A", "shared"), j0); sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j0)
sch.compute_inline("half"); sch.reverse_compute_at("D", j0)"""),
    "matmul summed across threads": (matmul_relu, """
k0, k1 = sch.split("k", [None, 4]); sch.rfactor(k0, -1)
sch.bind("i_rf", "blockIdx.x"); sch.bind(k1, "threadIdx.x")"""),
}  # fmt: skip


def inputs(program):
    return [np.random.default_rng(n).uniform(1, 2, b.shape).astype(b.dtype) for n, b in enumerate(program.inputs)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_kernels_give_what_python_gives(case, target, tmp_path):
    function, steps = CASES[case]
    program = wb.loops(function)
    sch = wb.Schedule(program)
    exec(steps, {"sch": sch})
    if target == "cuda":
        bind_the_rest(sch)
    sch.save(tmp_path / "schedule.json")
    assert str(wb.load(tmp_path / "schedule.json")) == str(sch)
    arrays = inputs(program)
    expected = run_in_python(function, program, arrays)
    for outputs in (wb.build(sch, target)(*arrays), wb.evaluate(program, *arrays), wb.evaluate(sch.program, *arrays)):
        for got, want in zip(as_tuple(outputs), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_kernel_that_updates_in_place_is_checked_measured_and_bound():
    program = wb.loops(triangular_solve)
    kernel = wb.build(program, "cpu")
    assert kernel.check().ok and kernel.measure().median_us > 0
    matrix, x = inputs(program)
    bound = kernel.bind(x=x)
    for _ in range(2):
        np.testing.assert_array_equal(bound(matrix), kernel(matrix, x))


def test_triangles_and_skews_become_loop_bounds():
    assert "for (int j = 0; j < i; ++j)" in wb.build(wb.loops(triangular_solve), "cpu").source
    sch = wb.Schedule(wb.loops(gauss_seidel))
    sch.skew("i", "j")
    assert "for j in range(i + 1, i + 11):" in str(sch) and "if" not in str(sch)
    sch.reorder("j", "i")
    assert "for i in range(max(1, j - 10), min(11, j)):" in str(sch)
    assert "if (" not in wb.build(sch, "cpu").source


def test_autoschedule_keeps_a_time_step_on_the_host():
    @wb.loops
    def wide(A: wb.float32[200, 200], B: wb.float32[200, 200]):
        for _t in range(3):
            for i in range(1, 199):
                for j in range(1, 199):
                    B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
            for p in range(1, 199):
                for q in range(1, 199):
                    A[p, q] = B[p, q]

    sch = wb.autoschedule(wide, "cuda")
    assert [loop.kind for loop in sch.get_loops("B")] == ["serial", "blockIdx.x", "threadIdx.x"]
    assert wb.build(sch, "cuda").check().ok


def test_autoschedule_runs_a_tiny_stencil_in_one_launch():
    kernel = wb.build(wb.autoschedule(wb.loops(jacobi), "cuda"), "cuda")
    assert list(kernel.module.steps) == list(kernel.module.launches)
    assert len(kernel.module.launches) == 1
    assert kernel.check().ok


def test_handles_outlive_skew_reverse_and_peel():
    sch = wb.Schedule(wb.loops(jacobi))
    _, i, j = before = sch.get_loops("B")
    sch.skew(i, j)
    sch.reverse(i)
    sch.peel(j, 2)
    assert sch.get_loops("B") == before and (i.extent, j.extent) == (10, 17)
    assert block_names(sch.blocks()) == ["B_peeled", "B", "A"]
    assert sch.trace.as_python().endswith("sch.skew(i, j)\nsch.reverse(i)\nj_peeled = sch.peel(j, n=2)")
    for _ in range(3):
        sch.undo()
    assert j.extent == 10


def test_peeling_a_boundary_case_leaves_no_test_behind():
    @wb.loops
    def running(A: wb.float32[8], S: wb.float32[8]):
        for i in range(8):
            if i == 0:
                S[i] = A[i]
            else:
                S[i] = S[i - 1] + A[i]

    sch = wb.Schedule(running)
    sch.peel("i", 1)
    assert [loops_around(sch, block) for block in ("S", "S_1")] == [[("i_peeled", 1)], [("i", 7)]]
    assert "if" not in str(sch)
    assert_keeps_meaning(sch)


def test_a_write_cache_with_a_load_has_no_tvm_form():
    sch = wb.Schedule(wb.loops(matmul_relu))
    sch.cache_write("C", 0, "local")
    with pytest.raises(wb.WorkbenchError, match="updated in place"):
        sch.trace.as_python(dialect="tvm")


def test_a_write_cache_stores_nothing_that_it_has_not_loaded():
    @wb.loops
    def ends(A: wb.float32[N]):
        for i in range(2, 5):
            for j in range(i, 5):
                A[j] += A[6 - i]
            A[7 - i] += 1

    sch = wb.Schedule(ends)
    sch.reverse_compute_at(sch.cache_write("A", 0, "local"), "i")
    assert block_names(sch.get_child_blocks("i")) == ["A_local_load", "A", "A_1", "A_local"]
    assert_keeps_meaning(sch)


def test_fission_refuses_to_move_a_read_before_its_write():
    @wb.loops
    def chain(A: wb.float32[8], B: wb.float32[8]):
        for i in range(7):
            A[i] = B[i]
            B[i + 1] = A[i] * 2

    assert witness(refusal(wb.Schedule(chain), "fission", "i", at=1)) == ("B(i=0)", "A(i=1)", "B[1]")


def test_a_reversed_reduction_has_its_init_at_the_other_end():
    sch = row_reduction(4, 6)
    sch.reverse("k")
    assert "for k in range(5, -1, -1):" in str(sch) and "S[i] += A[i, k]" in str(sch)
    assert str(sch.dependences()[0].example.source) == "S(i=0, k=5)"
    sch.rfactor(sch.split("k", [None, 4])[1], 0)
    assert_keeps_meaning(sch)


def test_part_of_a_reduction_is_reversed_only_once_its_init_stands_apart():
    sch = row_reduction(4, 6)
    sch.split("k", [None, 4])
    assert "decompose_reduction" in refusal(sch, "reverse", "k1").hint
    sch.decompose_reduction("S", "k0")
    sch.reverse("k1")
    assert_keeps_meaning(sch)


def test_a_copy_of_an_array_updated_in_place_is_made_afresh_where_values_flow():
    sch = wb.Schedule(wb.loops(gauss_seidel))
    copy = sch.cache_read("A", "A", "local")
    assert block_names(sch.get_child_blocks("j")) == ["A_local", "A"]
    assert witness(refusal(sch, "compute_at", copy, "i"))[::2] == ("A(i=1, j=1)", "A[1, 1]")

    sch = wb.Schedule(wb.loops(red_black))
    copy = sch.cache_read("A", "A", "local")
    assert [name for name, _ in loops_around(sch, copy)] == ["colour", "ai", "aj"]
    sch.compute_at(copy, "i")
    assert loops_around(sch, copy)[2] == ("ai", 3)
    assert_keeps_meaning(sch)


def test_one_copy_does_not_serve_readers_with_a_write_between_them():
    sch = wb.Schedule(wb.loops(triangular_solve))
    assert "cache_write" in refusal(sch, "cache_read", "x_1", "x", "local").hint
    sch = wb.Schedule(wb.loops(prefix_sum))
    assert "S_1 writes it in between" in str(refusal(sch, "cache_read", "D", "S", "local", ["S_1", "D"]))


def test_a_variable_is_inlined_unless_its_inputs_change_before_it_is_used():
    @wb.loops
    def sort_pairs(A: wb.float32[N]):
        for i in range(N - 1):
            low = min(A[i], A[i + 1])
            high = max(A[i], A[i + 1])
            A[i] = low
            A[i + 1] = high

    sch = wb.Schedule(sort_pairs)
    sch.compute_inline("low")
    assert witness(refusal(sch, "compute_inline", "high")) == ("high(i=0)", "A(i=0)", "A[0]")
    assert_keeps_meaning(sch)


def test_a_variable_that_is_inlined_into_its_cache_reads_only_where_it_was_set():
    @wb.loops
    def shift(A: wb.float32[N], B: wb.float32[N]):
        for i in range(N):
            if i > 0:
                t = A[i - 1] * 2
                B[i] = t

    direct, cached = wb.Schedule(shift), wb.Schedule(shift)
    cached.cache_read("B", "t", "local")
    for sch in (direct, cached):
        sch.compute_inline("t")
        assert_keeps_meaning(sch)  # the interpreter refuses a read outside its buffer
    assert "B[i] = A[i - 1] * 2.0\n" in str(direct)


def test_a_block_is_folded_into_its_producer_and_not_into_a_later_writer_of_what_it_reads():
    @wb.loops
    def drain(A: wb.float32[N], B: wb.float32[N]):
        for i in range(N):
            t = A[i] * 2
            B[i] = t + A[i]
        for j in range(N):
            A[j] = 0

    sch = wb.Schedule(drain)
    assert "no producer" in str(refusal(sch, "reverse_compute_inline", "t"))
    sch.reverse_compute_inline("B")
    assert block_names(sch.blocks()) == ["t", "A"]
    assert_keeps_meaning(sch)


def test_a_counterexample_is_found_where_strides_leave_few_points():
    @wb.loops
    def sparse(B: wb.float32[15], C: wb.float32[7]):
        for i in range(7):
            for j in range(6, 0, -2):
                C[i] = B[j * 2]
                B[i] = j

    assert witness(refusal(wb.Schedule(sparse), "parallel", "i")) == ("B(i=4, j=6)", "C(i=5, j=2)", "B[4]")


def test_a_consumer_does_not_follow_part_of_a_peeled_producer():
    sch = row_reduction(4, 6, epilogue=True)
    sch.peel("i", 1)
    assert "R cannot be computed at i" in str(refusal(sch, "reverse_compute_at", "R", "i"))


@pytest.mark.parametrize(
    ("function", "step", "reason"),
    [
        (jacobi, ("merge", "i", "p"), r"B\(_t=0, i=2, j=1\) reads A\[1, 1\], then A\(_t=0, p=1, q=1\) writes"),
        (jacobi, ("merge", "p", "i"), r"try merge\(i, p, delay=1\)"),
        (jacobi, ("merge", "i", "p", 2**60), "past the limit"),
        (jacobi, ("merge", "i", "q"), "not two loops side by side"),
        (jacobi, ("skew", "j", "i"), "not inside that loop"),
        (jacobi, ("skew", "i", "j", 2**60), "past the limit"),
        (jacobi, ("peel", "i", 10), "one of the two loops empty"),
        (jacobi, ("fission", "i", 1), "only one block or loop"),
        (jacobi, ("compute_at", "B", "p"), "It is an output"),
        (jacobi, ("reverse_compute_at", "A", "i"), "merge the two loops"),
        (prefix_sum, ("reverse", "i"), r"S_1\(i=1\) writes S\[1\], then S_1\(i=2\) reads"),
        (matmul_relu, ("parallel", "k"), r"C\(i=0, j=0, k=0\) writes C\[0, 0\]"),
        (matmul_relu, ("decompose_reduction", "C", "k"), "no reduction init of its own"),
        (gauss_seidel, ("rfactor", "j", 0), "no reduction runs over j"),
    ],
)
def test_refusals_say_why(function, step, reason):
    with pytest.raises(wb.ScheduleError, match=reason):
        getattr(wb.Schedule(wb.loops(function)), step[0])(*step[1:])


@pytest.mark.parametrize(("reach", "remedy"), [(3, "; try merge(i, j, delay=3)."), (6, "delay=6)."), (7, "one of i.")])
def test_a_refused_merge_names_the_shortest_delay_that_leaves_an_overlap(reach, remedy):
    def shifted(A: wb.float32[N], B: wb.float32[N]):
        for i in range(N):
            A[i] = i
        for j in range(N):
            B[j] = A[(j + reach) % N]

    sch = wb.Schedule(wb.loops(shifted))
    assert refusal(sch, "merge", "i", "j").hint.endswith(remedy)
    assert refusal(sch, "merge", "i", "j", reach - 1).conflict
    assert sch.merge("i", "j", reach).extent == N + reach


def _cached_update_beside_a_longer_loop(pieces):
    """The update runs in only the first rounds of `i`, and each round of `p` has a write cache of its own."""

    def sweeps(A: wb.float32[2, 6], B: wb.float32[5]):
        for i in range(5):
            B[i] = B[i] + 1
        for p in range(2):
            for q in range(6):
                A[p, q] = A[p, q] + 1

    sch = wb.Schedule(wb.loops(sweeps))
    if pieces:
        sch.split("q", factors=pieces)
    sch.merge("i", sch.add_unit_loop("p"))
    sch.reverse_compute_at(sch.cache_write("A", 0, "local"), "p")
    return sch


@pytest.mark.parametrize("pieces", [None, [2, 4]])
def test_a_cached_update_that_is_moved_stays_out_of_the_iterations_that_it_skipped(pieces):
    sch = _cached_update_beside_a_longer_loop(pieces)
    sch.reverse_compute_at("A", "p")
    assert_keeps_meaning(sch)


def _cached_update_in_an_uneven_tile(*scopes):
    def increment(A: wb.float32[12]):
        for i in range(12):
            A[i] = A[i] + 1

    sch = wb.Schedule(wb.loops(increment))
    tile, within = sch.split("i", factors=[2, 6])
    part, _ = sch.split(within, factors=[2, 4])
    for scope in scopes:
        sch.reverse_compute_at(sch.cache_write("A", 0, scope), part)
    return sch, tile, part


def test_a_cached_update_that_is_moved_stays_in_its_uneven_tile():
    sch, tile, part = _cached_update_in_an_uneven_tile("local")
    sch.reverse_compute_at("A", part)
    assert_keeps_meaning(sch)
    sch.reverse_compute_at("A_local", tile)
    assert_keeps_meaning(sch)


def test_a_cached_update_stays_in_its_uneven_tile_through_a_second_cache():
    sch, _, part = _cached_update_in_an_uneven_tile("global", "local")
    sch.reverse_compute_at("A", part)
    assert_keeps_meaning(sch)


def test_a_cached_update_of_a_variable_is_not_repeated_where_its_windows_overlap():
    def twice(A: wb.float32[6], B: wb.float32[6]):
        for i in range(6):
            t = A[i] * 2
            t += 1
            B[i] = t * 3

    sch = wb.Schedule(wb.loops(twice))
    both = sch.merge("i", sch.fission("i", 1), delay=1)
    sch.reverse_compute_at(sch.cache_write("t", 0, "local"), both)
    sch.reverse_compute_at("t_1", both)
    assert_keeps_meaning(sch)
