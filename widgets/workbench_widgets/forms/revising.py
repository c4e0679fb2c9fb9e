"""The form of a step that has been taken, and what a user has changed in it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench import Schedule
from workbench.ir.index import Var
from workbench.ir.nodes import Loop, Node
from workbench.ir.program import Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Primitive
from workbench.schedule.instruction import Variable
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Step
from workbench_widgets.common.picks import block_key, find, loop_key
from workbench_widgets.forms.fields import Field, Form, fields_of, form_with
from workbench_widgets.forms.proposals import Choices, loop_choices
from workbench_widgets.forms.subjects import subject_kind
from workbench_widgets.forms.values import argument_of, control_value, is_left_out


def form_of(step: Step) -> Form | None:
    """The form of the primitive that made `step`, filled in as it was. None if there is nothing to change."""
    if not step.parent:
        return None
    primitive = PRIMITIVES[step.instructions[-1].method]
    given = arguments_of(step)
    program = step.parent.program
    picked = _picked(primitive, given, program)
    kinds = {parameter.name: parameter.kind for parameter in primitive.parameters}
    fields = []
    for field in fields_of(primitive, program, picked):
        name = field["name"]
        argument = given.get(name, primitive.signature.parameters[name].default)
        if _is_sampled(argument):
            continue  # it is changed where it was drawn
        field["value"] = control_value(kinds[name], argument)
        if name == "decision":
            _show_decision(field, given)
        if primitive.name == "split" and name == "factors":
            field["chips"] = _chips_of_same_length(field["value"], field["chips"])
        if field["control"] == "order":
            field["options"] = loop_choices(node for node in picked if isinstance(node, Loop))
        elif field["control"] == "select" and field["value"] not in dict(field["options"]):
            field["options"] = [(field["value"], field["value"]), *field["options"]]
        fields.append(field)
    return form_with(primitive, fields) if fields else None


def changed_arguments(schedule: Schedule, step: Step, values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for which `values` differs from `form_of(step)`. `schedule` is at the step before."""
    form = form_of(step)
    if not form:
        return {}
    taken = {field["name"]: field["value"] for field in form["fields"]}
    changed = {}
    for parameter in PRIMITIVES[form["name"]].parameters:
        name = parameter.name
        if name not in taken or name not in values or values[name] == taken[name]:
            continue
        if is_left_out(parameter, values[name]):
            changed[name] = parameter.default
        else:
            changed[name] = argument_of(schedule, form["name"], parameter, values[name])
    return changed


def _picked(primitive: Primitive, given: Mapping[str, Any], program: Program) -> list[Node]:
    """What a user would have picked to make this call."""
    if not subject_kind(primitive):
        return []
    subject = given[primitive.parameters[0].name]
    subjects = subject if isinstance(subject, list | tuple) else [subject]
    keys = [loop_key(each.name) if isinstance(each, Var) else block_key(str(each)) for each in subjects]
    return find(program, keys)


def _is_sampled(argument: object) -> bool:
    items = argument if isinstance(argument, list) else [argument]
    return any(isinstance(item, Variable) for item in items)


def _show_decision(field: Field, given: Mapping[str, Any]) -> None:
    """How a draw fell is the likeliest thing to change, so it is not tucked away under the options."""
    field["advanced"] = False
    if "candidates" in given:
        field["control"] = "select"
        field["options"] = [(str(position), str(candidate)) for position, candidate in enumerate(given["candidates"])]


def _chips_of_same_length(factors: str, chips: Choices) -> Choices:
    """The later steps need as many loops as there were. So after `2, *, 4, 8`, the chip 16 gives `*, 1, 4, 16`."""
    middle = factors.replace("*", "1").split(", ")[1:-1]
    return [(", ".join(["*", *middle, inner]), inner) for _, inner in chips]
