"""What only a finished schedule can be refused for."""

import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, bound, row_reduction, two_stages


def refused(sch, target="cuda"):
    with pytest.raises(wb.BuildError) as caught:
        wb.build(sch, target)
    return str(caught.value)


def test_an_unbound_nest_says_what_to_bind():
    message = refused(wb.Schedule(wb.ops.matmul(8, 8, 8)))
    assert "C is not on the GPU" in message and "such as i" in message


def test_the_loop_offered_for_binding_is_a_spatial_one():
    sch = row_reduction(8, 8)
    sch.reorder("k", "i")
    assert "such as i" in refused(sch)


def test_a_reduction_to_one_value_is_offered_threads_only():
    message = refused(row_reduction(1, 8))
    assert "k" in message.split() and "threadIdx.x" in message and "blockIdx" not in message


@pytest.mark.parametrize(
    ("tag", "limit"), [("threadIdx.x", 1024), ("threadIdx.z", 64), ("blockIdx.y", 65535), ("blockIdx.x", 2**31 - 1)]
)
def test_each_axis_has_its_limit(tag, limit):
    def with_rows(rows):
        sch = row_reduction(rows, 2)
        sch.bind("i", tag)
        return sch

    (launch,) = wb.build(with_rows(limit), "cuda").module.launches
    assert max(*launch.grid, *launch.block) == limit
    assert f"to {tag}, and the limit is {limit:,}" in refused(with_rows(limit + 1))


def test_a_thread_block_has_at_most_1024_threads():
    sch = wb.Schedule(wb.ops.matmul(64, 32, 2))
    sch.bind("i", "threadIdx.y")
    sch.bind("j", "threadIdx.x")
    assert "32×64×1 = 2,048 threads" in refused(sch)


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_too_much_on_chip_memory_names_the_buffer(scope):
    sch = row_reduction(2, 2**20)
    sch.bind("i", "blockIdx.x")
    sch.compute_at(sch.cache_read("S", 0, scope), "i")
    assert f"A_{scope} 4,194,304" in refused(sch)


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_on_chip_memory_does_not_outlive_a_launch(scope):
    sch = bound(two_stages(lambda p, q: p[q]).original)
    sch.set_scope("P", 0, scope)
    assert "between the launches P and Q" in refused(sch)


def mirrored_across(tag, scope):
    sch = two_stages(lambda p, q: p[7 - q], size=8)
    unit = sch.add_unit_loop("q")
    sch.compute_at("P", unit)
    sch.set_scope("P", 0, scope)
    sch.bind(unit, "blockIdx.y")
    for block in ("P", "Q"):
        sch.bind(sch.get_loops(block)[-1], tag)
    return sch


def test_a_thread_cannot_read_the_registers_of_another():
    message = refused(mirrored_across("threadIdx.x", "local"))
    assert "P(p=0) writes P[0], then Q(q=7) reads it" in message and "'shared'" in message


@pytest.mark.parametrize("scope", ["shared", "global"])
def test_threads_exchange_values_across_a_barrier(scope):
    assert "__syncthreads" in assert_kernel_is_right(mirrored_across("threadIdx.x", scope), "cuda").source


def test_eight_threads_are_no_warp():
    message = refused(mirrored_across("threadIdx.x", "warp"))
    assert "exactly the extent of a warp" in message and "use the scope 'shared'" in message


@pytest.mark.parametrize("scope", ["shared", "global"])
def test_thread_blocks_cannot_exchange_values(scope):
    assert "P(p=0) writes P[0], then Q(q=7) reads it" in refused(mirrored_across("blockIdx.x", scope))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_unrolling_is_limited_as_a_whole(target):
    sch = wb.Schedule(wb.ops.matmul(2, 400, 400))
    sch.bind("i", "blockIdx.x")
    sch.unroll("j")
    sch.unroll("k")
    assert "past the limit of 100,000" in refused(sch, target)


def test_the_advice_for_too_many_threads_can_be_followed():
    sch = row_reduction(2048, 2)
    sch.bind("i", "threadIdx.x")
    assert "Undo that bind, split the loop, and bind a shorter part." in refused(sch)

    sch.undo()
    sch.bind(sch.split("i", [None, 256])[1], "threadIdx.x")
    wb.build(sch, "cuda")


def test_a_cache_is_to_be_placed_rather_than_bound():
    sch = bound(wb.ops.matmul(8, 8, 8))
    sch.cache_write("C", 0, "local")
    assert "with reverse_compute_at" in refused(sch) and "Split" not in refused(sch)


def test_a_loop_that_carries_a_dependence_is_not_offered_for_binding():
    @wb.loops
    def running_sums(A: wb.float32[8, 8]):
        for i in range(1, 8):
            for j in range(8):
                A[i, j] = A[i, j] + A[i - 1, j]

    assert "such as j" in refused(wb.Schedule(running_sums))
