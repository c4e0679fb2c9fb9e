"""What Dask can tell beyond an executor's interface: whether it has workers, and whether a job was cancelled."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from workbench.runtime.turns import Outside

_CENSUS_SECONDS = 1.0
_SILENCE_SECONDS = 10.0  # after this, a scheduler that has not answered is said not to


class Census:
    """Looks now and then for a worker that can take the executor's jobs. Only Dask's may be without one."""

    def __init__(self, executor: object) -> None:
        # `client.get_executor(...)` offers no public way back to its client and its restrictions.
        client = getattr(executor, "_client", executor)
        self._client: Any = client if hasattr(client, "scheduler_info") else None
        self._restrictions: Mapping[str, Any] = getattr(executor, "_kwargs", {})
        self._has_worker = True
        self._asked_at = time.monotonic()
        self._asking: threading.Thread | None = None

    def obstacle(self) -> Outside | None:
        """What was last found. The scheduler is asked on another thread, since a dead one takes long to fail."""
        if self._client is None:
            return None
        if self._client.status != "running":
            return Outside.NO_SCHEDULER
        age = time.monotonic() - self._asked_at
        is_asking = self._asking is not None and self._asking.is_alive()
        if is_asking and age > _SILENCE_SECONDS:
            return Outside.NO_SCHEDULER
        if not is_asking and age > _CENSUS_SECONDS:
            self._asked_at = time.monotonic()
            self._asking = threading.Thread(target=self._count, name="workbench census", daemon=True)
            self._asking.start()
        return None if self._has_worker else Outside.NO_WORKER

    def _count(self) -> None:
        client = self._client
        # Later releases list only a few workers unless they are asked for all.
        everyone = {"n_workers": -1} if "n_workers" in signature(client.scheduler_info).parameters else {}
        try:
            workers = client.scheduler_info(**everyone)["workers"]
        except Exception:  # the client is closing, and the job's own error will say so
            return
        self._has_worker = any(map(self._is_fit, workers.values()))

    def _is_fit(self, worker: Mapping[str, Any]) -> bool:
        if self._restrictions.get("allow_other_workers"):
            return True
        needed = self._restrictions.get("resources") or {}
        return all(worker["resources"].get(name, 0) >= amount for name, amount in needed.items())


def task_cancellation() -> Callable[[], bool] | None:
    """Inside a Dask task, a function that says whether it has been cancelled. Dask itself lets such a task run on."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        worker = get_worker()
    except ValueError:
        return None
    task = worker.state.tasks.get(worker.get_current_task())
    return lambda: task is None or task.state == "cancelled"
