"""Calls of CPU kernels, which stay loaded in the worker with their arrays mapped.

The inputs and outputs lie in memory that both processes share. A call copies its inputs there, sends a few bytes, and
copies the outputs out. The kernel never sees the caller's own arrays, and cannot write to its inputs.
"""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from time import monotonic

from workbench.arrays import Values, installed_memory, require_memory
from workbench.codegen.module import Module
from workbench.codegen.tasks import PARALLEL_FOR
from workbench.errors import WorkbenchError
from workbench.runtime.backends.cpu import ARRAY_ALIGNMENT, CpuRunner, NativeSteps
from workbench.runtime.memory import POISON, Arrays, guarded
from workbench.runtime.shared_memory import guarded_shared_arrays, shared_arrays, shared_file
from workbench.runtime.steps import Steps, cleared_alarms, positions, returned, total_bytes
from workbench.runtime.worker import Reply, Worker, received_file, with_worker

MOST_KERNELS = 32
_SHARE_OF_MEMORY = 1 / 16

_tickets = count()
_loaded: dict[int, tuple[list[NativeSteps], ExitStack]] = {}  # in the worker, by ticket


@dataclass(frozen=True, slots=True)
class _Resident:
    """The caller's side of a loaded kernel.

    `inputs` has the place of each argument. `resets` has each array that a call must start afresh, and its values.
    """

    ticket: int
    nbytes: int
    inputs: list[Values]
    resets: list[tuple[Values, Values]]
    outputs: list[Values]
    request: bytes


class HostCaller:
    """Runs `steps` on NumPy arrays. The `fixed` arrays are sent to a worker only when it loads the kernel."""

    def __init__(self, module: Module, steps: Steps, fixed: Arrays) -> None:
        self._module = module
        self._steps = steps
        self._fixed = fixed
        self._is_serial = PARALLEL_FOR not in module.source

    def __call__(self, arguments: Sequence[Values], time_limit: float, out: Sequence[Values] = ()) -> list[Values]:
        """The outputs and then the alarms, given an argument for each input that is not fixed.

        The outputs are `out`, if that is given and the call raises no alarm. Nothing else writes to it.
        """
        key = weakref.ref(self)
        outputs: list[Values] = with_worker(partial(self._call, key, arguments, time_limit, out), resident=key)
        return outputs

    def _call(
        self, key: object, arguments: Sequence[Values], time_limit: float, out: Sequence[Values], worker: Worker
    ) -> Reply:
        started = monotonic()
        resident = worker.residents.pop(key, None)
        is_new = resident is None
        if is_new:
            resident, error = self._install(worker, time_limit)
            if error:
                return None, error
        worker.residents[key] = resident  # so they stay in order of their last use
        for place, values in zip(resident.inputs, arguments, strict=True):
            place[...] = values
        for place, values in resident.resets:
            place[...] = values
        _, error = worker.ask(resident.request, time_limit, started, spin=self._is_serial)
        if is_new:
            _evict(worker, time_limit)
        if error or not out or any(alarm[0] for alarm in resident.outputs[len(out) :]):
            return [place.copy() for place in resident.outputs], error
        for destination, place in zip(out, resident.outputs, strict=False):
            destination[...] = place
        return list(out), None

    def _install(self, worker: Worker, time_limit: float) -> Reply:
        """Have the worker load the kernel. The result is a `_Resident`."""
        module = self._module
        fixed = self._fixed
        outputs = returned(module)
        # Launches never read the input of an array that is updated in place, so it goes straight to the output.
        output_of = {module.arrays[at].copy_of: at for at in outputs}
        inputs = [output_of.get(at, at) for at in positions(module, "input") if at not in fixed]
        constants = [at for at in fixed if at not in output_of]
        shared = sorted({*inputs, *constants, *outputs})
        arrays = [module.arrays[at] for at in shared]
        try:
            require_memory(2 * total_bytes(module), "Running this kernel")
            with shared_file(arrays) as descriptor:
                places = dict(zip(shared, shared_arrays(descriptor, arrays, ARRAY_ALIGNMENT), strict=True))
                worker.send_file(descriptor)
        except WorkbenchError as refusal:
            return None, refusal
        except OSError as refusal:
            return None, WorkbenchError(f"The operating system refused memory for the kernel's arrays: {refusal}")

        ticket = next(_tickets)
        _, error = worker.ask((_load, (ticket, module, self._steps, shared)), time_limit)
        if error:
            return None, error
        for at in constants:
            places[at][...] = fixed[at]
        resets = {output_of[at]: fixed[at] for at in fixed if at in output_of} | cleared_alarms(module, fixed)
        resident = _Resident(
            ticket,
            total_bytes(module),
            inputs=[places[at] for at in inputs],
            resets=[(places[at], values) for at, values in resets.items()],
            outputs=[places[at] for at in outputs],
            request=pickle.dumps((_run, (ticket,))),
        )
        return resident, None


def _evict(worker: Worker, time_limit: float) -> None:
    """Unload the kernels that are gone, and those that do not fit beside the ones used since."""
    room = installed_memory() * _SHARE_OF_MEMORY
    kept = 0
    tickets = []
    for key, resident in reversed(list(worker.residents.items())):
        if key() is not None and kept < MOST_KERNELS and resident.nbytes <= room:
            kept += 1
            room -= resident.nbytes
        else:
            tickets.append(worker.residents.pop(key).ticket)
    if tickets:
        worker.ask((_unload, (tickets,)), time_limit)


def _load(ticket: int, module: Module, steps: Steps, shared: list[int]) -> None:
    with received_file() as descriptor:
        arrays = [module.arrays[at] for at in shared]
        places = dict(zip(shared, guarded_shared_arrays(descriptor, arrays, ARRAY_ALIGNMENT, POISON), strict=True))
    runner = CpuRunner(module)
    for at, array in enumerate(module.arrays):
        if at not in places and array.role != "input":
            places[at] = guarded(array, None, POISON, ARRAY_ALIGNMENT)
    for at, array in enumerate(module.arrays):
        if array.copy_of is not None:
            places[array.copy_of] = places[at]
    in_order = [places[at] for at in range(len(module.arrays))]
    with ExitStack() as stack:
        library = stack.enter_context(runner.loaded())
        parts = [NativeSteps(runner, library, (step,), in_order) for step in steps]
        _loaded[ticket] = parts, stack.pop_all()


def _run(ticket: int) -> None:
    parts, _ = _loaded[ticket]
    for part in parts:
        part.run()


def _unload(tickets: list[int]) -> None:
    for ticket in tickets:
        _, library = _loaded.pop(ticket)
        library.close()
