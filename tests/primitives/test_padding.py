"""pad_einsum keeps values, and reads nothing outside its inputs."""

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, assert_kernel_is_right


@pytest.mark.parametrize("never", [lambda j: j > 5, lambda j: j * 2 == 3], ids=["past the end", "no whole number"])
def test_a_short_input_in_a_branch_that_is_never_taken_is_not_read_past_its_end(never):
    short = wb.placeholder((3,), name="A")
    full = wb.placeholder((7,), name="B")
    chosen = wb.compute((7, 4), lambda i, j: wb.if_then_else(never(j), short[i], full[i]), name="C")
    sch = wb.Schedule(wb.program([short, full], [chosen]))

    sch.pad_einsum("C", [4, 1])

    assert_keeps_meaning(sch)  # the interpreter checks the bounds of every access
    assert_kernel_is_right(sch, "cpu")
