"""Winograd's variants side by side: what they save, what they cost in accuracy, and how long they take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite, prod
from typing import Any, Literal

import numpy as np

from workbench import ops
from workbench.errors import WorkbenchError
from workbench.integers import ceil_div
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.program import Program
from workbench.ops.convolution import Padding, Pair, sequence_window, windows
from workbench.reference.evaluate import evaluate
from workbench.runtime.build import build
from workbench.runtime.runners import why_not_timed
from workbench.runtime.vendor.baselines import vendor_time
from workbench.schedule import Schedule
from workbench.search import autoschedule
from workbench.targets import Target, devices
from workbench.winograd.assessment import Assessment, assess, checked_dtype
from workbench.winograd.display import Comparison, Method
from workbench.winograd.scheduling import nearest_schedule
from workbench.winograd.variants import Variant, fusion_wishes, variants_of

# The error depends on the tile and on the input channels summed over, and not on how many outputs there are.
_ERROR_SIDE = 24
_ERROR_OUTPUT_CHANNELS = 16
_AS_IMAGES = {"NWC": "NHWC", "NCW": "NCHW"}


def _image_layout(layout: str) -> str:
    return _AS_IMAGES.get(str(layout), layout)


@dataclass(frozen=True, slots=True)
class _Layer:
    n: int
    h: int
    w: int
    ci: int
    co: int
    kernel: Pair
    padding: Padding
    stride: Pair
    groups: int

    @property
    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def as_one_row(self) -> _Layer:
        """The same layer, if its options are those of `conv1d`."""
        if self.h != 1:
            raise WorkbenchError(f"A sequence has one row, so h must be 1 in a 1-D layout, not {self.h!r:.60}.")
        along: Any = self.kernel, self.stride
        window = sequence_window(self.w, along[0], along[1], self.padding, 1)
        padding = 0, window.before, 0, window.after
        return replace(self, kernel=(1, window.kernel), stride=(1, window.stride), padding=padding)

    def direct(self, dtype: str, layout: str = "NHWC") -> Program:
        return ops.conv2d(**self._arguments, dtype=dtype, layout=_image_layout(layout))

    def winograd(self, variant: Variant, constant_weights: bool) -> Program:
        options = {name: getattr(variant, name) for name in ("tile", "points", "scales", "dtype")}
        options["layout"] = _image_layout(variant.layout)
        return ops.conv2d_winograd(**self._arguments, **options, constant_weights=constant_weights)

    def description(self, dtype: str, layout: str) -> str:
        along_h, along_w = windows(self.h, self.w, self.kernel, self.stride, self.padding, 1)
        parts = [f"{self.n}×{self.h}×{self.w}", f"{self.ci} to {self.co} channels"]
        if (along_h.stride, along_w.stride) != (1, 1):
            parts.append(f"stride {self.stride}")
        if self.groups > 1:
            parts.append("depthwise" if self.groups == self.ci else f"{self.groups} groups")
        if dtype != "float32":
            parts.append(dtype)
        return ", ".join([*parts, layout])


def _direct_error(layer: _Layer, dtype: str) -> float:
    """The norm of a CPU kernel's error over the norm of the float64 result, for a part of one group."""
    side = {"h": min(layer.h, _ERROR_SIDE), "w": min(layer.w, _ERROR_SIDE)}
    channels = {"ci": layer.ci // layer.groups, "co": min(layer.co, _ERROR_OUTPUT_CHANNELS)}
    small = replace(layer, n=1, groups=1, **side, **channels)
    exact = small.direct("float64")
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, buffer.shape).astype(numpy_dtype(dtype)) for buffer in exact.inputs]
    expected = np.asarray(evaluate(exact, *(array.astype("float64") for array in arrays)))
    got = build(small.direct(dtype), "cpu")(*arrays)
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def _error_types(dtype: str) -> list[str]:
    return list(dict.fromkeys(["float32", "float16", dtype])) if dtype in FLOATS else []


def _direct_row(layer: _Layer, dtype: str) -> Method:
    errors = {each: _direct_error(layer, each) for each in _error_types(dtype)}
    own = errors.get(dtype, 0.0)
    return Method("direct", (), 1.0, 1.0, errors.get("float32"), errors.get("float16"), dtype=dtype, error=own)


def _winograd_row(layer: _Layer, variant: Variant) -> Method:
    def assessed(dtype: str) -> Assessment:
        algorithm = variant.tile, variant.kernel, variant.points, variant.scales
        return assess(*algorithm, dtype, layer.ci // layer.groups, stride=variant.stride)

    axes = variant.axes
    sides = windows(layer.h, layer.w, layer.kernel, layer.stride, layer.padding, 1)
    saving = prod(axis.tile * axis.kernel / axis.alpha for axis in axes)
    saving_here = 1.0
    for axis, side in zip(axes, sides, strict=True):
        saving_here *= side.outputs * axis.kernel / (ceil_div(side.outputs, axis.tile) * axis.alpha)

    lists = list(dict.fromkeys(tuple(map(str, axis.points)) for axis in axes if axis.points))
    points = lists[0] if len(lists) == 1 else tuple(", ".join(each) for each in lists)
    errors = {dtype: assessed(dtype).error for dtype in _error_types(variant.dtype)}
    own = assessed(variant.dtype)
    figures = saving, saving_here, errors.get("float32"), errors.get("float16")
    return Method(variant.name, points, *figures, dtype=variant.dtype, error=own.error, bits=own.bits, cost=own.cost)


class _Clock:
    """Gives methods their latencies on a target, or estimates where this machine cannot time it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.estimates = target.kind == "cuda" and bool(why_not_timed(target))
        self.device = target.gpu.card if self.estimates else ""

    def timed(self, method: Method, schedule: Schedule) -> Method:
        kernel = build(schedule, self.target)
        if self.estimates:
            return replace(method, estimate=kernel.estimate())
        check = kernel.check()
        if not check.ok:
            raise WorkbenchError(f"The kernel of {method.name} is not timed, because it is {check}.")
        measured = kernel.measure()
        self.device = measured.device
        stages = {launch.name: launch.median_us for launch in measured.launches if not launch.setup}
        return replace(method, median_us=measured.median_us, stages_us=stages, setup_us=measured.setup_us)

    def rows(self, method: Method, program: Program, wishes: Sequence[bool | None]) -> list[Method]:
        rows = []
        for wish in wishes:
            schedule, fused = nearest_schedule(program, self.target, wish)
            row = replace(method, name=f"{method.name} fused" if wish else method.name)
            if wish in (None, fused):
                rows.append(self.timed(replace(row, fused=fused), schedule))
            else:
                rows.append(replace(row, note=f"no {'fused' if wish else 'unfused'} schedule"))
        return rows


def compare(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: Pair = 3,
    padding: Padding = 1,
    tiles: Sequence[Pair] = (2, 4, 6),
    points: Mapping[str, Any] | Sequence[Assessment] | Assessment | None = None,
    layout: str = "NHWC",
    constant_weights: bool = True,
    target: Target | str | None = None,
    measure: bool = True,
    *,
    stride: Pair = 1,
    groups: int = 1,
    dtype: str = "float32",
    fused: bool | Literal["both"] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """One layer by direct convolution, by each of `tiles` with its default points, and by each named set of `points`.

    A set's length gives its tile, and it may be a result of `search_points`. Each of `variants` is a further row, with
    its own "tile", "points", "scales", "dtype", "layout" or "fused". A 1-D layer has `h=1`, in "NWC" or "NCW".

    Latencies are of `autoschedule`'s kernels on `target`, which is the GPU if there is one and else the CPU; cuDNN
    joins them where PyTorch is installed. For a CUDA target that this machine cannot time they are estimates, and are
    marked so. `measure=False` leaves them out. `fused` asks for one launch, for several, or for a row with "both".
    The other arguments are those of `wb.ops.conv2d_winograd`.
    """
    if not target:
        target = "cuda" if devices.installed_gpu() else "cpu"
    clock = _Clock(Target(target))
    dtype = checked_dtype(dtype)
    layer = _Layer(n, h, w, ci, co, kernel, padding, stride, groups)
    if str(layout) in _AS_IMAGES:
        layer = layer.as_one_row()
    direct = layer.direct(dtype, layout)
    base = Variant(layer.kernel, layer.stride, dtype, layout, fusion_wishes(fused))
    asked = variants_of(base, tiles, points, variants)

    methods = [_winograd_row(layer, variant) for variant in asked]
    programs = []
    for variant, method in zip(asked, methods, strict=True):
        overflows = not isfinite(method.error or 0)
        programs.append(None if overflows else layer.winograd(variant, constant_weights))
    direct_row = _direct_row(layer, dtype)
    description = layer.description(dtype, layout)
    if not measure:
        return Comparison(description, (direct_row, *methods), None)

    rows = [clock.timed(direct_row, autoschedule(direct, clock.target))]
    for variant, method, program in zip(asked, methods, programs, strict=True):
        rows += clock.rows(method, program, variant.fused) if program else [replace(method, note="overflows")]
    where = f"{clock.device}, {'weights transformed beforehand' if constant_weights else 'raw weights'}"
    if clock.estimates:
        return Comparison(description, tuple(rows), None, where)
    if vendor := vendor_time(direct, clock.target):
        rows.append(Method(vendor.name, (), None, None, None, None, vendor.median_us, dtype=dtype))
    return Comparison(description, tuple(rows), where)
