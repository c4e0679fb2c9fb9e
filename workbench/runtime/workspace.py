"""Places the arrays that live only during a call in one block of memory, where those that never meet share space."""

from __future__ import annotations

from collections.abc import Collection

from workbench.codegen.module import Module, launches_in
from workbench.integers import round_up
from workbench.runtime.steps import Steps, nbytes, touched

ALIGNMENT = 256  # bytes, as `Array` promises


def plan_workspace(module: Module, steps: Steps, placed: Collection[int]) -> tuple[dict[int, int], int]:
    """The offset of each array that `steps` touch, but for those `placed` elsewhere; and the bytes of the block."""
    lives: dict[int, range] = {}
    for time, step in enumerate(steps):  # a host loop is one step, since its arrays carry values between iterations
        for launch in launches_in((step,)):
            for at in touched(launch):
                if at not in placed:
                    lives[at] = range(lives[at].start if at in lives else time, time + 1)

    sizes = {at: round_up(nbytes(module.arrays[at]), ALIGNMENT) for at in lives}
    offsets: dict[int, int] = {}
    for at in sorted(lives, key=lambda at: -sizes[at]):
        life = lives[at]
        rivals = [other for other in offsets if lives[other].start < life.stop and life.start < lives[other].stop]
        start = 0
        for other in sorted(rivals, key=offsets.__getitem__):
            if start + sizes[at] <= offsets[other]:
                break
            start = max(start, offsets[other] + sizes[other])
        offsets[at] = start
    return offsets, max((offsets[at] + sizes[at] for at in offsets), default=0)
