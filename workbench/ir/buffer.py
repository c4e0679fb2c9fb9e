"""Buffers, and where their elements are kept."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from workbench.ir.dtypes import itemsize
from workbench.ir.index import Index, Var

SCOPES = ("global", "shared", "local", "warp", "constant")


@dataclass(frozen=True, slots=True)
class Layout:
    """Element `axes` is stored at `position`, a one-to-one map. Only lowering applies it."""

    axes: tuple[Var, ...]
    position: tuple[Index, ...]

    def apply(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        """The stored position of the element `indices`."""
        values = dict(zip(self.axes, indices, strict=True))
        return tuple(index.substitute(values) for index in self.position)


@dataclass(frozen=True, slots=True)
class Alignment:
    """The stride of stored dimension `axis` is padded until `stride % factor == offset`."""

    axis: int
    factor: int
    offset: int


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array called `name`. Blocks index it by `shape`, whatever its `layout`, `alignments` or swizzle.

    `dtype` is its element type, and `scope` is "global", "shared", "local", "warp" or "constant". A `constant`
    input is the same on every call. A `rolling` buffer is stored in a ring, where that is proved to lose nothing.
    A buffer is equal only to itself.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    scope: str = "global"
    constant: bool = False
    layout: Layout | None = None
    alignments: tuple[Alignment, ...] = ()
    swizzled: bool = False
    rolling: bool = False

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes, without padding."""
        return self.size * itemsize(self.dtype)

    def __repr__(self) -> str:
        return self.name
