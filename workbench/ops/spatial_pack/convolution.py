"""Convolutions laid out for sub-groups of 16: each makes a patch of outputs for 16 channels, one channel a lane."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.frontend import functions
from workbench.frontend.functions import Reduction
from workbench.frontend.tensors import Tensor, compute, placeholder, positive, program, reduce_axis
from workbench.frontend.values import Value
from workbench.ir.dtypes import tensor_dtype
from workbench.ir.program import Program
from workbench.ops.convolution import Padding, Pair, Window, windows
from workbench.ops.products import accumulator_type, as_result
from workbench.ops.spatial_pack.config import LANES, Config, Workload

# Annotations. Every stage says what it is for, since names get suffixes and a producer may be another convolution.
STAGE = "spatial_pack"
PATCH = "patch"
ENDINGS = ("unpack", "relayout")  # the stages that may follow conv


def conv2d_spatial_pack(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: Pair = 3,
    stride: Pair = 1,
    padding: Padding = 1,
    layout: str = "NCHW",
    dilation: Pair = 1,
    groups: int = 1,
    dtype: str = "float32",
    out_dtype: str | None = None,
    config: Mapping[str, int] | None = None,
) -> Program:
    """`conv2d` of NCHW data and OIHW weights, in the stages pad_temp, kernel_vec, conv and output_unpack.

    "NCHWc" takes and gives the same plain arrays, and works on chunks of channels between data_pack, kernel_pack and
    output_nchw. Its `config` may set tile_ic, tile_oc, block_oh and block_ow. The operands are cast to `out_dtype`,
    which is float32 unless given.
    """
    if layout not in ("NCHW", "NCHWc"):
        raise WorkbenchError(f"Spatial pack's layout must be 'NCHW' or 'NCHWc', not {layout!r:.80}.")
    down, across = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder((n, ci, h, w), dtype, name="data")
    weight = placeholder((co, ci, down.kernel, across.kernel), dtype, name="weight")
    work = _workload(data, weight, weight.shape[1], weight.shape[0], down, across, groups, out_dtype)
    if layout == "NCHWc":
        return program(
            [data, weight], [as_result(packed_stages(data, weight, work, work.configured(config)), out_dtype)]
        )
    if work.n > 1:
        raise WorkbenchError(f"Spatial pack in plain NCHW needs a batch of 1, not {n}. Use layout='NCHWc'.")
    if config:
        raise WorkbenchError("Spatial pack in plain NCHW has no knobs, so it takes no config. Use layout='NCHWc'.")
    return program([data, weight], [as_result(plain_stages(data, weight, work), out_dtype)])


def conv2d_nchwc(
    data: Tensor,
    weight: Tensor,
    stride: Pair = 1,
    padding: Padding = 1,
    dilation: Pair = 1,
    groups: int = 1,
    out_dtype: str | None = None,
    config: Mapping[str, int] | None = None,
) -> Tensor:
    """Spatial pack on tensors that are already blocked, so that a chain of convolutions can stay blocked.

    `data` is [N, IC/ib, H, W, ib], `weight` [OC/ob, IC/ib, KH, KW, ib, ob] and the result [N, OC/ob, OH, OW, ob].
    The tensors settle ib and ob, so only block_oh and block_ow are read from `config`.
    """
    if [len(x.shape) if isinstance(x, Tensor) else None for x in (data, weight)] != [5, 6]:
        raise WorkbenchError(
            "conv2d_nchwc takes tensors [N, IC/ib, H, W, ib] and [OC/ob, IC/ib, KH, KW, ib, ob], "
            f"not {data!r:.80} and {weight!r:.80}."
        )
    (_, chunks, h, w, ib), (out_chunks, _, kh, kw, _, ob) = data.shape, weight.shape
    down, across = windows(h, w, (kh, kw), stride, padding, dilation)
    work = _workload(data, weight, chunks * ib, out_chunks * ob, down, across, groups, out_dtype)
    if (chunks, ib) != (weight.shape[1], weight.shape[4]):
        raise WorkbenchError(
            f"{data.name} has {chunks} chunks of {ib} input channels and {weight.name} has {weight.shape[1]} of "
            f"{weight.shape[4]}. They need the same ib and the same count."
        )
    tiles = {"tile_ic": ib, "tile_oc": ob}
    chosen = work.configured({**config, **tiles} if isinstance(config, Mapping) else config or tiles)
    return as_result(blocked_stages(data, weight, work, chosen), out_dtype)


def _workload(
    data: Tensor, weight: Tensor, ci: int, co: int, down: Window, across: Window, groups: int, out_dtype: str | None
) -> Workload:
    if (dilation := (down.dilation, across.dilation)) != (1, 1):
        raise WorkbenchError(f"Spatial pack has no dilation, and this is {dilation}. Use wb.ops.conv2d.")
    if positive(groups, "groups") > 1:
        raise WorkbenchError(
            f"Spatial pack has no depthwise form (groups = ci = co = {groups}). Use wb.ops.depthwise_conv2d."
            if groups == ci == co
            else f"Spatial pack has no groups: groups must be 1, not {groups}."
        )
    return Workload(data.shape[0], ci, co, down, across, data.dtype, weight.dtype, tensor_dtype(out_dtype or "float32"))


def _rounded_up(window: Window, block: int) -> int:
    return window.outputs + -window.outputs % block


def _padded(data: Tensor, work: Workload, patch: tuple[int, int]) -> Tensor:
    """With room below and to the right for all that whole patches read. A blocked one that needs none is left alone."""
    down, across = (
        replace(
            side,
            after=max(side.after, (_rounded_up(side, block) - 1) * side.stride + side.kernel - side.before - side.size),
        )
        for side, block in zip((work.down, work.across), patch, strict=True)
    )
    shape = (*data.shape[:2], down.padded, across.padded, *data.shape[4:])
    if len(shape) == 5 and shape == data.shape:
        return data

    def element(pn: Value, pc: Value, py: Value, px: Value, pv: Value | None = None) -> Value:
        pixel = data[(pn, pc, py - down.before, px - across.before, pv)[: len(shape)]]
        inside = [*down.inside(py), *across.inside(px)]
        return functions.if_then_else(functions.all(inside), pixel, 0) if inside else pixel

    return compute(shape, element, "pad_temp", {STAGE: "pad"})


def _convolved(
    work: Workload, config: Config, pixel: Callable[..., Value], tap: Callable[..., Value], chunks: int
) -> Tensor:
    down, across, wide = work.down, work.across, accumulator_type(work.out_dtype)
    rc, ry, rx = reduce_axis(work.ci, "rc"), reduce_axis(down.kernel, "ry"), reduce_axis(across.kernel, "rx")

    def element(n: Value, f: Value, y: Value, x: Value, v: Value) -> Reduction:
        operands = pixel(n, rc, down.source(y, ry), across.source(x, rx)), tap(f, rc, ry, rx, v)
        left, right = (operand.astype(work.out_dtype).astype(wide) for operand in operands)
        return functions.sum(left * right, [rc, ry, rx])

    shape = work.n, chunks, _rounded_up(down, config.block_oh), _rounded_up(across, config.block_ow), config.tile_oc
    notes = {
        STAGE: "conv",
        PATCH: [config.block_oh, config.block_ow],
        "stride": [down.stride, across.stride],
        "padding": [down.before, across.before, down.after, across.after],
        # Rates leave out the work on rows, columns and channels that only round up the patches.
        "useful_operations": work.operations,
    }
    return compute(shape, element, "conv", notes)


def _as_nchw(blocked: Tensor, work: Workload, name: str, stage: str) -> Tensor:
    shape, ob = (work.n, work.co, work.down.outputs, work.across.outputs), blocked.shape[4]
    return compute(shape, lambda on, oc, oy, ox: blocked[on, oc // ob, oy, ox, oc % ob], name, {STAGE: stage})


def plain_stages(data: Tensor, weight: Tensor, work: Workload) -> Tensor:
    patch, chunks = work.default_patch(blocked=False), -(-work.co // LANES)
    image = _padded(data, work, patch)

    def tap(kf: Value, kc: Value, ky: Value, kx: Value, kv: Value) -> Value:
        value = weight[kf * LANES + kv, kc, ky, kx]
        return functions.if_then_else(kf * LANES + kv < work.co, value, 0) if work.co % LANES else value

    taps = compute((chunks, *weight.shape[1:], LANES), tap, "kernel_vec", {STAGE: "kernel_vec"})
    conv = _convolved(work, Config(1, LANES, *patch), lambda *at: image[at], lambda *at: taps[at], chunks)
    return _as_nchw(conv, work, "output_unpack", "unpack")


def blocked_stages(data: Tensor, weight: Tensor, work: Workload, config: Config) -> Tensor:
    image, ib = _padded(data, work, (config.block_oh, config.block_ow)), config.tile_ic
    conv = _convolved(
        work,
        config,
        lambda n, c, y, x: image[n, c // ib, y, x, c % ib],
        lambda f, c, y, x, v: weight[f, c // ib, y, x, c % ib, v],
        work.co // config.tile_oc,
    )
    if (shape := work.layouts(config)[2][0]) == conv.shape:
        return conv
    return compute(shape, lambda un, uf, uy, ux, uv: conv[un, uf, uy, ux, uv], "output_unpack", {STAGE: "unpack"})


def packed_stages(data: Tensor, weight: Tensor, work: Workload, config: Config) -> Tensor:
    """The blocked stages, from and to plain tensors."""
    (data_shape, _), (weight_shape, _), _ = work.layouts(config)
    ib, ob, pack = config.tile_ic, config.tile_oc, {STAGE: "pack"}
    chunks = compute(data_shape, lambda dn, dc, dy, dx, dv: data[dn, dc * ib + dv, dy, dx], "data_pack", pack)
    taps = compute(
        weight_shape, lambda kf, kc, ky, kx, ki, ko: weight[kf * ob + ko, kc * ib + ki, ky, kx], "kernel_pack", pack
    )
    return _as_nchw(blocked_stages(chunks, taps, work, config), work, "output_nchw", "relayout")
