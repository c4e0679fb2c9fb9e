"""Guards that keep a block's box from running past the tail of the accesses that it serves.

    for j0 in range(3):
        for i in range(3): if j0 * 3 + i < 8: P[tile * 8 + j0 * 3 + i]      # without the guard, into the next tile
        for j1 in range(3): if j0 * 3 + j1 < 8: Q                           # reads P[tile * 8 + j0 * 3 + j1]

Why it is safe: a guard is only proposed here, and is kept once it is proved to hold at every element that any of the
accesses touches. So it skips nothing that is used.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from workbench.analysis.accesses import Access
from workbench.analysis.regions import Sample, hull, samples_of, span
from workbench.analysis.solve import counterexample, greatest
from workbench.errors import ScheduleError
from workbench.ir.index import Bound, Index, Var
from workbench.ir.nodes import Block, Loop, common_loops
from workbench.ir.program import Program
from workbench.ir.simplify import Facts, multiple_within


def shares_with_other_iterations(program: Program, block: Block, path: tuple[Loop, ...]) -> bool:
    """Whether it depends on a buffer that the iterations of some loop of `path` write and have in common.

    Only then can a box that is too large cause a race. Elsewhere, a guard would cost more than the work that it saves.
    """
    reached = list(block.inputs)
    for buffer in reached:
        for writer in program.writers(buffer):
            if len(common_loops(writer.loops, path)) > len(program.allocation_path(buffer)):
                return True
            reached += [source for source in writer.block.inputs if source not in reached]
    return False


def tail_guards(element: Sequence[Index], known: Facts, uses: Sequence[Access], fixed: frozenset[Var]) -> Facts:
    """Guards beyond the `known` ones for `element`, which runs over a box around `uses` while `fixed` stand still."""
    axes = [Var("element", size) for size in uses[0].buffer.shape]
    guards: Facts = ()
    with suppress(ScheduleError):  # isl may give up, and the box is right with fewer guards
        for bound in _proposals(axes, uses, fixed):
            guard = bound.substitute(dict(zip(axes, element, strict=True)))
            if counterexample([guard], known + guards) is not None and _holds_at(bound, axes, uses):
                guards += (guard,)
    return guards


def _holds_at(bound: Bound, axes: Sequence[Var], uses: Sequence[Access]) -> bool:
    """Whether `bound`, on the `axes` of an element, is proved for every element that `uses` touch."""
    for use in uses:
        claim = bound.substitute(dict(zip(axes, use.simple_indices, strict=True)))
        if counterexample([claim], use.facts) is not None:
            return False
    return True


def _proposals(axes: Sequence[Var], uses: Sequence[Access], fixed: frozenset[Var]) -> Iterator[Bound]:
    """Bounds on `axes` and the fixed loops. Each has one side, since two uses may set the two ends."""
    for use in uses:
        for fact in use.facts:
            if fact.vars <= fixed:
                yield from _sides(fact)
                continue
            for axis, index in zip(axes, use.simple_indices, strict=True):
                yield from _carried_over(fact, index, axis, fixed)
    for dimension, axis in enumerate(axes):
        yield from _edges(samples_of(uses, dimension), axis, fixed)


def _edges(samples: Sequence[Sample], axis: Var, fixed: frozenset[Var]) -> Iterator[Bound]:
    """The true ends of each tile that a guard cuts, for where the guard reaches the index only through digits."""
    cuts = []
    for index, facts in samples:
        cuts += [fact.vars for fact in facts if fact.vars & index.vars]
    for outside in dict.fromkeys(fixed - cut for cut in cuts):
        base = hull(samples, outside).base
        last = max(greatest(index - base, facts) for index, facts in samples)
        first = -max(greatest(base - index, facts) for index, facts in samples)
        yield from _sides(Bound(axis.index - base, first, last + 1))


def _carried_over(fact: Bound, index: Index, axis: Var, fixed: frozenset[Var]) -> Iterator[Bound]:
    """What `fact` says of `axis`, where that equals `index`, and `index` is a multiple of its sum plus a rest."""
    for margin in fact.margins():
        moving = Index(tuple(term for term in margin.terms if not term[0].vars <= fixed))
        factor = multiple_within(index, moving)
        rest = span(index - margin * factor, fixed)
        if factor > 0:
            yield Bound(axis.index - rest.base, 0, None)
        elif factor < 0:
            yield Bound(axis.index - rest.base, None, rest.extent)


def _sides(bound: Bound) -> Iterator[Bound]:
    if bound.low is not None:
        yield Bound(bound.index, bound.low, None)
    if bound.high is not None:
        yield Bound(bound.index, None, bound.high)
