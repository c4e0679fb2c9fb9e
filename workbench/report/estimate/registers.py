"""The registers that a thread needs, guessed from its local buffers where there is no machine code."""

from __future__ import annotations

from collections import Counter

from workbench.ir.buffer import Buffer
from workbench.ir.linking import linked_groups
from workbench.lower.function import Function
from workbench.lower.lifetimes import lifetimes_in
from workbench.lower.statements import For, stores

WORKING_REGISTERS = 24


def registers_needed(function: Function) -> int:
    """For the local buffers, a quarter more for values on their way in, and a usual number for indices."""
    words = live_words(function)
    return words + words // 4 + WORKING_REGISTERS


def live_words(function: Function) -> int:
    """The most that are needed at one time.

    Where one buffer is computed from another, as in the passes of a transform, it takes over the registers that the
    other frees. So such a chain needs only those of its largest.
    """
    lifetimes = lifetimes_in("local", function.root)
    from_shared = _copies_of_shared(function.root)
    words: Counter[int] = Counter()
    for chain, _ in linked_groups(_links(function.root), lambda link: link):
        # Shared memory is near, so the compiler loads each value only when the next stage needs it.
        size = max(buffer.nbytes for buffer in chain - from_shared or chain) // 4
        alive = {position for buffer in chain for span in lifetimes[buffer].spans for position in span}
        words.update(dict.fromkeys(alive, size))
    return max(words.values(), default=0)


def _links(root: For) -> set[frozenset[Buffer]]:
    """The local buffers that each store hands values on between. An accumulator takes over nothing."""
    links = set()
    for store in stores(root):
        target, *inputs = store.buffers
        local = frozenset(buffer for buffer in store.buffers if buffer.scope == "local")
        if target.scope == "local" and target not in inputs:
            links.add(local)
        else:
            links.update(frozenset({buffer}) for buffer in local)
    return links - {frozenset()}


def _copies_of_shared(root: For) -> set[Buffer]:
    """The buffers that are filled only by plain loads from shared memory."""
    copies: set[Buffer] = set()
    others: set[Buffer] = set()
    for store in stores(root):
        target, *inputs = store.buffers
        is_copy = not store.block.reducer and [buffer.scope for buffer in inputs] == ["shared"]
        (copies if is_copy else others).add(target)
    return copies - others
