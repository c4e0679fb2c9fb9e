"""From a point to code that is ready to compile. What breaks a limit of the target is refused here."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count

from workbench.intrinsics.registry import defined
from workbench.ir.intrinsic import Intrinsic
from workbench.runtime.build import build
from workbench.runtime.jobs import for_evaluating
from workbench.runtime.kernel import Kernel
from workbench.search.features import Features, features
from workbench.search.records import code_digest, program_digest
from workbench.search.spaces import Point, Space
from workbench.search.trials import Work
from workbench.targets import Target

_CANDIDATES_REMEMBERED = 16
_made = count(1)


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
    if next(_made) % _CANDIDATES_REMEMBERED == 0:
        _forget_analyses()
    sch, point = space.realise(point)
    kernel = build(sch, target)
    code = code_digest(kernel.module)
    return Candidate(point, sch.trace.as_python(), code, features(kernel, point.choices), work_of(kernel))


def make_in_builder(intrinsics: Mapping[str, Intrinsic], space: Space, point: Point, target: Target) -> Candidate:
    """A trace only names the user's `intrinsics`, which were defined in another process."""
    defined.clear()
    defined.update(intrinsics)
    return make_candidate(space, point, target)


def _forget_analyses() -> None:
    """Empty the compiler's bounded caches. They are sized for one large program, and would fill with dead ones."""
    for name, module in sys.modules.copy().items():
        for value in vars(module).copy().values() if name.startswith("workbench.") else ():
            if hasattr(type(value), "cache_info") and value.cache_info().maxsize:
                value.cache_clear()
