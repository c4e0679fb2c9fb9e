"""Our kernels beside the vendor's. A ratio is the other side's time over ours, so more is better.

All are first scheduled, compiled and compared with float64, in parallel. Then one process times them on an idle device.
"""

import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import workbench as wb
from benchmarks.common import Array, random_inputs, relative_error
from benchmarks.hardware.device import Device, Row, attempted
from benchmarks.hardware.workloads import Contender, Workload, workloads
from workbench.runtime.executors import device_lock
from workbench.runtime.vendor.baselines import Baseline, NoBaselineError, Rival, find_rival
from workbench.runtime.vendor.operators import uses_tf32
from workbench.runtime.worker import DEFAULT_TIME_LIMIT, in_worker, stop_worker
from workbench.search.results import Tuning

_SECONDS_AROUND_A_SEARCH = 4  # for the reference, the library and the final timing


@dataclass
class Prepared:
    """A workload's rows so far, each with its right kernels; and by whether TF32 is on, the library or why not."""

    number: int
    cells: list[tuple[Row, list[wb.Kernel]]] = field(default_factory=list)
    rivals: dict[bool, Rival | str] = field(default_factory=dict)


def ratios(device: Device) -> Iterator[Row]:
    every = workloads(device.rehearsal, device.target)
    numbers = [number for number, workload in enumerate(every) if not all(each.trials for each in workload.contenders)]
    for prepared in sorted(device.in_parallel(_prepare_untuned, numbers), key=lambda each: each.number):
        yield from timed(device, every[prepared.number], prepared)


def tuned_ratios(device: Device) -> Iterator[Row]:
    """The tuner uses every core by itself. A rehearsal checks the schedule that it would start from.

    The searches share the time that is left, and one that is cut short gives the best of the trials that it had.
    """
    every = workloads(device.rehearsal, device.target)
    searches = [(workload, contender) for workload in every for contender in workload.contenders if contender.trials]
    for at, (workload, contender) in enumerate(searches):
        spare = device.seconds_left() - _SECONDS_AROUND_A_SEARCH * (len(searches) - at)
        allowed = spare * contender.seconds / sum(later.seconds for _, later in searches[at:])
        rivals = [each for each in workload.contenders if each.column == contender.against]
        contenders = [*rivals, replace(contender, seconds=max(allowed, _SECONDS_AROUND_A_SEARCH))]
        *_, row = timed(device, workload, prepare(device, workload, contenders))
        yield row


def _prepare_untuned(device: Device, number: int) -> Prepared:
    workload = workloads(device.rehearsal, device.target)[number]
    prepared = prepare(device, workload, [contender for contender in workload.contenders if not contender.trials])
    prepared.number = number
    stop_worker()  # each holds a context, and perhaps PyTorch's, on the GPU
    return prepared


def prepare(device: Device, workload: Workload, contenders: list[Contender]) -> Prepared:
    direct, prepared = workload.direct(), Prepared(0)
    inputs = random_inputs(direct)
    expected = np.asarray(wb.evaluate(workload.direct(dtype="float64"), *(each.astype("float64") for each in inputs)))
    for contender in contenders:
        place = {"table": contender.table, "workload": workload.name, "column": contender.column}
        kernels: list[wb.Kernel] = []
        row = {"name": ", ".join(place.values()), **place, "against": contender.against}
        row = attempted(row, _build, device, contender, inputs, expected, kernels)
        prepared.cells.append((row, kernels if row["ok"] else []))
    for tf32 in {uses_tf32(kernels[0].program) for _, kernels in prepared.cells if kernels}:
        try:
            prepared.rivals[tf32] = find_rival(direct, device.target, tf32)
        except NoBaselineError as reason:
            prepared.rivals[tf32] = str(reason)
    return prepared


def _build(device: Device, contender: Contender, inputs: list[Array], expected: Array, kernels: list[wb.Kernel]) -> Row:
    """Fills `kernels`."""
    row: Row = {}
    if contender.start and not device.rehearsal:
        began = time.perf_counter()
        tuning = _tune(contender.start(device.target), device.target, contender)
        row = {"trials": len(tuning.trials), "tuning_seconds": round(time.perf_counter() - began)}
        schedules = [tuning.best]
    else:
        schedules = contender.schedules(device.target)
    kernels += [wb.build(sch, device.target) for sch in schedules]
    if len(kernels) > 1:
        kernels[:] = list(filter(device.compiles_soon, kernels)) or kernels[:1]
    error = float(np.max([relative_error(device.outputs(kernel, inputs)[0], expected) for kernel in kernels]))
    if not error <= contender.most_error:
        return row | {"ok": False, "note": f"wrong: its relative error is {error:.2g}"}
    return row | {"error": float(f"{error:.2g}")}


def _tune(start: wb.Program | wb.Knobs, target: wb.Target, contender: Contender) -> Tuning:
    stop, deadline = threading.Event(), time.monotonic() + contender.seconds

    def stop_when_late(_: object) -> None:
        if time.monotonic() > deadline:
            stop.set()

    return wb.tune(start, target, contender.trials, records=False, progress=False, stop=stop, on_trial=stop_when_late)


def timed(device: Device, workload: Workload, prepared: Prepared) -> Iterator[Row]:
    libraries = (
        {} if device.rehearsal else {tf32: _libraries(workload, rival) for tf32, rival in prepared.rivals.items()}
    )
    ours: dict[str, float] = {}
    for row, kernels in prepared.cells:
        if kernels and not device.rehearsal:
            row = attempted(row, _fastest, device, kernels) | libraries[uses_tf32(kernels[0].program)]
        if "us" in row:
            ours[row["column"]] = row["us"]
            fastest = min((library["median_us"] for library in row["libraries"]), default=None)
            if other := ours.get(row["against"]) if row["against"] else fastest:
                row["ratio"] = round(other / row["us"], 3)
        yield row


def _fastest(device: Device, kernels: list[wb.Kernel]) -> Row:
    return min(map(device.times, kernels), key=lambda times: times["us"])


def _libraries(workload: Workload, rival: Rival | str) -> Row:
    """A library that fails leaves a note and no ratio. The kernel is none the worse for it."""
    if isinstance(rival, str):
        return {"libraries": [], "note": f"no baseline: {rival}"}
    found, notes = [], []
    for library in (Rival.time, *[_triton] * workload.triton):
        try:
            found.append(asdict(library(rival)))
        except (wb.WorkbenchError, RuntimeError) as failure:
            notes.append(f"no baseline: {failure}")
    return {"libraries": found, "note": "; ".join(notes)}


def _triton(rival: Rival) -> Baseline:
    if find_spec("triton") is None:
        raise NoBaselineError("Triton is not installed")
    try:
        with device_lock(rival.target):
            return Baseline("Triton", in_worker(_time_triton, rival.program, time_limit=DEFAULT_TIME_LIMIT))
    except RuntimeError:
        stop_worker()  # CUDA may refuse all further work there
        raise


def _time_triton(program: wb.Program) -> float:
    return float(import_module("benchmarks.triton_matmul").median_us(*random_inputs(program)))
