"""Runs a module twice, on separate memory and in opposite orders, and insists on one answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from workbench.arrays import Values, require_memory
from workbench.codegen.module import Launch, Module, Repeat, launches_in
from workbench.runtime.emulator.launcher import ORDERS, Launcher, build
from workbench.runtime.memory import Arrays, as_bits, element_name
from workbench.runtime.steps import Steps, calls, names, total_bytes
from workbench.runtime.worker import KernelFault
from workbench.toolchain.activity import note
from workbench.toolchain.host import loaded


class Emulation:
    """The arrays of both runs, part of the way through a module."""

    def __init__(self, module: Module, launcher: Launcher, given: Arrays) -> None:
        self.module = module
        self.launcher = launcher
        self.runs: list[list[Values]] = []
        for order in ORDERS:
            arrays = [order.allocate(array, given.get(position)) for position, array in enumerate(module.arrays)]
            self.runs.append(arrays)
        self.suspect = ""  # the first launch after which the runs differed

    def execute(self, step: Launch | Repeat, blocks: Values | None = None) -> None:
        """Run the thread blocks numbered `blocks`, or all, in both orders."""
        note(f"emulating the launch {names((step,))}")
        for order, arrays in zip(ORDERS, self.runs, strict=True):
            for launch, counters in calls((step,)):
                self.launcher.launch(launch, counters, arrays, order, blocks)
        # Junk in a temporary is no fault until it reaches an output, so for now a difference is only remembered.
        if not self.suspect and self._runs_differ_after(step):
            self.suspect = names((step,))

    def execute_blocks(self, launch: Launch, blocks: Values) -> Arrays:
        """Run only these thread blocks. For each array that the launch writes, a flat mask of what they changed."""
        before = {}
        for position in launch.writes:
            before[position] = [bits.copy() for bits in self._bits(position)]
        self.execute(launch, blocks)
        changed = {}
        for position in launch.writes:
            forward, backward = self._bits(position)
            old_forward, old_backward = before[position]
            changed[position] = (forward != old_forward) | (backward != old_backward)
            self.require_agreement(position, changed[position])
        return changed

    def copies(self, position: int) -> list[Values]:
        """The array in each run, flat."""
        return [arrays[position].reshape(-1) for arrays in self.runs]

    def is_blank(self, position: int, compared: Values) -> bool:
        """Whether nothing has written the array. Two poisons tell that exactly, whichever elements are `compared`."""
        return bool(self.untouched(position).all())

    def result(self, position: int) -> Values:
        """The array, once both runs are known to have written all of it alike."""
        self.require_agreement(position)
        return self.runs[0][position]

    def untouched(self, position: int) -> Values:
        """The elements that hold each run's own poison. No written value does, since the two poisons differ."""
        poisoned = []
        for bits, order in zip(self._bits(position), ORDERS, strict=True):
            pattern = int.from_bytes(bytes([order.poison]) * bits.itemsize)
            poisoned.append(bits == pattern)
        forward, backward = poisoned
        return np.asarray(forward & backward)

    def require_agreement(self, position: int, among: Values | None = None) -> None:
        """Raise if the runs differ in the array: where `among` is true, or anywhere."""
        differs = self._differs(position)
        if among is not None:
            differs &= among
        if not differs.any():
            return
        array = self.module.arrays[position]
        first = int(differs.argmax())
        element = element_name(array.name, array.shape, first)
        if self.untouched(position)[first]:
            writers = tuple(launch for launch in self.module.launches if position in launch.writes)
            raise KernelFault(
                f"The emulator found that the launch {names(writers)} left {element} uninitialised: it was never "
                "written, or was copied from memory that was not ready, for want of a barrier or a wait."
            )
        forward, backward = (values[first] for values in self.copies(position))
        raise KernelFault(
            f"The emulator found that the launch {self.suspect} has a race or reads uninitialised memory: {element} "
            f"is {forward!s} when the threads run in order and {backward!s} in reverse. "
            "A barrier or a wait may be missing."
        )

    def _bits(self, position: int) -> list[Values]:
        return [as_bits(arrays[position]) for arrays in self.runs]

    def _differs(self, position: int) -> Values:
        forward, backward = self._bits(position)
        return np.asarray(forward != backward)

    def _runs_differ_after(self, step: Launch | Repeat) -> bool:
        """Whether they differ in an element that has been written, of an array that `step` writes."""
        written: set[int] = set()
        for launch in launches_in((step,)):
            written.update(launch.writes)
        return any((self._differs(position) & ~self.untouched(position)).any() for position in written)


class EmulatorRunner:
    """Compiles a CUDA or OpenCL module for the host. `run` takes it to the end, and `start` a step at a time."""

    where = "emulator"

    def __init__(self, module: Module) -> None:
        require_memory(3 * total_bytes(module), "Emulating this kernel")
        self.module = module
        self.path = build(module)

    @contextmanager
    def start(self, given: Arrays) -> Iterator[Emulation]:
        with loaded(self.path) as library:
            yield Emulation(self.module, Launcher(self.module, library), given)

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        with self.start(given) as emulation:
            for step in steps:
                emulation.execute(step)
            for position in wanted:
                if self.module.arrays[position].role == "output":
                    emulation.require_agreement(position)
                else:  # a temporary, which only `bind` asks for, may have padding that nothing writes
                    emulation.require_agreement(position, ~emulation.untouched(position))
            return {position: emulation.runs[0][position] for position in wanted}
