"""Shapes as functions of the batch size, so that one compiled graph can serve every batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from workbench.interop.operator.batches import Shapes


class _Size(NamedTuple):
    per_item: int
    fixed: int


_Sizes = tuple[tuple[_Size, ...], ...]


@dataclass(frozen=True, slots=True)
class Scaling:
    """Each size of the inputs and outputs is fixed, or a multiple of the batch size, which may be a symbol."""

    inputs: _Sizes
    outputs: _Sizes

    @staticmethod
    def between(inputs: Shapes, outputs: Shapes, other_inputs: Shapes, other_outputs: Shapes) -> Scaling | None:
        """The only one that can hold for the shapes at two batch sizes. Whether it does is for `holds` to say."""
        if list(map(len, outputs)) != list(map(len, other_outputs)):
            return None
        batch = next(size for size, other in zip(chain(*inputs), chain(*other_inputs), strict=True) if size != other)

        def sizes(shape: tuple[int, ...], other_shape: tuple[int, ...]) -> tuple[_Size, ...]:
            pairs = zip(shape, other_shape, strict=True)
            return tuple(_Size(0, size) if size == other else _Size(size // batch, 0) for size, other in pairs)

        return Scaling(tuple(map(sizes, inputs, other_inputs)), tuple(map(sizes, outputs, other_outputs)))

    def batch_of(self, inputs: Sequence[Sequence[Any]]) -> Any:
        return next(given for given, size in zip(chain(*inputs), chain(*self.inputs), strict=True) if size.per_item)

    def inputs_at(self, batch: Any) -> Shapes:
        return _at(self.inputs, batch)

    def outputs_at(self, batch: Any) -> Shapes:
        return _at(self.outputs, batch)

    def holds(self, inputs: Shapes, outputs: Shapes) -> bool:
        """It says nothing of inputs that have changed along another axis, and so holds for them."""
        batch = self.batch_of(inputs)
        return inputs != self.inputs_at(batch) or outputs == self.outputs_at(batch)


def _at(shapes: _Sizes, batch: Any) -> Shapes:
    return tuple(tuple(size.per_item * batch if size.per_item else size.fixed for size in shape) for shape in shapes)
