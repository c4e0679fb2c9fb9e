"""A kernel's program and schedule for another batch size."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from inspect import signature
from itertools import chain

from workbench import ops
from workbench.arrays import Values
from workbench.errors import BuildError, ScheduleError, WorkbenchError
from workbench.interop.models import models
from workbench.ir.definitions import OperatorCall, definitions
from workbench.ir.program import Program
from workbench.runtime.build import build
from workbench.runtime.kernel import Kernel, parts_of
from workbench.schedule import Schedule
from workbench.schedule.carrying import carried_over
from workbench.schedule.trace import Trace, restore
from workbench.search.autoschedule import autoschedule

Shapes = tuple[tuple[int, ...], ...]


def input_shapes(kernel: Kernel, program: Program) -> Shapes:
    """The shapes in `program` of the inputs that `kernel` takes."""
    return tuple(program.inputs[at].shape for at in parts_of(kernel).free)


def resized_program(kernel: Kernel, shapes: Shapes) -> Program:
    """The kernel's unscheduled program for inputs of `shapes`, which differ from its own in one size: the batch."""
    reference = kernel.reference
    parts = parts_of(kernel)
    buffer, shape = next(pair for pair in zip(kernel.inputs, shapes, strict=True) if pair[0].shape != pair[1])
    mismatch = f"The input {buffer.name} must have shape {buffer.shape}, but has shape {shape}."
    batch = _new_size([buffer.shape for buffer in kernel.inputs], shapes)
    if batch is None:
        raise WorkbenchError(f"{mismatch} Only the batch size may differ.")

    given = dict(zip(parts.free, shapes, strict=True))
    wanted = [given.get(at, old.shape) for at, old in enumerate(reference.inputs)]
    definition = definitions.get(reference)
    try:
        if parts.trace is not None and reference in models:
            program = models[reference].resized(wanted[: len(models[reference].inputs)])
        elif parts.trace is not None and isinstance(definition, OperatorCall):
            program = _with_first_argument(definition, batch)
        else:
            raise WorkbenchError("Only a program straight from wb.ops or wb.from_torch says which size is its batch.")
    except WorkbenchError as error:
        raise WorkbenchError(f"{mismatch} It cannot be built for a size of {batch}. {error}") from None

    supplied = {*parts.free, *_bound_by_user(kernel)}
    for at, (new, needed) in enumerate(zip(program.inputs, wanted, strict=False)):
        if at in supplied and new.shape != needed:
            raise WorkbenchError(f"{mismatch} With a batch of {batch}, {new.name} would need shape {new.shape}.")
    if [new.name for new in program.inputs] != [old.name for old in reference.inputs]:
        raise WorkbenchError(f"{mismatch} With a batch of {batch}, the model uses other weights.")
    return program


def shapes_of_another_batch(kernel: Kernel) -> Shapes:
    """Those of the kernel's inputs at twice its batch size. A model's is taken to be its first input's first size."""
    own = input_shapes(kernel, kernel.reference)
    batch = own[0][0] if own[0] else 0
    definition = definitions.get(kernel.reference)
    if isinstance(definition, OperatorCall):
        return input_shapes(kernel, _with_first_argument(definition, 2 * batch))
    return tuple((2 * batch, *shape[1:]) if shape[:1] == (batch,) else shape for shape in own)


def rebuilt(kernel: Kernel, program: Program) -> Kernel:
    """A kernel of `program`, with the schedule and the bound inputs of `kernel`."""
    parts = parts_of(kernel)
    assert parts.trace is not None
    try:
        other = build(_replayed(parts.trace, kernel.reference, program), kernel.target)
    except (ScheduleError, BuildError) as refusal:
        shapes = ", ".join(map(str, input_shapes(kernel, program)))
        reason = str(refusal).splitlines()[0]
        message = f"The schedule does not fit inputs of {shapes}, which get that of wb.autoschedule. {reason}"
        warnings.warn(message, stacklevel=2)
        other = build(autoschedule(program, kernel.target), kernel.target)
    other.time_limit = kernel.time_limit
    own = {program.inputs[at].name: values for at, values in _bound_by_user(kernel).items()}
    return other.bind(**own) if own else other


def _bound_by_user(kernel: Kernel) -> dict[int, Values]:
    """The other bound inputs are the program's own weights, of which a model may make some to suit the batch size."""
    weights = kernel.reference.weights_by_position
    return {at: values for at, values in parts_of(kernel).bound.items() if values is not weights.get(at)}


def _new_size(old: Sequence[tuple[int, ...]], new: Shapes) -> int | None:
    """What one size has become, wherever it has changed. None if they differ in any other way."""
    if list(map(len, old)) != list(map(len, new)):
        return None
    changes = {(was, now) for was, now in zip(chain(*old), chain(*new), strict=True) if was != now}
    return changes.pop()[1] if len(changes) == 1 else None


def _with_first_argument(call: OperatorCall, batch: int) -> Program:
    """In `wb.ops` the batch comes first, or else the rows, which are as good."""
    operator = getattr(ops, call.name)
    given = signature(operator).bind(*call.arguments, **call.keywords)
    given.arguments[next(iter(given.arguments))] = batch
    program: Program = operator(*given.args, **given.kwargs)
    return program


def _replayed(trace: Trace, old: Program, new: Program) -> Schedule:
    """A split whose factors were all given is adapted to the new batch. Raises if any step has to be left out."""
    schedule = Schedule(new)
    try:
        restore(trace, schedule)
    except ScheduleError:
        original = Schedule(old)
        restore(trace, original)
        departures = carried_over(original.step.from_start()[1:], schedule, {})
        if not all(departure.adapted for departure in departures):
            raise
    return schedule
