import pytest

import workbench as wb
from support.checks import assert_keeps_meaning
from support.workloads import CPU, GPU, add, calls, matmul, names, nest, nests, norm, notes, relu, row_sum, softmax
from workbench import rules


def applied(rule, program, block, target=GPU):
    return rule.initialize(target).apply(wb.Schedule(program), block)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((3, 7), [(1, "blockIdx.x"), (21, "threadIdx.x")]),
        ((7, 9), [(2, "blockIdx.x"), (32, "threadIdx.x")]),
        ((520, 513), [(256, "blockIdx.x"), (1024, "threadIdx.x"), (2, "serial")]),
    ],
)
def test_auto_bind_draws_nothing_where_there_is_no_choice(shape, expected):
    (sch,) = applied(rules.AutoBind(), add(*shape), "C")
    assert nest(sch, "C") == expected
    assert not calls(sch, "sample_categorical")


def test_auto_bind_takes_its_thread_limit_from_the_target():
    (sch,) = applied(rules.AutoBind(max_threads_per_block=64), add(64, 64), "C", "opencl")
    assert calls(sch, "sample_categorical")[0].arguments[0] == [32, 64, 128, 256]
    (sch,) = rules.AutoBind(max_threads_per_block=64).apply(wb.Schedule(add(64, 64)), "C")
    assert calls(sch, "sample_categorical")[0].arguments[0] == [32, 64]
    with pytest.raises(ValueError, match="max_threads_per_block"):
        rules.AutoBind().initialize(CPU)
    with pytest.raises(wb.WorkbenchError, match="no thread limit"):
        rules.AutoBind().apply(wb.Schedule(add(4, 4)), "C")


def test_a_block_with_no_spatial_loop_is_bound_through_a_unit_loop():
    x, k = wb.placeholder((9,), "float32", name="X"), wb.reduce_axis(9, name="k")
    (sch,) = applied(rules.AutoBind(), wb.program([x], [wb.compute((), lambda: wb.sum(x[k], axis=k), name="S")]), "S")
    assert nest(sch, "S") == [(1, "blockIdx.x"), (1, "threadIdx.x"), (9, "serial")]


def test_a_block_with_threads_gets_a_grid_and_one_with_only_a_grid_is_refused():
    sch = wb.Schedule(add(6, 32))
    gridded = sch.copy()
    sch.bind("j", "threadIdx.x")
    rules.bind_block(sch, "C")
    assert nest(sch, "C") == [(6, "blockIdx.x"), (32, "threadIdx.x")]
    gridded.bind("i", "blockIdx.x")
    with pytest.raises(wb.ScheduleError, match="no threadIdx loop"):
        rules.bind_block(gridded, "C")


def stage_before_a_sum(element, annotations=None, reduces=True):
    x, k = wb.placeholder((8, 8), "float32", name="X"), wb.reduce_axis(8, name="k")
    p = wb.compute((8, 8), lambda i, j: element(x, i, j), name="P", annotations=annotations or {})
    return wb.program([x], [wb.compute((8,), lambda i: wb.sum(p[i, k], axis=k) if reduces else p[i, 0], name="S")])


def survives(program, kind):
    (inline,) = [rule for rule in rules.default_rules(kind) if isinstance(rule, rules.AutoInline)]
    return "P" in names(inline.apply(wb.Schedule(program), "P")[0])


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i, j: wb.exp(x[i, j]),
        lambda x, i, j: wb.if_then_else(j < 4, x[i, j], 0.0),
        lambda x, i, j: x[j, i],
        lambda x, i, j: x[i, i],
    ],
)
def test_a_costly_stage_stays_only_on_a_cpu_and_only_if_something_reduces(element):
    assert survives(stage_before_a_sum(element), "llvm")
    assert not survives(stage_before_a_sum(element), "cuda")
    assert not survives(stage_before_a_sum(element, reduces=False), "llvm")


def test_a_cheap_stage_is_inlined_unless_it_asks_not_to_be():
    def doubled(x, i, j):
        return x[i, j] * 2

    assert not survives(stage_before_a_sum(doubled), "llvm")
    assert survives(stage_before_a_sum(doubled, {"meta_schedule.inline_rule": "disable"}), "cuda")


def test_an_epilogue_folds_into_the_write_back_on_a_gpu():
    (sch,) = wb.design_space(matmul(8, 8, 4, epilogue=relu), GPU)
    assert names(sch) == ["A_shared", "B_shared", "C", "C_local"]
    assert_keeps_meaning(sch)


def test_a_constant_scalar_is_inlined_unless_it_is_an_output():
    x, two = wb.placeholder((4,), "float32", name="X"), wb.compute((), lambda: 2.0, name="two")
    y = wb.compute((4,), lambda i: x[i] * two[()], name="Y")
    for outputs, expected in (([y], ["Y"]), ([two, y], ["two", "Y"])):
        assert names(applied(rules.InlineConstantScalars(), wb.program([x], outputs), "two")[0]) == expected


def test_rfactor_is_offered_for_each_piece_and_then_not_at_all():
    outer, inner, untouched = applied(rules.AddRFactor(), row_sum(4, 36), "S", CPU)
    pieces = calls(outer, "sample_perfect_tile")[0].keywords["decision"]
    assert [sch.program.sites[0].block.buffer.shape for sch in (outer, inner)] == [(4, piece) for piece in pieces]
    assert notes(outer, "S") == {"meta_schedule.random_compute_producer": 1}
    assert len(untouched.trace) == 0
    assert_keeps_meaning(inner)


@pytest.mark.parametrize(("shape", "count"), [((8, 8, 65), 3), ((8, 8, 64), 1), ((5, 13, 128), 1)])
def test_a_matmul_gets_split_k_only_with_few_outputs_and_a_longer_k(shape, count):
    assert len(applied(rules.AddRFactor(), matmul(*shape), "C", CPU)) == count


def test_a_reduction_joins_its_consumer_and_shares_its_threads():
    fused, untouched = applied(rules.CrossThreadReduction([16]), norm(), "squares")
    assert nests(fused) == {
        "squares": [(1, "serial"), (3, "serial"), (60, "serial"), (16, "threadIdx.x")],
        "norm": [(1, "serial"), (16, "threadIdx.x")],
    }
    assert fused.program.sites[0].block.buffer.scope == "shared"
    assert len(untouched.trace) == 0


def test_two_reductions_in_one_launch_keep_one_thread_count_whatever_is_drawn():
    both = next(sch for sch in wb.design_space(softmax(), GPU) if len(sch.program.body) == 1)
    counts = [
        {extent for loops in nests(sch).values() for extent, kind in loops if kind == "threadIdx.x"}
        for sch in rules.candidates(both, GPU, 6, postprocessors=[])
    ]
    assert all(len(one) == 1 for one in counts)
    assert len(set().union(*counts)) > 1


def test_cross_thread_reduction_is_inert_without_threads():
    with pytest.warns(UserWarning, match="has no threads"):
        (sch,) = applied(rules.CrossThreadReduction(), row_sum(), "S", CPU)
    assert len(sch.trace) == 0


def test_the_root_is_given_an_unroll_step_only_if_something_reduces():
    rule = rules.ParallelizeVectorizeUnroll(16, -1, [8], unroll_explicit=False)
    assert applied(rule, add(4, 4), "root", CPU)[0].program.annotations == {"meta_schedule.parallel": 64}
    assert applied(rule, row_sum(), "root", CPU)[0].program.annotations["meta_schedule.unroll_implicit"] == 8


def test_partial_results_are_placed_after_their_total():
    sch = wb.design_space(norm(), CPU)[0]
    assert [draw.arguments[0] for draw in calls(sch, "sample_compute_location")] == ["squares", "squares_rf"]
    assert notes(sch, "squares") == {}


def test_a_registered_rule_takes_its_block_from_the_others_and_the_most_specific_key_wins():
    @rules.register("gpu", "rows_apart")
    def on_any_gpu(sch, block):
        sch.unroll("j")

    @rules.register("cuda", "rows_apart")
    def on_cuda(sch, block, target):
        sch.split("j", [None, target.thread_warp_size])

    program = add(4, 64, {"schedule_rule": "rows_apart"})
    assert nest(wb.design_space(program, GPU)[0], "C") == [(4, "serial"), (2, "serial"), (32, "serial")]
    assert nest(wb.design_space(program, "metal")[0], "C") == [(4, "serial"), (64, "unrolled")]


def test_an_unregistered_rule_warns_and_none_keeps_every_rule_away():
    with pytest.warns(UserWarning, match="No rule 'missing' is registered for cuda or gpu"):
        (sch,) = wb.design_space(add(4, 4, {"schedule_rule": "missing"}), GPU)
    assert nest(sch, "C") == [(1, "blockIdx.x"), (16, "threadIdx.x")]
    assert len(wb.design_space(add(4, 4, {"schedule_rule": "None"}), GPU)[0].trace) == 0
