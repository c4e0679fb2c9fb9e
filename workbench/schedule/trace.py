"""The steps of a schedule, as data that can be printed, parsed and replayed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.schedule.formats.python_text import parse
from workbench.schedule.instruction import Instruction
from workbench.schedule.interpreter import Interpreter, Schedulable
from workbench.schedule.step import Step
from workbench.schedule.tvm.export import tvm_python
from workbench.schedule.tvm.trace_json import read_tvm_json


@dataclass(frozen=True, repr=False)
class Trace:
    """Calls on a schedule, in order. It prints as Python, and applies to any program with the same blocks.

    A look-up is recorded only where a later call needs what it finds. `len` counts the calls, and iterating gives them.
    """

    instructions: tuple[Instruction, ...] = ()
    """The calls, each of which prints as a line of Python."""
    step: Step | None = field(default=None, compare=False)
    """For a schedule's own trace, the state that it ends at, which knows the program that each call met."""

    @staticmethod
    def from_python(text: str, dialect: str | None = None) -> Trace:
        """Read what `as_python` writes, what TVM prints, or the like typed by hand. It is parsed, never executed.

        The `dialect`, "workbench" or "tvm", says how a block's inputs are numbered. By default the text shows which.
        Anything but calls on the schedule raises a `WorkbenchError` that gives the line.
        """
        if dialect not in (None, "workbench", "tvm"):
            raise WorkbenchError(f"A trace is read in the dialect 'workbench' or 'tvm', not {dialect!r:.80}.")
        return Trace(tuple(parse(text, dialect)))

    @staticmethod
    def from_tvm_json(obj: object) -> Trace:
        """Read TVM's `[instructions, decisions]`, or a MetaSchedule record that holds it, as lists or as JSON text."""
        return Trace(tuple(read_tvm_json(obj)))

    def as_python(self, dialect: str = "workbench") -> str:
        """Python that repeats the steps on a schedule named `sch`: ours, or with `dialect="tvm"` TVM's.

        A step that has no TVM form raises a `WorkbenchError` that gives its line.
        """
        if dialect == "tvm":
            return tvm_python(self.instructions, self.step)
        if dialect != "workbench":
            raise WorkbenchError(f"A trace is written in the dialect 'workbench' or 'tvm', not {dialect!r:.80}.")
        return "\n".join(map(str, self.instructions))

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        """Print `as_python()`. The arguments are TVM's, and change nothing."""
        print(self.as_python())

    def apply(self, sch: Schedulable) -> None:
        """Take every step on the schedule `sch`, or none. Each is proved legal again.

        A refusal is a `ScheduleError` that names the line, and leaves the schedule as it was.
        """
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


def restore(trace: Trace, sch: Schedulable) -> None:
    """`Trace.apply` for steps that a schedule recorded and that were then stored as text."""
    _take_steps(trace, sch, recorded=True)


def _take_steps(trace: Trace, sch: Schedulable, recorded: bool) -> None:
    variables: dict[str, Any] = {}
    with sch.transaction():
        for number, instruction in enumerate(trace, 1):
            try:
                perform(instruction, sch, variables, recorded)
            except ScheduleError as error:
                line = instruction.line or number
                raise error.after(f"Line {line} of the trace, `{instruction!s:.160}`:") from None


def perform(instruction: Instruction, sch: Schedulable, variables: dict[str, Any], recorded: bool = True) -> None:
    """Make one call. `variables` holds the results of earlier ones, and receives this one's.

    A `recorded` annotation stays the note that it was, whatever its key, so that a stored schedule keeps its loops.
    """
    interpreter = Interpreter(sch, variables)
    if recorded and instruction.method == "annotate":
        interpreter.add_plain_annotation(instruction)
    else:
        interpreter.run(instruction)
