"""Finds the convolutions that spatial pack can do among a program's stages, and swaps in blocked ones.

A convolution's arguments are guessed from its block. The guess counts only if it gives back the very same stages.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.frontend.inclusion import include
from workbench.frontend.tensors import Tensor, placeholder
from workbench.frontend.tensors import program as program_of
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Cast, Load, loads, rewrite_loads, substitute, walk
from workbench.ir.program import Block, Program
from workbench.ops.convolution import conv2d, windows
from workbench.ops.spatial_pack.config import Config, Workload
from workbench.ops.spatial_pack.convolution import ENDINGS, PATCH, STAGE, blocked_stages, packed_stages, plain_stages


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
        return self.work.key(None if self.takes_plain_arrays else self.config)


_Guess = tuple[Workload, Config | None, Program]


def convolutions(program: Program) -> list[Convolution]:
    """Those made by `conv2d` as NCHW with no dilation, by `conv2d_spatial_pack` or by `conv2d_nchwc`."""
    found: list[Convolution] = []
    for block in (site.block for site in program.sites if len(site.block.reduce_axes) == 3):
        if len(block.inputs) == 2:
            with suppress(WorkbenchError):  # a guess that makes no convolution at all
                found += filter(None, [_identified(program, block)])
    return found


def _identified(program: Program, block: Block) -> Convolution | None:
    guesses = _spatial_guesses if block.annotations.get(STAGE) == "conv" else _direct_guesses
    ends = [block.buffer]
    for _ in ENDINGS:
        readers = (site.block for site in program.readers(ends[-1]))
        ends += (reader.buffer for reader in readers if reader.annotations.get(STAGE) in ENDINGS)
    for work, config, model in guesses(program, block):
        for end in ends:
            given: dict[Buffer, Buffer] = {}
            if _same_stages(model, model.outputs[0], program, end, given):
                return Convolution(work, given[model.inputs[0]], given[model.inputs[1]], end, config)
    return None


def _maker(program: Program, buffer: Buffer) -> Block | None:
    writers = program.writers(buffer)
    return writers[0].block if len(writers) == 1 and buffer not in program.inputs else None


def _direct_guesses(program: Program, block: Block) -> Iterator[_Guess]:
    image, weight = block.inputs
    if not len(image.shape) == len(weight.shape) == len(block.spatial_axes) == 4:
        return
    pixel, (co, ci, *kernel) = next(loads(block.value))[0], weight.shape
    sides = zip(pixel.indices[2:], block.spatial_axes[2:], image.shape[2:], kernel, strict=True)
    # With one output along a side, any stride that is long enough gives the same stages.
    stride = [index.coefficient(axis) or size - taps + 1 for index, axis, size, taps in sides]
    sources = [(image, [0, 0, 0, 0])]
    if (pad := _maker(program, image)) and len(pad.inputs) == 1 and len(pad.inputs[0].shape) == 4:
        inner = next(loads(pad.value))[0]
        before = [-index.const for index in inner.indices[2:]]
        after = [image.shape[n + 2] - inner.buffer.shape[n + 2] - before[n] for n in range(2)]
        sources[:0] = [(inner.buffer, before + after)] * (min(before + after) >= 0)
    for data, padding in sources:
        (n, _, h, w), types = data.shape, (data.dtype, block.buffer.dtype)
        work = Workload(n, ci, co, *windows(h, w, kernel, stride, padding, 1), data.dtype, weight.dtype, types[1])
        yield work, None, conv2d(n, h, w, ci, co, kernel, stride, padding, "NCHW", 1, *types, weight_dtype=weight.dtype)


def _before(program: Program, buffer: Buffer, *stages: str) -> Buffer:
    """What `buffer` is made from, if one of those stages makes it."""
    maker = _maker(program, buffer)
    return maker.inputs[0] if maker and maker.inputs and maker.annotations.get(STAGE) in stages else buffer


def _spatial_guesses(program: Program, block: Block) -> Iterator[_Guess]:
    notes, (image, taps) = block.annotations, block.inputs
    data, weight = _before(program, image, "pad"), _before(program, taps, "kernel_vec")
    twice_cast = (node.value for node in walk(block.value) if isinstance(node, Cast) and isinstance(node.value, Cast))
    out_dtype = next((cast.dtype for cast in twice_cast), block.buffer.dtype)

    def workload(n: int, ci: int, co: int, h: int, w: int, *kernel: int) -> Workload:
        sides = windows(h, w, kernel, notes.get("stride", 1), notes.get("padding", 0), 1)
        return Workload(n, ci, co, *sides, data.dtype, weight.dtype, out_dtype)

    def inputs(*shapes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        return placeholder(shapes[0], data.dtype), placeholder(shapes[1], weight.dtype)

    match data.shape, weight.shape, notes.get(PATCH):
        case (n, ci, h, w), (co, _, kh, kw), _:
            work, plain = workload(n, ci, co, h, w, kh, kw), inputs((n, ci, h, w), (co, ci, kh, kw))
            yield work, None, program_of(plain, plain_stages(*plain, work))
        case (n, chunks, h, w, ib), (out_chunks, _, kh, kw, _, ob), [rows, columns]:
            work = workload(n, chunks * ib, out_chunks * ob, h, w, kh, kw)
            config = work.configured({"tile_ic": ib, "tile_oc": ob, "block_oh": rows, "block_ow": columns})
            plain = inputs((n, work.ci, h, w), (work.co, work.ci, kh, kw))
            yield work, config, program_of(plain, packed_stages(*plain, work, config))
            blocked = inputs(*(shape for shape, _ in work.layouts(config)[:2]))
            yield work, config, program_of(blocked, blocked_stages(*blocked, work, config))


def _same_stages(model: Program, wanted: Buffer, program: Program, buffer: Buffer, given: dict[Buffer, Buffer]) -> bool:
    """Whether `program` makes `buffer` as `model` makes `wanted`. `given` gathers the model's inputs in it."""
    if (wanted.shape, wanted.dtype) != (buffer.shape, buffer.dtype):
        return False
    if (ideal := _maker(model, wanted)) is None:
        return given.setdefault(wanted, buffer) is buffer
    block = _maker(program, buffer)
    if block is None or block.domain or block.accumulates or _outline(block) != _outline(ideal):
        return False
    axes = {ours: theirs.index for ours, theirs in zip(ideal.axes, block.axes, strict=True)}
    buffers = dict(zip((wanted, *ideal.inputs), (buffer, *block.inputs), strict=True))
    renamed = [
        rewrite_loads(substitute(expr, axes), lambda load: Load(buffers[load.buffer], load.indices))
        for expr in (ideal.target, ideal.value)
    ]
    return renamed == [block.target, block.value] and all(
        _same_stages(model, source, program, buffers[source], given) for source in ideal.inputs
    )


def _outline(block: Block) -> tuple[object, ...]:
    return [axis.extent for axis in block.axes], len(block.reduce_axes), block.reducer, len(block.inputs)


def with_blocked(program: Program, configs: Mapping[Convolution, Config]) -> Program:
    """The program's stages, with those convolutions in the blocked layouts of their configurations."""
    replaced = {convolution.result: convolution for convolution in configs}
    tensors = {buffer: Tensor(buffer) for buffer in program.inputs}
    for block in (site.block for site in program.sites):
        if block.buffer in tensors or block.buffer.scope != "global":
            raise WorkbenchError(
                f"{block.name} has been scheduled, or writes an array that has another writer. Alter the layout of a "
                "program made with wb.compute or wb.ops, and schedule it afterwards."
            )
        if old := replaced.get(block.buffer):
            tensors[block.buffer] = packed_stages(tensors[old.data], tensors[old.weight], old.work, configs[old])
        else:
            stage = include(Program(block.inputs, (block.buffer,), (block,)), *map(tensors.__getitem__, block.inputs))
            assert isinstance(stage, Tensor)
            tensors[block.buffer] = stage
    return program_of(*([tensors[buffer] for buffer in part] for part in (program.inputs, program.outputs)))
