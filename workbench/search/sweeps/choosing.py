"""Which of a schedule's factors to sweep when the user names none."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from workbench.analysis.roles import is_spatial
from workbench.errors import WorkbenchError
from workbench.ir.nodes import THREAD_TAGS, VIRTUAL_TAGS, Site
from workbench.ir.program import Program
from workbench.runtime.build import build
from workbench.runtime.worker import AbandonedError
from workbench.schedule import Schedule
from workbench.search.sweeps.listing import Factor
from workbench.search.sweeps.variants import Variants
from workbench.targets import Target

# How a tile's loops run, the most telling first: a thread's own tile, and then the thread block's.
_TILE_KINDS = (*VIRTUAL_TAGS, "unrolled", "vectorized", *THREAD_TAGS, "serial")
_MOST_PROBES = 12


def likeliest(sch: Schedule, among: Sequence[Factor], target: Target) -> list[Factor]:
    """Up to two, in the steps' order. At best they are the sides of the busiest block's tile.

    One that cannot change alone, such as a width that two loops must share, would give a field of refusals. It is
    passed over, unless nothing builds anyway.
    """
    varied = [factor for factor in among if len(factor.values) > 1]
    if len(varied) < 2:
        return varied or list(among[:1])
    tiles = [factor for factor in varied if factor.step.move and factor.place.parameter == "block_tile"]
    if tiles:
        return _sides_of_main_tile(varied, tiles)
    ranked = sorted(varied, key=lambda factor: _rank(factor, sch.program))
    chosen: list[Factor] = []
    for factor in ranked[:_MOST_PROBES]:
        if len(chosen) < 2 and _is_of_another_step(factor, chosen) and _can_change(sch, factor, target):
            chosen.append(factor)
    if not chosen:
        chosen = ranked[:1]
        chosen += [factor for factor in ranked if _is_of_another_step(factor, chosen)][:1]
    return [factor for factor in among if factor in chosen]


def _sides_of_main_tile(among: Sequence[Factor], tiles: Sequence[Factor]) -> list[Factor]:
    """The last two of the busiest block's `block_tile`, or its only one and the `thread_tile`."""

    def work(factor: Factor) -> int:
        assert factor.step.move
        return _work(factor.step.block_named(factor.step.move.arguments["block"]))

    step = max(tiles, key=work).step
    sides = [factor for factor in tiles if factor.step is step]
    return sides[-2:] if len(sides) > 1 else [factor for factor in among if factor.step is step][:2]


def _work(site: Site) -> int:
    return prod(axis.extent for axis in site.block.axes)


def _is_of_another_step(factor: Factor, others: Sequence[Factor]) -> bool:
    return all(factor.step is not other.step for other in others)


def _rank(factor: Factor, program: Program) -> tuple[float, ...]:
    if factor.loop is None or factor.runs_as not in _TILE_KINDS:
        return (1, factor.runs_as == "tensorized")  # an intrinsic takes only its own sizes
    work = max(_work(site) for site in program.sites if factor.loop in site.vars)
    is_reduction = not is_spatial(program.loop(factor.loop))
    return (0, -work, is_reduction, factor.value == 1, _TILE_KINDS.index(factor.runs_as))


def _can_change(sch: Schedule, factor: Factor, target: Target) -> bool:
    """Whether it builds with the next smaller value, or if there is none, the next larger."""
    at = factor.values.index(factor.value)
    neighbour = factor.values[at - 1 if at else 1]
    try:
        build(Variants(sch, [factor], target)(**{factor.name: neighbour}), target)
    except AbandonedError:
        raise
    except WorkbenchError:
        return False
    return True
