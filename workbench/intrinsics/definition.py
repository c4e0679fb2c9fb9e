"""Checks the description of an intrinsic, whether ours or a user's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

from workbench.errors import WorkbenchError, did_you_mean
from workbench.intrinsics import registry
from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Lookup, loads, vars_in, walk
from workbench.ir.index import Bound, Index, Var
from workbench.ir.intrinsic import Digits, Form, Intrinsic, Operand
from workbench.ir.program import Program, Site
from workbench.targets.devices import WARP

_KINDS = ("cuda", "opencl", "cpu", "c", "hexagon")
_MOST_AXES = 6


def define(
    name: str,
    meaning: Program,
    code: str,
    *,
    target: str | Sequence[str] = _KINDS,
    operands: Mapping[str, Operand] | None = None,
    needs: str | Sequence[str] = (),
    preamble: str = "",
) -> str:
    """Add an intrinsic, or replace one that was added before, and return its name.

    `meaning` is a program of one statement; if that is a reduction, the intrinsic adds to what its output holds.
    `code` is the body of a C function whose parameters are pointers named as the program's arrays. It is trusted to
    do what `meaning` does, which `kernel.check()` tests. `target` lists the kinds that can compile it, and `needs`
    the features that they must have, such as "sm_80" or "avx2". `preamble` goes in front, for an `#include`.
    """
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()):
        raise WorkbenchError(f"An intrinsic's name is made of letters, digits and underscores, unlike {name!r:.80}.")
    if name in registry.built_in():
        raise WorkbenchError(f"{name} is a built-in intrinsic. Choose another name.")
    if not isinstance(code, str) or not code.strip() or not isinstance(preamble, str):
        raise WorkbenchError(f"The code and the preamble of {name} must be text, and the code cannot be empty.")
    kinds, features = _words(target, "target"), _words(needs, "needs")
    for kind in (kind for kind in kinds if kind not in _KINDS):
        raise WorkbenchError(f"{name} cannot be for the target kind {kind!r:.80}. {did_you_mean(kind, _KINDS)}")
    own = form(meaning, operands or {}, f"intrinsic_{name}", body=code, preamble=preamble, kinds=kinds, needs=features)
    registry.defined[name] = Intrinsic(name, (own,), "Defined with wb.intrinsics.define.")
    return name


def _words(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    words = [given] if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise WorkbenchError(f"An intrinsic's `{what}` is a name or a list of names, not {given!r:.80}.")
    return tuple(words)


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
    """The function's parameters are the array that `meaning` writes, then those that it reads, in order of use."""
    if not isinstance(meaning, Program) or len(meaning.sites) != 1:
        raise WorkbenchError("An intrinsic means a program of one statement, from wb.program or @wb.loops.")
    block = meaning.sites[0].block
    target, value = block.target, block.stored_value
    axes = tuple(axis for axis in block.axes if axis.extent > 1)
    if block.domain or block.partial or any(isinstance(node, Index | Bound | Lookup) for node in walk(value)):
        raise WorkbenchError(
            "An intrinsic means a full rectangle of iterations, which use their indices only to index."
        )
    if not 1 <= len(axes) <= _MOST_AXES:
        raise WorkbenchError(f"An intrinsic has from 1 to {_MOST_AXES} loops of more than one iteration.")
    accesses = [target, *(load for load, _ in loads(value))]
    if any(load.buffer is target.buffer and load != target for load in accesses):
        raise WorkbenchError(f"An intrinsic may read only the element of {target.buffer.name} that it writes.")
    if any(not isinstance(atom, Var) for load in accesses for index in load.indices for atom, _ in index.terms):
        raise WorkbenchError("An intrinsic's indices cannot use // or %.")
    if len(vars_in(target) & set(axes)) < len(axes) and target not in accesses[1:]:
        raise WorkbenchError(f"An intrinsic cannot overwrite an element of {target.buffer.name} several times.")

    buffers = {load.buffer.name: load.buffer for load in accesses}
    if not isinstance(operands, Mapping) or not all(isinstance(one, Operand) for one in operands.values()):
        raise WorkbenchError("An intrinsic's `operands` map the names of its arrays to wb.intrinsics.Operand(...).")
    for name in (name for name in operands if name not in buffers):
        raise WorkbenchError(f"The intrinsic has no array {name!r:.80}. {did_you_mean(str(name), buffers)}")
    for name in (name for name in buffers if not (name.isidentifier() and name.isascii())):
        raise WorkbenchError(f"An intrinsic's arrays are its code's parameters, so {name!r:.80} cannot be a name.")
    described = {buffer: _checked(buffer, operands.get(name, Operand())) for name, buffer in buffers.items()}
    in_order = _ordered_axes(meaning.sites[0])
    result = Form(axes, target, value, described, function, body, preamble, kinds, needs, rounding, in_order)
    if result.lanes > 1 and (described[target.buffer].slots is None or kinds != ("cuda",)):
        raise WorkbenchError("An intrinsic that a warp runs is for target='cuda', and must write a fragment.")
    return result


def _ordered_axes(site: Site) -> tuple[Var, ...]:
    """Those along which it updates one element in a way that cannot be reordered, outermost first."""
    block = site.block
    value, rereads = block.stored_value, sum(load == block.target for load, _ in loads(block.stored_value))
    combined = (value.left, value.right) if isinstance(value, Binary) and value.operator in COMBINERS.values() else ()
    if rereads == 1 and block.target in combined:
        return ()
    repeats = [axis for axis in block.axes if axis.extent > 1 and axis not in vars_in(block.target)]
    axis_of = {block.simple_bindings[axis].as_var: axis for axis in repeats}
    if None in axis_of:
        raise WorkbenchError(f"An intrinsic that updates {block.buffer.name} in order needs loops with no schedule.")
    return tuple(axis_of[var] for var in site.vars if var in axis_of)


def _checked(buffer: Buffer, operand: Operand) -> Operand:
    lead, rank = f"The operand {buffer.name}", len(buffer.shape)
    if operand.scope not in (None, "global", "shared", "local"):
        raise WorkbenchError(f"{lead} needs an address, so its scope is global, shared or local.")
    strides = operand.strides_for(rank)
    if (
        not isinstance(strides, tuple | list)
        or len(strides) != rank
        or not all(s is None or _is_count(s) for s in strides)
    ):
        raise WorkbenchError(f"{lead} needs {rank} strides, each a positive number or None, not {strides!r:.80}.")
    if operand.alignment not in (1, 2, 4, 8, 16, 32, 64):
        raise WorkbenchError(f"{lead} can be aligned to a power of two up to 64 bytes, not {operand.alignment!r:.80}.")
    lanes, slots = _digits(lead, operand.lanes, rank), _digits(lead, operand.slots or (), rank)
    fragment = operand.slots is not None
    if (lanes or fragment) and prod(count for _, _, count in lanes) not in ((WARP,) if fragment else (8, 16, WARP)):
        raise WorkbenchError(f"{lead} must be shared out over the {WARP} lanes of a warp.")
    for dimension, size in enumerate(buffer.shape):
        own = sorted((step, count) for of, step, count in (*lanes, *slots) if of == dimension)
        ends = [1 if fragment or not own else own[0][0], *(step * count for step, count in own)]
        whole = all(end == step for (end, _), (step, _) in zip(pairwise(ends), own, strict=True))
        if (own or fragment) and not (whole and ends[-1] == size):
            raise WorkbenchError(f"{lead}: the digits of dimension {dimension} do not make up its {size} elements.")
    scope = "local" if fragment else operand.scope
    return Operand(scope, tuple(strides), operand.alignment, lanes, slots if fragment else None)


def _is_count(number: object) -> bool:
    return isinstance(number, int) and number > 0


def _digits(lead: str, given: Digits, rank: int) -> Digits:
    """One for each bit, so that two layouts can be compared."""
    bits = []
    for digit in given if isinstance(given, tuple | list) else [given]:
        match digit:
            case (int(of), int(step), int(count)) if (
                0 <= of < rank and min(step, count) > 0 and (step * count).bit_count() == 1
            ):
                bits += [(of, step << bit, 2) for bit in range(count.bit_length() - 1)]
            case _:
                raise WorkbenchError(
                    f"{lead}: a digit is (dimension, step, count), the last two powers of two, not {digit!r:.80}."
                )
    return tuple(bits)
