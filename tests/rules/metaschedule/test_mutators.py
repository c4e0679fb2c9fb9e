from math import prod

import pytest

import workbench as wb
from workbench import rules

GPU = "cuda -arch=sm_70"


def decisions(trace):
    return [each.keywords["decision"] for each in trace if "decision" in each.keywords]


def outcomes(mutator, sch, seeds=40):
    return [mutator.apply(sch, seed) for seed in range(seeds)]


def test_the_default_weights():
    def weights(kind):
        return {type(mutator).__name__[6:]: weight for mutator, weight in rules.default_mutators(kind).items()}

    llvm = {"TileSize": 0.9, "ComputeLocation": 0.05, "Unroll": 0.03, "Parallel": 0.02}
    assert all(weights(kind) == llvm for kind in ("llvm", "avx512", "vnni", "hexagon"))
    assert weights("cuda") == weights("cuda-tensorcore") == {"TileSize": 0.9, "Unroll": 0.08, "ThreadBinding": 0.02}
    assert weights("c") == {"TileSize": 0.9, "ComputeLocation": 0.05, "Unroll": 0.03}
    with pytest.raises(wb.WorkbenchError, match="Unknown rule kind"):
        rules.default_mutators("cudnn")


def test_a_generator_fills_only_unset_mutators_and_a_clone_has_its_own():
    filled, given = rules.PostOrderApply().initialize(GPU), rules.PostOrderApply(mutators=[]).initialize(GPU)
    twin = filled.clone()

    assert list(twin.mutators.values()) == list(filled.mutators.values()) == [0.9, 0.08, 0.02]
    assert twin.mutators.keys().isdisjoint(filled.mutators) and given.mutators == {}
    assert all(mutator.target == wb.Target(GPU) for mutator in filled.mutators)
    assert rules.PostOrderApply().clone().mutators is None and len(rules.Union([], mutators="c").mutators) == 3
    for bad in ({rules.MutateUnroll: 1}, {rules.MutateUnroll(): -1}, [len]):
        with pytest.raises(wb.WorkbenchError, match="weight"):
            rules.PostOrderApply(mutators=bad)


def test_a_tile_moves_one_divisor_and_keeps_its_limit():
    sch = wb.Schedule(wb.ops.matmul(48, 1, 8))
    i, j, _ = sch.get_loops("C")
    sch.split(i, sch.sample_perfect_tile(i, 3, max_innermost_factor=4, decision=[6, 4, 2]))
    sch.split(j, sch.sample_perfect_tile(j, 2))

    found = {tuple(decisions(trace)[0]) for trace in outcomes(rules.MutateTileSize(), sch, 200)}

    moved = {(3, 8, 2), (2, 12, 2), (1, 24, 2), (3, 4, 4), (12, 2, 2), (24, 1, 2), (6, 2, 4), (12, 4, 1), (6, 8, 1)}
    assert found == moved and all(prod(tile) == 48 for tile in found)


def test_each_mutator_changes_one_of_its_own_choices_and_drops_the_postprocessing():
    (sch,) = rules.candidates(wb.design_space(wb.ops.matmul(64, 64, 64), GPU), GPU)
    before = decisions(sch.trace)

    def changed(mutator):
        traces = outcomes(mutator, sch)
        assert not any("enter_postproc" in str(trace) for trace in traces)
        return {tuple(n for n, new in enumerate(decisions(trace)) if new != before[n]) for trace in traces}

    assert changed(rules.MutateTileSize()) == {(0,), (1,), (2,), (3,), (4,)}  # three tiles and two fetches
    assert changed(rules.MutateUnroll()) == {(5,)}
    assert changed(rules.MutateCategorical()) == {(3,), (4,), (5,)}
    assert rules.MutateThreadBinding().apply(sch) is rules.MutateComputeLocation().apply(sch) is None


@pytest.mark.parametrize(("tag", "expected"), [("threadIdx.x", {2}), ("threadIdx.y", set())])
def test_a_thread_count_is_drawn_again_by_the_remaining_weights(tag, expected):
    sch = wb.Schedule(wb.ops.matmul(256, 4, 4))
    count = sch.sample_categorical([32, 64, 128], [0.5, 0, 0.5], decision=0)
    sch.bind(sch.split("i", [None, count])[1], tag)

    assert {decisions(trace)[0] for trace in outcomes(rules.MutateThreadBinding(), sch) if trace} == expected


def test_a_location_takes_every_other_legal_value():
    def placed(seed, decision=None):
        sch = wb.Schedule(wb.ops.conv2d(1, 8, 8, 4, 4), seed)
        sch.compute_at("data_pad", sch.sample_compute_location("data_pad", decision))
        return sch

    legal = {decisions(placed(seed).trace)[0] for seed in range(40)}

    assert {decisions(trace)[0] for trace in outcomes(rules.MutateComputeLocation(), placed(0, -1))} == legal - {-1}


def test_the_number_of_jobs_changes_how_many_loops_are_fused():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 8))
    sch.split("i", [2, 4, 8])
    sch.annotate("root", "meta_schedule.parallel", 64)

    def parallel_extent(trace):
        trace.apply(fresh := wb.Schedule(sch.original))
        return rules.postprocess(fresh, "cpu").get_loops("C_update")[0].extent

    traces = outcomes(rules.MutateParallel(16).initialize("cpu -cores=4"), sch, 12)
    assert parallel_extent(sch.trace) == 4096 and set(map(parallel_extent, traces)) == {8, 64}
