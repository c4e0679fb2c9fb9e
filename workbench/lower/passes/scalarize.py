"""Turns blocks into stores in terms of their loops, and drops the loops that do nothing."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from workbench.analysis.roles import fetches
from workbench.ir.expr import Load, substitute
from workbench.ir.index import Var
from workbench.ir.program import HARDWARE_TAGS, Block, Loop, Node, blocks_of
from workbench.lower.statements import Body, For, Statement, Store, simplified


def store_of(block: Block, ahead: Var | None = None) -> tuple[Store, ...]:
    target = Load(block.buffer, tuple(index.substitute(block.bindings) for index in block.target.indices))
    return simplified(Store(target, substitute(block.stored_value, block.bindings), block, block.conditions, ahead))


def integer_annotation(loop: Loop, key: str) -> int:
    value = loop.annotations.get(key)
    return int(value) if isinstance(value, int) else 0


def _statements_run(loop: Loop) -> int:
    return sum(prod(inner.extent for inner in site.loops if inner.kind not in HARDWARE_TAGS) for site in loop.sites)


def scalarize(body: tuple[Node, ...], pipelines: bool, unroll_within: int = 0, ahead: Mapping[Block, Var] = {}) -> Body:
    """`unroll_within` is the limit of `pragma_auto_unroll_max_step`, and `ahead` the pipeline of each fetch."""
    statements: list[Statement] = []
    for node in body:
        if isinstance(node, Block):
            statements += store_of(node, ahead.get(node))
            continue
        limit = integer_annotation(node, "pragma_auto_unroll_max_step") or unroll_within
        early = fetches(node) if pipelines and node.stages > 1 and node.extent > 1 else []
        # Registers cannot be indexed by a stage, so a warp's fetch stays in its own round.
        early = [fetch for fetch in early if all(block.buffer.scope != "warp" for block in blocks_of(fetch))]
        marked = {**ahead, **{block: node.var for fetch in early for block in blocks_of(fetch)}}
        inner = scalarize(node.body, pipelines, limit, marked)
        kind = "unrolled" if node.kind == "serial" and limit and _statements_run(node) <= limit else node.kind
        if node.extent > 1 or kind in HARDWARE_TAGS:
            statements.append(For(node.var, inner, kind, node.owns, node.stages if early else 1, node.var))
        else:
            statements += (For(node.var, inner, owns=node.owns),) if node.owns else inner
    return tuple(statements)
