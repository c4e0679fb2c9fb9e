"""The configurations that tuning tries for a workload, and the key under which it files the best."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple

from workbench.ops.spatial_pack.config import LANES, Config, Workload, divisors_up_to

_FEWEST_CHOICES = 5


def workload_key(work: Workload, blocked: Config | None = None) -> tuple[object, ...]:
    """For plain NCHW arrays, or for those in the layouts of `blocked`. Stored records hold it."""
    layouts = [name for _, name in work.layouts(blocked)] if blocked else ["NCHW", "OIHW", "NCHW"]
    return "conv2d_spatial_pack", *layouts, *astuple(work)


def knob_values(work: Workload) -> dict[str, list[int]]:
    rows, columns = work.along_h.outputs, work.along_w.outputs
    output_chunks = [size for size in divisors_up_to(work.co, 64) if size >= min(work.co, 8)]
    return {
        "tile_ic": divisors_up_to(work.ci, 32),
        "tile_oc": output_chunks or [1, work.co],
        "block_oh": _patch_sides(rows, range(2, rows)),
        "block_ow": _patch_sides(columns, range(min(columns - 1, LANES), 1, -1)),
    }


def _patch_sides(outputs: int, spares: Iterable[int]) -> list[int]:
    """The sides that leave no tail, largest first, and then enough of `spares` to give a choice."""
    sides = divisors_up_to(outputs, LANES)[::-1]
    for spare in spares:
        if len(sides) >= _FEWEST_CHOICES:
            break
        if spare not in sides:
            sides.append(spare)
    return sides
