from math import prod

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning
from support.workloads import CPU, GPU, add, calls, matmul, names, nest, notes, relu, row_sum, transposed
from workbench.rules import MultiLevelTiling


def reuse(req, *levels, scope="global"):
    return {"req": req, "levels": list(levels), "scope": scope}


def tiled(program, rule, target=CPU):
    return rule.initialize(target).apply(wb.Schedule(program), "C")


def shared_depth(sch, other):
    return len(set(sch.get_loops("C")) & set(sch.get_loops(other)))


@pytest.mark.parametrize(("structure", "count"), [("SR", 3), ("SSRSRS", 10), ("RSRS", 6), ("SS", 5)])
def test_each_letter_gets_a_piece_of_each_loop_of_its_kind(structure, count):
    (sch,) = tiled(matmul(8, 12, 6), MultiLevelTiling(structure))
    assert len(nest(sch, "C")) == count
    assert prod(extent for extent, _ in nest(sch, "C")) == 8 * 12 * 6
    assert notes(sch, "C")["meta_schedule.tiling_structure"] == structure
    assert_keeps_meaning(sch)


def test_the_gpu_tiling_binds_three_levels_and_stages_both_ways():
    (sch,) = wb.design_space(matmul(), GPU)
    assert names(sch) == ["A_shared", "B_shared", "C", "C_local"]
    assert [kind for _, kind in nest(sch, "C")[:4]] == ["blockIdx.x", "vthread.x", "threadIdx.x", "serial"]
    assert (shared_depth(sch, "C_local"), shared_depth(sch, "A_shared"), len(nest(sch, "A_shared"))) == (3, 4, 5)


@pytest.mark.parametrize(("n", "fewest"), [(8, 1), (9, 32)])
def test_a_warp_is_the_least_only_above_two_warps_of_outputs(n, fewest):
    (sch,) = wb.design_space(matmul(8, n, 4), f"{GPU} -max_threads_per_block=512")
    assert notes(sch, "C")["meta_schedule.thread_extent_low_inclusive"] == fewest
    assert notes(sch, "C")["meta_schedule.thread_extent_high_inclusive"] == 512


@pytest.mark.parametrize(
    ("dtype", "lengths"),
    [
        ("float32", [1, 2, 3, 4]),
        ("float16", [1, 2, 4, 8]),
        ("int8", [1, 2, 3, 4, 8, 16]),
        ("int32", [1, 2, 3, 4, 8, 16]),
    ],
)
def test_vector_lengths_depend_on_the_type(dtype, lengths):
    (sch,) = wb.design_space(matmul(dtype=dtype), GPU)
    assert [draw.arguments[0] for draw in calls(sch, "sample_categorical")[:2]] == [lengths, lengths]


def test_may_offers_no_cache_and_then_one_at_each_level():
    plain, *cached = tiled(matmul(), MultiLevelTiling("SSRSRS", reuse_write=reuse("may", 1, 2)))
    assert names(plain) == ["C"]
    assert [shared_depth(sch, "C_global") for sch in cached] == [2, 4]


def test_may_uses_an_elementwise_consumer_as_the_cache_but_not_a_transpose():
    rule = MultiLevelTiling("SSRSRS", reuse_write=reuse("may", 1, 2))
    sketches = tiled(matmul(epilogue=relu), rule)
    assert [shared_depth(sch, "biased") for sch in sketches] == [2, 4, 0]
    assert not any("C_global" in names(sch) for sch in sketches)
    assert ["C_global" in names(sch) for sch in tiled(matmul(epilogue=transposed), rule)] == [False, True, True]


def test_the_level_annotation_makes_a_cache_compulsory_unless_reuse_is_off():
    program = matmul(annotations={"meta_schedule.write_cache_level": [2]})
    (cached,) = wb.design_space(program, CPU)
    (plain,) = tiled(program, MultiLevelTiling("SSRSRS", reuse_write=reuse("no")))
    assert (shared_depth(cached, "C_global"), names(plain)) == (4, ["C"])


def test_a_write_cache_inside_the_reduction_is_refused_by_its_level():
    with pytest.raises(wb.ScheduleError, match="Level 2 of SRS"):
        tiled(matmul(), MultiLevelTiling("SRS", reuse_write=reuse("must", 2)))


def test_read_levels_multiply_write_levels():
    rule = MultiLevelTiling("SSRS", reuse_read=reuse("must", 2, 3), reuse_write=reuse("must", 1, 2))
    sketches = tiled(matmul(8, 12, 6), rule)
    assert [(shared_depth(s, "C_global"), shared_depth(s, "A_global")) for s in sketches] == [
        (2, 4), (2, 5), (4, 4), (4, 5),
    ]  # fmt: skip
    assert_keeps_meaning(sketches[-1])


def test_only_blocks_with_reuse_are_tiled():
    a, k = wb.placeholder((8, 8), "float32", name="A"), wb.reduce_axis(8, name="k")
    gram = wb.program([a], [wb.compute((8, 8), lambda i, j: wb.sum(a[i, k] * a[j, k], axis=k), name="C")])
    for program in (gram, row_sum(), add(8, 8), matmul(1, 1, 8)):
        assert len(wb.design_space(program, CPU, rules=[MultiLevelTiling("SSRS")])[0].trace) == 0


def test_a_filter_adds_blocks_and_never_excludes_one():
    everything = MultiLevelTiling("SSRS", reuse_read=reuse("must", 3), filter_fn=lambda sch, block: True)
    (added,) = tiled(add(8, 8), everything)
    (kept,) = tiled(matmul(), MultiLevelTiling("SSRS", filter_fn=lambda sch, block: False))
    assert (len(nest(added, "C")), len(nest(kept, "C"))) == (6, 7)
    assert_keeps_meaning(added)


def test_a_scalar_input_is_fetched_in_a_loop_of_its_own():
    a, scale = wb.placeholder((64, 8), "float32", name="A"), wb.placeholder((), "float32", name="scale")
    k = wb.reduce_axis(8, name="k")
    program = wb.program([a, scale], [wb.compute((64,), lambda i: wb.sum(a[i, k] * scale[()], axis=k), name="C")])
    (sch,) = wb.rules.candidates(wb.design_space(program, GPU), GPU)
    assert wb.build(sch, GPU).check().ok


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"structure": "SXR"}, "letters S and R"),
        ({"tile_binds": ["warp"]}, "tile_binds"),
        ({"max_innermost_factor": 0}, "max_innermost_factor"),
        ({"vector_load_lens": [0]}, "vector_load_lens"),
        ({"reuse_read": reuse("may", 1)}, "one of no, must"),
        ({"reuse_write": {"req": "must"}}, "exactly the keys"),
        ({"reuse_write": reuse("must", 9)}, "has 3 levels"),
        ({"reuse_write": reuse("must", 1, scope="texture")}, "scope"),
    ],
)
def test_bad_parameters_are_refused_at_once(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        MultiLevelTiling(**{"structure": "SRS"} | arguments)
