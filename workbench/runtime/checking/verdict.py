"""Runs a kernel on each set of inputs, and says what its results come to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Module
from workbench.ir.dtypes import FLOATS
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.runtime.checking.accuracy import error_limit, float64_error
from workbench.runtime.checking.cases import Case
from workbench.runtime.checking.compare import Difference, Expected
from workbench.runtime.checking.sampling import Sample, SteppingRunner, run_sample
from workbench.runtime.memory import Arrays
from workbench.runtime.results import Check
from workbench.runtime.steps import Steps, positions, with_copies
from workbench.toolchain.activity import note


class Runner(Protocol):
    """What a check needs of a device, an emulator or an interpreter."""

    @property
    def where(self) -> str: ...

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays: ...


class SamplingRunner(Runner, SteppingRunner, Protocol):
    """One that can also run some of a grid's thread blocks."""


@dataclass(frozen=True, slots=True)
class _Result:
    """What a kernel left in one buffer, and which of the elements count: all, unless it was sampled."""

    values: Values
    among: Values | None = None


@dataclass(frozen=True, slots=True)
class _Attempt:
    """One run's `outputs`, by name, and the `differences` that were found on the way to them."""

    outputs: dict[str, _Result]
    differences: list[Difference]


def judge(runner: Runner, module: Module, program: Program, case: Case) -> Check:
    """Check `module`, the code of the scheduled `program`, as `runner` runs it."""
    attempt = partial(_run_whole, runner, module)
    return _verdict(attempt, program, case, runner.where, sampled=False)


def judge_sample(runner: SamplingRunner, module: Module, program: Program, case: Case, sample: Sample | None) -> Check:
    """The same, on only the thread blocks of `sample` if there is one."""
    if sample is None:
        return judge(runner, module, program, case)
    attempt = partial(_run_sampled, runner, module, program, sample)
    return _verdict(attempt, program, case, f"{runner.where} ({sample})", sampled=True)


def _verdict(attempt: Callable[[Expected], _Attempt], program: Program, case: Case, where: str, sampled: bool) -> Check:
    """Try the sets of inputs until one fails. A pass reports the errors of the first."""
    ordinary, *others = case
    intrinsics = intrinsic_errors(program, ordinary.program)
    first = attempt(ordinary)
    differences = _compared(first, ordinary, intrinsics)
    failures = _failures(differences)
    for expected in others:
        if failures:
            break
        further = _compared(attempt(expected), expected, intrinsics)
        failures = _failures(further)

    # A wrong kernel's results say nothing about the program's accuracy.
    trusted = {} if failures else first.outputs
    accurate, distance = _accuracy(ordinary, trusted, intrinsics)
    worst = max(failures or differences, key=lambda found: found.error, default=Difference(0.0, 0.0))
    return Check(
        ok=not failures,
        error=worst.error,
        tolerance=worst.tolerance,
        where=where,
        sampled=sampled,
        detail=worst.detail,
        accurate=accurate,
        float64_error=distance,
    )


def _compared(attempt: _Attempt, expected: Expected, intrinsics: Mapping[str, float]) -> list[Difference]:
    note("comparing with the reference")
    differences = list(attempt.differences)
    for name, got in attempt.outputs.items():
        differences.append(expected.compare(name, got.values, intrinsics, got.among))
    return differences


def _failures(differences: list[Difference]) -> list[Difference]:
    return [found for found in differences if found.detail]


def _run_whole(runner: Runner, module: Module, expected: Expected) -> _Attempt:
    wanted = positions(module, "output")
    got = runner.run(module.steps, with_copies(module, expected.given), wanted)
    outputs = {name: _Result(got[position]) for name, position in zip(expected.names, wanted, strict=True)}
    return _Attempt(outputs, [])


def _run_sampled(
    runner: SteppingRunner, module: Module, program: Program, sample: Sample, expected: Expected
) -> _Attempt:
    """The temporaries that sampled launches write are compared here, with the scheduled `program`'s."""
    outputs = dict(zip(positions(module, "output"), expected.names, strict=True))
    temporaries = {position: module.arrays[position].name for position in sample.writes if position not in outputs}
    values = {position: expected.values[name] for position, name in outputs.items()}
    if temporaries:
        note("evaluating the scheduled program")
        staged = Expected(program, expected.given, list(temporaries.values()))
        values |= {position: staged.values[name] for position, name in temporaries.items()}
    got = run_sample(runner, module, sample, with_copies(module, expected.given), values)

    differences = [Difference(np.inf, 0.0, f"the sampled blocks of {name} wrote nothing") for name in got.idle]
    for position, name in temporaries.items():
        intrinsics = intrinsic_errors(program, program)
        differences.append(staged.compare(name, got.arrays[position], intrinsics, got.compared[position]))
    results = {name: _Result(got.arrays[position], got.compared.get(position)) for position, name in outputs.items()}
    return _Attempt(results, differences)


def intrinsic_errors(program: Program, reference: Program) -> dict[str, float]:
    """For the blocks of `reference`, by name, the relative error that `program`'s intrinsics add."""
    errors: dict[str, float] = {}
    for site in program.sites:
        intrinsic = site.block.intrinsic
        rounding = max(form.rounding for form in intrinsic.forms) if intrinsic else 0.0
        if not rounding:
            continue
        for origin in _origins(site.block, reference):
            errors[origin.name] = max(errors.get(origin.name, 0.0), rounding)
    return errors


def _origins(block: Block, reference: Program) -> list[Block]:
    """The blocks of `reference` whose work the scheduled `block` may be doing."""
    blocks = [site.block for site in reference.sites]
    same = [other for other in blocks if other.key is block.key or other.name == block.name]
    # A block that a primitive made, as `rfactor` does, may stand for any of its kind.
    alike = [other for other in blocks if other.reducer == block.reducer]
    return same or alike or blocks


def _accuracy(
    expected: Expected, results: Mapping[str, _Result], intrinsics: Mapping[str, float]
) -> tuple[bool, float]:
    """Whether each output is near its float64 value, and the largest error: among those that are not, if any.

    The evaluator's values stand in for any `results` that are missing.
    """
    note("evaluating the reference in float64")
    within_limit, past_limit = [0.0], []
    for output in expected.program.outputs:
        if output.dtype not in FLOATS:
            continue
        got = results.get(output.name) or _Result(expected.values[output.name])
        error = float64_error(got.values, expected.exact[output.name], got.among)
        if error <= error_limit(expected.program, output, intrinsics):
            within_limit.append(error)
        else:
            past_limit.append(error)
    return not past_limit, max(past_limit or within_limit)
