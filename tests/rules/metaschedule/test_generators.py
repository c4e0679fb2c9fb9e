import pytest

import workbench as wb
from support.workloads import CPU, GPU, add, calls, matmul, names, nest, relu, row_sum
from workbench import rules


def test_a_rule_sees_the_root_then_consumers_and_never_a_new_or_vanished_block():
    seen = []

    def change(sch, block):
        if block.name == "relu":
            sch.compute_inline("biased")
            sch.cache_write("C", 0, "global")

    wb.design_space(matmul(epilogue=relu), CPU, rules=[change, lambda sch, block: seen.append(block.name)])
    assert seen == ["root", "relu", "C"]


def test_each_rule_reverses_the_order_of_the_sketches():
    def choose(sch, block):
        for factor in (2, 4):
            option = sch.copy()
            option.split("i", [None, factor])
            yield option

    def factors(*chosen):
        generator = rules.PostOrderApply(chosen, block_filter=lambda block: block.name == "C")
        return [nest(sch, "C")[1][0] for sch in wb.design_space(add(8, 8), CPU, generator=generator)]

    assert factors(choose) == [4, 2]
    assert factors(choose, lambda sch, block: None) == [2, 4]
    assert factors(choose, lambda sch, block: []) == []


def test_only_unset_lists_are_filled_and_only_once():
    generator = rules.PostOrderApply(postprocessors=[]).initialize(CPU)
    assert (generator.rules, generator.postprocessors) == (rules.default_rules("llvm"), [])
    assert generator.initialize(GPU).rules == rules.default_rules("llvm")
    assert rules.PostOrderApply("c").initialize(GPU).postprocessors == rules.default_postprocessors("cuda")


def test_a_clone_has_its_own_rules_and_unset_stays_unset():
    generator = rules.PostOrderApply([rules.AutoBind()])
    twin = generator.clone()
    assert twin.postprocessors is None
    twin.initialize("opencl")
    assert (generator.rules[0].max_threads_per_block, twin.rules[0].max_threads_per_block) == (None, 256)


def test_given_rules_need_no_target_and_the_defaults_do():
    assert len(wb.design_space(matmul(), None, rules="c")) == 3
    with pytest.raises(wb.WorkbenchError, match="has no rules"):
        wb.design_space(matmul(), None)


def test_a_union_joins_schedule_functions_in_order():
    def in_place(sch):
        sch.unroll("i")

    union = rules.Union([in_place, lambda sch: sch, rules.ScheduleFunction(lambda sch: [sch, sch.copy()])])
    assert [len(calls(sch, "unroll")) for sch in wb.design_space(add(4, 4), GPU, generator=union)] == [1, 0, 0, 0]
    assert union.members[0].postprocessors == []
    assert union.members[2].postprocessors == rules.default_postprocessors("cuda")
    assert not set(union.clone().members) & set(union.members)


def test_a_generator_of_ones_own_gets_no_defaults_and_is_told_what_it_lacks():
    class Unscheduled(rules.SpaceGenerator):
        def initialize(self, target):
            self.kind = target.kind

        def generate(self, program):
            return [wb.Schedule(program)]

    generator = Unscheduled()
    assert [names(sch) for sch in wb.design_space(row_sum(), GPU, generator=generator)] == [["S"]]
    assert (generator.kind, generator.postprocessors) == ("cuda", None)
    with pytest.raises(wb.WorkbenchError, match="Unscheduled does not define clone"):
        generator.clone()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "tpu"}, "Unknown target 'tpu'"),
        ({"rules": "arm"}, "Unknown rule kind 'arm'"),
        ({"rules": [rules.AutoBind]}, "AutoBind is a class"),
        ({"rules": [lambda sch: None]}, r"must take \(sch, block\)"),
        ({"rules": [lambda sch, block: 3]}, "must return nothing, a Schedule or a list"),
        ({"generator": lambda sch: [3]}, "must return nothing, a Schedule or a list"),
        ({"generator": 3}, "A generator is"),
        ({"generator": lambda sch: None, "rules": []}, "either rules or a generator"),
        ({"program": wb.Schedule(add(4, 4))}, "Pass its .original"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.design_space(**{"program": add(4, 4), "target": CPU} | arguments)


def test_a_space_that_explodes_is_refused():
    with pytest.raises(wb.WorkbenchError, match="10,000 sketches"):
        wb.design_space(add(4, 4), CPU, rules=[lambda sch, block: [sch] * 101])
