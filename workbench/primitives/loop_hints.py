"""What to do when loops cannot be reordered, fused or run at the same time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from workbench.analysis.conflicts import Conflict
from workbench.errors import ScheduleError
from workbench.integers import ceil_div
from workbench.ir.index import Var
from workbench.ir.nodes import BLOCK_TAGS, THREAD_TAGS, BlockKey, Loop, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.primitives.remedies import Call, Steps, after_calls, in_turn, sentences, try_first, try_instead, works

_MOST_SKEW_ROUNDS = 12
_WAVEFRONT_FACTORS = (1, 2, 3, 4, 5, 8)
_METHODS = {"parallel": "parallel", "vectorized": "vectorize"}


def _running_as(name: str, kind: str) -> Call:
    return Call(_METHODS[kind], name) if kind in _METHODS else Call("bind", name, kind)


def _skew(outer: str, inner: str, factor: int) -> Call:
    return Call("skew", outer, inner) if factor == 1 else Call("skew", outer, inner, factor=factor)


def _reversed_pair(conflict: Conflict, before: Sequence[str], after: Sequence[str]) -> tuple[str, str, int]:
    """The loop that carries the dependence, the one that would run it backwards, and the skew that prevents that."""
    steps = {var.name: step for var, step in conflict.steps.items()}
    carrier = next(name for name in before if steps[name])
    backwards = next(name for name in after if steps[name])
    # A skew by f turns the distance (a, b) into (a, b + f * a), which must not be negative.
    return carrier, backwards, ceil_div(-steps[backwards], steps[carrier])


def reorder_hint(
    program: Program, refused: Call, conflict: Conflict, before: Sequence[str], after: Sequence[str]
) -> str:
    """`before` and `after` are the loops in their two orders. Each round skews away one more counter-example."""
    carrier, backwards, _ = _reversed_pair(conflict, before, after)
    keep = f"Keep {carrier}, which carries this dependence, outside {backwards}"
    factors: dict[tuple[str, str], int] = {}
    for number in range(_MOST_SKEW_ROUNDS):
        outer, inner, more = _reversed_pair(conflict, before, after)
        if more < 1 or conflict.first.combines:
            break
        present = factors.get((outer, inner), 0)
        if number >= _MOST_SKEW_ROUNDS // 3:  # where distances vary, the counter-examples creep up, so double
            more = max(more, present)
        factors[outer, inner] = present + more
        skews = [_skew(*pair, factor) for pair, factor in factors.items()]
        try:
            after_calls(program, *skews, refused)
        except ScheduleError as error:
            # A refusal that names other loops is about something else, such as a parallel loop.
            if not isinstance(error.conflict, Conflict) or error.where != refused.arguments:
                break
            conflict = error.conflict
        else:
            return f"{keep}; or try {in_turn(skews)} first."
    return f"{keep}."


def separate_init_hint(program: Program, key: BlockKey, refused: Call) -> str:
    """For a reduction whose init would no longer come first."""
    site = program.site_of[key]
    options = ([Call("decompose_reduction", site.block.name, loop.name)] for loop in reversed(site.loops))
    return try_first(program, options, refused)


def imperfect_nest_hint(program: Program, chain: Sequence[Loop], refused: Call) -> str:
    """`chain` is nested loops, of which some hold more than the next one. Fission may cut the rest away."""
    steps = []
    renamed = {}
    inner = chain[-1].name
    with suppress(ScheduleError):
        for loop in reversed(chain[:-1]):
            body = program.loop(loop.var).body
            at = [node.name if isinstance(node, Loop) else None for node in body].index(inner)
            inner = loop.name
            for cut in (at + 1, at):  # what follows the inner loop, then what precedes it
                if not 0 < cut < len(body):
                    continue
                steps.append(Call("fission", loop.name, at=cut))
                outcome = steps[-1].on(program)
                program = outcome.program
                if cut == at and isinstance(outcome.result, Var):  # the name stays with what is before the cut
                    inner = renamed[loop.name] = outcome.result.name
        again = Call(refused.primitive.name, *(renamed.get(name, name) for name in refused.arguments))
        if works(program, again):
            return f"Try {in_turn([*steps, again])} instead."
    return "If blocks were placed in these loops, shape the loops before that."


def race_hint(program: Program, loop: Loop, conflict: Conflict) -> str:
    """For a loop whose iterations cannot run at once. `loop` is one of `program`, with the kind that was refused."""
    if split_k := _split_k_hint(program, loop):
        if not conflict.first.combines:
            return split_k
        threads = ([Call("bind", loop.name, tag)] for tag in THREAD_TAGS)
        return sentences(split_k, try_instead(program, threads))
    path = program.path_to[loop.var]
    others = [other for other in (*path[:-1], *loops_of(loop.body)) if other.extent > 1 and other.kind == "serial"]
    if loop.kind == "vectorized":  # vectors want the innermost loop, and threads the outermost
        others.reverse()
    elsewhere = try_instead(program, ([_running_as(other.name, loop.kind)] for other in others))
    freeing = try_first(program, _freeing(program, loop, conflict), _running_as(loop.name, loop.kind))
    return sentences(freeing, elsewhere) or try_instead(program, _wavefronts_of_outer(path, loop.kind))


def _split_k_hint(program: Program, loop: Loop) -> str:
    rfactor = Call("rfactor", loop.name)
    try:
        outcome = rfactor.on(program)
    except ScheduleError:
        return ""
    assert isinstance(outcome.result, BlockKey)
    # The block of partial results has a loop for each loop of the reduction, at the same depth.
    depth = len(program.path_to[loop.var]) - 1
    copy = outcome.program.site_of[outcome.result].vars[depth]
    step = _running_as(copy.name, loop.kind)
    if copy is loop.var or not works(outcome.program, step):
        return ""
    return f"{rfactor} gives each iteration its own partial result (split-K), and {step} then runs them together."


def _freeing(program: Program, loop: Loop, conflict: Conflict) -> Iterator[Steps]:
    """Steps that may leave the loop with no dependence to carry."""
    for writer in program.writers(conflict.first.buffer)[:1]:
        yield [Call("compute_at", writer.block.name, loop.name)]
    for at in range(1, len(loop.body)):
        yield [Call("fission", loop.name, at=at)]
    for inner in loop.body:
        if isinstance(inner, Loop) and not any(block.reducer for block in blocks_of(inner)):
            interchange = Call("reorder", inner.name, loop.name)
            yield [interchange]
            yield from ([_skew(loop.name, inner.name, factor), interchange] for factor in _WAVEFRONT_FACTORS)


def _wavefronts_of_outer(path: tuple[Loop, ...], kind: str) -> Iterator[Steps]:
    """Steps that skew the last loop of `path`, move it out, and give `kind` to the loop that was around it."""
    if len(path) < 2:
        return
    outer, inner = path[-2].name, path[-1].name
    for factor in _WAVEFRONT_FACTORS:
        yield [_skew(outer, inner, factor), Call("reorder", inner, outer), _running_as(outer, kind)]


def other_axis_hint(program: Program, loop: Loop) -> str:
    """`loop` is one of `program`, with the thread axis that a loop around or inside it has already."""
    tags = THREAD_TAGS if loop.kind in THREAD_TAGS else BLOCK_TAGS
    options = ([Call("bind", loop.name, tag)] for tag in tags)
    return try_instead(program, options) or "Fuse the two loops before binding them."
