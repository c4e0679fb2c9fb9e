"""How TVM numbers a block's inputs: once a reduction is decomposed, its own sum is input 0 and the rest move up.

    C_update: C[i, j] += A[i, k] * B[k, j]      here: A 0, B 1      TVM: C 0, A 1, B 2

Which block a variable holds may show only when the trace runs. An imported index is then wrapped in a call that
converts it, so that the trace means the same whether it is applied, printed or read again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import Block
from workbench.schedule.instruction import Instruction, Item, Spread, Variable

FROM_TVM_INDEX = "from_tvm_index"
READ_PARAMETERS = {"cache_read": "read_buffer_index", "transform_layout": "buffer"}
"""The parameter that picks an input. In each of these calls it comes second, after the block."""

_MAKE_BLOCKS = ("cache_read", "cache_write", "decompose_reduction", "rfactor")


def tvm_inputs(block: Block) -> tuple[Buffer, ...]:
    """The block's inputs, in the order in which TVM numbers them."""
    if block.accumulates and block.buffer not in block.inputs:
        return (block.buffer, *block.inputs)
    return block.inputs


def own_index(block: Block, index: object) -> int | tuple[str, int]:
    """TVM's `n` or `("read", n)`, as it is written here."""
    match index:
        case ["read", 0] if tvm_inputs(block) != block.inputs:
            return "write", 0
        case ["read", int(number)]:
            return "read", _own_number(block, number)
        case int(number):
            return _own_number(block, number)
    raise ScheduleError(f"TVM's index of an input is a number or ('read', n), not {index!r:.80}.")


def _own_number(block: Block, number: int) -> int:
    inputs = tvm_inputs(block)
    if not 0 <= number < len(inputs):
        numbered = ", ".join(f"{n} is {buffer.name}" for n, buffer in enumerate(inputs))
        raise ScheduleError(f"As TVM counts, {block.name} has no input {number}: {numbered or 'it reads nothing'}.")
    if inputs[number] not in block.inputs:
        raise ScheduleError(
            f"As TVM counts, input 0 of {block.name} is its own sum, {block.buffer.name}, which cannot be read from a "
            "copy while it is being added to.",
            hint="Its operands count from 1, and cache_write gives the sum a copy.",
        )
    return block.inputs.index(inputs[number])


class UndecomposedBlocks:
    """Follows a trace without running it, to know the blocks that cannot be a decomposed reduction's update."""

    def __init__(self) -> None:
        self._variables: set[str] = set()

    def __contains__(self, block: object) -> bool:
        match block:
            case str():
                # The text has only the name. Here as in TVM, decompose_reduction is what renames C to C_update.
                return "_update" not in block
            case Variable(variable):
                return variable in self._variables
            case Instruction("get_block", arguments, keywords):
                name = arguments[0] if arguments else None
                return keywords.get("name", name) in self
            case Instruction(method):
                return method in _MAKE_BLOCKS
        return False

    def follow(self, instruction: Instruction) -> None:
        """Take account of the next instruction."""
        if _decomposes(instruction):
            self._variables.clear()
        if isinstance(instruction.targets, str) and instruction in self:
            self._variables.add(instruction.targets)
        else:
            self._variables -= set(instruction.target_names)


def _decomposes(value: Any) -> bool:
    """Whether it calls `decompose_reduction`, itself or anywhere among its arguments."""
    match value:
        case Instruction("decompose_reduction"):
            return True
        case Instruction(_, arguments, keywords):
            return _decomposes([*arguments, *keywords.values()])
        case Item(inner) | Spread(inner):
            return _decomposes(inner)
        case list() | tuple():
            return any(map(_decomposes, value))
    return False


def renumbered(instructions: Iterable[Instruction]) -> Iterator[Instruction]:
    """TVM's instructions, with each index that may count differently here wrapped in its conversion."""
    undecomposed = UndecomposedBlocks()
    for instruction in instructions:
        yield _wrapped(instruction, undecomposed)
        undecomposed.follow(instruction)


def picks_an_input(index: object) -> bool:
    """Whether it is a number or `("read", n)`, which alone count differently in TVM."""
    match index:
        case int() | ["read", int()]:
            return True
    return False


def _wrapped(value: Any, undecomposed: UndecomposedBlocks) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_wrapped(item, undecomposed) for item in value)
    if not isinstance(value, Instruction):
        return value
    arguments = list(_wrapped(value.arguments, undecomposed))
    keywords = {key: _wrapped(item, undecomposed) for key, item in value.keywords.items()}
    parameter = READ_PARAMETERS.get(value.method)
    block = arguments[0] if arguments else keywords.get("block")
    if parameter and block not in undecomposed:
        if picks_an_input(keywords.get(parameter)):
            keywords[parameter] = Instruction(FROM_TVM_INDEX, (block, keywords[parameter]))
        elif len(arguments) > 1 and picks_an_input(arguments[1]):
            arguments[1] = Instruction(FROM_TVM_INDEX, (block, arguments[1]))
    return replace(value, arguments=tuple(arguments), keywords=keywords)
