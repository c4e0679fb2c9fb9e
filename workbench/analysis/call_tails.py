"""The points that a tensorized nest skips, and why a call on fragments may run them all the same.

Past the edge of its result, a call fills registers that nothing reads, from operands that lowering sizes to fit. Past
the end of a sum's terms, lowering gives it zeros for both factors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.expr import Const, Load, Select, conjunction, implied_bounds, substitute
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import Block
from workbench.ir.simplify import Facts, holds, simplify_bounds


@dataclass(frozen=True, slots=True)
class Tails:
    """A sum has only the `terms` that meet those bounds. The `others` cut its tile along another axis."""

    terms: Facts = ()
    others: Facts = ()

    def __bool__(self) -> bool:
        return bool(self.terms or self.others)


def without_tails(block: Block, tile: tuple[Var, ...]) -> tuple[Block, Tails]:
    """The block with no choice of 0 for a sum's last terms, as `rfactor` and `compute_online` leave; and its tails."""
    cutting = [fact for fact in block.facts if not fact.vars.isdisjoint(tile)]
    if block.reducer != "sum":
        return block, Tails(others=tuple(cutting))
    spatial = block.feeding(block.spatial_axes).intersection(tile)
    terms = tuple(fact for fact in cutting if fact.vars.isdisjoint(spatial))
    others = tuple(fact for fact in cutting if fact not in terms)
    match block.value:
        case Select(condition, term, Const(0)) if conjunction(implied_bounds(condition)) == condition:
            chosen = simplify_bounds(implied_bounds(substitute(condition, block.bindings)))
            if all(bound.vars.isdisjoint(spatial) for bound in chosen):
                return replace(block, value=term), Tails(terms + chosen, others)
    return block, Tails(terms, others)


def in_range(load: Load) -> Facts:
    return tuple(Bound(index, 0, size) for index, size in zip(load.indices, load.buffer.shape, strict=True))


def fails_only_past_edge(guard: Bound, target: Load) -> bool:
    """Whether the guard holds at every element of the target's buffer."""
    return target.buffer.layout is None and holds(guard, simplify_bounds(in_range(target)))
