"""The call that a filled-in form stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from workbench import Schedule, ScheduleError
from workbench.ir.nodes import Node, loops_of
from workbench.ir.program import Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Primitive
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench_widgets.common.picks import block_key, find, key_of, loop_key
from workbench_widgets.forms.subjects import PAIRED, asked_parameters, subject_kind, takes
from workbench_widgets.forms.values import argument_of, handle_of, is_left_out

# A draw changes nothing until it is used, so its form also takes the step that it is usually drawn for.
USES_OF_DRAWS = {
    "sample_perfect_tile": "Apply then splits the loop by the factors.",
    "sample_categorical": "Apply then splits the loop, with the draw as the inner factor.",
    "sample_compute_location": "Apply then computes the block there.",
}


def submit(schedule: Schedule, name: str, picked: Sequence[Node], values: Mapping[str, Any]) -> list[str]:
    """Apply a primitive with its form's `values`. Returns the keys of the loops or the block that it made."""
    primitive = PRIMITIVES.get(name)
    if primitive is None or not takes(primitive, picked):
        raise ScheduleError(f"{name} does not apply to what is picked.")
    further: list[Node] = []
    if name in PAIRED:
        second = primitive.parameters[1].name
        loops = _paired_loops(schedule.program, picked, values.get(second, ""))
        if len(loops) >= 2:
            picked = loops[:1]
            values = {**values, second: key_of(loops[1])}
            further = loops[2:]
    keywords = _keywords(schedule, primitive, values)
    if further:
        keywords["others"] = [handle_of(schedule, key_of(loop)) for loop in further]

    subject = handle_of(schedule, key_of(picked[0])) if picked else "root"
    if len(picked) > 1:  # the form has put them in order
        positional = keywords.pop(primitive.parameters[0].name)
    else:
        positional = [subject] if subject_kind(primitive) else []
    with schedule.transaction():
        result = getattr(schedule, name)(*positional, **keywords)
        if name == "sample_compute_location":
            result = schedule.compute_at(subject, result, preserve_unit_loops=True)
        elif name in USES_OF_DRAWS:
            factors = result if isinstance(result, list) else [None, result]
            result = schedule.split(subject, factors)
    return _keys_of(result)


def _paired_loops(program: Program, picked: Sequence[Node], chosen: str) -> list[Node]:
    """The picked loops, or the one picked and the one `chosen` in the drop-down, in the program's order."""
    if len(picked) == 1:
        picked = find(program, [key_of(picked[0]), chosen])
    return [loop for loop in loops_of(program.body) if loop in picked]


def _keywords(schedule: Schedule, primitive: Primitive, values: Mapping[str, Any]) -> dict[str, Any]:
    keywords = {}
    for parameter in asked_parameters(primitive):
        value = values.get(parameter.name, "")
        if not is_left_out(parameter, value):
            keywords[parameter.name] = argument_of(schedule, primitive.name, parameter, value)
    return keywords


def _keys_of(result: object) -> list[str]:
    results = result if isinstance(result, list) else [result]
    keys = []
    for made in results:
        if isinstance(made, LoopHandle):
            keys.append(loop_key(made.name))
        elif isinstance(made, BlockHandle):
            keys.append(block_key(made.name))
    return keys
