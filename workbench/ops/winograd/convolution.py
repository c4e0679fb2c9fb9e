"""Convolution by Winograd's minimal filtering: transform tiles, multiply them as matrices, transform back."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, placeholder, program
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.program import Program
from workbench.ops.contractions import as_result
from workbench.ops.convolution import (
    IMAGE_LAYOUTS,
    SEQUENCE_LAYOUTS,
    Layer,
    Padding,
    Pair,
    arrange_weight,
    channels_of_a_group,
    checked_layout,
    sequence_window,
    windows,
)
from workbench.ops.named_axes import At, Index, Stages, stage
from workbench.ops.winograd.algorithms import Algorithms, BothScales, Points, Types, for_layer, for_sequences, per_axis
from workbench.ops.winograd.integers import BitWidths, bit_widths, require_no_overflow
from workbench.ops.winograd.matrices import Point, Scales
from workbench.ops.winograd.stages import (
    Tiling,
    Transform,
    batched_matmul,
    exactly_divided,
    group_extents,
    inverse,
    stage_axes,
    transformed_tiles,
)

# eps and nu run over a transformed tile, vh and vw over a tile of outputs, p over the tiles and g over the groups.
_AXES = {
    "NHWC": {
        "input_tile": "eps nu p g ci",
        "data_pack": "eps nu p g ci",
        "kernel_pack": "eps nu g co ci",
        "bgemm": "eps nu p g co",
        "inverse": "vh vw p g co",
    },
    "NCHW": {
        "input_tile": "g ci p eps nu",
        "data_pack": "eps nu g ci p",
        "kernel_pack": "eps nu g ci co",
        "bgemm": "eps nu g co p",
        "inverse": "g co p vh vw",
    },
}


def _stages(layout: str, algorithms: Algorithms, groups: int, ci: int, co: int) -> Stages:
    along_h, along_w = algorithms
    sides = {"eps": along_h.alpha, "nu": along_w.alpha, "vh": along_h.tile, "vw": along_w.tile}
    return Stages(stage_axes(layout, _AXES), sides | group_extents(groups, ci, co))


def _transformed_weight(weight: Tensor, layout: str, stages: Stages, transform: Transform, name: str) -> Tensor:
    """G g Gᵀ, for the kernel g of each pair of channels."""

    def element(at: At) -> Reduction | Value:
        def tap(y: Index, x: Index) -> Value:
            return weight[arrange_weight(layout, y, x, at.ci, at.g * stages.extents.get("co", 1) + at.co)]

        return transform.entry(tap, at.eps, at.nu, ("r_kh", "r_kw"))

    return stages.compute("kernel_pack", element, name=name)


def _bit_widths(algorithms: Algorithms, types: Types, ci: int, result: str = "conv2d_winograd") -> BitWidths:
    return bit_widths(algorithms, (types.data, types.weight), ci, ("kernel_pack", result))


def _rule(layer: Layer, algorithms: Algorithms, block: str) -> dict[str, str]:
    """The MetaSchedule rules for the transforms count on six loops, and on square tiles."""
    along_h, along_w = algorithms
    if layer.groups > 1 or along_h != along_w or along_h.tile == 1:
        return {}
    return {"schedule_rule": f"conv2d_{layer.layout.lower()}_winograd_{block}"}


def _convolution(
    name: str, layer: Layer, algorithms: Algorithms, types: Types, constant_weights: bool, pretransformed: bool
) -> tuple[list[Tensor], Tensor]:
    """The inputs and the result."""
    if types.is_integer:
        require_no_overflow(_bit_widths(algorithms, types, layer.ci, name), "input channels in a group")
    tiling = Tiling(layer, algorithms[0].tile, algorithms[1].tile)
    stages = _stages(layer.layout, algorithms, layer.groups, layer.ci, layer.co).sized(p=tiling.count)

    data = placeholder(layer.data_shape, types.data, "data")
    patches = tiling.patches(stages, "input_tile", data, (layer.along_h, layer.along_w), "ci")
    by_b = Transform.of(algorithms, "B", types.transformed(types.data), summed=0)
    data_pack = transformed_tiles(stages, "data_pack", patches, by_b, _rule(layer, algorithms, "data_pack"))

    packed_type = types.transformed(types.weight)
    if pretransformed:
        weight = kernel_pack = placeholder(stages.shape("kernel_pack"), packed_type, "weight", constant=True)
    else:
        weight = placeholder(layer.weight_shape, types.weight, "weight", constant=constant_weights)
        by_g = Transform.of(algorithms, "G", packed_type, summed=1)
        kernel_pack = _transformed_weight(weight, layer.layout, stages, by_g, "kernel_pack")

    bgemm = batched_matmul(stages, data_pack, kernel_pack, "kernel_pack", "ci", types.sums)
    by_a = Transform.of(algorithms, "A", types.sums, summed=0)
    tiles = inverse(stages, bgemm, by_a, _rule(layer, algorithms, "inverse"))

    def untiled(at: At) -> Value:
        group, co = layer.group_of(at.co)
        within = At(vh=at.h % tiling.height, vw=at.w % tiling.width, g=group, co=co)
        value = tiles[stages.index("inverse", within.but(p=tiling.number(at.n, at.h, at.w)))]
        return exactly_divided(value, algorithms)

    return [data, weight], stage(name, layer.result_axes, layer.result_shape, untiled)


@ready_made
def conv2d_winograd(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: Pair = 3,
    padding: Padding = 1,
    tile: Pair = 4,
    layout: str = "NHWC",
    dtype: str = "float32",
    stride: Pair = 1,
    dilation: Pair = 1,
    points: Points | None = None,
    constant_weights: bool = False,
    pretransformed: bool = False,
    *,
    scales: BothScales | None = None,
    groups: int = 1,
    out_dtype: str | None = None,
    weight_dtype: str | None = None,
) -> Program:
    """`conv2d` by Winograd's F(tile, kernel), with the `points` and `scales` of `wb.winograd.matrices`.

    Its stages are data_pad, input_tile, data_pack, kernel_pack, bgemm, inverse and conv2d_winograd. `kernel`, `tile`,
    `stride` and `points` may each be a pair, (along the height, along the width); where `points` is, so is `scales`.
    `stride` is 1 or 2, and `dilation` must be 1.

    A float type of 16 bits holds the transformed tiles, and their matmul is in float32. int8 and uint8 give the exact
    int32 result; a layer that could overflow is refused, and `wb.winograd.bits` shows what each stage needs.

    With `constant_weights`, their transform is a setup launch. With `pretransformed`, `weight` is what
    `winograd_weight_transform` gives, and is constant too.
    """
    layer = Layer.of_images(layout, n, windows(h, w, kernel, stride, padding, dilation), ci, co, groups)
    types = Types.of(dtype, weight_dtype, out_dtype)
    algorithms = for_layer(layer, tile, points, scales, types.data)
    inputs, result = _convolution("conv2d_winograd", layer, algorithms, types, constant_weights, pretransformed)
    return program(inputs, [as_result(result, out_dtype)])


@ready_made
def conv1d_winograd(
    n: int,
    w: int,
    ci: int,
    co: int,
    kernel: int = 3,
    padding: Padding = 1,
    tile: int = 4,
    layout: str = "NWC",
    dtype: str = "float32",
    stride: int = 1,
    dilation: int = 1,
    points: Sequence[Point] | None = None,
    constant_weights: bool = False,
    pretransformed: bool = False,
    *,
    scales: Scales | None = None,
    groups: int = 1,
    out_dtype: str | None = None,
    weight_dtype: str | None = None,
) -> Program:
    """`conv1d` by Winograd's F(tile, kernel). The stages and the other arguments are those of `conv2d_winograd`."""
    layer = Layer.of_sequences(layout, n, sequence_window(w, kernel, stride, padding, dilation), ci, co, groups)
    types = Types.of(dtype, weight_dtype, out_dtype)
    algorithms = for_layer(layer, tile, points, scales, types.data)
    inputs, result = _convolution("conv1d_winograd", layer, algorithms, types, constant_weights, pretransformed)
    return program(inputs, [as_result(result, out_dtype)])


@ready_made
def winograd_weight_transform(
    ci: int,
    co: int,
    kernel: Pair = 3,
    tile: Pair = 4,
    layout: str = "NHWC",
    dtype: str = "float32",
    points: Points | None = None,
    *,
    scales: BothScales | None = None,
    stride: Pair = 1,
    groups: int = 1,
) -> Program:
    """The program from OIHW weights to the `pretransformed` ones of `conv2d_winograd`, whose arguments it takes.

    They have the shape of its stage kernel_pack: [α, α, co, ci] for NHWC, and [α, α, ci, co] for NCHW. `dtype` is the
    weights' type; int8 gives int32. With the layout "NWC" or "NCW" it takes OIW weights, for `conv1d_winograd`.
    """
    of_images = checked_layout(layout, IMAGE_LAYOUTS + SEQUENCE_LAYOUTS) in IMAGE_LAYOUTS
    types = Types.of(dtype)
    choose = per_axis if of_images else for_sequences
    algorithms = choose(tile, kernel, stride, points, scales, types.weight)
    own_ci, own_co = channels_of_a_group(ci, co, groups)
    if types.is_integer:
        # The data's type is not known here, and int8 is the one that allows most.
        require_no_overflow(_bit_widths(algorithms, types._replace(data="int8"), own_ci), "input channels in a group")

    raw_layout = "NCHW" if of_images else "NCW"
    shape = arrange_weight(raw_layout, algorithms[0].kernel, algorithms[1].kernel, own_ci, co)
    weight = placeholder(shape, types.weight, "weight")
    stages = _stages(layout, algorithms, groups, own_ci, own_co)
    by_g = Transform.of(algorithms, "G", types.transformed(types.weight), summed=1)
    return program([weight], [_transformed_weight(weight, raw_layout, stages, by_g, "transform_weight")])


def bits(
    ci: int,
    kernel: Pair = 3,
    tile: Pair = 4,
    dtype: str = "int8",
    points: Points | None = None,
    *,
    stride: Pair = 1,
    groups: int = 1,
    weight_dtype: str | None = None,
) -> BitWidths:
    """The bits that each stage of an integer `conv2d_winograd` needs for the worst inputs, whether or not they fit.

    The arguments are that function's. For one dimension, give `kernel=(1, taps)`.
    """
    types = Types.of(dtype, weight_dtype)
    if not types.is_integer:
        raise WorkbenchError(f"bits is for int8 and uint8, not {types.data}.")
    own_ci, _ = channels_of_a_group(ci, ci, groups)
    return _bit_widths(per_axis(tile, kernel, stride, points, dtype=types.data), types, own_ci)
