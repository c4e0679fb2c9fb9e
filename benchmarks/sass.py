"""The marks of a fast kernel that its machine code shows, with no GPU."""

import re
from dataclasses import dataclass

import workbench as wb
from workbench.runtime import compile_cuda, disassemble

_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)(?:.*\((\.L\w+)\))?")
# There is no divide instruction: it becomes a reciprocal or a call, or by a constant the high half of a product.
_DIVISION = ("MUFU.RCP", "CALL", "IMAD.HI", "UIMAD.HI")
_PRODUCTS = ("FFMA", "HMMA", "IMMA")


@dataclass(frozen=True)
class Marks:
    """`main_loop` has the opcodes of the loop with the most products, or of the whole kernel if no loop has any."""

    registers: int
    spill_bytes: int
    main_loop: tuple[str, ...]

    def count(self, pattern: str) -> int:
        return sum(bool(re.match(pattern, opcode)) for opcode in self.main_loop)

    @property
    def async_copies(self) -> int:
        return self.count("LDGSTS")

    @property
    def shared_loads(self) -> int:
        return self.count(r"LDS\b")

    @property
    def wide_shared_loads(self) -> int:
        return self.count(r"LDS\b.*\.128")

    @property
    def ffma_share(self) -> float:
        return self.count("FFMA") / len(self.main_loop)

    @property
    def divisions(self) -> int:
        return sum(opcode.startswith(_DIVISION) for opcode in self.main_loop)

    def __str__(self) -> str:
        spills = f"{self.spill_bytes} bytes spilled" if self.spill_bytes else "no spills"
        if products := self.count("[HI]MMA"):
            work = f"{products} MMA, {self.count('LDSM')} LDSM, {self.shared_loads} LDS"
        else:
            work = f"{self.ffma_share:.0%} FFMA, {self.wide_shared_loads} of {self.shared_loads} LDS are .128"
        return (
            f"{self.registers} registers, {spills}; {len(self.main_loop)} instructions, {work}, "
            f"{self.async_copies} LDGSTS, {self.divisions} divisions"
        )


def main_loop(sass: str) -> tuple[str, ...]:
    """A loop is what lies between a label and a later branch to it. Of equals, the innermost is taken.

    A pipeline's last rounds may be a loop of their own, which fetches nothing. The loop that fetches is the main one.
    """
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in sass.splitlines():
        if line.startswith(".L"):
            labels[line.rstrip(": ")] = len(opcodes)
        elif (found := _INSTRUCTION.search(line)) and "@!PT " not in line:  # that predicate is never true
            # On sm_80 a long loop is left by a "call" to a label, which is only a branch.
            opcodes.append("BRA" if found[2] and found[1].startswith("CALL") else found[1])
            if opcodes[-1].startswith("BRA") and found[2] in labels:
                loops.append(slice(labels[found[2]], len(opcodes)))
    products = [sum(opcode.startswith(_PRODUCTS) for opcode in opcodes[loop]) for loop in loops]
    best = [loop for loop, count in zip(loops, products, strict=True) if count == max(products) > 0]
    inner = [opcodes[a] for a in best if not any(a.start <= b.start and b.stop < a.stop for b in best)]
    fetching = [loop for loop in inner if any(opcode.startswith("LDG") and opcode != "LDGDEPBAR" for opcode in loop)]
    shortest = min(fetching or inner or [opcodes], key=len)
    return tuple(shortest)


def marks(kernel: wb.Kernel) -> dict[str, Marks]:
    """For each launch, by name."""
    cubin = compile_cuda(kernel.module)
    listings = disassemble(cubin)
    return {
        name: Marks(used.registers, used.spill_store_bytes, main_loop(listings[name]))
        for name, used in cubin.resources.items()
    }


def float_instructions(kernel: wb.Kernel) -> dict[str, int]:
    """The fp32 arithmetic in each launch's PTX. With no loop left, that is what one thread executes."""
    entries = (entry.partition("(") for entry in compile_cuda(kernel.module).ptx.split(".entry ")[1:])
    return {name: len(re.findall(r"\b(?:add|sub|mul|fma|mad|neg)\.[\w.]*f32", body)) for name, _, body in entries}
