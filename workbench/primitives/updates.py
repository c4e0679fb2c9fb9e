"""Plain loops' `X[i] += term`, which is an ordered update until `rfactor` gives leave to reassociate it."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.accesses import accesses, write_of
from workbench.analysis.conflicts import Conflict, find_conflict
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Expr, Load, Select, conjunction, identity_of, substitute
from workbench.ir.index import Bound, Var
from workbench.ir.program import Block, Program, Site
from workbench.ir.simplify import simplify_bounds
from workbench.primitives.declare import Outcome
from workbench.primitives.naming import block_names
from workbench.primitives.nests import separated

_REDUCERS = {operator: reducer for reducer, operator in COMBINERS.items()} | {"-": "sum"}


def term_of(block: Block) -> Expr | None:
    """What the block adds to its target, subtracts from it, or takes the maximum or minimum with."""
    if block.reducer or not isinstance(value := block.value, Binary) or value.operator not in _REDUCERS:
        return None
    if value.left != block.target and (value.right != block.target or value.operator == "-"):
        return None
    return value.right if value.left == block.target else value.left


def _placing(site: Site) -> frozenset[Var]:
    """The loops that choose which element is updated."""
    return frozenset().union(*(index.vars for index in write_of(site).simple_indices))


def updates_over(program: Program, var: Var) -> list[Site]:
    """The updates for which every iteration of the loop goes to the same element."""
    inside = (site for site in program.sites if var in site.vars and term_of(site.block) is not None)
    return [
        site
        for site in inside
        if var not in _placing(site) and len(program.owner_path(site.block.buffer)) <= site.vars.index(var)
    ]


def _outermost_untouched(program: Program, site: Site, var: Var) -> int:
    """The depth of the outermost loop, from `var` outwards, during which nothing needs the finished elements."""
    block, write = site.block, write_of(site)
    others = [access for access in accesses(program.users(block.buffer), block.buffer) if access.block is not block]
    term = replace(block, value=term_of(block) or block.value)
    others += [access for access in accesses([Site(term, site.loops)], block.buffer) if not access.writes]

    def meeting(depth: int) -> Conflict | None:
        inside = (access for access in others if site.vars[depth] in access.loops)
        return next(filter(None, (find_conflict(write, access, site.vars[:depth]) for access in inside)), None)

    top = site.vars.index(var)
    if conflict := meeting(top):
        raise ScheduleError(
            f"{block.name} cannot be factored, because its unfinished results are used inside {var.name}.",
            conflict=conflict,
            where=[var.name],
        )
    while (
        top
        and len(site.loops[top - 1].body) == 1
        and block.buffer not in site.loops[top - 1].owns
        and not meeting(top - 1)
    ):
        top -= 1
    return top


def factor_update(program: Program, site: Site, var: Var, position: int) -> Outcome:
    """`rfactor` for an update. The partial results are a reduction with an axis for each loop."""
    block, term, top = site.block, term_of(site.block), _outermost_untouched(program, site, var)
    assert term is not None and isinstance(block.value, Binary)
    reducer, placing = _REDUCERS[block.value.operator], _placing(site)
    axes = {loop: loop.renamed(loop.name) for loop in site.vars}
    own = {loop: axis.index for loop, axis in axes.items()}
    outer, inner = site.vars[:top], [loop for loop in site.vars[top:] if loop in placing]
    inner.insert(min(position, len(inner)), var)
    kept = (*outer, *inner)
    spatial, bindings = tuple(axes[loop] for loop in kept), {axis: loop.index for loop, axis in axes.items()}

    # A term that is skipped counts as the identity, so that every partial result exists.
    term = substitute(substitute(term, block.simple_bindings), own)
    if runs := tuple(fact.substitute(own) for fact in block.facts):
        term = Select(conjunction(runs), term, identity_of(reducer, term.dtype))
    name = block_names(program).fresh(f"{block.name}_rf")
    results = Load(Buffer(name, tuple(loop.extent for loop in kept), term.dtype), tuple(axis.index for axis in spatial))
    reduce_axes = tuple(axis for axis in axes.values() if axis not in spatial)
    partial = Block(name, spatial, results, term, reduce_axes, reducer if reduce_axes else None, bindings=bindings)

    target = Load(block.buffer, tuple(index.substitute(own) for index in write_of(site).simple_indices))
    in_range = [Bound(index, 0, size) for index, size in zip(target.indices, block.buffer.shape, strict=True)]
    total = replace(
        block,
        spatial_axes=spatial,
        target=target,
        value=Binary(block.value.operator, target, results),
        domain=simplify_bounds([*(bound for bound in runs if bound.vars <= set(spatial)), *in_range]),
        bindings={axis: bindings[axis] for axis in spatial},
        guards=(),
    )
    return Outcome(separated(program, site, top, partial, total, set(site.vars) - set(kept)), partial.key)
