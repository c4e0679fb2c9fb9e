from functools import partial

import pytest

import workbench as wb
from workbench.rules import Rule


def matmul():
    return wb.Schedule(wb.ops.matmul(64, 64, 64))


def titles(sch, *rules):
    usual = {suggestion.title for suggestion in wb.suggest(sch)}
    return [found.title for found in wb.suggest(sch, "cuda", rules=list(rules)) if found.title not in usual]


def row_per_block(sch):
    """A thread block for each row,
    and a thread for each column.

    This paragraph is not shown.
    """
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")


def test_a_plain_function_comes_first_with_its_gain_and_the_others_stay():
    sch = matmul()

    first, *others = wb.suggest(sch, "cuda", rules=[row_per_block])

    assert (first.title, first.reason) == (
        "row_per_block",
        "A thread block for each row, and a thread for each column.",
    )
    assert first.gain > 0 and not sch.step.parent
    assert [other.title for other in others] == [other.title for other in wb.suggest(sch)]
    first.apply(sch)
    assert wb.build(sch, "cuda").check().ok
    assert titles(sch, row_per_block) == []


def test_a_function_of_a_block_is_tried_on_each():
    def unroll_sum(sch, block):
        if block.name != "exp":
            sch.split(sch.get_loops(block)[-1], [None, 4])

    sch = wb.Schedule(wb.ops.softmax(8, 16))

    expected = {f"unroll_sum, on {block.name}" for block in sch.blocks() if block.name != "exp"}
    assert set(titles(sch, unroll_sum)) == expected and len(expected) > 1


def test_every_kind_of_rule_is_taken():
    class Halve(Rule):
        def apply(self, sch, block):
            sch = sch.copy()
            sch.split("k", [2, None])
            return [sch]

    def several(sch, target):
        for factor in (4, target.gpu.warp):
            way = sch.copy()
            way.split("k", [None, factor])
            yield way

    rules = [Halve(), several, lambda sch: sch.split("k", [None, 8]), partial(wb.moves.tile, block_tile=(16, 16))]

    assert set(titles(matmul(), *rules)) == {"Halve", "several", "several (2)", "Your rule", "tile"}


def test_a_refusal_or_no_change_is_no_suggestion_and_no_warning(recwarn):
    assert titles(matmul(), lambda sch: sch.bind("k", "blockIdx.x"), lambda sch, block: []) == []
    assert not recwarn


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda sch: 1 / 0, "raised ZeroDivisionError"),
        (lambda sch: matmul(), "must go on from the schedule that it is given"),
        (lambda sch: sch.bind(sch.fuse("i", "j"), "threadIdx.x"), "cannot be built.*4,?096"),
    ],
)
def test_a_failing_rule_is_a_warning_and_the_others_go_on(rule, message):
    with pytest.warns(UserWarning, match=message):
        assert titles(matmul(), rule, row_per_block) == ["row_per_block"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [(["tile"], "A rule is a function"), ([Rule], "is a class"), ([lambda: 0], r"must take \(sch\) or \(sch, block\)")],
)
def test_what_is_no_rule_is_refused(rules, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.suggest(matmul(), rules=rules)
