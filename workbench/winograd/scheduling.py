"""A Winograd convolution's suggested schedule, with its stages in one launch or in several, as asked."""

from __future__ import annotations

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.auto.choices import Choices
from workbench.schedule import Schedule
from workbench.search.autoschedule import finish_by_rules
from workbench.targets import Target

_ONE_LAUNCH = "bgemm.one_launch"


def scheduled(program: Program, target: Target | str, fused: bool | None = None) -> Schedule:
    """`autoschedule`, but `fused` decides whether the transforms and the matmul share a launch, unless it is None.

    It raises WorkbenchError if the rules have no such schedule.
    """
    schedule, is_fused = nearest_schedule(program, target, fused)
    if fused is not None and is_fused != fused:
        raise WorkbenchError(f"No {'fused' if fused else 'unfused'} schedule is suggested for this convolution.")
    return schedule


def nearest_schedule(program: Program, target: Target | str, fused: bool | None) -> tuple[Schedule, bool]:
    """The schedule that the rules give when asked for `fused`, and whether it is fused."""
    choices = Choices({} if fused is None else {_ONE_LAUNCH: int(fused)})
    schedule = finish_by_rules(Schedule(program), Target(target), choices)
    return schedule, _share_a_nest(schedule.program, "data_pack", "inverse")


def _share_a_nest(program: Program, *names: str) -> bool:
    nests = {site.loops[0].var for site in program.sites if site.block.name in names and site.loops}
    return len(nests) == 1
