"""Postprocessors that take the steps which follow mechanically from a candidate's choices."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from workbench.analysis.accesses import reads_of
from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.frontend.values import Value
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.index import Atom, Index, Var
from workbench.ir.program import THREAD_TAGS, Site, loops_of
from workbench.rules.common.queries import leaf_site, reduces_over
from workbench.rules.metaschedule.binding import bind_block
from workbench.rules.metaschedule.inlining import AUTO_TENSORIZE
from workbench.rules.metaschedule.rule import Postprocessor, checked_integers
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target

LAYOUT_PREPROCESSING = "meta_schedule.layout_rewrite_preproc"


@dataclass
class RewriteCooperativeFetch(Postprocessor):
    """Shares each annotated fetch among the threads of its launch, a vector of the drawn length to each."""

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            if COOPERATIVE_FETCH in leaf_site(sch, block).block.annotations:
                _share_fetch(sch, block)


def _share_fetch(sch: Schedule, block: BlockHandle) -> None:
    site = leaf_site(sch, block)
    lanes = site.block.annotations[COOPERATIVE_FETCH]
    if not isinstance(lanes, int) or lanes < 1:
        raise ScheduleError(f"The {COOPERATIVE_FETCH} of {block.name} must be a vector length, not {lanes!r:.80}.")
    sch.unannotate(block, COOPERATIVE_FETCH)
    launch = {loop.kind: loop.extent for loop in loops_of(site.loops[:1])}
    intrinsics = (other.block.intrinsic for nest in site.loops[:1] for other in nest.sites)
    if (warp := max((form.lanes for one in filter(None, intrinsics) for form in one.forms), default=1)) > 1:
        launch["threadIdx.x"] = warp
    if "threadIdx.x" not in launch:
        return
    tags = [tag for tag in reversed(THREAD_TAGS) if tag in launch]
    widest = max(itemsize(buffer.dtype) for buffer in (site.block.buffer, *site.block.inputs))
    vector = [lanes] if lanes > 1 and site.loops[-1].extent % lanes == 0 and widest <= 4 else []
    _, *pieces = sch.split(sch.get_loops(block)[-1], [None, *(launch[tag] for tag in tags), *vector])
    if vector:
        sch.vectorize(pieces.pop())
    for tag in reversed(tags):
        sch.bind(pieces.pop(), tag)


@dataclass
class RewriteUnboundBlock(Postprocessor):
    """Binds each block that is still not on the GPU, with as many threads as the target allows."""

    max_threadblocks: int = 256

    def __post_init__(self) -> None:
        checked_integers("max_threadblocks", [self.max_threadblocks])

    def initialize(self, target: Target | str | None) -> Self:
        super().initialize(target).thread_limit()
        return self

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            bind_block(sch, block, self.max_threadblocks, self.thread_limit(), thread_extents=())


@dataclass
class RewriteReductionBlock(Postprocessor):
    """Gives each reduction an `_init` block before its outermost loop that is not spatial, unless threads share it."""

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            site = leaf_site(sch, block)
            across = any(loop.kind in THREAD_TAGS and reduces_over(site.block, loop) for loop in site.loops)
            if not site.block.reducer or site.block.accumulates or across:
                continue
            # That loop may be a consumer's, whose iterations each compute this block again. A deeper one then serves.
            for handle, loop in zip(sch.get_loops(block), site.loops, strict=True):
                if not is_spatial(loop):
                    with suppress(ScheduleError):
                        sch.decompose_reduction(block, handle)
                        break


@dataclass
class RewriteTensorize(Postprocessor):
    """Puts in the intrinsic that a block's annotation names, and can vectorize the block that starts its sums."""

    vectorize_init_loop: bool = False

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            own = leaf_site(sch, block).block
            if AUTO_TENSORIZE not in own.annotations:
                continue
            sch.unannotate(block, AUTO_TENSORIZE)
            sch.tensorize(block, own.annotations[AUTO_TENSORIZE])
            start = sch.program.writers(own.buffer)[0]
            if self.vectorize_init_loop and own.accumulates and start.loops and not start.block.intrinsic:
                with suppress(ScheduleError):
                    sch.vectorize(sch.get_loops(start.block.name)[-1])


@dataclass
class RewriteLayout(Postprocessor):
    """Packs each `constant` input that one block reads into a copy whose dimensions follow that block's loops."""

    def apply(self, sch: Schedule) -> None:
        for buffer in sch.program.inputs:
            users = sch.program.users(buffer)
            if buffer.constant and buffer.shape and len(users) == 1 and users[0].block.buffer is not buffer:
                _pack(sch, users[0], buffer)


def _pack(sch: Schedule, reader: Site, buffer: Buffer) -> None:
    def loop_order(digit: tuple[int, int, int | None, Atom | None]) -> tuple[int, int]:
        atom = digit[3]
        if atom is None:
            return -1, 0
        return max(map(reader.vars.index, atom.vars)), -1 if isinstance(atom, Var) else -atom.step

    indices = reads_of([reader], buffer)[0].simple_indices
    digits = [(axis, *digit) for axis, index in enumerate(indices) for digit in _digits(index)]
    ordered = sorted(digits, key=loop_order)
    if ordered == digits:
        return

    def packed(*axes: Value) -> list[Any]:
        return [axes[axis] // step % count if count else axes[axis] // step for axis, step, count, _ in ordered]

    copy = sch.cache_read(reader.block.name, reader.block.inputs.index(buffer), "global")
    sch.annotate(copy, LAYOUT_PREPROCESSING, 1)
    sch.transform_layout(copy, ("write", 0), packed)


def _digits(index: Index) -> Iterator[tuple[int, int | None, Atom | None]]:
    """A dimension as mixed-radix digits, highest first: the step, the count below the top, and what moves the digit.

    An index whose terms overlap, like a convolution's window, stays one digit.
    """
    terms = sorted(index.terms, key=lambda term: -abs(term[1]))
    counts = [atom.extent if isinstance(atom, Var) else atom.count for atom, _ in terms]
    steps = [step for _, step in terms]
    spans = [count and count * step for count, step in zip(counts, steps, strict=True)]
    if not terms or index.const or steps != [*spans[1:], 1]:
        yield 1, None, terms[-1][0] if terms else None
        return
    for position, (atom, step) in enumerate(terms):
        yield step, counts[position] if position else None, atom
