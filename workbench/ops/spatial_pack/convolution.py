"""Convolutions laid out for sub-groups of 16: each makes a patch of outputs for 16 channels, one channel a lane."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, compute, placeholder, positive, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.integers import ceil_div, round_up
from workbench.ir.definitions import ready_made
from workbench.ir.dtypes import tensor_dtype
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type, as_result
from workbench.ops.convolution import Padding, Pair, Window, windows
from workbench.ops.spatial_pack.config import LANES, Config, Workload

# Annotations. Every stage says what it is for, since names get suffixes and a producer may be another convolution.
STAGE = "spatial_pack"
PATCH = "patch"
ENDINGS = ("unpack", "relayout")  # the stages that may follow conv


@ready_made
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
    which is float32 unless given. `dilation` and `groups` must be 1, and so must `n` for the layout "NCHW".
    """
    if layout not in ("NCHW", "NCHWc"):
        raise WorkbenchError(f"Spatial pack's layout must be 'NCHW' or 'NCHWc', not {layout!r:.80}.")
    along_h, along_w = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder((n, ci, h, w), dtype, name="data")
    weight = placeholder((co, ci, along_h.kernel, along_w.kernel), dtype, name="weight")
    work = _workload(data, weight, weight.shape[1], weight.shape[0], along_h, along_w, groups, out_dtype)
    if layout == "NCHWc":
        total = packed_stages(data, weight, work, work.configured(config))
    elif work.n > 1:
        raise WorkbenchError(f"Spatial pack in plain NCHW needs a batch of 1, not {n}. Use layout='NCHWc'.")
    elif config:
        raise WorkbenchError("Spatial pack in plain NCHW has no knobs, so it takes no config. Use layout='NCHWc'.")
    else:
        total = plain_stages(data, weight, work)
    return program([data, weight], [as_result(total, out_dtype)])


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
    are_tensors = isinstance(data, Tensor) and isinstance(weight, Tensor)
    if not are_tensors or len(data.shape) != 5 or len(weight.shape) != 6:
        raise WorkbenchError(
            "conv2d_nchwc takes tensors [N, IC/ib, H, W, ib] and [OC/ob, IC/ib, KH, KW, ib, ob], "
            f"not {data!r:.80} and {weight!r:.80}."
        )
    _, chunks, h, w, ib = data.shape
    out_chunks, _, kh, kw, _, ob = weight.shape
    along_h, along_w = windows(h, w, (kh, kw), stride, padding, dilation)
    work = _workload(data, weight, chunks * ib, out_chunks * ob, along_h, along_w, groups, out_dtype)
    if (chunks, ib) != (weight.shape[1], weight.shape[4]):
        raise WorkbenchError(
            f"{data.name} has {chunks} chunks of {ib} input channels and {weight.name} has {weight.shape[1]} of "
            f"{weight.shape[4]}. They need the same ib and the same count."
        )
    tiles = {"tile_ic": ib, "tile_oc": ob}
    if isinstance(config, Mapping):
        config = {**config, **tiles}
    total = blocked_stages(data, weight, work, work.configured(config or tiles))
    return as_result(total, out_dtype)


def _workload(
    data: Tensor, weight: Tensor, ci: int, co: int, along_h: Window, along_w: Window, groups: int, out_dtype: str | None
) -> Workload:
    dilation = (along_h.dilation, along_w.dilation)
    if dilation != (1, 1):
        raise WorkbenchError(f"Spatial pack has no dilation, and this is {dilation}. Use wb.ops.conv2d.")
    if positive(groups, "groups") > 1:
        if groups == ci == co:
            raise WorkbenchError(
                f"Spatial pack has no depthwise form (groups = ci = co = {groups}). Use wb.ops.depthwise_conv2d."
            )
        raise WorkbenchError(f"Spatial pack has no groups: groups must be 1, not {groups}.")
    out_dtype = tensor_dtype(out_dtype or "float32")
    return Workload(data.shape[0], ci, co, along_h, along_w, data.dtype, weight.dtype, out_dtype)


def _whole_patches(window: Window, patch_side: int) -> Window:
    """With enough padding at its end for all that whole patches read."""
    last_output = round_up(window.outputs, patch_side) - 1
    reach = last_output * window.stride + window.kernel
    return replace(window, after=max(window.after, reach - window.before - window.size))


def _padded(data: Tensor, work: Workload, config: Config) -> Tensor:
    """The stage pad_temp, of plain or blocked data. Blocked data that needs no padding is left alone."""
    along_h = _whole_patches(work.along_h, config.block_oh)
    along_w = _whole_patches(work.along_w, config.block_ow)
    shape = (*data.shape[:2], along_h.padded, along_w.padded, *data.shape[4:])
    is_blocked = len(shape) == 5
    if is_blocked and shape == data.shape:
        return data

    def element(pn: Value, pc: Value, py: Value, px: Value, pv: Value | None = None) -> Value:
        at = (pn, pc, py - along_h.before, px - along_w.before)
        pixel = data[*at, pv] if is_blocked else data[at]
        inside = [*along_h.inside(py), *along_w.inside(px)]
        return functions.if_then_else(functions.all(inside), pixel, 0) if inside else pixel

    return compute(shape, element, "pad_temp", {STAGE: "pad"})


def _convolved(work: Workload, config: Config, pixel: Callable[..., Value], tap: Callable[..., Value]) -> Tensor:
    """The stage conv, in whole patches and chunks. `pixel` and `tap` read the operands, by plain input channel."""
    along_h, along_w = work.along_h, work.along_w
    wide = accumulator_type(work.out_dtype)
    rc = reduce_axis(work.ci, "rc")
    ry = reduce_axis(along_h.kernel, "ry")
    rx = reduce_axis(along_w.kernel, "rx")

    def element(n: Value, f: Value, y: Value, x: Value, v: Value) -> Reduction:
        left = pixel(n, rc, along_h.source(y, ry), along_w.source(x, rx)).astype(work.out_dtype)
        right = tap(f, rc, ry, rx, v).astype(work.out_dtype)
        return functions.sum(left.astype(wide) * right.astype(wide), [rc, ry, rx])

    chunks = ceil_div(work.co, config.tile_oc)
    rows = round_up(along_h.outputs, config.block_oh)
    columns = round_up(along_w.outputs, config.block_ow)
    annotations = {
        STAGE: "conv",
        PATCH: [config.block_oh, config.block_ow],
        "stride": [along_h.stride, along_w.stride],
        "padding": [along_h.before, along_w.before, along_h.after, along_w.after],
        # Rates leave out the work on rows, columns and channels that only round up the patches.
        "useful_operations": work.operations,
    }
    return compute((work.n, chunks, rows, columns, config.tile_oc), element, "conv", annotations)


def _as_nchw(blocked: Tensor, work: Workload, name: str, stage: str) -> Tensor:
    shape = (work.n, work.co, work.along_h.outputs, work.along_w.outputs)
    ob = blocked.shape[4]
    return compute(shape, lambda on, oc, oy, ox: blocked[on, oc // ob, oy, ox, oc % ob], name, {STAGE: stage})


def plain_stages(data: Tensor, weight: Tensor, work: Workload) -> Tensor:
    """The stages of the layout NCHW, which blocks only the output channels."""
    config = Config(1, LANES, *work.default_patch(blocked=False))
    image = _padded(data, work, config)

    def tap(kf: Value, kc: Value, ky: Value, kx: Value, kv: Value) -> Value:
        channel = kf * LANES + kv
        value = weight[channel, kc, ky, kx]
        has_tail = work.co % LANES != 0
        return functions.if_then_else(channel < work.co, value, 0) if has_tail else value

    shape = (ceil_div(work.co, LANES), *weight.shape[1:], LANES)
    taps = compute(shape, tap, "kernel_vec", {STAGE: "kernel_vec"})
    conv = _convolved(work, config, lambda *at: image[at], lambda *at: taps[at])
    return _as_nchw(conv, work, "output_unpack", "unpack")


def blocked_stages(data: Tensor, weight: Tensor, work: Workload, config: Config) -> Tensor:
    """The stages from blocked tensors to a blocked result."""
    image = _padded(data, work, config)
    ib = config.tile_ic

    def pixel(n: Value, c: Value, y: Value, x: Value) -> Value:
        return image[n, c // ib, y, x, c % ib]

    def tap(f: Value, c: Value, y: Value, x: Value, v: Value) -> Value:
        return weight[f, c // ib, y, x, c % ib, v]

    conv = _convolved(work, config, pixel, tap)
    _, _, (shape, _) = work.layouts(config)
    if shape == conv.shape:
        return conv
    return compute(shape, lambda un, uf, uy, ux, uv: conv[un, uf, uy, ux, uv], "output_unpack", {STAGE: "unpack"})


def packed_stages(data: Tensor, weight: Tensor, work: Workload, config: Config) -> Tensor:
    """The blocked stages, from and to plain tensors."""
    (data_shape, _), (weight_shape, _), _ = work.layouts(config)
    ib, ob = config.tile_ic, config.tile_oc

    def pixel(dn: Value, dc: Value, dy: Value, dx: Value, dv: Value) -> Value:
        return data[dn, dc * ib + dv, dy, dx]

    def tap(kf: Value, kc: Value, ky: Value, kx: Value, ki: Value, ko: Value) -> Value:
        return weight[kf * ob + ko, kc * ib + ki, ky, kx]

    data_pack = compute(data_shape, pixel, "data_pack", {STAGE: "pack"})
    kernel_pack = compute(weight_shape, tap, "kernel_pack", {STAGE: "pack"})
    blocked = blocked_stages(data_pack, kernel_pack, work, config)
    return _as_nchw(blocked, work, "output_nchw", "relayout")
