"""Tile sizes and point sets side by side: what they save, what they cost in accuracy, and how long they take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.ops.convolution import Padding
from workbench.ops.winograd.matrices import Point, matrices
from workbench.reference.evaluate import evaluate
from workbench.runtime.build import build
from workbench.runtime.runners import why_not_timed
from workbench.runtime.vendor.baselines import vendor_time
from workbench.search import autoschedule
from workbench.targets import Target, devices
from workbench.winograd.display import Comparison, Method

# The error depends on the tile and on the input channels summed over, and not on how many outputs there are.
_ERROR_SIDE = 24
_ERROR_OUTPUT_CHANNELS = 16


class _Variant(NamedTuple):
    name: str
    tile: int
    points: Sequence[Point] | None


def _error(define: Callable[..., Program], dtype: str, exact: Program) -> float:
    """The norm of a real CPU kernel's error over the norm of the float64 result; infinite if the type overflows."""
    try:
        program = define(dtype=dtype)
    except WorkbenchError:  # all else about its arguments has been checked at full size
        return np.inf
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, buffer.shape).astype(dtype) for buffer in exact.inputs]
    expected = np.asarray(evaluate(exact, *(array.astype("float64") for array in arrays)))
    got = build(program, "cpu")(*arrays)
    error = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    return error if np.isfinite(error) else np.inf


def _errors(define: Callable[..., Program], exact: Program) -> tuple[float, float]:
    return _error(define, "float32", exact), _error(define, "float16", exact)


def _timed(method: Method, program: Program, target: Target) -> tuple[Method, str]:
    """`method` with its latencies, and the device that gave them."""
    kernel = build(autoschedule(program, target), target)
    check = kernel.check()
    if not check.ok:
        raise WorkbenchError(f"The kernel of {method.name} is not timed, because it is {check}.")
    measured = kernel.measure()
    stages = {launch.name: launch.median_us for launch in measured.launches if not launch.setup}
    timed = replace(method, median_us=measured.median_us, stages_us=stages, setup_us=measured.setup_us)
    return timed, measured.device


def _estimated(method: Method, program: Program, target: Target) -> Method:
    return replace(method, estimate=build(autoschedule(program, target), target).estimate())


def _variants(tiles: Sequence[int], points: Mapping[str, Sequence[Point]], kernel: int) -> list[_Variant]:
    """In order of their number of points."""
    lists = [tiles, *points.values()] if isinstance(points, Mapping) else None
    if lists is None or not all(isinstance(each, Sequence | np.ndarray) for each in lists):
        raise WorkbenchError("tiles must be a list, and points a dictionary from a name to a list of points.")
    matrices(kernel=kernel)  # refuses a kernel that is not one number
    variants = [_Variant(f"F({tile}, {kernel})", tile, None) for tile in tiles]
    for name, own in points.items():
        listed = own.split(",") if isinstance(own, str) else own
        tile = len(listed) + 2 - kernel
        variants.append(_Variant(f"F({tile}, {kernel}) {name}", tile, own))
    return sorted(variants, key=lambda variant: len(matrices(variant.tile, kernel, variant.points).points))


def compare(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: int = 3,
    padding: Padding = 1,
    tiles: Sequence[int] = (2, 4, 6),
    points: Mapping[str, Sequence[Point]] | None = None,
    layout: str = "NHWC",
    constant_weights: bool = True,
    target: Target | str | None = None,
    measure: bool = True,
) -> Comparison:
    """One layer by direct convolution, by each of `tiles` with its default points, and by each named set of `points`.

    A set's length gives its tile. Latencies are of `autoschedule`'s float32 kernels on `target`, which is the GPU if
    there is one and else the CPU; cuDNN joins them where PyTorch is installed. For a CUDA target that this machine
    cannot time they are estimates, and are marked so. `measure=False` leaves them out. The other arguments
    are those of `wb.ops.conv2d_winograd`.
    """
    if not target:
        target = "cuda" if devices.installed_gpu() else "cpu"
    device = Target(target)
    common: dict[str, Any] = {"kernel": kernel, "padding": padding, "layout": layout}
    direct = ops.conv2d(n, h, w, ci, co, **common)
    small = 1, min(h, _ERROR_SIDE), min(w, _ERROR_SIDE), ci, min(co, _ERROR_OUTPUT_CHANNELS)
    exact = ops.conv2d(*small, dtype="float64", **common)

    variants = _variants(tiles, {} if points is None else points, kernel)

    errors = _errors(partial(ops.conv2d, *small, **common), exact)
    methods = [Method("direct", (), 1.0, 1.0, *errors)]
    programs = [direct]
    for name, tile, own in variants:
        options = {**common, "tile": tile, "points": own}
        program = ops.conv2d_winograd(n, h, w, ci, co, constant_weights=constant_weights, **options)
        errors = _errors(partial(ops.conv2d_winograd, *small, **options), exact)
        found = matrices(tile, kernel, own)
        saved = _multiplications(direct, "conv2d") / _multiplications(program, "bgemm")
        methods.append(Method(name, tuple(map(str, found.points)), found.saving, saved, *errors))
        programs.append(program)

    layer = f"{n}×{h}×{w}, {ci} to {co} channels, {layout}"
    if not measure:
        return Comparison(layer, tuple(methods), None)
    weights = "weights transformed beforehand" if constant_weights else "raw weights"
    if device.kind == "cuda" and why_not_timed(device):
        estimated = [_estimated(method, program, device) for method, program in zip(methods, programs, strict=True)]
        return Comparison(layer, tuple(estimated), None, f"{device.gpu.card}, {weights}")
    rows = []
    for method, program in zip(methods, programs, strict=True):
        timed, device_name = _timed(method, program, device)
        rows.append(timed)
    if vendor := vendor_time(direct, device):
        rows.append(Method(vendor.name, (), None, None, None, None, vendor.median_us))
    return Comparison(layer, tuple(rows), f"{device_name}, {weights}")


def _multiplications(program: Program, name: str) -> int:
    (block,) = (site.block for site in program.sites if site.block.name == name)
    return prod(axis.extent for axis in block.axes)
