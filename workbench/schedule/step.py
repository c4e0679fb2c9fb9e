"""The immutable states of a schedule, and how names and handles are found in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.index import Var
from workbench.ir.program import BlockKey, Program, Site
from workbench.schedule.instruction import Instruction


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A program, and the primitive that made it from `parent`'s. The first step of a schedule has neither.

    `instructions` are the look-ups that the primitive needed, then the primitive. `variables` names the loops that
    the trace so far can refer to; `length` counts its instructions and `draws` its sampled values. `original` is the
    first step's program.
    """

    program: Program
    parent: Step | None = None
    instructions: tuple[Instruction, ...] = ()
    variables: Mapping[Var, str] = field(default_factory=dict)
    length: int = 0
    draws: int = 0
    original: Program = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "original", self.parent.original if self.parent else self.program)

    def lineage(self) -> Iterator[Step]:
        """This step, then each one before it."""
        step: Step | None = self
        while step:
            yield step
            step = step.parent

    def from_start(self) -> list[Step]:
        """The first step, then each one up to this."""
        return list(self.lineage())[::-1]

    def loop_named(self, name: str) -> Var:
        loops = {var.name: var for var in self.program.path_to}
        if name not in loops:
            self._refuse_if_replaced(f"The loop {name}", lambda program: any(v.name == name for v in program.path_to))
            raise ScheduleError(f"There is no loop named {name!r:.210}.", hint=did_you_mean(name, loops))
        return loops[name]

    def block_named(self, name: str) -> Site:
        sites = {site.block.name: site for site in self.program.sites}
        if name not in sites:
            self._refuse_if_replaced(f"The block {name}", lambda p: any(s.block.name == name for s in p.sites))
            raise ScheduleError(f"There is no block named {name!r:.210}.", hint=did_you_mean(name, sites))
        return sites[name]

    def live_loop(self, var: Var) -> Var:
        if live := successor(self.program, var):
            return live
        self._refuse_if_replaced(f"The loop {var.name}", lambda program: successor(program, var) is not None)
        raise foreign(f"The loop {var.name}")

    def live_block(self, key: BlockKey, name: str) -> Site:
        if key not in self.program.site_of:
            self._refuse_if_replaced(f"The block {name}", lambda program: key in program.site_of)
            raise foreign(f"The block {name}")
        return self.program.site_of[key]

    def _refuse_if_replaced(self, what: str, exists: Callable[[Program], bool]) -> None:
        for step in self.lineage():
            if step.parent and exists(step.parent.program):
                raise ScheduleError(
                    f"{what} no longer exists: it was replaced by the step `{step.instructions[-1]}`.",
                    hint="Use what that step returned, or ask get_loops or get_block again.",
                )


def successor(program: Program, var: Var) -> Var | None:
    """The loop `var` in `program`, where a step such as skew may have given it another range."""
    if var in program.path_to:
        return var
    return next((other for other in program.path_to if other.identity == var.identity), None)


def foreign(what: str) -> ScheduleError:
    return ScheduleError(f"{what} is not in this schedule: it comes from another one, or from a step that was undone.")
