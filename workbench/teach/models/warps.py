"""One request of a warp, as global memory and as shared memory serve it. The figures are those of the report."""

from __future__ import annotations

from collections import Counter

from workbench.errors import WorkbenchError
from workbench.integers import ceil_div
from workbench.ir.program import Program
from workbench.report import MemoryAccess
from workbench.report.accesses import Request
from workbench.report.display import a_conflict
from workbench.report.launches import memory_model, request_of
from workbench.report.requests import BANK_BYTES, IDLE, WARPS, MemoryModel, served_together
from workbench.runtime import Kernel
from workbench.runtime.build import build
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target
from workbench.teach.arguments import as_schedule, one_of
from workbench.teach.pictures.warps import Banks, Coalescing, Word
from workbench.teach.wording import counted


def coalescing(
    sch: Schedule | Program | Kernel,
    array: str | None = None,
    *,
    block: BlockHandle | str | None = None,
    writes: bool | None = None,
    target: Target | str = "cuda",
) -> Coalescing:
    """Which sectors of global memory the lanes of a warp touch, in the kernel's most wasteful access.

    `sch` is a kernel, or is built for `target`, which must be a GPU. `array`, `block` and `writes` narrow the choice
    to the accesses of one array, to those of one block, and to writes (True) or reads (False).
    """
    access, request, model = _worst(sch, "global", array, block, writes, target)
    sectors = f"{counted(request.cost, 'sector')} of {model.sector_bytes} bytes"
    verdict = "the fewest possible" if request.cost == request.ideal else f"where {request.ideal} would do"
    average = f"{access.sectors:.3g} sectors" if access.sectors != request.cost else ""
    return Coalescing(
        f"{_subject(access, model)} touches {sectors}, {verdict}.",
        _window(request, model, average),
        *_described(access, request),
        sectors=request.cost,
        ideal_sectors=request.ideal,
        sector_bytes=model.sector_bytes,
    )


def banks(
    sch: Schedule | Program | Kernel,
    array: str | None = None,
    *,
    block: BlockHandle | str | None = None,
    writes: bool | None = None,
    target: Target | str = "cuda",
) -> Banks:
    """Which banks of shared memory the lanes of a warp use, in the access with the worst bank conflict.

    The arguments are those of `coalescing`. A kernel that uses no shared memory is refused.
    """
    access, request, model = _worst(sch, "shared", array, block, writes, target)
    together = int(served_together(request.addresses[None], access.bytes, access.writes, model)[0])
    ways = round(request.cost / request.ideal, 2)
    verdict = ", with no bank conflict" if ways == 1 else f" where {request.ideal} would do: {a_conflict(ways)}"
    average = f"{access.bank_ways:.3g} ways" if access.bank_ways != ways else ""
    return Banks(
        f"{_subject(access, model)} takes {counted(request.cost, 'pass', 'passes')}{verdict}.",
        _window(request, model, average),
        *_described(access, request),
        passes=request.cost,
        ideal_passes=request.ideal,
        ways=ways,
        words=_words(request, access.bytes, together, model),
        banks=model.banks,
        together=together,
    )


def _worst(
    sch: object, scope: str, array: object, block: object, writes: object, target: Target | str
) -> tuple[MemoryAccess, Request, MemoryModel]:
    kernel = sch if isinstance(sch, Kernel) else build(as_schedule(sch), target)
    if not kernel.target.is_gpu:
        raise WorkbenchError(f"Only a GPU has warps, and the target is {kernel.target}. Try cache_misses.")
    found = []
    for launch in kernel.report().launches:
        found += [(launch, each) for each in launch.accesses if each.scope == scope]
    if not found:
        message = f"The kernel does not use {scope} memory."
        if scope == "shared":
            message += " Stage an array there with cache_read(block, index, 'shared') and compute_at."
        raise WorkbenchError(message)
    place = array or f"{scope} memory"
    if array is not None:
        one_of(array, f"An array in {scope} memory", dict.fromkeys(each.buffer for _, each in found))
        found = [(launch, each) for launch, each in found if each.buffer == array]
    if block is not None:
        users = dict.fromkeys(each.block for _, each in found)
        name = one_of(getattr(block, "name", block), f"A block that uses {place}", users)
        found = [(launch, each) for launch, each in found if each.block == name]
    if writes not in (None, True, False):
        raise WorkbenchError(f"`writes` is True, False or None, not {writes!r:.80}.")
    found = [(launch, each) for launch, each in found if writes in (None, each.writes)]
    if not found:
        raise WorkbenchError(f"No such access to {place} is a {'write' if writes else 'read'}.")
    launch, access = max(found, key=lambda pair: _badness(pair[1]))
    return access, request_of(launch, access), memory_model(kernel.target)


def _badness(access: MemoryAccess) -> tuple[bool, float, int, bool]:
    waste = access.bank_ways or (access.sectors or 1) / (access.ideal_sectors or 1)
    return access.uncoalesced, waste, access.count, not access.writes


def _described(
    access: MemoryAccess, request: Request
) -> tuple[str, str, bool, int, tuple[int | None, ...], MemoryAccess]:
    """The fields that `WarpPicture` adds, in order."""
    addresses = tuple(None if address == IDLE else address for address in request.addresses.tolist())
    return access.block, access.buffer, access.writes, access.bytes, addresses, access


def _group(model: MemoryModel) -> str:
    return "warp" if model is WARPS else "sub-group"


def _subject(access: MemoryAccess, model: MemoryModel) -> str:
    if access.block == access.buffer:
        return f"When {access.buffer} is {'written' if access.writes else 'read back'}, a {_group(model)}"
    return f"When {access.block} {'writes' if access.writes else 'reads'} {access.buffer}, a {_group(model)}"


def _window(request: Request, model: MemoryModel, average: str) -> str:
    note = f"; the average is {average}" if average else ""
    return f"One request of {_group(model)} {request.warp}{note}."


def _words(request: Request, size: int, together: int, model: MemoryModel) -> tuple[Word, ...]:
    wanted: dict[tuple[int, int], list[int]] = {}
    for lane, address in enumerate(request.addresses.tolist()):
        if address != IDLE:
            for word in range(address // BANK_BYTES, ceil_div(address + size, BANK_BYTES)):
                wanted.setdefault((lane // together, word), []).append(lane)
    queued: Counter[tuple[int, int]] = Counter()
    words = []
    for (group, word), lanes in wanted.items():
        row, bank = divmod(word, model.banks)
        words.append(Word(row, bank, tuple(lanes), queued[group, bank]))
        queued[group, bank] += 1
    return tuple(words)
