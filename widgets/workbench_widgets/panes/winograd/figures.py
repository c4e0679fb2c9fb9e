"""A variant's matrices, operations, error and bits, as the page shows them."""

from __future__ import annotations

from math import isfinite, prod

from workbench.ops.winograd.algorithms import per_axis
from workbench.ops.winograd.matrices import Matrix, point_count
from workbench.runtime.checking.accuracy import LIMITS
from workbench.winograd import assess, bits
from workbench.winograd.assessment import Assessment
from workbench.winograd.naming import error_text
from workbench_widgets.panes.winograd.variant import Axis, Layer, Variant
from workbench_widgets.state import View

_STAGES = {"data_pack": "input", "kernel_pack": "weights", "inverse": "output"}
_INT32 = 32


def assessed(layer: Layer, variant: Variant) -> Assessment:
    return assess(**variant.options, channels=layer.channels)


def matrix_views(axis: Axis, dtype: str) -> list[View]:
    found = axis.algorithm(dtype)
    owners = _owners(axis)

    def view(name: str, use: str, matrix: Matrix, by: str) -> View:
        rows = [list(map(str, row)) for row in matrix]
        return {"name": name, "use": use, "rows": rows, "owners": owners, "by": by}

    output = "output" if found.divisor == 1 else f"output, times {found.divisor:,}"
    return [
        view("Bᵀ", "input", found.B.T, "rows"),
        view("G", "weights", found.G, "rows"),
        view("Aᵀ", output, found.A.T, "columns"),
    ]


def _owners(axis: Axis) -> list[int | None]:
    """The point of each transformed position. With a stride, each phase has its own positions."""
    owners: list[int | None] = []
    for phase in range(min(axis.stride, axis.kernel)):
        taps = len(range(phase, axis.kernel, axis.stride))
        if taps == 1 and axis.stride > 1:
            owners += [None] * axis.tile
        else:
            owners += [*range(point_count(axis.tile, taps)), None]
    return owners


def costs_view(layer: Layer, variant: Variant) -> View:
    found = assessed(layer, variant)
    algorithms = per_axis(**variant.options)
    products = prod(each.alpha for each in algorithms)
    direct = prod(each.tile * each.kernel for each in algorithms)
    is_setup = layer.arguments.get("constant_weights") or layer.arguments.get("pretransformed")

    stages = []
    for stage, name in _STAGES.items():
        operations = found.operations[stage]
        counts = operations.multiplications, operations.additions, operations.instructions
        stages.append(_stage(name, counts, once=bool(is_setup) and stage == "kernel_pack"))
    stages.insert(2, _stage("product", (products,) * 3, once=False))
    saving = f"A direct convolution takes {direct:,} products, {direct / products:.3g}× as many."
    return {
        "stages": stages,
        "note": f"These figures are the forward convolution's. {saving}" if layer.is_gradient else saving,
        "error": None if variant.is_integer else _error(layer, variant, found.error),
        "bits": _bits(layer, variant) if variant.is_integer else [],
    }


def _stage(name: str, counts: tuple[int, int, int], once: bool) -> View:
    kinds = "multiplications", "additions", "instructions"
    return {"name": name, "once": once} | {kind: f"{count:,}" for kind, count in zip(kinds, counts, strict=True)}


def _error(layer: Layer, variant: Variant, error: float) -> View:
    usual = variant.with_default_points
    comparison = "These are the default points."
    if usual != variant:
        usual_error = assessed(layer, usual).error
        comparison = f"With the default points: {error_text(usual_error)}."
        if isfinite(error) and 0 < usual_error < float("inf"):
            times = float(f"{error / usual_error:.2g}")
            comparison = f"{times:,g}× the default points' {error_text(usual_error)}."
    return {"value": error_text(error), "comparison": comparison, "inaccurate": error > LIMITS[variant.dtype]}


def _bits(layer: Layer, variant: Variant) -> list[View]:
    options = variant.options
    del options["scales"]
    weight_dtype = layer.arguments.get("weight_dtype") if variant.dtype == layer.given.dtype else None
    *stages, (_, of_result) = bits(layer.channels, **options, weight_dtype=weight_dtype).stages.items()
    return [{"name": name, "bits": count, "room": _INT32} for name, count in [*stages, ("result", of_result)]]
