"""Postprocessors that change nothing, and refuse a candidate that is past its target's limits."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Self

from workbench.errors import BuildError, ScheduleError
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import HARDWARE_TAGS, THREAD_TAGS, VIRTUAL_TAGS, Loop, Site, loops_of
from workbench.rules.common.queries import iterations
from workbench.rules.metaschedule.rule import Postprocessor
from workbench.rules.metaschedule.tiling import FEWEST_THREADS, MOST_THREADS
from workbench.runtime.build import build
from workbench.runtime.limits import launch_needs
from workbench.schedule import Schedule
from workbench.targets import Target
from workbench.targets.devices import VECTOR_BYTES

_MOST_VIRTUAL_THREADS = 8
# A launch has the same shape and shared memory on every GPU, so the roomiest one measures them for all.
_ROOMY_GPU = "cuda -arch=sm_90"


@dataclass
class VerifyGPUCode(Postprocessor):
    """Refuses a candidate that does not lower, or has too many threads, virtual threads, shared bytes or lanes."""

    def initialize(self, target: Target | str | None) -> Self:
        super().initialize(target)
        self.thread_limit()  # refuses a target that is no GPU
        return self

    def apply(self, sch: Schedule) -> None:
        most_threads = self.thread_limit()
        assert self.target and self.target.max_shared_memory_per_block is not None
        for site in sch.program.sites:
            check_block(site)
        for nest in sch.program.body:
            if isinstance(nest, Loop):
                _check_one_extent_for_each_axis(nest)
        try:
            launches = launch_needs(sch.program, Target(_ROOMY_GPU))
        except BuildError as error:
            raise ScheduleError(str(error)) from None
        for launch in launches:
            owner = f"The launch {launch.name}"
            _require_within(owner, launch.threads, "threads in a block", most_threads)
            _require_within(owner, launch.shared_bytes, "shared bytes", self.target.max_shared_memory_per_block)


def _require_within(owner: str, count: int, what: str, limit: int) -> None:
    if count > limit:
        raise ScheduleError(f"{owner} has {count:,} {what}, and the limit is {limit:,}.")


def check_block(site: Site) -> None:
    """The limits that can be read off one block's loops."""
    block = site.block
    extents = {loop.kind: loop.extent for loop in site.loops if loop.kind in THREAD_TAGS}  # a tag counts once
    threads = prod(extents.values())
    fewest = block.annotations.get(FEWEST_THREADS, 1)
    most = block.annotations.get(MOST_THREADS, threads)
    if not isinstance(fewest, int) or not isinstance(most, int) or not fewest <= threads <= most:
        raise ScheduleError(f"{block.name} has {threads:,} threads, and its tiling asks for {fewest} to {most}.")
    virtual = iterations(loop for loop in site.loops if loop.kind in VIRTUAL_TAGS)
    _require_within(block.name, virtual, "virtual threads", _MOST_VIRTUAL_THREADS)
    lanes = iterations(loop for loop in site.loops if loop.kind == "vectorized")
    widest = max(itemsize(buffer.dtype) for buffer in (block.buffer, *block.inputs))
    _require_within(block.name, lanes * widest, "bytes in a vector", VECTOR_BYTES)


def _check_one_extent_for_each_axis(nest: Loop) -> None:
    first: dict[str, Loop] = {}
    for loop in loops_of((nest,)):
        if loop.kind not in HARDWARE_TAGS:
            continue
        other = first.setdefault(loop.kind, loop)
        if other.extent != loop.extent:
            raise ScheduleError(
                f"One launch binds {loop.kind} to {other.name} of {other.extent} and {loop.name} of {loop.extent}.",
                where=[other.name, loop.name],
            )


@dataclass
class VerifyVTCMLimit(Postprocessor):
    """Refuses a candidate whose on-chip buffers, those in the `shared` scope, outgrow the target's `vtcm_capacity`."""

    def apply(self, sch: Schedule) -> None:
        on_chip = any(buffer.scope == "shared" for buffer in sch.program.buffers)
        if on_chip and self.target and self.target.vtcm_capacity:
            try:
                build(sch, self.target)
            except BuildError as error:
                raise ScheduleError(str(error)) from None
