"""From a point to code that is ready to compile. What breaks a limit of the target is refused here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

from workbench.errors import WorkbenchError
from workbench.intrinsics.registry import defined
from workbench.ir.intrinsic import Intrinsic
from workbench.ir.memo import clear_memoized
from workbench.runtime.build import build
from workbench.runtime.jobs import for_evaluating
from workbench.runtime.kernel import Kernel
from workbench.search.features import Features, features
from workbench.search.records import code_digest, program_digest
from workbench.search.spaces import Point, Space
from workbench.search.trials import Work, estimated_us
from workbench.targets import Target

# Candidates share few analyses, so those of earlier ones would only take up memory.
_CANDIDATES_BETWEEN_CLEARINGS = 16
_candidates_made = count(1)  # in this process


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """Points that give the same `code`, which is a digest, are tried only once. `prior_us` is the quick estimate."""

    point: Point
    trace: str
    code: str
    features: Features
    work: Work
    prior_us: float | None


def work_of(kernel: Kernel) -> Work:
    """What a trial needs of the kernel, in a form that can be sent to another process."""
    module = replace(kernel.module, origins=())
    program = for_evaluating(kernel.program)
    reference = for_evaluating(kernel.reference)
    return Work(module, program, reference, program_digest(kernel.reference))


def make_candidate(space: Space, point: Point, target: Target, to_estimate: bool = False) -> Candidate:
    """Schedule and lower a point. A refusal of either is a WorkbenchError."""
    if next(_candidates_made) % _CANDIDATES_BETWEEN_CLEARINGS == 0:
        clear_memoized()
    sch, point = space.realise(point)
    kernel = build(sch, target)
    code = code_digest(kernel.module)
    work = work_of(kernel)
    if to_estimate:
        work = replace(work, lowered=kernel._lowered)
    return Candidate(point, sch.trace.as_python(), code, features(kernel, point.choices), work, _prior_us(kernel))


def _prior_us(kernel: Kernel) -> float | None:
    """None for another target than CUDA, and for a kernel outside the model, which a device may yet run."""
    try:
        return estimated_us(kernel.estimate(quick=True))
    except WorkbenchError:
        return None


def make_in_builder(
    intrinsics: Mapping[str, Intrinsic], space: Space, point: Point, target: Target, to_estimate: bool
) -> Candidate:
    """`make_candidate` in a builder process, which must be given the user's `intrinsics`: a trace only names them."""
    defined.clear()
    defined.update(intrinsics)
    return make_candidate(space, point, target, to_estimate)
