"""Queries on a module's arrays and on its steps: the launches, and the host loops around them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Array, Launch, Module, Repeat, launches_in

Steps = tuple[Launch | Repeat, ...]
T = TypeVar("T")


def calls(steps: Steps, counters: tuple[int, ...] = ()) -> Iterator[tuple[Launch, tuple[int, ...]]]:
    """Every call in order, with the counters of the host loops around it."""
    for step in steps:
        if isinstance(step, Launch):
            if step.runs_at(counters):
                yield step, counters
        else:
            for counter in range(step.extent):
                yield from calls(step.body, (*counters, counter))


def launch_arguments(launch: Launch, arrays: Sequence[object], counters: tuple[int, ...]) -> tuple[object, ...]:
    """What a GPU's launch takes: its own of the module's `arrays`, then the counters as 64-bit integers."""
    pointers = [arrays[position] for position in launch.arrays]
    host_loops = [np.int64(counter) for counter in counters]
    return (*pointers, *host_loops)


def only(steps: Steps, kept: Collection[Launch]) -> Steps:
    """`steps` with only the launches `kept`, and the host loops that still have one inside."""
    pruned: list[Launch | Repeat] = []
    for step in steps:
        if isinstance(step, Repeat):
            body = only(step.body, kept)
            if body:
                pruned.append(Repeat(step.extent, body))
        elif step in kept:
            pruned.append(step)
    return tuple(pruned)


def depths(steps: Steps) -> dict[Launch, int]:
    """Each distinct launch, in order, with the number of host loops around it."""
    found: dict[Launch, int] = {}
    for step in steps:
        if isinstance(step, Launch):
            found[step] = 0
        else:
            for launch, depth in depths(step.body).items():
                found[launch] = depth + 1
    return found


def launch_numbers(module: Module) -> dict[Launch, int]:
    """The number by which the module's `dispatcher` knows each launch."""
    return {launch: number for number, launch in enumerate(depths(module.steps))}


def names(steps: Steps) -> str:
    """The launches' names, for a message."""
    return ", ".join(dict.fromkeys(launch.name for launch in launches_in(steps)))


def positions(module: Module, role: str) -> list[int]:
    """Where in `module.arrays` those with this role are."""
    return [position for position, array in enumerate(module.arrays) if array.role == role]


def returned(module: Module) -> list[int]:
    """Where the arrays are that a call hands back: the outputs, and then the alarms."""
    return positions(module, "output") + positions(module, "alarm")


def cleared_alarms(module: Module, known: Collection[int]) -> dict[int, Values]:
    """A zero for each alarm but those `known`, which belong to setup launches that have run."""
    return {position: np.zeros(1, np.int32) for position in positions(module, "alarm") if position not in known}


def with_copies(module: Module, given: Mapping[int, T], copy: Callable[[T], T] = lambda values: values) -> dict[int, T]:
    """`given`, and the starting values of the outputs that are updated in place. A runner copies what it is given."""
    arrays = dict(given)
    for position, array in enumerate(module.arrays):
        if array.copy_of is not None and array.copy_of in given:
            arrays[position] = copy(given[array.copy_of])
    return arrays


def nbytes(array: Array) -> int:
    return array.nbytes


def total_bytes(module: Module) -> int:
    return sum(nbytes(array) for array in module.arrays)


def touched(launch: Launch) -> list[int]:
    """The arrays that a launch reads or writes, through constant memory too."""
    return [*launch.arrays, *(symbol.array for symbol in launch.symbols)]


def runnable_once(module: Module, known: Collection[int]) -> set[Launch]:
    """The setup launches whose results are settled by the inputs at `known`."""
    ready = {launch for launch in module.launches if launch.setup}
    while True:
        # An array may differ between calls if it is a free input, or if a launch that runs in each call writes it.
        # A launch that touches one must run in each call too, and so unsettles what it writes.
        unsettled = set(positions(module, "input")) - set(known)
        for launch in module.launches:
            if launch not in ready:
                unsettled.update(launch.writes)
        blocked = {launch for launch in ready if unsettled.intersection(touched(launch))}
        if not blocked:
            return ready
        ready -= blocked


def dispatcher(module: Module, prefix: str, pointer: str) -> str:
    """The C function `<prefix>_launch`, which calls a launch by its number. The format `pointer` casts a `void*`."""
    cases = []
    for number, (launch, depth) in enumerate(depths(module.steps).items()):
        arguments = [pointer.format(f"{prefix}_arrays[{position}]") for position in launch.arrays]
        arguments += [f"{prefix}_counters[{level}]" for level in range(depth)]
        # The volatile pointer stops the compiler from inlining, and so compiling, the function a second time.
        function = f"__typeof__({launch.name})* volatile {prefix}_function = {launch.name}"
        cases.append(f"  if ({prefix}_number == {number}) {{ {function}; {prefix}_function({', '.join(arguments)}); }}")
    parameters = f"long long {prefix}_number, void** {prefix}_arrays, const long long* {prefix}_counters"
    return "\n".join([f'__attribute__((visibility("default"))) void {prefix}_launch({parameters}) {{', *cases, "}\n"])
