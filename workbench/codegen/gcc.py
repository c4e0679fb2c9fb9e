"""Finds the loops that GCC 12 can vectorize wrongly, so that it is kept from those alone.

It counts terms twice where one iteration adds several to a float, and they are not in memory's order (its bug 110381).
It also mixes up the lane masks of neighbouring guarded accesses, and loses a guarded store to an array that is
smaller than a vector. A flag would cost a schedule that is tiled and vectorized nothing, but would make a plain loop
nest 6 to 8 times slower.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.analysis.prover import pinned
from workbench.codegen.ranges import with_bounds
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Expr, Load, Lookup, Select, operands, reads
from workbench.ir.index import ZERO, Index, Var, constant
from workbench.lower.function import work_of
from workbench.lower.statements import (
    Body,
    For,
    If,
    Let,
    Statement,
    Store,
    VectorStore,
    loops,
    owned,
    rebuild_root,
    scope,
    stores,
    walk,
)
from workbench.targets.cpus import CACHE_LINE

_LONGEST_PEELED = 17  # GCC unrolls such a loop unasked, which makes the loop around it an innermost one
_FEW_STORES = 64

GCC_NOVECTOR = """\
#if defined(__GNUC__) && !defined(__clang__)  // GCC 12 vectorizes some sums and guarded accesses wrongly
#define GCC_NOVECTOR __asm__ volatile("")
#else
#define GCC_NOVECTOR
#endif"""


def safe_for_gcc(root: For) -> tuple[For, set[For]]:
    """`root` with the short loops at risk unrolled, and the other loops at risk, which need `GCC_NOVECTOR`.

    That also stops GCC in the loops around, which an unrolled loop leaves free.
    """
    named: dict[Var, Index] = {}
    for let in (statement for statement, _ in walk(root.body) if isinstance(statement, Let)):
        named[let.var] = (let.value or ZERO).substitute(named)
    guarded: set[For] = set()
    small = {buffer for buffer in owned(root) if buffer.nbytes < CACHE_LINE}

    def rule(loop: Statement) -> Statement:
        if not isinstance(loop, For) or not _may_be_vectorized(loop) or not guarded.isdisjoint(loops(loop)):
            return loop
        start, stop, printed = with_bounds(loop, root)
        if _may_chain_terms(loop, named) or _has_guarded_neighbours(printed) or _masks_any(printed, small, named):
            # Unrolling would turn the loop's bounds back into tests.
            is_short = (start, stop) == (ZERO, constant(loop.var.extent)) and loop.var.extent <= _LONGEST_PEELED
            if loop.kind == "serial" and is_short and work_of(scope([loop])) <= _FEW_STORES:
                return replace(loop, kind="unrolled")
            guarded.add(loop)
        return loop

    return rebuild_root(root, rule), guarded


def _may_be_vectorized(loop: For) -> bool:
    """An unrolled loop is gone by the time that GCC vectorizes."""
    if loop.var.extent == 1 or loop.kind == "unrolled":
        return False
    for inner in loops(*loop.body):
        if inner.kind == "simd" or (inner.kind != "unrolled" and inner.var.extent > _LONGEST_PEELED):
            return False
    return not any(isinstance(store, VectorStore) for store in stores(loop))


def _may_chain_terms(loop: For, named: Mapping[Var, Index]) -> bool:
    """Whether it can carry a float to its next iteration, other than by a lone `total += term`."""
    fresh, writers = owned(loop), Counter(store.target.buffer for store in stores(loop))
    for store, path in ((statement, path) for statement, path in walk(loop.body) if isinstance(statement, Store)):
        target, value = store.target, store.value
        place = target.indices[0].substitute(named)
        if target.dtype not in FLOATS or target.buffer in fresh or loop.var in place.vars:
            continue
        inner = {around.var for around in path if around.var.extent > 1}
        is_lone = writers[target.buffer] == 1 and inner <= pinned((place,), (), place.vars - inner)
        if not (is_lone and isinstance(value, Binary) and value.left == target):
            return True
    return False


def _has_guarded_neighbours(loop: For) -> bool:
    seen: dict[object, Load | Lookup] = {}
    for access, repeated in _guarded_accesses(loop.body, guarded=False, repeated=False):
        if repeated or seen.setdefault(access.buffer if isinstance(access, Load) else access.table, access) != access:
            return True
    return False


def _masks_any(loop: For, arrays: set[Buffer], named: Mapping[Var, Index]) -> bool:
    """Whether it steps through one of `arrays` under a condition."""
    return any(
        isinstance(access, Load) and access.buffer in arrays and loop.var in access.indices[0].substitute(named).vars
        for access, _ in _guarded_accesses(loop.body, guarded=False, repeated=False)
    )


def _guarded_accesses(body: Body, guarded: bool, repeated: bool) -> Iterator[tuple[Load | Lookup, bool]]:
    """Each with whether an inner loop repeats it."""
    for statement in body:
        if isinstance(statement, For):
            yield from _guarded_accesses(statement.body, guarded, repeated or statement.var.extent > 1)
        elif isinstance(statement, If):
            yield from _guarded_accesses(statement.then + statement.otherwise, True, repeated)
        elif isinstance(statement, Store) and guarded:
            yield from ((access, repeated) for part in (statement.target, statement.value) for access, _ in reads(part))
        elif isinstance(statement, Store):
            yield from ((access, repeated) for access in _conditional_reads(statement.value))


def _conditional_reads(expr: Expr) -> Iterator[Load | Lookup]:
    parts = operands(expr)
    lazy = isinstance(expr, Select) or (isinstance(expr, Binary) and expr.operator in ("and", "or"))
    for part in parts[:1] if lazy else parts:
        yield from _conditional_reads(part)
    if lazy:
        yield from (access for part in parts[1:] for access, _ in reads(part))
