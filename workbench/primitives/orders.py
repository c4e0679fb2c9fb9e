"""The classic transformations of a loop nest's order. Each is refused exactly when it would reverse a dependence."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise

from workbench.analysis.conflicts import Conflict
from workbench.analysis.dependences import iteration_conflict, reversal_conflict, swap_conflict
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import substitute
from workbench.ir.index import Bound, Index, Var, constant
from workbench.ir.nodes import Block, BlockKey, Loop, Node, blocks_of, map_blocks
from workbench.ir.program import Program
from workbench.primitives.declare import IntArg, IntsArg, LoopArg, MoreLoopsArg, Outcome, primitive
from workbench.primitives.loops import out_of_order, require_unbound
from workbench.primitives.naming import loop_names
from workbench.primitives.remedies import Call, try_first, try_instead, works


def recounted(loop: Loop, var: Var, old_counter: Index, guards: tuple[Bound, ...] = ()) -> Loop:
    """The loop over `var`, in terms of which `old_counter` gives the counter that it had."""
    body = map_blocks(loop.body, lambda block: block.substitute({loop.var: old_counter}, guards))
    return replace(loop, var=var, body=body)


def _widened(loop: Loop, var: Var, first: Index) -> Loop:
    """The loop over the longer `var`, with its own iterations from `first` on."""
    counter = var.index - first
    guards = (Bound(counter, 0, loop.extent),) if var.extent > loop.extent else ()
    return recounted(loop, var, counter, guards)


@primitive
def skew(program: Program, outer: LoopArg, inner: LoopArg, factor: IntArg = 1) -> Outcome:
    """Shift a loop by `factor` iterations for each iteration of a loop around it: inner becomes inner + factor·outer.

    for i in range(4): for j in range(8): A[i, j]   ->   for i in range(4): for j in range(i, i + 8): A[i, j - i]

    The order stays as it is, but a distance (a, b) becomes (a, b + factor·a), which can make `reorder` legal. Both
    handles stay valid.
    """
    if all(loop.var is not outer for loop in program.path_to[inner][:-1]):
        raise ScheduleError(
            f"{inner.name} cannot be skewed by {outer.name}, because it is not inside that loop.",
            hint="Name the outer loop first." if program.loop(inner) in program.path_to[outer][:-1] else "",
            where=[outer.name, inner.name],
        )
    require_unbound(program.loop(inner), "skewed")
    # The new loop covers every shifted range, and a guard keeps each iteration of `outer` to its own.
    reach = factor * (outer.extent - 1)
    least_shift = min(reach, 0)
    start = inner.value(least_shift)
    if outer.step == inner.step:  # the index is then shown as inner + factor * outer
        start += factor * outer.start
    skewed = inner.over(inner.extent + abs(reach), start, inner.step)
    first = outer.index * factor - least_shift
    return Outcome(program.splice(inner, _widened(program.loop(inner), skewed, first)))


def _mirrored_reduction(block: Block, loop: Var) -> Block | None:
    """The reduction with the axis that is `loop` alone counted from its other end, if it has one.

    Its init runs where that axis is 0, so it is first again once the loop is reversed. That needs the old last
    iteration to run whenever the old first one did, so no guard, domain or other axis may involve the loop.
    """
    axes = [axis for axis in block.reduce_axes if block.bindings[axis] == loop.index]
    if not axes or block.accumulates or block.partial or block.domain:
        return None
    axis = axes[0]
    if axis.extent != loop.extent:
        return None
    others = [index for other, index in block.bindings.items() if other is not axis]
    others += [guard.index for guard in block.guards]
    if any(loop in index.vars for index in others):
        return None
    last = axis.extent - 1
    mirror = axis.over(axis.extent, axis.value(last), -axis.step)
    bindings = {}
    for other, index in block.bindings.items():
        if other is axis:
            bindings[mirror] = index * -1 + last
        else:
            bindings[other] = index
    return replace(
        block,
        value=substitute(block.value, {axis: mirror.index * -1 + last}),
        reduce_axes=tuple(mirror if other is axis else other for other in block.reduce_axes),
        bindings=bindings,
    )


@primitive
def reverse(program: Program, loop: LoopArg) -> Outcome:
    """Run a loop, which must carry no dependence, from its last iteration to its first. Its handle stays valid.

    for i in range(8)   ->   for i in range(7, -1, -1)

    A `wb.sum` may add in any order, so the loop over its reduction axis can be reversed too.
    """
    old = program.loop(loop)
    mirrored = {}
    for block in blocks_of(old):
        if mirror := _mirrored_reduction(block, loop):
            mirrored[block] = mirror
    if conflict := reversal_conflict(program.path_to[loop], mirrored):
        hint = "Only a loop that carries no dependence can be reversed."
        call = Call("reverse", loop.name)
        raise out_of_order(program, call, f"Reversing {loop.name} would swap", conflict, [loop], hint)
    old = replace(old, body=map_blocks(old.body, lambda block: mirrored.get(block, block)))
    backwards = loop.over(loop.extent, loop.value(loop.extent - 1), -loop.step)
    return Outcome(program.splice(loop, recounted(old, backwards, backwards.index * -1 + (loop.extent - 1))))


def buffers_in(body: tuple[Node, ...]) -> set[Buffer]:
    buffers: set[Buffer] = set()
    for node in body:
        for block in blocks_of(node):
            buffers.update((block.buffer, *block.inputs))
    return buffers


def _other_cuts(program: Program, loop: Var) -> str:
    cuts = [at for at in range(1, len(program.loop(loop).body)) if works(program, Call("fission", loop.name, at))]
    return f"It can be cut at {', '.join(map(str, cuts))}." if cuts else "Its dependences allow no cut."


@primitive
def fission(program: Program, loop: LoopArg, at: IntArg) -> Outcome:
    """Move the statements from position `at` onwards into a second loop, and return that loop.

    for i: A; B   ->   for i: A
                       for i_1: B

    Positions count the blocks and loops directly inside, from 0.
    """
    old = program.loop(loop)
    head, tail = old.body[:at], old.body[at:]
    if not head or not tail:
        raise ScheduleError(
            f"Cutting {loop.name} at {at} leaves one of the two loops empty.",
            hint=partial(_other_cuts, program, loop) if old.body[1:] else "It holds only one block or loop.",
            where=[loop.name],
        )
    in_head, in_tail = buffers_in(head), buffers_in(tail)
    around = program.path_to[loop][:-1]
    for buffer in old.allocates:
        if buffer in in_head and buffer in in_tail:  # its values must now last from one loop to the other
            program = program.with_allocation(buffer, around[-1].var if around else None)
    # Every head now runs before every tail, so only a tail followed by a later head changes order.
    if conflict := swap_conflict(program.path_to[loop], tail, head, rises=loop):
        raise ScheduleError(
            f"Cutting {loop.name} at {at} would swap two accesses to {conflict.first.buffer.name}.",
            conflict=conflict,
            hint="A statement that needs an earlier iteration of one below it must stay in the same loop.",
            where=[loop.name],
        )
    allocates = program.loop(loop).allocates
    first = replace(old, body=head, allocates=tuple(buffer for buffer in allocates if buffer in in_head))
    rest = replace(old, body=tail, allocates=tuple(buffer for buffer in allocates if buffer in in_tail))
    second = loop.renamed(loop_names(program).fresh(loop.name))
    return Outcome(program.splice(loop, first, recounted(rest, second, second.index)), second)


@primitive
def reorder_statements(program: Program, loop: LoopArg, order: IntsArg) -> Outcome:
    """Put the blocks and loops directly inside a loop in another order, given by their positions from 0.

    for i: A; B; C   ->   for i: B; C; A      by [1, 2, 0]

    A statement that needs only earlier iterations of one below it can move past that one, and `fission` can then
    part them.
    """
    old = program.loop(loop)
    if sorted(order) != list(range(len(old.body))):
        raise ScheduleError(
            f"The order must name each position in {loop.name} once, from 0 to {len(old.body) - 1}.",
            where=[loop.name],
        )
    # Iterations keep their order, so only two statements of one iteration can swap.
    for ahead, behind in combinations(order, 2):
        if ahead < behind:
            continue
        if conflict := iteration_conflict(program.path_to[loop], old.body[behind], old.body[ahead]):
            raise ScheduleError(
                f"That order in {loop.name} would swap two accesses to {conflict.first.buffer.name}.",
                conflict=conflict,
                hint=f"Position {behind} must stay before position {ahead}.",
                where=[loop.name],
            )
    return Outcome(program.splice(loop, replace(old, body=tuple(old.body[position] for position in order))))


def _neighbours(program: Program, loops: Sequence[Var], delay: int = 0) -> list[Loop]:
    """The loops in program order, if they can become one."""
    names = [var.name for var in loops]
    lead = f"{', '.join(names[:-1])} and {names[-1]} cannot be merged"
    call = Call("merge", *names, delay=delay)
    siblings = program.children(program.path_to[loops[0]][:-1])
    if len(set(loops)) < len(loops) or any(program.loop(var) not in siblings for var in loops):
        raise ScheduleError(
            f"{lead}, because they are not {'two' if len(loops) == 2 else 'different'} loops side by side.",
            hint=partial(_apart_hint, program, loops, call),
            where=names,
        )
    ordered = sorted(map(program.loop, loops), key=siblings.index)
    stretch = siblings[siblings.index(ordered[0]) : siblings.index(ordered[-1])]
    between = []
    for node in stretch:
        if node not in ordered:
            between += [block.name for block in blocks_of(node)]
    if between:
        inlining = [Call("compute_inline", name) for name in between]
        raise ScheduleError(
            f"{lead}, because {', '.join(between)} runs between them.",
            hint=partial(try_first, program, [inlining], call),
            where=names,
        )
    for first, second in pairwise(ordered):
        if (first.kind, first.stages) != (second.kind, second.stages):
            cause = "their pipelines differ"
            if first.kind != second.kind:
                other = "the other" if len(loops) == 2 else "another"
                cause = f"one is {first.kind} and {other} {second.kind}"
            raise ScheduleError(
                f"{lead}, because {cause}.",
                hint="Merge them before saying how they run.",
                where=names,
            )
    return ordered


def _apart_hint(program: Program, loops: Sequence[Var], refused: Call) -> str:
    paths = sorted((program.path_to[var] for var in loops), key=len)
    if len(set(paths)) > 1 and all(path[-1] in paths[-1] for path in paths):
        return try_instead(program, [[Call("fuse", *(path[-1].name for path in paths))]])
    merges = []  # of the loops around them, outermost first
    for level in zip(*(path[:-1] for path in paths), strict=False):
        names = [loop.name for loop in dict.fromkeys(level)]
        if len(names) > 1:
            merges.append(Call("merge", *names))
    return try_first(program, [merges], refused)


def index_gap(first: Var, second: Var) -> int:
    """How many iterations later `merge` starts the second loop, so that the user's own indices line up."""
    gap, misfit = divmod(second.start - first.start, first.step)
    return gap if not misfit and second.step == first.step else 0


def _joined(program: Program, first: Loop, second: Loop, delay: int) -> tuple[Outcome, Conflict | None]:
    """The two loops as one, and a dependence that this reverses."""
    var = first.var
    shift = delay + index_gap(var, second.var)
    low = min(shift, 0)
    high = max(first.extent, shift + second.extent)
    if high - low > var.extent:
        var = var.over(high - low, var.value(low), var.step)
    head = _widened(first, var, constant(-low)).body
    tail = _widened(second, var, constant(shift - low)).body
    annotations = {**second.annotations, **first.annotations}
    joined = replace(
        first, var=var, body=head + tail, allocates=first.allocates + second.allocates, annotations=annotations
    )
    merged = program.splice(second.var).splice(first.var, joined)
    # Every head ran before every tail, so only a head and the tail of an earlier iteration change order.
    return Outcome(merged, var), swap_conflict(merged.path_to[var], head, tail, falls=var)


def _all_joined(program: Program, loops: Sequence[Loop], delay: int) -> tuple[Outcome, Conflict | None]:
    """Each loop in turn joins those before it, so each join is checked as a merge of two is."""
    outcome = Outcome(program, loops[0].var)
    for position, loop in enumerate(loops[1:], 1):
        assert isinstance(outcome.result, Var)
        outcome, conflict = _joined(outcome.program, outcome.program.loop(outcome.result), loop, position * delay)
        if conflict:
            return outcome, conflict
    return outcome, None


def least_delay(program: Program, *loops: Var) -> int | None:
    """The shortest delay that lets the loops merge. None if it is over half a loop, when they would hardly overlap."""
    ordered = _neighbours(program, loops)
    delays = range(min(loop.extent for loop in ordered) // 2 + 1)
    # A longer delay only runs the later loops later still, so once a delay is legal, every longer one is.
    delay = bisect_left(delays, True, key=lambda delay: not _all_joined(program, ordered, delay)[1])
    return delay if delay in delays else None


def _merge_hint(program: Program, loops: Sequence[Loop], conflict: Conflict) -> str:
    loop_of: dict[BlockKey, str] = {}
    for loop in loops:
        loop_of |= {block.key: loop.name for block in blocks_of(loop)}
    first = loop_of[conflict.first.block.key]
    second = loop_of[conflict.second.block.key]
    delay = least_delay(program, *(loop.var for loop in loops))
    delayed = Call("merge", *(loop.name for loop in loops), delay=delay)
    remedy = f"; try {delayed}" if delay is not None and works(program, delayed) else ""
    return f"An iteration of {second} cannot depend on a later one of {first}{remedy}."


@primitive
def merge(program: Program, a: LoopArg, b: LoopArg, delay: IntArg = 0, *, others: MoreLoopsArg = None) -> Outcome:
    """Join neighbouring loops into one (loop fusion), and return it. It is the earliest of them.

    for i: A          ->   for i: A; B
    for j: B

    Iterations with the same index run together, and each statement keeps to its own range. Loops whose steps do not
    line up are matched from their first iterations. Each later loop then runs `delay` iterations behind the one
    before (loop shifting), as the second sweep of a stencil must. `merge(a, b, c)` is short for `others=[c]`.
    """
    given = [a, b, *(others or ())]
    loops = _neighbours(program, given, delay)
    outcome, conflict = _all_joined(program, loops, delay)
    if conflict:
        names = [loop.name for loop in loops]
        raise ScheduleError(
            f"Merging {', '.join(names[:-1])} and {names[-1]} would swap two accesses to {conflict.first.buffer.name}.",
            conflict=conflict,
            hint=partial(_merge_hint, program, loops, conflict),
            where=[var.name for var in given],
        )
    return outcome
