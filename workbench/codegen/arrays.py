"""The arrays that a runtime must provide, and the launches that need to run only once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from workbench.analysis.layouts import whole_layout
from workbench.codegen.module import Array
from workbench.ir.buffer import Buffer
from workbench.ir.program import Program
from workbench.lower.function import Function
from workbench.lower.host import Lowered, functions_in
from workbench.lower.statements import touched_buffers


def describe_arrays(program: Program, lowered: Lowered) -> dict[Buffer, Array]:
    """The runtime's description of each flat array: inputs, outputs, temporaries, then scratch and alarms."""
    arrays: dict[Buffer, Array] = {}
    for buffer in program.inputs:
        flat = lowered.arrays[buffer]
        if buffer in program.outputs:
            flat = replace(flat)  # launches use the output's array, so the input needs a key of its own
        arrays[flat] = Array(buffer.name, buffer.shape, buffer.dtype, "input", buffer.constant)
    for buffer in program.outputs:
        original = program.inputs.index(buffer) if buffer in program.inputs else None
        arrays[lowered.arrays[buffer]] = Array(buffer.name, buffer.shape, buffer.dtype, "output", copy_of=original)
    for buffer, flat in lowered.arrays.items():
        if flat not in arrays:
            layout, _ = whole_layout(buffer)
            (offset,) = layout.position
            arrays[flat] = Array(flat.name, flat.shape, flat.dtype, "temporary", axes=layout.axes, offset=offset)
    for function in functions_in(lowered.steps):
        # A writer that never runs is dropped, and may leave behind a copy of elements that nothing needs.
        read = function.reads.difference(lowered.constants)
        reads = [flat for flat in touched_buffers(function.root) if flat in read]
        for flat in function.writes + reads:
            arrays.setdefault(flat, Array(flat.name, flat.shape, flat.dtype, "scratch"))
        if function.alarm:
            arrays[function.alarm] = Array(function.alarm.name, (1,), "int32", "alarm")
    return arrays


def setup_functions(lowered: Lowered, arrays: Mapping[Buffer, Array]) -> set[Function]:
    """Those whose results are the same on every call, and are needed only by later launches."""
    steps = lowered.steps
    users: dict[Buffer, list[Function]] = {}
    for function in functions_in(steps):
        for flat in {*function.reads, *function.writes}:
            users.setdefault(lowered.constants.get(flat, flat), []).append(function)
    setup = {step for step in steps if isinstance(step, Function)}
    changing = [flat for flat, array in arrays.items() if array.role in ("input", "output") and not array.constant]
    for function in functions_in(steps):
        if function not in setup:  # it is inside a host loop
            changing += function.writes
    # A launch that touches a changing array must run on every call, and then all that it writes changes too.
    while changing:
        for function in users.pop(changing.pop(), ()):
            if function in setup:
                setup.remove(function)
                changing += function.writes
    return setup
