"""A schedule taken over to another variant, and what became of its steps."""

from __future__ import annotations

from dataclasses import dataclass

from workbench import History, Program, Schedule
from workbench.ir.expr import Lookup
from workbench.schedule.carrying import Departure, carried_over
from workbench.schedule.step import Step
from workbench_widgets.common.formatting import counted
from workbench_widgets.common.labels import relabelled
from workbench_widgets.state import View

_LONGEST_CODE = 160


@dataclass(frozen=True, slots=True)
class Replay:
    """`count` steps were tried, and the schedule got to `end`."""

    end: Step
    count: int
    departures: list[Departure]

    def view(self, history: History) -> View:
        """A step that is left out only because another is goes with that one."""
        firsts = [departure for departure in self.departures if not departure.cause]
        firsts.sort(key=lambda departure: departure.adapted)
        return {"summary": self._summary(), "departures": [self._departure_view(each, history) for each in firsts]}

    def _summary(self) -> str:
        if not self.count:
            return "There are no steps to replay."
        adapted = sum(departure.adapted for departure in self.departures)
        left_out = len(self.departures) - adapted
        changes = f", {adapted} adapted" if adapted else ""
        return f"{self.count - left_out} of {counted(self.count, 'step')} replayed{changes}."

    def _departure_view(self, departure: Departure, history: History) -> View:
        step = departure.step
        assert step.parent
        return {
            "number": history.number(step),
            "code": relabelled(step.instructions[-1].call_source(), step.parent)[:_LONGEST_CODE],
            "reason": relabelled(departure.reason, step.parent),
            "adapted": departure.adapted,
            "dependents": [history.number(other.step) for other in self.departures if other.cause is step],
        }


def replayed_on(program: Program, last: Step, seed: int) -> Replay:
    start, *steps = last.from_start()
    schedule = Schedule(program, seed)
    departures = carried_over(steps, schedule, _table_counterparts(start.program, program))
    return Replay(schedule.step, len(steps), departures)


def _table_counterparts(old: Program, new: Program) -> dict[str, list[str]]:
    """A table such as B becomes B_h and B_w where the axes differ, and the other way round."""
    tables = _tables(new)
    found = {}
    for name in _tables(old):
        alike = [table for table in tables if table.partition("_")[0] == name.partition("_")[0]]
        if alike and name not in tables:
            found[name] = alike
    return found


def _tables(program: Program) -> list[str]:
    return [site.block.name for site in program.sites if isinstance(site.block.value, Lookup)]
