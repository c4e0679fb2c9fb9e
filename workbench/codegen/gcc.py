"""Finds the loops that GCC 12 can vectorize wrongly, so that it is kept from those alone.

It counts terms twice where one iteration adds several to a float, and they are not in memory's order (its bug 110381).
It also mixes up the lane masks of neighbouring guarded accesses. A flag would cost a schedule that is tiled and
vectorized nothing, but would make a plain loop nest 6 to 8 times slower.
"""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Expr, Load, Lookup, Select, operands, reads, vars_in
from workbench.lower.statements import Body, For, If, Let, Store, VectorStore, loops, owned, stores

_LONGEST_PEELED = 17  # GCC unrolls such a loop unasked, which makes the loop around it an innermost one

GCC_NOVECTOR = """\
#if defined(__GNUC__) && !defined(__clang__)  // GCC 12 vectorizes some sums and guarded accesses wrongly
#define GCC_NOVECTOR __asm__ volatile("")
#else
#define GCC_NOVECTOR
#endif"""


def unsafe_loops(root: For) -> set[For]:
    """What stops GCC from vectorizing a loop also stops it in the loops around, so those are left out."""
    candidates = filter(_may_be_vectorized, loops(root))
    unsafe = {loop for loop in candidates if _may_chain_terms(loop) or _has_guarded_neighbours(loop)}
    return {loop for loop in unsafe if unsafe.isdisjoint(loops(*loop.body))}


def _may_be_vectorized(loop: For) -> bool:
    for inner in loops(*loop.body):
        if inner.kind == "simd" or (inner.kind != "unrolled" and inner.var.extent > _LONGEST_PEELED):
            return False
    return loop.var.extent > 1 and not any(isinstance(store, VectorStore) for store in stores(loop))


def _may_chain_terms(loop: For) -> bool:
    """Whether it can carry a float to its next iteration, other than by a lone `total += term`."""
    moving = {loop.var, *(let.var for let in loop.body if isinstance(let, Let))}
    inside, fresh = stores(loop), owned(loop)
    floats = (store for store in inside if store.target.dtype in FLOATS and store.target.buffer not in fresh)
    if not any(moving.isdisjoint(vars_in(store.target)) for store in floats):
        return False
    first, *others = inside
    is_update = isinstance(first.value, Binary) and first.value.left == first.target
    return bool(others) or not is_update or any(inner.var.extent > 1 for inner in loops(*loop.body))


def _has_guarded_neighbours(loop: For) -> bool:
    seen: dict[object, Load | Lookup] = {}
    for access, repeated in _guarded_accesses(loop.body, guarded=False, repeated=False):
        if repeated or seen.setdefault(access.buffer if isinstance(access, Load) else access.table, access) != access:
            return True
    return False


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
