"""The stages, most valuable first. Each runs in a process of its own, so that a crash or a hang ends only that one."""

import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from benchmarks.hardware.device import Device, Row
from benchmarks.hardware.example import readme_example
from benchmarks.hardware.exports import exported_kernels
from benchmarks.hardware.random_schedules import random_schedules, sanitized
from benchmarks.hardware.ratios import ratios, tuned_ratios
from benchmarks.hardware.suite import gpu_tests
from benchmarks.hardware.timings import timings

_OVERDRAFT = 1.5  # times its share: the later stages are the ones to lose


@dataclass(frozen=True)
class Stage:
    """`share` is the seconds that it is meant to take on an H100 with 16 cores."""

    name: str
    rows: Callable[[Device], Iterator[Row]]
    share: int


STAGES = (
    Stage("example", readme_example, 10),
    Stage("tests", gpu_tests, 60),
    Stage("export", exported_kernels, 10),
    Stage("ratios", ratios, 120),
    Stage("random", random_schedules, 25),
    Stage("sanitizer", sanitized, 30),
    Stage("timings", timings, 95),
    Stage("tuning", tuned_ratios, 180),
)


def allowance(remaining: list[Stage], seconds_left: float) -> float:
    """The seconds for the first of the stages that remain. What it does not use goes to the others."""
    return seconds_left * min(1, _OVERDRAFT * remaining[0].share / sum(stage.share for stage in remaining))


def run_stage(stage: Stage, device: Device, seconds: float, show: Callable[[Row], None]) -> Row:
    """Its "status", and all the "rows" that it gave before it ended."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    deadline = time.monotonic() + seconds
    process = context.Process(target=_send_rows, args=(stage.rows, replace(device, deadline=deadline), sender))
    process.start()
    sender.close()
    rows: list[Row] = []
    ending = "out of time"
    try:
        while time.monotonic() < deadline and receiver.poll(deadline - time.monotonic()):
            row = receiver.recv()
            if row is None:
                ending = "passed" if any(each["ok"] for each in rows) else "not run"
                process.join(5)  # its workers end with it
                break
            rows.append(row)
            show(row)
    except EOFError:
        ending = "crashed"
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid or 0, signal.SIGKILL)
        process.kill()
        process.join()
    return {"status": "failed" if any(row["ok"] is False for row in rows) else ending, "rows": rows}


def _send_rows(rows: Callable[[Device], Iterator[Row]], device: Device, sender: Connection) -> None:
    os.setsid()  # so that one signal stops all that it starts
    try:
        for row in rows(device):
            sender.send(row)
    except Exception:
        sender.send({"name": "the stage itself", "ok": False, "note": traceback.format_exc()})
    sender.send(None)
