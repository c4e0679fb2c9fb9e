"""PTX text as functions of instructions. Operands stay text, with the scope in which to look their names up."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import dataclass, field
from math import prod

from workbench.runtime.ptx.errors import UnsupportedPtxError
from workbench.runtime.ptx.types import TYPES, Type, integer, literal

NAME = r"[A-Za-z_$%][\w$]*"
SPACES = ("global", "shared", "local", "const", "param")

_STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<ignored>\.(?:version|target|address_size|file|loc)\b[^\n]* | \.pragma\b[^;]*; | ;)
      | (?P<brace>[{{}}])
      | (?P<label>{NAME})\s*:(?!:) (?:\s*\.branchtargets\s(?P<targets>[^;]*);)?
      | (?P<header>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{{;]*)(?P<ending>[{{;])
      | (?P<statement>[^;]+);
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(rf"\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>{NAME})\s*(?:\((?P<given>[^)]*)\))?")
_INSTRUCTION = re.compile(rf"(?:@(?P<guard>!?{NAME})\s+)?(?P<name>[a-z][\w.:]*)\s*(?P<operands>.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_DECLARED = re.compile(rf"(?P<name>{NAME})(?:<(?P<count>\d+)>)?(?P<shape>(?:\[\d*\])*)")
_LINKAGE = ("visible", "weak", "extern", "common")


@dataclass(frozen=True, slots=True, eq=False)
class Register:
    name: str
    bits: int


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """Memory in a state space. Dynamic shared memory has no `size` until it is launched."""

    name: str
    space: str
    size: int | None
    alignment: int = 1
    initial: bytes = b""


@dataclass(frozen=True, slots=True)
class Label:
    """The position of an instruction in its function, or a list of other labels for an indirect branch."""

    position: int
    targets: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    guard: str | None
    scope: Scope
    text: str


@dataclass(slots=True, eq=False)
class Function:
    name: str
    parameters: list[Variable]
    results: list[Variable]
    body: list[Instruction] = field(default_factory=list)


Scope = ChainMap[str, Register | Variable | Label | Function]


def parse(ptx: str) -> dict[str, Function]:
    """The functions that have a body, by name."""
    text = re.sub(r"//[^\n]*|/\*.*?\*/", "", ptx, flags=re.DOTALL).rstrip()
    scope: Scope = ChainMap()
    functions: dict[str, Function] = {}
    body: list[Instruction] = []
    position = 0
    while position < len(text):
        found = _STATEMENT.match(text, position)
        if found is None:
            raise _unreadable(text[position:])
        position = found.end()
        if found["brace"]:
            scope = scope.new_child() if found["brace"] == "{" else scope.parents
        elif found["label"]:
            scope[found["label"]] = Label(len(body), tuple(re.findall(NAME, found["targets"] or "")))
        elif found["header"] and found["ending"] == "{":
            function = _function(found["header"])
            functions[function.name] = scope[function.name] = function
            scope = scope.new_child({each.name: each for each in (*function.parameters, *function.results)})
            body = function.body
        elif found["statement"] and found["statement"].startswith("."):
            scope.update((each.name, each) for each in _declared(found["statement"]))
        elif found["statement"]:
            body.append(_instruction(found["statement"], scope))
    return functions


def _unreadable(text: str) -> UnsupportedPtxError:
    return UnsupportedPtxError(f"the PTX interpreter cannot read `{' '.join(text.split())[:80]}`")


def _function(header: str) -> Function:
    found = _HEADER.search(header)
    if found is None:
        raise _unreadable(header)

    def variables(text: str | None) -> list[Variable]:
        declared = []
        for part in (text or "").split(","):
            if part.strip():
                declared += _declared(part)
        if any(isinstance(each, Register) for each in declared):
            raise _unreadable(header)
        return [each for each in declared if isinstance(each, Variable)]

    return Function(found["name"], variables(found["given"]), variables(found["results"]))


def _instruction(text: str, scope: Scope) -> Instruction:
    found = _INSTRUCTION.fullmatch(text)
    if found is None:
        raise _unreadable(text)
    opcode, *modifiers = found["name"].split(".")
    operands = _OPERAND.findall("".join(found["operands"].split()))
    return Instruction(opcode, tuple(modifiers), tuple(operands), found["guard"], scope, " ".join(text.split()))


def _declared(text: str) -> list[Register | Variable]:
    """`.reg .b32 %r<9>` is nine registers, and `.shared .align 16 .b8 tile[64]` a variable."""
    head, _, initializer = text.partition("=")
    # What follows .ptr describes the memory that a parameter points to.
    head = re.sub(r"\.ptr(\s*\.(global|shared|local|const))?(\s*\.align\s+\d+)?", "", head)
    aligned = re.search(r"\.align\s+(\d+)", head)
    head = head.replace(aligned[0], "") if aligned else head
    words = [word for word in re.findall(r"\.(\w+)", head) if word not in _LINKAGE]
    if len(words) != 2 or words[0] not in ("reg", *SPACES) or words[1] not in TYPES:
        raise _unreadable(text)
    space = words[0]
    kind = TYPES[words[1]]

    declared: list[Register | Variable] = []
    for found in _DECLARED.finditer(re.sub(r"\.\w+", "", head)):
        name = found["name"]
        if space == "reg":
            names = [f"{name}{number}" for number in range(int(found["count"]))] if found["count"] else [name]
            declared += [Register(each, kind.bits) for each in names]
            continue
        initial = _initial_bytes(initializer, kind)
        if "[]" in found["shape"]:  # the initializer decides, or else the launch
            size = len(initial) or None
        else:
            extents = [int(extent) for extent in re.findall(r"\d+", found["shape"])]
            size = prod(extents) * kind.bits // 8
        alignment = int(aligned[1]) if aligned else kind.bits // 8
        declared.append(Variable(name, space, size, alignment, initial))
    return declared


def _initial_bytes(initializer: str, kind: Type) -> bytes:
    entries = re.findall(r"[^\s,{}]+", initializer)
    if kind.bits == 8:  # tables come as bytes, and can be long
        return bytes(integer(entry) % 256 for entry in entries)
    return b"".join(literal(entry, kind).tobytes() for entry in entries)
