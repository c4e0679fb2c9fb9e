"""Floating-point arithmetic. An `.approx` instruction gives the nearest value, which is within the manual's bounds."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from workbench.runtime.ptx.decoding import Action, Decoder, Opcodes
from workbench.runtime.ptx.rounding import (
    MODES,
    NO_ERROR,
    Exact,
    exact_fma,
    exact_product,
    exact_sum,
    flush_subnormals,
    fma_f32,
    narrow,
    widen,
)
from workbench.runtime.ptx.types import F32, F64, PRED, Type, Values

_WITH_ERROR: dict[str, Callable[..., Exact]] = {
    "add": exact_sum,
    "sub": lambda a, b: exact_sum(a, -b),
    "mul": exact_product,
    "fma": exact_fma,
    "mad": exact_fma,
}
# float64 has more than twice the digits of the narrower types, so for those its result needs no error term.
_NEAREST: dict[str, Callable[..., Values]] = {
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
    "abs": np.abs,
    "neg": np.negative,
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
}
_NATIVE: dict[str, Callable[..., Values]] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_CLASSES: dict[str, Callable[[Values], Values]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
}


def finisher(d: Decoder, kind: Type, mode: str, flushes: bool) -> Callable[[Exact], Values]:
    """Rounds a result, with the instruction's `.sat` or `.relu`."""
    clamp = d.take("sat", "relu")

    def finish(exact: Exact) -> Values:
        rounded = narrow(exact, kind, mode)
        if not clamp and not flushes:
            return rounded
        wide = widen(rounded, kind)
        if flushes:
            wide = flush_subnormals(wide, kind)
        if clamp == "sat":
            wide = np.where(wide > 0, np.minimum(wide, 1.0), 0.0)  # NaN becomes 0
        if clamp == "relu":
            wide = np.where(wide < 0, 0.0, wide)
        return narrow((wide, NO_ERROR), kind, "rn")

    return finish


def widener(kind: Type, flushes: bool) -> Callable[[Values], Values]:
    if flushes:
        return lambda values: flush_subnormals(widen(values, kind), kind)
    return lambda values: widen(values, kind)


def _computes(d: Decoder, kind: Type, mode: str, function: Callable[..., Exact]) -> Action:
    flushes = bool(d.take("ftz"))
    prepare = widener(kind, flushes)
    finish = finisher(d, kind, mode, flushes)

    def compute(*given: Values) -> Values:
        exact = function(*map(prepare, given))
        return finish(exact)

    source_count = len(d.operands) - 1
    return d.computes(compute, kind, [kind] * source_count)


def _arithmetic(d: Decoder) -> Action:
    kind = d.type()
    mode = d.take(*MODES) or "rn"
    d.take("approx", "full")
    if mode == "rn" and not d.left:
        if kind in (F32, F64) and d.opcode in _NATIVE:
            return d.computes(_NATIVE[d.opcode], kind, [kind] * 2)
        if kind is F32 and d.opcode == "fma":
            return d.computes(fma_f32, kind, [kind] * 3)
    if d.opcode in _WITH_ERROR:
        return _computes(d, kind, mode, _WITH_ERROR[d.opcode])
    if kind is F64 and mode != "rn":
        raise d.unsupported()
    function = _NEAREST[d.opcode]
    return _computes(d, kind, mode, lambda *given: (function(*given), NO_ERROR))


def _extreme(d: Decoder) -> Action:
    """A number wins over NaN unless `.NaN` says otherwise, and -0 is less than +0."""
    lowest = d.opcode == "min"
    choices = (np.minimum, np.maximum) if d.take("NaN") else (np.fmin, np.fmax)
    choose = choices[0] if lowest else choices[1]

    def of_two(a: Values, b: Values) -> Values:
        by_sign = np.where(np.signbit(a) == lowest, a, b)
        return np.where(a == b, by_sign, choose(a, b))

    return _computes(d, d.type(), "rn", lambda *given: (reduce(of_two, given), NO_ERROR))


def _classify(d: Decoder) -> Action:
    return d.computes(_CLASSES[d.require(*_CLASSES)], PRED, [d.type()])


OPCODES: Opcodes = {
    **dict.fromkeys((*_WITH_ERROR, *_NEAREST), _arithmetic),
    **dict.fromkeys(("min", "max"), _extreme),
    "testp": _classify,
}
