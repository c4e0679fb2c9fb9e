"""Guided search against random sampling, on a space that was measured once and is replayed from a file.

`python -m benchmarks.recorded_space` measures the space again, which takes a few minutes.
"""

import json
from functools import cache
from itertools import product
from pathlib import Path
from random import Random

from tqdm import tqdm

import workbench as wb
from workbench.search.candidates import Candidate, make_candidate
from workbench.search.evolution import Evolution
from workbench.search.spaces import KnobSpace, Point

FILE = Path(__file__).with_suffix(".json")
_TARGET = wb.Target("cpu", mcpu="haswell", cores=1)
_BATCH = 8


def tiled(rows: int, columns: int, depth: int, outer: str, in_registers: int) -> wb.Schedule:
    sch = wb.Schedule(wb.ops.matmul(192, 192, 192))
    (i0, i1), (j0, j1), (k0, k1) = map(sch.split, sch.get_loops("C"), ([None, n] for n in (rows, columns, depth)))
    tiles = (i0, j0) if outer == "rows" else (j0, i0)
    sch.reorder(*((*tiles, k0) if in_registers else (k0, *tiles)), k1, i1, j1)
    sch.unroll(i1)
    sch.vectorize(j1)
    if depth <= 4:
        sch.unroll(k1)
    if in_registers:
        sch.reverse_compute_at(sch.cache_write("C", 0, "local"), tiles[1])
    return sch


KNOBS = wb.Knobs(
    tiled,
    {
        "rows": (1, 2, 3, 4, 6, 8, 12),
        "columns": (2, 4, 8, 16, 24, 32, 64),
        "depth": (1, 4, 32, 192),
        "outer": ("rows", "columns"),
        "in_registers": (0, 1),
    },
)
_SPACE = KnobSpace(KNOBS)


def _configurations() -> list[dict[str, object]]:
    return [dict(zip(KNOBS.values, values, strict=True)) for values in product(*KNOBS.values.values())]


def record() -> None:
    """The least of a kernel's samples is the one that other work on the machine disturbed least."""
    timings = [wb.build(KNOBS(**configuration), _TARGET).measure() for configuration in tqdm(_configurations())]
    times = [round(min(timing.samples_us)) for timing in timings]
    FILE.write_text(json.dumps({"device": timings[0].device, "knobs": KNOBS.values, "microseconds": times}) + "\n")


@cache
def recorded() -> dict[Point, float]:
    times = json.loads(FILE.read_text())["microseconds"]
    return {Point().wanting(each): time for each, time in zip(_configurations(), times, strict=True)}


@cache
def _candidate(point: Point) -> Candidate:
    return make_candidate(_SPACE, point, _TARGET)


def guided(trials: int, seed: int) -> float:
    """The best time that the tuner's own search finds."""
    evolution = Evolution(_SPACE, lambda points: list(map(_candidate, points)), Random(seed))
    times: list[float] = []
    batch = evolution.seeds()
    while batch:
        for candidate in batch:
            times.append(recorded()[candidate.point])
            evolution.observe(candidate.point, candidate.code, candidate.features, times[-1])
        batch = evolution.next_batch(min(_BATCH, trials - len(times))) if len(times) < trials else []
    return min(times)


def sampled(trials: int, seed: int) -> float:
    return min(Random(seed).sample(list(recorded().values()), trials))


if __name__ == "__main__":
    record()
