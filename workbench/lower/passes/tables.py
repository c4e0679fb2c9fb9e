"""Writes out the unrolled loops that index a table, so that its entries become constants and fold.

A product with an entry of 0 is dropped, and ±1 costs no multiplication. Where such products are the terms of a sum,
each element's terms become one expression, and what several elements have in common is computed once.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Lookup,
    Unary,
    factors_of,
    loads,
    map_operands,
    table_entry,
    walk,
)
from workbench.ir.index import Index, Var, constant
from workbench.ir.linking import linked_groups
from workbench.ir.simplify import simplify
from workbench.lower.passes.linear_forms import share_sums
from workbench.lower.statements import Body, For, Statement, Store, loops, simplified, stores

_TERMS_PER_STATEMENT = 16
_LARGEST_RATIO, _LARGEST_HALF_RATIO = 1e4, 1
Term = tuple[Expr, float]
Values = Mapping[Var, Index]


def _lookups(store: Store) -> list[Lookup]:
    return [node for node in walk(store.value) if isinstance(node, Lookup)]


def _number(value: float, dtype: str) -> Const:
    with np.errstate(all="ignore"):
        return Const(np.array(value).astype(numpy_dtype(dtype)).item(), dtype)


def _is_in_range(scale: float, dtype: str) -> bool:
    smallest = np.finfo("float32" if dtype == "bfloat16" else dtype).smallest_normal if dtype in FLOATS else 0
    return float(smallest) <= abs(scale) < np.inf


def _entry(factor: Expr, values: Values) -> float | None:
    """The value of a factor that is a table's entry at a known place."""
    if isinstance(factor, Cast):
        inner = _entry(factor.value, values)
        return None if inner is None or factor.dtype == "bool" else _number(inner, factor.dtype).value
    if not isinstance(factor, Lookup):
        return None
    known = (index.substitute(values) for index in factor.indices)
    return table_entry(factor.table, (simplify(index) if index.terms else index for index in known))


def _scaled(product: Expr, values: Values) -> Term | None:
    """A product with known entries in it, as its other factors and the entries' product."""
    entries = [(factor, _entry(factor, values)) for factor in factors_of(product)]
    others = [factor for factor, entry in entries if entry is None]
    if len(others) == len(entries) or (product.dtype not in FLOATS and product.dtype != "int32"):
        return None
    scale = 1.0 if product.dtype in FLOATS else 1
    known = [entry for _, entry in entries if entry is not None]
    for entry in known:
        scale = _number(scale * entry, product.dtype).value
    if 0 in known:
        scale = 0
    elif len(known) > 1 and not _is_in_range(scale, product.dtype):
        return None  # applied one by one to the other factors, the entries may well stay in range
    return reduce(partial(Binary, "*"), others) if others else _number(1, product.dtype), scale


def _times(term: Term) -> Expr:
    value, scale = term
    if scale == 0 or value == Const(1, value.dtype):
        return _number(scale, value.dtype)
    return (
        value if scale == 1 else Unary("-", value) if scale == -1 else Binary("*", _number(scale, value.dtype), value)
    )


def _plus(total: Expr, term: Term) -> Expr:
    value, scale = term
    subtracts = scale < 0 and value.dtype in FLOATS
    return Binary("-" if subtracts else "+", total, _times((value, -scale if subtracts else scale)))


def _folded(expr: Expr, values: Values) -> Expr:
    if isinstance(expr, Binary) and expr.operator in ("+", "-"):
        left, right = _scaled(expr.left, values), _scaled(expr.right, values)
        if right and right[1] == 0:
            return _folded(expr.left, values)
        if left and left[1] == 0 and expr.operator == "+":
            return _folded(expr.right, values)
    if isinstance(expr, Binary) and expr.operator == "*" and (term := _scaled(expr, values)):
        return _times((_folded(term[0], values), term[1]))
    return map_operands(expr, lambda operand: _folded(operand, values))


@dataclass
class _Sum:
    """What is owed to `store.target`: its `terms`, on top of its present value unless it starts `afresh`."""

    store: Store
    afresh: bool
    terms: dict[Expr, float] = field(default_factory=dict)


class _Gatherer:
    """Holds back the terms of sums until something else needs their targets or would change what they read."""

    def __init__(self, summed: set[Buffer]) -> None:
        self._summed = summed
        self._pending: dict[Load, _Sum] = {}
        self._read: dict[Buffer, set[Buffer]] = {}
        self._patterns: dict[Buffer, tuple[Index, ...]] = {}
        self.body: list[Statement] = []
        self.temporaries: dict[object, Buffer] = {}

    def add(self, store: Store, values: Values) -> None:
        value, zero = store.value, Const(0, store.target.dtype)
        sums = type(store) is Store and store.target.buffer in self._summed and not store.everywhere
        adds = sums and isinstance(value, Binary) and value.operator == "+" and value.left == store.target
        if adds and isinstance(value, Binary) and (term := _scaled(value.right, values)):
            for known in simplified(replace(store, value=_folded(term[0], values)), values) if term[1] else ():
                terms = self._sum_for(known, afresh=False).terms
                terms[known.value] = _number(terms.get(known.value, 0) + term[1], store.target.dtype).value
        elif sums and value == zero:
            for known in simplified(store, values):
                self._sum_for(known, afresh=True)
        else:
            self.emit(*simplified(replace(store, value=_folded(value, values)), values))

    def emit(self, *statements: Statement) -> None:
        for store in stores(*statements):
            self.flush({load.buffer for load, _, _ in store.touches}, changing=store.target.buffer)
        self.body += statements

    def _sum_for(self, store: Store, afresh: bool) -> _Sum:
        target, reads = store.target, {load.buffer for load, _ in loads(store.value)}
        # Targets that differ only by constants are certainly different elements.
        pattern = tuple(index - index.const for index in target.indices)
        held = self._pending.get(target)
        may_alias = self._patterns.get(target.buffer, pattern) != pattern
        restarts = held is not None and (afresh or held.store.when != store.when)
        self.flush(reads | {target.buffer} if may_alias or restarts else reads, changing=target.buffer)
        self._read.setdefault(target.buffer, set()).update(reads)
        self._patterns[target.buffer] = pattern
        return self._pending.setdefault(target, _Sum(store, afresh))

    def flush(self, needed: Container[Buffer] | None = None, changing: Buffer | None = None) -> None:
        """Write the sums that go to `needed` buffers or that read `changing`; by default, all.

        No held sum reads the target of another, so they can be written in any order.
        """
        due = [b for b, reads in self._read.items() if needed is None or b in needed or changing in reads]
        for buffer in due:
            targets = [target for target in self._pending if target.buffer is buffer]
            for group in _with_common_terms([self._pending.pop(target) for target in targets]):
                self._write(group)
            del self._read[buffer], self._patterns[buffer]

    def _write(self, sums: list[_Sum]) -> None:
        first = sums[0].store
        values = list(dict.fromkeys(value for one in sums for value in one.terms))
        numbers = {value: n for n, value in enumerate(values)}
        forms = tuple(tuple((numbers[value], scale) for value, scale in one.terms.items() if scale) for one in sums)
        # float16 ends at 65,504, so its shared sums may not magnify their terms.
        largest = _LARGEST_HALF_RATIO if first.target.dtype == "float16" else _LARGEST_RATIO
        shared, forms = share_sums(forms, len(values), largest) if first.target.dtype in FLOATS else ((), forms)
        if shared:
            # Each group is finished before the next starts, so they can all use the same few registers.
            wanted = Buffer("common", (len(shared),), first.target.dtype, "local")
            buffer = self.temporaries.setdefault((len(shared), wanted.dtype, first.block), wanted)
            values += (Load(buffer, (constant(n),)) for n in range(len(shared)))
            sums = [
                *(_Sum(replace(first, target=Load(buffer, (constant(n),))), True) for n in range(len(shared))),
                *sums,
            ]
        for one, form in zip(sums, (*shared, *forms), strict=True):
            self.body += _assignments(one, [(values[n], scale) for n, scale in form])


def _with_common_terms(sums: Sequence[_Sum]) -> list[list[_Sum]]:
    """Groups that are connected through the values that they read, under the same guards."""
    groups = linked_groups(sums, lambda one: {(value, one.store.when) for value in one.terms})
    return [members for _, members in groups]


def _assignments(one: _Sum, terms: list[Term]) -> Iterator[Store]:
    target = one.store.target
    total: Expr = target
    if one.afresh:
        terms = sorted(terms, key=lambda term: (term[1] != 1, term[1] != -1))
        total = _times(terms.pop(0)) if terms else _number(0, target.dtype)
    for start in range(0, max(len(terms), one.afresh), _TERMS_PER_STATEMENT):
        yield replace(one.store, value=reduce(_plus, terms[start : start + _TERMS_PER_STATEMENT], total))
        total = target


def _all_local(loop: For) -> bool:
    return all(buffer.scope == "local" for buffer in loop.owns)


def fold_tables(root: For) -> For:
    looking = {store: lookups for store in stores(root) if (lookups := _lookups(store))}
    if not looking:
        return root
    summed = {store.target.buffer for store in looking if store.block.reducer == "sum"}
    indexing = {
        var for lookups in looking.values() for lookup in lookups for index in lookup.indices for var in index.vars
    }
    # The loops that start those sums are written out too, or each sum would begin by adding to zero.
    starts = [store for store in stores(root) if store.target.buffer in summed and isinstance(store.value, Const)]
    indexing |= {var for store in starts for var in store.vars}

    def is_written_out(loop: For) -> bool:
        """One copy of its buffers will serve all iterations. Loops inside it are copied, so they may own none."""
        if loop.kind != "unrolled" or loop.var not in indexing:
            return False
        inner = (other for other in loops(loop) if other.owns or other.stages > 1)
        return all(other is loop and loop.stages == 1 and _all_local(loop) for other in inner)

    def convert(body: Body, values: Values) -> tuple[Body, list[Buffer]]:
        gatherer = _Gatherer(summed)
        owned: list[Buffer] = []

        def visit(statements: Body, known: Values) -> None:
            for statement in statements:
                if isinstance(statement, Store):
                    gatherer.add(statement, known)
                elif isinstance(statement, For) and is_written_out(statement):
                    owned.extend(statement.owns)
                    for iteration in range(statement.var.extent):
                        visit(statement.body, {**known, statement.var: constant(iteration)})
                elif isinstance(statement, For):
                    gatherer.emit(rebuilt(statement, known))

        visit(body, values)
        gatherer.flush()
        return tuple(gatherer.body), [*dict.fromkeys(owned), *gatherer.temporaries.values()]

    def rebuilt(loop: For, values: Values) -> For:
        body, owned = convert(loop.body, values)
        return replace(loop, body=body, owns=(*loop.owns, *owned))

    return rebuilt(root, {})
