"""Staging a buffer through a copy in another scope."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.accesses import Access, reads_of, write_of
from workbench.analysis.conflicts import find_conflict
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads, rewrite_loads
from workbench.ir.index import Index, Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, BlockKey, Loop, Node, Site, common_loops
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, BlocksArg, BufferIndexArg, Outcome, ScopeArg, primitive
from workbench.primitives.following import require_once
from workbench.primitives.moving import FIRST, fills, innermost_common, insert, is_overwritten, listed
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.nests import Follower, for_readers
from workbench.primitives.staging import Stage, staged
from workbench.primitives.storage import read_buffer, written_buffer
from workbench.primitives.tails import shares_with_other_iterations


def _cache_of(program: Program, buffer: Buffer, scope: str) -> Buffer:
    return Buffer(block_names(program).fresh(f"{buffer.name}_{scope}"), buffer.shape, buffer.dtype, scope)


def _copy(name: str, source: Buffer, destination: Buffer, like: Sequence[Index]) -> Block:
    """A block that copies all of `source`. Its axes are named by its initial and the axes of the access `like`."""
    initial = name[0].lower() if name[0].isalpha() else "x"
    names = Names()
    axes = []
    for position, (index, size) in enumerate(zip(like, source.shape, strict=True)):
        longest = max(index.vars, key=lambda var: (var.extent, var.name), default=None)
        axis_name = longest.name if longest else str(position)
        if len(axis_name) == 1 or not axis_name.startswith(initial):
            axis_name = initial + axis_name
        axes.append(Var(names.fresh(axis_name), size))
    indices = tuple(axis.index for axis in axes)
    return Block(name, tuple(axes), Load(destination, indices), Load(source, indices))


def _chosen_readers(program: Program, buffer: Buffer, chosen: Sequence[Site]) -> list[Site]:
    if strangers := [site for site in chosen if buffer not in site.block.inputs]:
        raise ScheduleError(f"{listed(strangers)} cannot be among consumer_blocks: it does not read {buffer.name}.")
    return [site for site in program.readers(buffer) if site in chosen]


def _reading_copy(block: Block, buffer: Buffer, cache: Buffer) -> Block:
    """The block with its reads going to `cache`, except that of the very element which it updates."""

    def rule(load: Load) -> Load:
        return Load(cache, load.indices) if load.buffer is buffer and load != block.target else load

    return replace(block, value=rewrite_loads(block.value, rule))


def _place_for_copy(program: Program, readers: Sequence[Site], buffer: Buffer, reads: list[Access]) -> tuple[Loop, ...]:
    """The loops in which the copy must be made afresh: outside them, a write to `buffer` would leave it stale.

    A reader's own writes count only if it reads them back.
    """
    site = readers[0]
    around = common_loops(*(reader.loops for reader in readers))
    if len(readers) > 1 or site.block.buffer is not buffer:
        return innermost_common(program.writers(buffer), around)
    others = innermost_common([writer for writer in program.writers(buffer) if writer != site], around)
    path = max(others, program.allocation_path(buffer), key=len)
    for depth in reversed(range(len(path), len(around))):
        if any(find_conflict(write_of(site), read, site.vars[:depth], rises=site.vars[depth]) for read in reads):
            return around[: depth + 1]
    return path


def _writers_among(program: Program, buffer: Buffer, path: tuple[Loop, ...], nodes: tuple[Node, ...]) -> list[Site]:
    """The writers of `buffer` in `nodes`, which are statements of the last loop of `path`."""
    inside = [site for site in program.writers(buffer) if site.loops[: len(path)] == path]
    return [site for site in inside if site.node_at(len(path)) in nodes]


@primitive
def cache_read(
    program: Program,
    block: BlockArg,
    read_buffer_index: BufferIndexArg,
    storage_scope: ScopeArg,
    consumer_blocks: BlocksArg = None,
) -> Outcome:
    """Read one of a block's inputs, X, through a copy named `X_<scope>`, and return the block that makes it.

    Inputs count in order of first use, and a name will do. Every reader of X switches to the copy, or only
    `consumer_blocks` if given; if plain loops overwrite X, only the block itself, and not for the element that it
    updates. Follow with `compute_at` to make the copy a tile. A "constant" copy stays whole and at the root: X must be
    a constant input, or be computed from those alone.
    """
    buffer = read_buffer(block.block, read_buffer_index)
    default = [block] if is_overwritten(program, buffer) else program.readers(buffer)
    readers = _chosen_readers(program, buffer, consumer_blocks or default)
    cache = _cache_of(program, buffer, storage_scope)
    switched = [Site(_reading_copy(site.block, buffer, cache), site.loops) for site in readers]
    if updating := [site for site in switched if cache not in site.block.inputs]:
        raise ScheduleError(
            f"{listed(updating)} reads only the element of {buffer.name} that it updates in place.",
            hint="cache_write makes a copy that is both read and written.",
        )
    own_reads = [load for load, _ in loads(block.block.value) if load.buffer is buffer]
    like = own_reads[0].indices
    copy = _copy(cache.name, buffer, cache, like)
    reads = reads_of(switched, cache)
    path = _place_for_copy(program, readers, buffer, reads)
    around = [loop.var for loop in path]
    trim = shares_with_other_iterations(program, copy, path)
    placed = for_readers(copy, reads, frozenset(around), loop_names(program), keep_unit_loops=not path, trim=trim)
    # The copy goes just before the first reader, and is right until the buffer is next written.
    children = program.children(path)
    first = children.index(readers[0].node_at(len(path)))
    last = children.index(readers[-1].node_at(len(path)))
    between = _writers_among(program, buffer, path, children[first : last + 1])
    if between and len(readers) > 1:
        raise ScheduleError(
            f"One copy of {buffer.name} cannot serve {listed(readers)}: {listed(between)} writes it in between.",
            hint=f"Pass consumer_blocks=[{block.block.name!r}].",
            where=[loop.name for loop in path[-1:]],
        )
    cached = program.with_children(path, (*children[:first], placed.node, *children[first:]))
    cached = cached.with_blocks({site.block.key: site.block for site in switched})
    return Outcome(cached.with_allocation(cache, around[-1] if around else None), copy.key)


def _cache_in_place(program: Program, site: Site, scope: str) -> Outcome:
    """`cache_write` where the array's old values matter: load the cache, run the whole nest on it, and store it."""
    buffer = site.block.buffer
    like = site.block.target.indices
    cache = _cache_of(program, buffer, scope)
    load = _copy(block_names(program).fresh(f"{cache.name}_load"), buffer, cache, like)
    stage = Stage(load, _copy(cache.name, cache, buffer, like))
    path = program.allocation_path(buffer)
    nest = site.node_at(len(path))
    users = [user for user in program.users(buffer) if user.node_at(len(path)) is nest]
    owner = path[-1].var if path else None
    return Outcome(staged(program, stage, owner, users, keep_unit_loops=not path), stage.store.key)


@primitive
def cache_write(
    program: Program,
    block: BlockArg,
    write_buffer_index: BufferIndexArg,
    storage_scope: ScopeArg,
    consumer_blocks: BlocksArg = None,
) -> Outcome:
    """Make a block write `X_<scope>` instead of its output X, and return the block that copies it back.

    `consumer_blocks` read the copy directly. Follow with `reverse_compute_at` to make the copy a tile. Where plain
    loops update X in place, the whole nest uses the copy, and `X_<scope>_load` fills it first; the two move together.
    """
    buffer = written_buffer(block.block, write_buffer_index)
    writers = program.writers(buffer)
    if is_overwritten(program, buffer) or not all(fills(writer.block) for writer in writers):
        return _cache_in_place(program, block, storage_scope)
    direct = _chosen_readers(program, buffer, consumer_blocks or ())
    cache = _cache_of(program, buffer, storage_scope)
    copy = _copy(cache.name, cache, buffer, block.block.target.indices)
    others = [site for site in program.readers(buffer) if site not in direct + writers]  # a scan reads itself
    if direct and not others and buffer not in program.outputs:
        raise ScheduleError(f"Nothing would be left to read {buffer.name}.", hint="Use set_scope instead.")
    owner = program.allocation_path(buffer)
    cached = program.with_blocks({site.block.key: site.block.redirect(buffer, cache) for site in writers + direct})
    cached = cached.with_allocation(cache, owner[-1].var if owner else None)
    # The write-back must run before any other reader does, and inside the buffer's allocation scope.
    path = max(innermost_common(others, writers[-1].loops), owner, key=len)
    return Outcome(_with_write_back(cached, copy, writers[-1].block.key, [loop.var for loop in path]), copy.key)


def _with_write_back(program: Program, copy: Block, producer: BlockKey, around: Sequence[Var]) -> Program:
    """The program in which `copy` follows `producer` inside the loops `around`, and copies each element once."""
    assert isinstance(copy.value, Load)
    taken = frozenset(var.name for var in program.path_to)
    follower = Follower(copy, copy.value, program.site_of[producer], len(around), {}, taken, keep_unit_loops=not around)
    refusal = None
    for placed in follower.candidates():
        try:
            result = insert(program, around, placed.node, copy, FIRST)
            require_once(result, result.site_of[copy.key])
        except ScheduleError as error:
            refusal = error
        else:
            return result
    assert refusal
    raise ScheduleError(
        f"{copy.buffer.name} cannot be copied back where its consumers now stand. {refusal.reason}",
        conflict=refusal.conflict,
        hint="Add the cache before placing them.",
    )
