"""Whatever a search answers to our own rules' choices, the schedule is right or is refused."""

from random import Random

import pytest

import workbench as wb
from workbench.rules.auto.choices import choosing

CPU, GPU = "cpu -cores=2", "cuda -arch=sm_80"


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
def test_other_choices_give_other_kernels_that_are_right(program, target):
    random, sources = Random(0), set()
    with choosing({}) as asked:
        assert str(wb.autoschedule(program, target).trace) and asked
    for _ in range(3):
        with choosing({name: random.choice(choice.options) for name, choice in asked.items()}):
            kernel = wb.build(wb.autoschedule(program, target), target)
        assert kernel.check().ok
        sources.add(kernel.source)

    assert len(sources) > 1


def test_a_cpu_product_can_block_its_sum():
    with choosing({"C.depth": 64}):
        sch = wb.autoschedule(wb.ops.matmul(50, 70, 256), CPU)

    assert [loop.extent for loop in sch.get_loops("C_rf") if loop.name.startswith("k")] == [4, 64]
    assert wb.build(sch, CPU).check().ok and not wb.suggest(sch, CPU)


def test_a_sum_in_parts_keeps_its_choice_of_tensor_cores():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 4096))
    sch.annotate("C", "tensor_cores", "mma_tf32x3")

    steps = str(wb.autoschedule(sch, "cuda -arch=sm_80").trace)

    assert "rfactor" in steps and "tensorize" in steps
