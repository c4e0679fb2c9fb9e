"""Generated source, and all that a runtime must know to run it. Plain data, so that it can go to a worker."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from operator import mul
from typing import Literal

from workbench.ir.dtypes import itemsize
from workbench.ir.index import Index, Var
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class Array:
    """Memory that the runtime provides, contiguous and aligned to 256 bytes.

    `name` is the user's. A "temporary" carries a buffer of the scheduled program from one launch to the next: it is
    flat, and holds that buffer's element `axes` at `offset`. A "scratch" array has no such simple meaning. An
    array that is updated in place is both an input and an output: launches use the output, which starts as a copy of
    the input at the position `copy_of`. A launch sets its "alarm", which starts as 0, if an index from data is out of
    range.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Literal["input", "output", "temporary", "scratch", "alarm"]
    constant: bool = False
    axes: tuple[Var, ...] = ()
    offset: Index | None = None
    copy_of: int | None = None

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * itemsize(self.dtype)


@dataclass(frozen=True, slots=True)
class Symbol:
    """The `__constant__` array `name` of CUDA source. The runtime fills it from the array at the position `array`."""

    name: str
    array: int


@dataclass(frozen=True, slots=True)
class Launch:
    """One call of the function `name`: a CUDA kernel, or on a CPU a plain C function.

    Its arguments are a pointer to each of `arrays` (positions in `Module.arrays`), then the counter of each
    enclosing `Repeat`, outermost first, as a `long long`. It writes only the arrays at `writes`. A `setup` launch
    depends on constant inputs alone. `work` counts the statements that the whole launch executes. It also reads
    `symbols`, which must be up to date when it starts. The host skips it unless each of `margins`, a constant and then
    a coefficient for each counter, comes to at least 0.
    """

    name: str
    arrays: tuple[int, ...]
    writes: tuple[int, ...]
    grid: tuple[int, int, int] = (1, 1, 1)
    block: tuple[int, int, int] = (1, 1, 1)
    static_shared_bytes: int = 0
    dynamic_shared_bytes: int = 0
    local_bytes: int = 0
    work: int = 0
    setup: bool = False
    symbols: tuple[Symbol, ...] = ()
    margins: tuple[tuple[int, ...], ...] = ()

    def runs_at(self, counters: tuple[int, ...]) -> bool:
        """Whether the host makes the call in that iteration of its loops."""
        return all(sum(map(mul, margin, (1, *counters))) >= 0 for margin in self.margins)


@dataclass(frozen=True, slots=True)
class Repeat:
    """A serial loop on the host."""

    extent: int
    body: tuple[Launch | Repeat, ...]


@dataclass(frozen=True, slots=True)
class Module:
    """A kernel's source, its arrays and its launches.

    `arrays` holds the program's inputs, then its outputs, then the rest.

    `origins` has an entry for each line of `source`: the names of the loops that the line is inside or opens, and
    of the block that it computes, if any. The first `helper_lines` lines come before any launch's function.
    """

    target: Target
    source: str
    arrays: tuple[Array, ...]
    steps: tuple[Launch | Repeat, ...]
    origins: tuple[Origin, ...] = ()
    helper_lines: int = 0

    @property
    def launches(self) -> list[Launch]:
        """Every launch, in order. One inside a host loop is listed once."""
        return list(launches_in(self.steps))

    @property
    def symbols(self) -> list[Symbol]:
        """Those that any launch reads."""
        return list(dict.fromkeys(symbol for launch in self.launches for symbol in launch.symbols))


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a line of source came from: the names of its loops, outermost first, and of its block."""

    loops: tuple[str, ...] = ()
    block: str | None = None


def launches_in(steps: tuple[Launch | Repeat, ...]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from launches_in(step.body)
        else:
            yield step
