"""A form for each primitive, generated from its declaration, and the call that a filled-in form stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench import Schedule, ScheduleError, Trace, WorkbenchError
from workbench.ir.index import Var
from workbench.ir.program import Block, Loop, Node, Program, loops_of
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Parameter, Primitive
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.schedule.instruction import Variable
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Step
from workbench_widgets.picks import block_key, find, key_of, loop_key
from workbench_widgets.proposals import Choices, Proposal, has_material, loop_choices, propose

_FAMILIES = ("loops", "kinds", "orders", "caches", "placement", "inlining", "reductions", "storage")
_PICKABLE: dict[str, tuple[type, ...]] = {
    "loop": (Loop,),
    "location": (Loop,),
    "block": (Block,),
    "block_or_loop": (Loop, Block),
}
_LISTS = ("factors", "integers", "numbers")
_VERBATIM = ("choice", "text", "buffer", "flag")
# A draw changes nothing until it is used, so its form also takes the step that it is usually drawn for.
_USES = {
    "sample_perfect_tile": "Apply then splits the loop by the factors.",
    "sample_categorical": "Apply then splits the loop, with the draw as the inner factor.",
    "sample_compute_location": "Apply then computes the block there.",
}
# These take their second loop from the pick or from a drop-down, and the two in the program's order.
_PAIRS = ("skew", "merge")
_LABELS = {"tensorize.tensor_intrin": "intrinsic", "skew.inner": "with", "merge.b": "with"}
_EXAMPLES = {
    "factors": "*, 4",
    "integer": "4",
    "integers": "2, 4",
    "numbers": "0.5, 0.5",
    "index_map": "lambda i, j: (j, i)",
    "annotation": '64 or "text"',
}


def forms_for(program: Program, picked: Sequence[Node]) -> list[dict[str, Any]]:
    """The forms of the primitives whose first argument can be what is picked, the everyday ones first."""

    def rank(primitive: Primitive) -> tuple[bool, bool, int]:
        family = (*_FAMILIES, primitive.family).index(primitive.family)
        general = _subject_kind(primitive) == "block_or_loop" and primitive.name != "tensorize"
        return not _subject_kind(primitive), primitive.samples or general, family

    fitting = sorted((primitive for primitive in PRIMITIVES.values() if _fits(primitive, picked)), key=rank)
    offered = (primitive for primitive in fitting if has_material(primitive.name, program, picked))
    return [_form(primitive, list(_fields(primitive, program, picked))) for primitive in offered]


def defaults(name: str, program: Program, picked: Sequence[Node]) -> dict[str, Any]:
    return {field["name"]: field["value"] for field in _fields(PRIMITIVES[name], program, picked)}


def form_of(step: Step) -> dict[str, Any] | None:
    """The form of the primitive that made `step`, filled in as it was. None if there is nothing to change."""
    if not step.parent:
        return None
    primitive, given, program = PRIMITIVES[step.instructions[-1].method], arguments_of(step), step.parent.program
    subject = given[primitive.parameters[0].name] if _subject_kind(primitive) else ()
    names = subject if isinstance(subject, list | tuple) else [subject]
    picked = find(program, (loop_key(n.name) if isinstance(n, Var) else block_key(str(n)) for n in names))
    kinds = {parameter.name: parameter.kind for parameter in primitive.parameters}
    fields = []
    for field in _fields(primitive, program, picked):
        value = given.get(field["name"], primitive.signature.parameters[field["name"]].default)
        if any(isinstance(item, Variable) for item in (value if isinstance(value, list) else [value])):
            continue  # a sampled value is changed where it was drawn
        field["value"] = _held(kinds[field["name"]], value)
        field["advanced"] &= field["name"] != "decision"
        if field["name"] == "decision" and "candidates" in given:
            field |= {"control": "select", "options": [(str(n), str(c)) for n, c in enumerate(given["candidates"])]}
        if kinds[field["name"]] == "factors":  # the later steps need as many loops as there were
            outer = ["*", *field["value"].replace("*", "1").split(", ")[1:-1]]
            field["chips"] = [(", ".join([*outer, inner]), inner) for _, inner in field["chips"]]
        if field["control"] == "order":
            field["options"] = loop_choices(node for node in picked if isinstance(node, Loop))
        elif field["control"] == "select" and field["value"] not in dict(field["options"]):
            field["options"] = [(field["value"], field["value"]), *field["options"]]
        fields.append(field)
    return _form(primitive, fields) if fields else None


def changes(schedule: Schedule, step: Step, values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for which `values` differs from `form_of(step)`. `schedule` is at the step before."""
    form = form_of(step) or {"fields": ()}
    changed = {field["name"] for field in form["fields"] if values.get(field["name"], field["value"]) != field["value"]}
    return {
        parameter.name: _argument(schedule, parameter, values[parameter.name])
        if parameter.required or values[parameter.name] not in ("", [])
        else parameter.default
        for parameter in PRIMITIVES[step.instructions[-1].method].parameters
        if parameter.name in changed
    }


def _held(kind: str, value: Any) -> Any:
    """An argument as its control holds it."""
    if isinstance(value, Var):
        return loop_key(value.name)
    if kind == "blocks":
        return [block_key(name) for name in value or ()]
    if kind == "block":
        return block_key(value)
    if kind == "loop":
        return [_held(kind, loop) for loop in value]
    if value is None:
        return ""
    if kind in _LISTS:
        return ", ".join("*" if item is None else str(item) for item in value)
    return value if kind in _VERBATIM and isinstance(value, str | bool) else repr(value)


def _subject_kind(primitive: Primitive) -> str:
    """The kind of its first parameter, if that is something to pick."""
    return next((first.kind for first in primitive.parameters[:1] if first.kind in _PICKABLE), "")


def _paired(primitive: Primitive, picked: Sequence[Node]) -> bool:
    return primitive.name in _PAIRS and (len(picked) == 2 or (len(picked) > 2 and primitive.name == "merge"))


def _in_program_order(program: Program, picked: Sequence[Node]) -> list[Node]:
    return [loop for loop in loops_of(program.body) if loop in picked]


def _fits(primitive: Primitive, picked: Sequence[Node]) -> bool:
    """With nothing picked, the subject is the whole program."""
    kind = _subject_kind(primitive)
    if primitive.name == "sample_categorical":
        return len(picked) == 1 and isinstance(picked[0], Loop)
    if not picked:
        return not kind or primitive.name in ("annotate", "unannotate")
    return (
        bool(kind)
        and (primitive.parameters[0].variadic == (len(picked) > 1) or _paired(primitive, picked))
        and all(isinstance(node, _PICKABLE[kind]) for node in picked)
    )


def _form(primitive: Primitive, fields: list[dict[str, Any]]) -> dict[str, Any]:
    summary, *paragraphs = primitive.doc.split("\n\n")
    return {
        "name": primitive.name,
        "summary": " ".join(summary.split()),
        "use": _USES.get(primitive.name, ""),
        "sketch": "\n".join(paragraph for paragraph in paragraphs if " -> " in paragraph),
        "details": " ".join(word for paragraph in paragraphs if " -> " not in paragraph for word in paragraph.split()),
        "fields": fields,
    }


def _asked(primitive: Primitive) -> Sequence[Parameter]:
    """The pick is the first argument. Several picks still need their order."""
    return primitive.parameters[bool(_subject_kind(primitive)) and not primitive.parameters[0].variadic :]


def _fields(primitive: Primitive, program: Program, picked: Sequence[Node]) -> Iterator[dict[str, Any]]:
    for parameter in _asked(primitive)[_paired(primitive, picked) :]:
        proposal = propose(primitive.name, parameter.name, program, picked)
        options = (proposal and proposal.options) or _options(parameter, program, picked)
        yield {
            "name": parameter.name,
            "label": _LABELS.get(f"{primitive.name}.{parameter.name}")
            or parameter.name.removesuffix("_index").replace("_", " "),
            "control": _control(parameter, options),
            "value": (proposal or Proposal("")).value or _default(parameter, options),
            "options": options,
            "chips": proposal.chips if proposal else (),
            "ranked": bool(proposal and proposal.ranked),
            "example": _EXAMPLES.get(parameter.kind, ""),
            "advanced": not (parameter.required or proposal),
        }


def _options(parameter: Parameter, program: Program, picked: Sequence[Node]) -> Choices:
    if parameter.variadic:
        return [(key_of(node), node.name) for node in picked]
    if parameter.kind in ("block", "blocks"):
        return [(key_of(site.block), site.block.name) for site in program.sites if site.block not in picked]
    if parameter.kind in _PICKABLE:
        return loop_choices(loop for loop in loops_of(program.body) if loop not in picked)
    return [(choice, choice) for choice in parameter.choices]


def _control(parameter: Parameter, options: Choices) -> str:
    if parameter.variadic:
        return "order"
    if parameter.kind in ("flag", "blocks"):
        return "flag" if parameter.kind == "flag" else "several"
    return "select" if options or parameter.kind in _PICKABLE else "text"


def _default(parameter: Parameter, options: Choices) -> object:
    if parameter.variadic or parameter.kind == "blocks":
        return [value for value, _ in options if parameter.variadic]
    if parameter.required or parameter.default is None:
        return options[0][0] if options else ""
    return parameter.default if parameter.kind in _VERBATIM else repr(parameter.default)


def submit(schedule: Schedule, name: str, picked: Sequence[Node], values: Mapping[str, Any]) -> list[str]:
    """Apply a primitive with its form's `values`. Returns the keys of the loops or the block that it made."""
    primitive = PRIMITIVES.get(name)
    if primitive is None or not _fits(primitive, picked):
        raise ScheduleError(f"{name} does not apply to what is picked.")
    further: list[Node] = []
    if name in _PAIRS:
        other = primitive.parameters[1].name
        loops = picked if len(picked) > 1 else find(schedule.program, [key_of(picked[0]), values.get(other, "")])
        if len(ordered := _in_program_order(schedule.program, loops)) >= 2:
            picked, values, further = ordered[:1], {**values, other: key_of(ordered[1])}, ordered[2:]
    keywords = {
        parameter.name: _argument(schedule, parameter, values.get(parameter.name, ""))
        for parameter in _asked(primitive)
        if parameter.required or values.get(parameter.name, "") not in ("", [])
    }
    if further:
        keywords["others"] = [_handle(schedule, key_of(loop)) for loop in further]
    subject = _handle(schedule, key_of(picked[0])) if picked else "root"
    first: Any = keywords.pop(primitive.parameters[0].name) if len(picked) > 1 else [subject]
    with schedule.transaction():
        result = getattr(schedule, name)(*first if _subject_kind(primitive) else (), **keywords)
        if name == "sample_compute_location":
            result = schedule.compute_at(subject, result, preserve_unit_loops=True)
        elif name in _USES:
            result = schedule.split(subject, result if isinstance(result, list) else [None, result])
    return [
        loop_key(made.name) if isinstance(made, LoopHandle) else block_key(made.name)
        for made in (result if isinstance(result, list) else [result])
        if isinstance(made, LoopHandle | BlockHandle)
    ]


def _handle(schedule: Schedule, key: str) -> LoopHandle | BlockHandle:
    """A name alone would not do: a loop and a block can share one."""
    for node in find(schedule.program, [key]):
        return LoopHandle(node.var, schedule) if isinstance(node, Loop) else schedule.get_block(node.name)
    raise ScheduleError("Choose a loop or a block of this schedule.")


def _argument(schedule: Schedule, parameter: Parameter, value: Any) -> object:
    if parameter.variadic or parameter.kind == "blocks":
        return [_handle(schedule, key) for key in value]
    if parameter.kind in _PICKABLE:
        return _handle(schedule, value)
    return value if parameter.kind in _VERBATIM else _parsed(parameter, str(value).strip())


def _parsed(parameter: Parameter, typed: str) -> object:
    """Typed text as data. The trace parser reads it as an argument, so nothing in it is ever run."""
    source = typed
    if parameter.kind in _LISTS:
        items = ["None" if item == "*" else item for item in re.findall(r"[^\s,\[\]()]+", typed)]
        inner_only = parameter.kind == "factors" and len(items) == 1
        source = f"[{', '.join(['None'] * inner_only + items)}]"
    try:
        (call,) = Trace.from_python(f"sch.annotate({source})")
        (value,) = call.arguments
    except (WorkbenchError, ValueError):
        value = None
    if value is None or (isinstance(value, list) and not all(isinstance(v, int | float | str | None) for v in value)):
        raise ScheduleError(
            f"Cannot read {typed!r:.80} as {parameter.name}.",
            hint=f"Write it like `{_EXAMPLES.get(parameter.kind, 4)}`.",
        )
    return value
