"""The calls of `wb.ops` that made a program or a part of it, as JSON."""

from __future__ import annotations

import json
from typing import Any

from workbench import ops
from workbench.ir.definitions import Inclusion, OperatorCall, definitions, inclusions
from workbench.ir.program import Program
from workbench.schedule.formats.documents import typed


def encode_calls(program: Program) -> dict[str, Any]:
    """It is empty if there are none, or if JSON cannot hold their arguments."""
    record: dict[str, Any] = {}
    call = definitions.get(program)
    if isinstance(call, OperatorCall):
        record["call"] = call._asdict()
    if program in inclusions:
        record["includes"] = [each._asdict() | {"call": each.call._asdict()} for each in inclusions[program]]
    try:
        return dict(json.loads(json.dumps(record, allow_nan=False)))
    except (TypeError, ValueError):
        return {}


def remember_calls(program: Program, record: dict[str, Any]) -> None:
    """Let a decoded program know the calls in `record`. Those of operators that this release lacks are left out."""
    call = _decoded_call(record["call"]) if "call" in record else None
    if call:
        definitions[program] = call
    included = []
    for item in typed(record.get("includes", []), list):
        call = _decoded_call(typed(item, dict)["call"])
        inputs = tuple(typed(name, str) for name in typed(item["inputs"], list))
        if call:
            included.append(Inclusion(call, inputs, typed(item["output"], str)))
    if included:
        inclusions[program] = tuple(included)


def _decoded_call(record: Any) -> OperatorCall | None:
    """The names go into the program's Python, so only an operator's and plain keywords are taken."""
    name = typed(typed(record, dict)["name"], str)
    keywords = typed(record["keywords"], dict)
    if name not in ops.__all__ or not all(keyword.isidentifier() for keyword in keywords):
        return None
    return OperatorCall(name, tuple(typed(record["arguments"], list)), keywords)
