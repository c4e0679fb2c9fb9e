"""What the dependences of a program allow: running a loop in parallel, reordering loops, keeping a buffer private.

All of it rests on one fact. If every two accesses to one element, of which at least one writes, keep their order,
then every read sees the value that it saw before. Reductions are the one exception, by permission: the updates of an
element may come in any order, so long as its init, which runs with the update at which all reduction axes are 0,
comes first.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain, combinations, product

from workbench.analysis.accesses import Access, accesses, write_of
from workbench.analysis.conflicts import (
    Conflict,
    carried_conflict,
    dependent_pairs,
    find_conflict,
    forced_equal,
    proved_apart,
)
from workbench.analysis.inverse import invert
from workbench.analysis.prover import pinned
from workbench.analysis.roles import first_reduction_loop, private_buffers
from workbench.analysis.solve import counterexample
from workbench.ir.buffer import Buffer
from workbench.ir.index import ZERO, Bound, Var
from workbench.ir.memo import memoized
from workbench.ir.nodes import THREAD_TAGS, Block, Loop, Node, Site, blocks_of, common_loops, loops_of, sites_of
from workbench.ir.program import Program
from workbench.ir.simplify import Facts


def sites_under(path: tuple[Loop, ...]) -> list[Site]:
    """The blocks inside the last loop of `path`, with all their loops."""
    return [Site(site.block, path[:-1] + site.loops) for site in path[-1].sites]


def shared_accesses(path: tuple[Loop, ...]) -> list[tuple[Access, ...]]:
    """For each buffer that the iterations of a loop write and have in common, all accesses inside the loop.

    No other buffer can carry a dependence: it is only read, or each iteration has a fresh copy of it.
    """
    sites = sites_under(path)
    private = private_buffers(path[-1])
    groups: dict[Buffer, list[Access]] = {site.block.buffer: [] for site in sites if site.block.buffer not in private}
    for access in accesses(sites):
        if access.buffer in groups:
            groups[access.buffer].append(access)
    return [tuple(group) for group in groups.values()]


def only_reduces(block: Block, var: Var) -> bool:
    """Whether the loop moves a reduction axis of the block, and no spatial axis."""
    return var in block.feeding(block.reduce_axes) and var not in block.feeding(block.spatial_axes)


@memoized(4096)
def _carried(group: tuple[Access, ...], loops: tuple[Var, ...], may_reduce: bool) -> Conflict | None:
    """A conflict that the last of `loops` carries. With `may_reduce`, a reduction over that loop is none."""
    *outer, var = loops

    def is_allowed(access: Access) -> bool:
        return may_reduce and access.combines and only_reduces(access.block, var)

    return carried_conflict(group, outer, var, is_allowed)


def race(path: tuple[Loop, ...]) -> Conflict | None:
    """A dependence between iterations of the last loop of `path`.

    A reduction axis may be bound to `threadIdx`, because lowering makes that a cross-thread reduction. Only the
    update's conflict with itself is excused: another block's use of a partial result is still a race.
    """
    loops = tuple(loop.var for loop in path)
    may_reduce = path[-1].kind in THREAD_TAGS
    for group in shared_accesses(path):
        if conflict := _carried(group, loops, may_reduce):
            return conflict
    if may_reduce:
        for site in sites_under(path):
            if only_reduces(site.block, loops[-1]) and (conflict := _counted_twice(site)):
                return conflict
    return None


def _counted_twice(site: Site) -> Conflict | None:
    """An update that a cross-thread reduction would count twice.

    Lowering distributes only a reduction with loops of its own, and runs its init once, before them. That is wrong if
    the init runs again inside them, to discard what an earlier repeat added.
    """
    block = site.block
    if block.accumulates or not reduces_separately(block):
        return None
    conflict = repeated_update(site)
    if conflict is None or _absorbs_repeats(block, site.loops[: first_reduction_loop(site) + 1]):
        return None
    return conflict


def _absorbs_repeats(block: Block, path: tuple[Loop, ...]) -> bool:
    """Whether an update may count twice in the last loop of `path`.

    `max(x, x) == x`, and so for `min`. The repeat has the same `x` if the loop reads nothing that it also changes.
    """
    if block.reducer == "sum":
        return False
    return all(access.writes for access in chain.from_iterable(shared_accesses(path)))


def sweeps(program: Program, loop: Loop) -> bool:
    """Whether it is a loop such as a stencil's time step: it must run in order, but a loop inside it need not."""
    if any(block.reducer for block in blocks_of(loop)) or not race(program.path_to[loop.var]):
        return False
    return any(inner.extent > 1 and not race(program.path_to[inner.var]) for inner in loops_of(loop.body))


def overlap(program: Program, buffer: Buffer, path: tuple[Loop, ...], start: int) -> Conflict | None:
    """A conflict on `buffer` that is carried by one of the loops `path[start:]`."""
    for depth in range(start, len(path)):
        inside = (site for site in program.users(buffer) if path[depth] in site.loops)
        group = tuple(accesses(inside, buffer))
        loops = tuple(loop.var for loop in path[: depth + 1])
        if conflict := _carried(group, loops, may_reduce=False):
            return conflict
    return None


def private_path(program: Program, buffer: Buffer, stop_at: Sequence[str] = ()) -> tuple[Loop, ...]:
    """The loops down to the innermost one whose iterations never pass a value of `buffer` to each other.

    It holds by construction for the buffer's allocation scope, and further in wherever iterations touch different
    elements. The search does not enter a loop whose kind is in `stop_at`.
    """
    if program.is_argument(buffer):
        return ()
    around = common_loops(*(site.loops for site in program.users(buffer)))
    depth = len(program.allocation_path(buffer))
    while depth < len(around):
        if around[depth].kind in stop_at or overlap(program, buffer, around[: depth + 1], depth):
            break
        depth += 1
    return around[:depth]


def _relative_position(program: Program, first: Access, second: Access, depth: int) -> tuple[bool, list[Var], int]:
    """Whether `first` stands earlier in the text, the loops around both, and how many of those cannot differ.

    Two iterations of a buffer's allocation scope have a copy each, so accesses that meet agree down to that loop.
    """
    sites = [program.site_of[access.block.key] for access in (first, second)]
    shared = [loop.var for loop in common_loops(*(site.loops for site in sites))]
    earlier = program.sites.index(sites[0]) < program.sites.index(sites[1])
    return earlier, shared, max(depth, len(program.allocation_path(first.buffer)))


def may_run_before(program: Program, first: Access, second: Access, depth: int) -> bool:
    """The cheap half of `runs_before`: False is certain."""
    earlier, shared, depth = _relative_position(program, first, second, depth)
    # A block that stands later can come first only in an earlier iteration of a common loop.
    return earlier or not proved_apart([first, second], frozenset(shared[:depth]), frozenset(shared[depth:]))


def runs_before(program: Program, first: Access, second: Access, depth: int) -> Conflict | None:
    """An iteration of `first` that comes before one of `second` at the same element.

    Both lie in one iteration of their outermost `depth` loops. They belong to different blocks of `program`.
    """
    if not may_run_before(program, first, second, depth):
        return None
    earlier, shared, depth = _relative_position(program, first, second, depth)
    # The sequential order: by the first common loop in which the two differ, and with none by their place in the text.
    if earlier and (conflict := find_conflict(first, second, shared)):
        return conflict
    for level in range(depth, len(shared)):
        if conflict := find_conflict(first, second, shared[:level], rises=shared[level]):
            return conflict
    return None


def init_conditions(block: Block) -> Facts:
    """The conditions on its loops under which a reduction block runs its init."""
    return tuple(Bound.zero(block.bindings[axis]) for axis in block.reduce_axes)


def reduces_separately(block: Block) -> bool:
    """Whether its reduction axes have loops and guards of their own, and its init runs where those loops are all 0.

    The init then stays first in any order of the loops, because the point of all zeros is the first in every order,
    and no guard can skip it for some elements only.
    """
    reducing = block.feeding(block.reduce_axes)
    origin = dict.fromkeys(reducing, 0)
    facts = [fact for fact in block.facts if not fact.vars.isdisjoint(reducing)]
    return (
        reducing.isdisjoint(block.feeding(block.spatial_axes))
        and all(fact.vars <= reducing and fact.evaluate(origin) for fact in facts)
        and not any(block.simple_bindings[axis].evaluate(origin) for axis in block.reduce_axes)
    )


def late_init(site: Site, depth: int) -> Conflict | None:
    """An update that runs before its reduction's init, in one iteration of the outermost `depth` loops."""
    block, write = site.block, write_of(site)
    if not block.reducer or block.accumulates or reduces_separately(block):
        return None
    for level in range(depth, len(site.loops)):
        where = (init_conditions(block), ())
        if conflict := find_conflict(write, write, site.vars[:level], falls=site.vars[level], where=where):
            return conflict
    return None


def repeated_instance(site: Site, depth: int) -> Conflict | None:
    """A point of the block's axes that runs twice in one iteration of the outermost `depth` loops."""
    return _repeat(write_of(site), depth)


def added_instance(old: Site, new: Site, depth: int) -> Conflict | None:
    """A point that runs twice at `new` within the outermost `depth` loops, unless the move from `old` adds no run."""
    write = write_of(new)
    point = replace(write, indices=tuple(new.block.bindings[axis] for axis in new.block.spatial_axes))
    conflict = _repeat(point, depth)
    if conflict is None or runs_all_of(old, new):
        return None
    return replace(conflict, first=write, second=write)


def runs_all_of(site: Site, other: Site) -> bool:
    """Whether a block at `site` runs each point that it does at `other`, in the same iteration of their common loops.

    For each run at `other`, counters at `site` are proposed, and then proved to give that run. False means unknown.
    """
    shared = [loop.var for loop in common_loops(site.loops, other.loops)]
    axes = site.block.axes
    shared_counters = [var.index for var in shared]
    own = shared_counters + [site.block.bindings[axis] for axis in axes]
    wanted = shared_counters + [other.block.bindings[axis] for axis in axes]
    coordinates = [Var("coordinate", var.extent) for var in (*shared, *axes)]
    inverse = invert(own, coordinates)
    if inverse is None:
        inverse = invert(own, coordinates, site.block.facts)
    if inverse is None:
        return False
    there = dict(zip(coordinates, wanted, strict=True))
    counters = {var: inverse.get(var, ZERO).substitute(there) for var in site.vars}
    # The proposed iteration exists, passes the block's guards, and runs the wanted point.
    claims = [Bound(counter, 0, var.extent) for var, counter in counters.items()]
    claims += [condition.substitute(counters) for condition in site.block.conditions]
    claims += [Bound.zero(index.substitute(counters) - goal) for index, goal in zip(own, wanted, strict=True)]
    return counterexample(claims, other.block.facts) is None


def repeated_update(site: Site) -> Conflict | None:
    """An update that runs twice inside the reduction's loops, so that one init before them would count it twice."""
    depth = first_reduction_loop(site)
    for level, loop in enumerate(site.loops, 1):
        if site.block.buffer in loop.allocates:  # a repeat in another iteration of this loop goes to a fresh copy
            depth = max(depth, level)
            break
    return repeated_instance(site, depth)


def _repeat(write: Access, depth: int) -> Conflict | None:
    """Two iterations, within the outermost `depth` loops, that agree on `write` and on the reduction axes."""
    block, loops = write.block, write.loops
    reduction_point = tuple(block.bindings[axis] for axis in block.reduce_axes)
    point = replace(write, indices=write.indices + reduction_point)
    same = pinned(point.indices, point.conditions, frozenset(loops[:depth]))
    for level, var in enumerate(loops):
        if var not in same and (conflict := find_conflict(point, point, loops[:level], rises=var)):
            return replace(conflict, first=write, second=write)
    return None


def reorder_conflict(path: tuple[Loop, ...], order: Sequence[Var]) -> Conflict | None:
    """A dependence that would be reversed if the last loops of `path` stood in `order`.

    Two iterations are ordered by the outermost loop in which they differ. So they swap exactly if that loop rises in
    the old order and falls in the new one. These are two loops that have changed sides, and each such pair is tried.
    """
    outer = [loop.var for loop in path[: len(path) - len(order)]]
    before = [loop.var for loop in path[len(outer) :]]
    for group in shared_accesses(path):
        if len(group) > 1 and not _any_carries(group, outer, before):
            continue
        for first, second in dependent_pairs(group):
            same = forced_equal(first, second, frozenset(outer))
            inversions = _inversions(before, order, same)
            if not inversions or (first is second and _init_first_in_any_order(first, len(outer))):
                continue
            for where, (rises, falls) in product(_ordered_iterations(first, second, path), inversions):
                equal = [*same, *before[: before.index(rises)], *order[: order.index(falls)]]
                if conflict := find_conflict(first, second, equal, rises=rises, falls=falls, where=where):
                    return conflict
    return None


def _any_carries(group: tuple[Access, ...], outer: Sequence[Var], loops: Sequence[Var]) -> bool:
    """Whether any of `loops` carries a conflict. If none does, their iterations are independent, in any order."""
    return any(_carried(group, (*outer, *loops[: level + 1]), may_reduce=False) for level in range(len(loops)))


def reversal_conflict(path: tuple[Loop, ...], mirrored: Container[Block]) -> Conflict | None:
    """A dependence that would be reversed if the last loop of `path` ran backwards.

    Just the pairs that this loop carries change order. The `mirrored` reductions would run their init at the other end,
    where it is first again.
    """
    *outer, var = (loop.var for loop in path)
    for group in shared_accesses(path):
        for first, second in dependent_pairs(group):
            if first is second and first.block in mirrored:
                continue
            for where in _ordered_iterations(first, second, path):
                if conflict := find_conflict(first, second, outer, rises=var, where=where):
                    return conflict
    return None


def swap_conflict(
    path: tuple[Loop, ...],
    sources: tuple[Node, ...],
    sinks: tuple[Node, ...],
    *,
    rises: Var | None = None,
    falls: Var | None = None,
) -> Conflict | None:
    """A dependence between iterations of the last loop of `path`, from one part of its body to another."""
    early = _blocks_in(sources)
    late = _blocks_in(sinks)
    outer = [loop.var for loop in path[:-1]]
    for group in shared_accesses(path):
        for first, second in dependent_pairs(group):
            if first.block not in early or second.block not in late:
                continue
            if conflict := find_conflict(first, second, outer, rises=rises, falls=falls):
                return conflict
    return None


def iteration_conflict(path: tuple[Loop, ...], source: Node, sink: Node) -> Conflict | None:
    """A dependence between two statements of the last loop of `path`, within one of its iterations."""
    loops = [loop.var for loop in path]
    early, late = (accesses(Site(site.block, path + site.loops) for site in sites_of(node)) for node in (source, sink))
    for first, second in product(early, late):
        if first.buffer is not second.buffer or not (first.writes or second.writes):
            continue
        if conflict := find_conflict(first, second, loops):
            return conflict
    return None


def _blocks_in(body: tuple[Node, ...]) -> set[Block]:
    return set(chain.from_iterable(map(blocks_of, body)))


def _ordered_iterations(first: Access, second: Access, path: tuple[Loop, ...]) -> list[tuple[Facts, Facts]]:
    """The cases in which `first` must stay before `second`, as conditions on each of the two."""
    if first is not second or not first.combines:
        return [((), ())]
    # Updates of one reduction commute, so only those that run its init have a place to keep.
    if first.block.accumulates:
        return []
    init = init_conditions(first.block)
    if _absorbs_repeats(first.block, path):
        return [(init, ())]
    # Where an element is computed more than once, a later init must also stay after the updates that it discards.
    return [(init, ()), ((), init)]


def _init_first_in_any_order(write: Access, depth: int) -> bool:
    """Whether it is a reduction's update whose loops past `depth` can take any order: it has no init, or just one."""
    if not write.combines:
        return False
    if write.block.accumulates:
        return True
    return reduces_separately(write.block) and not _repeat(write, depth)


def _inversions(before: Sequence[Var], after: Sequence[Var], same: frozenset[Var]) -> list[tuple[Var, Var]]:
    """The pairs of loops that change sides, each in its old order, among those in which two iterations can differ."""
    free = [var for var in before if var not in same and var.extent > 1]
    return [(outer, inner) for outer, inner in combinations(free, 2) if after.index(inner) < after.index(outer)]
