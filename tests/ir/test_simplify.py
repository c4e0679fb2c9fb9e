"""The simplifier and the intervals, against enumeration."""

import pytest

from support.random_indices import points, random_bound, random_facts, random_index, random_vars
from workbench.ir.index import Bound, Var
from workbench.ir.printer import format_index
from workbench.ir.simplify import NEVER, holds, interval, simplify, simplify_bound, simplify_bounds


def indices(cases, count):
    for _, rng in cases.each(range(count)):
        variables = random_vars(rng)
        index = random_index(rng, variables)
        yield rng, variables, index, random_facts(rng, variables, index)


def test_an_interval_holds_every_value(cases):
    for _, variables, index, facts in indices(cases, 1500):
        low, high = interval(index, facts)
        assert all(low <= index.evaluate(point) <= high for point in points(variables, facts)), (index, facts)


def test_simplifying_keeps_every_value(cases):
    for _, variables, index, facts in indices(cases, 1500):
        simple = simplify(index, facts)
        assert all(simple.evaluate(at) == index.evaluate(at) for at in points(variables, facts)), (index, facts)


def test_a_simplified_condition_holds_at_the_same_points(cases):
    for rng, variables, index, facts in indices(cases, 1500):
        bound = random_bound(rng, index, variables)
        simple = simplify_bound(bound, facts)
        assert points(variables, (*facts, bound)) == points(variables, (*facts, *filter(None, [simple]))), bound
        assert points(variables, (*facts, bound)) == points(variables, simplify_bounds((*facts, bound))), bound


def test_a_printed_index_is_python_for_the_same_value(cases):
    for _, variables, index, _ in indices(cases, 500):
        code = compile(format_index(index), "index", "eval")
        for point in points(variables)[::7]:
            assert eval(code, {var.name: value for var, value in point.items()}) == index.evaluate(point), index


A, B, F = Var("a", 8).index, Var("b", 4).index, Var("f", 96).index


@pytest.mark.parametrize(
    ("index", "text"),
    [
        ((A * 4 + B).digit(4), "a"),
        ((A * 4 + B).digit(1, 4), "b"),
        ((A * 4 + B).digit(8), "a // 2"),
        (F.digit(4) * 4 + F.digit(1, 4), "f"),
        (F.digit(2).digit(3), "f // 6"),
        (F.digit(1, 12).digit(1, 4), "f % 4"),
        ((B * -1 + 3).digit(4), "0"),
    ],
)
def test_splitting_and_fusing_cancel(index, text):
    assert format_index(simplify(index)) == text


def test_a_guard_settles_what_the_extents_cannot():
    position = A * 4 + B
    assert not holds(Bound(position + 2, None, 32))
    assert holds(Bound(position + 2, None, 32), (Bound(position, None, 30),))
    assert simplify_bound(Bound(position, 30, None), (Bound(position, None, 30),)) == NEVER


def test_a_guard_on_whole_vectors_loses_its_lane():
    assert simplify_bound(Bound(A * 4 + B, None, 20)) == Bound(A, None, 5)


@pytest.mark.parametrize("pieces", [(2, 8, 4), (4, 8), (8, 4), (7, 4), (2, 6)])
def test_digits_that_were_simplified_apart_join_again(pieces):
    tile = Var("block", 500).index
    for extent in pieces:
        tile = tile * extent + Var("thread", extent).index

    for height in range(2, 16):
        for width in range(2, 17):
            image, row = simplify(tile.digit(height * width)), simplify(tile.digit(width, height))
            column = simplify(tile.digit(1, width))
            assert simplify((image * height + row) * width + column) == tile
