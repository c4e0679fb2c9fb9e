"""Runs a trace's instructions: evaluates their arguments, calls the schedule, and assigns the results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from workbench.errors import ScheduleError
from workbench.primitives import PRIMITIVES
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.schedule.instruction import Instruction, Item, Spread, Variable
from workbench.schedule.recording import apply_primitive
from workbench.schedule.step import Step
from workbench.schedule.unit_loops import align_lookup


class Schedulable(Protocol):
    """What a trace needs of a `Schedule`, besides the methods that its instructions name."""

    seed: int

    @property
    def step(self) -> Step: ...
    @step.setter
    def step(self, step: Step) -> None: ...
    @property
    def add_unit_loop(self) -> Callable[..., Any]: ...
    def get_block(self, name: str) -> BlockHandle: ...
    def transaction(self) -> AbstractContextManager[None]: ...


class Interpreter:
    """`variables` holds the results of earlier instructions, and receives those of the ones that it runs."""

    def __init__(self, sch: Schedulable, variables: dict[str, Any]) -> None:
        self._sch = sch
        self._variables = variables

    def run(self, instruction: Instruction) -> None:
        """Make the call as a user would."""
        self._restore_unit_loops(instruction)
        self._assign(instruction, self._call(instruction))

    def add_plain_annotation(self, instruction: Instruction) -> None:
        """Run an `annotate` without taking TVM's pipeline keys for a `pipeline`, as the schedule's method does."""
        arguments, keywords = self._arguments(instruction)
        sch = self._sch
        sch.step, _ = apply_primitive(sch.step, PRIMITIVES["annotate"], arguments, keywords, sch.seed)

    def _restore_unit_loops(self, instruction: Instruction) -> None:
        """If it is a look-up as a schedule records it, add the unit loops that it names and this program lacks."""
        match instruction:
            case Instruction("get_loops", (str(block),), targets=(_, *_)) if block != "root":
                sch = self._sch
                inner: BlockHandle | LoopHandle = sch.get_block(block)
                for loop in reversed(align_lookup(sch.step, block, instruction, self._variables)):
                    inner = LoopHandle(loop, sch) if loop else sch.add_unit_loop(inner)

    def _call(self, instruction: Instruction) -> Any:
        method = getattr(self._sch, instruction.method)
        arguments, keywords = self._arguments(instruction)
        try:
            inspect.signature(method).bind(*arguments, **keywords)
        except TypeError as error:
            raise ScheduleError(f"The arguments do not fit {instruction.method}: {error}.") from None
        return method(*arguments, **keywords)

    def _arguments(self, instruction: Instruction) -> tuple[list[Any], dict[str, Any]]:
        arguments = self._elements(instruction.arguments)
        keywords = {key: self._evaluate(value) for key, value in instruction.keywords.items()}
        return arguments, keywords

    def _elements(self, items: Iterable[Any]) -> list[Any]:
        values = []
        for item in items:
            if isinstance(item, Spread):
                values += _as_list(self._evaluate(item.value))
            else:
                values.append(self._evaluate(item))
        return values

    def _evaluate(self, value: Any) -> Any:
        match value:
            case Variable(name):
                if name not in self._variables:
                    raise ScheduleError(
                        f"No earlier line defines {name:.200}.", hint=f'For a loop or a block, write "{name:.200}".'
                    )
                return self._variables[name]
            case list() | tuple():
                return type(value)(self._elements(value))
            case Item(inner, index):
                items = _as_list(self._evaluate(inner))
                try:
                    return items[index]
                except (IndexError, ValueError):
                    raise ScheduleError(f"A list of {len(items)} has no item {index}.") from None
            case Instruction():
                return self._call(value)
        return value

    def _assign(self, instruction: Instruction, result: Any) -> None:
        targets = instruction.targets
        if isinstance(targets, str):
            self._variables[targets] = result
            return
        if not targets:
            return
        values = _as_list(result)
        spare = len(values) - (len(targets) - 1)
        if instruction.starred is not None and spare >= 0:
            collected = slice(instruction.starred, instruction.starred + spare)
            values[collected] = [values[collected]]
        if len(values) != len(targets):
            raise ScheduleError(f"It names {len(targets)} results, but in this program there are {len(result)}.")
        self._variables.update(zip(targets, values, strict=True))


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ScheduleError(f"{value!r} is one value, and a list is needed.")
    return list(value)
