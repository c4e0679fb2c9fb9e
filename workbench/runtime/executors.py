"""Handing a job to another machine, and taking turns on a device that several processes share."""

from __future__ import annotations

import os
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from workbench.errors import WorkbenchError
from workbench.runtime.dask_cluster import Census, task_cancellation
from workbench.runtime.turns import Holders, Outside, Ticket, Wait, own_ticket, ticket
from workbench.runtime.worker import POLL_SECONDS, abandoned, require_wanted
from workbench.targets import Target
from workbench.toolchain.cache import writable_root

T = TypeVar("T")

_LOCK_POLL_SECONDS = 0.02  # a batch of trials waits here, and should not disturb the one that is being timed

# Each job is named by a path. A file appears there if the job is withdrawn once it has begun.
_stop_files: WeakKeyDictionary[Future[Any], str] = WeakKeyDictionary()
_senders: dict[str, Ticket] = {}  # by job, for one that turns out to run in this process
_device_holders: defaultdict[Path, Holders] = defaultdict(Holders)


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
    stop_file = os.path.join(tempfile.gettempdir(), f"workbench-stop-{uuid.uuid4().hex}")
    _senders[stop_file] = own_ticket()
    try:
        # A Dask client's own futures are not the standard ones.
        standard = executor.get_executor() if hasattr(executor, "get_executor") else executor
        job = partial(function, *arguments)
        future: Future[T] = standard.submit(_call, job, stop_file)
    except Exception as error:
        del _senders[stop_file]
        raise ExecutorError(f"The executor takes no work: {type(error).__name__}: {error}") from error
    _stop_files[future] = stop_file
    future.add_done_callback(lambda _: _senders.pop(stop_file, None))
    return future


def _call(job: Callable[[], T], stop_file: str) -> T:
    """Runs on the executor. `stop_file` differs each time, or Dask would answer a repeated measurement from memory."""
    signs = [partial(os.path.exists, stop_file), task_cancellation(), abandoned.get()]
    abandoned_before = abandoned.set(lambda: any(sign() for sign in signs if sign))
    ticket_before = ticket.set(_senders.get(stop_file))
    try:
        return job()
    finally:
        ticket.reset(ticket_before)
        abandoned.reset(abandoned_before)


def withdraw(future: Future[Any]) -> None:
    """Cancel a job from `submit`. One that has begun is ended too, if it is Dask's or runs on this machine."""
    if future.cancel() or future.done():
        return
    stop_file = Path(_stop_files[future])
    with suppress(OSError):  # the job then runs to its end
        stop_file.touch()
        future.add_done_callback(lambda _: stop_file.unlink(missing_ok=True))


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
    census = Census(executor)
    is_pool = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)  # others may never say `running`
    try:
        with closing(Wait()) as waiting:
            while not future.done():
                require_wanted()
                waiting.behind(Outside.QUEUE if is_pool and not future.running() else census.obstacle())
                wait([future], POLL_SECONDS)
    finally:
        withdraw(future)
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
    path = _lock_file(target)
    holders = _device_holders[path]
    with path.open("a+") as file:
        with closing(Wait()) as waiting:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, mode | fcntl.LOCK_NB)
                    break
                require_wanted()
                waiting.behind(holders.in_the_way(otherwise=Outside.PROCESS))
                time.sleep(_LOCK_POLL_SECONDS)
        try:
            with holders.holding():
                yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _lock_file(target: Target) -> Path:
    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    device = "host" if times_on_host(target) else visible_gpus[0]
    machine = os.uname().nodename  # machines may share a home folder
    name = sha256(f"{machine} {device}".encode()).hexdigest()[:16]
    return writable_root() / f"{name}.lock"


def _disown() -> None:
    """A forked child, such as a process pool's, must not call its parent's tickets."""
    _senders.clear()
    _device_holders.clear()


if os.name == "posix":
    os.register_at_fork(after_in_child=_disown)
