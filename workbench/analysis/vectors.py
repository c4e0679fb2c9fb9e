"""The dependences of a program, listed for people: each with its vectors and the loop that carries it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import product
from typing import Literal, Protocol

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.conflicts import Conflict, find_conflict
from workbench.analysis.solve import solve
from workbench.ir.index import Bound, Var
from workbench.ir.program import Program, common_loops

_DIRECTIONS = {(1,): "<", (0,): "=", (-1,): ">", (0, 1): "<=", (-1, 0): ">="}
_COLUMNS = ("kind", "array", "from", "to", "loops", "distance", "direction", "carried by", "example")


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True, slots=True, repr=False)
class Dependence:
    """Runs of the block `source` that touch an element of `buffer` before runs of the block `sink` do.

    `distance` and `direction` have an entry for each of `loops`, those around both blocks. A distance counts
    iterations, and is None where it varies. `carried_by` is the outermost loop in which the two runs differ, or None.
    A `reduction` dependence joins updates of one `wb.sum`, `wb.max` or `wb.min`, which a schedule may reassociate.
    """

    kind: Literal["flow", "anti", "output"]
    buffer: str
    source: str
    sink: str
    loops: tuple[str, ...]
    distance: tuple[int | None, ...]
    direction: tuple[str, ...]
    carried_by: str | None
    reduction: bool
    example: Conflict = field(compare=False)

    def __repr__(self) -> str:
        kind, buffer, source, sink, loops, distance, direction, *_ = _cells(self)
        carrier = f"carried by {self.carried_by}" if self.carried_by else "loop-independent"
        vectors = f"distance {distance} and direction {direction} in {loops}, " if self.loops else ""
        return f"{kind} on {buffer}, {source} -> {sink}: {vectors}{carrier}"


def _cells(dependence: Dependence) -> tuple[str, ...]:
    def vector(entries: Sequence[object]) -> str:
        return f"({', '.join('*' if entry is None else str(entry) for entry in entries)})"

    example = dependence.example
    return (
        dependence.kind + " (reduction)" * dependence.reduction,
        *(dependence.buffer, dependence.source, dependence.sink),
        *map(vector, (dependence.loops, dependence.distance, dependence.direction)),
        dependence.carried_by or "none",
        f"{example.source} -> {example.sink} on {example.element}",
    )


class Dependences(tuple[Dependence, ...]):
    """A tuple of dependences that displays as a table."""

    __slots__ = ()

    def carried_by(self, loop: Named | str) -> Dependences:
        """Those that keep the loop's iterations from running at the same time."""
        name = loop if isinstance(loop, str) else loop.name
        return Dependences(dependence for dependence in self if dependence.carried_by == name)

    def __repr__(self) -> str:
        if not self:
            return "No dependences."
        rows = [_COLUMNS, *map(_cells, self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(c)}</{tag}>' for c in cells) + "</tr>"

        body = "".join(row("td", _cells(dependence)) for dependence in self)
        return f"<table><thead>{row('th', _COLUMNS)}</thead><tbody>{body}</tbody></table>" if self else repr(self)


def dependences(program: Program) -> Dependences:
    """Every two runs that touch one element, one of them writing it: flow first, then anti, then output."""
    found: list[Dependence] = []
    for buffer in program.buffers:
        uses = accesses(program.users(buffer), buffer)
        writes = [access for access in uses if access.writes]
        reads = [replace(access, writes=False) for access in uses if access.combines or not access.writes]
        for first, second in (*product(writes, reads), *product(reads, writes), *product(writes, writes)):
            found += _between(program, first, second)
    return Dependences(sorted(dict.fromkeys(found), key=lambda one: ("flow", "anti", "output").index(one.kind)))


def _between(program: Program, first: Access, second: Access) -> Iterator[Dependence]:
    source, sink = (program.site_of[access.block.key] for access in (first, second))
    shared = [loop.var for loop in common_loops(source.loops, sink.loops)]
    carriers: list[Var | None] = [*shared[len(program.owner_path(first.buffer)) :]]
    if program.sites.index(source) < program.sites.index(sink):
        carriers.append(None)
    for carrier in carriers:
        equal = shared[: shared.index(carrier)] if carrier else shared
        if conflict := find_conflict(first, second, equal, rises=carrier):
            entries = [_entry(conflict, var) for var in shared]
            yield Dependence(
                "anti" if not first.writes else "output" if second.writes else "flow",
                first.buffer.name,
                first.block.name,
                second.block.name,
                tuple(var.name for var in shared),
                tuple(distance for distance, _ in entries),
                tuple(direction for _, direction in entries),
                carrier.name if carrier else None,
                source == sink and source.block.reducer is not None,
                conflict,
            )


def _entry(conflict: Conflict, var: Var) -> tuple[int | None, str]:
    """The distance and the direction along one loop."""
    if var not in conflict.twins or var.extent == 1:
        return 0, "="
    gap = conflict.twins[var].index - var.index

    def within(low: int | None, high: int | None) -> int | None:
        point = solve((*conflict.bounds, Bound(gap, low, high)))
        return None if point is None else int(gap.evaluate(point))

    found = {-1: within(None, 0), 0: within(0, 1), 1: within(1, None)}
    signs = tuple(sign for sign, distance in found.items() if distance is not None)
    some = found[signs[0]]
    assert some is not None
    constant = len(signs) == 1 and within(None, some) is None and within(some + 1, None) is None
    return some if constant else None, _DIRECTIONS.get(signs, "*")
