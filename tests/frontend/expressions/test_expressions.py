import numpy as np
import pytest

import workbench as wb

A = wb.placeholder((8,), name="A")
BYTES = wb.placeholder((8,), "int8", name="Bytes")
K = wb.reduce_axis(8, name="k")
VALUES = np.arange(8, dtype="float32") ** 2


def evaluated(element, size=8):
    return wb.evaluate(wb.program([A], [wb.compute((size,), element)]), VALUES)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        (lambda i: 1.5, "float32"),
        (lambda i: i, "int32"),
        (lambda i: i / 2, "float32"),
        (lambda i: A[i] > 0, "int32"),
        (lambda i: A[i] * np.float64(2) + i, "float32"),
        (lambda i: BYTES[i] + 1, "int8"),
        (lambda i: BYTES[i] + i, "int32"),
        (lambda i: BYTES[i] * 0.5, "float64"),
        (lambda i: BYTES[i] + BYTES[i].astype("uint8"), "int32"),
        (lambda i: A[i].astype("bfloat16") + A[i].astype(np.float16), "float32"),
        (lambda i: wb.sum(BYTES[K], K), "int32"),
        (lambda i: wb.max(BYTES[K], K), "int8"),
    ],
)
def test_the_type_of_a_stage(element, dtype):
    assert wb.compute((8,), element).dtype == dtype


@pytest.mark.parametrize(
    ("element", "positions"),
    [
        (lambda i: A[wb.minimum(wb.maximum(i - 2, 0), 7)], [0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 7, 7]),
        (lambda i: A[abs(i - 5)], [5, 4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 6]),
        (lambda i: wb.if_then_else(wb.any(i < 2, i >= 10), 0, A[i - 2]), [0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 0, 0]),
        (lambda i: wb.if_then_else(True & (i % 2 == 1), A[(i - 1) // 2], 0), [0, 0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5]),
        (lambda i: wb.if_then_else(i != 0, A[(i - 1) // 2], 0), [0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5]),
        (lambda i: A[wb.if_then_else(A[i // 2] > 5, 7, i // 4)], [0, 0, 0, 0, 1, 1, 7, 7, 7, 7, 7, 7]),
    ],
    ids=["clamp", "reflect", "pad", "dilate", "all but the first", "chosen by data"],
)
def test_reads_that_are_kept_inside_are_accepted(element, positions):
    np.testing.assert_array_equal(evaluated(element, 12), VALUES[positions])


@pytest.mark.parametrize(
    ("element", "example"),
    [
        (lambda i: A[i + 1], "B(i=7) reads A[8]"),
        (lambda i: A[-1], "B(i=0) reads A[-1]"),
        (lambda i: wb.sum(A[i + K], K), "B(i=1, k=7) reads A[8]"),
        (lambda i: wb.if_then_else(i > 0, A[i - 2], 0), "B(i=1) reads A[-1]"),
        (lambda i: wb.if_then_else(A[i] > 0, A[i - 1], 0), "B(i=0) reads A[-1]"),
        (lambda i: wb.if_then_else(wb.any(i < 7, i > 3), A[i + 1], 0), "B(i=7) reads A[8]"),
    ],
)
def test_a_read_that_can_leave_its_buffer_is_refused_with_an_example(element, example):
    with pytest.raises(wb.WorkbenchError) as refused:
        wb.compute((8,), element, name="B")
    assert example in str(refused.value)


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: wb.compute((8,), lambda i: max(A[i], 0)), "wb.maximum"),
        (lambda: wb.compute((8,), lambda i: A[i] if 0 < i < 3 else 0), "wb.if_then_else"),
        (lambda: wb.compute((8,), lambda i: [1, 2][i]), "wb.constant"),
        (lambda: wb.compute((8,), lambda i: A + 1), "whole tensor"),
        (lambda: wb.compute((8,), lambda i: A.astype("int32")[i]), "whole tensor"),
        (lambda: wb.compute((8,), lambda i: A[i] >> 1), "takes integers or conditions"),
        (lambda: wb.compute((8,), lambda i: A[i, 0]), "takes 1 indices, not 2"),
        (lambda: wb.compute((8,), lambda i: A[BYTES[i] > 0]), "which is a condition"),
        (lambda: wb.compute((8,), lambda i: A[i / 2]), "cannot be indexed by"),
        (lambda: wb.compute((8,), lambda i: A[i // 0]), "divides by zero"),
        (lambda: wb.compute((8,), lambda i: A[K]), "k, which is not one of its axes"),
        (lambda: wb.compute((8,), lambda i: wb.sum(A[K], K) / 8), "second stage"),
        (lambda: wb.compute((8,), lambda i: wb.sum(A[i], i)), "wb.reduce_axis"),
        (lambda: wb.compute((8,), lambda i: wb.max(A[i], 0)), "wb.maximum"),
        (lambda: wb.compute((8,), lambda i: wb.if_then_else(A[i], 1, 0)), "not a condition"),
        (lambda: wb.compute((8,), lambda i: BYTES[i] + 200), "200 does not fit in int8"),
        (lambda: wb.compute((8,), lambda i: i * 2**33), "does not fit in int32"),
        (lambda: wb.compute((8,), lambda i: None), "NoneType"),
        (lambda: wb.compute((8, 8), lambda i: 0), "has 2 dimensions"),
        (lambda: wb.compute((8,), max), "a Python function"),
        (lambda: wb.compute((8,), lambda i: 0, annotations={"a": object()}), "An annotation must be"),
        (lambda: wb.compute((8,), lambda i: 0, annotations={"a": 10**5000}), "14,000 bits"),
        (lambda: wb.compute((8,), lambda i: i + 10**5000), "limit of 2**63"),
        (lambda: wb.compute((1,), lambda i: A[i * 2**40 * 2**40]), "limit of 2**62"),
        (lambda: wb.placeholder((10**5000,)), "thousands of digits"),
        (lambda: wb.constant(np.broadcast_to(0, 10**10)), "10,000,000,000 entries"),
        (lambda: wb.placeholder((8, 0)), "whole number from 1"),
        (lambda: wb.placeholder((8.0,)), "whole number from 1"),
        (lambda: wb.placeholder((8,), "flaot32"), "Did you mean 'float32'"),
        (lambda: wb.placeholder((8,), name="two\nlines"), "on one line"),
        (lambda: wb.constant([[1, 2], [3]]), "rectangular"),
        (lambda: wb.constant([1, None]), "table of numbers"),
        (lambda: wb.constant([1, 300], "int8"), "300, which is not a value of int8"),
        (lambda: wb.program([], [wb.compute((8,), lambda i: A[i])]), "reads A, which is not among its inputs"),
        (lambda: wb.program([A, A], []), "listed twice"),
        (lambda: wb.program([A], [A]), "must come from wb.compute"),
        (lambda: wb.program([A], []), "at least one output"),
    ],
)
def test_mistakes_are_explained(define, advice):
    with pytest.raises(wb.WorkbenchError) as refused:
        define()
    assert advice in str(refused.value)


def test_numpys_strings_are_kept_as_plain_text():
    name, note = np.array(["B", "note"])
    sch = wb.Schedule(wb.program([A], [wb.compute((8,), lambda i: A[i], name=name)]))
    sch.annotate(sch.blocks()[0], note, note)
    assert sch.trace.as_python() == 'sch.annotate("B", "note", "note")'


def test_nested_choices_between_conditions_are_checked_in_linear_time():
    def element(i):
        inside = i < 7
        for _ in range(60):
            inside = wb.if_then_else(inside, i < 7, False)
        return wb.if_then_else(inside, A[i + 1], 0)

    program = wb.program([A], [wb.compute((8,), element)])
    assert wb.evaluate(program, np.arange(8, dtype=A.dtype)).tolist() == [1, 2, 3, 4, 5, 6, 7, 0]


def test_blocks_stand_in_order_of_definition_and_repeated_names_get_a_suffix():
    first = wb.compute((8,), lambda i: A[i] + 1, name="T")
    wb.compute((8,), lambda i: A[i], name="unused")
    second = wb.compute((8,), lambda i: A[i] * 2, name="T")
    last = wb.compute((8,), lambda i: second[i] - first[i], name="A")
    program = wb.program([A], [last, first])

    assert [(site.block.name, site.loops[0].name) for site in program.sites] == [
        ("T", "i"),
        ("T_1", "i_1"),
        ("A_1", "i_2"),
    ]
    np.testing.assert_array_equal(wb.evaluate(program, VALUES), [VALUES - 1, VALUES + 1])


def test_conditions_may_come_from_a_generator():
    np.testing.assert_array_equal(evaluated(lambda i: wb.all(i != n for n in (0, 2)), 4), [0, 1, 0, 1])


def test_a_table_does_not_take_the_name_of_a_users_loop():
    table = wb.constant(VALUES)
    program = wb.program([A], [wb.compute((8,), lambda i: A[i] * table[i])])
    assert [site.loops[0].name for site in program.sites] == ["i_1", "i"]


def test_axes_taken_by_a_star_never_repeat_a_name():
    (site,) = wb.program([], [wb.compute((2, 3, 4), lambda i1, *rest: i1 + rest[0])]).sites
    assert [axis.name for axis in site.block.axes] == ["i1", "i1_1", "i2"]


def test_a_comparison_with_a_long_index_does_not_wrap():
    np.testing.assert_array_equal(evaluated(lambda i: A[i].astype("int32") < i * 2**32, 3), [0, 1, 1])
    np.testing.assert_array_equal(evaluated(lambda i: A[i].astype("int32") < (i * 2**16) * (i * 2**16), 3), [0, 1, 1])
