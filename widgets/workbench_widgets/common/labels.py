"""Readable labels for the names that primitives generate.

Splitting, fusing and caching each add to a name, which ends as `h_w1_co1_h_w2_co2`. Traces and scripts find loops and
blocks by name, so the names stay, and a label says what the thing is made of.
"""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import groupby

from workbench.ir.nodes import Loop, loops_of
from workbench.ir.program import Program
from workbench.schedule.step import Step

_LONGEST_LOOP = 9  # names of two loops, up to this long, read well as they are
_LONGEST_BLOCK = 18
_LINE = 24
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_CACHE_INITIALS = 2  # a copy's axis is its source's with an initial, and there are copies of copies


@lru_cache(maxsize=4)
def loop_labels(program: Program, original: Program) -> Mapping[str, str]:
    """By name, a label for each loop of `program`, which is a schedule of `original`. No two are the same.

    A long generated name becomes the original loops that it is made of: `h_w1_co1_h_w2_co2` is `h·w·co`. Loops that
    are made of the same ones are numbered in the program's order, as a split's are. Other names stay.
    """
    axes = {loop.name for loop in loops_of(original.body)}
    axes.update(axis.name for site in original.sites for axis in site.block.axes)
    alike = defaultdict(list)
    for loop in loops_of(program.body):
        alike[_made_of(loop, axes)].append(loop.name)

    labels = {}
    for label, names in alike.items():
        labels.update(dict.fromkeys(names, label))
        if len(names) > 1:
            for position, name in enumerate(name for name in names if name != label):
                labels[name] = label + str(position).translate(_SUBSCRIPTS)
    return labels


def relabelled(text: str, step: Step) -> str:
    """`text` with labels for the names of the loops and blocks at `step`. What is `quoted` is code, and stays."""
    if "_" not in text:
        return text
    labels = _labels_in_prose(step.program, step.original)
    return re.sub(r"`[^`]*`|\w+", lambda word: labels.get(word[0], word[0]), text)


@lru_cache(maxsize=4)
def _labels_in_prose(program: Program, original: Program) -> Mapping[str, str]:
    labels = dict(loop_labels(program, original))
    for site in program.sites:
        tensor, stages = block_label(site.block.name, original)
        if stages:
            labels[site.block.name] = f"{tensor} ({stages})"
    return labels


def block_label(name: str, original: Program) -> tuple[str, str]:
    """The tensor of `original` that a long name is derived from, and what has been done to it, in words.

    `kernel_pack_matrix_shared` is `("kernel_pack", "matrix shared")`. Any other name is `(name, "")`.
    """
    if len(name) <= _LONGEST_BLOCK:
        return name, ""
    tensors = {buffer.name for buffer in original.buffers} | {site.block.name for site in original.sites}
    stems = [tensor for tensor in tensors if name.startswith(f"{tensor}_")]
    if name in tensors or not stems:
        return name, ""
    stem = max(stems, key=len)
    stages = name.removeprefix(f"{stem}_").split("_")
    return stem, " ".join(stage for stage, _ in groupby(stages))


def wrapped(text: str) -> list[str]:
    """`text` in lines that fit a card, cut after underscores and spaces where it has any."""
    if len(text) <= _LINE:
        return [text]
    lines = [""]
    for word in re.split("(?<=[_ ])", text):
        for piece in textwrap.wrap(word, _LINE, drop_whitespace=False):
            if len(lines[-1]) + len(piece) > _LINE:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines]


def _made_of(loop: Loop, axes: Collection[str]) -> str:
    if loop.name in axes or "_" not in loop.name:
        return loop.name
    # A fused loop knows its parts, even where its name has had to drop some.
    names = [name for name, _ in loop.var.parts] or [loop.name]
    found = _axes_in("_".join(names), axes)
    is_short = len(loop.name) <= _LONGEST_LOOP and len(found) <= 2
    return loop.name if is_short or not found else "·".join(dict.fromkeys(found))


def _axes_in(name: str, axes: Collection[str]) -> list[str]:
    """The axes that `name` spells, in order, or none if a part of it is no axis."""
    found = []
    rest = name
    while rest:
        axis, length = _first_axis(rest, axes)
        if not axis:
            return []
        found.append(axis)
        rest = re.sub(r"^\d*(_\d+(?=_|$))*_?", "", rest[length:])
    return found


def _first_axis(name: str, axes: Collection[str]) -> tuple[str, int]:
    """The longest axis that `name` begins with, and where it ends."""
    for initials in range(_CACHE_INITIALS + 1):
        ends = [end for end in range(initials + 1, len(name) + 1) if not name[end : end + 1].isalpha()]
        for end in reversed(ends):
            if name[initials:end] in axes:
                return name[initials:end], end
    return "", 0
