"""The gradient of a convolution by its weights, with the matrices of the convolution itself.

The sum of result × gradient is linear in the data d, the kernel g and the gradient e, and for one tile it is the sum
of (Bᵀ d B) * (G g Gᵀ) * (A e Aᵀ). Its derivative by g is Gᵀ ((Bᵀ d B) * (A e Aᵀ)) G: A and G change places.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.frontend.expressions.tensors import placeholder, program
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.program import Program
from workbench.ops.contractions import as_result
from workbench.ops.convolution import Layer, Padding, Pair, Window, windows
from workbench.ops.named_axes import At, Stages, stage
from workbench.ops.winograd.algorithms import BothScales, Points, Types, for_layer
from workbench.ops.winograd.integers import bit_widths, in_integers, require_no_overflow
from workbench.ops.winograd.matrices import WinogradMatrices
from workbench.ops.winograd.stages import (
    Tiling,
    Transform,
    batched_matmul,
    exactly_divided,
    group_extents,
    inverse,
    transformed_tiles,
)

# As in the convolution, but that vh and vw run over the taps, and that bgemm sums over the tiles.
_AXES = {
    "NHWC": {
        "input_tile": "eps nu p g ci",
        "data_pack": "eps nu p g ci",
        "gradient_tile": "eps nu p g co",
        "gradient_pack": "eps nu p g co",
        "bgemm": "eps nu g ci co",
        "inverse": "vh vw g ci co",
    },
    "NCHW": {
        "input_tile": "g ci p eps nu",
        "data_pack": "eps nu p g ci",
        "gradient_tile": "g co p eps nu",
        "gradient_pack": "eps nu g co p",
        "bgemm": "eps nu g co ci",
        "inverse": "g co ci vh vw",
    },
}


def _transposed(forward: WinogradMatrices, types: Types) -> WinogradMatrices:
    swapped = replace(forward, A=forward.G, G=forward.A)
    return in_integers(swapped) if types.is_integer else swapped


@ready_made
def conv2d_winograd_weight_gradient(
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
    *,
    scales: BothScales | None = None,
    groups: int = 1,
    out_dtype: str | None = None,
) -> Program:
    """`conv2d_weight_gradient` by Winograd, for the `conv2d_winograd` with these arguments.

    Each `tile` of `gradient` takes a kernel's place, and bgemm sums over the tiles. The stages are data_pad,
    input_tile, data_pack, gradient_pad, gradient_tile, gradient_pack, bgemm, inverse and weight_gradient.
    """
    layer = Layer.of_images(layout, n, windows(h, w, kernel, stride, padding, dilation), ci, co, groups)
    types = Types.of(dtype, out_dtype=out_dtype)
    forward_h, forward_w = for_layer(layer, tile, points, scales, types.data)
    algorithms = _transposed(forward_h, types), _transposed(forward_w, types)
    tiling = Tiling(layer, forward_h.tile, forward_w.tile)
    if types.is_integer:
        widths = bit_widths(algorithms, (types.data, types.data), tiling.count, ("gradient_pack", "weight_gradient"))
        require_no_overflow(widths, f"tiles, where this has {tiling.count:,}")
    sides = {"eps": forward_h.alpha, "nu": forward_w.alpha, "vh": forward_h.kernel, "vw": forward_w.kernel}
    stages = Stages(_AXES[layout], {"p": tiling.count} | sides | group_extents(layer.groups, layer.ci, layer.co))
    packed_type = types.transformed(types.data)

    data = placeholder(layer.data_shape, types.data, "data")
    patches = tiling.patches(stages, "input_tile", data, (layer.along_h, layer.along_w), "ci")
    data_pack = transformed_tiles(stages, "data_pack", patches, Transform.of(algorithms, "B", packed_type, summed=0))

    gradient = placeholder(layer.result_shape, types.data, "gradient")
    each_output = [Window(side.outputs, 1, 1, 1, 0, 0) for side in (layer.along_h, layer.along_w)]
    slopes = tiling.patches(stages, "gradient_tile", gradient, each_output, "co")
    by_a = Transform.of(algorithms, "G", packed_type, summed=1, name="A")
    gradient_pack = transformed_tiles(stages, "gradient_pack", slopes, by_a)

    bgemm = batched_matmul(stages, data_pack, gradient_pack, "gradient_pack", "p", types.sums)
    kernels = inverse(stages, bgemm, Transform.of(algorithms, "A", types.sums, summed=0, name="G"), None)

    def tap(at: At) -> Value:
        group, own = layer.group_of(at.co)
        return exactly_divided(kernels[stages.index("inverse", at.but(vh=at.y, vw=at.x, g=group, co=own))], algorithms)

    result = stage("weight_gradient", layer.weight_axes, layer.weight_shape, tap)
    return program([data, gradient], [as_result(result, out_dtype)])
