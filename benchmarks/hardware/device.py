"""What the stages run on: a real device, or in a rehearsal the PTX interpreter."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, TypeVar

import workbench as wb
from benchmarks.common import Array
from workbench.runtime import compile_cuda
from workbench.runtime.backends.gpu import why_no_gpu
from workbench.runtime.ptx import PtxRunner
from workbench.runtime.worker import TimeLimitError, in_worker

T = TypeVar("T")
ROOT = Path(__file__).parents[2]
_COMPILE_SECONDS = 10

Row = dict[str, Any]
"""One result. It has a "name", and "ok": true, false, or null for what could not be tried, with a "note" of why."""


@dataclass(frozen=True)
class Device:
    """A `rehearsal` has tiny sizes and takes no time down. `jobs` processes schedule, compile and check at once.

    The stage is stopped at `deadline`, by `time.monotonic`.
    """

    target: wb.Target
    rehearsal: bool
    jobs: int = 1
    deadline: float = inf

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def compiles_soon(self, kernel: wb.Kernel) -> bool:
        """A random draw that is unrolled far can take NVRTC a minute. A tuner would drop it too."""
        try:
            in_worker(compile_cuda, kernel.module, time_limit=_COMPILE_SECONDS)
        except TimeLimitError:
            return False
        return True

    def outputs(self, kernel: wb.Kernel, arrays: Sequence[Array]) -> list[Array]:
        module = kernel.module
        if self.rehearsal:
            return list(PtxRunner(module).outputs(arrays))
        if self.target.is_gpu and (reason := why_no_gpu(module)):  # the emulator must not stand in unseen
            raise wb.WorkbenchError(f"The kernel cannot run on the GPU: {reason}.")
        results = kernel(*arrays)
        return list(results) if isinstance(results, tuple) else [results]

    def times(self, kernel: wb.Kernel) -> Row:
        if self.rehearsal:
            return {}
        timing = kernel.measure()
        launches = {launch.name: round(launch.median_us, 3) for launch in timing.launches}
        times = {"us": timing.median_us, "spread_us": timing.spread, "setup_us": timing.setup_us}
        return {name: round(value, 3) for name, value in times.items()} | {"launches_us": launches}

    def in_parallel(self, job: Callable[["Device", Any], T], items: Iterable[object]) -> Iterator[T]:
        """`job(self, item)` for each item, as they end."""
        if self.jobs == 1:
            yield from (job(self, item) for item in items)
            return
        with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
            for future in as_completed([pool.submit(job, self, item) for item in items]):
                yield future.result()


def attempted(row: Row, work: Callable[..., Row], *arguments: object) -> Row:
    """`row` with what `work` found, or with why it failed. One failure must not cost the rest of a stage."""
    try:
        return row | {"ok": True} | work(*arguments)
    except ModuleNotFoundError as missing:
        return row | {"ok": None, "note": f"needs the package {missing.name}"}
    except wb.WorkbenchError as error:
        return row | {"ok": False, "note": str(error)}
    except Exception:
        return row | {"ok": False, "note": traceback.format_exc()}
