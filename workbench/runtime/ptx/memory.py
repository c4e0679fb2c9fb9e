"""State spaces. Each variable lies far from the others, so that a stray address faults and names the nearest."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from workbench.integers import round_up
from workbench.runtime.ptx.errors import ThreadFault, UnsupportedPtxError
from workbench.runtime.ptx.parser import SPACES, Variable
from workbench.runtime.ptx.types import UNSIGNED, Values

POISON = 0xFF  # NaN in every float type
GENERIC = "generic"

# A variable is in the middle of a slot of 2**bits bytes. Outside global memory, an address must fit in 31 bits.
_SLOT_BITS = dict.fromkeys(SPACES, 20) | {"global": 42}
_MOST_VARIABLES = 2**11 - 1
_WINDOW_SHIFT = 56
# Where each space lies among generic addresses. The low bits are set too, so that truncating one is no conversion.
WINDOWS = {space: (number << _WINDOW_SHIFT) + 2**31 for number, space in enumerate(SPACES)}
WINDOWS["global"] = 0  # its addresses are generic as they stand


def _slot_middle(slot: int, bits: int) -> int:
    """Where the variable in a slot starts. Slots are numbered from 1, so that a null pointer is in none."""
    return (slot << bits) + (1 << (bits - 1))


class Layout:
    """The addresses of the variables that one kernel uses."""

    def __init__(self) -> None:
        self.slots: dict[str, list[Variable]] = {space: [] for space in SPACES}

    def address(self, variable: Variable) -> int:
        """The variable's address in its own space. It gets a slot when it is first asked for."""
        slots = self.slots[variable.space]
        if variable.size is None:  # all dynamic shared arrays start at one address
            dynamic = [other for other in slots if other.size is None]
            variable = dynamic[0] if dynamic else variable
        if variable not in slots:
            if len(slots) == _MOST_VARIABLES:
                raise UnsupportedPtxError(f"the PTX interpreter holds at most {_MOST_VARIABLES} variables of a kind")
            slots.append(variable)
        return _slot_middle(slots.index(variable) + 1, _SLOT_BITS[variable.space])


def padded(size: int) -> int:
    """Room for `size` bytes that can be viewed as vectors of any width."""
    return round_up(size, 32)


@dataclass(frozen=True, slots=True)
class Region:
    """A variable's bytes. Where each thread block or thread has its own, `starts` says where each thread's begin."""

    name: str
    size: int
    readable: int
    data: Values
    starts: Values | None
    writable: bool


class Memory:
    """What a batch of thread blocks can address. `lasting` has what outlives them, the module's variables too."""

    def __init__(
        self,
        layout: Layout,
        lasting: dict[Variable, Values],
        read_only: Collection[Variable],
        owners: Mapping[str, Values],
        dynamic_bytes: int,
    ) -> None:
        """`owners` numbers, for each private space, the copy of it that each thread sees."""
        self.layout = layout
        self.regions: dict[str, list[Region]] = {space: [] for space in SPACES}
        for space, variables in layout.slots.items():
            for variable in variables:
                size = dynamic_bytes if variable.size is None else variable.size
                starts = None
                if space in owners and variable not in lasting:
                    starts = owners[space] * padded(size)
                    data = np.full(starts[-1] + padded(size), POISON, np.uint8)
                else:
                    if variable not in lasting:
                        lasting[variable] = _initialised(variable)
                    data = lasting[variable]
                # The compiler may widen a load into the padding that a variable's alignment gives it.
                readable = min(round_up(size, variable.alignment), padded(size))
                writable = space != "const" and variable not in read_only
                self.regions[space].append(Region(variable.name, size, readable, data, starts, writable))

    def load(self, space: str, addresses: Values, threads: Values, bits: int, count: int = 1) -> Values:
        """`count` words of `bits` from each address, as a row for each of `threads`."""
        loaded = np.empty((len(threads), count), UNSIGNED[bits])
        for among, region, places in self._places(space, addresses, threads, bits * count // 8, writes=False):
            loaded[among] = region.data.view(UNSIGNED[bits]).reshape(-1, count).take(places, axis=0)
        return loaded

    def store(self, space: str, addresses: Values, threads: Values, words: Values) -> None:
        """`words` has a row for each of `threads`."""
        count = words.shape[1]
        for among, region, places in self._places(space, addresses, threads, words.itemsize * count, writes=True):
            region.data.view(words.dtype).reshape(-1, count)[places] = words[among]

    def _places(
        self, space: str, addresses: Values, threads: Values, width: int, writes: bool
    ) -> Iterator[tuple[Values | slice, Region, Values]]:
        """For each variable that is touched: by which accesses, and where in it, in units of `width` bytes."""
        if not len(threads):
            return
        if int(np.bitwise_or.reduce(addresses)) % width:
            thread = threads[np.argmax(addresses % width != 0)]
            raise ThreadFault(thread, f"misaligned access: the address is not a multiple of {width} bytes")
        lowest = int(addresses.min())
        highest = int(addresses.max())
        bits = _WINDOW_SHIFT if space == GENERIC else _SLOT_BITS[space]
        if lowest >> bits != highest >> bits:
            for slot in np.unique(addresses >> bits):
                among = np.flatnonzero(addresses >> bits == slot)
                for part, region, places in self._places(space, addresses[among], threads[among], width, writes):
                    yield among[part], region, places
            return
        if space == GENERIC:
            space = SPACES[lowest >> bits] if lowest >> bits < len(SPACES) else "global"
            yield from self._places(space, addresses - np.uint64(WINDOWS[space]), threads, width, writes)
            return

        slot = lowest >> bits
        if not 1 <= slot <= len(self.regions[space]):
            raise ThreadFault(threads[0], f"the address {lowest:#x} is in no variable of {space} memory")
        region = self.regions[space][slot - 1]
        base = _slot_middle(slot, bits)
        room = region.size if writes else region.readable
        if lowest < base or highest - base + width > room:
            stray, side = (lowest, "before the start") if lowest < base else (highest, "past the end")
            cause = f"an access out of bounds, {side} of {region.name} (byte {stray - base} of {region.size})"
            raise ThreadFault(threads[np.argmax(addresses == stray)], cause)
        if writes and not region.writable:
            raise ThreadFault(threads[0], f"a write to the input {region.name}")
        offsets = addresses.astype(np.int64) - base
        if region.starts is not None:
            offsets += region.starts[threads]
        yield slice(None), region, offsets >> (width.bit_length() - 1)


def _initialised(variable: Variable) -> Values:
    contents = variable.initial.ljust(padded(variable.size or 0), b"\0")
    return np.frombuffer(contents, np.uint8).copy()
