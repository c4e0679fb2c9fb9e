"""What lowering adds to a buffer."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.buffer import Buffer
from workbench.ir.simplify import interval


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PitchedBuffer(Buffer):
    """A flat shared buffer that is still to be swizzled. Its rows start `pitch` bytes apart."""

    pitch: int


def flat_size(buffer: Buffer) -> int:
    """The elements that a compacted buffer takes, padding included."""
    assert buffer.layout
    _, last = interval(buffer.layout.position[0])
    return last + 1
