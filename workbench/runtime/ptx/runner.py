"""Runs a module's launches from its PTX."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np

from workbench.arrays import require_memory
from workbench.codegen.module import Launch, Module, Repeat
from workbench.integers import ceil_div
from workbench.runtime.memory import as_bits, typed
from workbench.runtime.ptx.control import Code
from workbench.runtime.ptx.errors import ThreadFault
from workbench.runtime.ptx.memory import POISON, Layout, Memory, padded
from workbench.runtime.ptx.parser import Variable, parse
from workbench.runtime.ptx.threads import Threads, whole_warps
from workbench.runtime.ptx.types import Values
from workbench.runtime.steps import Steps, calls, nbytes, positions, total_bytes, with_copies
from workbench.runtime.worker import KernelFault
from workbench.toolchain.activity import note
from workbench.toolchain.nvrtc import compile_cuda

_BATCH_THREADS = 8192  # enough to hide the cost of a NumPy call, and few enough for a register to stay in cache
_STATEMENT_SECONDS = 5e-5  # for a statement's NumPy calls
_THREAD_SECONDS = 4e-9  # for each thread's share of them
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
        batches = ceil_div(blocks, _blocks_per_batch(launch))
        seconds += per_thread * (batches * _STATEMENT_SECONDS + blocks * prod(launch.block) * _THREAD_SECONDS)
    return seconds


class PtxRunner:
    """Compiles the module with NVRTC and decodes it, or raises `UnsupportedPtxError`."""

    where = "PTX interpreter"

    def __init__(self, module: Module) -> None:
        require_memory(2 * total_bytes(module), "Interpreting this kernel")
        self.module = module
        functions = parse(compile_cuda(module).ptx)
        self.kernels = {launch.name: Code(functions[launch.name], Layout()) for launch in module.launches}
        self.arrays = [Variable(array.name, "global", nbytes(array)) for array in module.arrays]

    @contextmanager
    def start(self, given: Mapping[int, Values]) -> Iterator[Interpretation]:
        yield Interpretation(self, given)

    def run(self, steps: Steps, given: Mapping[int, Values], wanted: Iterable[int]) -> dict[int, Values]:
        interpretation = Interpretation(self, given)
        for step in steps:
            interpretation.execute(step)
        return {position: interpretation.result(position) for position in wanted}

    def outputs(self, inputs: Sequence[Values]) -> tuple[Values, ...]:
        """What a call of the whole module returns."""
        given = with_copies(self.module, dict(enumerate(inputs)))
        results = self.run(self.module.steps, given, positions(self.module, "output"))
        return tuple(results.values())

    def launch(
        self, launch: Launch, counters: Sequence[int], lasting: dict[Variable, Values], blocks: Values | None = None
    ) -> None:
        """Run the thread blocks numbered `blocks`, or all, on the global memory `lasting`."""
        note(f"interpreting the PTX of the launch {launch.name}")
        code = self.kernels[launch.name]
        addresses = [code.layout.address(self.arrays[position]) for position in launch.arrays]
        for parameter, value in zip(code.function.parameters, [*addresses, *counters], strict=True):
            lasting[parameter] = np.frombuffer(value.to_bytes(padded(8), "little"), np.uint8)
        sources = {symbol.name: self.arrays[symbol.array] for symbol in launch.symbols}
        for variable in code.layout.slots["const"]:
            if variable.name in sources:
                lasting[variable] = lasting[sources[variable.name]].copy()
        inputs = [self.arrays[position] for position in positions(self.module, "input")]

        numbers = np.arange(prod(launch.grid)) if blocks is None else blocks
        size = _blocks_per_batch(launch)
        per_block = whole_warps(launch.block)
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


class Interpretation:
    """Global memory, part of the way through a module. What was not `given` starts as junk."""

    def __init__(self, runner: PtxRunner, given: Mapping[int, Values]) -> None:
        self._runner = runner
        self._memory: dict[Variable, Values] = {}
        self._arrays: list[Values] = []  # a view of each of the module's arrays in that memory
        for position, array in enumerate(runner.module.arrays):
            raw = np.full(padded(nbytes(array)), POISON, np.uint8)
            view = typed(raw[: nbytes(array)], array)
            if position in given:
                view[...] = given[position]
            self._memory[runner.arrays[position]] = raw
            self._arrays.append(view)

    def execute(self, step: Launch | Repeat) -> None:
        for launch, counters in calls((step,)):
            self._runner.launch(launch, counters, self._memory)

    def execute_blocks(self, launch: Launch, blocks: Values) -> dict[int, Values]:
        """Run only these thread blocks. For each array that the launch writes, a flat mask of what they changed."""
        before = {position: as_bits(self._arrays[position]).copy() for position in launch.writes}
        self._runner.launch(launch, (), self._memory, blocks)
        return {position: as_bits(self._arrays[position]) != old for position, old in before.items()}

    def copies(self, position: int) -> list[Values]:
        return [self._arrays[position].reshape(-1)]

    def is_blank(self, position: int, compared: Values) -> bool:
        """The junk here is also the integer -1, so an array counts as blank only if none of it will be `compared`."""
        return not compared.any()

    def result(self, position: int) -> Values:
        return self._arrays[position]
