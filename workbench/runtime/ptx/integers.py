"""Integer arithmetic, logic and shifts. NumPy's integers wrap, as PTX's do."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.runtime.ptx.decoding import Action, Decoder, Opcodes
from workbench.runtime.ptx.parser import Register
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.types import PRED, S32, TYPES, U32, UNSIGNED, Type, Values, from_bits, to_bits

_CARRY = Register("carry", 1)
_NO_CARRY = np.zeros(1, bool)


def _divide(a: Values, b: Values) -> Values:
    """Towards zero. What dividing by zero gives is left to the machine."""
    return np.asarray((a - np.fmod(a, b)) // b)


_PLAIN: dict[str, tuple[Callable[..., Values], int]] = {
    "div": (_divide, 2),
    "rem": (np.fmod, 2),
    "abs": (np.abs, 1),
    "neg": (np.negative, 1),
    "and": (np.bitwise_and, 2),
    "or": (np.bitwise_or, 2),
    "xor": (np.bitwise_xor, 2),
    "not": (np.invert, 1),
    "cnot": (lambda a: (a == 0).astype(a.dtype), 1),
    "sad": (lambda a, b, c: c + np.maximum(a, b) - np.minimum(a, b), 3),
}


def _plain(d: Decoder) -> Action:
    kind = d.type()
    function, count = _PLAIN[d.opcode]
    return d.computes(function, kind, [kind] * count)


def _with_carry(d: Decoder) -> Action:
    """`.cc` leaves a carry or a borrow, which `addc`, `subc` and `madc` take in. NVIDIA's math library uses them."""
    leaves = d.take("cc")
    part = d.take("lo", "hi")
    kind = d.type()
    takes = d.opcode.endswith("c")
    subtracts = d.opcode.startswith("sub")
    write = d.write(d.operands[0], kind)
    write_carry = d.write_register(_CARRY, PRED)
    reads = [d.read(operand, kind) for operand in d.operands[1:]]

    def act(threads: Threads) -> None:
        given = [read(threads) for read in reads]
        if part:
            x, y, addend = given
            product = _high_half(x, y) if part == "hi" else x * y
            given = [product, addend]
        a, b = (to_bits(values, kind) for values in given)
        carry = threads.registers.get(_CARRY, _NO_CARRY) if takes else _NO_CARRY
        # An unsigned sum that wraps comes out smaller, and a difference larger.
        if subtracts:
            first = a - b
            result = first - carry
            wrapped = (first > a) | (result > first)
        else:
            first = a + b
            result = first + carry
            wrapped = (first < a) | (result < first)
        write(threads, from_bits(result, kind))
        if leaves:
            write_carry(threads, wrapped)

    return act


def _add_or_subtract(d: Decoder) -> Action:
    if "cc" in d.left:
        return _with_carry(d)
    kind = d.type()
    function = np.add if d.opcode == "add" else np.subtract
    if not d.take("sat"):
        return d.computes(function, kind, [kind] * 2)

    def saturated(a: Values, b: Values) -> Values:
        return np.asarray(np.clip(function(a, b, dtype=np.int64), -(2**31), 2**31 - 1), np.int32)

    return d.computes(saturated, S32, [S32] * 2)


def _extreme(d: Decoder) -> Action:
    kind = d.type()
    function = np.minimum if d.opcode == "min" else np.maximum
    if d.take("relu"):
        return d.computes(lambda a, b: np.maximum(function(a, b), 0), kind, [kind] * 2)
    return d.computes(function, kind, [kind] * 2)


def _high_half(a: Values, b: Values) -> Values:
    """Python's integers hold the 128 bits that NumPy's cannot."""
    wide = np.dtype(object if a.itemsize == 8 else f"{a.dtype.kind}8")
    return np.asarray((a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)).astype(a.dtype)


def _multiply(d: Decoder) -> Action:
    if "cc" in d.left:
        return _with_carry(d)
    part = d.require("lo", "hi", "wide")
    kind = d.type()
    result = TYPES[f"{kind.name[0]}{2 * kind.bits}"] if part == "wide" else kind
    product: Callable[..., Values] = _high_half if part == "hi" else partial(np.multiply, dtype=result.dtype)
    if d.opcode == "mul":
        return d.computes(product, result, [kind, kind])
    return d.computes(lambda a, b, c: product(a, b) + c, result, [kind, kind, result])


def _multiply_24(d: Decoder) -> Action:
    shift = 16 if d.require("lo", "hi") == "hi" else 0
    kind = d.type()

    def product(a: Values, b: Values, c: Values | int = 0) -> Values:
        x, y = ((factor << 8 >> 8).astype(np.int64) for factor in (a, b))
        return np.asarray((x * y >> shift).astype(kind.dtype) + c)

    return d.computes(product, kind, [kind] * (2 if d.opcode == "mul24" else 3))


def _dot_product(d: Decoder) -> Action:
    """Four bytes by four bytes, or two halves by two of the bytes, added to a word."""
    left = d.type()
    right = d.type()
    if d.opcode == "dp4a":
        count, taken = 4, slice(4)
    elif d.require("lo", "hi") == "lo":
        count, taken = 2, slice(2)
    else:
        count, taken = 2, slice(2, 4)
    total = S32 if left.is_signed or right.is_signed else U32

    def parts(word: Values, count: int) -> Values:
        return np.ascontiguousarray(word).view(f"{word.dtype.kind}{4 // count}").reshape(-1, count).astype(np.int64)

    def dot(a: Values, b: Values, c: Values) -> Values:
        products = parts(a, count) * parts(b, 4)[:, taken]
        return np.asarray(products.sum(axis=1).astype(total.dtype) + c)

    return d.computes(dot, total, [left, right, total])


def _shift(d: Decoder) -> Action:
    """An amount past the width counts as the width, which NumPy also shifts by rightly."""
    kind = d.type()
    function = np.left_shift if d.opcode == "shl" else np.right_shift
    return d.computes(lambda a, by: function(a, np.minimum(by, kind.bits).astype(kind.dtype)), kind, [kind, U32])


def _joined(low: Values, high: Values) -> Values:
    return np.asarray(high.astype(np.uint64) << 32 | low)


def _funnel_shift(d: Decoder) -> Action:
    left = d.require("l", "r") == "l"
    wraps = d.require("wrap", "clamp") == "wrap"

    def shifted(low: Values, high: Values, by: Values) -> Values:
        by = by & 31 if wraps else np.minimum(by, 32)
        to_the_right = 32 - by if left else by
        return (_joined(low, high) >> to_the_right).astype(np.uint32)

    return d.computes(shifted, d.type(), [U32] * 3)


def _permute_bytes(d: Decoder) -> Action:
    def permuted(a: Values, b: Values, selectors: Values) -> Values:
        result: Values = np.zeros(1, np.uint32)
        for place in range(4):
            selector = selectors >> (4 * place)
            byte = (_joined(a, b) >> (8 * (selector & 7))).astype(np.uint32) & 0xFF
            sign = (byte >> 7) * 0xFF
            chosen = np.where(selector & 8, sign, byte)
            result = result | (chosen << (8 * place))
        return result

    return d.computes(permuted, d.type(), [U32] * 3)


def _truth_table(d: Decoder) -> Action:
    def looked_up(a: Values, b: Values, c: Values, table: Values) -> Values:
        result = np.zeros(1, np.uint32)
        for row in range(8):
            if table[0] >> row & 1:
                x = a if row & 4 else ~a
                y = b if row & 2 else ~b
                z = c if row & 1 else ~c
                result = result | (x & y & z)
        return result

    return d.computes(looked_up, d.type(), [U32] * 4)


def _low_bits(count: Values, kind: Type) -> Values:
    dtype = UNSIGNED[kind.bits]
    return np.asarray((np.ones(1, dtype) << np.minimum(count, kind.bits).astype(dtype)) - 1)


def _extract_field(d: Decoder) -> Action:
    kind = d.type()

    def field(a: Values, start: Values, length: Values) -> Values:
        start, length = start & 0xFF, length & 0xFF
        moved = a >> np.minimum(start, kind.bits).astype(kind.dtype)
        mask = _low_bits(length, kind).view(kind.dtype)
        top_bit = moved >> np.minimum(length - 1, kind.bits).astype(kind.dtype) & 1
        negative = kind.is_signed & (length > 0) & (top_bit == 1)
        return np.asarray(np.where(negative, moved | ~mask, moved & mask))

    return d.computes(field, kind, [kind, U32, U32])


def _insert_field(d: Decoder) -> Action:
    kind = d.type()

    def inserted(field: Values, into: Values, start: Values, length: Values) -> Values:
        by = np.minimum(start & 0xFF, kind.bits).astype(kind.dtype)
        mask = _low_bits(length & 0xFF, kind) << by
        return np.asarray((into & ~mask) | ((field << by) & mask))

    return d.computes(inserted, kind, [kind, kind, U32, U32])


def _bit_length(a: Values) -> Values:
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.asarray(np.bitwise_count(a), np.uint32)


def _count_bits(d: Decoder) -> Action:
    kind = d.type()
    if d.opcode == "popc":
        return d.computes(lambda a: np.bitwise_count(a).astype(np.uint32), U32, [kind])
    if d.opcode == "clz":
        return d.computes(lambda a: kind.bits - _bit_length(a), U32, [kind])
    as_shift = d.take("shiftamt")

    def highest(a: Values) -> Values:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(bool(as_shift) & (length > 0), kind.bits - length, length - 1)

    return d.computes(highest, U32, [kind])


def _reverse_bits(d: Decoder) -> Action:
    def reverse(a: Values) -> Values:
        return np.packbits(np.unpackbits(a.byteswap().view(np.uint8)), bitorder="little").view(a.dtype)

    kind = d.type()
    return d.computes(reverse, kind, [kind])


OPCODES: Opcodes = {
    **dict.fromkeys(_PLAIN, _plain),
    **dict.fromkeys(("add", "sub"), _add_or_subtract),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("mul", "mad"), _multiply),
    **dict.fromkeys(("mul24", "mad24"), _multiply_24),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    **dict.fromkeys(("shl", "shr"), _shift),
    **dict.fromkeys(("popc", "clz", "bfind"), _count_bits),
    **dict.fromkeys(("addc", "subc", "madc"), _with_carry),
    "shf": _funnel_shift,
    "prmt": _permute_bytes,
    "lop3": _truth_table,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "brev": _reverse_bits,
}
