"""How far results are from what the same program gives in float64, and how far is too far."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from workbench.arrays import Values
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Cast, Const, Expr, Load, Lookup, Table, rewrite, walk
from workbench.ir.nodes import Block, map_blocks
from workbench.ir.program import Program
from workbench.runtime.checking.queries import blocks_in

LIMITS = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 4e-2}
_NARROW = ("float16", "bfloat16", "float32")
_PERCENTILE = 99
_MOST_ELEMENTS = 2**18


def in_float64(program: Program) -> Program | None:
    """The program with every float a float64, or None if it is so already."""
    if not any(_has_narrow_floats(block) for block in blocks_in(program)):
        return None

    # Cached, since all uses of a buffer or a table must get the same replacement.
    @cache
    def buffer(old: Buffer) -> Buffer:
        return replace(old, dtype="float64") if old.dtype in _NARROW else old

    @cache
    def table(old: Table) -> Table:
        return replace(old, dtype="float64") if old.dtype in _NARROW else old

    def widen(node: Expr) -> Expr:
        match node:
            case Load():
                return Load(buffer(node.buffer), node.indices)
            case Lookup():
                return Lookup(table(node.table), node.indices)
            case Const() | Cast() if node.dtype in _NARROW:
                return replace(node, dtype="float64")
        return node

    def block(old: Block) -> Block:
        target = Load(buffer(old.buffer), old.target.indices)
        return replace(old, target=target, value=rewrite(old.value, widen))

    inputs = tuple(map(buffer, program.inputs))
    outputs = tuple(map(buffer, program.outputs))
    return Program(inputs, outputs, map_blocks(program.body, block))


def _has_narrow_floats(block: Block) -> bool:
    return any(node.dtype in _NARROW for node in walk(block.stored_value))


def error_limit(program: Program, output: Buffer, intrinsics: Mapping[str, float]) -> float:
    """The largest `float64_error` of an accurate output: that of the least precise type that it is computed in."""
    limit = LIMITS[output.dtype]
    sources = [output]
    for buffer in sources:  # the list grows, until it has all that the output depends on
        for site in program.writers(buffer):
            limit = max(limit, _block_limit(site.block, intrinsics))
            sources += [source for source in site.block.inputs if source not in sources]
    return limit


def _block_limit(block: Block, intrinsics: Mapping[str, float]) -> float:
    limit = 0.0
    for node in walk(block.stored_value):
        is_only_read = isinstance(node, Load | Lookup | Const)
        if node.dtype in FLOATS and not is_only_read:
            limit = max(limit, LIMITS[node.dtype])
    if block.name in intrinsics:
        of_intrinsic = 40 * intrinsics[block.name]  # as for float16, whose precision tf32 has
        limit = max(limit, min(of_intrinsic, LIMITS["bfloat16"]))
    return limit


def float64_error(got: Values, exact: Values, among: Values | None = None) -> float:
    """The relative error that 99% of the elements are within.

    An element that is smaller than the median counts as that large, since any sum may cancel. Those that are exactly
    right, such as a mask's, have no say in the median.
    """
    places = np.arange(got.size) if among is None else np.flatnonzero(among)
    if places.size > _MOST_ELEMENTS:
        places = np.random.default_rng(0).choice(places, _MOST_ELEMENTS)
    ours = got.reshape(-1)[places].astype(np.float64)
    theirs = exact.reshape(-1)[places].astype(np.float64)
    differs = (ours != theirs) & np.isfinite(theirs)
    if not differs.any():
        return 0.0
    sizes = np.abs(theirs[differs])
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    errors = np.zeros(ours.size)
    errors[differs] = np.abs(ours[differs] - theirs[differs]) / np.maximum(sizes, usual)
    errors[np.isnan(errors)] = np.inf
    return float(np.percentile(errors, _PERCENTILE, method="higher"))
