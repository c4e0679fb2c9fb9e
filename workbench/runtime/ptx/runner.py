"""Runs a module's launches from its PTX."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import ceil, prod

import numpy as np

from workbench.codegen.module import Launch, Module
from workbench.ir.dtypes import numpy_dtype
from workbench.reference.evaluate import require_memory
from workbench.runtime.ptx.control import Code
from workbench.runtime.ptx.errors import ThreadFault
from workbench.runtime.ptx.memory import POISON, Layout, Memory, padded
from workbench.runtime.ptx.parser import Variable, parse
from workbench.runtime.ptx.threads import Threads, whole_warps
from workbench.runtime.ptx.types import Values
from workbench.runtime.steps import Steps, calls, nbytes, positions, with_copies
from workbench.runtime.worker import KernelFault, note
from workbench.toolchain.nvrtc import compile_cuda

_BATCH_THREADS = 8192  # enough to hide the cost of a NumPy call, and few enough for a register to stay in cache
_STATEMENT_SECONDS, _THREAD_SECONDS = 5e-5, 4e-9  # a statement's NumPy calls, and each thread's share of them
_BATCH_BYTES = 2**28  # of local memory


def _blocks_per_batch(launch: Launch) -> int:
    threads = min(_BATCH_THREADS, _BATCH_BYTES // max(launch.local_bytes, 1))
    return max(threads // whole_warps(launch.block), 1)


def rough_seconds(module: Module, sampled: Mapping[Launch, Values]) -> float:
    """How long interpreting takes, to within a few times, if only the `sampled` blocks of some launches run."""
    seconds = 0.0
    for launch, _ in calls(module.steps):
        blocks = len(sampled[launch]) if launch in sampled else prod(launch.grid)
        per_thread = launch.work / (prod(launch.grid) * prod(launch.block))
        batches = ceil(blocks / _blocks_per_batch(launch))
        seconds += per_thread * (batches * _STATEMENT_SECONDS + blocks * prod(launch.block) * _THREAD_SECONDS)
    return seconds


class PtxRunner:
    """Compiles the module with NVRTC and decodes it, or raises `UnsupportedPtxError`."""

    where = "PTX interpreter"

    def __init__(self, module: Module) -> None:
        require_memory(2 * sum(map(nbytes, module.arrays)), "Interpreting this kernel")
        self.module = module
        functions = parse(compile_cuda(module).ptx)
        self.kernels = {launch.name: Code(functions[launch.name], Layout()) for launch in module.launches}
        self.arrays = [Variable(array.name, "global", nbytes(array)) for array in module.arrays]

    def run(self, steps: Steps, given: Mapping[int, Values], wanted: Iterable[int]) -> dict[int, Values]:
        memory, arrays = self.allocate(given)
        for launch, counters in calls(steps):
            self.launch(launch, counters, memory)
        return {position: arrays[position] for position in wanted}

    def outputs(self, inputs: Sequence[Values]) -> tuple[Values, ...]:
        """What a call of the whole module returns."""
        given = with_copies(self.module, dict(enumerate(inputs)))
        return tuple(self.run(self.module.steps, given, positions(self.module, "output")).values())

    def allocate(self, given: Mapping[int, Values]) -> tuple[dict[Variable, Values], list[Values]]:
        """Global memory, and a view of each of the module's arrays in it. What is not `given` holds junk."""
        memory, views = {}, []
        for position, (array, variable) in enumerate(zip(self.module.arrays, self.arrays, strict=True)):
            memory[variable] = np.full(padded(nbytes(array)), POISON, np.uint8)
            views.append(memory[variable][: nbytes(array)].view(numpy_dtype(array.dtype)).reshape(array.shape))
            if position in given:
                views[-1][...] = given[position]
        return memory, views

    def launch(
        self, launch: Launch, counters: Sequence[int], lasting: dict[Variable, Values], blocks: Values | None = None
    ) -> None:
        """Run the thread blocks numbered `blocks`, or all."""
        note(f"interpreting the PTX of the launch {launch.name}")
        code = self.kernels[launch.name]
        arguments = [*(code.layout.address(self.arrays[position]) for position in launch.arrays), *counters]
        for parameter, value in zip(code.function.parameters, arguments, strict=True):
            lasting[parameter] = np.frombuffer(value.to_bytes(padded(8), "little"), np.uint8)
        inputs = [own for own, array in zip(self.arrays, self.module.arrays, strict=True) if array.role == "input"]

        numbers = np.arange(prod(launch.grid)) if blocks is None else blocks
        size, per_block = _blocks_per_batch(launch), whole_warps(launch.block)
        for first in range(0, len(numbers), size):
            batch = numbers[first : first + size]
            each_thread = np.arange(len(batch) * per_block)
            owners = {"shared": each_thread // per_block, "local": each_thread, "param": each_thread}
            memory = Memory(code.layout, lasting, inputs, owners, launch.dynamic_shared_bytes)
            threads = Threads(launch.grid, launch.block, batch, memory)
            try:
                with np.errstate(all="ignore"):
                    code.run(threads)
            except ThreadFault as fault:
                raise KernelFault(
                    f"The PTX interpreter stopped the launch {launch.name} in {threads.place(fault.thread)}: "
                    f"{fault.cause}.\n  {fault.instruction}"
                ) from None
