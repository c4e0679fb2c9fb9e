"""Gives each buffer to the innermost loop that can own it, so that only the part in use is allocated."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from workbench.analysis.accesses import accesses
from workbench.analysis.dependences import private_path
from workbench.analysis.regions import footprint, samples_of
from workbench.analysis.roles import ON_CHIP_SHARED
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.program import THREAD_TAGS, VIRTUAL_TAGS, Loop, Program, map_loops


def _home(program: Program, buffer: Buffer, gpu: bool) -> tuple[Loop, ...]:
    if not gpu or buffer.scope == "local":
        return private_path(program, buffer)
    if buffer.scope in ON_CHIP_SHARED:
        return private_path(program, buffer, stop_at=THREAD_TAGS + VIRTUAL_TAGS)
    return program.owner_path(buffer)


def settle(program: Program, gpu: bool) -> Program:
    """The program with every buffer owned by its home. On a GPU, a global buffer stays where the schedule put it."""
    owned: dict[Var, list[Buffer]] = {}
    for buffer in program.buffers:
        if home := _home(program, buffer, gpu):
            owned.setdefault(home[-1].var, []).append(buffer)
    return replace(
        program, body=map_loops(program.body, lambda loop: replace(loop, owns=tuple(owned.get(loop.var, ()))))
    )


def stored_shapes(program: Program) -> dict[Buffer, tuple[int, ...]]:
    """The shape of the part of each buffer that is held at one time: by a thread block if shared, else by a thread.

    A pipeline's stages come first. Padding is not counted. It works on schedules that cannot be built yet.
    """
    shapes = {}
    for buffer in program.buffers:
        home = _home(program, buffer, gpu=buffer.scope != "global")
        shared = buffer.scope in ON_CHIP_SHARED
        fixed = frozenset(loop.var for loop in home if loop.kind not in VIRTUAL_TAGS + THREAD_TAGS * shared)
        sites = program.users(buffer)
        uses = accesses(sites, buffer)
        # Sibling loops on one thread axis are the same thread, which holds only its own part of a local buffer.
        inner = [loop for site in sites for loop in site.loops if loop.var not in fixed and buffer.scope == "local"]
        bound = sorted((loop for loop in inner if loop.kind in THREAD_TAGS), key=lambda loop: loop.extent)
        threads = {loop.kind: loop.var for loop in bound}
        same = {loop.var: threads[loop.kind].index for loop in bound}
        columns = (
            [(at.substitute(same), tuple(f.substitute(same) for f in facts)) for at, facts in samples_of(uses, axis)]
            for axis in range(len(buffer.shape))
        )
        parts = (footprint(column, fixed.union(threads.values()))[1] for column in columns)
        shape = tuple(prod(level.count for level in levels) for levels in parts) if home else buffer.shape
        shapes[buffer] = (home[-1].stages, *shape) if home and shared and home[-1].stages > 1 else shape
    return shapes
