"""Intrinsics as data: the loop nest that one means, where its operands must be, and its code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Expr, Load
from workbench.ir.index import Var

Digits = tuple[tuple[int, int, int], ...]
"""The digits of a number, least significant first. `(dimension, step, count)` is `index[dimension] // step % count`."""


def _values_of(digits: Digits) -> int:
    """How many numbers the digits can spell."""
    return prod(count for _, _, count in digits)


@dataclass(frozen=True, slots=True)
class Operand:
    """What an intrinsic needs of one array. Its code gets a pointer to the array's first element.

    `scope` is where it must be, if that matters. `strides` are in elements; each None is passed to the code, as
    `<array>_stride<dimension>`. By default that is all but the last, which is 1. `alignment` is in bytes.

    With `lanes`, a warp runs the intrinsic together, and each lane gets a pointer to the elements whose digits spell
    its number. With `slots` too, the array is a fragment: those elements are in that lane's registers, in that order.
    """

    scope: str | None = None
    strides: tuple[int | None, ...] | None = None
    alignment: int = 1
    lanes: Digits = ()
    slots: Digits | None = None

    def strides_for(self, rank: int) -> tuple[int | None, ...]:
        """`strides`, or their default for an array of `rank` dimensions."""
        if self.strides is not None:
            return self.strides
        return tuple(1 if dimension == rank - 1 else None for dimension in range(rank))


@dataclass(frozen=True, eq=False)
class Form:
    """Does `target = value` at every point of `axes`, by one call of `function`.

    `operands` are in the order of the function's parameters. With no `body`, the `preamble` defines the function.
    It runs on targets of these `kinds` that have all that it `needs`. `rounding` is the relative error that it adds.
    The order of the axes `in_order` matters: they update one element, and not as a sum does.
    """

    axes: tuple[Var, ...]
    target: Load
    value: Expr
    operands: Mapping[Buffer, Operand]
    function: str
    body: str = ""
    preamble: str = ""
    kinds: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    rounding: float = 0.0
    in_order: tuple[Var, ...] = ()

    @property
    def lanes(self) -> int:
        """How many threads run it together."""
        return max(_values_of(operand.lanes) for operand in self.operands.values())

    def part_shape(self, array: Buffer) -> tuple[int, ...]:
        """The shape of what one thread's pointer leads to, for an array that is not a fragment."""
        shape = list(array.shape)
        for dimension, step, _ in self.operands[array].lanes:
            shape[dimension] = min(shape[dimension], step)
        return tuple(shape)

    def open_strides(self, array: Buffer) -> list[int]:
        """The dimensions whose strides are arguments of the function."""
        operand = self.operands[array]
        if operand.slots is not None:
            return []
        shape = self.part_shape(array)
        strides = operand.strides_for(len(shape))
        return [dimension for dimension, stride in enumerate(strides) if stride is None and shape[dimension] > 1]


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A name for one or more forms, of which a loop nest gets the first that it matches.

    `name` is what `tensorize` takes, and `summary` says in a line what it does.
    """

    name: str
    forms: tuple[Form, ...]
    summary: str = ""

    def __repr__(self) -> str:
        return self.name
