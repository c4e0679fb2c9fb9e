"""Whatever a search answers to the heuristic rules' choices, the schedule is right or is refused."""

import pytest

import workbench as wb
from workbench.rules.auto.choices import Choices
from workbench.search.autoschedule import finish_by_rules

CPU, GPU = "cpu -cores=2", "cuda -arch=sm_80"


def steered(program, target, wanted=None):
    """The schedule with the `wanted` values, and the choices that were open."""
    choices = Choices(wanted)
    return finish_by_rules(wb.Schedule(program), wb.Target(target), choices), choices.asked


def matmul_named(name, m, n, k, then_row_sums=False):
    a, b, r = wb.placeholder((m, k), name="A"), wb.placeholder((k, n), name="B"), wb.reduce_axis(k, name="k")
    c = wb.compute((m, n), lambda i, j: wb.sum(a[i, r] * b[r, j], r), name)
    if not then_row_sums:
        return wb.program([a, b], [c])
    s = wb.reduce_axis(n)
    return wb.program([a, b], [wb.compute((m,), lambda i: wb.sum(c[i, s], s), "sums")])


@pytest.mark.parametrize(
    ("program", "target"),
    [
        (wb.ops.matmul(42, 72, 256), GPU),
        (wb.ops.softmax(12, 300), GPU),
        (wb.ops.batch_matmul(2, 25, 43, 96), CPU),
        (wb.ops.conv2d(1, 7, 7, 8, 20), CPU),
    ],
    ids=["matmul", "softmax", "batch_matmul", "conv2d"],
)
def test_other_choices_give_other_kernels_that_are_right(program, target, cases):
    sources = set()
    sch, asked = steered(program, target)
    assert asked and str(sch) == str(wb.autoschedule(program, target))
    random = cases.one(0)
    for _ in range(3):
        wanted = {name: random.choice(choice.options) for name, choice in asked.items()}
        kernel = wb.build(steered(program, target, wanted)[0], target)
        assert kernel.check().ok
        sources.add(kernel.source)

    assert len(sources) > 1


def test_a_value_that_is_no_option_gives_the_default():
    choices = Choices({"C.stages": 9})

    assert choices.choose("C.stages", 3, (4, 2)) == 3
    assert choices.asked["C.stages"].options == (2, 3, 4)


def test_a_cpu_matmul_can_have_k_tiles():
    sch, _ = steered(wb.ops.matmul(50, 70, 256), CPU, {"C.depth": 64})

    assert [loop.extent for loop in sch.get_loops("C_rf") if loop.name.startswith("k")] == [4, 64]
    assert wb.build(sch, CPU).check().ok and not wb.suggest(sch, CPU)


def test_split_k_keeps_the_choice_of_tensor_cores():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 4096))
    sch.annotate("C", "tensor_cores", "mma_tf32x3")

    steps = str(wb.autoschedule(sch, "cuda -arch=sm_80").trace)

    assert "rfactor" in steps and "tensorize" in steps


@pytest.mark.parametrize("then_row_sums", [False, True])
@pytest.mark.parametrize("name", ["x", "x_rf"])
def test_split_k_is_open_once_whatever_the_block_is_called(name, then_row_sums):
    sch, asked = steered(matmul_named(name, 16, 16, 1024, then_row_sums), GPU, {f"{name}.parts": 2})

    assert {key: choice.value for key, choice in asked.items() if key.endswith(".parts")} == {f"{name}.parts": 2}
    assert wb.build(sch, GPU).check().ok


@pytest.mark.parametrize("tile_k", [64, 256])
@pytest.mark.parametrize("name", ["x", "x_rf"])
def test_packing_is_chosen_under_the_blocks_own_name(name, tile_k):
    sch, _ = steered(matmul_named(name, 16, 32, 256), CPU, {f"{name}.depth": tile_k, f"{name}.pack_rows": 1})

    assert "A_global" in [block.name for block in sch.blocks()]
    assert wb.build(sch, CPU).check().ok


def test_a_matmul_in_plain_loops_keeps_the_choice_names_that_records_hold():
    @wb.loops
    def gemm(A: wb.float32[16, 256], B: wb.float32[256, 32], C: wb.float32[16, 32]):
        for i in range(16):
            for j in range(32):
                for k in range(256):
                    C[i, j] += A[i, k] * B[k, j]

    assert {"C_rf.depth", "C.pack_rows"} <= set(steered(gemm, CPU)[1])
    assert "C_rf.pack_rows" in steered(gemm, CPU, {"C_rf.depth": 64})[1]
