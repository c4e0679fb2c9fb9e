"""What to do when a block cannot be moved or inlined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.nodes import Site, common_loops
from workbench.ir.program import Program
from workbench.primitives.moving import writers_of
from workbench.primitives.orders import least_delay
from workbench.primitives.remedies import Call, Steps, sentences, try_first, try_instead, works

_MOST_NEIGHBOURS = 6
_OPPOSITES = {"compute_at": "reverse_compute_at", "reverse_compute_at": "compute_at"}


def _others(site: Site, sites: Iterable[Site]) -> list[Site]:
    return [other for other in dict.fromkeys(sites) if other != site][:_MOST_NEIGHBOURS]


def _producers(program: Program, site: Site) -> list[Site]:
    return _others(site, writers_of(program, site.block.inputs))


def _consumers(program: Program, site: Site) -> list[Site]:
    return _others(site, program.readers(site.block.buffer))


def _inlinings(producers: list[Site]) -> Iterator[Steps]:
    """Tables come first: inlining one costs nothing, and one is often in the way only because it stands late."""
    tables = [Call("compute_inline", site.block.name) for site in producers if not site.block.inputs]
    yield from ([table] for table in tables)
    if len(tables) > 1:
        yield tables
    for site in producers:
        if site.block.inputs:
            yield [Call("compute_inline", site.block.name)]
            yield [*tables, Call("compute_inline", site.block.name)]


def _into_consumer(program: Program, site: Site) -> Iterator[Steps]:
    for consumer in _consumers(program, site)[:1]:
        yield from ([Call("compute_at", site.block.name, loop.name)] for loop in reversed(consumer.loops))


def _after_producer(site: Site, producer: Site) -> Iterator[Steps]:
    yield from ([Call("reverse_compute_at", site.block.name, loop.name)] for loop in reversed(producer.loops))


def move_hint(program: Program, site: Site, var: Var, refused: Call) -> str:
    """What would let the block go to that loop; failing that, another way to bring it and its neighbour together."""
    outside = [other for other in _producers(program, site) if var not in other.vars]
    if first := try_first(program, _clearing(outside, var), refused):
        return first
    opposite = Call(_OPPOSITES[refused.primitive.name], site.block.name, var.name)
    if works(program, opposite):
        return f"Try {opposite} instead."
    if not _consumers(program, site) and site.block.buffer not in program.outputs:
        return try_instead(program, [[Call("compute_inline", site.block.name)]])
    if var in site.vars:
        return ""
    return sentences(_other_way(program, site, var), _merging(program, site, var))


def _clearing(producers: list[Site], var: Var) -> Iterator[Steps]:
    """Steps that take a producer out of the way, or to the loop ahead of the block."""
    yield from _inlinings(producers)
    for method in _OPPOSITES:
        yield from ([Call(method, site.block.name, var.name)] for site in producers)


def _other_way(program: Program, site: Site, var: Var) -> str:
    """A move of the neighbour in that loop into the block's own loops."""
    neighbours = [("compute_at", other) for other in _producers(program, site)]
    neighbours += [("reverse_compute_at", other) for other in _consumers(program, site)]
    for method, other in neighbours:
        if var not in other.vars:
            continue
        depth = other.vars.index(var) + 1
        for loop in reversed(site.loops[:depth]):
            move = Call(method, other.block.name, loop.name)
            if works(program, move):
                return f"Move {other.block.name} into its loops with {move} instead."
    return ""


def _merging(program: Program, site: Site, var: Var) -> str:
    """A merge of the loops at which the block and the loop `var` part."""
    path = program.path_to[var]
    depth = len(common_loops(site.loops, path))
    if depth == len(site.loops):
        return ""
    pair = path[depth].var, site.vars[depth]
    with suppress(ScheduleError):  # they may not be neighbours
        delay = least_delay(program, *pair)
        if delay is None:
            return ""
        names = [loop.name for loop in pair]
        merge = Call("merge", *names, delay=delay) if delay else Call("merge", *names)
        if works(program, merge):
            return f"You can merge the two loops with {merge}."
    return ""


def inline_hint(program: Program, site: Site) -> str:
    """For a block that must be stored, or that needs loops of its own."""
    options = [[Call("reverse_compute_inline", site.block.name)], *_into_consumer(program, site)]
    return try_instead(program, options)


def fold_hint(program: Program, site: Site, producer: Site) -> str:
    """For a block that `reverse_compute_inline` cannot fold into `producer`."""
    refused = Call("reverse_compute_inline", site.block.name)
    tables = [other for other in _producers(program, site) if not other.block.inputs]
    if first := try_first(program, _inlinings(tables), refused):
        return first
    if producer.block.reducer and not site.block.reducer:
        cache = Call("cache_write", producer.block.name, 0, "local")
        return sentences(try_first(program, [[cache]], refused), try_instead(program, _after_producer(site, producer)))
    return try_instead(program, [[Call("compute_inline", producer.block.name)], *_after_producer(site, producer)])
