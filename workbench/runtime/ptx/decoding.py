"""Turns an instruction's operands into functions of the threads. Each family of opcodes builds on this."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.runtime.ptx.errors import UnsupportedPtxError
from workbench.runtime.ptx.memory import Layout
from workbench.runtime.ptx.parser import Instruction, Register, Variable
from workbench.runtime.ptx.threads import Threads
from workbench.runtime.ptx.types import (
    PRED,
    TYPES,
    U32,
    U64,
    UNSIGNED,
    WARP,
    Type,
    Values,
    from_bits,
    integer,
    literal,
    to_bits,
)

Read = Callable[[Threads], Values]
Write = Callable[[Threads, Values], None]
Action = Callable[[Threads], None]


@dataclass(frozen=True, slots=True)
class Collective:
    """An instruction that threads do together. `ready` says which of those that have arrived need wait no longer.

    Unless it is `aligned`, they may meet at different instructions of its kind.
    """

    action: Action
    ready: Callable[[Threads, Values], Values]
    aligned: bool = True


Opcodes = dict[str, Callable[["Decoder"], Action | Collective]]

_UNSET = {bits: np.array([-1]).astype(dtype) for bits, dtype in UNSIGNED.items()}  # NaN in every float type
_SPECIAL_REGISTERS: dict[str, Read] = {
    "WARP_SZ": lambda _: np.array([WARP], np.uint32),
    "%laneid": lambda threads: threads.lane,
    "%lanemask_eq": lambda threads: np.uint32(1) << threads.lane,
    "%lanemask_lt": lambda threads: (np.uint32(1) << threads.lane) - 1,
    "%lanemask_le": lambda threads: (np.uint32(2) << threads.lane) - 1,
    "%lanemask_gt": lambda threads: ~((np.uint32(2) << threads.lane) - 1),
    "%lanemask_ge": lambda threads: ~((np.uint32(1) << threads.lane) - 1),
}


class Decoder:
    """An opcode's function takes the modifiers that it understands. Any that is left makes the instruction unknown."""

    def __init__(self, instruction: Instruction, layout: Layout) -> None:
        self.instruction = instruction
        self.layout = layout
        self.opcode = instruction.opcode
        self.operands = instruction.operands
        self.left = list(instruction.modifiers)

    def unsupported(self, what: str = "") -> UnsupportedPtxError:
        name = ".".join((self.opcode, *self.instruction.modifiers))
        return UnsupportedPtxError(f"the PTX interpreter lacks {what or name}, in `{self.instruction.text}`")

    def take(self, *choices: str) -> str | None:
        """The first modifier that is among `choices`, if any."""
        for modifier in self.left:
            if modifier in choices:
                self.left.remove(modifier)
                return modifier
        return None

    def require(self, *choices: str) -> str:
        taken = self.take(*choices)
        if taken is None:
            raise self.unsupported()
        return taken

    def ignore(self, hints: Collection[str]) -> None:
        self.left = [modifier for modifier in self.left if modifier not in hints]

    def type(self) -> Type:
        return TYPES[self.require(*TYPES)]

    def elements(self, operand: str) -> list[str]:
        """The parts of `{a, b}`, or a lone operand."""
        return operand.strip("{}").split(",")

    def read(self, operand: str, kind: Type) -> Read:
        """A register that is wider than `kind` gives its low bits."""
        if operand.startswith("!"):
            plain = self.read(operand[1:], PRED)
            return lambda threads: ~plain(threads)
        operand = operand.strip("{}")
        register = self.instruction.scope.get(operand)
        if not isinstance(register, Register):
            return self._read_fixed(operand, kind)
        unset = _UNSET[register.bits]
        dtype = kind.dtype
        bits = UNSIGNED[kind.bits]
        if register.bits == kind.bits and kind.lanes == 1:
            return lambda threads: threads.registers.get(register, unset).view(dtype)
        return lambda threads: from_bits(threads.registers.get(register, unset).astype(bits), kind)

    def _read_fixed(self, operand: str, kind: Type) -> Read:
        bits = UNSIGNED[kind.bits]
        found = re.fullmatch(r"(%n?(?:tid|ctaid))\.([xyz])", operand)
        if found:
            name = found[1]
            axis = "xyz".index(found[2])
            return lambda threads: from_bits(threads.coordinate(name, axis).astype(bits), kind)
        if operand in _SPECIAL_REGISTERS:
            special = _SPECIAL_REGISTERS[operand]
            return lambda threads: from_bits(special(threads).astype(bits), kind)
        name, _, offset = operand.partition("+")
        variable = self.instruction.scope.get(name)
        if isinstance(variable, Variable):
            operand = str(self.layout.address(variable) + integer(offset or "0"))
        elif not re.match(r"[-\d.]", operand):
            raise self.unsupported(f"the operand {operand}")
        constant = from_bits(literal(operand, kind), kind)
        return lambda _: constant

    def write(self, operand: str, kind: Type) -> Write:
        """A register that is wider than `kind` gets its sign, or zeros."""
        operand = operand.strip("{}")
        if operand == "_":
            return lambda threads, values: None
        register = self.instruction.scope.get(operand)
        if not isinstance(register, Register):
            raise self.unsupported(f"the operand {operand}")
        return self.write_register(register, kind)

    def write_register(self, register: Register, kind: Type) -> Write:
        unset = _UNSET[register.bits]
        stored = UNSIGNED[register.bits]

        def write(threads: Threads, values: Values) -> None:
            assert values.dtype == kind.dtype, self.instruction.text
            bits = to_bits(values, kind)
            if register.bits != kind.bits:
                bits = (values if kind.is_signed else bits).astype(stored)
            if not threads.everyone:
                bits = np.where(threads.active, bits, threads.registers.get(register, unset))
            threads.registers[register] = bits

        return write

    def address(self, operand: str) -> Read:
        """`[base+offset]`, for the active threads. With a 32-bit base, the sum wraps at 32 bits."""
        base, _, displacement = operand.strip("[]").partition("+")
        register = self.instruction.scope.get(base)
        kind = U32 if isinstance(register, Register) and register.bits == 32 else U64
        start = self.read(base, kind)
        offset = literal(displacement or "0", kind)
        return lambda threads: threads.of_active((start(threads) + offset).astype(np.uint64, copy=False))

    def computes(self, function: Callable[..., Values], result: Type, sources: Sequence[Type]) -> Action:
        """The usual form: the first operand becomes `function` of the others."""
        if len(self.operands) != 1 + len(sources):
            raise self.unsupported(f"{self.opcode} with {len(self.operands)} operands")
        write = self.write(self.operands[0], result)
        reads = [self.read(operand, kind) for operand, kind in zip(self.operands[1:], sources, strict=True)]
        return lambda threads: write(threads, function(*[read(threads) for read in reads]))
