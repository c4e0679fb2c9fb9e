"""Taking a reduction apart: its start from its updates, or its terms into partial results."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from workbench.analysis.dependences import reduces_separately, repeated_instance
from workbench.analysis.reduction_inits import init_block, init_nest, reducer_identity
from workbench.analysis.roles import feeds
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, Select, conjunction, substitute
from workbench.ir.index import Var
from workbench.ir.names import Names
from workbench.ir.program import Block, Program, Site, blocks_of, common_loops
from workbench.primitives.declare import BlockArg, IntArg, LoopArg, Outcome, primitive
from workbench.primitives.moving import require_sole_writer
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.nests import separated
from workbench.primitives.remedies import Call, works
from workbench.primitives.updates import factor_update, term_of, updates_over


def _require_whole_reduction(program: Program, block: Block, action: str) -> None:
    if not block.reducer:
        plain = "It is an update, with no start of its own; fission separates it from a statement that sets one."
        raise ScheduleError(
            f"{block.name} cannot be {action}, because it is not a reduction.",
            hint=plain * (term_of(block) is not None),
        )
    if block.accumulates and not block.partial:
        raise ScheduleError(f"{block.name} cannot be {action}, because it has already been decomposed.")
    require_sole_writer(program, block, action)


def _where_to_start(program: Program, site: Site) -> str:
    names = [loop.name for loop in site.loops]
    legal = [name for name in names if works(program, Call("decompose_reduction", site.block.name, name))]
    if legal and legal == names[: len(legal)]:
        return f"Choose {legal[-1]} or a loop outside it."
    return f"Choose {' or '.join(legal)}." if legal else "None of its loops would do."


@primitive
def decompose_reduction(program: Program, block: BlockArg, loop: LoopArg) -> Outcome:
    """Set a reduction's starting values in a block `X_init` before `loop`, and return it. The rest is `X_update`.

    for i: for k: S[i] += A[i, k]   ->   for i: S[i] = 0
                                                for k: S[i] += A[i, k]
    """
    whole = block.block
    _require_whole_reduction(program, whole, "decomposed")
    lead = f"{whole.name} cannot be started before {loop.name}"
    if loop not in block.vars:
        raise ScheduleError(f"{lead}, because it is not inside that loop.", where=[loop.name])
    depth = block.vars.index(loop)
    if outer := [var.name for var in block.vars[:depth] if var in whole.feeding(whole.reduce_axes)]:
        raise ScheduleError(
            f"{lead}: every iteration of the reduction loop {outer[0]} would start it again.",
            hint=partial(_where_to_start, program, block),
            where=[loop.name, outer[0]],
        )
    if conflict := repeated_instance(block, depth):
        raise ScheduleError(
            f"{lead}: it computes some elements more than once inside that loop, and must start afresh each time.",
            conflict=conflict,
            hint=partial(_where_to_start, program, block),
            where=[loop.name],
        )
    names = block_names(program)
    start = init_nest(block, depth, names.fresh(f"{whole.name}_init"), loop_names(program))
    if len(program.owner_path(whole.buffer)) > depth:
        program = program.with_owner(whole.buffer, block.vars[depth - 1] if depth else None)
    program = program.with_blocks(
        {whole.key: replace(whole, name=names.fresh(f"{whole.name}_update"), accumulates=True)}
    )
    return Outcome(program.splice(loop, start, program.loop(loop)), blocks_of(start)[0].key)


def _reduction_over(program: Program, var: Var) -> Site:
    blocks = [block for block in blocks_of(program.loop(var)) if feeds(block, var, block.reduce_axes)]
    if not blocks and len(updates := updates_over(program, var)) == 1:
        return updates[0]
    inside = blocks_of(program.loop(var))
    if var.extent == 1 and len(inside) == 1 and inside[0].reducer and not feeds(inside[0], var, inside[0].axes):
        blocks = inside  # a loop from add_unit_loop, which holds all the terms in its one iteration
    if len(blocks) != 1:
        blocks = blocks or [site.block for site in updates]
        count = "several reductions run" if blocks else "no reduction runs"
        raise ScheduleError(f"rfactor needs the loop of one reduction, but {count} over {var.name}.", where=[var.name])
    block = blocks[0]
    _require_whole_reduction(program, block, "factored")
    if not reduces_separately(block):
        raise ScheduleError(
            f"{block.name} cannot be factored, because one of its loops runs over both its elements and its terms.",
            hint="Keep spatial and reduction loops apart instead of fusing them.",
            where=[var.name],
        )
    return program.site_of[block.key]


def _partial_block(site: Site, var: Var, position: int, name: str) -> Block:
    """The reduction with `var` as one more spatial axis, and an axis for each of its other reduction loops."""
    block, names = site.block, Names(axis.name for axis in site.block.spatial_axes)
    reducing = [v for v in site.vars if v is var or v in block.feeding(block.reduce_axes) or (
        feeds(block, v, block.reduce_axes) and not feeds(block, v, block.spatial_axes))]  # fmt: skip
    axes = {v: Var(names.fresh(v.name), v.extent) for v in reducing}
    renamed = {v: axis.index for v, axis in axes.items()}
    term = substitute(block.value, {a: block.simple_bindings[a].substitute(renamed) for a in block.reduce_axes})
    # A term past the end counts as the identity, so that every partial result exists.
    if inside := tuple(fact.substitute(renamed) for fact in block.facts if not fact.vars.isdisjoint(reducing)):
        term = Select(conjunction(inside), term, reducer_identity(block))
    start, _ = init_block(block, tuple(loop for loop in site.loops if loop.var in reducing))
    old, new = block.target, axes[var]
    shape = (*old.buffer.shape[:position], var.extent, *old.buffer.shape[position:])
    indices = (*old.indices[:position], new.index, *old.indices[position:])
    return Block(
        name,
        (new, *block.spatial_axes),
        Load(Buffer(name, shape, old.dtype), indices),
        term,
        tuple(axis for axis in axes.values() if axis is not new),
        block.reducer,
        bindings={new: var.index, **start.bindings, **{axis: v.index for v, axis in axes.items()}},
        guards=start.guards,
    )


def _fission_depth(program: Program, site: Site, reducing: set[Var]) -> int:
    """How many of the reduction's loops stay around both its partial results and their total."""
    buffer = site.block.buffer
    top = min(depth for depth, var in enumerate(site.vars) if var in reducing)
    # A consumer can stand inside a reduction loop that runs it once, and must still come after the total.
    for reader in program.readers(buffer):
        shared = common_loops(site.loops, reader.loops)
        if long := [loop.name for loop in shared if loop.var in reducing and loop.extent > 1]:
            raise ScheduleError(
                f"{site.block.name} cannot be factored, because {reader.block.name} reads it inside {long[0]}.",
                hint=f"Call rfactor before placing {reader.block.name}.",
                where=long[:1],
            )
        top = max(top, len(shared))
    while top and len(site.loops[top - 1].body) == 1 and buffer not in site.loops[top - 1].owns:
        top -= 1
    return max(top, len(program.owner_path(buffer)))


@primitive
def rfactor(program: Program, loop: LoopArg, factor_axis: IntArg = 0) -> Outcome:
    """Give each iteration of a reduction loop its own partial result in `X_rf`, and return the block that makes them.

    for k0: for k1: S += A[k0 * 4 + k1]   ->   for k0: for k1: S_rf[k1] += A[k0 * 4 + k1]
                                               for k1: S += S_rf[k1]

    `factor_axis` is where the new dimension goes. The new block's copy of the loop is spatial, so it can be
    parallel or vectorized. In plain loops it applies to `+=`, `-=`, `max` and `min`, and reassociates them.
    """
    site = _reduction_over(program, loop)
    block, rank = site.block, len(site.block.buffer.shape)
    if not -rank - 1 <= factor_axis <= rank:
        raise ScheduleError(
            f"{block.buffer.name} has {rank} dimensions, so factor_axis must be from {-rank - 1} to {rank}."
        )
    if not block.reducer:
        return factor_update(program, site, loop, factor_axis % (rank + 1))
    parts = _partial_block(site, loop, factor_axis % (rank + 1), block_names(program).fresh(f"{block.name}_rf"))
    kept = {axis: parts.bindings[axis] for axis in parts.spatial_axes}
    dropped = {var for axis in parts.reduce_axes for var in parts.bindings[axis].vars}
    total = replace(
        block,
        value=parts.target,
        reduce_axes=parts.spatial_axes[:1],
        bindings=kept,
        guards=parts.guards,
        domain=(),
    )

    top = _fission_depth(program, site, {loop, *dropped})
    if conflict := repeated_instance(site, top):
        raise ScheduleError(
            f"{block.name} cannot be factored, because it computes elements more than once.", conflict=conflict
        )
    return Outcome(separated(program, site, top, parts, total, dropped), parts.key)
