"""Rules that inline cheap blocks into their consumers or producers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ir.expr import REAL_FUNCTIONS, ROUNDINGS
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.rules.common.queries import any_reduction, calls, has_branch, leaf_site, reads, reads_in_step, site_of
from workbench.rules.metaschedule.rule import BadValueError, Rule, attempt
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle

INLINE_RULE = "meta_schedule.inline_rule"
AUTO_TENSORIZE = "meta_schedule.auto_tensorize"
_FUNCTIONS = ("abs", *REAL_FUNCTIONS, *ROUNDINGS)


def _inlined(sch: Schedule, block: BlockHandle | str) -> Schedule | None:
    return attempt(sch, lambda twin: twin.compute_inline(block))


def _inlined_into_producer(sch: Schedule, block: BlockHandle | str) -> Schedule | None:
    producers = sch.get_producers(block)
    if len(producers) != 1:
        return None
    producer = leaf_site(sch, producers[0]).block
    if producer.reducer or AUTO_TENSORIZE in producer.annotations:
        return None
    # A block that reads several elements of its producer has no one iteration of it to join.
    consumer = leaf_site(sch, block).block
    elements = {load for load in reads(consumer) if load.buffer is producer.buffer}
    if len(elements) != 1:
        return None
    return attempt(sch, lambda twin: twin.reverse_compute_inline(block))


@dataclass
class InlineConstantScalars(Rule):
    """Inlines a block that reads nothing and writes one number that is not an output."""

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        if site is None or site.block.inputs or site.block.buffer.shape:
            return [sch.copy()]
        return [_inlined(sch, block) or sch.copy()]


@dataclass
class AutoInline(Rule):
    """Inlines a block into its consumers or, with `into_producer`, failing that folds it into its one producer.

    In a program with a reduction, the last three parameters keep a block that would be costly to repeat along a
    reduction axis: one that branches (`disallow_if_then_else`), that reads its inputs in another order than it writes
    (`require_ordered`), or that calls one of `disallow_op`.
    """

    into_producer: bool = False
    into_consumer: bool = True
    disallow_if_then_else: bool = True
    require_ordered: bool = True
    disallow_op: Sequence[str] = ("exp",)

    def __post_init__(self) -> None:
        if not isinstance(self.disallow_op, list | tuple) or any(name not in _FUNCTIONS for name in self.disallow_op):
            raise BadValueError(f"disallow_op must be a list from {', '.join(_FUNCTIONS)}, not {self.disallow_op!r}.")

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        return [self._merged(sch, block) or sch.copy()]

    def _merged(self, sch: Schedule, block: BlockHandle | str) -> Schedule | None:
        site = site_of(sch, block)
        if site is None or site.block.reducer or site.block.annotations.get(INLINE_RULE) == "disable":
            return None
        consumers = sch.get_consumers(block)
        if not site.block.inputs and consumers:
            return _inlined(sch, block)
        if self._is_costly(sch.program, site.block):
            return None
        if self.into_consumer and consumers:
            inlined = _inlined(sch, block)
            if inlined:
                return inlined
        return _inlined_into_producer(sch, block) if self.into_producer else None

    def _is_costly(self, program: Program, block: Block) -> bool:
        return any_reduction(program) and (
            calls(block, self.disallow_op)
            or (self.disallow_if_then_else and has_branch(block))
            or (self.require_ordered and not reads_in_step(block))
        )
