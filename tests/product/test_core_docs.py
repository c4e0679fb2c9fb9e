"""The manuals of programs and schedules, and the two generated references, say what the code does."""

import doctest
from pathlib import Path

import pytest

import generate_api
import generate_primitives
from primitive_examples import before_and_after
from public_names import public_names
from support.checks import assert_keeps_meaning, assert_kernel_is_right
from workbench.primitives import PRIMITIVES

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["programs.md", "schedules.md"])
def test_the_examples_give_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testfile(str(DOCS / page), module_relative=False, optionflags=flags, encoding="utf-8")
    assert result.attempted > 0 and result.failed == 0


@pytest.mark.parametrize("generator", [generate_primitives, generate_api], ids=lambda module: module.PAGE.name)
def test_the_reference_is_current(generator):
    written = generator.PAGE.read_text(encoding="utf-8")
    assert written == generator.page(), f"Run: python docs/{generator.__name__}.py"


def test_every_public_name_has_a_docstring():
    assert [entry.path for entry in public_names() if not generate_api.is_documented(entry)] == []


@pytest.mark.parametrize("name", PRIMITIVES)
def test_each_example_in_the_reference_uses_its_primitive_and_keeps_the_meaning(name):
    before, after = before_and_after(name)

    assert name in [step.method for step in after.trace][len(before.trace) :]
    assert_keeps_meaning(after)
    assert_kernel_is_right(before if name == "tensorize" else after, "cpu")  # its fragments are not in one launch
