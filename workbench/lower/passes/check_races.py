"""Refuses values that would pass where nothing can carry them: between thread blocks, or through private memory.

Threads of one block that meet in shared or global memory are no race, since `place_barriers` orders them.
"""

from __future__ import annotations

from workbench.analysis.accesses import Access
from workbench.analysis.conflicts import Conflict, dependent_pairs
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.crossing import crossing
from workbench.lower.declare import checking_pass
from workbench.lower.function import Function
from workbench.lower.properties import distributed
from workbench.lower.state import State
from workbench.lower.statements import For, Store, loop_paths, placed_stores, stores

Use = tuple[Store, Access]


@checking_pass(requires=[distributed])
def check_races(state: State) -> None:
    """Refuses a race between thread blocks, and a read of what another thread or block wrote to its own memory."""
    for function in state.functions:
        # A cross-thread reduction's buffers are right by construction.
        exchanged = {store.target.buffer for store in stores(function.root) if store.everywhere}
        allocation_loops = _allocation_loops(function.root)
        for buffer, uses in _uses(function).items():
            if buffer.scope == "global":
                _require_no_block_race(function, [access for _, access in uses])
            elif buffer.scope != "constant" and buffer not in exchanged:
                _require_private(function, buffer, uses, allocation_loops[buffer])


def _uses(function: Function) -> dict[Buffer, list[Use]]:
    launch = (*function.counters, *function.blocks, *function.threads)
    uses: dict[Buffer, list[Use]] = {}
    for store, path in placed_stores(*function.root.body):
        if store.everywhere:
            continue
        counters = launch + tuple(loop.var for loop in path)
        for access in store.accesses(counters):
            uses.setdefault(access.buffer, []).append((store, access))
    return uses


def _allocation_loops(root: For) -> dict[Buffer, tuple[Var, ...]]:
    """For each buffer, the loops of which every iteration has a fresh copy."""
    around: dict[Buffer, tuple[Var, ...]] = dict.fromkeys(root.allocates, ())
    for path in loop_paths(*root.body):
        for buffer in path[-1].allocates:
            around[buffer] = tuple(loop.var for loop in path)
    return around


def _require_no_block_race(function: Function, accesses: list[Access]) -> None:
    for first, second in dependent_pairs(accesses):
        if not first.writes:
            continue
        conflict = crossing(first, second, function.counters, function.blocks)
        if conflict:
            raise BuildError(
                f"Different thread blocks of the launch {function.name} would race on {first.buffer.name}, and nothing "
                f"can order them. {conflict} Give {first.block.name} and {second.block.name} launches of their own, "
                "or place one inside the other's blockIdx loops.",
                cause="race",
                buffers=[first.buffer.name],
            )


def _require_private(function: Function, buffer: Buffer, uses: list[Use], allocation_loops: tuple[Var, ...]) -> None:
    """Where the program has one copy and the device several, each must be read only where it was written.

    Along an index over which a store is not spread, every copy gets the same writes, so any will do.
    """
    replicated = function.replicated_over(buffer)
    one_copy = {*function.counters, *allocation_loops, *replicated, *function.private_to.get(buffer, ())}
    reads = [access for _, access in uses if not access.writes]
    for store, write in uses:
        if not write.writes:
            continue
        across = [var for var in replicated if var in store.spread]
        for read in reads:
            conflict = crossing(write, read, one_copy.difference(across), across)
            if conflict:
                raise _not_private(buffer, conflict, function.name)


def _not_private(buffer: Buffer, conflict: Conflict, name: str) -> BuildError:
    narrow = {"local": ("thread", "shared"), "warp": ("warp, a row along threadIdx.x,", "shared")}
    owner, wider = narrow.get(buffer.scope, ("thread block", "global"))
    return BuildError(
        f"In the launch {name}, each {owner} has its own {buffer.name}, yet one would read what another wrote. "
        f"{conflict} Give it the scope '{wider}', or compute it inside its consumer's bound loops.",
        cause="race",
        buffers=[buffer.name],
    )
