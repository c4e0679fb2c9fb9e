"""The rows of a comparison, from the several ways in which a caller may ask for them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.convolution import Pair
from workbench.ops.winograd.algorithms import Algorithms, per_axis
from workbench.ops.winograd.matrices import is_list
from workbench.winograd.assessment import checked_dtype
from workbench.winograd.candidates import Candidate, PointSearch
from workbench.winograd.naming import name_of

_OPTIONS = ("tile", "points", "scales", "dtype", "layout", "fused")
_DEFAULT_TILE = 4


@dataclass(frozen=True, slots=True)
class Variant:
    """One way to compute a layer. `fused` holds a wish for each row that it gets."""

    kernel: Pair
    stride: Pair
    dtype: str
    layout: str
    fused: tuple[bool | None, ...]
    label: str = ""
    tile: Pair = _DEFAULT_TILE
    points: Any = None
    scales: Any = None

    @property
    def axes(self) -> Algorithms:
        return per_axis(self.tile, self.kernel, self.stride, self.points, self.scales, self.dtype)

    @property
    def name(self) -> str:
        return f"{name_of(self.axes)} {self.label}".rstrip()


def fusion_wishes(fused: object) -> tuple[bool | None, ...]:
    if fused is None or isinstance(fused, bool):
        return (fused,)
    if isinstance(fused, str) and fused == "both":
        return False, True
    raise WorkbenchError(f"fused must be True, False, 'both' or None, not {fused!r:.60}.")


def variants_of(base: Variant, tiles: object, points: object, variants: object) -> list[Variant]:
    """In order of the size of their transformed tiles."""
    if isinstance(tiles, str) or not is_list(tiles):
        raise WorkbenchError(f"tiles must be a list, such as [2, 4] or [(4, 2)], not {tiles!r:.60}.")
    found = [replace(base, tile=tile) for tile in tiles]
    for name, own in _named_points(points).items():
        found.append(_with_options(base, name, {"points": own}))
    if variants is not None and not isinstance(variants, Mapping):
        raise WorkbenchError("variants must be a dictionary from a name to a dictionary of options.")
    for name, options in (variants or {}).items():
        if not isinstance(options, Mapping) or not set(options).issubset(_OPTIONS):
            raise WorkbenchError(
                f"The variant {name!r:.60} must be a dictionary with some of {', '.join(_OPTIONS)}, not "
                f"{options!r:.80}."
            )
        found.append(_with_options(base, name, options))
    return sorted(found, key=lambda variant: prod(axis.alpha for axis in variant.axes))


def _named_points(points: object) -> Mapping[Any, Any]:
    if points is None:
        return {}
    if isinstance(points, Mapping):
        return points
    if isinstance(points, PointSearch | Candidate):
        return {"searched": points}
    if isinstance(points, Sequence) and points and all(isinstance(each, Candidate) for each in points):
        return {f"searched {place}": each for place, each in enumerate(points)}
    raise WorkbenchError("points must be a dictionary from a name to a list of points, or results of search_points.")


def _with_options(base: Variant, name: object, options: Mapping[str, Any]) -> Variant:
    changes = dict(options)
    if "dtype" in options:
        changes["dtype"] = checked_dtype(options["dtype"])
    if "fused" in options:
        changes["fused"] = fusion_wishes(options["fused"])
    points = options.get("points")
    if isinstance(points, PointSearch):
        points = points[0]
    if isinstance(points, Candidate):
        points = points.points
    if points is not None and "tile" not in options:
        changes["tile"] = _tile_for(points, base, name)
    return replace(base, label=str(name), **{**changes, "points": points})


def _tile_for(points: object, base: Variant, name: object) -> Pair:
    """Each point more makes a tile one larger."""
    if isinstance(points, str):
        points = points.split(",")
    if not is_list(points):
        raise WorkbenchError(f"{name!r:.60} must be given a list of points, not {points!r:.60}.")
    usual = per_axis(_DEFAULT_TILE, base.kernel, base.stride)
    is_pair = len(points) == 2 and any(each is None or is_list(each) for each in points)
    tiles = []
    for axis, own in zip(usual, points if is_pair else (points, points), strict=True):
        if own is None or (axis.alpha == 1 and not is_pair):
            tiles.append(axis.tile)
        else:
            count = np.size(own.split(",") if isinstance(own, str) else np.array(own, dtype=object))
            tiles.append(axis.tile + count - len(axis.points))
    return tiles[0], tiles[1]
