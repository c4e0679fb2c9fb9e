"""How far results are from what the same program gives in float64, and how far is too far."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Cast, Const, Expr, Load, Lookup, Table, rewrite, walk
from workbench.ir.program import Block, Program, map_blocks
from workbench.reference.evaluate import Values

LIMITS = {"float64": 1e-9, "float32": 1e-3, "float16": 2e-2, "bfloat16": 4e-2}
_NARROW = ("float16", "bfloat16", "float32")
_PERCENTILE = 99
_MOST_ELEMENTS = 2**18


def in_float64(program: Program) -> Program | None:
    """The program with every float a float64, or None if it is so already."""
    nodes = (node for site in program.sites for node in walk(site.block.stored_value))
    if not any(node.dtype in _NARROW for node in nodes):
        return None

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
        return replace(old, target=Load(buffer(old.buffer), old.target.indices), value=rewrite(old.value, widen))

    inputs, outputs = tuple(map(buffer, program.inputs)), tuple(map(buffer, program.outputs))
    return Program(inputs, outputs, map_blocks(program.body, block))


def error_limit(program: Program, output: Buffer, intrinsics: Mapping[str, float]) -> float:
    """The least precise type that `output` is computed in decides. A type that is only read does not."""
    limit, sources = LIMITS[output.dtype], [output]
    for buffer in sources:
        for block in (site.block for site in program.writers(buffer)):
            computed = [node for node in walk(block.stored_value) if not isinstance(node, Load | Lookup | Const)]
            limit = max([limit, *(LIMITS[node.dtype] for node in computed if node.dtype in FLOATS)])
            if block.name in intrinsics:  # as for float16, whose precision tf32 has
                limit = max(limit, min(40 * intrinsics[block.name], LIMITS["bfloat16"]))
            sources += [source for source in block.inputs if source not in sources]
    return limit


def float64_error(got: Values, exact: Values, among: Values | None = None) -> float:
    """The relative error that 99% of the elements are within.

    An element that is smaller than the median counts as that large, since any sum may cancel. Those that are exactly
    right, such as a mask's, have no say in the median.
    """
    places = np.arange(got.size) if among is None else np.flatnonzero(among)
    if places.size > _MOST_ELEMENTS:
        places = np.random.default_rng(0).choice(places, _MOST_ELEMENTS)
    ours, theirs = (values.reshape(-1)[places].astype(np.float64) for values in (got, exact))
    differs = (ours != theirs) & np.isfinite(theirs)
    if not differs.any():
        return 0.0
    sizes = np.abs(theirs[differs])
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    errors = np.zeros(ours.size)
    errors[differs] = np.abs(ours[differs] - theirs[differs]) / np.maximum(sizes, usual)
    errors[np.isnan(errors)] = np.inf
    return float(np.percentile(errors, _PERCENTILE, method="higher"))
