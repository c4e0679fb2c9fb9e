"""Walks over a module's host tree of launches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from math import prod
from typing import TypeVar

from workbench.codegen.module import Array, Launch, Module, Repeat, launches_in
from workbench.ir.dtypes import itemsize

Steps = tuple[Launch | Repeat, ...]
T = TypeVar("T")


def calls(steps: Steps, counters: tuple[int, ...] = ()) -> Iterator[tuple[Launch, tuple[int, ...]]]:
    """Every call in order, with the counters of the host loops around it."""
    for step in steps:
        if isinstance(step, Launch):
            yield step, counters
        else:
            for counter in range(step.extent):
                yield from calls(step.body, (*counters, counter))


def only(steps: Steps, kept: Collection[Launch]) -> Steps:
    pruned = (step if isinstance(step, Launch) else Repeat(step.extent, only(step.body, kept)) for step in steps)
    return tuple(step for step in pruned if (step in kept if isinstance(step, Launch) else step.body))


def depths(steps: Steps) -> dict[Launch, int]:
    """Each distinct launch, in order, with the number of host loops around it."""
    found: dict[Launch, int] = {}
    for step in steps:
        found |= {step: 0} if isinstance(step, Launch) else {inner: n + 1 for inner, n in depths(step.body).items()}
    return found


def names(steps: Steps) -> str:
    return ", ".join(dict.fromkeys(launch.name for launch in launches_in(steps)))


def positions(module: Module, role: str) -> list[int]:
    return [position for position, array in enumerate(module.arrays) if array.role == role]


def with_copies(module: Module, given: Mapping[int, T], copy: Callable[[T], T] = lambda values: values) -> dict[int, T]:
    """`given`, and the starting values of the outputs that are updated in place. A runner copies what it is given."""
    originals = {position: array.copy_of for position, array in enumerate(module.arrays)}
    return {**given, **{at: copy(given[of]) for at, of in originals.items() if of is not None and of in given}}


def nbytes(array: Array) -> int:
    return prod(array.shape) * itemsize(array.dtype)


def runnable_once(module: Module, known: Collection[int]) -> set[Launch]:
    """The setup launches whose results are settled by the inputs at `known`."""
    ready = {launch for launch in module.launches if launch.setup}
    while True:
        unsettled = {*positions(module, "input")} - {*known}
        unsettled.update(*(launch.writes for launch in module.launches if launch not in ready))
        blocked = {launch for launch in ready if unsettled.intersection(launch.arrays)}
        if not blocked:
            return ready
        ready -= blocked


def dispatcher(module: Module, prefix: str, pointer: str) -> str:
    """The C function `<prefix>_launch`, which calls a launch by its place in `depths`. `pointer` converts a `void*`."""
    cases = []
    for number, (launch, depth) in enumerate(depths(module.steps).items()):
        arguments = [pointer.format(f"{prefix}_arrays[{position}]") for position in launch.arrays]
        arguments += [f"{prefix}_counters[{level}]" for level in range(depth)]
        # The volatile pointer stops the compiler from inlining, and so compiling, the function a second time.
        function = f"__typeof__({launch.name})* volatile {prefix}_function = {launch.name}"
        cases.append(f"  if ({prefix}_number == {number}) {{ {function}; {prefix}_function({', '.join(arguments)}); }}")
    parameters = f"long long {prefix}_number, void** {prefix}_arrays, const long long* {prefix}_counters"
    return "\n".join([f'__attribute__((visibility("default"))) void {prefix}_launch({parameters}) {{', *cases, "}\n"])
