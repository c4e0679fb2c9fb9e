"""Reads a TVM trace in JSON: `[instructions, decisions]`, an instruction `[kind, inputs, attrs, outputs]`.

MetaSchedule's record is `[trace, seconds, target, arguments]`, and a line of its database `[workload, record]`.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.ir.limits import MAX_FILE_BYTES, MAX_TRACE_INSTRUCTIONS
from workbench.primitives import PRIMITIVES
from workbench.schedule.instruction import QUERIES, RETURN_LISTS, Instruction, Variable
from workbench.schedule.tvm.index_maps import read_index_map
from workbench.schedule.tvm.inputs import renumbered
from workbench.schedule.tvm.text import SYNONYMS

_DEEPEST = 8


def read_tvm_json(obj: object) -> list[Instruction]:
    """The instructions of a trace or of a record, given as lists or as JSON text, with their decisions as keywords."""
    match _trace_in(_decoded(obj)):
        case [[*entries], [*pairs]]:
            if len(entries) > MAX_TRACE_INSTRUCTIONS:
                raise WorkbenchError(f"A trace may have {MAX_TRACE_INSTRUCTIONS:,} instructions, not {len(entries):,}.")
            decisions = dict(_decision(pair, len(entries)) for pair in pairs)
            read = [_instruction(entry, index + 1, decisions.get(index)) for index, entry in enumerate(entries)]
            return list(renumbered(read))
        case [str(), str()]:
            raise WorkbenchError("This is a line of database_workload.json. Traces are in database_tuning_record.json.")
    raise WorkbenchError(
        "TVM's JSON trace is a pair of lists, [instructions, decisions], by itself or in a line of a MetaSchedule "
        f"database, not {obj!r:.80}."
    )


def _trace_in(obj: Any) -> Any:
    """The trace of a database's line or of a record. Anything else is taken to be a trace itself."""
    match obj:
        case [int(), [trace, _, _, _]] | [[[*_], [*_]] as trace, _, _, _]:
            return trace
    return obj


def _decoded(obj: object) -> Any:
    if not isinstance(obj, str | bytes):
        return obj
    if len(obj) > MAX_FILE_BYTES:
        raise WorkbenchError(f"This trace is past the limit of {MAX_FILE_BYTES >> 20} MB.")
    if isinstance(obj, str):
        obj = obj.removeprefix("\ufeff")
    try:
        return json.loads(obj)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and error.msg == "Extra data" and error.lineno > 1:
            raise WorkbenchError("This text has several records, and a trace is one of them. Pass one line.") from None
        raise WorkbenchError(f"The trace is not valid JSON: {error}.") from None


def _decision(pair: object, count: int) -> tuple[int, Any]:
    match pair:
        case [int() as index, value] if 0 <= index < count:
            return index, value
    raise WorkbenchError(
        f"A decision is [index, value], with the index of one of the {count} instructions: {pair!r:.80}."
    )


def _instruction(entry: object, number: int, decision: object) -> Instruction:
    try:
        match entry:
            case [str() as kind, [*inputs], [*attributes], [*outputs]] if all(isinstance(o, str) for o in outputs):
                method = _method(kind)
            case _:
                raise WorkbenchError("It is not [kind, inputs, attributes, outputs].")
        if method == "transform_layout":
            arguments, keywords = _layout_call(inputs, attributes)
        else:
            arguments, keywords = _call(method, _value(inputs, is_input=True), _value(attributes, is_input=False))
        if decision is not None:
            keywords["decision"] = _value(decision, is_input=False)
    except WorkbenchError as error:
        raise WorkbenchError(f"Instruction {number} of the trace, `{entry!r:.120}`, cannot be read. {error}") from None
    names = tuple(map(str, outputs))
    targets = names[0] if len(names) == 1 and method not in RETURN_LISTS else names
    return Instruction(method, tuple(arguments), keywords, targets)


def _method(kind: str) -> str:
    """`ComputeAt` is `compute_at`."""
    known = {name: name for name in (*QUERIES, *PRIMITIVES)} | SYNONYMS
    for spelling, method in known.items():
        if spelling.replace("_", "") == kind.lower():
            return method
    kinds = [name.title().replace("_", "") for name in known]
    raise WorkbenchError(f"{kind:.80} is not a primitive here. {did_you_mean(kind[:80], kinds)}")


def _value(value: object, is_input: bool, depth: int = 0) -> Any:
    """Among an instruction's inputs, a bare string is a variable and a literal one carries its own quotes."""
    match value:
        case [*items] if depth < _DEEPEST:
            return [_value(item, is_input, depth + 1) for item in items]
        case str() if is_input and len(value) > 1 and value[0] == value[-1] == '"':
            return value[1:-1]
        case str() if is_input:
            return None if value == "None" else Variable(value)
        case None | int() | float() | str():
            return value
    raise WorkbenchError(f"{value!r:.80} is not a number, a string or a list of them.")


def _layout_call(inputs: list[Any], attributes: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The attributes left out are the padding's value, which is never read here, and a way to skip a proof."""
    match inputs, attributes:
        case [block, index_map], [int(number), 0 | 1 as writes, *_]:
            access = "write" if writes else "read"
            return [_value(block, is_input=True), (access, number), read_index_map(index_map)], {}
    raise WorkbenchError("It is not [block, index map] with a buffer's index and kind. Read the printed trace instead.")


def _call(method: str, inputs: list[Any], attributes: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Most calls take their inputs and then their attributes. Older releases of TVM wrote fewer of both."""
    match method, inputs:
        case "split", [loop, *factors]:
            return [loop, factors, *attributes], {}
        case "fuse", _:
            return inputs, dict(zip(["preserve_unit_iters"], attributes, strict=False))
        case "cache_read" | "cache_write", [block, consumers]:
            return [block, *attributes], {"consumer_blocks": consumers or None}
        case "annotate", [place, value]:
            return [place, *attributes, value], {}
    return [*inputs, *attributes], {}
