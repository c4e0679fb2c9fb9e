"""Random schedules of random programs, with padding, swizzles, and intrinsics that are made up to fit a nest.

python -m intrinsics.made_to_fit 0 1000      # from tests/: the long run
"""

import sys
from dataclasses import replace

import numpy as np

import workbench as wb
from support.cases import long_run
from support.fuzz import build_what_fits
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import GPU_MOVES, MOVES, Chooser, attempt, random_schedule
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Const, Load, loads, rewrite_loads, substitute, vars_in
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Loop


def in_c(expr):
    match expr:
        case Load(buffer, indices):
            moves = (f"{index.as_var.name} * {buffer.name}_stride{n}" for n, index in enumerate(indices))
            return f"{buffer.name}[{' + '.join(moves) or 0}]"
        case Const(value, "float32" | "int32") if np.isfinite(value):
            return f"({value!r}{'f' * (expr.dtype == 'float32')})"
        case Binary("+" | "-" | "*" as operator, left, right):
            return f"({in_c(left)} {operator} {in_c(right)})"
        case Binary("max" | "min" as operator, left, right):
            a, b = in_c(left), in_c(right)
            return f"({a} {'>' if operator == 'max' else '<'} {b} ? {a} : {b})"
    raise wb.ScheduleError("No intrinsic is made up for this expression.")


def tensorize(c, sch):
    """Each access becomes an operand with open strides, and a dimension for each loop that moves it."""
    site = sch.step.block_named(c.block().name)
    block, loops = site.block, [loop for loop in site.loops if loop.extent > 1][-c.pick([1, 1, 2, 3]) :]
    axes = {loop.var: Var(f"i{n}", loop.extent) for n, loop in enumerate(loops)}
    arrays = {}
    for load in dict.fromkeys([block.target, *(load for load, _ in loads(block.stored_value))]):
        own = [axis for var, axis in axes.items() if var in vars_in(substitute(load, block.simple_bindings))]
        if not loops or load.dtype not in ("float32", "int32"):
            raise wb.ScheduleError("No intrinsic is made up for this block.")
        buffer = Buffer(f"x{len(arrays)}", tuple(axis.extent for axis in own), load.dtype)
        arrays[load] = Load(buffer, tuple(axis.index for axis in own))
    target, value = arrays[block.target], rewrite_loads(block.stored_value, arrays.__getitem__)
    code = "".join(f"for (int {a.name} = 0; {a.name} < {a.extent}; ++{a.name}) " for a in axes.values())
    code += f"{in_c(target)} = {in_c(value)};"
    nest = Block("meaning", tuple(axes.values()), target, value, bindings={a: a.index for a in axes.values()})
    for axis in reversed(axes.values()):
        nest = Loop(axis, (nest,))
    operands = {x.buffer.name: wb.intrinsics.Operand(strides=(None,) * len(x.indices)) for x in arrays.values()}
    try:
        name = f"made_{c.rng.getrandbits(32)}"
        wb.intrinsics.define(name, replace(sch.program, body=(nest,)), code, operands=operands)
    except wb.WorkbenchError as refusal:
        raise wb.ScheduleError(str(refusal)) from None
    sch.tensorize(loops[0].name, name)


def pad(c, sch):
    block = c.block()
    sch.pad_einsum(block, [c.factor() for _ in sch.step.block_named(block.name).block.bindings])


def swizzle(c, sch):
    sch.swizzle(c.block())


def run_case(seed, rng):
    """The primitives of the schedule that was run."""
    target = ("cpu", "cuda")[seed % 2]
    program, arrays, expected = (random_loops if seed % 3 == 0 else random_program)(rng)
    sch = random_schedule(program, rng, target) if rng.random() < 0.7 else wb.Schedule(program, seed=seed)
    chooser, others = Chooser(sch, rng, target), MOVES + GPU_MOVES * (target == "cuda")
    for move in (pad, *rng.choices(others, k=6), *[swizzle, tensorize] * 6, *rng.choices([*others, pad], k=12)):
        attempt(move, chooser)
    kernel, sch, _ = build_what_fits(sch, target)
    outputs = kernel(*arrays)
    for got, want in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True, err_msg=f"{sch}\n{kernel.source}")
    return {step.method for step in sch.trace}


def _labels(seed, rng):
    return ["right", *run_case(seed, rng) & {"tensorize", "swizzle", "pad_einsum"}]


if __name__ == "__main__":
    sys.exit(bool(long_run(_labels, range(*map(int, sys.argv[1:])))))
