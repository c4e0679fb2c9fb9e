"""Rotates the rows of swizzled buffers. It comes after vectors are formed, so that each of those stays in one piece."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import gcd, prod

from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.simplify import simplify
from workbench.lower.statements import Call, Copy, For, Statement, Store, map_loads, owned, rebuild_root, stores

_BANK, _ALL_BANKS = 4, 128  # in bytes


def row_pitches(root: For) -> dict[str, int]:
    """The bytes from one row to the next in each swizzled buffer, by name. Flattening forgets them."""
    pitches = {}
    for buffer in owned(root):
        if buffer.swizzled and buffer.layout:
            strides = [stride for _, stride in buffer.layout.position[0].terms if stride > 1]
            pitches[buffer.name] = min(strides, default=1) * itemsize(buffer.dtype)
    return pitches


def swizzle(root: For, pitches: Mapping[str, int]) -> For:
    """Rows whose starts repeat every so many bytes of the banks are rotated within stretches of that length."""
    if not pitches:
        return root
    pieces = {b: max(_BANK, itemsize(b.dtype)) for b in owned(root) if b.scope == "shared" and b.name in pitches}
    for store in stores(root):
        for buffer, size in _widths(store, pieces).items():
            pieces[buffer] = max(pieces[buffer], size)

    stretches = {b: stretch for b in pieces if (stretch := gcd(pitches[b.name], _ALL_BANKS)) >= 2 * pieces[b]}
    # The last row is rotated too, so it must be whole.
    padded = {b: replace(b, shape=(b.size + -b.size % (stretches[b] // itemsize(b.dtype)),)) for b in stretches}

    def rotated(load: Load) -> Load:
        buffer, size, (offset,) = load.buffer, itemsize(load.dtype), load.indices
        if buffer not in stretches:
            return load
        piece, count = pieces[buffer] // size, stretches[buffer] // pieces[buffer]
        turn = offset.digit(pitches[buffer.name] // size * _ALL_BANKS // stretches[buffer])
        moved = (offset.digit(piece, count) + turn).digit(1, count) - offset.digit(piece, count)
        return Load(padded[buffer], (simplify(offset + moved * piece),))

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, owns=tuple(padded.get(buffer, buffer) for buffer in statement.owns))
        return map_loads(statement, rotated) if isinstance(statement, Store) else statement

    return rebuild_root(root, rule)


def _widths(store: Store, swizzled: Mapping[Buffer, int]) -> dict[Buffer, int]:
    if isinstance(store, Copy):
        return {x.buffer: store.lanes * itemsize(x.dtype) for x, _, _ in store.touches if x.buffer in swizzled}
    if not isinstance(store, Call):
        return {}
    widths = {}
    for own, load in ((own, load) for own, load in store.operands.items() if load.buffer in swizzled):
        operand, shape = store.form.operands[own], store.form.part_shape(own)
        strides = (stride for size, stride in zip(shape, operand.strides_for(len(shape)), strict=True) if size > 1)
        if any(stride != 1 for stride in strides) or prod(shape) * itemsize(own.dtype) > operand.alignment:
            raise BuildError(
                f"{load.buffer.name} cannot be swizzled: {store.block.intrinsic} takes it by a pointer and strides, "
                "and not in aligned pieces. Use storage_align instead."
            )
        widths[load.buffer] = operand.alignment
    return widths
