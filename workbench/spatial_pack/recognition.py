"""Finds the convolutions that spatial pack can do among a program's stages, and swaps in blocked ones.

A convolution's arguments are guessed from its block. The guess counts only if it gives back the very same stages.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontend.expressions.inclusion import include
from workbench.frontend.expressions.tensors import Tensor, placeholder
from workbench.frontend.expressions.tensors import program as program_of
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Cast, Expr, Load, loads, rewrite_loads, substitute, walk
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.ops.convolution import conv2d, windows
from workbench.ops.spatial_pack.config import Config, Workload
from workbench.ops.spatial_pack.convolution import ENDINGS, PATCH, STAGE, blocked_stages, packed_stages, plain_stages
from workbench.spatial_pack.space import workload_key


@dataclass(frozen=True, eq=False)
class Convolution:
    """`result` is made from `data` and `weight`. It has a `config` if it already works on chunks of channels."""

    work: Workload
    data: Buffer
    weight: Buffer
    result: Buffer
    config: Config | None

    @property
    def takes_plain_arrays(self) -> bool:
        return len(self.data.shape) == 4

    @property
    def key(self) -> tuple[object, ...]:
        """What its tuned configuration is filed under."""
        if self.takes_plain_arrays:
            return workload_key(self.work)
        return workload_key(self.work, self.config)


_Guess = tuple[Workload, Config | None, Program]
"""A convolution's arguments, and the model program that they give."""


def convolutions(program: Program) -> list[Convolution]:
    """Those made by `conv2d` as NCHW with no dilation, by `conv2d_spatial_pack` or by `conv2d_nchwc`."""
    found: list[Convolution] = []
    for site in program.sites:
        if len(site.block.reduce_axes) != 3 or len(site.block.inputs) != 2:
            continue
        with suppress(WorkbenchError):  # a guess that makes no convolution at all
            if convolution := _identified(program, site.block):
                found.append(convolution)
    return found


def _identified(program: Program, block: Block) -> Convolution | None:
    guesses = _spatial_guesses if block.annotations.get(STAGE) == "conv" else _direct_guesses
    ends = [block.buffer]  # each buffer that may be the convolution's result
    for _ in ENDINGS:
        readers = (site.block for site in program.readers(ends[-1]))
        ends += (reader.buffer for reader in readers if reader.annotations.get(STAGE) in ENDINGS)
    for work, config, model in guesses(program, block):
        for end in ends:
            given: dict[Buffer, Buffer] = {}
            if _same_stages(model, model.outputs[0], program, end, given):
                return Convolution(work, given[model.inputs[0]], given[model.inputs[1]], end, config)
    return None


def _producer(program: Program, buffer: Buffer) -> Block | None:
    """The only block that gives `buffer` its values, if there is one."""
    writers = program.writers(buffer)
    if len(writers) != 1 or buffer in program.inputs:
        return None
    return writers[0].block


def _direct_guesses(program: Program, block: Block) -> Iterator[_Guess]:
    image, weight = block.inputs
    if not len(image.shape) == len(weight.shape) == len(block.spatial_axes) == 4:
        return
    co, ci, *kernel = weight.shape
    pixel = _first_load(block)
    stride = []
    for index, axis, size, taps in zip(pixel.indices[2:], block.spatial_axes[2:], image.shape[2:], kernel, strict=True):
        # With one output along a side, any stride that is long enough gives the same stages.
        stride.append(index.coefficient(axis) or size - taps + 1)
    out_dtype = block.buffer.dtype
    for data, padding in _unpadded(program, image):
        n, _, h, w = data.shape
        along_h, along_w = windows(h, w, kernel, stride, padding, dilation=1)
        work = Workload(n, ci, co, along_h, along_w, data.dtype, weight.dtype, out_dtype)
        types: dict[str, Any] = {"dtype": data.dtype, "out_dtype": out_dtype, "weight_dtype": weight.dtype}
        yield work, None, conv2d(n, h, w, ci, co, kernel, stride, padding, "NCHW", **types)


def _first_load(block: Block) -> Load:
    load, _ = next(loads(block.value))
    return load


def _unpadded(program: Program, image: Buffer) -> Iterator[tuple[Buffer, list[int]]]:
    """Each buffer of which `image` may be the padded form, with (top, left, bottom, right). The last is itself."""
    pad = _producer(program, image)
    if pad and len(pad.inputs) == 1 and len(pad.inputs[0].shape) == 4:
        pixel = _first_load(pad)
        top, left = (-index.const for index in pixel.indices[2:])
        bottom = image.shape[2] - pixel.buffer.shape[2] - top
        right = image.shape[3] - pixel.buffer.shape[3] - left
        if min(top, left, bottom, right) >= 0:
            yield pixel.buffer, [top, left, bottom, right]
    yield image, [0, 0, 0, 0]


def _before(program: Program, buffer: Buffer, stage: str) -> Buffer:
    """What `buffer` is made from, if that stage makes it, and otherwise itself."""
    producer = _producer(program, buffer)
    if producer and producer.inputs and producer.annotations.get(STAGE) == stage:
        return producer.inputs[0]
    return buffer


def _operand_type(block: Block) -> str:
    """The `out_dtype` of a conv stage. One narrower than the accumulator shows as the first of two casts."""
    for node in walk(block.value):
        if isinstance(node, Cast) and isinstance(node.value, Cast):
            return node.value.dtype
    return block.buffer.dtype


def _spatial_guesses(program: Program, block: Block) -> Iterator[_Guess]:
    annotations = block.annotations
    image, taps = block.inputs
    data = _before(program, image, "pad")
    weight = _before(program, taps, "kernel_vec")

    def workload(n: int, ci: int, co: int, h: int, w: int, *kernel: int) -> Workload:
        sides = windows(h, w, kernel, annotations.get("stride", 1), annotations.get("padding", 0), 1)
        return Workload(n, ci, co, *sides, data.dtype, weight.dtype, _operand_type(block))

    def inputs(data_shape: tuple[int, ...], weight_shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        return placeholder(data_shape, data.dtype), placeholder(weight_shape, weight.dtype)

    match data.shape, weight.shape, annotations.get(PATCH):
        case (n, ci, h, w), (co, _, kh, kw), _:
            work = workload(n, ci, co, h, w, kh, kw)
            plain = inputs((n, ci, h, w), (co, ci, kh, kw))
            yield work, None, program_of(plain, plain_stages(*plain, work))
        case (n, chunks, h, w, ib), (out_chunks, _, kh, kw, _, ob), [rows, columns]:
            work = workload(n, chunks * ib, out_chunks * ob, h, w, kh, kw)
            config = work.configured({"tile_ic": ib, "tile_oc": ob, "block_oh": rows, "block_ow": columns})
            plain = inputs((n, work.ci, h, w), (work.co, work.ci, kh, kw))
            yield work, config, program_of(plain, packed_stages(*plain, work, config))
            (data_shape, _), (weight_shape, _), _ = work.layouts(config)
            blocked = inputs(data_shape, weight_shape)
            yield work, config, program_of(blocked, blocked_stages(*blocked, work, config))


def _same_stages(model: Program, wanted: Buffer, program: Program, buffer: Buffer, given: dict[Buffer, Buffer]) -> bool:
    """Whether `program` makes `buffer` as `model` makes `wanted`. `given` gathers the model's inputs in it."""
    if (wanted.shape, wanted.dtype) != (buffer.shape, buffer.dtype):
        return False
    ideal = _producer(model, wanted)
    if ideal is None:
        return given.setdefault(wanted, buffer) is buffer
    block = _producer(program, buffer)
    if block is None or block.domain or block.accumulates or _outline(block) != _outline(ideal):
        return False
    axes = {ours: theirs.index for ours, theirs in zip(ideal.axes, block.axes, strict=True)}
    buffers = dict(zip((wanted, *ideal.inputs), (buffer, *block.inputs), strict=True))

    def renamed(expr: Expr) -> Expr:
        return rewrite_loads(substitute(expr, axes), lambda load: Load(buffers[load.buffer], load.indices))

    if renamed(ideal.target) != block.target or renamed(ideal.value) != block.value:
        return False
    return all(_same_stages(model, source, program, buffers[source], given) for source in ideal.inputs)


def _outline(block: Block) -> tuple[object, ...]:
    return [axis.extent for axis in block.axes], len(block.reduce_axes), block.reducer, len(block.inputs)


def with_blocked(program: Program, configs: Mapping[Convolution, Config]) -> Program:
    """The program's stages, with those convolutions in the blocked layouts of their configurations."""
    replaced = {convolution.result: convolution for convolution in configs}
    tensors = {buffer: Tensor(buffer) for buffer in program.inputs}
    for site in program.sites:
        block = site.block
        if block.buffer in tensors or block.buffer.scope != "global":
            raise WorkbenchError(
                f"{block.name} has been scheduled, or writes an array that has another writer. Alter the layout of a "
                "program made with wb.compute or wb.ops, and schedule it afterwards."
            )
        if old := replaced.get(block.buffer):
            tensors[block.buffer] = packed_stages(tensors[old.data], tensors[old.weight], old.work, configs[old])
        else:
            alone = Program(block.inputs, (block.buffer,), (block,))
            stage = include(alone, *(tensors[buffer] for buffer in block.inputs))
            assert isinstance(stage, Tensor)
            tensors[block.buffer] = stage
    inputs = [tensors[buffer] for buffer in program.inputs]
    outputs = [tensors[buffer] for buffer in program.outputs]
    return program_of(inputs, outputs)
