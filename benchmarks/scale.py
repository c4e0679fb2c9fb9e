"""CPU time and peak memory at the usual number of blocks, steps and history, and at ten times that.

Each case runs in a new process. Work that grows linearly shows a ratio of 10.
"""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import workbench as wb
from workbench.frontend.expressions.tensors import Tensor
from workbench.schedule.autosave.file import HistoryFile

_PEAK = "peak memory above the import, MB"


def chain(stages: int) -> wb.Program:
    def following(previous: Tensor) -> Tensor:
        return wb.compute(previous.shape, lambda i, j: previous[i, j] + previous[j, i], name="S")

    first = last = wb.placeholder((64, 64), name="A")
    for _ in range(stages):
        last = following(last)
    return wb.program([first], [last])


def take_step(sch: wb.Schedule, number: int) -> None:
    """One that leaves the program's size as it is, so that only the number of steps grows."""
    if number % 2:
        sch.reorder(*reversed(sch.get_loops("C")))
    else:
        sch.sample_perfect_tile("i", 2)


def blocks(count: int, path: Path) -> Iterator[str]:
    """Like the other cases, it names each phase as it ends."""
    sch = wb.Schedule(chain(count))
    yield "define"
    for block in sch.blocks():
        outer, inner = sch.get_loops(block)
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")
    yield "two steps for each block"
    str(sch)
    yield "print"
    wb.build(sch, "cuda -arch=sm_90")
    yield "build for CUDA"
    sch.save(path)
    yield "save"
    wb.load(path)
    yield "load"


def steps(count: int, path: Path) -> Iterator[str]:
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    for number in range(count):
        take_step(sch, number)
    yield "take"
    sch.save(path)
    yield "save"
    wb.load(path)
    yield "load"


def history(count: int, path: Path) -> Iterator[str]:
    """A line of grouped steps, in which every tenth group is undone and so left as a branch."""
    file = HistoryFile(path, wb.Schedule(wb.ops.matmul(64, 64, 64)))
    sch = file.history.schedule
    for group in range(count // 2):
        with sch.transaction("Two steps"):
            take_step(sch, 0)
            take_step(sch, 1)
        if group % 10 == 9:
            file.history.undo()
    yield "take"
    file.save()
    yield "save"
    take_step(sch, 0)
    file.save()
    yield "one more step, saved"
    HistoryFile(path, wb.Schedule(sch.original))
    yield "open"


CASES: dict[str, tuple[Callable[[int, Path], Iterator[str]], int]] = {
    "blocks": (blocks, 50),
    "steps": (steps, 500),
    "history": (history, 500),
}


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def one_run(case: str, count: int) -> dict[str, float]:
    figures, imported = {}, _peak_megabytes()
    with TemporaryDirectory() as folder:
        start = time.process_time()
        for phase in CASES[case][0](count, Path(folder) / "file.json"):
            figures[f"{phase}, ms"], start = 1000 * (time.process_time() - start), time.process_time()
    return figures | {_PEAK: _peak_megabytes() - imported}


def in_new_process(case: str, count: int) -> dict[str, float]:
    # NumPy's BLAS starts a spinning thread for each core, whose time would count as ours.
    command = [sys.executable, "-m", "benchmarks.scale", case, str(count)]
    figures: dict[str, float] = json.loads(
        subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    )
    return figures


def main() -> None:
    for case, (_, usual) in CASES.items():
        small, large = (in_new_process(case, count) for count in (usual, 10 * usual))
        print(f"{case:<36}{usual:>10,}{10 * usual:>10,}{'ratio':>10}")
        for label, figure in small.items():
            ratio = f"{large[label] / figure:.1f}" if figure else ""
            print(f"  {label:<34}{figure:>10.1f}{large[label]:>10.1f}{ratio:>10}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(one_run(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
