"""Makes an intrinsic's `Form` from a program and its operands, and checks it, whether it is ours or a user's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from workbench.errors import WorkbenchError, did_you_mean
from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Gather, Load, Lookup, loads, vars_in, walk
from workbench.ir.index import Bound, Index, Var
from workbench.ir.intrinsic import Digits, Form, Operand
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.targets.devices import WARP

_MOST_AXES = 6


def form(
    meaning: Program,
    operands: Mapping[str, Operand],
    function: str,
    *,
    kinds: tuple[str, ...],
    body: str = "",
    preamble: str = "",
    needs: tuple[str, ...] = (),
    rounding: float = 0.0,
) -> Form:
    """The form in which one call of `function` does `meaning`.

    The function's parameters are the array that `meaning` writes, then those that it reads, in order of use.
    """
    if not isinstance(meaning, Program) or len(meaning.sites) != 1:
        raise WorkbenchError("An intrinsic means a program of one statement, from wb.program or @wb.loops.")
    (site,) = meaning.sites
    target = site.block.target
    value = site.block.stored_value
    axes = tuple(axis for axis in site.block.axes if axis.extent > 1)
    reads = [load for load, _ in loads(value)]
    _check_iterations(site.block, axes)
    _check_accesses(target, reads, axes)

    described = _checked_operands([target, *reads], operands)
    in_order = _ordered_axes(site, reads)
    result = Form(axes, target, value, described, function, body, preamble, kinds, needs, rounding, in_order)
    writes_fragment = described[target.buffer].slots is not None
    if result.lanes > 1 and not (writes_fragment and kinds == ("cuda",)):
        raise WorkbenchError("An intrinsic that a warp runs is for target='cuda', and must write a fragment.")
    return result


def is_c_identifier(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and name.isascii()


def _check_iterations(block: Block, axes: Sequence[Var]) -> None:
    """The code is given only pointers, so it cannot know where in a larger nest its call stands."""
    computes_with_indices = any(isinstance(node, Index | Bound | Lookup | Gather) for node in walk(block.stored_value))
    if block.domain or block.partial or computes_with_indices:
        raise WorkbenchError(
            "An intrinsic means a full rectangle of iterations, which use their indices only to index."
        )
    if not 1 <= len(axes) <= _MOST_AXES:
        raise WorkbenchError(f"An intrinsic has from 1 to {_MOST_AXES} loops of more than one iteration.")


def _check_accesses(target: Load, reads: Sequence[Load], axes: Sequence[Var]) -> None:
    """A nest is matched without regard to its loops' order, so no iteration may read another element that is written.

    That leaves only the order among the updates of one element, which `_ordered_axes` keeps.
    """
    if any(load.buffer is target.buffer and load != target for load in reads):
        raise WorkbenchError(f"An intrinsic may read only the element of {target.buffer.name} that it writes.")
    for access in (target, *reads):
        for index in access.indices:
            if not all(isinstance(atom, Var) for atom, _ in index.terms):
                raise WorkbenchError("An intrinsic's indices cannot use // or %.")
    repeats_elements = not vars_in(target).issuperset(axes)
    if repeats_elements and target not in reads:
        raise WorkbenchError(f"An intrinsic cannot overwrite an element of {target.buffer.name} several times.")


def _ordered_axes(site: Site, reads: Sequence[Load]) -> tuple[Var, ...]:
    """The axes along which it updates one element in a way that cannot be reordered, outermost first."""
    block = site.block
    value = block.stored_value
    # `c = c + x`, where x does not read c, is a reduction and may be reassociated. So are max and min.
    if isinstance(value, Binary) and value.operator in COMBINERS.values():
        is_reduction = block.target in (value.left, value.right) and reads.count(block.target) == 1
        if is_reduction:
            return ()
    repeating = [axis for axis in block.axes if axis.extent > 1 and axis not in vars_in(block.target)]
    axis_of_loop = {block.simple_bindings[axis].as_var: axis for axis in repeating}
    if None in axis_of_loop:
        raise WorkbenchError(f"An intrinsic that updates {block.buffer.name} in order needs loops with no schedule.")
    return tuple(axis_of_loop[var] for var in site.vars if var in axis_of_loop)


def _checked_operands(accesses: Sequence[Load], operands: Mapping[str, Operand]) -> dict[Buffer, Operand]:
    """An operand for every array, in order of use."""
    buffers = {access.buffer.name: access.buffer for access in accesses}
    if not isinstance(operands, Mapping) or not all(isinstance(operand, Operand) for operand in operands.values()):
        raise WorkbenchError("An intrinsic's `operands` map the names of its arrays to wb.intrinsics.Operand(...).")
    for name in operands:
        if name not in buffers:
            raise WorkbenchError(f"The intrinsic has no array {name!r:.80}. {did_you_mean(str(name), buffers)}")
    for name in buffers:
        if not is_c_identifier(name):
            raise WorkbenchError(f"An intrinsic's arrays are its code's parameters, so {name!r:.80} cannot be a name.")
    return {buffer: _checked_operand(buffer, operands.get(name, Operand())) for name, buffer in buffers.items()}


def _checked_operand(buffer: Buffer, operand: Operand) -> Operand:
    """The operand with its defaults filled in, and its digits as single bits."""
    lead = f"The operand {buffer.name}"
    rank = len(buffer.shape)
    if operand.scope not in (None, "global", "shared", "local"):
        raise WorkbenchError(f"{lead} needs an address, so its scope is global, shared or local.")
    strides = operand.strides_for(rank)
    if not isinstance(strides, tuple | list) or len(strides) != rank or not all(map(_is_stride, strides)):
        raise WorkbenchError(f"{lead} needs {rank} strides, each a positive number or None, not {strides!r:.80}.")
    if operand.alignment not in (1, 2, 4, 8, 16, 32, 64):
        raise WorkbenchError(f"{lead} can be aligned to a power of two up to 64 bytes, not {operand.alignment!r:.80}.")

    lanes = _bits(lead, operand.lanes, rank)
    slots = _bits(lead, operand.slots or (), rank)
    is_fragment = operand.slots is not None
    if lanes or is_fragment:
        # Of a tile in memory, only some lanes may give an address, as 8 or 16 do for ldmatrix.
        lane_counts = (WARP,) if is_fragment else (8, 16, WARP)
        if prod(count for _, _, count in lanes) not in lane_counts:
            raise WorkbenchError(f"{lead} must be distributed over the {WARP} lanes of a warp.")
    for dimension, size in enumerate(buffer.shape):
        digits = sorted((step, count) for of, step, count in (*lanes, *slots) if of == dimension)
        if not _make_up(digits, size, is_fragment):
            raise WorkbenchError(f"{lead}: the digits of dimension {dimension} do not make up its {size} elements.")

    if is_fragment:
        return Operand("local", tuple(strides), operand.alignment, lanes, slots)
    return Operand(operand.scope, tuple(strides), operand.alignment, lanes)


def _is_stride(stride: object) -> bool:
    return stride is None or (isinstance(stride, int) and stride > 0)


def _make_up(digits: Sequence[tuple[int, int]], size: int, is_fragment: bool) -> bool:
    """Whether the digits `(step, count)` of one dimension, smallest step first, give each index exactly one place.

    They do if each starts where the one before ends, as in a mixed radix, and the last ends at `size`. A fragment's
    must start at 1. In memory, what lies below the first digit is the part that a lane's pointer leads to.
    """
    if is_fragment:
        reached = 1
    elif digits:
        reached, _ = digits[0]
    else:
        return True
    for step, count in digits:
        if step != reached:
            return False
        reached = step * count
    return reached == size


def _bits(lead: str, digits: Digits, rank: int) -> Digits:
    """The same number with a digit for each bit, so that two layouts can be compared."""
    if not isinstance(digits, tuple | list):
        digits = (digits,)
    bits = []
    for digit in digits:
        match digit:
            case (int(dimension), int(step), int(count)) if 0 <= dimension < rank and _are_powers_of_two(step, count):
                bits += [(dimension, step << bit, 2) for bit in range(count.bit_length() - 1)]
            case _:
                raise WorkbenchError(
                    f"{lead}: a digit is (dimension, step, count), the last two powers of two, not {digit!r:.80}."
                )
    return tuple(bits)


def _are_powers_of_two(*numbers: int) -> bool:
    return all(number > 0 and number.bit_count() == 1 for number in numbers)
