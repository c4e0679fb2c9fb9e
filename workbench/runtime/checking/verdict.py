"""Runs a kernel on each set of inputs, and says what its results come to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workbench.codegen.module import Module
from workbench.ir.dtypes import FLOATS
from workbench.ir.program import Program
from workbench.reference.evaluate import Values
from workbench.runtime.checking.accuracy import error_limit, float64_error
from workbench.runtime.checking.cases import Case
from workbench.runtime.checking.compare import Difference, Expected
from workbench.runtime.emulator import Sample
from workbench.runtime.memory import Arrays
from workbench.runtime.results import Check
from workbench.runtime.steps import Steps, positions, with_copies
from workbench.runtime.worker import note


class Runs(Protocol):
    @property
    def where(self) -> str: ...

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays: ...


@dataclass(frozen=True, slots=True)
class Sampling:
    """`run` takes the given arrays and the stand-ins, as the emulator's `run_sample` does."""

    sample: Sample
    run: Callable[[Arrays, Arrays], tuple[Arrays, Arrays, list[str]]]


@dataclass(frozen=True, slots=True)
class _Result:
    """What a kernel left in one buffer, and which of the elements count: all, unless it was sampled."""

    values: Values
    among: Values | None = None


def judge(runner: Runs, module: Module, program: Program, case: Case, sampling: Sampling | None = None) -> Check:
    """Checks `module`, the code of the scheduled `program`, as `runner` runs it."""
    where = f"{runner.where} ({sampling.sample})" if sampling else runner.where
    intrinsics = _intrinsic_errors(program, case[0].program)

    def attempt(expected: Expected) -> tuple[dict[str, _Result], list[Difference]]:
        if sampling:
            results, differences = _sampled(module, sampling, program, expected)
        else:
            results, differences = _whole(runner, module, expected), []
        note("comparing with the reference")
        differences += [expected.compare(name, got.values, intrinsics, got.among) for name, got in results.items()]
        return results, differences

    results, differences = attempt(case[0])
    failures = _failures(differences)
    for expected in case[1:]:
        if not failures:
            failures = _failures(attempt(expected)[1])
    # A wrong kernel's results say nothing about the program's accuracy.
    accurate, distance = _accuracy(case[0], {} if failures else results, intrinsics)
    worst = max(failures or differences, key=lambda found: found.error, default=Difference(0.0, 0.0))
    return Check(not failures, worst.error, worst.tolerance, where, bool(sampling), worst.detail, accurate, distance)


def _failures(differences: list[Difference]) -> list[Difference]:
    return [found for found in differences if found.detail]


def _whole(runner: Runs, module: Module, expected: Expected) -> dict[str, _Result]:
    outputs = positions(module, "output")
    got = runner.run(module.steps, with_copies(module, expected.given), outputs)
    return {name: _Result(got[position]) for name, position in zip(expected.names, outputs, strict=True)}


def _sampled(
    module: Module, sampling: Sampling, program: Program, expected: Expected
) -> tuple[dict[str, _Result], list[Difference]]:
    """The outputs, and how the temporaries that sampled launches write differ from the scheduled `program`'s."""
    sample = sampling.sample
    outputs = dict(zip(positions(module, "output"), expected.names, strict=True))
    temporaries = {position: module.arrays[position].name for position in sample.writes if position not in outputs}
    stand_ins = {position: expected.values[name] for position, name in outputs.items()}
    if temporaries:
        note("evaluating the scheduled program")
        staged = Expected(program, expected.given, list(temporaries.values()))
        stand_ins |= {position: staged.values[name] for position, name in temporaries.items()}
    got, among, idle = sampling.run(with_copies(module, expected.given), stand_ins)
    differences = [Difference(np.inf, 0.0, f"the sampled blocks of {name} wrote nothing") for name in idle]
    for position, name in temporaries.items():
        differences.append(staged.compare(name, got[position], _intrinsic_errors(program, program), among[position]))
    return {name: _Result(got[position], among.get(position)) for position, name in outputs.items()}, differences


def _intrinsic_errors(program: Program, reference: Program) -> dict[str, float]:
    """For the blocks of `reference`, by name, the relative error that `program`'s intrinsics add."""
    blocks = [site.block for site in reference.sites]
    errors: dict[str, float] = {}
    for block in (site.block for site in program.sites):
        rounding = max(form.rounding for form in block.intrinsic.forms) if block.intrinsic else 0.0
        if not rounding:
            continue
        # A block that a primitive made, as `rfactor` does, may stand for any of its kind.
        origins = [other for other in blocks if other.key is block.key or other.name == block.name]
        origins = origins or [other for other in blocks if other.reducer == block.reducer] or blocks
        for origin in origins:
            errors[origin.name] = max(errors.get(origin.name, 0.0), rounding)
    return errors


def _accuracy(
    expected: Expected, results: Mapping[str, _Result], intrinsics: Mapping[str, float]
) -> tuple[bool, float]:
    """Whether each output is near its float64 value, and the error of the furthest. The evaluator's stand in for any
    `results` that are missing.
    """
    note("evaluating the reference in float64")
    verdicts = [(True, 0.0)]
    for output in expected.program.outputs:
        if output.dtype in FLOATS:
            got = results.get(output.name) or _Result(expected.values[output.name])
            error = float64_error(got.values, expected.exact[output.name], got.among)
            verdicts.append((error <= error_limit(expected.program, output, intrinsics), error))
    return max(verdicts, key=lambda verdict: (not verdict[0], verdict[1]))
