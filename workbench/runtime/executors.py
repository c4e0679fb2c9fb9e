"""Handing a job to another machine, and taking turns on a device that several processes share."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol, TypeVar

from workbench.errors import WorkbenchError
from workbench.runtime.worker import POLL_SECONDS, require_wanted
from workbench.targets import Target
from workbench.toolchain.cache import writable_root

T = TypeVar("T")

_LOCK_POLL_SECONDS = 0.02  # a batch of trials waits here, and should not disturb the one that is being timed


class Executor(Protocol):
    """A Dask client, or any `concurrent.futures` executor."""

    @property
    def submit(self) -> Callable[..., Any]: ...


class ExecutorError(WorkbenchError):
    """The executor lost a job. Kernels run in a process of their own, so it is no kernel's fault."""


def submit(executor: Executor, function: Callable[..., T], *arguments: object) -> Future[T]:
    """Start `function(*arguments)` on the executor."""
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise WorkbenchError(f"An executor is a Dask client or a concurrent.futures executor, not {executor!r:.80}.")
    try:
        # A Dask client's own futures are not the standard ones.
        standard = executor.get_executor() if hasattr(executor, "get_executor") else executor
        job = partial(function, *arguments)
        future: Future[T] = standard.submit(_call, job, uuid.uuid4().hex)
    except Exception as error:
        raise ExecutorError(f"The executor takes no work: {type(error).__name__}: {error}") from error
    return future


def _call(job: Callable[[], T], _: str) -> T:
    """The second argument differs each time, or Dask would answer a repeated measurement from memory."""
    return job()


def result_of(future: Future[T]) -> T:
    """The job's result. Its own errors pass through, and any other becomes an `ExecutorError`."""
    try:
        return future.result()
    except WorkbenchError:
        raise
    except Exception as error:
        raise ExecutorError(f"The executor lost a job: {type(error).__name__}: {error}") from error


def on_executor(executor: Executor | None, function: Callable[..., T], *arguments: object) -> T:
    """`function(*arguments)` on the executor, or with none, here."""
    if executor is None:
        return function(*arguments)
    future = submit(executor, function, *arguments)
    try:
        while not future.done():
            require_wanted()
            wait([future], POLL_SECONDS)
    finally:
        future.cancel()
    return result_of(future)


def times_on_host(target: Target) -> bool:
    """Whether other work on this machine's cores may disturb a timing. An OpenCL device can be the processor."""
    return target.kind != "cuda"


@contextmanager
def device_lock(target: Target, shared: bool = False) -> Iterator[None]:
    """Hold the target's device: alone for a timing, or `shared` with others for a check.

    The lock binds all processes that have one cache folder, and ends with its holder.
    """
    if os.name != "posix":  # nothing runs there, as the worker will say
        yield
        return
    import fcntl

    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with _lock_file(target).open("a+") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                break
            require_wanted()
            time.sleep(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _lock_file(target: Target) -> Path:
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    device = "host" if times_on_host(target) else visible_gpus[0]
    machine = os.uname().nodename  # machines may share a home folder
    name = sha256(f"{machine} {device}".encode()).hexdigest()[:16]
    return writable_root() / f"{name}.lock"
