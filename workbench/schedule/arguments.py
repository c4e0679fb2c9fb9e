"""Checks what a user passes to a primitive, and turns handles and names into parts of the program."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.analysis.wellformed import checked_annotation, checked_name
from workbench.errors import ScheduleError, WorkbenchError, did_you_mean
from workbench.frontend.expressions.tensors import Tensor
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.nodes import Site
from workbench.primitives.declare import Elsewhere, Parameter, Primitive
from workbench.schedule.handles import BlockHandle, Location, LoopHandle
from workbench.schedule.step import Step, foreign

_SYNONYMS = {"vthread": "vthread.x", "shared.dyn": "shared"}


def _expected(what: str, value: object) -> ScheduleError:
    shown = f"{value!r:.120}"
    if isinstance(value, Buffer | Tensor):  # it prints as a bare name, which may well be a block's too
        shown = f"the tensor {value.name}"
    return ScheduleError(f"It must be {what}, not {shown}.")


def as_loop(step: Step, value: object) -> Var:
    """The loop of `step` that a name, a handle or a sampled location stands for."""
    if isinstance(value, str):
        return step.loop_named(value)
    if isinstance(value, LoopHandle):
        return step.live_loop(value.var)
    if isinstance(value, Location) and isinstance(value.place, Var):
        return step.live_loop(value.place)
    raise _expected("a loop or a loop's name", value)


def as_block_or_root(step: Step, value: object) -> Site | None:
    """The block of `step` that a name or a handle stands for, or None for the root."""
    if isinstance(value, str):
        return None if value == "root" else step.block_named(value)
    if isinstance(value, BlockHandle):
        return step.live_block(value.key, value.first_name) if value.key else None
    raise _expected("a block or a block's name", value)


def _block(step: Step, value: object) -> Site:
    site = as_block_or_root(step, value)
    if site is None:
        raise ScheduleError("It must be one block, and the root is the whole program.")
    return site


def as_block_or_loop(step: Step, value: object) -> Site | Var | None:
    """A block, a loop, or None for the root. A name that both a block and a loop have means the block."""
    if isinstance(value, str):
        names_loop = any(var.name == value for var in step.program.path_to)
        names_block = value == "root" or any(site.block.name == value for site in step.program.sites)
        if names_loop and not names_block:
            return as_loop(step, value)
        return as_block_or_root(step, value)
    if isinstance(value, BlockHandle):
        return as_block_or_root(step, value)
    if isinstance(value, LoopHandle | Location):
        return as_loop(step, value)
    raise _expected("a block, a loop or the name of one", value)


def _location(step: Step, value: object) -> Var | Elsewhere:
    if not isinstance(value, Location) or not isinstance(value.place, Elsewhere):
        return as_loop(step, value)
    if value.draw.step not in step.lineage():  # the trace can name such a place only by its draw
        raise foreign("That sampled location")
    return value.place


def _integer(_: Step, value: object) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and abs(int(value)) < 2**63:
        return int(value)
    raise _expected("an integer", value)


def _factor(step: Step, value: object) -> int | None:
    return None if value is None else _integer(step, value)


def _number(_: Step, value: object) -> float:
    if isinstance(value, numbers.Real) and not value <= -(2**63) and value < 2**63:
        return float(value)
    raise _expected("a number", value)


def _flag(_: Step, value: object) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise _expected("True or False", value)


def _buffer(step: Step, value: object) -> str | tuple[str, int]:
    match value:
        case str():
            return value
        case ["read" | "write" as access, index]:
            return access, _integer(step, index)
    raise _expected("a buffer's name, ('read', n) or ('write', 0)", value)


def _index_map(_: Step, value: object) -> object:
    if callable(value):
        return value
    raise _expected("a function of the indices, such as `lambda i, j: (j, i)`", value)


Convert = Callable[[Step, object], Any]


def _list_of(convert: Convert) -> Convert:
    def each(step: Step, value: object) -> list[Any]:
        items = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(items, list | tuple):
            raise _expected("a list", value)
        return [convert(step, item) for item in items]

    return each


_CONVERT: dict[str, Convert] = {
    "loop": as_loop,
    "loops": _list_of(as_loop),
    "block": _block,
    "block_or_loop": as_block_or_loop,
    "location": _location,
    "blocks": _list_of(_block),
    "factors": _list_of(_factor),
    "integer": _integer,
    "integers": _list_of(_integer),
    "numbers": _list_of(_number),
    "flag": _flag,
    "text": lambda _, value: checked_name(value),
    "annotation": lambda _, value: checked_annotation(value),
    "buffer": _buffer,
    "index_map": _index_map,
}


def bind_arguments(primitive: Primitive, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
    """A call's arguments by parameter. Too many, too few or unknown ones are refused."""
    try:
        return primitive.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ScheduleError(f"The arguments do not fit {primitive.name}{primitive.signature}: {error}.") from None


def resolve(step: Step, method: str, parameter: Parameter, value: object) -> Any:
    """`value` as the primitive's function wants it. A refusal names the method and the parameter."""
    try:
        return _converted(step, method, parameter, value)
    except WorkbenchError as error:
        refusal = error if isinstance(error, ScheduleError) else ScheduleError(str(error))
        raise refusal.after(f"{method} cannot use its argument `{parameter.name}`.") from None


def _converted(step: Step, method: str, parameter: Parameter, value: object) -> Any:
    if value is None and parameter.default is None:
        return None
    if isinstance(value, str) and parameter.takes_name:
        return value
    if parameter.kind == "choice":
        return _choice(parameter, value)
    convert = _CONVERT[parameter.kind]
    if not parameter.variadic:
        return convert(step, value)
    if isinstance(value, tuple) and value and isinstance(value[0], list | tuple):
        raise ScheduleError("It takes them one by one, and not as a list.", hint=f"Write {method}(*loops).")
    return _list_of(convert)(step, value)


def _choice(parameter: Parameter, value: object) -> str:
    choice = _SYNONYMS.get(str(value), str(value))
    if choice not in parameter.choices:
        raise ScheduleError(f"It cannot be {value!r:.80}.", hint=did_you_mean(choice, parameter.choices))
    return choice
