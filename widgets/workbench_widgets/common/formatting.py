"""Sizes, rates, counts and configurations as the panes write them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def format_bytes(count: int) -> str:
    for unit, size in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if count >= size:
            return f"{round(count / size, 1):g} {unit}"
    return f"{count} B"


def format_rate(gflops: float) -> str:
    if not gflops:
        return ""
    return f"{gflops / 1000:.3g} TFLOP/s" if gflops >= 999.5 else f"{gflops:.3g} GFLOP/s"


def format_estimated_gain(gain: float) -> str:
    """`gain` is an estimate before over one after. It has two significant digits, as they do."""
    factor = float(f"{max(gain, 1 / gain):.2g}")
    if factor == 1:
        return "no change expected"
    size = f"{factor:,.0f}" if factor >= 10 else f"{factor:g}"
    return f"≈ {size}× {'faster' if gain > 1 else 'slower'}"


def format_shape(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))


def format_configuration(configuration: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in configuration.items())


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
