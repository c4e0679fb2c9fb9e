"""The object that users schedule with."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.analysis.vectors import Dependences, dependences
from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.index import Var
from workbench.ir.limits import MAX_INTEGER_BITS, MAX_TRACE_INSTRUCTIONS
from workbench.ir.program import Block, BlockKey, Program, blocks_of
from workbench.primitives import PRIMITIVES
from workbench.primitives.declare import Elsewhere, Primitive, Result
from workbench.primitives.invariants import check_invariants
from workbench.schedule.arguments import as_block_or_loop, as_block_or_root, as_loop, resolve
from workbench.schedule.formats import schedule_json as saved
from workbench.schedule.handles import BlockHandle, Draw, Location, LoopHandle, Sample
from workbench.schedule.recording import Recording
from workbench.schedule.step import Step
from workbench.schedule.trace import Trace, restore
from workbench.schedule.tvm import pipelines as tvm_pipelines
from workbench.schedule.tvm.inputs import own_index


class Schedule:
    """A program and the primitives applied to it so far. A primitive either succeeds or changes nothing.

    Wherever a loop or a block is wanted, its name will do. `seed` fixes what the sampling primitives draw.
    """

    def __init__(self, program: Program, seed: int = 0) -> None:
        if isinstance(program, Schedule):
            raise WorkbenchError("That is a Schedule already. Its copy() is another, and its original is the program.")
        if not isinstance(program, Program):
            raise WorkbenchError(
                f"A Schedule needs a program from wb.program, wb.loops or wb.ops, not {program!r:.80}."
            )
        if not isinstance(seed, int | np.integer):
            raise WorkbenchError(f"The seed must be an integer, not {seed!r:.80}.")
        if int(seed).bit_length() > MAX_INTEGER_BITS:
            raise WorkbenchError("The seed has thousands of digits. Choose a smaller one.")
        self.seed = int(seed)
        self._step = Step(program)
        self._observers: list[Callable[[], None]] = []
        self._transactions = 0
        self._title = ""  # of the transaction that observers are hearing about

    @property
    def program(self) -> Program:
        """The program as now scheduled."""
        return self._step.program

    @property
    def original(self) -> Program:
        """The program as it was given."""
        return self._step.original

    @property
    def trace(self) -> Trace:
        steps = self._step.from_start()
        return Trace(tuple(instruction for step in steps for instruction in step.instructions), self._step)

    @property
    def step(self) -> Step:
        """The present state, which is immutable. Assign an earlier one, or one of a copy, to go there."""
        return self._step

    @step.setter
    def step(self, step: Step) -> None:
        if not isinstance(step, Step):
            raise WorkbenchError(f"A schedule's step is one that a schedule or a History gave, not {step!r:.80}.")
        self._step = step
        if not self._transactions:
            for observer in list(self._observers):
                observer()

    def observe(self, observer: Callable[[], None]) -> Callable[[], None]:
        """Call `observer` after every change. Returns a function that stops doing so."""
        self._observers.append(observer)
        return lambda: self._observers.remove(observer)

    @contextmanager
    def transaction(self, title: str = "") -> Iterator[None]:
        """Keep all the steps taken inside, or on an error none of them. Observers hear once, at the end.

        A History shows the steps as one, under `title`.
        """
        start = self._step
        self._transactions += 1
        try:
            yield
        except BaseException:
            self._step = start
            raise
        finally:
            self._transactions -= 1
        if self._step is not start:
            self._title = title
            try:
                self.step = self._step
            finally:
                self._title = ""

    def copy(self, seed: int | None = None) -> Schedule:
        """An independent schedule in the same state. Handles work on both."""
        return schedule_at(self._step, self.seed if seed is None else seed)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Schedule:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        # Oldest first, pickle meets each step's parent before the step, and so never recurses along the chain.
        return _unpickled, (self._step.from_start(), self.seed)

    def undo(self) -> None:
        """Take back the last primitive."""
        if self._step.parent is None:
            raise ScheduleError("There is nothing to undo: no primitive has been applied.")
        self.step = self._step.parent

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program and the trace as JSON, atomically. `wb.load` reads it back."""
        saved.write(path, self.original, self.seed, self.trace)

    def __repr__(self) -> str:
        return repr(self.program)

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        """Print the loops, then the trace. The arguments are TVM's, and change nothing."""
        print(self)
        if self._step.length:
            print()
            self.trace.show()

    def blocks(self) -> list[BlockHandle]:
        """Every block, in program order."""
        return self._handles(site.block for site in self.program.sites)

    def get_block(self, name: str, func_name: str | None = None) -> BlockHandle:
        """The block of that name; "root" is the whole program. There is one function, so `func_name` is ignored."""
        site = as_block_or_root(self._step, name)
        return self._handles([site.block])[0] if site else BlockHandle(None, "root", self)

    def get_sblock(self, name: str, func_name: str | None = None) -> BlockHandle:
        """`get_block`, under the name that it has in TVM."""
        return self.get_block(name, func_name)

    def from_tvm_index(self, block: BlockHandle | str, index: int | tuple[str, int]) -> int | tuple[str, int]:
        """Our index for TVM's input `index`. After `decompose_reduction`, TVM counts the sum as input 0."""
        if not (site := as_block_or_root(self._step, block)):
            raise ScheduleError("The root is the whole program, and has no numbered inputs.")
        return own_index(site.block, index)

    def get_loops(self, block: BlockHandle | str) -> list[LoopHandle]:
        """The loops around a block, outermost first."""
        site = as_block_or_root(self._step, block)
        return [LoopHandle(var, self) for var in (site.vars if site else ())]

    def get_child_blocks(self, block_or_loop: BlockHandle | LoopHandle | str) -> list[BlockHandle]:
        """The blocks inside a loop or the root, in program order."""
        parent = as_block_or_loop(self._step, block_or_loop)
        if isinstance(parent, Var):
            return self._handles(blocks_of(self.program.loop(parent)))
        return [] if parent else self.blocks()

    def get_producers(self, block: BlockHandle | str) -> list[BlockHandle]:
        """The blocks that write what this one reads, in program order."""
        return self._neighbours(block, lambda own, other: _reads(own, other))

    def get_consumers(self, block: BlockHandle | str) -> list[BlockHandle]:
        """The blocks that read what this one writes, in program order."""
        return self._neighbours(block, lambda own, other: _reads(other, own))

    def dependences(self) -> Dependences:
        """The flow, anti and output dependences of the loops as they now stand."""
        return dependences(self.program)

    def _neighbours(self, block: BlockHandle | str, related: Callable[[Block, Block], bool]) -> list[BlockHandle]:
        own = as_block_or_root(self._step, block)
        return self._handles(s.block for s in self.program.sites if own and s != own and related(own.block, s.block))

    def _handles(self, blocks: Iterator[Block] | list[Block]) -> list[BlockHandle]:
        return [BlockHandle(block.key, block.name, self) for block in blocks]

    def _call(self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A user's call. TVM's pipeline annotations are taken as `pipeline`, and never left as idle notes."""
        if primitive.name in ("annotate", "unannotate"):
            place, key, *value = _bound(primitive, args, kwargs).args
            if tvm_pipelines.is_pipeline_key(key):
                if value:
                    return self._annotate_pipeline(
                        place, key, resolve(self._step, "annotate", primitive.parameters[2], *value)
                    )
                var = as_block_or_loop(self._step, place)
                # A note that came from a stored file is removed like any other.
                if isinstance(var, Var) and key not in self.program.loop(var).annotations:
                    return self._annotate_pipeline(place, key, None)
        return self._apply(primitive, args, kwargs)

    def _annotate_pipeline(self, place: object, key: str, value: object) -> None:
        """With no value, the annotation is taken away."""
        if not isinstance(as_block_or_loop(self._step, place), Var):
            raise ScheduleError(
                f"{key:.80} belongs on a loop.", hint="Use the loop in which the shared tiles are fetched."
            )
        loop = self.program.loop(as_loop(self._step, place))
        if value is not None:
            stages = tvm_pipelines.stages_asked(loop, key, value)
        else:
            stages = 1 if key == tvm_pipelines.STAGE else loop.stages
        if stages != loop.stages:
            with self.transaction():
                self.pipeline(place, stages)
                *lookups, call = self._step.instructions
                self._step = replace(self._step, instructions=(*lookups, replace(call, annotated=True)))

    def _apply(self, primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, call = self._step, _bound(primitive, args, kwargs)
        given = dict(call.arguments)
        for parameter in primitive.parameters:
            if parameter.name in given:
                call.arguments[parameter.name] = resolve(before, primitive.name, parameter, given[parameter.name])
        # Seeding by position makes a draw the same after undo, copy or load.
        chance = {"random": Random(f"{self.seed}/{before.draws}")} if primitive.samples else {}
        outcome = primitive.function(before.program, *call.args, **call.kwargs, **chance)
        check_invariants(before.program, outcome.program)
        after = Recording(before).step(primitive, given, call.arguments, outcome)
        if after.length > MAX_TRACE_INSTRUCTIONS:
            raise ScheduleError(f"A trace may have {MAX_TRACE_INSTRUCTIONS:,} instructions, and this one is full.")
        self.step = after

        targets = after.instructions[-1].targets
        if isinstance(outcome.result, Sequence):
            return [self._handle(r, after, primitive, name) for r, name in zip(outcome.result, targets, strict=True)]
        return None if outcome.result is None else self._handle(outcome.result, after, primitive, str(targets))

    def _handle(self, result: Result, step: Step, primitive: Primitive, variable: str) -> object:
        if isinstance(result, BlockKey):
            return BlockHandle(result, step.program.site_of[result].block.name, self)
        if isinstance(result, int):
            sample = Sample(result)
            sample.draw = Draw(step, variable)
            return sample
        if isinstance(result, Elsewhere) or primitive.samples:
            return Location(result, Draw(step, variable))
        return LoopHandle(result, self)

    if TYPE_CHECKING:

        def __getattr__(self, primitive: str) -> Callable[..., Any]: ...


def schedule_at(step: Step, seed: int) -> Schedule:
    schedule = Schedule(step.original, seed)
    schedule.step = step
    return schedule


def _bound(primitive: Primitive, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    try:
        return primitive.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ScheduleError(f"The arguments do not fit {primitive.name}{primitive.signature}: {error}.") from None


def _unpickled(steps: list[Step], seed: int) -> Schedule:
    return schedule_at(steps[-1], seed)


def _reads(reader: Block, writer: Block) -> bool:
    return writer.buffer in reader.inputs or (reader.accumulates and writer.buffer is reader.buffer)


def _method(primitive: Primitive) -> Callable[..., Any]:
    def method(self: Schedule, *args: Any, **kwargs: Any) -> Any:
        return self._call(primitive, args, kwargs)

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = primitive.signature.replace(parameters=[receiver, *primitive.signature.parameters.values()])
    method.__dict__["__signature__"] = signature
    method.__name__, method.__qualname__, method.__doc__ = primitive.name, f"Schedule.{primitive.name}", primitive.doc
    return method


for _primitive in PRIMITIVES.values():
    setattr(Schedule, _primitive.name, _method(_primitive))


def load(path: str | os.PathLike[str]) -> Schedule:
    """The schedule that `Schedule.save` wrote. Its steps are replayed, so each is checked again and can be undone."""
    program, seed, trace = saved.read(path)
    schedule = Schedule(program, seed)
    try:
        restore(trace, schedule)
    except ScheduleError as error:
        raise error.after(f"The schedule in {os.fspath(path)} does not replay.") from None
    return schedule
