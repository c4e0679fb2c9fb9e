"""Handles, names, undo and copies."""

import inspect
import pickle

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, block_names, loops_around, refusal, row_reduction


def matmul():
    return wb.Schedule(wb.ops.matmul(8, 8, 8))


def test_queries():
    sch = wb.Schedule(wb.ops.softmax(2, 3))
    assert block_names(sch.get_child_blocks(block_or_loop=sch.get_block(name="root"))) == block_names(sch.blocks())
    assert block_names(sch.get_producers(block="softmax")) == ["shifted_exp", "row_total"]
    assert block_names(sch.get_consumers(block="shifted_exp")) == ["row_total", "softmax"]
    assert [(loop.name, loop.extent, loop.kind) for loop in sch.get_loops(block="row_max")] == [
        ("im", 2, "serial"),
        ("km", 3, "serial"),
    ]
    assert len(sch.trace) == 0


def test_handles_follow_what_they_refer_to():
    sch = matmul()
    block, (i, j, _) = sch.get_block("C"), sch.get_loops("C")
    sch.reorder(j, i)
    sch.parallel(j)
    sch.decompose_reduction(block, i)
    assert (block.name, j.kind, sch.get_loops(block)[:2]) == ("C_update", "parallel", [j, i])


@pytest.mark.parametrize("by_name", [False, True])
def test_a_stale_handle_names_the_step_that_replaced_it(by_name):
    sch = wb.Schedule(wb.ops.softmax(8, 8))
    loop, block = ("i", "shifted_exp") if by_name else (sch.get_loops("softmax")[0], sch.get_block("shifted_exp"))
    sch.split(loop, [2, 4])
    sch.compute_inline(block)
    sch.unroll("j")
    assert "`i0, i1 = sch.split(i, factors=[2, 4])`" in str(refusal(sch, "parallel", loop))
    assert '`sch.compute_inline("shifted_exp")`' in str(refusal(sch, "get_loops", block))


def test_a_handle_of_an_undone_step_or_another_program_is_refused():
    sch = matmul()
    outer, _ = sch.split("i", [2, 4])
    sch.undo()
    assert "a step that was undone" in str(refusal(sch, "parallel", outer))
    assert "comes from another one" in str(refusal(sch, "cache_write", matmul().get_block("C"), 0, "local"))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (("get_block", "c"), "Choose from C."),
        (("split", "ii", [2, 4]), "Did you mean 'i'?"),
        (("split", "i"), "do not fit split(loop, factors"),
        (("split", 0, [2, 4]), "a loop or a loop's name"),
        (("cache_read", "root", 0, "local"), "the root is the whole program"),
        (("cache_read", "C", 0, "shard"), "Did you mean 'shared'?"),
        (("compute_at", "C", None), "a loop or a loop's name"),
        (("undo",), "nothing to undo"),
    ],
)
def test_slips_are_explained(call, advice):
    assert advice in str(refusal(matmul(), *call))


def test_numpy_integers_are_integers():
    sch = wb.Schedule(wb.ops.matmul(8, 8, 8), seed=np.int64(3))
    sch.split("i", np.array([2, 4]))
    assert sch.trace.as_python().endswith("factors=[2, 4])")


def test_undo_restores_the_program_the_trace_and_the_draws():
    sch = wb.Schedule(wb.ops.matmul(720, 8, 8))
    i, _, _ = sch.get_loops("C")
    drawn = sch.sample_perfect_tile(i, 3)
    sch.split(i, drawn)
    sch.undo()
    sch.undo()
    assert (sch.program, len(sch.trace)) == (sch.original, 0)
    assert sch.sample_perfect_tile(i, 3) == drawn


def test_a_copy_goes_its_own_way_with_the_same_handles():
    sch = row_reduction(8, 2)
    outer, inner = sch.split("i", [2, 4])
    twin = sch.copy()
    twin.reorder(inner, outer)
    sch.undo()
    assert loops_around(sch, "S") == [("i", 8), ("k", 2)]
    assert loops_around(twin, "S") == [("i1", 4), ("i0", 2), ("k", 2)]
    assert_keeps_meaning(twin)


def test_a_transaction_is_all_or_nothing_and_is_heard_once():
    sch, heard = matmul(), []
    sch.observe(lambda: heard.append(len(sch.get_loops("C"))))
    with pytest.raises(wb.ScheduleError), sch.transaction():
        sch.parallel(sch.split("k", [2, 4])[0])
    with sch.transaction():
        sch.split("i", [2, 4])
        sch.split("j", [2, 4])
    assert heard == [5]


def test_the_trace_is_short_and_runs_as_a_cell():
    sch = matmul()
    i, j, _ = sch.get_loops(sch.get_block("C"))
    tile = sch.sample_perfect_tile(i, 2, decision=[2, 4])
    outer, inner = sch.split(i, tile)
    sch.reorder(j, inner)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), outer, preserve_unit_loops=True)
    assert sch.trace.as_python().splitlines() == [
        'i, j, k = sch.get_loops("C")',
        "draw0, draw1 = sch.sample_perfect_tile(i, n=2, decision=[2, 4])",
        "i0, i1 = sch.split(i, factors=[draw0, draw1])",
        "sch.reorder(j, i1)",
        'sch.cache_write("C", 0, "local")',
        'sch.reverse_compute_at("C_local", i0, preserve_unit_loops=True)',
    ]
    again = matmul()
    exec(sch.trace.as_python(), {"sch": again})
    assert str(again) == str(sch)


def test_primitives_show_their_signatures_and_documentation():
    assert str(inspect.signature(matmul().compute_at)) == "(block, loop, preserve_unit_loops=False, index=-1)"
    assert wb.Schedule.split.__doc__.startswith("Cut a loop")


def test_a_long_schedule_pickles_without_its_observers():
    sch = wb.Schedule(wb.ops.matmul(8, 8, 8), seed=3)
    sch.observe(lambda: None)
    for value in range(400):
        sch.annotate("C", "note", value)
        sch.unannotate("C", "note")
    sch.split("i", [None, 3])

    twin = pickle.loads(pickle.dumps(sch))

    assert (str(twin), str(twin.trace), twin.seed) == (str(sch), str(sch.trace), 3)
    twin.undo()
    assert str(twin) == str(twin.original) == str(sch.original)


def test_the_step_of_another_program_brings_its_original_along(tmp_path):
    sch, other = wb.Schedule(wb.ops.softmax(4, 4)), wb.Schedule(wb.ops.matmul(8, 8, 8))
    other.split("k", [None, 3])

    sch.step = other.step
    sch.save(tmp_path / "moved.json")

    assert sch.original is other.original and str(wb.load(tmp_path / "moved.json")) == str(other)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda sch: sch.reorder(sch.get_loops("C")[::-1]), r"one by one.*Write reorder\(\*loops\)"),
        (lambda sch: sch.get_loops(sch.program.outputs[0]), "a block's name, not the tensor C"),
        (lambda sch: wb.Schedule(sch), r"a Schedule already. Its copy\(\)"),
        (lambda sch: wb.Schedule(sch.program, seed=10**5000), "thousands of digits"),
        (lambda sch: setattr(sch, "step", 3), "one that a schedule or a History gave, not 3"),
    ],
)
def test_a_likely_slip_is_named(mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake(wb.Schedule(wb.ops.matmul(8, 8, 8)))
