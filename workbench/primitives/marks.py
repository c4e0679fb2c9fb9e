"""Notes on blocks and loops, for rules and for lowering. Only `fast_math` changes a value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.index import Var
from workbench.ir.nodes import Annotations, Site
from workbench.ir.program import Program
from workbench.primitives.declare import AnnotationArg, BlockOrLoopArg, Outcome, TextArg, primitive


def _change(program: Program, place: Site | Var | None, change: Callable[[Annotations], Annotations]) -> Outcome:
    if place is None:
        return Outcome(replace(program, annotations=change(program.annotations)))
    if isinstance(place, Var):
        loop = program.loop(place)
        return Outcome(program.splice(place, replace(loop, annotations=change(loop.annotations))))
    block = place.block
    return Outcome(program.with_blocks({block.key: replace(block, annotations=change(block.annotations))}))


@primitive
def annotate(program: Program, block_or_loop: BlockOrLoopArg, ann_key: TextArg, ann_val: AnnotationArg) -> Outcome:
    """Attach a number, a string or a list to a block, a loop or the root.

    Lowering reads two keys on loops. `pragma_auto_unroll_max_step` unrolls the inner loops that run at most that
    many statements. `min_blocks_per_sm` becomes the second argument of the launch's `__launch_bounds__`.

    On a block, `fast_math` lets CUDA use the hardware's float32 approximations: a division to 2 ulp, and `exp(x)` to
    2 + 1.2 |x| ulp, with 0 for a subnormal result. No other annotation changes rounding.
    """
    return _change(program, block_or_loop, lambda old: {**old, ann_key: ann_val})


@primitive
def unannotate(program: Program, block_or_loop: BlockOrLoopArg, ann_key: TextArg) -> Outcome:
    """Remove the annotation `ann_key` from a block, a loop or the root. It is refused if there is none."""

    def without(old: Annotations) -> Annotations:
        if ann_key not in old:
            raise ScheduleError(f"There is no annotation {ann_key!r} to remove.", hint=did_you_mean(ann_key, old))
        return {key: value for key, value in old.items() if key != ann_key}

    return _change(program, block_or_loop, without)


@primitive
def enter_postproc(program: Program) -> Outcome:
    """Mark the place in a trace where its choices end and their mechanical consequences begin."""
    return Outcome(program)
