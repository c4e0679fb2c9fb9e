"""A form for each primitive, generated from its declaration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from workbench.ir.nodes import Node, loops_of
from workbench.ir.program import Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Parameter, Primitive
from workbench.schedule.step import Step
from workbench_widgets.common.labels import relabelled
from workbench_widgets.common.picks import key_of
from workbench_widgets.forms.calls import USES_OF_DRAWS
from workbench_widgets.forms.proposals import Choices, Proposal, loop_choices, propose, what_is_lacking
from workbench_widgets.forms.subjects import PICKABLE, asked_parameters, is_pair, subject_kind, takes
from workbench_widgets.forms.values import VERBATIM, example_of
from workbench_widgets.forms.wording import help_in_form_words, label_of

_FAMILIES = ("loops", "kinds", "orders", "partitioning", "caches", "placement", "inlining", "reductions", "storage")

Control = Literal["text", "select", "flag", "several", "order"]


class Field(TypedDict):
    """The control for one parameter. An `advanced` one is tucked away under "options"."""

    name: str
    label: str
    control: Control
    value: Any
    options: Choices
    chips: Choices
    ranked: bool
    example: str
    advanced: bool


class Form(TypedDict):
    """A primitive's fields, and the parts of its docstring."""

    name: str
    summary: str
    use: str
    sketch: str
    details: str
    fields: list[Field]


def forms_for(program: Program, picked: Sequence[Node]) -> list[Form]:
    """The forms of the primitives whose first argument can be what is picked, the everyday ones first."""
    forms = []
    for primitive in sorted(PRIMITIVES.values(), key=_rank):
        if takes(primitive, picked) and not what_is_lacking(primitive.name, program, picked):
            forms.append(form_with(primitive, fields_of(primitive, program, picked)))
    return forms


def relabel(form: Form, step: Step) -> None:
    """Call the loops and blocks in a form for `step` what the graph calls them."""
    form["use"] = relabelled(form["use"], step)
    for field in form["fields"]:
        field["options"] = [(value, relabelled(text, step)) for value, text in field["options"]]
        field["chips"] = [(value, relabelled(text, step)) for value, text in field["chips"]]


def _rank(primitive: Primitive) -> tuple[bool, bool, int]:
    kind = subject_kind(primitive)
    takes_anything = kind == "block_or_loop" and primitive.name != "tensorize"
    family = _FAMILIES.index(primitive.family) if primitive.family in _FAMILIES else len(_FAMILIES)
    return not kind, primitive.samples or takes_anything, family


def default_values(name: str, program: Program, picked: Sequence[Node]) -> dict[str, Any]:
    return values_of(fields_of(PRIMITIVES[name], program, picked))


def values_of(fields: Sequence[Field]) -> dict[str, Any]:
    return {field["name"]: field["value"] for field in fields}


def summary_of(docstring: str | None) -> str:
    return " ".join((docstring or "").partition("\n\n")[0].split())


def form_with(primitive: Primitive, fields: list[Field]) -> Form:
    """A docstring's paragraph with an arrow in it is a before-and-after sketch, and keeps its layout."""
    _, *paragraphs = primitive.doc.split("\n\n")
    sketches = [paragraph for paragraph in paragraphs if " -> " in paragraph]
    prose = " ".join(paragraph for paragraph in paragraphs if paragraph not in sketches)
    return {
        "name": primitive.name,
        "summary": help_in_form_words(primitive.name, summary_of(primitive.doc)),
        "use": USES_OF_DRAWS.get(primitive.name, ""),
        "sketch": "\n".join(sketches),
        "details": help_in_form_words(primitive.name, " ".join(prose.split())),
        "fields": fields,
    }


def fields_of(primitive: Primitive, program: Program, picked: Sequence[Node]) -> list[Field]:
    parameters = asked_parameters(primitive)
    if is_pair(primitive, picked):
        parameters = parameters[1:]
    return [_field(primitive, parameter, program, picked) for parameter in parameters]


def _field(primitive: Primitive, parameter: Parameter, program: Program, picked: Sequence[Node]) -> Field:
    proposed = propose(primitive.name, parameter.name, program, picked)
    proposal = proposed or Proposal("")
    options = proposal.options or _options(parameter, program, picked)
    return {
        "name": parameter.name,
        "label": label_of(primitive.name, parameter.name),
        "control": _control(parameter, options),
        "value": proposal.value or _default(parameter, options),
        "options": options,
        "chips": proposal.chips,
        "ranked": proposal.ranked,
        "example": example_of(primitive.name, parameter),
        "advanced": not parameter.required and proposed is None,
    }


def _options(parameter: Parameter, program: Program, picked: Sequence[Node]) -> Choices:
    if parameter.variadic:
        return [(key_of(node), node.name) for node in picked]
    if parameter.kind in ("block", "blocks"):
        return [(key_of(site.block), site.block.name) for site in program.sites if site.block not in picked]
    if parameter.kind in PICKABLE:
        return loop_choices(loop for loop in loops_of(program.body) if loop not in picked)
    return [(choice, choice) for choice in parameter.choices]


def _control(parameter: Parameter, options: Choices) -> Control:
    if parameter.variadic:
        return "order"
    if parameter.kind == "flag":
        return "flag"
    if parameter.kind == "blocks":
        return "several"
    return "select" if options or parameter.kind in PICKABLE else "text"


def _default(parameter: Parameter, options: Choices) -> object:
    values = [value for value, _ in options]
    if parameter.variadic:
        return values
    if parameter.kind == "blocks":
        return []
    if parameter.required or parameter.default is None:
        return values[0] if values else ""
    return parameter.default if parameter.kind in VERBATIM else repr(parameter.default)
