"""From a point to code that is ready to compile. What breaks a limit of the target is refused here."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.runtime.build import build
from workbench.runtime.jobs import for_evaluating
from workbench.runtime.kernel import Kernel
from workbench.runtime.records import digest, program_digest
from workbench.runtime.trials import Work
from workbench.search.features import Features, features
from workbench.search.spaces import Point, Space
from workbench.targets import Target


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """Points that give the same `code`, which is a digest, are measured only once."""

    point: Point
    trace: str
    code: str
    features: Features
    work: Work


def work_of(kernel: Kernel) -> Work:
    program, reference = for_evaluating(kernel.program), for_evaluating(kernel.reference)
    return Work(replace(kernel.module, origins=()), program, reference, program_digest(kernel.reference))


def make_candidate(space: Space, point: Point, target: Target) -> Candidate:
    sch, point = space.realise(point)
    kernel = build(sch, target)
    code = digest(kernel.source, repr(kernel.module.steps))
    return Candidate(point, sch.trace.as_python(), code, features(kernel, point.choices), work_of(kernel))
