"""What to do instead of a refused primitive. A fix is offered only once it has worked on a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from workbench import Schedule, WorkbenchError
from workbench.analysis.roles import is_spatial
from workbench.ir.program import TAGS, THREAD_TAGS, Block, Loop, Node, blocks_of, loops_of
from workbench.primitives.orders import least_delay
from workbench_widgets import forms
from workbench_widgets.desk import Offer
from workbench_widgets.picks import find, key_of
from workbench_widgets.proposals import propose

Steps = Callable[[Schedule], object]
Candidates = Iterator[tuple[str, Steps]]

_MOST_FIXES = 2
_OPPOSITES = {"compute_at": "reverse_compute_at", "compute_inline": "reverse_compute_inline"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def fixes(schedule: Schedule, name: str, picked: Sequence[Node], values: Mapping[str, Any]) -> list[Offer]:
    def call(primitive: str = name, **changes: Any) -> Steps:
        """The refused call again, or another primitive with its form's defaults."""

        def steps(sch: Schedule) -> object:
            nodes = find(sch.program, map(key_of, picked))
            given = values if primitive == name else forms.defaults(primitive, sch.program, nodes)
            return forms.submit(sch, primitive, nodes, {**given, **changes})

        return steps

    match picked:
        case [Loop(), *_] if name == "merge":
            candidates = _for_merge(schedule, [*picked, *find(schedule.program, [values.get("b", "")])], call)
        case [Loop() as loop]:
            candidates = _for_loop(schedule, name, loop, values, call)
        case [Block() as block]:
            candidates = _for_block(schedule, name, block, call)
        case _:
            candidates = _for_loops(schedule, name, [node for node in picked if isinstance(node, Loop)], call)
    offers: list[Offer] = []
    for title, steps in candidates:
        try:
            steps(trial := schedule.copy())
        except WorkbenchError:
            continue
        offers.append(Offer(title, trial.step))
        if len(offers) == _MOST_FIXES:
            break
    return offers


def _in_turn(*parts: Steps) -> Steps:
    return lambda sch: [part(sch) for part in parts]


def _for_loop(
    sch: Schedule, name: str, loop: Loop, values: Mapping[str, Any], call: Callable[..., Steps]
) -> Candidates:
    if name == "bind":
        used = {other.kind for other in (*sch.program.path_to[loop.var], *loops_of(loop.body))}
        family = str(values.get("thread_axis"))[:-1] if is_spatial(loop) else THREAD_TAGS[0][:-1]
        for tag in [tag for tag in TAGS if tag.startswith(family) and tag not in used][:1]:
            yield f"Bind {loop.name} to {tag}", call(thread_axis=tag)
    if name in ("bind", "parallel", "vectorize") and not is_spatial(loop):
        yield f"rfactor {loop.name}, then apply {name}", partial(_after_rfactor, loop=loop, name=name, values=values)
    if name in ("bind", "parallel", "vectorize") and len(loop.body) > 1:
        for at in range(1, len(loop.body)):
            cut = partial(_cut, loop=loop, at=at)
            yield f"Cut {loop.name} before {loop.body[at].name}, then apply {name}", _in_turn(cut, call())
    if name == "unroll":
        yield f"Unroll {loop.name} by 8", lambda sch: sch.unroll(sch.split(loop.name, [None, 8])[1])
    if name == "split":
        yield "Split with a guard", call(disable_predication=False)
        inner = str(values.get("factors")).replace(",", " ").split()[1:]
        yield f"Split by *, {', '.join(inner)}", call(factors=", ".join(["*", *inner])) if inner else call()
    if name == "pipeline":
        yield (
            f"Stage the inputs in shared memory at {loop.name}, then pipeline",
            _in_turn(partial(_stage, loop=loop), call()),
        )


def _for_merge(sch: Schedule, nodes: Sequence[Node], call: Callable[..., Steps]) -> Candidates:
    with suppress(WorkbenchError):  # they may not be neighbours
        match nodes:
            case [Loop() as a, Loop() as b, *_] if (delay := least_delay(sch.program, a.var, b.var)) is not None:
                yield f"Merge with a delay of {delay}", call(delay=str(delay))


def _cut(sch: Schedule, loop: Loop, at: int) -> None:
    sch.fission(loop.name, at)


def _skew(sch: Schedule, outer: Loop, inner: Loop, factor: int) -> None:
    sch.skew(outer.name, inner.name, factor)


def _after_rfactor(sch: Schedule, loop: Loop, name: str, values: Mapping[str, Any]) -> None:
    """The loop's copy is the one that runs over the new block's first dimension."""
    made = sch.rfactor(loop.name, 0)
    site = sch.program.site_of[made.key]
    copies = site.block.feeding(tuple(site.block.target.indices[0].vars))
    forms.submit(sch, name, [own for own in site.loops if own.var in copies], values)


def _stage(sch: Schedule, loop: Loop) -> None:
    for block in blocks_of(loop):
        for buffer in block.inputs:
            if buffer.scope == "global":
                sch.compute_at(sch.cache_read(block.name, buffer.name, "shared"), loop.name)


def _for_block(sch: Schedule, name: str, block: Block, call: Callable[..., Steps]) -> Candidates:
    if name in _OPPOSITES:
        yield f"Use {_OPPOSITES[name]}", call(_OPPOSITES[name])
    if proposal := propose(name, "loop", sch.program, [block]):
        for key, label in sorted(proposal.options, key=lambda option: option[0] == proposal.value)[::-1]:
            yield f"{name} {label}", call(loop=key)
    if name.endswith("inline"):
        yield from ((f"Use {other}", call(other)) for other in ("compute_at", "reverse_compute_at"))
    if name == "cache_read":
        yield f"Cache it for {block.name} alone", call(consumer_blocks=[key_of(block)])


def _for_loops(sch: Schedule, name: str, loops: Sequence[Loop], call: Callable[..., Steps]) -> Candidates:
    if not loops:
        return
    paths = sorted((sch.program.path_to[loop.var] for loop in loops), key=len)
    outermost, span = paths[0][-1], paths[-1][len(paths[0]) - 1 :]
    if outermost not in span:  # they are not nested
        return
    if name == "fuse":
        order = [loop.name for loop in sorted(span, key=lambda loop: loop not in loops)]
        together = [key_of(path[-1]) for path in paths]
        yield "Bring them together, then fuse", _in_turn(lambda sch: sch.reorder(*order), call(loops=together))
    if name == "reorder":
        for block in (block for block in blocks_of(outermost) if block.reducer and not block.accumulates):
            decompose = partial(Schedule.decompose_reduction, block=block.name, loop=outermost.name)  # type: ignore[attr-defined]
            yield f"Initialise {block.name} before {outermost.name}, then reorder", _in_turn(decompose, call())
        inner = span[-1]
        for factor in (1, 2):
            by = f"{factor} × " * (factor > 1) + outermost.name
            skew = partial(_skew, outer=outermost, inner=inner, factor=factor)
            yield f"Skew {inner.name} by {by}, then reorder", _in_turn(skew, call())
        if len(outermost.body) > 1 and len(span) > 1:
            at = outermost.body.index(span[1]) + 1
            cut = partial(_cut, loop=outermost, at=at)
            yield f"Cut {outermost.name} after {span[1].name}, then reorder", _in_turn(cut, call())
