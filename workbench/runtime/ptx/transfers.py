"""Loads, stores, atomics and asynchronous copies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.runtime.ptx.decoding import Action, Decoder, Opcodes
from workbench.runtime.ptx.errors import ThreadFault
from workbench.runtime.ptx.memory import GENERIC, POISON
from workbench.runtime.ptx.parser import SPACES, Register
from workbench.runtime.ptx.threads import PendingCopy, Threads
from workbench.runtime.ptx.types import PRED, U32, Values, from_bits, integer, to_bits
from workbench.runtime.ptx.warps import REDUCTIONS

# Threads run in step on one memory, so caching and ordering change nothing.
_HINTS = frozenset(
    (
        *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak"),
        *("relaxed", "acquire", "release", "acq_rel", "sc", "cta", "gpu", "gl", "sys"),
        *(f"L2::{size}B" for size in (64, 128, 256)),
        *(f"{cache}::evict_{when}" for cache in ("L1", "L2") for when in ("normal", "unchanged", "first", "last")),
        "L1::no_allocate",
    )
)
_UPDATES: dict[str, Callable[..., Values]] = {
    **REDUCTIONS,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.asarray(np.where(old == expected, new, old)),
}


def state_space(d: Decoder) -> str:
    modifier = d.take(*SPACES, "shared::cta", "param::entry", "param::func") or GENERIC
    return modifier.partition("::")[0]


def _load(d: Decoder) -> Action:
    d.ignore(_HINTS)
    d.take("v2", "v4", "v8")
    space = state_space(d)
    kind = d.type()
    address = d.address(d.operands[1])
    writes = [d.write(result, kind) for result in d.elements(d.operands[0])]

    def act(threads: Threads) -> None:
        words = threads.memory.load(space, address(threads), threads.chosen, kind.bits, len(writes))
        columns = np.ascontiguousarray(threads.to_all(words).T)
        for write, column in zip(writes, columns, strict=True):
            write(threads, from_bits(column, kind))

    return act


def _store(d: Decoder) -> Action:
    d.ignore(_HINTS)
    d.take("v2", "v4", "v8")
    space = state_space(d)
    kind = d.type()
    address = d.address(d.operands[0])
    reads = [d.read(source, kind) for source in d.elements(d.operands[1])]

    def act(threads: Threads) -> None:
        columns = [to_bits(read(threads), kind) for read in reads]
        words = np.stack([threads.of_active(column) for column in columns], axis=1)
        threads.memory.store(space, address(threads), threads.chosen, words)

    return act


def _atomic(d: Decoder) -> Action:
    d.ignore({*_HINTS, "noftz"})
    space = state_space(d)
    update = _UPDATES[d.require(*_UPDATES)]
    kind = d.type()
    if kind.name.startswith("bf16"):
        raise d.unsupported()
    result, place, *sources = d.operands if d.opcode == "atom" else ("_", *d.operands)
    write = d.write(result, kind)
    address = d.address(place)
    reads = [d.read(source, kind) for source in sources]

    def act(threads: Threads) -> None:
        addresses = address(threads)
        given = [threads.of_active(read(threads)) for read in reads]
        seen = np.empty_like(given[0])
        waiting = np.arange(len(addresses))
        while len(waiting):  # in each turn, the first thread that still waits for each address
            first = np.unique(addresses[waiting], return_index=True)[1]
            turn, waiting = waiting[first], np.delete(waiting, first)
            where = space, addresses[turn], threads.chosen[turn]
            seen[turn] = from_bits(threads.memory.load(*where, kind.bits)[:, 0], kind)
            new = update(seen[turn], *(values[turn] for values in given))
            threads.memory.store(*where, to_bits(new, kind)[:, None])
        write(threads, threads.to_all(seen))

    return act


def _asynchronous(d: Decoder) -> Action:
    d.require("async")
    if d.take("commit_group"):
        return _commit
    if d.take("wait_all"):
        return lambda threads: _wait(threads, threads.committed + 1)
    if d.take("wait_group"):
        allowed = integer(d.operands[0])
        return lambda threads: _wait(threads, threads.committed - allowed)
    d.require("ca", "cg")
    d.require("shared", "shared::cta")
    d.require("global")
    d.ignore(_HINTS)
    return _start_copy(d)


def _start_copy(d: Decoder) -> Action:
    """A copy may land at any time until it is waited for. So its destination holds junk until then."""
    destination = d.address(d.operands[0])
    source = d.address(d.operands[1])
    size = integer(d.operands[2])
    # A last operand is the number of bytes to read, or a predicate that says to read none. The rest become zeros.
    last = d.operands[3] if len(d.operands) > 3 else str(size)
    register = d.instruction.scope.get(last)
    is_predicate = isinstance(register, Register) and register.bits == 1
    limit = d.read(last, PRED if is_predicate else U32)

    def act(threads: Threads) -> None:
        memory = threads.memory
        chosen = threads.chosen
        origins = source(threads)
        wanted = np.where(limit(threads), 0, size) if is_predicate else limit(threads)
        sizes = threads.of_active(wanted)
        if (sizes > size).any():
            raise ThreadFault(chosen[np.argmax(sizes > size)], f"cp.async is told to read more than its {size} bytes")
        data = np.zeros((len(chosen), size), np.uint8)
        whole = sizes == size
        part = (sizes > 0) & (sizes < size)
        data[whole] = memory.load("global", origins[whole], chosen[whole], 8, size)
        if (origins[part] % size).any():
            raise ThreadFault(chosen[part][0], f"misaligned access: the address is not a multiple of {size} bytes")
        if part.any():
            for byte in range(size):
                some = part & (sizes > byte)
                data[some, byte] = memory.load("global", origins[some] + np.uint64(byte), chosen[some], 8)[:, 0]

        addresses = destination(threads)
        memory.store("shared", addresses, chosen, np.full_like(data, POISON))
        threads.pending.append(PendingCopy(chosen, threads.committed[chosen], addresses, data))

    return act


def _commit(threads: Threads) -> None:
    threads.committed[threads.chosen] += 1


def _wait(threads: Threads, first_unfinished: Values) -> None:
    """Lands each active thread's groups before its `first_unfinished`."""
    remaining = []
    for copy in threads.pending:
        lands = threads.active[copy.threads] & (copy.groups < first_unfinished[copy.threads])
        threads.memory.store("shared", copy.addresses[lands], copy.threads[lands], copy.data[lands])
        if not lands.all():
            stays = ~lands
            left = PendingCopy(copy.threads[stays], copy.groups[stays], copy.addresses[stays], copy.data[stays])
            remaining.append(left)
    threads.pending = remaining


def _hint(d: Decoder) -> Action:
    d.ignore({*_HINTS, "global", "local", "L1", "L2", "u32"})
    return lambda _: None


OPCODES: Opcodes = {
    **dict.fromkeys(("ld", "ldu"), _load),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("membar", "fence", "prefetch", "prefetchu", "nanosleep"), _hint),
    "st": _store,
    "cp": _asynchronous,
}
