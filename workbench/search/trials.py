"""One trial of a tuning run, on the machine that has the device: compile, check, and only then time.

Workers import this module, and with it the whole package. So no module here imports scikit-learn or tqdm at its top.
"""

from __future__ import annotations

import platform
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.lower.host import Lowered
from workbench.report.estimate import Estimate
from workbench.runtime import jobs
from workbench.runtime.backends.gpu import compile_for, why_no_gpu
from workbench.runtime.checking.cases import Case, random_case
from workbench.runtime.executors import device_lock, times_on_host
from workbench.runtime.runners import runner_for, timing_device, why_not_timed
from workbench.runtime.worker import AbandonedError, KernelFault, TimeLimitError, in_builder, in_worker
from workbench.targets import Target, devices
from workbench.toolchain.activity import note

Status = Literal["ok", "wrong", "fault", "timeout", "refused"]

_LONGEST_MESSAGE = 1000
_KEPT_CASES = 2


@dataclass(frozen=True, slots=True)
class Work:
    """A kernel's code, and both its programs in the form `for_evaluating`. `digest` identifies the `reference`.

    Only a search by estimate keeps the `lowered` statements.
    """

    module: Module
    program: Program
    reference: Program
    digest: str
    lowered: Lowered | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a trial found. Only one that is "ok" has a time, or else an estimate."""

    status: Status
    median_us: float | None = None
    spread: float | None = None
    message: str = ""
    estimate: Estimate | None = None


def failure(status: Status, error: Exception) -> Outcome:
    return Outcome(status, message=str(error)[:_LONGEST_MESSAGE])


def estimated_us(estimate: Estimate) -> float:
    """As in a measurement, the setup is the kernel if all the inputs are constant."""
    return estimate.us or estimate.setup_us


def why_untimed(target: Target | str) -> str | None:
    """Why this machine cannot tune for the target, and what to do about it. None if it can."""
    device = Target(target)
    reason = why_not_timed(device)
    if not reason:
        return None
    return (
        f"Cannot tune for '{device}' on this machine: {reason}. An emulator's time says nothing about a device's. "
        "Tune for this processor with target='cpu', or pass executor= to measure on a machine that has the device."
        + _offer_of_estimates(device)
    )


def _offer_of_estimates(target: Target) -> str:
    return ' With by="estimate" and no executor, the search needs no GPU.' if target.kind == "cuda" else ""


def survey(target: Target | str, on_executor: bool = False) -> tuple[Target, str]:
    """The target with this machine's values for the options left out, and the model of the device that times it."""
    device = Target(target)
    reason = why_not_timed(device)
    if reason and on_executor:
        raise WorkbenchError(
            f"Cannot tune for '{device}' on the executor's worker at {platform.node()}: {reason}. "
            "Start its workers where the device is, or tune for their processor with target='cpu'."
            + _offer_of_estimates(device)
        )
    if reason:
        raise WorkbenchError(why_untimed(device))
    return device, str(timing_device(device))


def run_trial(work: Work, model: str, time_limit: float, run_limit: float) -> Outcome:
    """Whatever goes wrong with the kernel is its outcome. Only a device of another `model` is an error.

    Compiling and the reference each have `time_limit` seconds, and checking with timing has `run_limit`.
    """
    target = work.module.target
    here = timing_device(target)
    if here != model:
        raise WorkbenchError(
            f"This run measures on the {model}, and the executor sent a trial to a worker with {here or 'no device'}. "
            "Times from different models are never mixed: pass an executor whose workers are alike. With Dask, start "
            "those with --resources H100=8, and pass client.get_executor(resources={'H100': 1})."
        )
    reason = why_no_gpu(work.module) if target.kind == "cuda" else None
    if reason:
        return Outcome("refused", message=reason)
    try:
        # Compilers may run beside each other, but would disturb a timing on the same processor.
        compiling = device_lock(target, shared=True) if times_on_host(target) else nullcontext()
        with compiling:
            in_builder(_compile, work.module, time_limit=time_limit)
        with device_lock(target):
            # This does nothing unless it is the first trial, or a fault has taken the worker along.
            in_worker(_prepare, work.reference, work.digest, time_limit=time_limit)
            return in_worker(_check_and_time, work, time_limit=run_limit)
    except AbandonedError:
        raise
    except (WorkbenchError, RuntimeError) as error:
        return failure(_status_of(error), error)


def _status_of(error: Exception) -> Status:
    if isinstance(error, TimeLimitError):
        return "timeout"
    return "fault" if isinstance(error, KernelFault | RuntimeError) else "refused"


def _compile(module: Module) -> None:
    """Leaves the code in the cache, ours or the OpenCL driver's, where the worker finds it."""
    gpu = devices.installed_gpu() if module.target.kind == "cuda" else None
    if gpu:
        compile_for(module, gpu.capability)
    else:
        runner_for(module, timed=True)


_cases: dict[str, Case] = {}
"""In the worker: inputs and expected outputs by the reference's digest, which all of a run's trials share."""


def _prepare(reference: Program, digest: str) -> None:
    if digest not in _cases:
        note("evaluating the reference")
        while len(_cases) >= _KEPT_CASES:
            oldest = next(iter(_cases))
            del _cases[oldest]
        _cases[digest] = random_case(reference, {}, np.random.default_rng(0))
        for expected in _cases[digest]:
            expected.prepare()


def _check_and_time(work: Work) -> Outcome:
    _prepare(work.reference, work.digest)
    check = jobs.check(work.module, work.program, work.reference, {}, 0, _cases[work.digest])
    if not check.ok:
        return Outcome("wrong", message=repr(check))
    timing = jobs.measure(work.module, work.reference, {})
    message = "" if check.accurate else repr(check)
    return Outcome("ok", timing.median_us, timing.spread, message)
