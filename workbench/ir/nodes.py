"""Blocks and loops, the nodes of a program's tree, and walks over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Expr, Load, loads, rewrite_loads
from workbench.ir.index import Bound, Index, Var
from workbench.ir.intrinsic import Intrinsic
from workbench.ir.simplify import Facts, simplify, simplify_bounds

BLOCK_TAGS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_TAGS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
VIRTUAL_TAGS = ("vthread.x", "vthread.y", "vthread.z")
HARDWARE_TAGS = BLOCK_TAGS + THREAD_TAGS
TAGS = HARDWARE_TAGS + VIRTUAL_TAGS
ORDERED_KINDS = ("serial", "unrolled", "tensorized")
FAST_MATH = "fast_math"
"""A block's annotation that lets CUDA use the hardware's own exponential and division in it."""

Annotations = Mapping[str, Any]


class BlockKey:
    """Identifies a block across rewrites, and across a change of name."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Block:
    """One statement, `target = value` or `target = reducer(target, value)`, written over the block's own axes.

    The statement runs at every point of the axes that satisfies `domain`. Loop primitives change only `bindings`,
    which give each axis in terms of the enclosing loops (and are in the order that fresh loops would take), and
    `guards`, which skip the iterations that fall outside the axes.

    A reduction runs its init, which writes the reducer's identity, where all `reduce_axes` are 0. One that
    `accumulates` has no init, and adds to what another block left. Lowering puts a block's `intrinsic` in place of its
    "tensorized" loops. A `partial` block runs only some of its points, such as those of a peeled loop.

    `decomposed_from` and `factored_from` name the block that `decompose_reduction` or `rfactor` made this one of. They
    mean nothing to its values, and only let a launch keep the name of the whole.
    """

    name: str
    spatial_axes: tuple[Var, ...]
    target: Load
    value: Expr
    reduce_axes: tuple[Var, ...] = ()
    reducer: str | None = None
    accumulates: bool = False
    domain: tuple[Bound, ...] = ()
    bindings: Mapping[Var, Index] = field(default_factory=dict)
    guards: tuple[Bound, ...] = ()
    annotations: Annotations = field(default_factory=dict)
    key: BlockKey = field(default_factory=BlockKey)
    intrinsic: Intrinsic | None = None
    partial: bool = False
    decomposed_from: str | None = None
    factored_from: str | None = None

    @property
    def axes(self) -> tuple[Var, ...]:
        """The spatial axes, then the reduction axes."""
        return self.spatial_axes + self.reduce_axes

    @property
    def buffer(self) -> Buffer:
        """The buffer that it writes."""
        return self.target.buffer

    @property
    def stored_value(self) -> Expr:
        """What one run of the statement leaves in `target`."""
        return Binary(COMBINERS[self.reducer], self.target, self.value) if self.reducer else self.value

    @cached_property
    def inputs(self) -> tuple[Buffer, ...]:
        """The buffers that `value` reads, in order of first use."""
        return tuple(dict.fromkeys(load.buffer for load, _ in loads(self.value)))

    @cached_property
    def conditions(self) -> tuple[Bound, ...]:
        """All that must hold for it to run, in terms of the loops."""
        return self.guards + tuple(bound.substitute(self.bindings) for bound in self.domain)

    @cached_property
    def facts(self) -> Facts:
        """`conditions`, simplified."""
        return simplify_bounds(self.conditions)

    @cached_property
    def simple_bindings(self) -> Mapping[Var, Index]:
        """`bindings`, simplified. The stored ones are not, so that a fused loop's digits stay those of one number."""
        return {axis: simplify(index, self.facts) for axis, index in self.bindings.items()}

    def feeding(self, axes: tuple[Var, ...]) -> frozenset[Var]:
        """The loops that the values of `axes` depend on."""
        return frozenset().union(*(self.simple_bindings[axis].vars for axis in axes))

    @cached_property
    def used_loops(self) -> frozenset[Var]:
        """The loops that its axes or its conditions depend on."""
        return self.feeding(self.axes).union(*(fact.vars for fact in self.facts))

    def substitute(self, values: Mapping[Var, Index], guards: tuple[Bound, ...] = ()) -> Block:
        """The block under other loops: `values` gives the old counters, and `guards` are added."""
        return replace(
            self,
            bindings={axis: index.substitute(values) for axis, index in self.bindings.items()},
            guards=tuple(guard.substitute(values) for guard in self.guards) + guards,
        )

    def redirect(self, old: Buffer, new: Buffer) -> Block:
        """The block with every access to `old` going to `new`."""
        if old is not self.buffer and old not in self.inputs:
            return self

        def rule(load: Load) -> Load:
            return Load(new, load.indices) if load.buffer is old else load

        return replace(self, target=rule(self.target), value=rewrite_loads(self.value, rule))


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` for `var` in `range(var.extent)`. `var` identifies the loop across rewrites.

    `kind` is "serial", "parallel", "vectorized", "unrolled", "tensorized" or a thread tag. The loop is the allocation
    scope of the buffers that it `allocates`: each iteration has a fresh, uninitialised copy of them. With `stages`
    above 1, its shared fetches run that many iterations ahead, less one.
    """

    var: Var
    body: tuple[Node, ...]
    kind: str = "serial"
    allocates: tuple[Buffer, ...] = ()
    stages: int = 1
    annotations: Annotations = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def extent(self) -> int:
        return self.var.extent

    @cached_property
    def sites(self) -> tuple[Site, ...]:
        """The blocks inside, with their loops from this one inwards."""
        inner = chain.from_iterable(map(sites_of, self.body))
        return tuple(Site(site.block, (self, *site.loops)) for site in inner)

    @cached_property
    def paths(self) -> Mapping[Var, tuple[Loop, ...]]:
        """`Program.path_to` for this nest. It is kept here, so that steps which leave the nest alone share it."""
        paths = {}
        for site in self.sites:
            for depth, loop in enumerate(site.loops):
                if loop.var not in paths:
                    paths[loop.var] = site.loops[: depth + 1]
        return paths


Node = Loop | Block


@dataclass(frozen=True, slots=True)
class Site:
    """A block and the loops around it, outermost first."""

    block: Block
    loops: tuple[Loop, ...]

    @property
    def vars(self) -> tuple[Var, ...]:
        return tuple(loop.var for loop in self.loops)

    def node_at(self, depth: int) -> Node:
        """The loop at `depth`, or past the innermost one the block."""
        return self.loops[depth] if depth < len(self.loops) else self.block


def sites_of(node: Node) -> tuple[Site, ...]:
    return node.sites if isinstance(node, Loop) else (Site(node, ()),)


def blocks_of(node: Node) -> list[Block]:
    return [site.block for site in sites_of(node)]


def loops_of(body: tuple[Node, ...]) -> Iterator[Loop]:
    """Every loop in `body`, in program order, outer before inner."""
    for node in body:
        if isinstance(node, Loop):
            yield node
            yield from loops_of(node.body)


def map_blocks(body: tuple[Node, ...], change: Callable[[Block], Block | None]) -> tuple[Node, ...]:
    """Change each block. None removes it, along with any loop that this empties. Untouched nodes are shared."""
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Block):
            if changed := change(node):
                nodes.append(changed)
        elif inner := map_blocks(node.body, change):
            nodes.append(node if inner == node.body else replace(node, body=inner))
    return tuple(nodes)


def map_loops(body: tuple[Node, ...], change: Callable[[Loop], Loop]) -> tuple[Node, ...]:
    """Change each loop, innermost first. Untouched nodes are shared."""
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Loop):
            inner = map_loops(node.body, change)
            node = change(node if inner == node.body else replace(node, body=inner))
        nodes.append(node)
    return tuple(nodes)


def nest(variables: tuple[Var, ...] | list[Var], node: Node) -> Node:
    """`node` inside serial loops over `variables`, outermost first."""
    for var in reversed(variables):
        node = Loop(var, (node,))
    return node


def common_loops(*paths: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """The outer loops that all `paths` share."""
    depth = 0
    for level in zip(*paths, strict=False):
        if any(loop.var is not level[0].var for loop in level):
            break
        depth += 1
    return paths[0][:depth]
