"""A primitive's arguments, to and from the values that a form's controls hold."""

from __future__ import annotations

import re
from typing import Any

from workbench import Schedule, ScheduleError, Trace, WorkbenchError
from workbench.ir.index import Var
from workbench.ir.nodes import Loop
from workbench.primitives.declare import Parameter
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench_widgets.common.picks import block_key, find, loop_key
from workbench_widgets.forms.subjects import PICKABLE
from workbench_widgets.forms.wording import label_of

# The kinds of parameter whose control holds the argument itself, and those that are typed as a list of numbers.
VERBATIM = ("choice", "text", "buffer", "flag")
_LISTS = ("factors", "integers", "numbers")
_EXAMPLES = {
    "factors": "*, 4",
    "integer": "4",
    "integers": "2, 4",
    "numbers": "0.5, 0.5",
    "index_map": "lambda i, j: (j, i)",
    "annotation": '64 or "text"',
}


def example_of(primitive: str, parameter: Parameter) -> str:
    """What may be typed in its field."""
    if primitive == "loop_partition" and parameter.kind == "factors":
        return "1, *, 1"
    return _EXAMPLES.get(parameter.kind, "")


def control_value(kind: str, argument: Any) -> Any:
    """An argument as its control holds it."""
    if isinstance(argument, Var):
        return loop_key(argument.name)
    if kind == "blocks":
        return [block_key(name) for name in argument or ()]
    if kind == "block":
        return block_key(argument)
    if kind == "loop":
        return [control_value(kind, loop) for loop in argument]
    if argument is None:
        return ""
    if kind in _LISTS:
        return ", ".join("*" if item is None else str(item) for item in argument)
    if kind in VERBATIM and isinstance(argument, str | bool):
        return argument
    return repr(argument)


def is_left_out(parameter: Parameter, value: object) -> bool:
    """Whether a control is empty, and its parameter has a default to stand in."""
    return not parameter.required and value in ("", [])


def argument_of(schedule: Schedule, primitive: str, parameter: Parameter, value: Any) -> object:
    """The argument that a control's value stands for."""
    if parameter.variadic or parameter.kind == "blocks":
        return [handle_of(schedule, key) for key in value]
    if parameter.kind in PICKABLE:
        return handle_of(schedule, value)
    if parameter.kind in VERBATIM:
        return value
    return _parsed(primitive, parameter, str(value).strip())


def handle_of(schedule: Schedule, key: str) -> LoopHandle | BlockHandle:
    """A name alone would not do: a loop and a block can share one."""
    found = find(schedule.program, [key])
    if not found:
        raise ScheduleError("Choose a loop or a block of this schedule.")
    node = found[0]
    return LoopHandle(node.var, schedule) if isinstance(node, Loop) else schedule.get_block(node.name)


def _parsed(primitive: str, parameter: Parameter, typed: str) -> object:
    """Typed text as data. The trace parser reads it as an argument, so nothing in it is ever run."""
    source = _list_source(primitive, typed) if parameter.kind in _LISTS else typed
    try:
        (call,) = Trace.from_python(f"sch.annotate({source})")
        (value,) = call.arguments
    except (WorkbenchError, ValueError):
        value = None
    if not _is_of_kind(parameter, value):
        label = label_of(primitive, parameter.name)
        reason = f"Cannot read {typed!r:.80} as the {label}." if typed else f"The field “{label}” is empty."
        raise ScheduleError(reason, hint=f"Write it like `{example_of(primitive, parameter) or 4}`.")
    return value


def _is_of_kind(parameter: Parameter, value: object) -> bool:
    """A primitive would refuse the rest too, but in Python's terms."""
    if parameter.kind == "integer":
        return type(value) is int or (parameter.takes_name and isinstance(value, str))
    if parameter.kind == "index_map":
        return callable(value)
    items = value if isinstance(value, list) else [value]
    if parameter.kind not in _LISTS:
        return all(isinstance(item, int | float | str) for item in items)
    numbers = [item for item in items if item is not None or parameter.kind != "factors"]
    allowed = (int, float) if parameter.kind == "numbers" else (int,)
    return bool(numbers) and all(type(number) in allowed for number in numbers)


def _list_source(primitive: str, typed: str) -> str:
    """`2 * 8` becomes `[2, None, 8]`. A split's lone factor is the inner one, so `4` becomes `[None, 4]`."""
    words = re.findall(r"[^\s,\[\]()]+", typed)
    items = ["None" if word == "*" else word for word in words]
    if primitive == "split" and len(items) == 1:
        items.insert(0, "None")
    return f"[{', '.join(items)}]"
