"""Stages that are made and read by the names of their axes, so that each is written once for every layout."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from types import SimpleNamespace

from workbench.frontend.expressions.tensors import Tensor, compute
from workbench.frontend.expressions.values import Value

Index = Value | int


class At(SimpleNamespace):
    """An element's index along each axis, by the axis's name. Along one that its stage lacks, that is 0."""

    def __getattr__(self, axis: str) -> Index:
        return 0

    def but(self, **changes: Index) -> At:
        return At(**(vars(self) | changes))


def stage(
    name: str,
    axes: Sequence[str],
    shape: Sequence[int],
    element: Callable[[At], object],
    annotations: Mapping[str, str] | None = None,
) -> Tensor:
    def in_order(*indices: Value) -> object:
        return element(At(**dict(zip(axes, indices, strict=True))))

    # `compute` names the loops after the function's parameters.
    vars(in_order)["__signature__"] = Signature([Parameter(axis, Parameter.POSITIONAL_ONLY) for axis in axes])
    return compute(tuple(shape), in_order, name, annotations)


@dataclass(frozen=True, slots=True)
class Stages:
    """An axis that has no extent is left out of every stage, as the height is in one dimension."""

    axes: Mapping[str, str]
    """Of each stage, in the order in which they are stored. They also name its loops."""
    extents: Mapping[str, int]

    def sized(self, **extents: int) -> Stages:
        return replace(self, extents={**self.extents, **extents})

    def _axes(self, kind: str) -> list[str]:
        return [axis for axis in self.axes[kind].split() if axis in self.extents]

    def shape(self, kind: str) -> tuple[int, ...]:
        return tuple(self.extents[axis] for axis in self._axes(kind))

    def index(self, kind: str, at: At) -> tuple[Index, ...]:
        return tuple(getattr(at, axis) for axis in self._axes(kind))

    def compute(
        self, kind: str, element: Callable[[At], object], annotations: Mapping[str, str] | None = None, name: str = ""
    ) -> Tensor:
        return stage(name or kind, self._axes(kind), self.shape(kind), element, annotations)
