"""Fresh loop nests for a block that is put somewhere new."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.accesses import Access, write_of
from workbench.analysis.inverse import invert
from workbench.analysis.regions import Span, box, clip, hull
from workbench.ir.expr import Load
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node, Site, map_blocks, map_loops, nest
from workbench.ir.program import Program
from workbench.ir.simplify import holds, simplify
from workbench.primitives.moving import element_axes
from workbench.primitives.naming import loop_names
from workbench.primitives.tails import tail_guards


@dataclass(frozen=True, slots=True)
class Placed:
    """A block with new bindings, and the loops of its own that it needs."""

    block: Block
    loops: tuple[Var, ...]

    @property
    def node(self) -> Node:
        return nest(self.loops, self.block)

    def guarded(self, bounds: Sequence[Bound]) -> Placed:
        """With `bounds`, and with every axis kept in range, as guards where they are not plainly true."""
        block = self.block
        in_range = [Bound(block.bindings[axis], 0, axis.extent) for axis in block.axes]
        guards = block.guards
        for bound in (*in_range, *bounds):
            if not holds(bound, guards):
                guards += (bound,)
        return Placed(replace(block, guards=guards), self.loops)


def over_spans(block: Block, spans: Mapping[Var, Span], names: Names, keep_unit_loops: bool) -> Placed:
    """A loop for each axis: over its span, or else over all of it."""
    bindings = {}
    loops = []
    for axis in block.bindings or block.axes:
        span = spans.get(axis, Span(ZERO, axis.extent))
        bindings[axis] = span.base
        if span.extent > 1 or keep_unit_loops:
            name = names.fresh(axis.name)
            is_whole = span == Span(ZERO, axis.extent)
            loops.append(axis.renamed(name) if is_whole else Var(name, span.extent))
            bindings[axis] += loops[-1].index
    return Placed(replace(block, bindings=bindings, guards=()), tuple(loops)).guarded(())


def for_readers(
    block: Block, reads: Sequence[Access], fixed: frozenset[Var], names: Names, keep_unit_loops: bool, *, trim: bool
) -> Placed:
    """The producer `block`, over all that `reads` can touch while the loops `fixed` stand still.

    A box only ever overstates what is read, so no read goes without its value. With `trim`, it stops at their tails.
    """
    axes = element_axes(block) or ()
    spans = dict(zip(axes, box(reads, fixed), strict=True))
    placed = over_spans(block, spans, names, keep_unit_loops)
    if not trim:
        return placed
    element = [placed.block.bindings[axis] for axis in axes]
    return placed.guarded(tail_guards(element, placed.block.guards, reads, fixed))


def visited(block: Block, fixed: frozenset[Var]) -> dict[Var, Span]:
    """The span of each axis while the loops `fixed` stand still."""
    spans = {}
    for axis, index in block.simple_bindings.items():
        spans[axis] = clip(hull([(index, block.facts)], fixed), axis.extent)
    return spans


@dataclass(frozen=True, slots=True)
class Follower:
    """Nests for a consumer that follows `producer`, inside that block's outermost `depth` loops.

    Each runs every point of `block` whose `anchor`, a read that it always makes, is written in the same iteration.
    It may run more, so the caller must check for repeats and for reads that come too early. Axes that the anchor
    does not determine go over `spans`.

    A `masked` anchor is read only under a condition. Its element may then never be written, or lie outside the
    buffer, so the caller must also check that no point is missed.
    """

    block: Block
    anchor: Load
    producer: Site
    depth: int
    spans: Mapping[Var, Span]
    taken: frozenset[str]
    keep_unit_loops: bool
    masked: bool = False

    def candidates(self) -> Iterator[Placed]:
        """The nests to try, simplest first."""
        boxed = self.over_box()
        yield boxed
        if mirror := self.in_step():
            yield mirror
        # The producer's box may run past its tail, into the next iteration's elements.
        reads = [index.substitute(boxed.block.bindings) for index in self.anchor.indices]
        fixed = frozenset(self.producer.vars[: self.depth])
        if tails := tail_guards(reads, boxed.block.guards, [write_of(self.producer)], fixed):
            yield boxed.guarded(tails)

    def _inverse(self, element: Mapping[int, Index]) -> dict[Var, Index] | None:
        """The axes at which the anchor has these indices, given by dimension."""
        coordinates = [Var("element", self.anchor.buffer.shape[dimension]) for dimension in element]
        inverse = invert([self.anchor.indices[dimension] for dimension in element], coordinates)
        values = dict(zip(coordinates, element.values(), strict=True))
        if inverse is None:
            return None
        return {axis: index.substitute(values) for axis, index in inverse.items()}

    def over_box(self) -> Placed:
        """A loop for each axis, over the box that the producer writes."""
        fixed = frozenset(self.producer.vars[: self.depth])
        shape = self.anchor.buffer.shape
        written = dict(enumerate(box([write_of(self.producer)], fixed)))
        if self.masked:  # its anchor may leave the box, so only the sides that move choose an iteration
            written = {dimension: span for dimension, span in written.items() if span.base.terms}
        element = {dimension: span.base + Var("within", span.extent).index for dimension, span in written.items()}
        inside = tuple(Bound(index, 0, shape[dimension]) for dimension, index in element.items())
        spans = dict(self.spans)
        for axis, index in (self._inverse(element) or {}).items():
            spans[axis] = clip(hull([(simplify(index, inside), ())], fixed), axis.extent)
        placed = over_spans(self.block, spans, Names(self.taken), self.keep_unit_loops)
        reads = [index.substitute(placed.block.bindings) for index in self.anchor.indices]
        # The spans may overstate the inverse of the box, so keep just the points whose anchor lies in it.
        return placed.guarded([Bound(reads[n] - span.base, 0, span.extent) for n, span in written.items()])

    def in_step(self) -> Placed | None:
        """Copies of the producer's own loops, which fit however scattered its elements are."""
        source = self.producer.block
        names = Names(self.taken)
        spatial = source.feeding(source.spatial_axes)
        copies = {}
        for var in self.producer.vars[self.depth :]:
            if var in spatial:
                copies[var] = Var(names.fresh(var.name), var.extent, var.parts)
        renamed = {var: copy.index for var, copy in copies.items()}
        element = [index.substitute(renamed) for index in write_of(self.producer).simple_indices]
        inverse = self._inverse(dict(enumerate(element)))
        if inverse is None:
            return None
        known = {*self.producer.vars[: self.depth], *copies}
        guards = tuple(fact.substitute(renamed) for fact in source.facts if fact.vars <= known)
        guards += tuple(Bound(index, 0, size) for index, size in zip(element, source.buffer.shape, strict=True))
        spans = dict(self.spans)
        spans |= {axis: Span(index, 1) for axis, index in inverse.items()}
        # The inverse is arbitrary at an element that the anchor never reads, which the guards `same` then skip.
        placed = over_spans(self.block, spans, names, keep_unit_loops=False)
        reads = (index.substitute(placed.block.bindings) for index in self.anchor.indices)
        same = [Bound.zero(read - index) for read, index in zip(reads, element, strict=True)]
        unguarded = Placed(replace(placed.block, guards=()), (*copies.values(), *placed.loops))
        return unguarded.guarded([*guards, *same])


def renested(program: Program, site: Site, before: Sequence[Block], new: Block, after: Sequence[Block]) -> Program:
    """The program with `new` and its helpers in place of the block at `site`, each in a fresh nest."""
    rest = program.with_allocation(site.block.buffer, None).with_blocks({site.block.key: None})
    names = loop_names(rest)
    nests = {}
    for block in (new, *after, *before):  # the main block has first choice of names
        nests[block] = over_spans(block, {}, names, keep_unit_loops=True).node
    ordered = [nests[block] for block in (*before, new, *after)]
    at = program.body.index(site.node_at(0))
    return replace(rest, body=(*rest.body[:at], *ordered, *rest.body[at:]))


def separated(program: Program, site: Site, top: int, partial: Block, total: Block, dropped: set[Var]) -> Program:
    """`partial` in the block's place, and after its loop at depth `top` a nest for `total`, less the `dropped` loops.

    That nest keeps the handles, so the loops of `partial` are copies.
    """
    second: Node = total
    for old in reversed(site.loops[top:]):
        if old.var not in dropped:
            second = Loop(old.var, (second,), old.kind, annotations=old.annotations)
    names = loop_names(program)
    copies = {var: var.renamed(names.fresh(f"{var.name}_rf")) for var in site.vars[top:] if var not in dropped}
    renamed = {var: copy.index for var, copy in copies.items()}
    whole = site.node_at(top)

    def under_copies(block: Block) -> Block:
        if block is site.block:
            block = partial
        return block.substitute(renamed)

    first = map_blocks((whole,), under_copies)
    first = map_loops(first, lambda old: replace(old, var=copies.get(old.var, old.var)))
    siblings = program.children(site.loops[:top])
    position = siblings.index(whole)
    body = (*siblings[:position], *first, second, *siblings[position + 1 :])
    factored = program.with_children(site.loops[:top], body)
    return factored.with_allocation(partial.buffer, site.vars[top - 1] if top else None)
