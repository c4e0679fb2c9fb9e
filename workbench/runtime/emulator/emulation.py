"""Runs a module twice, on separate memory and in opposite orders, and insists on one answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from workbench.codegen.module import Launch, Module, Repeat, launches_in
from workbench.reference.evaluate import Values, require_memory
from workbench.runtime.emulator.launcher import ORDERS, Launcher, build
from workbench.runtime.memory import Arrays, element_name
from workbench.runtime.steps import Steps, calls, names, nbytes
from workbench.runtime.worker import KernelFault, note
from workbench.toolchain.host import loaded


class Emulation:
    """The state of both runs."""

    def __init__(self, module: Module, launcher: Launcher, given: Arrays) -> None:
        self.module, self.launcher = module, launcher
        self.runs = [
            [order.allocate(array, given.get(at)) for at, array in enumerate(module.arrays)] for order in ORDERS
        ]
        self.suspect = ""  # the first launch after which the runs differed

    def execute(self, step: Launch | Repeat, blocks: Values | None = None) -> None:
        note(f"emulating the launch {names((step,))}")
        for order, arrays in zip(ORDERS, self.runs, strict=True):
            for launch, counters in calls((step,)):
                self.launcher.launch(launch, counters, arrays, order, blocks)
        # Junk in a temporary is no fault until it reaches an output, so for now a difference is only remembered.
        written = {position for launch in launches_in((step,)) for position in launch.writes}
        if not self.suspect and any((self.differs(at) & ~self.untouched(at)).any() for at in written):
            self.suspect = names((step,))

    def bits(self, position: int) -> list[Values]:
        """The array in each run, flat, as integers: NaNs compare like any other value."""
        return [arrays[position].reshape(-1).view(f"u{arrays[position].itemsize}") for arrays in self.runs]

    def differs(self, position: int) -> Values:
        forward, backward = self.bits(position)
        return np.asarray(forward != backward)

    def untouched(self, position: int) -> Values:
        """The elements that hold each run's own poison."""
        forward, backward = (
            bits == int.from_bytes(bytes([order.poison]) * bits.itemsize)
            for bits, order in zip(self.bits(position), ORDERS, strict=True)
        )
        return np.asarray(forward & backward)

    def require_agreement(self, position: int, among: Values | None = None) -> None:
        differs = self.differs(position) if among is None else self.differs(position) & among
        if not differs.any():
            return
        array, first = self.module.arrays[position], int(differs.argmax())
        element = element_name(array.name, array.shape, first)
        if self.untouched(position)[first]:
            writers = names(tuple(launch for launch in self.module.launches if position in launch.writes))
            raise KernelFault(
                f"The emulator found that the launch {writers} left {element} uninitialised: it was never written, "
                "or was copied from memory that was not ready, for want of a barrier or a wait."
            )
        forward, backward = (arrays[position].reshape(-1)[first] for arrays in self.runs)
        raise KernelFault(
            f"The emulator found that the launch {self.suspect} has a race or reads uninitialised memory: {element} "
            f"is {forward!s} when the threads run in order and {backward!s} in reverse. "
            "A barrier or a wait may be missing."
        )


class EmulatorRunner:
    where = "emulator"

    def __init__(self, module: Module) -> None:
        require_memory(3 * sum(map(nbytes, module.arrays)), "Emulating this kernel")
        self.module, self.path = module, build(module)

    @contextmanager
    def start(self, given: Arrays) -> Iterator[Emulation]:
        with loaded(self.path) as library:
            yield Emulation(self.module, Launcher(self.module, library), given)

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        with self.start(given) as emulation:
            for step in steps:
                emulation.execute(step)
            for position in wanted:
                # A temporary, which only `bind` asks for, may have padding that nothing writes.
                whole = self.module.arrays[position].role == "output"
                emulation.require_agreement(position, None if whole else ~emulation.untouched(position))
            return {position: emulation.runs[0][position] for position in wanted}
