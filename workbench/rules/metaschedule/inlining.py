"""Rules that merge cheap stages with their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.ir.program import Block, Program
from workbench.rules.common.queries import any_reduction, calls, has_branch, leaf_site, reads, reads_in_step, site_of
from workbench.rules.metaschedule.rule import BadValueError, Rule, attempt
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle

INLINE_RULE = "meta_schedule.inline_rule"
AUTO_TENSORIZE = "meta_schedule.auto_tensorize"
_FUNCTIONS = ("abs", "exp", "log", "sqrt", "tanh")


def _inlined(sch: Schedule, block: BlockHandle | str) -> Schedule | None:
    return attempt(sch, lambda twin: twin.compute_inline(block))


@dataclass
class InlineConstantScalars(Rule):
    """Inlines a block that reads nothing and writes one number that is not an output."""

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        scalar = site and not site.block.inputs and not site.block.buffer.shape
        return [(_inlined(sch, block) if scalar else None) or sch.copy()]


@dataclass
class AutoInline(Rule):
    """Inlines a block into its consumers or, with `into_producer`, failing that folds it into its one producer.

    The last three parameters keep a block that would be costly to repeat for each term of a reduction: one that
    branches, that reads its inputs out of step with its output, or that calls one of `disallow_op`.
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
        if self.into_consumer and consumers and (inlined := _inlined(sch, block)):
            return inlined
        producers = [leaf_site(sch, producer).block for producer in sch.get_producers(block)]
        if not self.into_producer or len(producers) != 1:
            return None
        (producer,) = producers
        # A block that reads several elements of its producer has no one iteration of it to join.
        one_to_one = len({load for load in reads(site.block) if load.buffer is producer.buffer}) == 1
        if producer.reducer or AUTO_TENSORIZE in producer.annotations or not one_to_one:
            return None
        return attempt(sch, lambda twin: twin.reverse_compute_inline(block))

    def _is_costly(self, program: Program, block: Block) -> bool:
        return any_reduction(program) and (
            calls(block, self.disallow_op)
            or (self.disallow_if_then_else and has_branch(block))
            or (self.require_ordered and not reads_in_step(block))
        )
