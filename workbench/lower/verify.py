"""What only a finished launch can be checked for: races between thread blocks, privacy, and the device's limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

from workbench.analysis.accesses import Access
from workbench.analysis.conflicts import Conflict, dependent_pairs, find_conflict, proved_apart
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.limits import MAX_UNROLLED_STATEMENTS
from workbench.lower.passes.threads import Distribution
from workbench.lower.statements import For, Store, walk
from workbench.targets import Gpu


def crossing(first: Access, second: Access, equal: Iterable[Var], across: Sequence[Var]) -> Conflict | None:
    """Two iterations at one element that agree on `equal` and differ in one of `across`."""
    same = list(equal)
    if first is not second and proved_apart([first, second], frozenset(same), frozenset(across)):
        return None
    for var in across:
        conflict = find_conflict(first, second, same, rises=var)
        if conflict or (first is not second and (conflict := find_conflict(first, second, same, falls=var))):
            return conflict
        same.append(var)
    return None


def verify_sharing(root: For, distribution: Distribution, counters: tuple[Var, ...], name: str) -> None:
    """No value may pass between thread blocks, nor between threads through memory that is private to each."""
    launch = (*counters, *distribution.blocks, *distribution.threads)
    uses: dict[Buffer, list[tuple[Store, Access]]] = {}
    homes: dict[Buffer, tuple[Var, ...]] = dict.fromkeys(root.owns, ())
    for statement, path in walk(root.body):
        if isinstance(statement, For):
            homes |= dict.fromkeys(statement.owns, tuple(loop.var for loop in (*path, statement)))
        elif isinstance(statement, Store) and not statement.everywhere:
            for access in statement.accesses((*launch, *(loop.var for loop in path))):
                uses.setdefault(access.buffer, []).append((statement, access))
    exchanged = {s.target.buffer for s, _ in walk(root.body) if isinstance(s, Store) and s.everywhere}

    for buffer, pairs in uses.items():
        if buffer.scope == "global":
            _refuse_block_race([access for _, access in pairs], counters, distribution.blocks, name)
        elif buffer not in exchanged:
            for store, write in (pair for pair in pairs if pair[1].writes):
                separate = distribution.replicated_over(buffer)
                across = [var for var in separate if var in distribution.spread[store]]
                equal = {*counters, *homes[buffer], *separate, *distribution.copies.get(buffer, ())} - set(across)
                for read in (access for _, access in pairs if not access.writes):
                    if conflict := crossing(write, read, equal, across):
                        raise _not_private(buffer, conflict, name)


def _refuse_block_race(accesses: list[Access], counters: tuple[Var, ...], blocks: tuple[Var, ...], name: str) -> None:
    for first, second in dependent_pairs(accesses):
        if first.writes and (conflict := crossing(first, second, counters, blocks)):
            raise BuildError(
                f"Different thread blocks of the launch {name} would race on {first.buffer.name}, and nothing can "
                f"order them. {conflict} Give {first.block.name} and {second.block.name} launches of their own, "
                "or place one inside the other's blockIdx loops."
            )


def _not_private(buffer: Buffer, conflict: Conflict, name: str) -> BuildError:
    narrow = {"local": ("thread", "shared"), "warp": ("warp, a row along threadIdx.x,", "shared")}
    owner, wider = narrow.get(buffer.scope, ("thread block", "global"))
    return BuildError(
        f"In the launch {name}, each {owner} has its own {buffer.name}, yet one would read what another wrote. "
        f"{conflict} Give it the scope '{wider}', or compute it inside its consumer's bound loops."
    )


def verify_shape(name: str, grid: tuple[int, ...], block: tuple[int, ...], gpu: Gpu) -> None:
    for kind, shape, limits in (("blockIdx", grid, gpu.grid_shape), ("threadIdx", block, gpu.block_shape)):
        for axis, extent, limit in zip("xyz", shape, limits, strict=True):
            if extent > limit:
                raise BuildError(
                    f"The launch {name} binds a loop of {extent:,} iterations to {kind}.{axis}, and the limit is "
                    f"{limit:,}. Split the loop first{', or bind it to blockIdx.x' * (extent <= gpu.grid_shape[0])}."
                )
    if prod(block) > gpu.threads_per_block:
        raise BuildError(
            f"The launch {name} has {'×'.join(map(str, block))} = {prod(block):,} threads in a block, and the limit "
            f"is {gpu.threads_per_block:,}. Bind shorter loops to threadIdx."
        )


def verify_memory(name: str, buffers: Sequence[Buffer], used: int, limit: int, what: str, gpu: Gpu) -> None:
    if used > limit:
        parts = ", ".join(f"{buffer.name} {buffer.nbytes:,}" for buffer in buffers)
        raise BuildError(
            f"The launch {name} needs {used:,} bytes of {what} ({parts}), and {gpu.name} allows {limit:,}. "
            "Use smaller tiles, or compute them at an inner loop."
        )


def verify_unrolling(root: For, name: str) -> None:
    unrolled = sum(
        prod(loop.var.extent for loop in path if loop.kind == "unrolled")
        for statement, path in walk(root.body)
        if isinstance(statement, Store)
    )
    if unrolled > MAX_UNROLLED_STATEMENTS:
        raise BuildError(
            f"{name} would have {unrolled:,} statements after unrolling, past the limit of "
            f"{MAX_UNROLLED_STATEMENTS:,}. Unroll fewer loops."
        )
