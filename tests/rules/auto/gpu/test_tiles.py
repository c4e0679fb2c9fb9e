"""The rules choose tiles by a closed form of the estimate, which must describe the kernels that they then make."""

import numpy as np
import pytest

import workbench as wb
from support.ptx import require_nvrtc, run_ptx
from workbench.rules.auto.choices import Choices
from workbench.rules.auto.gpu.matmul import scalar_problem
from workbench.rules.auto.gpu.matmul_tiles import best_tile
from workbench.rules.auto.gpu.matmul_work import problem_of
from workbench.rules.auto.gpu.tensor_core_tiles import best_tiling
from workbench.rules.auto.heuristic import Context
from workbench.rules.auto.matmuls import tileable_matmuls
from workbench.rules.metaschedule.tensor_cores import instruction_for
from workbench.runtime import compile_cuda
from workbench.search.autoschedule import finish_by_rules

H100 = wb.Target("cuda", card="H100")


def transposed_matmul(m, n, k):
    a, b, r = wb.placeholder((m, k), name="A"), wb.placeholder((n, k), name="B"), wb.reduce_axis(k)
    return wb.program([a, b], [wb.compute((m, n), lambda i, j: wb.sum(a[i, r] * b[j, r], r), "C")])


def chosen(program, target):
    """The name of the program's matmul, the tile that it gets, and that tile's estimate in closed form."""
    context = Context(target)
    ((site, matmul),) = (found for found in tileable_matmuls(program, context) if found[1].sizes[3] > 36)
    instruction = instruction_for(site.block, target)
    if instruction:
        return site.block.name, *best_tiling(problem_of(program, site, matmul), instruction, target.gpu)
    return site.block.name, *best_tile(scalar_problem(program, site, matmul), context)


def steered(program, target, **values):
    choices = Choices({f"C.{name}": value for name, value in values.items()})
    return wb.build(finish_by_rules(wb.Schedule(program), target, choices), target)


@pytest.mark.parametrize(
    ("card", "program"),
    [
        ("H100", wb.ops.matmul(4096, 4096, 4096)),
        ("H100", wb.ops.matmul(1000, 999, 777)),
        ("H100", wb.ops.matmul(256, 256, 128)),
        ("H100", wb.ops.conv2d(32, 28, 28, 128, 128, layout="NCHW")),
        ("H100", wb.ops.conv2d_winograd(32, 28, 28, 128, 128, constant_weights=True)),
        ("H100", wb.ops.matmul(4096, 4096, 4096, "float16")),
        ("A100", wb.ops.conv2d(32, 28, 28, 128, 128)),
        ("A100", wb.ops.matmul(1512, 4536, 889)),
        ("A100", wb.ops.batch_matmul(36, 512, 4, 512)),
        ("A100", wb.ops.matmul(4, 16384, 1024)),
        ("RTX 3090", transposed_matmul(2048, 2048, 2048)),
        ("RTX 3090", wb.ops.batch_matmul(64, 256, 256, 64)),
        ("RTX 3090", wb.ops.matmul(1024, 1024, 1024, "float16")),
        ("T4", wb.ops.matmul(2048, 2048, 2048)),
        ("T4", wb.ops.matmul(1000, 999, 777)),
        ("T4", wb.ops.matmul(1024, 1024, 1024, "float16")),
    ],
)
def test_the_closed_form_describes_the_kernel_and_nothing_spills(card, program):
    require_nvrtc()
    target = wb.Target("cuda", card=card)
    name, tile, us = chosen(program, target)
    kernel = wb.build(wb.autoschedule(program, target), target)

    (launch,) = (launch for launch in kernel.estimate().launches if launch.name == name)
    assert 1 / 1.3 < us / launch.us < 1.3, tile
    assert compile_cuda(kernel.module).resources[name].stack_bytes == 0, tile


def test_tiles_grow_with_the_matmul():
    _, small, _ = chosen(wb.ops.matmul(256, 256, 128), H100)
    _, large, _ = chosen(wb.ops.matmul(8192, 8192, 8192), wb.Target("cuda", card="RTX 3090"))
    assert small.block_m * small.block_n < 64 * 64 < large.block_m * large.block_n


def test_fewer_sms_get_fewer_thread_blocks():
    program = wb.ops.matmul(768, 768, 128)
    (_, many, _), (_, few, _) = (chosen(program, wb.Target("cuda", card=card)) for card in ("L40S", "RTX 4060"))
    assert many.block_m * many.block_n < few.block_m * few.block_n


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_tile_fits_the_targets_limits(dtype):
    target = wb.Target("cuda", card="H100", max_shared_memory_per_block=16384, max_threads_per_block=64)
    kernel = wb.build(wb.autoschedule(wb.ops.matmul(4096, 4096, 4096, dtype), target), target)
    assert "A_shared" in kernel.source and "copy_async" in kernel.source


def test_a_gpu_whose_registers_are_unknown_gets_a_modest_tile():
    (first, *_) = wb.suggest(wb.Schedule(wb.ops.matmul(4096, 4096, 4096)), "opencl")
    assert "8×4 for a thread" in first.title


@pytest.mark.parametrize(("shape", "launches"), [((64, 64, 8192), 2), ((32, 32, 256), 1), ((1024, 1024, 8192), 1)])
def test_k_is_split_where_that_pays_for_a_launch(shape, launches):
    program = wb.ops.matmul(*shape)
    kernel = wb.build(wb.autoschedule(program, H100), H100)
    assert len(kernel.module.launches) == launches
    assert kernel.estimate(quick=True).us <= steered(program, H100, parts=1).estimate(quick=True).us


def large_tile(program, target, thread_rows, threads_down, threads_across):
    values = {"thread_rows": thread_rows, "thread_columns": 8, "threads_down": threads_down}
    kernel = steered(program, target, threads_across=threads_across, **values)
    assert kernel.module.launches[0].block == (threads_down * threads_across, 1, 1)
    rng = np.random.default_rng(0)
    return kernel, [rng.integers(-3, 4, buffer.shape).astype("float32") for buffer in program.inputs]


@pytest.mark.parametrize("card", ["H100", "T4"])
@pytest.mark.parametrize("shape", [(256, 256, 160), (150, 259, 45)])
@pytest.mark.parametrize("tile", [(16, 8, 16), (16, 8, 32), (8, 16, 16)], ids=["128×128", "128×256", "8×8"])
def test_large_tiles_are_right(tile, shape, card):
    kernel, (a, b) = large_tile(wb.ops.matmul(*shape), wb.Target("cuda", card=card), *tile)
    np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_a_large_tile_is_right_as_ptx():
    require_nvrtc()
    kernel, (a, b) = large_tile(wb.ops.matmul(140, 132, 40), H100, 16, 8, 16)
    (got,) = run_ptx(kernel.module, a, b)
    np.testing.assert_array_equal(got, a @ b)
