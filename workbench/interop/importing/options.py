"""How the user wants convolutions to be taken."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean


class Options:
    """The tiles and the points of `wb.from_torch`, each by the name of a layer or of a module around it."""

    def __init__(self, winograd: object, points: object, channels_last: object) -> None:
        if not isinstance(channels_last, bool):
            raise WorkbenchError(f"channels_last must be True or False, not {channels_last!r:.80}.")
        if points is not None and winograd is None:
            raise WorkbenchError("points are those of a Winograd convolution. Give its tile too, as in winograd=4.")
        self.channels_last = channels_last
        self._tiles = _by_name(winograd, "winograd")
        self._points = _by_name(points, "points")

    def tile(self, layer: str) -> Any:
        return _nearest(self._tiles, layer)

    def points(self, layer: str) -> Any:
        return _nearest(self._points, layer)

    def names_itself(self, layer: str) -> bool:
        return layer in self._tiles

    def require_all_used(self, convolutions: Mapping[str, bool]) -> None:
        """`convolutions` tells, for each layer that has any, whether one was taken as Winograd's."""
        for name in (*self._tiles, *self._points):
            if name and not _inside(name, convolutions):
                known = {scope for layer in convolutions for scope in _scopes(layer) if scope}
                raise WorkbenchError(f"The model has no convolution in {name!r:.80}. {did_you_mean(name, known)}")
        for name, tile in self._tiles.items():
            if tile is not None and not any(convolutions[layer] for layer in _inside(name, convolutions)):
                raise WorkbenchError(
                    f"No convolution in {name or 'the model'} was taken as Winograd's, which suits those of 3×3 with "
                    "stride 1 that are not dilated, depthwise or transposed. For another kernel or stride 2, name the "
                    "layer itself, as in winograd={'conv1': 2}."
                )


def _by_name(value: object, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        return {"": deepcopy(value)}
    if not all(isinstance(name, str) for name in value):
        raise WorkbenchError(f"The keys of {what} must be names of layers, as in model.named_modules().")
    return deepcopy(dict(value))


def _scopes(layer: str) -> list[str]:
    """layer1.0.conv1   ->   layer1.0.conv1, layer1.0, layer1 and the empty name"""
    parts = layer.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), -1, -1)]


def _nearest(by_name: Mapping[str, Any], layer: str) -> Any:
    return next((by_name[scope] for scope in _scopes(layer) if scope in by_name), None)


def _inside(name: str, layers: Collection[str]) -> list[str]:
    return [layer for layer in layers if name in _scopes(layer)]
