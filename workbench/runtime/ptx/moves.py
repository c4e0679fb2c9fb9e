"""Moves, conversions, comparisons and selections."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.runtime.ptx.decoding import Action, Decoder, Opcodes
from workbench.runtime.ptx.floats import finisher, widener
from workbench.runtime.ptx.memory import WINDOWS
from workbench.runtime.ptx.rounding import MODES, NO_ERROR, TO_WHOLE, Exact, exact_sum, narrow
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.types import F32, F64, PRED, TYPES, UNSIGNED, Type, Values

Comparison = Callable[[Values, Values], Values]

# All are false for NaN. Those whose names end in "u", for unordered, are true for it.
_ORDERED: dict[str, Comparison] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_COMPARISONS: dict[str, Comparison] = _ORDERED | {
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_CONNECTIVES: dict[str, Comparison] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_WHOLE_MODES = ("rni", "rzi", "rmi", "rpi")


def _move(d: Decoder) -> Action:
    """With a vector on one side, it packs or unpacks, low part first."""
    kind = d.type()
    results, sources = map(d.elements, d.operands)
    count = max(len(results), len(sources))
    if count == 1:
        return d.computes(lambda values: values, kind, [kind])
    whole = TYPES[f"b{kind.bits}"]
    part = TYPES[f"b{kind.bits // count}"]
    source_kind = whole if len(sources) == 1 else part
    result_kind = whole if len(results) == 1 else part
    reads = [d.read(source, source_kind) for source in sources]
    writes = [d.write(result, result_kind) for result in results]

    def pack(threads: Threads) -> None:
        given = [read(threads) for read in reads]
        parts = np.stack(np.broadcast_arrays(*given), axis=1)
        writes[0](threads, parts.view(whole.dtype)[:, 0])

    def unpack(threads: Threads) -> None:
        word = reads[0](threads)
        for place, write in enumerate(writes):
            write(threads, (word >> (place * part.bits)).astype(part.dtype))

    return pack if len(results) == 1 else unpack


def _convert_address(d: Decoder) -> Action:
    from_generic = d.take("to")
    space = d.require(*WINDOWS, "shared::cta")
    kind = d.type()
    window = np.array([WINDOWS[space.removesuffix("::cta")]]).astype(kind.dtype)
    return d.computes(lambda address: address - window if from_generic else address + window, kind, [kind])


def _convert(d: Decoder) -> Action:
    result = d.type()
    source = d.type()
    if not result.is_float and not source.is_float:
        saturates = bool(d.take("sat"))
        return d.computes(_between_integers(result, source, saturates), result, [source])
    if source.lanes > 1:
        raise d.unsupported()

    flushes = bool(d.take("ftz"))  # which concerns float32 alone
    prepare = widener(source, flushes and source is F32)
    whole_mode = d.take(*_WHOLE_MODES)

    def exact(values: Values) -> Exact:
        if not source.is_float:
            return _integer_as_float(values)
        wide = prepare(values)
        if whole_mode:
            wide = TO_WHOLE[whole_mode.removesuffix("i")](wide)
        return wide, NO_ERROR

    if not result.is_float:
        d.take("sat")  # it saturates in any case
        return d.computes(lambda values: _saturated(exact(values)[0], result, source), result, [source])
    finish = finisher(d, result, d.take(*MODES) or "rn", flushes and result is F32)
    if result.lanes == 1:
        return d.computes(lambda values: finish(exact(values)), result, [source])

    def paired(high: Values, low: Values) -> Values:
        return np.stack(np.broadcast_arrays(finish(exact(low)), finish(exact(high))), axis=1)

    return d.computes(paired, result, [source] * 2)


def _between_integers(result: Type, source: Type, saturates: bool) -> Callable[[Values], Values]:
    if not saturates:
        return lambda values: values.astype(result.dtype)
    ours = np.iinfo(result.dtype)
    theirs = np.iinfo(source.dtype)
    lowest = max(ours.min, theirs.min)
    highest = min(ours.max, theirs.max)
    return lambda values: np.clip(values, lowest, highest).astype(result.dtype)


def _integer_as_float(values: Values) -> Exact:
    if values.itemsize < 8:
        return values.astype(np.float64), NO_ERROR
    high = (values >> 32).astype(np.float64) * 2**32
    low = (values & 0xFFFFFFFF).astype(np.float64)
    return exact_sum(high, low)


def _saturated(whole: Values, result: Type, source: Type) -> Values:
    limits = np.iinfo(result.dtype)
    top_bit = 1 << (result.bits - 1)
    nan_bits = top_bit if result.bits == 64 or source is F64 else 0
    for_nan = np.array([nan_bits], UNSIGNED[result.bits])
    converted = np.maximum(whole, limits.min).astype(result.dtype)
    converted = np.where(whole >= float(limits.max), result.dtype.type(limits.max), converted)
    return np.where(np.isnan(whole), for_nan.view(result.dtype), converted)


def _comparison(d: Decoder, kind: Type) -> Comparison:
    compare = _COMPARISONS[d.require(*_COMPARISONS)]
    if not kind.is_float:
        return compare
    prepare = widener(kind, bool(d.take("ftz")))
    return lambda a, b: compare(prepare(a), prepare(b))


def _set_predicate(d: Decoder) -> Action:
    """`setp p|q` also gives the opposite outcome, or for a packed type the upper half's."""
    kind = d.type()
    compare = _comparison(d, kind)
    connective = d.take(*_CONNECTIVES)
    writes = [d.write(result, PRED) for result in d.operands[0].split("|")]
    left, right = (d.read(operand, kind) for operand in d.operands[1:3])
    other = d.read(d.operands[3], PRED) if connective else None

    def act(threads: Threads) -> None:
        holds = compare(left(threads), right(threads))
        outcomes = list(holds.T) if kind.lanes > 1 else [holds, ~holds]
        if connective and other:
            outcomes = [_CONNECTIVES[connective](outcome, other(threads)) for outcome in outcomes]
        for write, outcome in zip(writes, outcomes, strict=False):
            write(threads, outcome)

    return act


def _set(d: Decoder) -> Action:
    """True is 1.0 in a float, and all ones in an integer."""
    result = d.type()
    source = d.type()
    if result.lanes != source.lanes:
        raise d.unsupported()
    compare = _comparison(d, source)

    def outcome(a: Values, b: Values) -> Values:
        if result.is_float:
            return narrow((compare(a, b).astype(np.float64), NO_ERROR), result, "rn")
        return -compare(a, b).astype(result.dtype)

    return d.computes(outcome, result, [source] * 2)


def _choose(a: Values, b: Values, condition: Values) -> Values:
    return np.where(condition, a, b)


def _select(d: Decoder) -> Action:
    kind = d.type()
    if d.opcode == "selp":
        return d.computes(_choose, kind, [kind, kind, PRED])
    return d.computes(lambda a, b, sign: _choose(a, b, sign >= 0), kind, [kind, kind, d.type()])


OPCODES: Opcodes = {
    "mov": _move,
    "cvt": _convert,
    "cvta": _convert_address,
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "slct": _select,
}
