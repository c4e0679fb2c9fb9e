"""What each instruction of a cubin does, and how long a warp waits at it.

nvdisasm takes longer to start than NVRTC takes to compile, and does not print the waits. So the few fields that are
needed are read from the instruction words. Their places are the same from sm_70 to sm_121: see Jia et al., "Dissecting
the NVIDIA Volta GPU Architecture via Microbenchmarking" (2018). The tests compare each field with nvdisasm's text.
"""

from __future__ import annotations

import struct
from enum import Enum, auto
from typing import NamedTuple

from workbench.targets.target import capability_of
from workbench.toolchain.nvrtc import Cubin

OLDEST_READ = 70  # earlier architectures have words of another size


class Kind(Enum):
    """The unit that an instruction occupies, or what it does to the flow of control."""

    FLOAT = auto()
    HALF = auto()
    DOUBLE = auto()
    INTEGER = auto()  # comparisons, moves and selections too
    MULTIPLY = auto()  # of integers
    SPECIAL = auto()  # exp, reciprocals, and most conversions
    TENSOR = auto()
    UNIFORM = auto()  # once for the whole warp
    GLOBAL_LOAD = auto()
    GLOBAL_STORE = auto()
    SHARED_LOAD = auto()
    MATRIX_LOAD = auto()
    SHARED_STORE = auto()
    LOCAL_LOAD = auto()
    LOCAL_STORE = auto()
    CONSTANT_LOAD = auto()
    ASYNC_COPY = auto()
    COMMIT = auto()
    WAIT = auto()
    SHUFFLE = auto()
    BARRIER = auto()
    BRANCH = auto()
    EXIT = auto()
    OTHER = auto()


# By the low nine bits of the word. The next three only say which operands are registers.
_KINDS = {
    **dict.fromkeys((0x020, 0x021, 0x023), Kind.FLOAT),  # FMUL, FADD, FFMA
    **dict.fromkeys((0x030, 0x031, 0x032), Kind.HALF),  # HADD2, HFMA2, HMUL2
    **dict.fromkeys((0x028, 0x029, 0x02A, 0x02B), Kind.DOUBLE),  # DMUL, DADD, DSETP, DFMA
    **dict.fromkeys((0x024, 0x025, 0x026, 0x027), Kind.MULTIPLY),  # IMAD in three widths, IDP
    **dict.fromkeys((*range(0x104, 0x109), *range(0x110, 0x114)), Kind.SPECIAL),  # F2F, F2I, I2F, FRND, MUFU
    **dict.fromkeys((0x037, 0x03C), Kind.TENSOR),  # IMMA, HMMA
    0x03B: Kind.MATRIX_LOAD,
    0x11A: Kind.WAIT,
    0x11D: Kind.BARRIER,
    0x147: Kind.BRANCH,
    0x14D: Kind.EXIT,
    0x181: Kind.GLOBAL_LOAD,
    0x182: Kind.CONSTANT_LOAD,
    0x183: Kind.LOCAL_LOAD,
    0x184: Kind.SHARED_LOAD,
    0x186: Kind.GLOBAL_STORE,
    0x187: Kind.LOCAL_STORE,
    0x188: Kind.SHARED_STORE,
    0x189: Kind.SHUFFLE,
    0x1AE: Kind.ASYNC_COPY,
    0x1AF: Kind.COMMIT,
}
_FIRST_UNIFORM, _FIRST_OTHER = 0x080, 0x100
_CALL = 0x144
_SIZED = {Kind.GLOBAL_LOAD, Kind.GLOBAL_STORE, Kind.SHARED_LOAD, Kind.SHARED_STORE, Kind.LOCAL_LOAD, Kind.LOCAL_STORE}
_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)
_WORD = 16  # bytes
_TRUE, _NEVER = 0x7, 0xF  # the predicates PT and !PT
_NO_SCOREBOARD = 7


class Instruction(NamedTuple):
    """The warp's next instruction may issue `stall` cycles after this one.

    One of variable latency holds the `scoreboard` until its result arrives. It issues only once the scoreboards in
    the bit mask `awaits` are free. `bytes` is what a thread loads or stores, `target` the position that a branch goes
    to, and `pending` the groups of copies that a wait leaves in flight.
    """

    kind: Kind
    stall: int
    scoreboard: int | None
    awaits: int
    predicated: bool
    bytes: int = 0
    target: int = 0
    pending: int = 0


def read_instructions(cubin: Cubin) -> dict[str, list[Instruction]]:
    """Each kernel's instructions, by name."""
    capability = capability_of(cubin.arch)
    sections = _sections(cubin.binary)
    kernels = {}
    for name in cubin.resources:
        text = sections[f".text.{name}"]
        words = [int.from_bytes(text[at : at + _WORD], "little") for at in range(0, len(text), _WORD)]
        kernels[name] = [_decode(word, position, capability) for position, word in enumerate(words)]
    return kernels


def _sections(binary: bytes) -> dict[str, bytes]:
    """Those of a 64-bit ELF file."""
    (table,) = struct.unpack_from("<Q", binary, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", binary, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", binary, table + n * entry_size) for n in range(count)]
    _, names, _ = headers[names_index]
    sections = {}
    for name_at, offset, size in headers:
        start = names + name_at
        name = binary[start : binary.index(0, start)].decode()
        sections[name] = binary[offset : offset + size]
    return sections


def _bits(word: int, first: int, count: int) -> int:
    return word >> first & (1 << count) - 1


def _decode(word: int, position: int, capability: int) -> Instruction:
    opcode = _bits(word, 0, 9)
    predicate = _bits(word, 12, 4)
    kind = Kind.OTHER if predicate == _NEVER else _kind(opcode)
    # A long loop may be left by a predicated "call" that never returns.
    if opcode == _CALL and predicate != _TRUE:
        kind = Kind.BRANCH
    scoreboard = _bits(word, 110, 3)
    instruction = Instruction(
        kind,
        stall=_bits(word, 105, 4),
        scoreboard=None if scoreboard == _NO_SCOREBOARD else scoreboard,
        awaits=_bits(word, 116, 6),
        predicated=predicate != _TRUE,
    )
    if kind in _SIZED:
        return instruction._replace(bytes=_BYTES[_bits(word, 73, 3)])
    if kind is Kind.BRANCH:
        return instruction._replace(target=position + 1 + _jump(word, capability))
    if kind is Kind.WAIT:
        return instruction._replace(pending=_bits(word, 38, 6))
    return instruction


def _kind(opcode: int) -> Kind:
    if opcode in _KINDS:
        return _KINDS[opcode]
    if opcode < _FIRST_UNIFORM:
        return Kind.INTEGER
    return Kind.UNIFORM if opcode < _FIRST_OTHER else Kind.OTHER


def _jump(word: int, capability: int) -> int:
    """How many instructions a branch skips. The field counts 4-byte units, and from sm_90 its low byte lies apart."""
    units = _bits(word, 34, 48)
    if units >> 47:
        units -= 1 << 48
    if capability >= 90:
        units = units * 256 + _bits(word, 16, 8)
    return units * 4 // _WORD
