"""`autoschedule` finishes a user's schedule and takes none of it back. A rule that it cannot follow is named."""

import warnings

import numpy as np
import pytest

import workbench as wb
from support.fuzz import random_case

GPU, CPU = "cuda -arch=sm_90", "cpu -mcpu=haswell -cores=2"
TILES = 'i0, i1 = sch.split("i", [None, 8]); j0, j1 = sch.split("j", [None, 16]);'


def started(steps, program=None):
    sch = wb.Schedule(program or wb.ops.matmul(64, 64, 32))
    wb.Trace.from_python(steps).apply(sch)
    return sch


def nest(sch, block="C"):
    return [(loop.extent, loop.kind) for loop in sch.get_loops(block)]


def assert_multiplies(sch, target):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, buffer.shape).astype("float32") for buffer in sch.original.inputs)
    np.testing.assert_array_equal(wb.build(sch, target if target == GPU else "cpu")(a, b), a @ b)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("side", [1, 4])
def test_bound_tiles_are_kept(side, dtype):
    sch = wb.Schedule(wb.ops.matmul(2048, 2048, 2048, dtype))
    (i0, i1, i2), (j0, j1, j2) = sch.split("i", [None, 16, side]), sch.split("j", [None, 16, 1])
    sch.reorder(i0, j0, i1, j1, "k", i2, j2)
    for loop, tag in (i0, "blockIdx.y"), (j0, "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x"):
        sch.bind(loop, tag)

    for start in (sch, sch.program):
        (launch,) = wb.build(wb.autoschedule(start, GPU), GPU).module.launches
        assert (launch.grid, launch.block) == ((128, 128 // side, 1), (16, 16, 1))


@pytest.mark.parametrize(
    ("steps", "target", "outer"),
    [
        (f"{TILES} sch.reorder(i0, j0, i1, j1)", GPU, [(32, "blockIdx.x"), (128, "threadIdx.x")]),
        (f'{TILES} sch.reorder(i0, j0, "k", i1, j1)', GPU, [(32, "blockIdx.x"), (32, "serial"), (128, "threadIdx.x")]),
        ('sch.reorder("k", "i", "j")', GPU, [(32, "serial"), (16, "blockIdx.x"), (256, "threadIdx.x")]),
        (
            f'{TILES} sch.reorder(i0, j0, "k", i1, j1)',
            CPU,
            [(32, "parallel"), (32, "serial"), (8, "serial"), (16, "vectorized")],
        ),
        ('sch.reorder("i", "k", "j")', CPU, [(64, "parallel"), (32, "serial"), (64, "vectorized")]),
        ('sch.parallel("i")', CPU, [(64, "parallel"), (2, "serial"), (32, "serial"), (32, "vectorized")]),
    ],
)
def test_tiles_and_orders_are_finished_as_they_stand(steps, target, outer):
    sch = wb.autoschedule(started(steps), target)

    assert nest(sch)[: len(outer)] == outer
    assert_multiplies(sch, target)


@pytest.mark.parametrize("target", [GPU, CPU])
@pytest.mark.parametrize("program", [wb.ops.matmul(128, 128, 32), wb.ops.softmax(128, 64)], ids=["matmul", "softmax"])
def test_each_point_of_a_sweep_is_a_kernel_of_its_own(program, target):
    sources = set()
    for factor in (2, 4, 8):
        sch = wb.Schedule(program)
        sch.split(sch.get_loops(sch.blocks()[-1])[0], [None, factor])
        sources.add(wb.build(wb.autoschedule(sch, target), target).source)

    assert len(sources) == 3


@pytest.mark.parametrize("target", [GPU, CPU])
@pytest.mark.parametrize(("primitive", "scope"), [("read", "global"), ("read", "shared"), ("write", "local")])
def test_a_cache_is_kept(primitive, scope, target):
    x = wb.placeholder((16, 32), name="X")
    program = wb.program([x], [wb.compute((16, 32), lambda i, j: x[i, j] + 1, "Y")])
    sch = wb.autoschedule(started(f'sch.cache_{primitive}("Y", 0, "{scope}")', program), target)
    values = np.arange(512, dtype="float32").reshape(16, 32)

    assert [buffer.scope for buffer in sch.program.buffers if not sch.program.is_argument(buffer)] == [scope]
    np.testing.assert_array_equal(wb.build(sch, target if target == GPU else "cpu")(values), values + 1)


def test_one_stage_and_an_alignment_are_kept():
    sch = started(f"""{TILES} sch.reorder(i0, j0, i1, j1); sch.bind(sch.fuse(i0, j0), "blockIdx.x")
        sch.bind(sch.fuse(i1, j1), "threadIdx.x"); k0, k1 = sch.split("k", [None, 8]); sch.pipeline(k0, 1)
        sch.storage_align(sch.cache_read("C", 0, "shared"), 0, 0, 16, 3)""")
    program = wb.autoschedule(sch, GPU).program
    (tile,) = (buffer for buffer in program.buffers if buffer.name == "A_shared")
    k_tiles = program.allocation_path(tile)[-1]

    assert (k_tiles.name, k_tiles.stages, tile.alignments) == ("k0", 1, sch.program.buffers[2].alignments)


@pytest.mark.parametrize("target", [GPU, CPU])
def test_suggestions_taken_part_of_the_way_are_finished_alike(target):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 4096))
    whole = str(wb.autoschedule(sch, target))
    for _ in range(2):
        for suggestion in wb.suggest(sch, target)[:1]:
            suggestion.apply(sch)
        assert str(wb.autoschedule(sch, target)) == whole


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("seed", range(8))
def test_a_random_schedule_keeps_its_marked_loops_and_its_values(seed, target, cases):
    sch, arrays, expected = random_case(cases.one(seed), target)
    with warnings.catch_warnings(action="ignore"):
        finished = wb.autoschedule(sch, target)
    outputs = wb.build(finished, "cpu")(*arrays)

    for var, path in sch.program.path_to.items():
        if path[-1].kind not in ("serial", "parallel"):
            assert finished.program.loop(var).kind == path[-1].kind
    for got, want in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
        np.testing.assert_array_equal(got, want)


def asking_for(name, rule=None, steps=""):
    if rule:
        wb.rules.register("gpu", name)(rule)
    return started(f'sch.annotate("C", "schedule_rule", "{name}"); {steps}', wb.ops.matmul(8, 2048, 8))


@pytest.mark.parametrize(
    ("name", "rule", "steps", "cause"),
    [
        ("racing", lambda sch, block: sch.bind("k", "blockIdx.x"), "", "refused for C. The loop k cannot be bound"),
        ("too_wide", lambda sch, block: sch.bind("j", "threadIdx.x"), "", "cannot be built.*2,?048"),
        ("empty", lambda sch, block: [], "", "nothing to offer"),
        ("late", lambda sch, block: sch.unroll("k"), 'sch.unroll("k")', "changed already"),
        ("misspelt", None, "", "is registered"),
    ],
)
def test_a_rule_that_is_not_followed_is_named_with_the_reason(name, rule, steps, cause):
    sch = asking_for(name, rule, steps)
    with pytest.warns(UserWarning, match=f"'{name}'.*{cause}") as said:
        wb.build(wb.autoschedule(sch, GPU), GPU)
    with pytest.warns(UserWarning, match=f"'{name}'.*{cause}"):
        first = wb.suggest(sch, GPU)[0]
    first.apply(sch)

    assert len(said) == 1 and first.title == f"Schedule C without the rule {name}"
    assert "schedule_rule" not in sch.step.block_named("C").block.annotations


def test_a_design_space_names_a_rule_that_is_refused():
    program = asking_for("racing", lambda sch, block: sch.bind("k", "blockIdx.x")).program
    with pytest.raises(wb.ScheduleError, match=r"The rule 'racing' is refused for C\. The loop k"):
        wb.design_space(program, GPU)


def test_the_roots_rule_is_followed_and_its_tiles_are_kept():
    wb.rules.register("gpu", "whole")(lambda sch, block: sch.reorder(sch.split("i", [None, 4])[1], "j"))
    sch = wb.autoschedule(started('sch.annotate("root", "schedule_rule", "whole")'), GPU)

    assert nest(sch)[:2] == [(16, "blockIdx.x"), (256, "threadIdx.x")]
