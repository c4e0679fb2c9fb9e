"""Finds the loops of one iteration that a trace names and a smaller program lacks.

`compute_at` gives no loop to an axis of which it needs one value. A trace from a larger program still names that loop,
and unpacking by position would give its name to the loop outside it:

    *_, ai, ak = sch.get_loops("A_local")       8 rows: j, ai, ak       1 row: j, ak

A stored trace is only text, so its variables' names are the only record of which loops it meant: variables are named
after loops, and fresh loops after axes. A wrong guess cannot give a wrong result, since a unit loop changes nothing
and every later step is proved on the loop that it gets.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import dropwhile
from typing import Any, NamedTuple

from workbench.ir.index import Var
from workbench.ir.names import python_identifier
from workbench.ir.nodes import Site
from workbench.schedule.handles import LoopHandle
from workbench.schedule.instruction import Instruction
from workbench.schedule.step import Step


class _Alignment(NamedTuple):
    """A loop, or None for a missing one, for each name so far. `score` says how well the names agree with them."""

    score: int
    loops: tuple[Var | None, ...]


def align_lookup(step: Step, block: str, lookup: Instruction, variables: Mapping[str, Any]) -> tuple[Var | None, ...]:
    """The loop around `block` for each target of `lookup`, outermost first, with None for a missing one.

    It is empty if the names do not show that only unit loops are missing.
    """
    site = step.block_named(block)
    held = {name: value.var for name, value in variables.items() if isinstance(value, LoopHandle)}
    named_loops = set(held.values())
    names = list(lookup.target_names)
    loops = list(site.vars)
    if lookup.starred == 0:  # a recorded look-up stars just the outer loops that have a variable already
        names = names[1:]
        loops = list(dropwhile(lambda loop: loop in named_loops, loops))
    elif lookup.starred is not None:
        names[lookup.starred] = ""  # a list's name says nothing of any loop

    loopless_axes = _axes_without_loops(site)
    missing = len(names) - len(loops)
    if not 0 < missing <= len(loopless_axes):
        return ()
    if lookup.starred == 0 and held.get(names[0]) in site.vars:
        return ()

    # Names vary a little with the program's shape, so this is a sequence alignment. `best` has the best alignment of
    # the names so far for each number of loops that they use.
    best = {0: _Alignment(0, ())}
    for name in names:
        score_as_missing = 0
        if held.get(name) not in site.vars and _is_named_after_an_axis(name, step):
            score_as_missing = max(_likeness(name, axis) for axis in loopless_axes)
        options = []
        for used, (score, aligned) in best.items():
            if score_as_missing:
                options.append((used, _Alignment(score + score_as_missing, (*aligned, None))))
            if used == len(loops):
                continue
            loop = loops[used]
            if loop not in named_loops or held.get(name) is loop:
                options.append((used + 1, _Alignment(score + _likeness(name, loop), (*aligned, loop))))
        options.sort(key=lambda option: option[1].score)
        best = dict(options)  # the last for each key is its best
    return best[len(loops)].loops if len(loops) in best else ()


def _axes_without_loops(site: Site) -> list[Var]:
    own_loops = {loop.var for loop in site.loops if len(loop.sites) == 1}
    return [axis for axis, index in site.block.bindings.items() if own_loops.isdisjoint(index.vars)]


def _is_named_after_an_axis(variable: str, step: Step) -> bool:
    """As a recorded one is, perhaps with a cache's initial in front. Other names were typed, and go by position."""
    stems: set[str] = set()
    for site in (*step.original.sites, *step.program.sites):
        stems.update(_stem(python_identifier(axis.name)) for axis in site.block.axes)
    stem = _stem(variable)
    return stem in stems or stem[1:] in stems


def _stem(name: str) -> str:
    return name.partition("_")[0]


def _likeness(variable: str, var: Var) -> int:
    """How many letters the two names begin with in common."""
    name = python_identifier(var.name)
    while not variable.startswith(name):
        name = name[:-1]
    return len(name)
