"""A Winograd convolution's tile, points and type, apart from the layer that they are tried on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from inspect import signature
from typing import Any

from workbench import Program, WorkbenchError, ops
from workbench.frontend.expressions.inclusion import with_replacement
from workbench.ir.definitions import Inclusion, OperatorCall, definitions, inclusions
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ops.winograd.algorithms import Algorithms, for_sequences, per_axis
from workbench.ops.winograd.matrices import WinogradMatrices, matrices

_DIRECT = {
    "conv2d_winograd": "conv2d",
    "conv1d_winograd": "conv1d",
    "conv2d_winograd_weight_gradient": "conv2d_weight_gradient",
}
_OF_THE_VARIANT = ("tile", "points", "scales", "dtype")
_FOLLOWING_THE_TYPE = ("weight_dtype", "out_dtype")

Numbers = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Axis:
    """`points` are None for the type's default ones. They may be repeated, as they are in the middle of a drag."""

    kernel: int
    stride: int
    tile: int
    points: Numbers | None = None
    scales: tuple[Numbers, Numbers] | None = None

    @property
    def is_plain(self) -> bool:
        """As along the short side of a 1×7 kernel, where there is nothing to choose."""
        return self.kernel == self.tile == 1

    def algorithm(self, dtype: str) -> WinogradMatrices:
        return per_axis(self.tile, self.kernel, self.stride, self.points, self.scales, dtype)[0]

    def default_points(self, dtype: str) -> Numbers:
        return _texts(replace(self, points=None, scales=None).algorithm(dtype).points)

    def with_points(self, points: Sequence[object], dtype: str, scales: Any = None) -> Axis:
        own = _texts(points)
        return replace(self, points=None if own == self.default_points(dtype) else own, scales=scales)


@dataclass(frozen=True, slots=True)
class Variant:
    axes: tuple[Axis, Axis]
    dtype: str

    @classmethod
    def of(cls, algorithms: Algorithms, strides: Sequence[int], dtype: str) -> Variant:
        along_h, along_w = (_axis(*each, dtype) for each in zip(algorithms, strides, strict=True))
        return cls((along_h, along_w), dtype)

    def both(self, field: str) -> tuple[Any, Any]:
        along_h, along_w = self.axes
        return getattr(along_h, field), getattr(along_w, field)

    @property
    def options(self) -> dict[str, Any]:
        """For `per_axis` and `assess`."""
        options = {field: self.both(field) for field in ("tile", "kernel", "stride", "points")}
        return options | {"scales": self.scales, "dtype": self.dtype}

    @property
    def scales(self) -> tuple[Any, Any] | None:
        return self.both("scales") if any(self.both("scales")) else None

    @property
    def is_integer(self) -> bool:
        return self.dtype not in FLOATS

    @property
    def with_default_points(self) -> Variant:
        along_h, along_w = (replace(axis, points=None, scales=None) for axis in self.axes)
        return replace(self, axes=(along_h, along_w))

    def with_axis(self, axis: Axis, sides: Sequence[int]) -> Variant:
        along_h, along_w = (axis if side in sides else own for side, own in enumerate(self.axes))
        return replace(self, axes=(along_h, along_w))

    def with_type(self, dtype: str) -> Variant:
        """Points stay, and scales too unless it is an integer type, which has its own."""
        if dtype in FLOATS:
            return replace(self, dtype=dtype)
        along_h, along_w = (replace(axis, scales=None) for axis in self.axes)
        return Variant((along_h, along_w), dtype)


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """A call of a Winograd operator. `arguments` has every parameter, and `given` is the variant that they ask for.

    `host` is the larger program that includes it, if one does, and its place there.
    """

    operator: str
    arguments: Mapping[str, Any]
    given: Variant
    host: tuple[Program, Inclusion] | None

    @property
    def is_sequence(self) -> bool:
        return "h" not in self.arguments

    @property
    def is_gradient(self) -> bool:
        return self.operator.endswith("gradient")

    @property
    def channels(self) -> int:
        """Those that one output sums over."""
        return int(self.arguments["ci"] // self.arguments["groups"])

    @property
    def description(self) -> str:
        arguments = self.arguments
        size = "×".join(str(arguments[name]) for name in ("n", "h", "w") if name in arguments)
        return f"{self.operator}: {size}, {arguments['ci']} to {arguments['co']} channels, {arguments['layout']}"

    def has_like(self, other: Layer) -> bool:
        """Whether the two differ only in their variants. That is not known of those in larger programs."""
        varying = _OF_THE_VARIANT + _FOLLOWING_THE_TYPE
        names = [name for name in self.arguments if name not in varying]
        is_same = all(repr(self.arguments[name]) == repr(other.arguments.get(name)) for name in names)
        return is_same and self.operator == other.operator and not (self.host or other.host)

    def title(self, variant: Variant) -> str:
        axes = variant.axes[1:] if self.is_sequence else variant.axes
        tile = "×".join(str(axis.tile) for axis in axes)
        kernel = "×".join(str(axis.kernel) for axis in axes)
        return f"F({tile}, {kernel})"

    def program(self, variant: Variant) -> Program:
        along_h, along_w = variant.axes
        once = self.is_sequence or along_h == along_w
        both = variant.options
        options = {name: getattr(along_w, name) if once else both[name] for name in ("tile", "points", "scales")}
        return self._in_host(_called(self.operator, self._in_type(variant.dtype) | options))

    def direct(self, dtype: str) -> Program:
        return self._in_host(_called(_DIRECT[self.operator], self._in_type(dtype)))

    def _in_host(self, program: Program) -> Program:
        return with_replacement(*self.host, program) if self.host else program

    def _in_type(self, dtype: str) -> dict[str, Any]:
        left_out = _OF_THE_VARIANT if dtype == self.given.dtype else _OF_THE_VARIANT + _FOLLOWING_THE_TYPE
        return {name: value for name, value in self.arguments.items() if name not in left_out} | {"dtype": dtype}


def layer_of(program: Program) -> Layer | None:
    """None unless a Winograd operator made the program, or just one part of it."""
    included = [each for each in inclusions.get(program, ()) if each.call.name in _DIRECT]
    host = (program, included[0]) if len(included) == 1 else None
    call = included[0].call if host else definitions.get(program)
    if not isinstance(call, OperatorCall) or call.name not in _DIRECT:
        return None
    try:
        bound = signature(getattr(ops, call.name)).bind(*call.arguments, **call.keywords)
        bound.apply_defaults()
        return Layer(call.name, bound.arguments, _given_variant(bound.arguments), host)
    except (TypeError, ValueError, WorkbenchError):  # the call may come from a history's file
        return None


def _given_variant(arguments: Mapping[str, Any]) -> Variant:
    dtype = tensor_dtype(arguments["dtype"])
    stride = arguments["stride"]
    options = {name: arguments[name] for name in ("tile", "kernel", "stride", "points", "scales")}
    if "h" not in arguments:
        return Variant.of(for_sequences(**options, dtype=dtype), (1, int(stride)), dtype)
    strides = stride if isinstance(stride, Sequence) else (stride, stride)
    return Variant.of(per_axis(**options, dtype=dtype), list(map(int, strides)), dtype)


def _called(operator: str, arguments: Mapping[str, Any]) -> Program:
    """Defaults are left out, so that the call reads well in the schedule's Python."""
    function = getattr(ops, operator)
    given = {}
    for name, parameter in signature(function).parameters.items():
        if name in arguments and repr(arguments[name]) != repr(parameter.default):
            given[name] = arguments[name]
    program: Program = function(**given)
    return program


def _texts(numbers: Sequence[object]) -> Numbers:
    return tuple(map(str, numbers))


def _axis(algorithm: WinogradMatrices, stride: int, dtype: str) -> Axis:
    axis = Axis(algorithm.kernel, stride, algorithm.tile)
    if dtype not in FLOATS:
        return axis.with_points(algorithm.points, dtype)
    plain = matrices(axis.tile, axis.kernel, algorithm.points, stride=stride)
    scales = _ratios(algorithm.B.T, plain.B.T), _ratios(algorithm.A, plain.A)
    return axis.with_points(algorithm.points, dtype, None if algorithm == plain else scales)


def _ratios(scaled: Sequence[Sequence[Fraction]], plain: Sequence[Sequence[Fraction]]) -> Numbers:
    """The factor of each row."""
    rows = zip(scaled, plain, strict=True)
    return _texts([max(map(abs, row)) / max(map(abs, plain_row)) for row, plain_row in rows])
