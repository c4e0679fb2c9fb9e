"""The float sums that GCC 12 gets wrong (its bug 110381).

Where it unrolls a short loop and vectorizes the one around it, it counts some terms twice unless they are read in the
order in which they lie in memory.
"""

from __future__ import annotations

from itertools import pairwise

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Load, loads
from workbench.ir.index import Index, Var
from workbench.lower.statements import For, Let, Store, walk

_LONGEST_UNROLLED = 32

IN_ORDER_SUMS = """\
#if defined(__GNUC__) && !defined(__clang__)  // GCC 12 can vectorize a sum of shuffled terms wrongly
#define IN_ORDER_SUMS __attribute__((optimize("no-tree-loop-vectorize")))
#else
#define IN_ORDER_SUMS
#endif"""


def _ascends(index: Index, short: list[Var]) -> bool:
    """Whether the addresses rise as the `short` loops, outermost first, are written out."""
    if any(not isinstance(atom, Var) and not atom.vars.isdisjoint(short) for atom, _ in index.terms):
        return False
    strides = [stride for var in short if (stride := index.coefficient(var))]
    return all(outer > inner for outer, inner in pairwise([*strides, 0]))


def risks_wrong_sums(root: For) -> bool:
    """Whether a scalar sum may read neighbouring elements out of order."""
    named: dict[Var, Index] = {}
    latest: dict[tuple[Load, Buffer, Index], int] = {}
    filled_in: dict[Buffer, set[Var]] = {}
    for statement, path in walk((root,)):
        if isinstance(statement, Let) and isinstance(statement.value, Index):
            named[statement.var] = statement.value.substitute(named)
        if not isinstance(statement, Store) or type(statement) is not Store or statement.target.dtype not in FLOATS:
            continue
        target, reads = statement.target, [load for load, _ in loads(statement.value)]
        place = target.indices[0].substitute(named)
        filled_in.setdefault(target.buffer, set()).update(loop.var for loop in path)
        home = next((depth for depth, loop in enumerate(path, 1) if target.buffer in loop.owns), 0)
        around = [loop for loop in path[home:] if loop.var.extent > 1]
        summing = [loop for loop in around if loop.var not in place.vars]
        if target not in reads or not summing or (around[-1].kind == "simd" and around[-1] is not summing[-1]):
            continue
        short = [loop.var for loop in summing if loop.var.extent <= _LONGEST_UNROLLED or loop.kind == "unrolled"]
        for read in (read for read in reads if read != target):
            # Terms that pass through a small array come in whatever order it was filled in.
            staged = read.buffer.scope == "local" and read.buffer.size <= _LONGEST_UNROLLED
            if staged and any(loop.var in filled_in.get(read.buffer, ()) for loop in summing):
                return True
            index = read.indices[0].substitute(named)
            group = target, read.buffer, index - index.const
            if not _ascends(index, short) or index.const < latest.get(group, index.const):
                return True
            latest[group] = index.const
    return False
