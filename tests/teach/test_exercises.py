"""What a teacher can write, and what a student is told."""

from dataclasses import replace

import pytest

import workbench as wb
from workbench.teach import Exercise, goals
from workbench_widgets import Workbench


def scale(factor=2):
    @wb.loops
    def program(A: wb.float32[8, 8]):
        for i in range(8):
            for j in range(1, 8):
                A[i, j] = factor * A[i, j - 1]

    return program


@pytest.fixture
def exercise():
    return Exercise("Rows", scale(), goals.outer_parallel(), hints=["first", "second"])


def solved(sch):
    sch.parallel("i")
    return sch


def test_a_solution_is_run(exercise):
    verdict = exercise.check(solved(exercise.start()))

    assert verdict and verdict.ok
    assert repr(verdict).startswith("Solved: Rows") and "correct on the CPU" in repr(verdict)
    assert not exercise.check(exercise.start())


def test_code_that_computes_something_else_fails(exercise):
    sch = exercise.start()
    sch.step = replace(sch.step, program=solved(wb.Schedule(scale(3))).program, parent=sch.step)
    goal, run = exercise.check(sch).findings

    assert goal and not run and "WRONG" in run.detail


def test_the_program_may_be_written_again_or_loaded_but_not_changed(exercise, tmp_path):
    solved(exercise.start()).save(tmp_path / "answer.json")

    assert exercise.check(wb.load(tmp_path / "answer.json"))
    assert exercise.check(solved(wb.Schedule(scale())))
    assert "This is another" in repr(exercise.check(solved(wb.Schedule(scale(3)))))


def test_a_widgets_schedule_is_checked_and_left_alone(exercise):
    bench = Workbench(exercise.start(), target="cpu", auto=False)
    solved(bench.schedule)

    assert exercise.check(bench.schedule) and len(bench.history) == 2
    with pytest.raises(wb.WorkbenchError, match=r"bench\.schedule, not Workbench"):
        exercise.check(bench)


def test_a_half_made_start_is_copied():
    start = wb.Schedule(scale())
    start.split("j", [None, 4])
    exercise = Exercise("Half made", start, goals.outer_parallel())
    solved(start)

    assert [loop.kind for loop in exercise.start().get_loops("A")] == ["serial"] * 3
    assert exercise.program is start.original


def test_a_goal_for_a_gpu_sets_the_target_and_a_failure_to_build_is_told_once():
    exercise = Exercise("GPU", scale(), [goals.coalesced(), goals.fills_gpu(1, 1)])
    verdict = exercise.check(exercise.start())

    assert exercise.target.kind == "cuda" and not any(verdict.findings)
    assert repr(verdict).count("is not on the GPU yet") == 1


def test_any_function_is_a_goal_and_cannot_change_the_schedule():
    def three_loops(sch):
        count = len(sch.get_loops("A"))
        return count == 3, f"There are {count}."

    def could_be_parallel(sch):
        """The loop j could be parallel."""
        sch.parallel("j")
        return True

    exercise = Exercise("Own", scale(), [three_loops, could_be_parallel, lambda sch: bool(solved(sch))])
    sch = exercise.start()
    named, refused, meddling = exercise.check(sch).findings

    assert repr(named) == "✗ Three loops. There are 2."
    assert refused.text == "The loop j could be parallel." and "cannot be parallel" in refused.detail
    assert meddling and sch.get_loops("A")[0].kind == "serial"


@pytest.mark.parametrize("answer", [None, "not yet", 3, ("yes", "no")])
def test_a_goal_that_gives_no_clear_answer_never_passes(answer):
    exercise = Exercise("Unclear", scale(), lambda sch: answer)
    with pytest.raises(wb.WorkbenchError, match="must return True or False"):
        exercise.check(exercise.start())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goals": []}, "has no goal"),
        ({"goals": "make it fast"}, "not 'make it fast'"),
        ({"start": "A"}, "needs a program"),
        ({"hints": [1]}, "are strings"),
        ({"target": "abacus"}, "abacus"),
    ],
)
def test_a_badly_made_exercise_is_refused_at_once(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        Exercise(**{"title": "Bad", "start": scale(), "goals": goals.one_nest(), **arguments})


@pytest.mark.parametrize("name", sorted(set(goals.__all__) - {"Finding", "Goal"}))
def test_a_goal_that_was_not_called_is_refused(name):
    with pytest.raises(wb.WorkbenchError, match=rf"call it: goals.{name}\("):
        Exercise("Bad", scale(), getattr(goals, name))


def test_hints_come_one_at_a_time_and_only_when_asked_for(exercise):
    assert "first" not in repr(exercise) + exercise._repr_html_() + repr(exercise.check(exercise.start()))
    assert [exercise.hint().given for _ in range(3)] == [("first",), ("first", "second"), ("first", "second")]
    assert repr(Exercise("None", scale(), goals.one_nest()).hint()) == "This exercise has no hints."


def test_text_stays_text():
    text = '<img src=x> & `a<b` "c"'
    exercise = Exercise(text, scale(), goals.Goal(text, lambda sch: (False, text)), task=text, hints=text)

    for shown, times in ((exercise, 3), (exercise.check(exercise.start()), 3), (exercise.hint(), 1)):
        html = shown._repr_html_()
        assert "<img" not in html and html.count("&lt;img src=x&gt; &amp; <code>a&lt;b</code>") == times


def test_an_inaccurate_program_is_not_held_against_its_schedule():
    @wb.loops
    def lossy(A: wb.float32[8, 8]):
        for i in range(8):
            for j in range(8):
                A[i, j] = (A[i, j] + 1e6) - 1e6

    exercise = Exercise("Rows", lossy, goals.outer_parallel())
    verdict = exercise.check(solved(exercise.start()))

    assert verdict and "It is inaccurate" in repr(verdict)
