"""Turns a call on tiles into a call on pointers. Buffers are flat by now, so strides and alignments are known.

f(A[i * 64 + within * 16 + within_1])   ->   f(&A[i * 64], 16)
"""

from __future__ import annotations

from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, rewrite_loads
from workbench.ir.index import ZERO, Index
from workbench.ir.simplify import simplify, split_multiples
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import addressed, flat, no_tensorized_loops
from workbench.lower.state import State
from workbench.lower.statements import Call, Statement, TileCall, rebuild_root
from workbench.targets.cpus import CACHE_LINE, HVX_BYTES
from workbench.targets.devices import VECTOR_BYTES


@launch_pass(requires=[flat, no_tensorized_loops], provides=[addressed])
def address_operands(function: Function, state: State) -> Function:
    """Gives each call pointers and strides, or refuses operands that do not lie as its intrinsic needs."""
    if not function.matches:
        return function

    def rule(statement: Statement) -> Statement:
        return _addressed(statement, state) if isinstance(statement, TileCall) else statement

    return function.with_root(rebuild_root(function.root, rule))


def _addressed(call: TileCall, state: State) -> Call:
    for role, load in call.operands.items():
        needed = call.form.operands[role].alignment
        promised = _promised_alignment(load.buffer, state)
        if needed > promised:
            raise BuildError(
                f"{_needs(call, role)} aligned to {needed} bytes. The {state.target.kind} target aligns "
                f"{load.buffer.name} only to {promised}."
            )
    strides: list[int] = []
    for role in call.form.operands:
        strides += _open_strides(call, role)
    origin = dict.fromkeys(call.tile_axes, ZERO)

    def first_element(load: Load) -> Load:
        (offset,) = load.indices
        return Load(load.buffer, (simplify(offset.substitute(origin)),))

    target = first_element(call.target)
    value = rewrite_loads(call.value, first_element)
    return Call(
        target, value, call.block, call.when, call.ahead, form=call.form, roles=call.roles, strides=tuple(strides)
    )


def _needs(call: TileCall, role: Buffer) -> str:
    return f"{call.block.name} cannot use {call.block.intrinsic}, which needs its operand {role.name}"


def _promised_alignment(buffer: Buffer, state: State) -> int:
    """In bytes. A Hexagon caller's own arrays, and all in ISO C or OpenCL, are aligned only as their elements are."""
    match state.target.kind:
        case "cuda":
            return VECTOR_BYTES
        case "cpu":
            return CACHE_LINE
        case "hexagon" if buffer not in state.arrays.values():
            return HVX_BYTES
    return itemsize(buffer.dtype)


def _open_strides(call: TileCall, role: Buffer) -> list[int]:
    """The operand's strides that the function takes as arguments, once the others are seen to be what it assumes."""
    operand = call.form.operands[role]
    axes = call.axes[role]
    load = call.operands[role]
    name = load.buffer.name

    (offset,) = load.indices
    strides = [offset.coefficient(axis) for axis in axes]
    start = offset - Index.sum(zip(axes, strides, strict=True))
    if not start.vars.isdisjoint(axes):
        raise BuildError(f"{_needs(call, role)} to have constant strides, and the layout of {name} cuts through it.")

    wanted = (1,) if operand.slots is not None else operand.strides_for(len(axes))
    for axis, stride, found in zip(axes, wanted, strides, strict=True):
        if axis.extent > 1 and stride not in (None, found):
            raise BuildError(
                f"{_needs(call, role)} to have the strides {wanted}, and in {name} it has {tuple(strides)}. Use "
                "transform_layout on a cache of it."
            )

    _, misalignment = split_multiples(start * itemsize(load.dtype), operand.alignment)
    if misalignment != ZERO:
        raise BuildError(
            f"{_needs(call, role)} to start at a multiple of {operand.alignment} bytes, and in {name} it may not. "
            "Check the length of its rows, and any storage_align."
        )
    return [strides[dimension] for dimension in call.form.open_strides(role)]
