"""A program written against a release keeps working."""

import ast
from pathlib import Path
from typing import NamedTuple

import pytest

from product.public_surface import finder, parameters, surface

RELEASED = Path(__file__).with_name("released_surface.txt").read_text().splitlines()


class Call(NamedTuple):
    positional: list
    keywords: set
    required: set
    stars: set


def parsed(call):
    given = ast.parse(f"def f{call}: ...").body[0].args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    keywords = {each.arg for each in (*given.args, *given.kwonlyargs)}
    required = positional[: len(positional) - len(given.defaults)]
    required += [each.arg for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
    stars = {star for star, taken in (("*", given.vararg), ("**", given.kwarg)) if taken}
    return Call(positional, keywords, set(required), stars)


def accepts(new, old):
    """Whether every call that fits the parameters `old` fits `new`."""
    if not old or not new:
        return not old
    now, before = parsed(new), parsed(old)
    # With *args, a new positional parameter would take the first of them.
    leading = now.positional if "*" in before.stars else now.positional[: len(before.positional)]
    keeps_names = leading == before.positional and now.keywords >= before.keywords
    return keeps_names and now.required <= before.required and now.stars >= before.stars


def broken(lines):
    find = finder()
    found = []
    for line in lines:
        path, bracket, rest = line.partition("(")
        if not any(accepts(parameters(entry), bracket + rest) for entry in find(path)):
            found.append(line)
    return found


def test_every_released_name_still_takes_its_arguments():
    assert len(RELEASED) > 300
    assert broken(RELEASED) == []


def test_the_surface_of_the_next_release_can_be_checked():
    assert broken(surface()) == []


def test_a_lost_name_or_parameter_is_noticed():
    lost = ["wb.gone", "wb.Kernel.gone", "wb.winograd.compare -> gone", "wb.gone -> name", "wb.exp(x, gone=0)"]
    assert broken(lost) == lost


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
