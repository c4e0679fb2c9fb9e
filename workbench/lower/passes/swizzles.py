"""Rotates the rows of swizzled buffers. It comes after vectors are formed, so that each of those stays in one piece.

Rows whose starts repeat every so many bytes of the banks are cut into stretches of that length. Within a stretch,

    piece p   ->   piece (p + turn) % pieces,   where `turn` rises by one each time that the banks come round.

The turn is the same in all of a stretch, so that is a permutation of it, and every access goes through the same one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from workbench.errors import BuildError
from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.index import Index
from workbench.ir.simplify import simplify
from workbench.lower.buffers import PitchedBuffer
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import addressed, aligned_copies, flat, swizzled
from workbench.lower.state import State
from workbench.lower.statements import Call, Copy, For, Statement, Store, allocated_in, map_loads, rebuild_root, stores

_BANK, _ALL_BANKS = 4, 128  # in bytes


@dataclass(frozen=True, slots=True)
class _Rotation:
    """Stretches of `count` pieces, of `piece` elements each, turn by one more every `period` elements."""

    piece: int
    count: int
    period: int

    def apply(self, offset: Index) -> Index:
        turn = offset.digit(self.period)
        position = offset.digit(self.piece, self.count)
        moved = (position + turn).digit(1, self.count) - position
        return simplify(offset + moved * self.piece)


@launch_pass(requires=[flat, addressed, aligned_copies], provides=[swizzled])
def swizzle(function: Function, state: State) -> Function:
    """Rotates the rows of swizzled buffers, in pieces as wide as their widest access."""
    root = function.root
    pitched = [buffer for buffer in allocated_in(root) if isinstance(buffer, PitchedBuffer)]
    if not pitched:
        return function

    piece_bytes = _widest_accesses(root, pitched)
    rotations: dict[Buffer, _Rotation] = {}
    plain: dict[Buffer, Buffer] = {}
    for buffer in pitched:
        size = buffer.size
        rotation = _rotation(buffer, piece_bytes[buffer])
        if rotation:
            rotations[buffer] = rotation
            size = round_up(size, rotation.piece * rotation.count)  # the last stretch turns too, so it must be whole
        plain[buffer] = Buffer(buffer.name, (size,), buffer.dtype, buffer.scope)

    def rotated(load: Load) -> Load:
        if load.buffer not in plain:
            return load
        (offset,) = load.indices
        if load.buffer in rotations:
            offset = rotations[load.buffer].apply(offset)
        return Load(plain[load.buffer], (offset,))

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, allocates=tuple(plain.get(buffer, buffer) for buffer in statement.allocates))
        return map_loads(statement, rotated) if isinstance(statement, Store) else statement

    return function.with_root(rebuild_root(root, rule))


def _rotation(buffer: PitchedBuffer, piece_bytes: int) -> _Rotation | None:
    stretch_bytes = gcd(buffer.pitch, _ALL_BANKS)
    if stretch_bytes < 2 * piece_bytes:
        return None
    item = itemsize(buffer.dtype)
    rows_per_turn = _ALL_BANKS // stretch_bytes
    return _Rotation(piece_bytes // item, stretch_bytes // piece_bytes, buffer.pitch // item * rows_per_turn)


def _widest_accesses(root: For, buffers: Sequence[Buffer]) -> dict[Buffer, int]:
    """In bytes, and at least one bank."""
    widest = {buffer: max(_BANK, itemsize(buffer.dtype)) for buffer in buffers}
    for store in stores(root):
        if isinstance(store, Copy):
            for buffer in store.buffers:
                if buffer in widest:
                    widest[buffer] = max(widest[buffer], store.lanes * itemsize(buffer.dtype))
        elif isinstance(store, Call):
            for role, load in store.operands.items():
                if load.buffer in widest:
                    widest[load.buffer] = max(widest[load.buffer], _operand_bytes(store, role))
    return widest


def _operand_bytes(call: Call, role: Buffer) -> int:
    """The aligned piece that holds an operand. One that is spread any wider would be torn apart."""
    operand = call.form.operands[role]
    shape = call.form.part_shape(role)
    strides = operand.strides_for(len(shape))
    is_contiguous = all(size == 1 or stride == 1 for size, stride in zip(shape, strides, strict=True))
    if not is_contiguous or prod(shape) * itemsize(role.dtype) > operand.alignment:
        raise BuildError(
            f"{call.operands[role].buffer.name} cannot be swizzled: {call.block.intrinsic} takes it by a pointer and "
            "strides, and not in aligned pieces. Use storage_align instead."
        )
    return operand.alignment
