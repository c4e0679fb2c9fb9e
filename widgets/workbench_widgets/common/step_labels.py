"""What the history's tree and the diff call a step."""

from __future__ import annotations

from typing import NamedTuple

from workbench import History
from workbench.schedule.history import Group
from workbench.schedule.instruction import Variable
from workbench.schedule.step import Step
from workbench_widgets.common.formatting import format_shape
from workbench_widgets.common.labels import relabelled


class StepLabel(NamedTuple):
    """For example "split", "i [*, 8]" and "i0, i1 = sch.split(i, [None, 8])"."""

    title: str
    detail: str
    code: str


def step_label(history: History, step: Step) -> StepLabel:
    if step.parent:
        call = step.instructions[-1]
        arguments = [*call.arguments, *call.keywords.values()]
        detail = relabelled(" ".join(map(_brief, arguments)), step.parent)
        label = StepLabel(call.method, detail, str(call))
    else:
        label = StepLabel("start", "", "The unscheduled program")
    if not step.parent and step.program is not history[0].program:
        return label._replace(detail=_other_program(step, history[0]))
    return label


def group_title(group: Group) -> str:
    methods = dict.fromkeys(step.instructions[-1].method for step in group.steps)
    first = group.steps[0]
    return relabelled(group.title or ", ".join(methods), first.parent or first)


def _brief(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, Variable):
        return value.name
    return "*" if value is None else str(value)


def _other_program(start: Step, first: Step) -> str:
    """Tells a second start from the first by the buffers whose shapes differ."""
    usual = _shapes(first)
    differing = ", ".join(shape for shape in _shapes(start) if shape not in usual)
    return f"of another program: {differing:.200}" if differing else "of another program"


def _shapes(step: Step) -> list[str]:
    return [f"{buffer.name} {format_shape(buffer.shape)}" for buffer in step.program.buffers]
