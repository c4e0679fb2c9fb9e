"""The trials of a search by estimate. Each kernel is compiled to read its machine code, and none is run."""

from __future__ import annotations

from concurrent.futures import Future
from itertools import takewhile

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.lower.host import Lowered
from workbench.report.estimate import Estimate, estimate
from workbench.runtime.executors import submit
from workbench.runtime.worker import AbandonedError, TimeLimitError, in_builder
from workbench.search.dispatch import Dispatch
from workbench.search.trials import Outcome, Work, failure
from workbench.toolchain.nvrtc import compile_cuda
from workbench.toolchain.nvrtc_library import NoCompilerError


class EstimatingDispatch(Dispatch):
    """Trials compile side by side, and are taken in as they were started, so that a seed fixes the whole search."""

    _TO_ESTIMATE = True

    def _submit(self, work: Work) -> Future[Outcome]:
        return submit(self._makers, estimate_trial, work, self._time_limit)

    def _finished(self) -> list[Future[Outcome]]:
        return list(takewhile(Future.done, self._running))


def estimate_trial(work: Work, time_limit: float) -> Outcome:
    """A kernel that fails to compile gets no estimate: its quick one could beat those that show their spills."""
    try:
        found = in_builder(_estimate, work.module, work.lowered, time_limit=time_limit)
    except AbandonedError:
        raise
    except (WorkbenchError, RuntimeError) as error:
        return failure("timeout" if isinstance(error, TimeLimitError) else "refused", error)
    return Outcome("ok", estimate=found)


def _estimate(module: Module, lowered: Lowered) -> Estimate:
    try:
        cubin = compile_cuda(module)
    except NoCompilerError as error:
        return estimate(module, lowered, None, str(error).rstrip("."))
    return estimate(module, lowered, cubin)
