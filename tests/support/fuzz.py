"""One random schedule from a seed, lowered under the verifier and run against NumPy.

python -m support.fuzz 0 5000      # from tests/: the long run, half on each target
python -m support.fuzz 0 500 --loops --target opencl      # plain loops, on one target
python -m support.fuzz 0 500 --deep      # many steps of a few kinds
python -m support.fuzz 0 500 --staged      # pipelined chains of tiles that share space, many in 16-bit floats
python -m support.fuzz 0 5000 --check      # each right kernel must also pass `check()`
python -m support.fuzz 0 5000 --ptx      # CUDA for three architectures, executed as PTX
python -m support.fuzz 0 5000 --deep --interpret      # no kernels, so it tests the primitives alone, and sooner

The first failure is shrunk. To shrink another, run its seed alone with the same flags.
"""

import argparse
import sys

import numpy as np

import workbench as wb
from support.cases import long_run
from support.checks import TARGETS, as_tuple
from support.interpreter import interpret
from support.ptx import ARCHS, run_ptx
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import bind_the_rest, deep_schedule, random_schedule
from support.random_stages import staged_program, staged_schedule
from support.regressions import as_test
from workbench.analysis.fetches import pipeline_of
from workbench.ir.nodes import loops_of
from workbench.lower.verifier import verify_lowering


def random_case(rng, target, generator=random_program, scheduler=random_schedule):
    program, arrays, expected = generator(rng)
    return scheduler(program, rng, target), arrays, expected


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
        except Exception as error:
            error.add_note(as_test(finished, "assert_kernel_is_right", str(target)))
            raise


def run_case(rng, target, generator=random_program, scheduler=random_schedule, check=False, ptx=False):
    sch, arrays, expected = random_case(rng, target, generator, scheduler)
    kernel, sch, dropped = build_what_fits(sch, target)
    try:
        verify_lowering(kernel.program, kernel.target)
        outputs = run_ptx(kernel.module, *arrays) if ptx else as_tuple(kernel(*arrays))
        for got, want in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
        if check:
            verdict = kernel.check(seed=rng.getrandbits(16))
            assert verdict.ok, f"A false alarm: {verdict}"
    except Exception as error:
        error.add_note(f"{sch}\n{kernel.source}")
        error.add_note(as_test(sch, "assert_kernel_is_right", str(target)))
        raise
    return kernel, sch, dropped


def assert_means(sch, arrays, expected):
    try:
        for got, want in zip(interpret(sch.program, arrays), expected, strict=True):
            np.testing.assert_array_equal(got, want)
    except Exception as error:
        error.add_note(str(sch))
        error.add_note(as_test(sch, "assert_keeps_meaning"))
        raise


def interpret_case(rng, target, generator=random_program, scheduler=random_schedule):
    sch, arrays, expected = random_case(rng, target, generator, scheduler)
    assert_means(sch, arrays, expected)
    return sch


def _features(case, interpreted, check, ptx):
    """Runs a case, and lists what it turned out to test."""
    if interpreted:
        return {step.method for step in interpret_case(*case).trace}
    kernel, sch, dropped = run_case(*case, check, ptx)
    features = ("__syncthreads", "__shfl", "copy_async", "float4", "parallel_for", "shared_space", "_ahead", "2_rn(")
    marks = [mark for mark in features if mark in kernel.source]
    if any(fetch.lead >= loop.stages for loop in loops_of(sch.program.body) for fetch in pipeline_of(loop)):
        marks.append("a chain of tiles")
    if dropped:
        marks.append("cut short by build")
    return {step.method for step in sch.trace}.union(marks)


def main(first, last, target, generator, scheduler, interpreted, check, ptx, staged):
    if staged:
        generator, scheduler = staged_program, staged_schedule

    def labels(seed, rng):
        own_target = f"cuda -arch={ARCHS[seed % 3]}" if ptx or staged else TARGETS[seed % 2]
        case = rng, target or own_target, generator, scheduler
        return ["right", *_features(case, interpreted, check, ptx)]

    return long_run(labels, range(first, last))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--target")
    parser.add_argument("--loops", dest="generator", action="store_const", const=random_loops, default=random_program)
    parser.add_argument("--deep", dest="scheduler", action="store_const", const=deep_schedule, default=random_schedule)
    parser.add_argument("--staged", action="store_true")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--interpret", dest="interpreted", action="store_true")
    how.add_argument("--check", action="store_true")
    how.add_argument("--ptx", action="store_true")
    sys.exit(bool(main(**vars(parser.parse_args()))))
