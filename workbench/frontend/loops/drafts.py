"""Statements and loops while they are translated, when an `if` around them may still change what they store."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from workbench.frontend.expressions.values import Value
from workbench.frontend.loops.source import Source
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, substitute
from workbench.ir.index import Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node
from workbench.ir.simplify import Facts

Origin = tuple[tuple[Source, ast.stmt | ast.expr], ...]
"""The calls that lead to a statement, outermost first, and then the statement."""


@contextmanager
def pointing_at(origin: Origin) -> Iterator[None]:
    with ExitStack() as stack:
        for source, node in origin:
            stack.enter_context(source.at(node))
        yield


@dataclass(frozen=True, eq=False)
class Level:
    """A loop. `name` is the user's; the counter's own is unique in the program. One that fills an array has no `node`.

    `allocates` gathers the variables that are allocated in it, of which each iteration has its own.
    """

    node: ast.For | None
    name: str
    var: Var
    allocates: list[Buffer] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Store:
    """`target = value` where `domain` holds, in terms of the loops. If `is_first`, the target has no value before."""

    origin: Origin
    target: Load
    value: Value
    domain: Facts
    is_first: bool = False


@dataclass(frozen=True, eq=False)
class Nest:
    level: Level
    body: Sequence[Draft]


Draft = Store | Nest


def stores_in(drafts: Sequence[Draft]) -> Iterator[Store]:
    for draft in drafts:
        if isinstance(draft, Store):
            yield draft
        else:
            yield from stores_in(draft.body)


class Assembly:
    """Makes `body` of the drafts. `stores` has the draft of each block. The buffers `unset` start with no values."""

    def __init__(self, drafts: Sequence[Draft], unset: Collection[Buffer]) -> None:
        writers = Counter(store.target.buffer for store in stores_in(drafts))
        # A buffer's only writer would be taken for a stage, which fills it before anything reads it.
        self._partial = {buffer for buffer in unset if writers[buffer] == 1}
        self._names = Names(["root"])
        self.stores: dict[Block, Store] = {}
        self.body = self._nodes(drafts, ())

    def _nodes(self, drafts: Sequence[Draft], levels: tuple[Level, ...]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for draft in drafts:
            if isinstance(draft, Store):
                nodes.append(self._block(draft, levels))
            else:
                body = self._nodes(draft.body, (*levels, draft.level))
                nodes.append(Loop(draft.level.var, body, allocates=tuple(draft.level.allocates)))
        return tuple(nodes)

    def _block(self, store: Store, levels: tuple[Level, ...]) -> Block:
        axis_names = Names()  # a called function may name its counters as its caller does
        axes = {level.var: level.var.renamed(axis_names.fresh(level.name)) for level in levels}
        own = {var: axis.index for var, axis in axes.items()}
        target = store.target
        block = Block(
            self._names.fresh(target.buffer.name),
            tuple(axes.values()),
            replace(target, indices=tuple(index.substitute(own) for index in target.indices)),
            substitute(store.value.expr, own),
            domain=tuple(bound.substitute(own) for bound in store.domain),
            bindings={axis: var.index for var, axis in axes.items()},
            partial=target.buffer in self._partial,
        )
        self.stores[block] = store
        return block
