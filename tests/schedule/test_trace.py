"""A trace's targets mean what they mean in Python."""

import pytest

import workbench as wb


@pytest.mark.parametrize(
    ("targets", "use"),
    [
        ("*rest, k", "k, *rest"),
        ("i, *rest", "*rest[::-1], i"),
        ("i, *rest, k", "rest[0], k, i"),
        ("i, j, *rest, k", "k, *rest, j"),
        ("(*rest,)", "rest[1], rest[0]"),
    ],
)
def test_a_starred_target_collects_the_spare_results(targets, use):
    text = f'{targets} = sch.get_loops("C")\nsch.reorder({use})'
    trace = wb.Trace.from_python(text)
    applied, executed = wb.Schedule(wb.ops.matmul(2, 3, 4)), wb.Schedule(wb.ops.matmul(2, 3, 4))

    trace.apply(applied)
    exec(text, {"sch": executed})

    assert trace.as_python() == text
    assert str(applied) == str(executed) != str(executed.original)
