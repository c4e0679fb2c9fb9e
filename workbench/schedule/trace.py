"""The steps of a schedule, as data that can be printed, parsed and replayed."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.primitives import PRIMITIVES
from workbench.schedule.formats.python_text import parse
from workbench.schedule.instruction import Instruction, Item, Spread, Variable
from workbench.schedule.step import Step
from workbench.schedule.tvm.export import tvm_python
from workbench.schedule.tvm.trace_json import read_tvm_json
from workbench.schedule.unit_loops import restore_unit_loops

if TYPE_CHECKING:
    from workbench.schedule.schedule import Schedule


@dataclass(frozen=True, repr=False)
class Trace:
    """Calls on a schedule, in order. A look-up is recorded only where a later call needs what it finds.

    A schedule's own trace also knows the `step` that it ends at, and so the program that each call met.
    """

    instructions: tuple[Instruction, ...] = ()
    step: Step | None = field(default=None, compare=False)

    @staticmethod
    def from_python(text: str, dialect: str | None = None) -> Trace:
        """Read what `as_python` writes, what TVM prints, or the like typed by hand. It is parsed, never executed.

        The `dialect`, "workbench" or "tvm", says how a block's inputs are numbered. By default the text shows which.
        """
        if dialect not in (None, "workbench", "tvm"):
            raise WorkbenchError(f"A trace is read in the dialect 'workbench' or 'tvm', not {dialect!r:.80}.")
        return Trace(tuple(parse(text, dialect)))

    @staticmethod
    def from_tvm_json(obj: object) -> Trace:
        """Read TVM's `[instructions, decisions]`, or a MetaSchedule record that holds it, as lists or as JSON text."""
        return Trace(tuple(read_tvm_json(obj)))

    def as_python(self, dialect: str = "workbench") -> str:
        """Python that repeats the steps on a schedule named `sch`: ours, or with `dialect="tvm"` TVM's."""
        if dialect == "tvm":
            return tvm_python(self.instructions, self.step)
        if dialect != "workbench":
            raise WorkbenchError(f"A trace is written in the dialect 'workbench' or 'tvm', not {dialect!r:.80}.")
        return "\n".join(map(str, self.instructions))

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        """Print `as_python()`. The arguments are TVM's, and change nothing."""
        print(self.as_python())

    def apply(self, sch: Schedule) -> None:
        """Take every step on `sch`, or none: a refusal names the line and leaves the schedule as it was."""
        if not hasattr(sch, "transaction"):
            raise WorkbenchError(f"A trace is applied to a Schedule, not to {type(sch).__name__}.")
        _take_steps(self, sch, recorded=self.step is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trace, (self.instructions,)  # the steps form a chain too deep to copy

    def __len__(self) -> int:
        return len(self.instructions)

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.instructions)

    def __repr__(self) -> str:
        return self.as_python()


def restore(trace: Trace, sch: Schedule) -> None:
    """`Trace.apply` for steps that a schedule recorded and that were then stored as text."""
    _take_steps(trace, sch, recorded=True)


def _take_steps(trace: Trace, sch: Schedule, recorded: bool) -> None:
    variables: dict[str, Any] = {}
    with sch.transaction():
        for number, instruction in enumerate(trace, 1):
            try:
                perform(instruction, sch, variables, recorded)
            except ScheduleError as error:
                raise error.after(f"Line {instruction.line or number} of the trace, `{instruction!s:.160}`:") from None


def perform(instruction: Instruction, sch: Schedule, variables: dict[str, Any], recorded: bool = True) -> None:
    """Make one call. `variables` holds the results of earlier ones, and receives this one's.

    A `recorded` annotation stays the note that it was, whatever its key, so that a stored schedule keeps its loops.
    """
    restore_unit_loops(instruction, sch, variables)
    if recorded and instruction.method == "annotate":
        arguments = _elements(instruction.arguments, sch, variables)
        keywords = {key: _evaluate(item, sch, variables) for key, item in instruction.keywords.items()}
        sch._apply(PRIMITIVES["annotate"], tuple(arguments), keywords)
    else:
        _assign(instruction.targets, _evaluate(instruction, sch, variables), variables)


def _sequence(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ScheduleError(f"{value!r} is one value, and a list is needed.")
    return list(value)


def _elements(items: Iterable[Any], sch: Schedule, variables: dict[str, Any]) -> list[Any]:
    values = []
    for item in items:
        if isinstance(item, Spread):
            values += _sequence(_evaluate(item.value, sch, variables))
        else:
            values.append(_evaluate(item, sch, variables))
    return values


def _evaluate(value: Any, sch: Schedule, variables: dict[str, Any]) -> Any:
    match value:
        case Variable(name):
            if name not in variables:
                raise ScheduleError(
                    f"No earlier line defines {name:.200}.", hint=f'For a loop or a block, write "{name:.200}".'
                )
            return variables[name]
        case list() | tuple():
            return type(value)(_elements(value, sch, variables))
        case Item(inner, index):
            items = _sequence(_evaluate(inner, sch, variables))
            try:
                return items[index]
            except (IndexError, ValueError):
                raise ScheduleError(f"A list of {len(items)} has no item {index}.") from None
        case Instruction(name, given, named):
            method, arguments = getattr(sch, name), _elements(given, sch, variables)
            keywords = {key: _evaluate(item, sch, variables) for key, item in named.items()}
            try:
                inspect.signature(method).bind(*arguments, **keywords)
            except TypeError as error:
                raise ScheduleError(f"The arguments do not fit {name}: {error}.") from None
            return method(*arguments, **keywords)
    return value


def _assign(targets: str | tuple[str, ...], result: Any, variables: dict[str, Any]) -> None:
    if isinstance(targets, str):
        variables[targets] = result
    elif targets:
        values = _sequence(result)
        star = next((position for position, name in enumerate(targets) if name.startswith("*")), None)
        spare = len(values) - len(targets) + 1
        if star is not None and spare >= 0:
            values[star : star + spare] = [values[star : star + spare]]
        if len(values) != len(targets):
            raise ScheduleError(f"It names {len(targets)} results, but in this program there are {len(result)}.")
        variables.update(zip((name.lstrip("*") for name in targets), values, strict=True))
