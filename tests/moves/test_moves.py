"""Each move's kernel is run against NumPy, or against the reference evaluator where NumPy has no such operator."""

import numpy as np
import pytest

import workbench as wb
from workbench.moves import accumulate_in_registers, split_k, stage_in_shared, tile


def by_moves(m, n, k, target="cuda", **tiles):
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    tile(sch, "C", **tiles, target=target)
    accumulate_in_registers(sch, "C", target=target)
    return sch


def assert_multiplies(sch, target="cuda"):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(buffer.shape, dtype=np.float32) for buffer in sch.original.inputs)
    np.testing.assert_allclose(wb.build(sch, target)(a, b), a @ b, rtol=1e-4, atol=1e-4)


def transpose(rows, columns):
    x = wb.placeholder((rows, columns), name="X")
    return wb.program([x], [wb.compute((columns, rows), lambda i, j: x[j, i], name="Y")])


def blur(side):
    x = wb.placeholder((side + 2, side + 2), name="X")
    return wb.program([x], [wb.compute((side, side), lambda i, j: x[i, j] + x[i + 1, j + 1] + x[i + 2, j], name="Y")])


def matvec(rows, columns):
    a, x = wb.placeholder((rows, columns), name="A"), wb.placeholder((columns,), name="X")
    k = wb.reduce_axis(columns, name="k")
    return wb.program([a, x], [wb.compute((rows,), lambda i: wb.sum(a[i, k] * x[k], k), name="Y")])


@wb.loops
def plain_matmul(A: wb.float32[20, 12], B: wb.float32[12, 24], C: wb.float32[20, 24]):
    for i in range(20):
        for j in range(24):
            for k in range(12):
                C[i, j] += A[i, k] * B[k, j]


PROGRAMS = [
    wb.ops.matmul(37, 50, 29),
    wb.ops.matmul(32, 32, 48, dtype="float16"),
    wb.ops.batch_matmul(3, 16, 24, 20),
    wb.ops.conv2d(2, 9, 9, 8, 12),
    wb.ops.depthwise_conv2d(1, 10, 10, 8),
    matvec(70, 40),
    transpose(40, 33),
    blur(30),
    plain_matmul,
]


def heaviest(program):
    return max(program.sites, key=lambda site: np.prod([axis.extent for axis in site.block.axes])).block.name


@pytest.mark.parametrize("shape", [(128, 128, 64), (100, 99, 77), (1, 70, 33), (5, 3, 2)])
def test_three_moves_make_a_matmul_of_any_shape(shape):
    sch = by_moves(*shape)
    stage_in_shared(sch, "C", stages=2)

    assert_multiplies(sch)


def test_the_numbers_are_those_of_the_kernel():
    sch = by_moves(1024, 512, 256, block_tile=(128, 64), thread_tile=(8, 4))
    stage_in_shared(sch, "C", k_tile=8, stages=3)

    kernel = wb.build(sch, "cuda -arch=sm_90")
    (launch,) = kernel.module.launches
    assert (launch.grid[:2], launch.block[:2]) == ((8, 8), (16, 16))
    assert (
        3 * 8 * (128 + 64) * 4
        <= launch.static_shared_bytes + launch.dynamic_shared_bytes
        <= 3 * (12 * 128 + 8 * 64) * 4
    )  # A's rows are padded
    assert "cp.async" in kernel.source and "float4" in kernel.source


def test_each_move_is_estimated_to_gain_and_the_suggestions_go_on_from_them():
    target = wb.Target("cuda", card="RTX 3090")
    sch = wb.Schedule(wb.ops.matmul(1024, 1024, 1024))
    times = []
    for move in (tile, accumulate_in_registers, stage_in_shared):
        move(sch, "C", target=target)
        times.append(wb.build(sch, target).estimate(quick=True).us)

    finished = wb.autoschedule(sch, target)
    best = wb.build(wb.autoschedule(sch.original, target), target).estimate(quick=True).us
    assert times == sorted(times, reverse=True)
    assert sch.step in finished.step.lineage()
    assert wb.build(finished, target).estimate(quick=True).us < 2 * best


def test_the_trace_holds_only_primitives():
    sch = by_moves(64, 64, 64)
    stage_in_shared(sch, "C")

    again = wb.Schedule(sch.original)
    wb.Trace.from_python(sch.trace.as_python()).apply(again)

    assert str(again) == str(sch)


def test_registers_may_come_before_the_tile():
    sch = wb.Schedule(wb.ops.matmul(40, 48, 20))
    accumulate_in_registers(sch, "C")
    tile(sch, "C", (16, 32), (2, 4))
    stage_in_shared(sch, "C", operands="B", k_tile=6)

    assert [block.name for block in sch.blocks()] == ["B_shared", "C", "C_local"]
    assert_multiplies(sch)


def test_they_go_on_from_loops_that_were_split_and_bound_by_hand():
    sch = wb.Schedule(wb.ops.matmul(32, 32, 64))
    k0, _ = sch.split("k", [None, 8])
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")

    with pytest.raises(wb.ScheduleError, match="Leave the k-tile out"):
        stage_in_shared(sch, "C", k_tile=4)
    stage_in_shared(sch, "C")
    accumulate_in_registers(sch, "C")

    assert k0.name in [loop.name for loop in sch.get_loops("A_shared")]
    assert_multiplies(sch)


@pytest.mark.parametrize(("k", "slices"), [(256, 4), (101, 8)])
def test_split_k_gives_a_block_to_tile(k, slices):
    sch = wb.Schedule(wb.ops.matmul(16, 16, k))

    partial = split_k(sch, "C", slices)
    for move in (tile, accumulate_in_registers, stage_in_shared):
        move(sch, partial)
    tile(sch, "C")

    first, _ = wb.build(sch, "cuda").module.launches
    assert first.grid[2] == slices
    assert_multiplies(sch)


@pytest.mark.parametrize("split", [False, True])
def test_plain_loops_add_to_what_was_there(split):
    sch = wb.Schedule(plain_matmul)
    block = split_k(sch, "C", 3) if split else "C"
    for move in (tile, accumulate_in_registers, stage_in_shared):
        move(sch, block)
    if split:
        tile(sch, "C")
    a, b, c = (np.random.default_rng(1).random(buffer.shape, dtype=np.float32) for buffer in plain_matmul.inputs)

    np.testing.assert_allclose(wb.build(sch, "cuda")(a, b, c), c + a @ b, rtol=1e-5)


def test_a_loop_over_time_stays_outside_the_launches():
    @wb.loops
    def jacobi(A: wb.float32[18, 18], B: wb.float32[18, 18]):
        for _ in range(3):
            for i in range(1, 17):
                for j in range(1, 17):
                    B[i, j] = A[i - 1, j] + A[i, j + 1]
            for i in range(1, 17):
                for j in range(1, 17):
                    A[i, j] = 0.5 * B[i + 1, j]

    sch = wb.Schedule(jacobi)
    for block in "BA":
        tile(sch, block)
        stage_in_shared(sch, block)

    assert wb.build(sch, "cuda").check().ok


def test_a_cpu_gets_cores_and_vectors():
    sch = by_moves(100, 130, 50, "cpu")

    assert "parallel(" in str(sch) and "vectorized(" in str(sch)
    assert_multiplies(sch, "cpu")


def test_a_grid_too_tall_for_its_y_axis_is_fused():
    sch = wb.Schedule(transpose(64, 1 << 20))
    tile(sch, "Y", (1, 32), (1, 1))

    assert wb.build(sch, "cuda").module.launches[0].grid == (2 << 20, 1, 1)


def test_the_usual_tile_keeps_to_the_targets_threads():
    target = wb.Target("cuda", max_threads_per_block=64)

    assert_multiplies(by_moves(128, 128, 8, target), target)


@pytest.mark.parametrize("program", PROGRAMS, ids=heaviest)
def test_the_usual_numbers_keep_any_program_running_and_right(program):
    name = heaviest(program)
    sch = wb.Schedule(program)
    tile(sch, name)
    for site in program.sites:
        if site.block.name != name:
            tile(sch, site.block.name)
    if sch.step.block_named(name).block.reducer or program is plain_matmul:
        accumulate_in_registers(sch, name)
    stage_in_shared(sch, name)

    assert wb.build(sch, "cuda").check().ok


def test_random_numbers_give_the_programs_values(cases):
    for _, rng in cases.each(range(14)):
        program = rng.choice(PROGRAMS[:-1])
        name = heaviest(program)
        sch = wb.Schedule(program)
        sides = min(len(program.outputs[0].shape), rng.randint(1, 3))
        thread_tile = [rng.choice([1, 2, 3, 4]) for _ in range(sides)]
        block_tile = [side * rng.choice([2, 3, 4, 8]) for side in thread_tile]
        tile(sch, name, block_tile, thread_tile)
        reduces = sch.step.block_named(name).block.reducer
        if reduces and rng.random() < 0.7:
            accumulate_in_registers(sch, name, rng.choice([1, 2, 3, 4, 8]))
        numbers = {"k_tile": rng.randint(1, 9), "stages": rng.randint(1, 3)} if reduces else {}
        stage_in_shared(sch, name, vector=rng.choice([1, 2, 3, 4]), **numbers)
        for site in program.sites:
            if site.block.name != name:
                tile(sch, site.block.name)

        assert wb.build(sch, "cuda").check().ok, sch.trace.as_python()


@pytest.mark.parametrize(
    ("move", "arguments", "message"),
    [
        (tile, [(64, 64), (3, 4)], "thread tile 3×4 does not divide the block tile 64×64"),
        (tile, [(64, 64), 4], "need the same number of sides"),
        (tile, [(8, 8, 8)], "at most 2 sides"),
        (tile, [(64, 0)], "Each side of the block tile must be a whole number from 1 up, not 0"),
        (tile, ["64x64"], "not '64x64'"),
        (stage_in_shared, [], "No loop of C is bound to threadIdx.*\n?.*Tile C first"),
        (split_k, [1], "from 2 up"),
        (split_k, [65], "64 iterations, too few for 65 slices"),
        (accumulate_in_registers, [2.5], "The vector must be a whole number"),
    ],
)
def test_a_refused_move_names_the_cause_and_changes_nothing(move, arguments, message):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    start = sch.step

    with pytest.raises(wb.ScheduleError, match=message):
        move(sch, "C", *arguments)

    assert sch.step is start


def test_a_move_is_not_taken_twice():
    sch = by_moves(64, 64, 64)
    stage_in_shared(sch, "C", "A")

    for move, message in [(tile, "already"), (accumulate_in_registers, "a cache already"), (split_k, "split first")]:
        with pytest.raises(wb.ScheduleError, match=message):
            move(sch, "C")
    with pytest.raises(wb.ScheduleError, match="'A' is not the name of a buffer that C reads from global"):
        stage_in_shared(sch, "C", "A")
    stage_in_shared(sch, "C")

    assert sch.step.move.title == "Stage B in shared memory"
    assert_multiplies(sch)


def test_a_dependence_refuses_the_tile():
    @wb.loops
    def wave(A: wb.float32[32, 32]):
        for i in range(1, 32):
            for j in range(31):
                A[i, j] = A[i - 1, j + 1] + 1

    sch = wb.Schedule(wave)

    with pytest.raises(wb.ScheduleError) as refused:
        tile(sch, "A", (8, 8))

    assert refused.value.conflict and not sch.step.parent
