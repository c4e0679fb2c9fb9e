"""One random schedule from a seed, run against NumPy.

python -m support.fuzz 0 5000      # from tests/: the long run, half on each target
python -m support.fuzz 0 500 --loops --target opencl      # plain loops, on one target
"""

import argparse
import sys
import traceback
from collections import Counter
from random import Random

import numpy as np

import workbench as wb
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import bind_the_rest, random_schedule


def random_case(seed, target, generator=random_program):
    rng = Random(seed)
    program, arrays, expected = generator(rng)
    return random_schedule(program, rng, target), arrays, expected


def build_what_fits(sch, target):
    """A kernel of the longest start of the schedule that the target accepts, and how many steps had to go."""
    dropped = 0
    while True:
        finished = sch.copy()
        try:
            if wb.Target(target).is_gpu:
                bind_the_rest(finished)
            return wb.build(finished, target), finished, dropped
        except (wb.BuildError, wb.ScheduleError) as refusal:
            assert len(str(refusal).split()) >= 5
            sch.undo()
            dropped += 1


def run_case(seed, target, generator=random_program):
    sch, arrays, expected = random_case(seed, target, generator)
    kernel, sch, dropped = build_what_fits(sch, target)
    try:
        outputs = kernel(*arrays)
        for got, want in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    except Exception as error:
        error.add_note(f"seed {seed}\n{sch.original}\n{sch.trace}\n{sch}\n{kernel.source}")
        raise
    return kernel, sch, dropped


def main(first, last, target, generator):
    tally = Counter()
    for seed in range(first, last):
        try:
            kernel, sch, dropped = run_case(seed, target or ("cpu", "cuda")[seed % 2], generator)
        except Exception:
            traceback.print_exc()
            print(f"FAILED seed {seed}", file=sys.stderr)
            tally["failed"] += 1
            continue
        tally.update(["right", *{step.method for step in sch.trace}, *["cut short by build"] * bool(dropped)])
        tally.update(
            mark for mark in ("__syncthreads", "__shfl", "copy_async", "float4", "omp") if mark in kernel.source
        )
    print(dict(tally.most_common()))
    return tally["failed"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--target")
    parser.add_argument("--loops", dest="generator", action="store_const", const=random_loops, default=random_program)
    sys.exit(bool(main(**vars(parser.parse_args()))))
