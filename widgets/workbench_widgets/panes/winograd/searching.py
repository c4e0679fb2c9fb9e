"""The points that a search offers for a variant's tile and type."""

from __future__ import annotations

from collections.abc import Callable
from math import isfinite
from typing import NamedTuple

from workbench.ops.winograd.algorithms import per_axis
from workbench.winograd import search_points
from workbench.winograd.naming import error_text, points_text
from workbench_widgets.panes.winograd.figures import assessed
from workbench_widgets.panes.winograd.variant import Layer, Variant
from workbench_widgets.state import View


class Standing(NamedTuple):
    """Where a variant lies in the trade-off. `value` is its error, or for integers the most bits of any stage."""

    value: float
    cost: int
    variant: Variant

    @property
    def is_drawn(self) -> bool:
        return isfinite(self.value) and self.value > 0

    def view(self, chosen: Variant) -> View:
        variant = self.variant
        points = [points_text(each.points) for each in per_axis(**variant.options) if each.points]
        return {
            "points": "; ".join(dict.fromkeys(points)) or "none",
            "value": self.value,
            "text": f"{self.value} bits" if variant.is_integer else error_text(self.value),
            "cost": self.cost,
            "scaled": bool(variant.scales),
            "is_default": variant == variant.with_default_points,
            "chosen": variant == chosen,
        }


def standing(layer: Layer, variant: Variant) -> Standing:
    found = assessed(layer, variant)
    return Standing(max(found.bits.values()) if found.bits else found.error, found.cost, variant)


def searched(layer: Layer, usual: Variant, is_wanted: Callable[[], bool]) -> list[Standing] | None:
    """The best first, or None if it is no longer wanted.

    The search has a sample of its own. Each is assessed again, so that a click on it shows the figures that it had.
    """
    tile, kernel, stride = map(usual.both, ("tile", "kernel", "stride"))
    variants = []
    for candidate in search_points(tile, kernel, usual.dtype, channels=layer.channels, stride=stride):
        for scales in dict.fromkeys([None, candidate.scales]):
            algorithms = per_axis(tile, kernel, stride, candidate.points, scales, usual.dtype)
            variants.append(Variant.of(algorithms, stride, usual.dtype))
    found = []
    for variant in dict.fromkeys(variants):
        if not is_wanted():
            return None
        found.append(standing(layer, variant))
    return sorted((each for each in found if each.is_drawn), key=lambda each: (each.value, each.cost))
