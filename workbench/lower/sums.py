"""Gathers the written-out updates of an element into one expression, and computes common parts of those once.

Y[0] = 0; Y[0] += X[0]; Y[0] += 2 * X[1]   ->   Y[0] = X[0] + 2 * X[1]
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Const, Expr, Load, loads
from workbench.ir.index import Index, constant
from workbench.ir.linking import linked_groups
from workbench.lower.linear_forms import LinearForm, share_sums
from workbench.lower.statements import Statement, Store, simplified, stores
from workbench.lower.table_entries import Term, Values, added, folded, multiplied, rounded, scaled

_TERMS_PER_STATEMENT = 16
_LARGEST_RATIO = 1e4
_LARGEST_HALF_RATIO = 1  # float16 ends at 65,504, so its shared sums may not magnify their terms


@dataclass
class _Sum:
    """What is owed to `store.target`: its `terms`, on top of its present value unless it starts `afresh`."""

    store: Store
    afresh: bool
    terms: dict[Expr, float] = field(default_factory=dict)


class Gatherer:
    """Holds back the updates of `summed` buffers until something needs their targets or would change what they read.

    `body` collects the statements, and `temporaries` the buffers that they need allocated.
    """

    def __init__(self, summed: set[Buffer]) -> None:
        self._summed = summed
        self._pending: dict[Load, _Sum] = {}
        self._read: dict[Buffer, set[Buffer]] = {}
        self._patterns: dict[Buffer, tuple[Index, ...]] = {}
        self.body: list[Statement] = []
        self.temporaries: dict[object, Buffer] = {}

    def add(self, store: Store, values: Values) -> None:
        """Takes a store, in an iteration where the written-out loops have `values`."""
        dtype = store.target.dtype
        can_wait = type(store) is Store and store.target.buffer in self._summed and not store.everywhere
        increment = store.increment if can_wait else None
        term = None if increment is None else scaled(increment, values)
        if term:
            if term.scale == 0:
                return
            for known in simplified(replace(store, value=folded(term.value, values)), values):
                terms = self._sum_for(known, afresh=False).terms
                terms[known.value] = rounded(terms.get(known.value, 0) + term.scale, dtype).value
        elif can_wait and store.value == Const(0, dtype):
            for known in simplified(store, values):
                self._sum_for(known, afresh=True)
        else:
            self.emit(*simplified(replace(store, value=folded(store.value, values)), values))

    def emit(self, *statements: Statement) -> None:
        """Appends statements as they are, after the sums that must come before them."""
        for store in stores(*statements):
            self.flush(set(store.buffers), changing=store.target.buffer)
        self.body += statements

    def _sum_for(self, store: Store, afresh: bool) -> _Sum:
        target = store.target
        reads = {load.buffer for load, _ in loads(store.value)}
        # Targets that differ only by constants are certainly different elements.
        pattern = tuple(index - index.const for index in target.indices)
        may_alias = self._patterns.get(target.buffer, pattern) != pattern
        held = self._pending.get(target)
        restarts = held is not None and (afresh or held.store.when != store.when)
        needed = reads | {target.buffer} if may_alias or restarts else reads
        self.flush(needed, changing=target.buffer)
        self._read.setdefault(target.buffer, set()).update(reads)
        self._patterns[target.buffer] = pattern
        return self._pending.setdefault(target, _Sum(store, afresh))

    def flush(self, needed: Container[Buffer] | None = None, changing: Buffer | None = None) -> None:
        """Writes the sums that go to `needed` buffers or that read `changing`; by default, all.

        No held sum reads the target of another, so they can be written in any order.
        """
        for buffer, reads in list(self._read.items()):
            if needed is None or buffer in needed or changing in reads:
                targets = [target for target in self._pending if target.buffer is buffer]
                for group in _with_common_terms([self._pending.pop(target) for target in targets]):
                    self._write(group)
                del self._read[buffer], self._patterns[buffer]

    def _write(self, sums: list[_Sum]) -> None:
        first = sums[0].store
        dtype = first.target.dtype
        values = list(dict.fromkeys(value for one in sums for value in one.terms))
        numbers = {value: number for number, value in enumerate(values)}
        forms = tuple(_form(one, numbers) for one in sums)

        shared, forms = with_shared_sums(forms, len(values), dtype)
        if shared:
            registers = self._registers(len(shared), first)
            values += registers
            sums = [_Sum(replace(first, target=register), afresh=True) for register in registers] + sums

        for one, form in zip(sums, shared + forms, strict=True):
            terms = [Term(values[number], scale) for number, scale in form]
            self.body += _assignments(one, terms)

    def _registers(self, count: int, user: Store) -> list[Load]:
        """Each group is finished before the next starts, so they can all use the same few registers."""
        wanted = Buffer("common", (count,), user.target.dtype, "local")
        buffer = self.temporaries.setdefault((count, wanted.dtype, user.block), wanted)
        return [Load(buffer, (constant(number),)) for number in range(count)]


def with_shared_sums(
    forms: tuple[LinearForm, ...], values: int, dtype: str
) -> tuple[tuple[LinearForm, ...], tuple[LinearForm, ...]]:
    """`share_sums`, as far as it is safe in `dtype`."""
    if dtype not in FLOATS:
        return (), forms
    return share_sums(forms, values, _LARGEST_HALF_RATIO if dtype == "float16" else _LARGEST_RATIO)


def starting_order(scale: float) -> tuple[bool, bool]:
    """A term with the scale 1, or else -1, starts a sum with no multiplication."""
    return scale != 1, scale != -1


def _form(one: _Sum, numbers: Mapping[Expr, int]) -> LinearForm:
    return tuple((numbers[value], scale) for value, scale in one.terms.items() if scale)


def _with_common_terms(sums: Sequence[_Sum]) -> list[list[_Sum]]:
    """Groups that are connected through the values that they read, under the same guards."""
    groups = linked_groups(sums, lambda one: {(value, one.store.when) for value in one.terms})
    return [members for _, members in groups]


def _assignments(one: _Sum, terms: list[Term]) -> Iterator[Store]:
    target = one.store.target
    total: Expr = target
    if one.afresh:
        terms = sorted(terms, key=lambda term: starting_order(term.scale))
        total = multiplied(terms.pop(0)) if terms else rounded(0, target.dtype)
        if not terms:
            yield replace(one.store, value=total)
    for start in range(0, len(terms), _TERMS_PER_STATEMENT):
        batch = terms[start : start + _TERMS_PER_STATEMENT]
        yield replace(one.store, value=reduce(added, batch, total))
        total = target
