"""Points as a user types them."""

from __future__ import annotations

import re
from dataclasses import replace
from fractions import Fraction

from workbench import WorkbenchError
from workbench_widgets.panes.winograd.variant import Axis

_INFINITY = ("∞", "inf", "infinity")
_FRACTION = re.compile(r"-?[0-9]{1,6}(/[1-9][0-9]{0,5})?")


def with_typed_points(axis: Axis, text: str, dtype: str) -> Axis:
    """It takes "0, ±1, 1/2, -2, ∞" and the like. Repeated fractions are kept, since a line can still show them."""
    words = _words(text)
    try:
        points = replace(axis, points=tuple(words), scales=None).algorithm(dtype).points
    except WorkbenchError:
        if len(words) != len(axis.default_points(dtype)) or not all(map(_FRACTION.fullmatch, words)):
            raise
        points = tuple(map(Fraction, words))
    return axis.with_points(points, dtype)


def _words(text: str) -> list[str]:
    joined = re.sub(r"(?<=[-+±/]) | (?=/)", "", " ".join(text.replace("−", "-").split()))
    words = []
    for word in re.findall(r"""[^\s,;()\[\]'"]+""", joined.replace("+-", "±")):
        if word.startswith("±"):
            words += [word[1:], f"-{word[1:]}"]
        elif word.lower() not in _INFINITY:
            words.append(word)
    return words
