"""Taking a reduction apart: its init from its updates, or a reduction axis into partial results (split-K)."""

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
from workbench.ir.nodes import Block, Site, blocks_of, common_loops
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, IntArg, LoopArg, Outcome, primitive
from workbench.primitives.legality import KEEP_AXES_APART
from workbench.primitives.moving import require_sole_writer
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.nests import separated
from workbench.primitives.remedies import Call, works
from workbench.primitives.updates import factor_update, term_of, updates_over


def _require_whole_reduction(program: Program, block: Block, action: str) -> None:
    if not block.reducer:
        hint = ""
        if term_of(block) is not None:
            hint = (
                "It is an update, with no reduction init of its own; fission separates it from a statement that is one."
            )
        raise ScheduleError(f"{block.name} cannot be {action}, because it is not a reduction.", hint=hint)
    if block.accumulates and not block.partial:
        raise ScheduleError(f"{block.name} cannot be {action}, because it has already been decomposed.")
    require_sole_writer(program, block, action)


def _where_to_init(program: Program, site: Site) -> str:
    names = [loop.name for loop in site.loops]
    legal = [name for name in names if works(program, Call("decompose_reduction", site.block.name, name))]
    if legal and legal == names[: len(legal)]:
        return f"Choose {legal[-1]} or a loop outside it."
    return f"Choose {' or '.join(legal)}." if legal else "None of its loops would do."


@primitive
def decompose_reduction(program: Program, block: BlockArg, loop: LoopArg) -> Outcome:
    """Move the reduction init into a block `X_init` before `loop`, and return that block. The rest is `X_update`.

    for i: for k: S[i] += A[i, k]   ->   for i: S[i] = 0
                                                for k: S[i] += A[i, k]

    No loop outside `loop` may run over a reduction axis.
    """
    whole = block.block
    _require_whole_reduction(program, whole, "decomposed")
    lead = f"{whole.name} cannot have its reduction init before {loop.name}"
    if loop not in block.vars:
        raise ScheduleError(f"{lead}, because it is not inside that loop.", where=[loop.name])
    depth = block.vars.index(loop)
    # One init before the loop does what the inner ones did if, in each run of the loop, every element that it touches
    # gets all of its updates, and gets them once.
    reducing = whole.feeding(whole.reduce_axes)
    if outer := [var.name for var in block.vars[:depth] if var in reducing]:
        raise ScheduleError(
            f"{lead}: every iteration of the reduction loop {outer[0]} would run the init again.",
            hint=partial(_where_to_init, program, block),
            where=[loop.name, outer[0]],
        )
    if conflict := repeated_instance(block, depth):
        raise ScheduleError(
            f"{lead}: it computes some elements more than once inside that loop, and must run its init each time.",
            conflict=conflict,
            hint=partial(_where_to_init, program, block),
            where=[loop.name],
        )
    names = block_names(program)
    init = init_nest(block, depth, names.fresh(f"{whole.name}_init"), loop_names(program))
    if len(program.allocation_path(whole.buffer)) > depth:  # the allocation scope must hold the init too
        program = program.with_allocation(whole.buffer, block.vars[depth - 1] if depth else None)
    update = replace(whole, name=names.fresh(f"{whole.name}_update"), accumulates=True, decomposed_from=whole.name)
    program = program.with_blocks({whole.key: update})
    return Outcome(program.splice(loop, init, program.loop(loop)), blocks_of(init)[0].key)


def _reduction_over(program: Program, var: Var) -> Site:
    """The one reduction, or else the one update of plain loops, that runs over the loop."""
    inside = blocks_of(program.loop(var))
    blocks = [block for block in inside if feeds(block, var, block.reduce_axes)]
    updates = [] if blocks else updates_over(program, var)
    if len(updates) == 1:
        return updates[0]
    if var.extent == 1 and len(inside) == 1 and inside[0].reducer and not feeds(inside[0], var, inside[0].axes):
        blocks = inside  # a loop from add_unit_loop, which holds the whole reduction in its one iteration
    if len(blocks) != 1:
        count = "several reductions run" if blocks or updates else "no reduction runs"
        raise ScheduleError(f"rfactor needs the loop of one reduction, but {count} over {var.name}.", where=[var.name])
    block = blocks[0]
    _require_whole_reduction(program, block, "factored")
    if not reduces_separately(block):
        raise ScheduleError(
            f"{block.name} cannot be factored, because one of its loops runs over both a spatial axis and a "
            "reduction axis.",
            hint=KEEP_AXES_APART,
            where=[var.name],
        )
    return program.site_of[block.key]


def _is_reduction_loop(block: Block, var: Var) -> bool:
    """A unit loop moves no axis, so it counts if it came from reduction axes alone."""
    if var in block.feeding(block.reduce_axes):
        return True
    return feeds(block, var, block.reduce_axes) and not feeds(block, var, block.spatial_axes)


def _partial_block(site: Site, var: Var, position: int, name: str) -> Block:
    """The reduction with `var` as one more spatial axis, and an axis for each of its other reduction loops.

    Each iteration of the reduction loops goes to exactly one partial result, so the total only reassociates them.
    """
    block = site.block
    names = Names(axis.name for axis in block.spatial_axes)
    reducing = [loop for loop in site.vars if loop is var or _is_reduction_loop(block, loop)]
    axes = {loop: Var(names.fresh(loop.name), loop.extent) for loop in reducing}
    renamed = {loop: axis.index for loop, axis in axes.items()}
    old_axes = {axis: block.simple_bindings[axis].substitute(renamed) for axis in block.reduce_axes}
    value = substitute(block.value, old_axes)
    # An iteration past the tail counts as the identity, so that every partial result exists.
    inside = tuple(fact.substitute(renamed) for fact in block.facts if not fact.vars.isdisjoint(reducing))
    if inside:
        value = Select(conjunction(inside), value, reducer_identity(block))

    # The init runs once for each element, so it has just the bindings and guards of the spatial axes.
    init, _ = init_block(block, tuple(loop for loop in site.loops if loop.var in reducing))
    old, new = block.target, axes[var]
    shape = (*old.buffer.shape[:position], var.extent, *old.buffer.shape[position:])
    indices = (*old.indices[:position], new.index, *old.indices[position:])
    bindings = {new: var.index, **init.bindings}
    bindings |= {axis: loop.index for loop, axis in axes.items()}
    return Block(
        name,
        spatial_axes=(new, *block.spatial_axes),
        target=Load(Buffer(name, shape, old.dtype), indices),
        value=value,
        reduce_axes=tuple(axis for axis in axes.values() if axis is not new),
        reducer=block.reducer,
        bindings=bindings,
        guards=init.guards,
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
    # Outer loops that hold nothing else are copied too, up to the buffer's allocation scope.
    while top and len(site.loops[top - 1].body) == 1 and buffer not in site.loops[top - 1].allocates:
        top -= 1
    return max(top, len(program.allocation_path(buffer)))


@primitive
def rfactor(program: Program, loop: LoopArg, factor_axis: IntArg = 0) -> Outcome:
    """Give each iteration of a reduction loop its own partial result in `X_rf`, and return the block that makes them.

    for k0: for k1: S += A[k0 * 4 + k1]   ->   for k0: for k1: S_rf[k1] += A[k0 * 4 + k1]
                                               for k1: S += S_rf[k1]

    `factor_axis` is where the new dimension goes. The new block's copy of the loop is spatial, so it can be parallel,
    vectorized or bound. For split-K, split the reduction axis, factor its outer loop, and bind the copy to `blockIdx`.
    In plain loops it applies to `+=`, `-=`, `max` and `min`, and reassociates them.
    """
    site = _reduction_over(program, loop)
    block = site.block
    rank = len(block.buffer.shape)
    if not -rank - 1 <= factor_axis <= rank:
        raise ScheduleError(
            f"{block.buffer.name} has {rank} dimensions, so factor_axis must be from {-rank - 1} to {rank}."
        )
    position = factor_axis % (rank + 1)
    if not block.reducer:
        return factor_update(program, site, loop, position)
    parts = _partial_block(site, loop, position, block_names(program).fresh(f"{block.name}_rf"))
    parts = replace(parts, factored_from=block.name)
    kept = {axis: parts.bindings[axis] for axis in parts.spatial_axes}
    dropped: set[Var] = set()
    for axis in parts.reduce_axes:
        dropped |= parts.bindings[axis].vars
    total = replace(
        block,
        value=parts.target,
        reduce_axes=parts.spatial_axes[:1],
        bindings=kept,
        guards=parts.guards,
        domain=(),
    )

    top = _fission_depth(program, site, {loop, *dropped})
    # The total runs once, after all the partial results, so it cannot stand for a reduction that starts over.
    if conflict := repeated_instance(site, top):
        raise ScheduleError(
            f"{block.name} cannot be factored, because it computes elements more than once.", conflict=conflict
        )
    return Outcome(separated(program, site, top, parts, total, dropped), parts.key)
