"""Constant memory. No launch can write it, so each constant buffer becomes a read-only view of a global array.

for i: W_constant[i] = W[i]       ->   (nothing)                  W_constant is filled from W
for i: T[i] = W[i] * 2            ->   for i: T'[i] = W[i] * 2    T is filled from T', which is global

The runtime does the filling. On a CPU there is nothing to fill, and the readers are given the array itself.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dependences import race
from workbench.analysis.layouts import whole_layout
from workbench.errors import BuildError
from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.index import Var
from workbench.ir.nodes import BLOCK_TAGS, HARDWARE_TAGS, Loop, Node, blocks_of, loops_of, map_blocks
from workbench.ir.program import Program
from workbench.lower.declare import Problems, checking_pass, program_pass, program_property
from workbench.lower.launches import buffers_of
from workbench.lower.state import State
from workbench.targets.devices import VECTOR_BYTES

CONSTANT_BYTES = 2**16  # CUDA's limit for one source on every architecture, and the least that OpenCL promises
_OPENCL_CONSTANT_ARGUMENTS = 8  # the least that OpenCL promises to one kernel


@program_property
def read_only_constants(state: State) -> Problems:
    """No block writes a constant buffer."""
    for site in state.program.sites:
        if site.block.buffer.scope == "constant":
            yield f"{site.block.name} writes {site.block.buffer.name}"


@program_pass(provides=[read_only_constants])
def stage_constants(state: State) -> State:
    """Gives each constant buffer a global array to be filled from: the one that it copies, or else a new one."""
    program = state.program
    constants = [buffer for buffer in program.buffers if buffer.scope == "constant"]
    if not constants:
        return state
    sources: dict[Buffer, Buffer] = {}
    for buffer in constants:
        program, sources[buffer] = _staged(program, buffer)
    if state.target.is_gpu:
        body = []
        for node in program.body:
            fills_a_source = blocks_of(node)[-1].buffer in sources.values()
            body.append(_on_the_grid(node) if fills_a_source else node)
        program = replace(program, body=tuple(body))
    return replace(state, program=program, constants=sources)


def _staged(program: Program, buffer: Buffer) -> tuple[Program, Buffer]:
    """The program with `buffer` as an input, and the array to fill it from, which is made an argument to keep it."""
    writing = list(dict.fromkeys(site.node_at(0) for site in program.writers(buffer)))
    source = _copied_array(program, buffer, writing)
    body: list[Node] = []
    if source:
        body += [node for node in program.body if node not in writing]
    else:
        source = staging = replace(buffer, scope="global")
        for node in program.body:
            body += map_blocks((node,), lambda block: block.redirect(buffer, staging)) if node in writing else (node,)
    outputs = program.outputs if program.is_argument(source) else (*program.outputs, source)
    return replace(program, inputs=(*program.inputs, buffer), outputs=outputs, body=tuple(body)), source


def _copied_array(program: Program, buffer: Buffer, writing: list[Node]) -> Buffer | None:
    """The global array that lies as `buffer` does and keeps its values, if the nests `writing` only copy that."""
    blocks = [block for node in writing for block in blocks_of(node)]
    if not blocks[0].inputs:
        return None
    source = blocks[0].inputs[0]
    for block in blocks:
        if block.buffer is not buffer or block.reducer or block.value != Load(source, block.target.indices):
            return None
    if source.scope != "global" or source.shape != buffer.shape:
        return None
    if any(array.layout or array.alignments for array in (source, buffer)):
        return None
    copied_at = program.body.index(writing[0])
    if any(program.body.index(site.node_at(0)) >= copied_at for site in program.writers(source)):
        return None
    return source


def _on_the_grid(node: Node) -> Node:
    """A nest that the schedule has not bound, with its independent outer loops on the grid. It is small setup work."""
    if any(loop.kind in HARDWARE_TAGS for loop in loops_of((node,))):
        return node

    def bound(inner: Node, path: tuple[Loop, ...], tags: tuple[str, ...]) -> Node:
        if not isinstance(inner, Loop) or not tags or inner.kind == "tensorized" or inner.stages > 1:
            return inner
        loop = inner
        if inner.extent > 1:
            loop = replace(inner, kind=tags[0])
            tags = tags[1:]
            if race((*path, loop)):
                return inner
        if len(loop.body) > 1:
            return loop
        return replace(loop, body=(bound(loop.body[0], (*path, loop), tags),))

    spread = bound(node, (), BLOCK_TAGS)
    if any(loop.kind in BLOCK_TAGS for loop in loops_of((spread,))):
        return spread
    return Loop(Var("once", 1), (node,), BLOCK_TAGS[0])


@checking_pass(requires=[read_only_constants])
def check_constant_memory(state: State) -> None:
    """Refuses more constant memory than the device has, over all launches together."""
    sizes = {}
    for buffer in state.constants:
        _, elements = whole_layout(buffer)
        sizes[buffer] = round_up(elements * itemsize(buffer.dtype), VECTOR_BYTES)
    total = sum(sizes.values())
    if total > CONSTANT_BYTES:
        parts = ", ".join(f"{buffer.name} {size:,}" for buffer, size in sizes.items())
        raise BuildError(
            f"The kernel needs {total:,} bytes of constant memory ({parts}), and all of its launches together may "
            f"have {CONSTANT_BYTES:,} (64 KB). Read the largest from global memory, or a tile at a time from 'shared'.",
            cause="constant memory",
            amount=total,
            buffers=[buffer.name for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer])],
        )
    if state.target.kind != "opencl":
        return
    for node in state.program.body:
        read = [buffer.name for buffer in buffers_of(node) if buffer in sizes]
        if len(read) > _OPENCL_CONSTANT_ARGUMENTS:
            raise BuildError(
                f"One loop nest reads {len(read)} constant buffers ({', '.join(read)}), and OpenCL promises a kernel "
                f"only {_OPENCL_CONSTANT_ARGUMENTS}. Read some of them from global memory.",
                cause="constant memory",
                buffers=read,
            )
