"""`mma`, `ldmatrix`, `stmatrix` and `movmatrix`.

The manual numbers a fragment's elements i = 0, 1, … through its registers, low bits first. For each shape it gives
their row and column in terms of `group`, a lane's number over 4, and `member`, the remainder.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.runtime.ptx.decoding import Action, Collective, Decoder, Opcodes, Read
from workbench.runtime.ptx.errors import ThreadFault
from workbench.runtime.ptx.rounding import NO_ERROR, narrow, widen
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.transfers import state_space
from workbench.runtime.ptx.types import F32, TYPES, U32, WARP, Type, Values

Place = Callable[[Values, Values, Values], tuple[Values, Values]]
"""From (group, member, i) to (row, column)."""


@dataclass(frozen=True, slots=True)
class Shape:
    m: int
    k: int
    a: Place
    b: Place


_N = 8
# By the shape's name and the bits of a factor.
_SHAPES = {
    ("m16n8k8", 16): Shape(
        16,
        8,
        a=lambda group, member, i: (group + 8 * (i >= 2), member * 2 + (i & 1)),
        b=lambda group, member, i: (member * 2 + i, group),
    ),
    ("m16n8k16", 16): Shape(
        16,
        16,
        a=lambda group, member, i: (group + 8 * np.isin(i, (2, 3, 6, 7)), member * 2 + (i & 1) + 8 * (i >= 4)),
        b=lambda group, member, i: (member * 2 + (i & 1) + 8 * (i >= 2), group),
    ),
    ("m16n8k4", 32): Shape(
        16,
        4,
        a=lambda group, member, i: (group + 8 * i, member),
        b=lambda group, member, i: (member, group),
    ),
    ("m16n8k8", 32): Shape(
        16,
        8,
        a=lambda group, member, i: (group + 8 * np.isin(i, (1, 3)), member + 4 * (i >= 2)),
        b=lambda group, member, i: (member + 4 * i, group),
    ),
    ("m8n8k16", 8): Shape(
        8,
        16,
        a=lambda group, member, i: (group, member * 4 + i),
        b=lambda group, member, i: (member * 4 + i, group),
    ),
    ("m16n8k16", 8): Shape(
        16,
        16,
        a=lambda group, member, i: (group + 8 * (i >= 4), member * 4 + (i & 3)),
        b=lambda group, member, i: (member * 4 + i, group),
    ),
    ("m16n8k32", 8): Shape(
        16,
        32,
        a=lambda group, member, i: (group + 8 * ((i >= 4) & (i < 8) | (i >= 12)), member * 4 + (i & 3) + 16 * (i >= 8)),
        b=lambda group, member, i: (member * 4 + (i & 3) + 16 * (i >= 4), group),
    ),
}


def _accumulator(group: Values, member: Values, i: Values) -> tuple[Values, Values]:
    return group + 8 * (i >= 2), member * 2 + (i & 1)


def _positions(place: Place, rows: int, columns: int) -> Values:
    """The row-major position in the matrix of each lane's elements, lane by lane."""
    lane, i = np.indices((WARP, rows * columns // WARP))
    row, column = place(lane >> 2, lane % 4, i)
    return np.asarray(row * columns + column).reshape(-1)


def _whole_warps(d: Decoder, action: Action) -> Collective:
    d.require("sync")
    d.require("aligned")

    def ready(threads: Threads, arrived: Values) -> Values:
        short = arrived & (threads.lanes_where(~threads.alive) != 0)
        if short.any():
            raise ThreadFault(int(short.argmax()), "the instruction needs all 32 lanes of a warp, and some have exited")
        return np.asarray(arrived & (threads.lanes_where(~arrived) == 0))

    return Collective(action, ready)


def _words(d: Decoder, operand: str) -> Read:
    """A row of registers for each thread."""
    reads = [d.read(element, U32) for element in d.elements(operand)]
    return lambda threads: np.stack([threads.spread(read(threads)) for read in reads], axis=1)


def _writer(d: Decoder, operand: str) -> Callable[[Threads, Values], None]:
    writes = [d.write(element, U32) for element in d.elements(operand)]

    def write_all(threads: Threads, elements: Values) -> None:
        words = np.ascontiguousarray(elements).reshape(threads.count, -1).view(np.uint32)
        for write, column in zip(writes, words.T, strict=True):
            write(threads, column)

    return write_all


def _matrix(d: Decoder, operand: str, kind: Type, place: Place, rows: int, columns: int) -> Read:
    """Each warp's matrix, in float64, which holds every type exactly."""
    words = _words(d, operand)
    order = np.argsort(_positions(place, rows, columns))

    def read(threads: Threads) -> Values:
        held = words(threads)
        if kind is TYPES["tf32"]:  # a tensor core does not look at the low 13 bits
            held &= np.uint32(0xFFFFE000)
        elements = held.view(kind.dtype).reshape(-1, rows * columns)
        return widen(elements.take(order, axis=1), kind).reshape(-1, rows, columns)

    return read


def _multiply(d: Decoder) -> Collective:
    name = d.require(*(name for name, _ in _SHAPES))
    d.require("row")
    d.require("col")
    result, left, right, addend = (d.type() for _ in range(4))
    saturates = d.take("satfinite")
    shape = _SHAPES.get((name, left.bits))
    if shape is None:
        raise d.unsupported()
    a = _matrix(d, d.operands[1], left, shape.a, shape.m, shape.k)
    b = _matrix(d, d.operands[2], right, shape.b, shape.k, _N)
    c = _matrix(d, d.operands[3], addend, _accumulator, shape.m, _N)
    write = _writer(d, d.operands[0])
    positions = _positions(_accumulator, shape.m, _N)

    def act(threads: Threads) -> None:
        matrices = a(threads) @ b(threads) + c(threads)
        total = matrices.reshape(-1, shape.m * _N).take(positions, axis=1)
        if result.is_float:
            # The manual leaves the rounding open. Towards zero is the less kind choice for a long sum.
            mode = "rz" if result is F32 else "rn"
            write(threads, narrow((total, NO_ERROR), result, mode))
        else:
            total = np.clip(total, -(2**31), 2**31 - 1) if saturates else total
            write(threads, total.astype(np.int64).astype(np.int32))

    return _whole_warps(d, act)


def _row_holders(d: Decoder) -> tuple[int, Callable[[Threads], tuple[str, Values, Values]]]:
    """The number of 8×8 matrices, and where their rows are. Lanes 0 to 7 give the first one's, and so on."""
    d.require("m8n8")
    d.require("b16")
    count = int(d.require("x1", "x2", "x4")[1])
    space = state_space(d)
    operand = d.operands[1] if d.opcode == "ldmatrix" else d.operands[0]
    address = d.address(operand)

    def rows(threads: Threads) -> tuple[str, Values, Values]:
        gives = threads.lane[threads.chosen] < 8 * count
        return space, address(threads)[gives], threads.chosen[gives]

    return count, rows


def _load_matrices(d: Decoder) -> Collective:
    """Each lane gets two neighbours from a row of each matrix: four lanes in a row hold all of it."""
    count, rows = _row_holders(d)
    transposed = d.take("trans")
    write = _writer(d, d.operands[0])

    def act(threads: Threads) -> None:
        matrices = threads.memory.load(*rows(threads), 16, 8).reshape(-1, count, 8, 8)
        if transposed:
            matrices = matrices.swapaxes(2, 3)
        by_lane = matrices.reshape(-1, count, WARP, 2).swapaxes(1, 2)
        write(threads, threads.to_all(by_lane.reshape(-1, 2 * count)))

    return _whole_warps(d, act)


def _store_matrices(d: Decoder) -> Collective:
    count, rows = _row_holders(d)
    transposed = d.take("trans")
    words = _words(d, d.operands[1])

    def act(threads: Threads) -> None:
        by_lane = threads.of_active(words(threads)).view(np.uint16).reshape(-1, WARP, count, 2)
        matrices = by_lane.swapaxes(1, 2).reshape(-1, 8, 8)
        if transposed:
            matrices = matrices.swapaxes(1, 2)
        threads.memory.store(*rows(threads), matrices.reshape(-1, 8))

    return _whole_warps(d, act)


def _transpose(d: Decoder) -> Collective:
    for modifier in ("m8n8", "trans", "b16"):
        d.require(modifier)
    write = _writer(d, d.operands[0])
    words = _words(d, d.operands[1])

    def act(threads: Threads) -> None:
        write(threads, words(threads).view(np.uint16).reshape(-1, 8, 8).swapaxes(1, 2))

    return _whole_warps(d, act)


OPCODES: Opcodes = {"mma": _multiply, "ldmatrix": _load_matrices, "stmatrix": _store_matrices, "movmatrix": _transpose}
