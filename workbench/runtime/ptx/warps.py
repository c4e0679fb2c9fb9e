"""Barriers, shuffles and votes: the instructions for which threads wait for each other."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.runtime.ptx.decoding import Action, Collective, Decoder, Opcodes
from workbench.runtime.ptx.errors import ThreadFault
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.types import PRED, U32, WARP, Values

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _has_lane(mask: Values, lane: Values) -> Values:
    return np.asarray(((mask >> lane) & 1) == 1)


def _among(d: Decoder, action: Action) -> Collective:
    """The last operand is a mask of the lanes that take part. Those that have exited are not waited for."""
    members = d.read(d.operands[-1], U32)

    def ready(threads: Threads, arrived: Values) -> Values:
        mask = members(threads)
        outsiders = arrived & ~_has_lane(mask, threads.lane)
        if outsiders.any():
            raise ThreadFault(int(outsiders.argmax()), "its lane is not in the instruction's member mask")
        awaited = mask & threads.lanes_where(threads.alive & ~arrived)
        return np.asarray(arrived & (awaited == 0))

    return Collective(action, ready, aligned=False)


def _barrier(d: Decoder) -> Collective:
    d.take("cta")
    d.take("aligned")
    d.require("sync")
    if d.take("warp"):
        return _among(d, lambda _: None)
    if len(d.operands) > 1:
        raise d.unsupported("barriers for part of a thread block")

    def ready(threads: Threads, arrived: Values) -> Values:
        expected = (threads.alive & ~arrived).reshape(-1, threads.per_block).any(axis=1)
        return np.asarray(arrived & ~np.repeat(expected, threads.per_block))

    return Collective(lambda _: None, ready)


def _shuffle(d: Decoder) -> Collective:
    d.require("sync")
    mode = d.require("up", "down", "bfly", "idx")
    kind = d.type()
    results = d.operands[0].split("|")
    writes = [d.write(result, each) for result, each in zip(results, (kind, PRED), strict=False)]
    value, chooser, bounds, members = (d.read(operand, U32) for operand in d.operands[1:])

    def act(threads: Threads) -> None:
        lane = threads.lane.astype(np.int64)
        b = chooser(threads) & 31
        c = bounds(threads).astype(np.int64)
        segment = (c >> 8) & 31  # the bits of a lane's number that say which part of the warp it is in
        first = lane & segment
        limit = first | (c & 31 & ~segment)
        source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": first | (b & ~segment)}[mode]
        in_range = source >= limit if mode == "up" else source <= limit
        source = np.where(in_range, source, lane)

        sender = np.arange(threads.count) - lane + source
        defined = threads.active[sender] & _has_lane(members(threads), source)
        received = np.where(defined, threads.spread(value(threads))[sender], np.uint32(0xFFFFFFFF))
        for write, values in zip(writes, (received, in_range), strict=False):
            write(threads, values)

    return _among(d, act)


def _vote(d: Decoder) -> Collective:
    d.require("sync")
    outcomes: dict[str, Callable[[Values, Values], Values]] = {
        "ballot": lambda ayes, voters: ayes,
        "all": lambda ayes, voters: ayes == voters,
        "any": lambda ayes, voters: ayes != 0,
        "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
    }
    outcome = outcomes[d.require(*outcomes)]
    write = d.write(d.operands[0], d.type())
    condition = d.read(d.operands[1], PRED)
    members = d.read(d.operands[2], U32)

    def act(threads: Threads) -> None:
        voters = threads.lanes_where(threads.active) & members(threads)
        write(threads, outcome(threads.lanes_where(condition(threads)) & voters, voters))

    return _among(d, act)


def _reduce(d: Decoder) -> Collective:
    d.require("sync")
    name = d.require(*REDUCTIONS)
    kind = d.type()
    if kind.is_float:
        raise d.unsupported()
    write = d.write(d.operands[0], kind)
    value = d.read(d.operands[1], kind)
    members = d.read(d.operands[2], U32)
    limits = np.iinfo(kind.dtype)
    neutral = {"min": limits.max, "and": limits.max, "max": limits.min}.get(name, 0)

    def act(threads: Threads) -> None:
        present = threads.lanes_where(threads.active) & members(threads)
        counts = _has_lane(present[:, None], np.arange(WARP, dtype=np.uint32))
        offered = np.repeat(threads.by_warp(value(threads)), WARP, axis=0)
        write(threads, REDUCTIONS[name].reduce(offered, axis=1, dtype=kind.dtype, where=counts, initial=neutral))

    return _among(d, act)


def _active_mask(d: Decoder) -> Action:
    write = d.write(d.operands[0], d.type())
    return lambda threads: write(threads, threads.lanes_where(threads.active))


OPCODES: Opcodes = {
    **dict.fromkeys(("bar", "barrier"), _barrier),
    "shfl": _shuffle,
    "vote": _vote,
    "redux": _reduce,
    "activemask": _active_mask,
}
