"""What to do instead of a refused primitive. A fix has worked on a copy, and leaves a running kernel running."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench import Schedule, Target, WorkbenchError
from workbench.analysis.roles import is_spatial
from workbench.ir.nodes import BLOCK_TAGS, THREAD_TAGS, VIRTUAL_TAGS, Block, Loop, Node, blocks_of, loops_of
from workbench.primitives.orders import least_delay
from workbench.rules.auto.repairs import no_worse_than
from workbench.runtime.obstacles import diagnose
from workbench_widgets.common.picks import find, key_of
from workbench_widgets.forms.calls import submit
from workbench_widgets.forms.fields import default_values
from workbench_widgets.forms.proposals import propose
from workbench_widgets.forms.wording import in_form_words
from workbench_widgets.state import Offer

Steps = Callable[[Schedule], object]
Candidates = Iterator[tuple[str, Steps]]  # each with its title, the likeliest first

_MOST_FIXES = 2
_MOST_REPAIRED = 4  # that are tried: looking for a repair takes many builds
# What else can put a block elsewhere, when one of these cannot.
_OPPOSITES = {
    "compute_at": "reverse_compute_at",
    "reverse_compute_at": "compute_at",
    "compute_inline": "reverse_compute_inline",
    "reverse_compute_inline": "compute_inline",
}
_INLINING = ("compute_inline", "reverse_compute_inline")
_PARALLELISING = ("bind", "parallel", "vectorize")


@dataclass(frozen=True, slots=True)
class RefusedCall:
    """A primitive's name, what was picked for it, and its form's values."""

    name: str
    picked: Sequence[Node]
    values: Mapping[str, Any]

    def again(self, **changes: Any) -> Steps:
        """The same call, with `changes` to its values."""
        return lambda sch: submit(sch, self.name, self._picked_in(sch), {**self.values, **changes})

    def replaced_by(self, name: str) -> Steps:
        """Another primitive on the same pick, with its form's defaults."""

        def steps(sch: Schedule) -> object:
            picked = self._picked_in(sch)
            return submit(sch, name, picked, default_values(name, sch.program, picked))

        return steps

    def after(self, preparation: Steps, **changes: Any) -> Steps:
        """`preparation`, and then the call again."""

        def steps(sch: Schedule) -> object:
            preparation(sch)
            return self.again(**changes)(sch)

        return steps

    def _picked_in(self, sch: Schedule) -> list[Node]:
        return find(sch.program, map(key_of, self.picked))


def fixes(schedule: Schedule, call: RefusedCall, target: Target) -> list[Offer]:
    """Those that are accepted. The ones that need no repair on `target` come first."""
    before = diagnose(schedule.program, target)
    sound: list[Offer] = []
    needing_repair: list[Offer] = []
    for title, steps in _candidates(schedule, call):
        trial = schedule.copy()
        try:
            steps(trial)
        except WorkbenchError:
            continue
        is_worse = diagnose(trial.program, target).is_worse_than(before)
        (needing_repair if is_worse else sound).append(Offer(title, trial.step))
        if len(sound) == _MOST_FIXES:
            break
    return sound + needing_repair[:_MOST_REPAIRED]


def safe_offers(
    offers: Iterable[Offer], before: Schedule, target: Target, is_wanted: Callable[[], bool]
) -> list[Offer]:
    """The first few, each with the further steps that it needs to run if `before` does. One with none is dropped."""
    safe: dict[str, Offer] = {}
    for offer in offers:
        after = before.copy()
        after.step = offer.after
        remedy = no_worse_than(before, after, target, is_wanted)
        if remedy is None:
            continue
        title = offer.title
        if remedy.deeds:
            # "Split k by 2, and bind the inner part to threadIdx.y" says all of "Bind k to threadIdx.y" too.
            is_rebound = title.startswith("Bind ") and remedy.text.startswith(f"split {title.split()[1]} ")
            title = in_form_words(remedy.title if is_rebound else f"{title}, then {remedy.text}")
        safe.setdefault(title, Offer(title, remedy.after.step))
        if len(safe) == _MOST_FIXES:
            break
    return list(safe.values())


def _candidates(sch: Schedule, call: RefusedCall) -> Candidates:
    match call.picked:
        case [Loop(), *_] if call.name == "merge":
            return _for_merge(sch, call)
        case [Loop() as loop]:
            return _for_loop(sch, call, loop)
        case [Block() as block]:
            return _for_block(sch, call, block)
        case _:
            return _for_loops(sch, call)


def _for_loop(sch: Schedule, call: RefusedCall, loop: Loop) -> Candidates:
    name = call.name
    if name == "bind":
        for tag in _free_tags(sch, loop, call.values.get("thread_axis"))[:1]:
            yield f"Bind {loop.name} to {tag}", call.again(thread_axis=tag)
    if name in _PARALLELISING:
        if not is_spatial(loop):
            yield f"rfactor {loop.name}, then apply {name}", partial(_after_rfactor, loop=loop, call=call)
        for at in range(1, len(loop.body)):
            cut = partial(_cut, loop=loop, at=at)
            yield f"Cut {loop.name} before {loop.body[at].name}, then apply {name}", call.after(cut)
    if name == "unroll":
        yield f"Unroll {loop.name} by 8", partial(_unroll_by_8, loop=loop)
    if name == "split":
        yield "Split with a guard", call.again(disable_predication=False)
        inner = str(call.values.get("factors")).replace(",", " ").split()[1:]
        if inner:
            factors = ", ".join(["*", *inner])
            yield f"Split by {factors}", call.again(factors=factors)
    if name == "pipeline":
        stage = partial(_stage, loop=loop)
        yield f"Stage the inputs in shared memory at {loop.name}, then pipeline", call.after(stage)


def _free_tags(sch: Schedule, loop: Loop, asked: object) -> list[str]:
    """The unused axes of the same kind as the one `asked` for. A reduction can only go to threads."""
    family: Sequence[str] = THREAD_TAGS
    if is_spatial(loop):
        families = [tags for tags in (BLOCK_TAGS, THREAD_TAGS, VIRTUAL_TAGS) if asked in tags]
        family = families[0] if families else ()
    used = {other.kind for other in (*sch.program.path_to[loop.var], *loops_of(loop.body))}
    return [tag for tag in family if tag not in used]


def _for_merge(sch: Schedule, call: RefusedCall) -> Candidates:
    chosen = find(sch.program, [call.values.get("b", "")])
    match [*call.picked, *chosen]:
        case [Loop() as first, Loop() as second, *_]:
            try:
                delay = least_delay(sch.program, first.var, second.var)
            except WorkbenchError:  # they are not neighbours
                return
            if delay is not None:
                yield f"Merge with a delay of {delay}", call.again(delay=str(delay))


def _unroll_by_8(sch: Schedule, loop: Loop) -> None:
    _, inner = sch.split(loop.name, [None, 8])
    sch.unroll(inner)


def _cut(sch: Schedule, loop: Loop, at: int) -> None:
    sch.fission(loop.name, at)


def _skew(sch: Schedule, outer: Loop, inner: Loop, factor: int) -> None:
    sch.skew(outer.name, inner.name, factor)


def _after_rfactor(sch: Schedule, loop: Loop, call: RefusedCall) -> None:
    """The loop's copy is the one that runs over the new block's first dimension."""
    made = sch.rfactor(loop.name, 0)
    site = sch.program.site_of[made.key]
    first_index = site.block.target.indices[0]
    copies = site.block.feeding(tuple(first_index.vars))
    submit(sch, call.name, [own for own in site.loops if own.var in copies], call.values)


def _stage(sch: Schedule, loop: Loop) -> None:
    for block in blocks_of(loop):
        for buffer in block.inputs:
            if buffer.scope == "global":
                staged = sch.cache_read(block.name, buffer.name, "shared")
                sch.compute_at(staged, loop.name)


def _for_block(sch: Schedule, call: RefusedCall, block: Block) -> Candidates:
    name = call.name
    if name in _OPPOSITES:
        yield f"Use {_OPPOSITES[name]}", call.replaced_by(_OPPOSITES[name])
    proposal = propose(name, "loop", sch.program, [block])
    if proposal:
        options = list(reversed(proposal.options))  # from the innermost loop out, but the proposed one first
        options.sort(key=lambda option: option[0] != proposal.value)
        for key, label in options:
            yield f"{name} {label}", call.again(loop=key)
    if name in _INLINING:
        for other in ("compute_at", "reverse_compute_at"):
            yield f"Use {other}", call.replaced_by(other)
    if name == "cache_read":
        yield f"Cache it for {block.name} alone", call.again(consumer_blocks=[key_of(block)])


def _for_loops(sch: Schedule, call: RefusedCall) -> Candidates:
    loops = [node for node in call.picked if isinstance(node, Loop)]
    if not loops:
        return
    paths = sorted((sch.program.path_to[loop.var] for loop in loops), key=len)
    outermost = paths[0][-1]
    span = paths[-1][len(paths[0]) - 1 :]  # from the outermost picked loop to the innermost
    if outermost not in span:  # they are not nested
        return
    if call.name == "fuse":
        picked_first = [loop.name for loop in sorted(span, key=lambda loop: loop not in loops)]
        together = [key_of(path[-1]) for path in paths]
        yield "Bring them together, then fuse", call.after(lambda sch: sch.reorder(*picked_first), loops=together)
    if call.name == "reorder":
        yield from _for_reorder(call, span)


def _for_reorder(call: RefusedCall, span: Sequence[Loop]) -> Candidates:
    outer, inner = span[0], span[-1]
    for block in blocks_of(outer):
        if block.reducer and not block.accumulates:
            initialise = partial(_initialise, block=block, loop=outer)
            yield f"Initialise {block.name} before {outer.name}, then reorder", call.after(initialise)
    for factor, amount in ((1, outer.name), (2, f"2 × {outer.name}")):
        skew = partial(_skew, outer=outer, inner=inner, factor=factor)
        yield f"Skew {inner.name} by {amount}, then reorder", call.after(skew)
    if len(outer.body) > 1 and len(span) > 1:
        cut = partial(_cut, loop=outer, at=outer.body.index(span[1]) + 1)
        yield f"Cut {outer.name} after {span[1].name}, then reorder", call.after(cut)


def _initialise(sch: Schedule, block: Block, loop: Loop) -> None:
    sch.decompose_reduction(block.name, loop.name)
