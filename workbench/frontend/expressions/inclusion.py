"""Using a whole program, such as one of `wb.ops`, as stages of a larger one."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.wellformed import checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.expressions import tensors
from workbench.frontend.expressions.tensors import Tensor, define, included_calls
from workbench.ir.buffer import Buffer
from workbench.ir.definitions import Inclusion, OperatorCall, definitions
from workbench.ir.expr import Load, rewrite_loads
from workbench.ir.nodes import Block
from workbench.ir.program import Program


def include(program: Program, *inputs: Tensor, name: str | None = None) -> Tensor | tuple[Tensor, ...]:
    """The output of `program` for the tensors `inputs`, or a tuple of its outputs, to go on computing with.

    Only its stages are taken, and none of its loops. It refuses a program of plain loops, and one whose blocks a
    schedule has split up or moved out of global memory. With a `name`, its one output is called that, and each other
    stage `name.stage`.
    """
    _check_arguments(program, inputs)
    buffers = {old: tensor.buffer for old, tensor in zip(program.inputs, inputs, strict=True)}
    for site in program.sites:
        _define_again(site.block, buffers, _stage_name(program, site.block, name))
    outputs = tuple(Tensor(buffers[buffer]) for buffer in program.outputs)
    if len(outputs) > 1:
        return outputs
    call = definitions.get(program)
    if isinstance(call, OperatorCall):
        included_calls[outputs[0].buffer] = call, tuple(tensor.buffer for tensor in inputs)
    return outputs[0]


def _stage_name(program: Program, block: Block, name: str | None) -> str:
    if name is None:
        return block.buffer.name
    return checked_name(name if program.outputs == (block.buffer,) else f"{name}.{block.buffer.name}")


def with_replacement(host: Program, inclusion: Inclusion, replacement: Program) -> Program:
    """The unscheduled `host`, with `replacement` included in the place of `inclusion`."""
    by_name = {buffer.name: buffer for buffer in host.buffers}
    buffers = {buffer: buffer for buffer in host.inputs}
    is_named = any(name.startswith(f"{inclusion.output}.") for name in by_name)
    for site in host.sites:
        if site.block.name != inclusion.output:
            # Those of the old inclusion too, but nothing will need them.
            _define_again(site.block, buffers, site.block.buffer.name)
            continue
        result = include(
            replacement,
            *(Tensor(buffers[by_name[name]]) for name in inclusion.inputs),
            name=inclusion.output if is_named else None,
        )
        assert isinstance(result, Tensor)
        buffers[site.block.buffer] = result.buffer
    inputs, outputs = ([Tensor(buffers[buffer]) for buffer in each] for each in (host.inputs, host.outputs))
    return tensors.program_with_weights(inputs, outputs, host.weights)


def _define_again(block: Block, buffers: dict[Buffer, Buffer], name: str) -> None:
    """Define the block's stage on the counterparts in `buffers`, and add its own."""
    if block.buffer in buffers or block.partial or block.buffer.scope != "global":
        raise WorkbenchError(f"{block.name} has been scheduled. Include the program first, and schedule the whole.")
    own_buffer = replace(block.buffer, name=name)  # a program may be included twice
    sources = buffers | {block.buffer: own_buffer}  # a scan reads itself
    value = rewrite_loads(block.value, lambda load: Load(sources[load.buffer], load.indices))
    target = Load(own_buffer, block.target.indices)
    # Guards and an intrinsic belong to the loops, which stay behind.
    stage = replace(block, target=target, value=value, guards=(), intrinsic=None)
    buffers[block.buffer] = define(stage, block.annotations).buffer


def _check_arguments(program: Program, inputs: tuple[Tensor, ...]) -> None:
    if not isinstance(program, Program):
        raise WorkbenchError(f"wb.include needs a program from wb.program or wb.ops, not {program!r:.80}.")
    if updated := [buffer.name for buffer in program.outputs if buffer in program.inputs]:
        raise WorkbenchError(f"A program of plain loops cannot be included, because it updates {updated[0]} in place.")
    wanted = [(buffer.shape, buffer.dtype) for buffer in program.inputs]
    given = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]
    if given != wanted:
        listed = ", ".join(f"{buffer.name} as {buffer.dtype}{list(buffer.shape)}" for buffer in program.inputs)
        raise WorkbenchError(f"The program takes the tensors {listed}, not {list(inputs)!r:.200}.")
