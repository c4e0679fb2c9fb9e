"""The processes in which native code runs, so that a fault or a hang does not take the caller along.

One worker runs the kernels of the whole process, a job at a time. Builders, one for each core, only schedule and
compile. None holds anything that cannot be loaded again, so each can be killed and replaced at any moment.
"""

from __future__ import annotations

import atexit
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from workbench.errors import WorkbenchError
from workbench.runtime.spinning import Spinner
from workbench.runtime.turns import Holders, Wait
from workbench.targets.cpus import host_cores
from workbench.targets.devices import DEVICE_SETTINGS
from workbench.toolchain.activity import keep_notes_in, last_note, note
from workbench.toolchain.cache import cache_dir

T = TypeVar("T")
Job = tuple[Callable[..., Any], tuple[Any, ...]]
Reply = tuple[Any, Exception | None]  # a job's result, or the error that it raised

DEFAULT_TIME_LIMIT = 120.0
STACK_BYTES = 256 * 2**20  # CPU kernels keep their local arrays on the stack
_LOG_TAIL_BYTES = 1000
POLL_SECONDS = 0.1
_MOST_BUILDERS = 32
_SETTINGS = ("CC", "PATH", *DEVICE_SETTINGS, "OCL_ICD_VENDORS", "WORKBENCH_OPENCL_DEVICE")
_BOOT = "import sys; sys.path[:] = sys.argv[6:]; from workbench.runtime.worker import serve; serve(*sys.argv[1:6])"
_FIRST_PROCESS = os.getpid()
_files: socket.socket | None = None  # in a worker, where open files arrive

# Cancellation: a thread that may lose interest in its job sets a function that says when it has, and the job then ends
# in an AbandonedError. It belongs to the thread, as Ctrl-C does to the main one. The waits that it ends (for a worker,
# a device's lock or an executor) lie under public calls such as `kernel.check()`, and it changes no result of theirs.
abandoned: ContextVar[Callable[[], bool] | None] = ContextVar("abandoned", default=None)


class KernelFault(WorkbenchError):
    """Native code crashed, ran out of time, or broke a rule that the emulator enforces.

    The message names the launch where it is known. The caller's process is unharmed, and the next call works.
    """


class TimeLimitError(KernelFault):
    """A job was stopped at its time limit."""


class AbandonedError(KernelFault):
    """The thread that asked for a job no longer wants it."""


class GpuFault(KernelFault):
    """CUDA or OpenCL reported an error, after which its context may refuse all work."""


def require_wanted() -> None:
    """Raise if this thread has abandoned its job. Whatever waits calls this now and then."""
    is_abandoned = abandoned.get()
    if is_abandoned and is_abandoned():
        raise AbandonedError("The job was abandoned.")


def seconds_allowed(*choices: float | None) -> float:
    """The first time limit that is given, or else the environment's, or else the default."""
    limit: float | str | None
    for limit in choices:
        if limit is not None:
            break
    else:
        limit = os.environ.get("WORKBENCH_TIME_LIMIT") or DEFAULT_TIME_LIMIT
    try:
        if float(limit) > 0:
            return float(limit)
    except (TypeError, ValueError):
        pass
    raise WorkbenchError(f"A time limit is a positive number of seconds, not {limit!r}.")


def cause_of_exit(status: int) -> str:
    """A process's return code in words."""
    if status >= 0:
        return f"exit status {status}"
    return signal.strsignal(-status) or f"signal {-status}"


class Worker:
    """One child process, with the pipes that carry its jobs and replies, and the files that it prints and notes to.

    `residents` is for the caller's records of what this process keeps loaded, which then go when it does.
    """

    def __init__(self) -> None:
        self.settings = _settings()
        self.residents: dict[Any, Any] = {}
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.notes = tempfile.TemporaryFile()  # noqa: SIM115
        job_reader, job_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        self.jobs = os.fdopen(job_writer, "wb")
        self.replies = os.fdopen(reply_reader, "rb")
        self._files, file_reader = socket.socketpair()
        self._reply = Spinner(reply_reader)
        shared = (job_reader, reply_writer, self.notes.fileno(), file_reader.fileno())
        arguments = [str(argument) for argument in (*shared, os.getpid(), *sys.path)]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=shared,
                env={**os.environ, "WORKBENCH_CACHE_DIR": str(cache_dir())},
                start_new_session=True,  # Ctrl-C goes to the caller alone, and one signal stops the compilers too
            )
        finally:
            os.close(job_reader)
            os.close(reply_writer)
            file_reader.close()

    def ask(self, job: Job | bytes, time_limit: float, since: float | None = None, spin: bool = False) -> Reply:
        """Run a job, which may be pickled already. Its time counts from `since`, or else from when it is sent.

        `spin` is for a job that may be short, and leaves this process a core.
        """
        try:
            if isinstance(job, bytes):
                self.jobs.write(job)
            else:
                pickle.dump(job, self.jobs, protocol=5)
            self.jobs.flush()
            if not (spin and self._reply.spin()):
                self._wait_for_reply(time_limit, since or time.monotonic())
            reply: Reply = pickle.load(self.replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise KernelFault(self._crash_report()) from None
        return reply

    def send_file(self, descriptor: int) -> None:
        """Pass an open file to the next job, which must take it with `received_file`."""
        with suppress(BrokenPipeError):  # asking will say why
            socket.send_fds(self._files, [b"."], [descriptor])

    def _wait_for_reply(self, time_limit: float, since: float) -> None:
        deadline = since + time_limit
        while not self._reply.wait(min(deadline - time.monotonic(), POLL_SECONDS)):
            require_wanted()
            if time.monotonic() >= deadline:
                raise TimeLimitError(
                    f"Stopped at the time limit of {time_limit:g} s, while {self._activity()}. "
                    "If it is only slow, pass a larger time_limit or try smaller tensors."
                )

    def can_serve(self, resident: object) -> bool:
        """Whether it is alive, and started as a new one would be. What is `resident` no longer depends on that."""
        return self.process.poll() is None and (resident in self.residents or self.settings == _settings())

    def stop(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for file in (self.jobs, self.replies, self.log, self.notes, self._files):
            with suppress(OSError):
                file.close()

    def _activity(self) -> str:
        return last_note(self.notes.fileno()) or "starting"

    def _crash_report(self) -> str:
        status = self.process.wait()
        cause = cause_of_exit(status)
        if status == -signal.SIGKILL:
            cause += ", most likely for want of memory"
        log = self.log.fileno()
        start = max(0, os.fstat(log).st_size - _LOG_TAIL_BYTES)
        output = os.pread(log, _LOG_TAIL_BYTES, start).decode(errors="replace")
        return f"The worker process crashed ({cause}) while {self._activity()}.\n{output}".strip()


class _Pool:
    """Up to `size` workers, each started when it is first needed. Jobs wait for a free one."""

    def __init__(self, size: int) -> None:
        # Builders are reused last in, first out, so that few start. One worker needs no order, and a faster queue.
        self._free: queue.SimpleQueue[Worker | None] | queue.LifoQueue[Worker | None]
        self._free = queue.SimpleQueue() if size == 1 else queue.LifoQueue()
        for _ in range(size):
            self._free.put(None)
        self._holders = Holders()

    def run(self, function: Callable[..., T], arguments: tuple[object, ...], time_limit: float) -> T:
        return cast(T, self.lend(lambda worker: worker.ask((function, arguments), time_limit)))

    def lend(self, use: Callable[[Worker], Reply], resident: object = None) -> Any:
        if os.name != "posix":
            raise WorkbenchError("Running kernels needs Linux or macOS. On Windows, use WSL.")
        worker = self._take()
        reusable = False
        try:
            if worker and not worker.can_serve(resident):
                worker.stop()
                worker = None
            worker = worker or Worker()
            with self._holders.holding():
                result, error = use(worker)
            reusable = not isinstance(error, GpuFault)
        finally:  # after a KeyboardInterrupt too: the job must not go on, nor its reply answer the next one
            try:
                if worker and not reusable:
                    worker.stop()
            finally:
                self._free.put(worker if reusable else None)
        if error:
            raise error
        return result

    def _take(self) -> Worker | None:
        """Wait for a free place in the pool. It holds None if its worker has yet to be started."""
        require_wanted()
        try:
            return self._free.get_nowait()
        except queue.Empty:
            pass
        with closing(Wait()) as wait:
            while True:
                require_wanted()
                with suppress(queue.Empty):
                    return self._free.get(timeout=POLL_SECONDS)
                wait.behind(self._holders.in_the_way())

    def stop_idle(self) -> None:
        idle = []
        with suppress(queue.Empty):
            while True:
                idle.append(self._free.get_nowait())
        for _ in idle:
            self._free.put(None)
        for worker in filter(None, idle):
            worker.stop()


BUILDERS = min(host_cores(), _MOST_BUILDERS)
_runner = _Pool(1)
_builders = _Pool(BUILDERS)


def in_worker(function: Callable[..., T], *arguments: object, time_limit: float) -> T:
    """`function(*arguments)`, run in the worker. Waiting for other threads' jobs does not count towards the limit."""
    return _runner.run(function, arguments, time_limit)


def with_worker(use: Callable[[Worker], Reply], resident: object) -> Any:
    """The result of `use`, which has the worker to itself. If it raises, the worker is stopped."""
    return _runner.lend(use, resident)


def in_builder(function: Callable[..., T], *arguments: object, time_limit: float) -> T:
    """The same, for a job that runs no kernel, and so may run beside others."""
    return _builders.run(function, arguments, time_limit)


@atexit.register
def stop_worker() -> None:
    """Stop the worker if it is idle. One that is busy goes on, and ends by itself if this process does."""
    _runner.stop_idle()


@atexit.register
def stop_builders() -> None:
    _builders.stop_idle()


def is_forked() -> bool:
    """Whether this process is a fork of the one that imported the package."""
    return os.getpid() != _FIRST_PROCESS


def _disown() -> None:
    """A forked child starts workers of its own, and outlives the job that its parent was waiting for."""
    global _runner, _builders
    _runner = _Pool(1)
    _builders = _Pool(BUILDERS)
    abandoned.set(None)


if os.name == "posix":
    os.register_at_fork(after_in_child=_disown)


def _settings() -> tuple[object, ...]:
    """What a worker reads only when it starts."""
    return (*sys.path, cache_dir(), *map(os.environ.get, _SETTINGS))


def serve(jobs: str, replies: str, notes: str, files: str, parent: str) -> None:
    """The worker's main function. Jobs run on a second thread, so that this one can notice the parent's death."""
    import resource

    global _files
    _files = socket.socket(fileno=int(files))
    keep_notes_in(int(notes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=_answer, args=(int(jobs), int(replies)), daemon=True)
    thread.start()
    threading.stack_size(0)
    while thread.is_alive() and os.getppid() == int(parent):
        thread.join(0.25)
    if thread.is_alive():
        os.killpg(0, signal.SIGKILL)


@contextmanager
def received_file() -> Iterator[int]:
    """In a job, the descriptor that `Worker.send_file` passed to it."""
    assert _files
    _, (descriptor,), _, _ = socket.recv_fds(_files, 1, 1)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _answer(jobs: int, replies: int) -> None:
    with os.fdopen(jobs, "rb") as reader, os.fdopen(replies, "wb") as writer:
        next_job = Spinner(jobs)
        while reader.peek(1):
            note("preparing the data")
            # Neither the job nor its reply gets a name, so that an idle worker holds none of their arrays.
            pickle.dump(_attempt(*pickle.load(reader)), writer, protocol=5)
            writer.flush()
            next_job.spin()


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Reply:
    try:
        return function(*arguments), None
    except WorkbenchError as error:
        return None, error
    except MemoryError as error:
        return None, WorkbenchError(f"There is not enough free memory for this kernel's arrays. {error}")
    except OSError as error:
        return None, WorkbenchError(f"The operating system refused to build or run the kernel: {error}")
    except Exception:  # a bug of ours; its type may not survive pickling, and its traceback would not
        return None, RuntimeError(f"The worker process failed:\n{traceback.format_exc()}")
