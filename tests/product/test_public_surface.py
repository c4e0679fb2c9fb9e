"""A program written against a release keeps working."""

import ast
from pathlib import Path

import pytest

from product.public_surface import surface

RELEASED = Path(__file__).with_name("released_surface.txt").read_text().splitlines()


def parsed(call):
    """The names by position, those that a call may give by keyword, those that it must give, and its * and **."""
    given = ast.parse(f"def f{call}: ...").body[0].args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    required = positional[: len(positional) - len(given.defaults)]
    required += [each.arg for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
    stars = {star for star, taken in (("*", given.vararg), ("**", given.kwarg)) if taken}
    return positional, {each.arg for each in (*given.args, *given.kwonlyargs)}, set(required), stars


def accepts(new, old):
    if not old or not new:
        return old == new
    (positional, keywords, required, stars), before = parsed(new), parsed(old)
    in_place = positional == before[0] if "*" in before[3] else positional[: len(before[0])] == before[0]
    return in_place and keywords >= before[1] and required <= before[2] and stars >= before[3]


def test_every_released_name_still_takes_its_arguments():
    present = surface()
    released = {name: bracket + rest for name, bracket, rest in (line.partition("(") for line in RELEASED)}
    assert len(released) > 300
    assert [name for name, call in released.items() if name not in present or not accepts(present[name], call)] == []


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("(a, b=0, c=0, *, d=0)", True),
        ("(a=0, b=0)", True),
        ("(a, b)", False),
        ("(a, c=0, b=0)", False),
        ("(a, *, b=0)", False),
        ("(a, /, b=0)", False),
        ("(a, b=0, *, c)", False),
        ("", False),
    ],
)
def test_what_counts_as_a_break(new, kept):
    assert accepts(new, "(a, b=0)") is kept
