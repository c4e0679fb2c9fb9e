"""The checks and edits that every move of a block has in common.

They keep one invariant: in each iteration of a buffer's allocation scope, every element that some output depends
on is written before it is read. A block may also compute elements that nothing depends on, from stale inputs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from workbench.analysis.accesses import Access, accesses, reads_of, write_of
from workbench.analysis.conflicts import Conflict
from workbench.analysis.dependences import may_run_before, overlap, private_path, runs_before
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import loads
from workbench.ir.index import Var
from workbench.ir.nodes import Block, BlockKey, Loop, Node, Site, blocks_of, common_loops
from workbench.ir.program import Program

LAST, FIRST = -1, -2
"""As the `index` of a move: the last and the first legal place among a loop's statements."""


def listed(sites: Iterable[Site]) -> str:
    """The blocks' names, for a message."""
    return ", ".join(site.block.name for site in sites)


def _spanning_axes(block: Block) -> list[Var] | None:
    """The axis of each dimension of the target, if they differ and each is as long as its dimension."""
    axes = [index.as_var for index in block.target.indices]
    filled = [axis for axis, size in zip(axes, block.buffer.shape, strict=True) if axis and axis.extent == size]
    return filled if len(set(filled)) == len(axes) else None


def element_axes(block: Block) -> list[Var] | None:
    """The axis of each dimension, if the block has one spatial point for each element of its buffer."""
    axes = _spanning_axes(block)
    return axes if axes is not None and set(axes) == set(block.spatial_axes) else None


def fills(block: Block) -> bool:
    """Whether it writes every element of its buffer that anything needs."""
    return not block.domain and not block.partial and _spanning_axes(block) is not None


def is_overwritten(program: Program, buffer: Buffer) -> bool:
    """Whether an element can hold different values at different times, a reduction's partial results apart."""
    writers = [site.block for site in program.writers(buffer) if not site.block.accumulates]
    if writers and buffer in program.inputs:  # the caller's value is the first
        return True
    return len(writers) > 1 or any(element_axes(block) is None for block in writers)


def require_sole_writer(program: Program, block: Block, action: str, *, whole: bool = True) -> None:
    """Refuse `action` unless the block alone defines its buffer. Unless `whole`, it may have a domain.

    Each element is then a function of the block's inputs, so computing it again, or elsewhere, gives the same value as
    long as those inputs are the same.
    """
    if others := [site for site in program.writers(block.buffer) if site.block is not block]:
        if block.partial and any(site.block.partial for site in others):
            hint = "Do this before peel."
        elif block.accumulates:
            hint = "Do this before decompose_reduction."
        else:
            hint = ""
        raise ScheduleError(
            f"{block.name} cannot be {action}, because {listed(others)} also writes {block.buffer.name}.",
            hint=hint,
        )
    if block.buffer in block.inputs or is_overwritten(program, block.buffer):
        raise ScheduleError(f"{block.name} cannot be {action}, because it updates {block.buffer.name} in place.")
    if block.partial or (whole and block.domain):
        raise ScheduleError(f"{block.name} cannot be {action}, because it writes only part of {block.buffer.name}.")


def require_movable(program: Program, block: Block, action: str) -> None:
    """Refuse `action` if some points of the block depend on others. If none does, they can run in any order.

    The caller must still prove that each runs once, and keeps its order with other blocks.
    """
    if block.reducer or block.partial or not is_overwritten(program, block.buffer):
        require_sole_writer(program, block, action, whole=False)
    elif any(site.block.accumulates for site in program.writers(block.buffer)):
        require_sole_writer(program, block, action)
    elif any(load.buffer is block.buffer and load != block.target for load, _ in loads(block.value)):
        raise ScheduleError(
            f"{block.name} cannot be {action}, because it updates {block.buffer.name} in place from its other elements."
        )


def written_inside(program: Program, buffers: Iterable[Buffer], loop: Loop) -> list[Site]:
    """The blocks inside `loop` that write any of `buffers`."""
    return [site for site in writers_of(program, buffers) if loop in site.loops]


def writers_of(program: Program, buffers: Iterable[Buffer]) -> list[Site]:
    """The blocks that write any of `buffers`, a buffer at a time."""
    sites = []
    for buffer in buffers:
        sites += program.writers(buffer)
    return sites


def innermost_common(sites: Iterable[Site], path: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """The loops of `path` down to the innermost that is also around any of `sites`."""
    return max((common_loops(path, site.loops) for site in sites), key=len, default=())


def require_renestable(program: Program, site: Site, action: str) -> None:
    """Refuse `action` unless the block can take a fresh nest before its present one, where its inputs are finished."""
    block = site.block
    require_sole_writer(program, block, action)
    inside = written_inside(program, block.inputs, site.loops[0]) if site.loops else []
    if inside:
        raise ScheduleError(
            f"{block.name} cannot be {action}, because {inside[0].block.name} is computed inside its loops.",
            hint="Do this before placing its producers, or inline them.",
        )


def require_same_iteration(program: Program, site: Site, action: str) -> None:
    """Refuse `action` if it would compute the block in a later iteration than its inputs last for.

    A consumer may use what an earlier iteration computed. An input that is allocated inside that loop, or that is
    overwritten, no longer holds what that iteration saw.
    """
    block = site.block
    depth = len(private_path(program, block.buffer))
    short_lived = []
    for buffer in block.inputs:
        if len(program.allocation_path(buffer)) > depth or is_overwritten(program, buffer):
            short_lived.append(buffer.name)
    if not short_lived:
        return
    for reader in program.readers(block.buffer):
        if conflict := overlap(program, block.buffer, common_loops(site.loops, reader.loops), depth):
            raise ScheduleError(
                f"{block.name} cannot be {action}: its values pass between iterations, and by then {short_lived[0]}, "
                "which it reads, has been overwritten.",
                conflict=conflict,
                hint=f"Move {short_lived[0]} outwards first.",
            )


def _inlined_reads(program: Program, block: Block, buffer: Buffer) -> Iterator[Access]:
    """The reads of its input `buffer` that the block's consumers would make in its place."""
    for use in reads_of(program.readers(block.buffer), block.buffer):
        at = dict(zip(element_axes(block) or (), use.indices, strict=True))
        for load in dict.fromkeys(load for load, _ in loads(block.value) if load.buffer is buffer):
            yield replace(use, buffer=buffer, indices=tuple(index.substitute(at) for index in load.indices))


def changed_before_use(program: Program, site: Site) -> Conflict | None:
    """A read by an elementwise block and a later write there, if that write can precede a use of the block's value.

    With none, a consumer that made the read itself would see what the block saw.
    """
    private = private_path(program, site.block.buffer)
    depth = len(private)  # a value is used in the iteration of these loops that made it
    for writer in writers_of(program, site.block.inputs):
        if writer.loops[:depth] != private:
            continue
        write = write_of(writer)
        for read in reads_of([site], write.buffer):
            if conflict := runs_before(program, read, write, depth):
                uses = _inlined_reads(program, site.block, write.buffer)
                if any(runs_before(program, write, use, depth) for use in uses):
                    return conflict
                break
    return None


def _neighbours(
    program: Program, children: tuple[Node, ...], block: Block
) -> tuple[list[tuple[int, Block]], list[tuple[int, Block]]]:
    """The producers and the consumers of `block` in `children`, each with the position of the child that holds it."""
    producers, consumers = [], []
    for position, child in enumerate(children):
        for other in blocks_of(child):
            if other.buffer in block.inputs:
                producers.append((position, other))
            if block.buffer in other.inputs:
                consumers.append((position, other))
    if not producers or not consumers:
        return producers, consumers
    if block.buffer in program.inputs:  # an earlier read of the old contents is no consumer
        last_producer, _ = producers[-1]
        return producers, [(position, other) for position, other in consumers if position > last_producer]
    first_consumer, _ = consumers[0]
    earlier = []  # a later overwrite of an argument is no producer
    for position, other in producers:
        if position < first_consumer or other.buffer not in program.inputs:
            earlier.append((position, other))
    return earlier, consumers


def insert(program: Program, around: Sequence[Var], node: Node, block: Block, index: int) -> Program:
    """Put `node`, the nest of `block`, in the last loop of `around`, between its producers and its consumers.

    Where an argument is overwritten, the caller must prove that the block still sees the right values.
    """
    path = program.path_to[around[-1]] if around else ()
    children = program.children(path)
    producers, consumers = _neighbours(program, children, block)
    first = producers[-1][0] + 1 if producers else 0
    last = consumers[0][0] if consumers else len(children)
    where = [loop.name for loop in path[-1:]]
    if first > last:
        raise ScheduleError(
            f"{block.name} must run after {producers[-1][1].name} and before {consumers[0][1].name}, and "
            f"{where[0] if path else 'the root'} has no place between them.",
            where=where,
        )
    position = {LAST: last, FIRST: first}.get(index, index)
    if not first <= position <= last:
        raise ScheduleError(
            f"{block.name} cannot stand at index {index}: only {first} to {last} are after its producers and before "
            "its consumers.",
            hint="-1 is the last of those places and -2 the first.",
            where=where,
        )
    return program.with_children(path, (*children[:position], node, *children[position:]))


def hoist_allocations(program: Program, scopes: dict[Buffer, tuple[Loop, ...]]) -> Program:
    """Hoist each buffer that now has a user outside its allocation scope. `scopes` are from before the move."""
    for buffer, scope in scopes.items():
        around = common_loops(scope, *(site.loops for site in program.users(buffer)))
        if len(around) == len(scope):
            continue
        program = program.with_allocation(buffer, around[-1].var if around else None)
        for writer in program.writers(buffer):
            left = common_loops(writer.loops, scope)
            if len(left) == len(around):
                continue
            # Iterations that now share one copy must write different elements, or the same values.
            changing = written_inside(program, writer.block.inputs, left[len(around)])
            if changing and (conflict := overlap(program, buffer, left, len(around))):
                raise ScheduleError(
                    f"{buffer.name} would be read outside the loop {scope[-1].name}, whose iterations each "
                    "overwrite it with only the part that they need.",
                    conflict=conflict,
                    hint=f"Place consumers first, and {listed(changing)} and {writer.block.name} afterwards.",
                    where=[scope[-1].name],
                )
    return program


def allocation_scopes(program: Program, buffers: Iterable[Buffer]) -> dict[Buffer, tuple[Loop, ...]]:
    """The path to the allocation scope of each of `buffers` that has a loop for one."""
    scopes = {buffer: program.allocation_path(buffer) for buffer in buffers}
    return {buffer: path for buffer, path in scopes.items() if path}


def require_order_kept(before: Program, after: Program, key: BlockKey, buffers: Iterable[Buffer], depth: int) -> None:
    """Refuse a move that swaps the block with another's access to one of `buffers`.

    Each instance of the block stays in its iteration of the outermost `depth` loops.
    """
    for buffer in buffers:
        old_accesses = accesses([before.site_of[key]], buffer)
        new_accesses = accesses([after.site_of[key]], buffer)
        others = [site for site in after.users(buffer) if site.block.key is not key]
        for other in accesses(others, buffer):
            for old, new in zip(old_accesses, new_accesses, strict=True):
                if not (other.writes or new.writes):
                    continue
                _require_not_swapped(before, (other, old), after, (new, other), depth)
                _require_not_swapped(before, (old, other), after, (other, new), depth)


def _require_not_swapped(
    before: Program, was: tuple[Access, Access], after: Program, now: tuple[Access, Access], depth: int
) -> None:
    """Refuse if two accesses meet in the order `was` before the move, and in the opposite order `now` after it.

    A reversed dependence does both, so none is missed. The cheapest test comes first.
    """
    if not may_run_before(before, *was, depth):
        return
    conflict = runs_before(after, *now, depth)
    if conflict is None or not runs_before(before, *was, depth):
        return
    early, late = now
    action = "is written by" if late.writes else "is read by"
    if late.combines:
        action = "is finished by"
    raise ScheduleError(
        f"{early.block.name} would {'write' if early.writes else 'read'} an element of {early.buffer.name} "
        f"before it {action} {late.block.name}.",
        conflict=conflict.swapped(),
    )
