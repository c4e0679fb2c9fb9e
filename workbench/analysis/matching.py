"""Proves that a loop nest is what an intrinsic means, or says where it differs.

A match pairs the intrinsic's axes with loops of the same extents, and its loads with the block's. It holds if the
arithmetic is the same, no iteration is skipped, and each access is the intrinsic's own, seen through a window that
stands still during the call. The call may then take its points in any order, because its results go to different
elements and it reads no other element of that buffer. Only a call on fragments may have tails: see `call_tails.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

from workbench.analysis.call_tails import Tails, fails_only_past_edge, without_tails
from workbench.analysis.dependences import reduces_separately
from workbench.analysis.prover import pinned
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Cast, Const, Expr, Load, Select, Unary, factors_of, loads, operands, vars_in
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.intrinsic import Digits, Form, Intrinsic, Operand
from workbench.ir.memo import memoized
from workbench.ir.nodes import Block, Loop, Node, Site, sites_of
from workbench.ir.printer import format_expr
from workbench.ir.simplify import Facts, simplify, split_multiples

_COMMUTING = ("+", "*", "max", "min")
_MOST_PAIRINGS = 64  # they double with each operator that commutes
# A failure at a later check is nearer to a match, and so is the one to report.
_TYPES, _EXTENTS, _INDICES, _STORAGE, _TAILS = range(5)
_Use = tuple[tuple[Index, ...], Load]  # the indices of an operand in an intrinsic, and the load in their place


@dataclass(frozen=True, slots=True)
class Window:
    """The part of `buffer` that stands for an operand. A step along its dimension d moves by `steps[d]`."""

    buffer: Buffer
    start: tuple[Index, ...]
    steps: tuple[tuple[int, ...], ...]

    def at(self, indices: Sequence[Index]) -> Load:
        """The element of the buffer that stands for the operand's element `indices`."""
        element = []
        for dimension, start in enumerate(self.start):
            moves = [step[dimension] for step in self.steps]
            element.append(start + Index.combine(zip(indices, moves, strict=True)))
        return Load(self.buffer, tuple(element))

    def own_digits(self, digits: Digits) -> Digits:
        """An operand's digits as the buffer's."""
        return tuple((self.steps[dimension].index(1), step, count) for dimension, step, count in digits)


@dataclass(frozen=True, slots=True)
class Fragment:
    """How a buffer is spread over a warp's registers. Its other digits count whole tiles."""

    lanes: Digits
    slots: Digits

    def joined(self, other: Fragment) -> Fragment | None:
        """One layout that serves both, if there is one."""
        short, long = sorted((self, other), key=lambda fragment: len(fragment.slots))
        return long if short == Fragment(long.lanes, long.slots[: len(short.slots)]) else None


@dataclass(frozen=True, slots=True)
class Match:
    """A form of an intrinsic that a nest is, with the window that stands for each of its operands.

    `loop_of` gives the loop of each of the form's axes. A sum has only the `terms` that meet those bounds on them.
    """

    form: Form
    windows: Mapping[Buffer, Window]
    loop_of: Mapping[Var, Var]
    terms: Facts = ()

    def fragments(self) -> Iterator[tuple[Buffer, Fragment]]:
        for own, operand in self.form.operands.items():
            if operand.slots is not None:
                window = self.windows[own]
                yield window.buffer, Fragment(window.own_digits(operand.lanes), window.own_digits(operand.slots))


class _Differs(Exception):
    """Why a nest is not one form. `stage` is how far the checks got."""

    def __init__(self, stage: int, reason: str, hint: str = "") -> None:
        self.stage, self.reason, self.hint = stage, reason, hint


def tile_of(site: Site) -> tuple[Loop, ...]:
    """The loops that the block's intrinsic stands for."""
    return tuple(loop for loop in site.loops if loop.kind == "tensorized")


def match_all(
    node: Node, usable: Callable[[Form], bool] = lambda _: True
) -> tuple[dict[Block, Match], dict[Buffer, Fragment]]:
    """A form for each tensorized block of a nest, such that they agree on every fragment's layout."""
    options: dict[Block, list[Match]] = {}
    for site in sites_of(node):
        if site.block.intrinsic:
            loops = tuple(loop.var for loop in tile_of(site))
            if matches := [match for match in _matches(site.block, loops) if usable(match.form)]:
                options[site.block] = matches
    chosen: dict[Block, Match] = {}
    layouts: dict[Buffer, Fragment] = {}
    # A matmul can be matched in one way only, and its fragments then decide among a load's many forms.
    for block in sorted(options, key=lambda block: (-len(block.inputs), len(options[block]))):
        for match in options[block]:
            merged = _with_fragments(layouts, match)
            if merged is not None:
                chosen[block], layouts = match, merged
                break
        else:
            names = dict.fromkeys(buffer.name for buffer, _ in options[block][0].fragments() if buffer in layouts)
            raise ScheduleError(
                f"{block.name} would lay out {' and '.join(names) or 'one buffer'} over the warp's lanes in one way, "
                "and another operand of an intrinsic needs it in another.",
                hint="Give each operand a cache of its own, and load whole tiles of the matmul's operand.",
            )
    return chosen, layouts


def same_arithmetic(form: Form, block: Block) -> bool:
    """Whether the block computes what the form does, on the same types, whatever its loops and indices."""
    return any(True for _ in paired(form.value, block.stored_value))


def _with_fragments(layouts: Mapping[Buffer, Fragment], match: Match) -> dict[Buffer, Fragment] | None:
    merged = dict(layouts)
    for buffer, fragment in match.fragments():
        both = fragment.joined(merged.get(buffer, fragment))
        if both is None:
            return None
        merged[buffer] = both
    return merged


@memoized(256)
def _matches(block: Block, loops: tuple[Var, ...]) -> tuple[Match, ...]:
    assert block.intrinsic
    tile = tuple(var for var in loops if var.extent > 1)
    matches = []
    nearest = _Differs(-1, "")
    try:
        _require_regular(block, tile)
        whole, tails = without_tails(block, tile)
        for form in block.intrinsic.forms:
            for attempt in _attempts(whole, tile, tails, form, block.intrinsic):
                if isinstance(attempt, Match):
                    matches.append(attempt)
                elif attempt.stage > nearest.stage:
                    nearest = attempt
    except _Differs as differs:
        nearest = differs
    if not matches:
        raise ScheduleError(
            f"{block.name} does not match {block.intrinsic.name}: {nearest.reason}.",
            hint=nearest.hint,
            where=[var.name for var in loops],
        )
    return tuple(matches)


def _require_regular(block: Block, tile: tuple[Var, ...]) -> None:
    """A reduction's init must be able to run once, before the call."""
    if not block.reducer or block.accumulates:
        return
    if not reduces_separately(block):
        reason = "one of its loops runs over both a spatial axis and a reduction axis"
        raise _Differs(_INDICES, reason, "Do not fuse those.")
    if again := [var.name for var in tile if var not in block.used_loops]:
        raise _Differs(_INDICES, f"its reduction init runs again in each iteration of {again[0]}")


def _require_harmless(match: Match, tile: tuple[Var, ...], tails: Tails) -> None:
    """A call runs every point of its tile."""
    form = match.form
    written = form.target.buffer
    as_loops = {axis: var.index for axis, var in match.loop_of.items()}
    target = match.windows[written].at([index.substitute(as_loops) for index in form.target.indices])
    in_registers = [own for own, operand in form.operands.items() if operand.slots is not None]
    in_memory = [window.buffer for own, window in match.windows.items() if own not in in_registers]

    cutting = list(tails.others + tails.terms)
    if written in in_registers and all(buffer.scope == "shared" and not buffer.layout for buffer in in_memory):
        cutting = [guard for guard in tails.others if not fails_only_past_edge(guard, target)]
        if in_memory or not _adds_products(form):
            cutting += tails.terms
    if cutting:
        cut = [var.name for var in tile if any(var in guard.vars for guard in cutting)] or ["its terms"]
        hint = "Use pad_einsum first, so that every tile is whole."
        raise _Differs(_TAILS, f"it skips some iterations of {', '.join(cut)}", hint)


def _adds_products(form: Form) -> bool:
    """Whether it adds 0 where its operands are 0, and each of those runs along all of its terms."""
    value = form.value
    if not isinstance(value, Binary) or value.operator != "+" or value.left != form.target:
        return False
    terms = set(form.axes) - vars_in(form.target)
    factors = [factor.value if isinstance(factor, Cast) else factor for factor in factors_of(value.right)]
    return all(isinstance(factor, Load) and terms <= vars_in(factor) for factor in factors)


def _attempts(
    block: Block, tile: tuple[Var, ...], tails: Tails, form: Form, intrinsic: Intrinsic
) -> Iterator[Match | _Differs]:
    """The outcome of each way to pair the form's axes with the loops `tile`, and its loads with the block's."""
    pairings = [[(form.target, block.target), *pairs] for pairs in paired(form.value, block.stored_value)]
    if form.target.dtype != block.target.dtype or not pairings:
        yield _other_arithmetic(block, intrinsic)
        return
    extents = [axis.extent for axis in form.axes]
    if sorted(var.extent for var in tile) != sorted(extents):
        yield _other_extents(block, tile, intrinsic)
        return
    for order in permutations(tile):
        if [var.extent for var in order] != extents:
            continue
        loop_of = dict(zip(form.axes, order, strict=True))
        for pairs in pairings:
            try:
                match = _match(block, form, loop_of, pairs)
                _require_order(block, tile, [loop_of[axis] for axis in form.in_order])
                if tails:
                    _require_harmless(match, tile, tails)
                yield replace(match, terms=tails.terms)
            except _Differs as differs:
                yield differs


def _other_arithmetic(block: Block, intrinsic: Intrinsic) -> _Differs:
    statement = _statement(block.target, block.stored_value)
    meanings = dict.fromkeys(_statement(form.target, form.value) for form in intrinsic.forms)
    return _Differs(_TYPES, f"it does {statement}, and the intrinsic does {'; or '.join(meanings)}")


def _other_extents(block: Block, tile: tuple[Var, ...], intrinsic: Intrinsic) -> _Differs:
    shapes = []
    for form in intrinsic.forms:
        if same_arithmetic(form, block):
            shapes.append("×".join(str(axis.extent) for axis in form.axes))
    own = ", ".join(f"{var.name} ({var.extent})" for var in tile) or "none"
    reason = f"its loops are {own}, and the intrinsic's are {' or '.join(dict.fromkeys(shapes))}"
    return _Differs(_EXTENTS, reason, "Split off loops of those extents, and reorder them innermost.")


def _require_order(block: Block, tile: tuple[Var, ...], wanted: list[Var]) -> None:
    if wanted != sorted(wanted, key=tile.index):
        order = ", ".join(var.name for var in wanted)
        raise _Differs(_STORAGE, f"the intrinsic would update {block.buffer.name} in the order {order}")


def _statement(target: Load, value: Expr) -> str:
    types = dict.fromkeys([target.dtype, *(load.dtype for load, _ in loads(value))])
    return f"{format_expr(target)} = {format_expr(value)} on {', '.join(types)}"


def paired(meant: Expr, given: Expr) -> Iterator[list[tuple[Load, Load]]]:
    """The ways in which the two are the same arithmetic, as their loads side by side.

    Operands may commute, which is exact in floating point too. Nothing is reassociated.
    """
    if type(meant) is not type(given) or meant.dtype != given.dtype:
        return
    if isinstance(meant, Load) and isinstance(given, Load):
        yield [(meant, given)]
    elif isinstance(meant, Const):
        if repr(meant) == repr(given):  # 0.0 is not -0.0
            yield []
    elif isinstance(meant, Cast | Select):
        yield from _paired_operands(operands(meant), operands(given))
    elif isinstance(meant, Unary | Binary) and isinstance(given, Unary | Binary) and meant.operator == given.operator:
        yield from _paired_operands(operands(meant), operands(given))
        if isinstance(meant, Binary) and meant.operator in _COMMUTING:
            yield from _paired_operands(operands(meant), operands(given)[::-1])


def _paired_operands(meant: Sequence[Expr], given: Sequence[Expr]) -> list[list[tuple[Load, Load]]]:
    ways: list[list[tuple[Load, Load]]] = [[]]
    for own, other in zip(meant, given, strict=True):
        ways = [done + more for done, more in product(ways, paired(own, other))][:_MOST_PAIRINGS]
        if not ways:
            break
    return ways


def _match(block: Block, form: Form, loop_of: Mapping[Var, Var], pairs: Sequence[tuple[Load, Load]]) -> Match:
    """The match in which `loop_of` gives the loop of each axis of the form, and `pairs` the block's load for each."""
    as_loops = {}
    for meant, _ in pairs:
        for axis in vars_in(meant):
            as_loops[axis] = loop_of[axis].index if axis in loop_of else ZERO
    uses: dict[Buffer, list[_Use]] = {}
    for meant, given in pairs:
        wanted = tuple(index.substitute(as_loops) for index in meant.indices)
        actual = tuple(simplify(index.substitute(block.bindings), block.facts) for index in given.indices)
        uses.setdefault(meant.buffer, []).append((wanted, Load(given.buffer, actual)))
    tile = frozenset(loop_of.values())
    windows = {own: _checked_window(own, its_uses, tile) for own, its_uses in uses.items()}

    written = windows[form.target.buffer]
    target = [index.substitute(as_loops) for index in form.target.indices]
    element = written.at(target)
    spatial = frozenset().union(*(index.vars for index in target))
    outer = frozenset().union(*(index.vars for index in written.start))
    if not pinned(element.indices, (), outer) >= spatial:
        raise _Differs(_INDICES, f"several results of one call would go to one element, {format_expr(element)}")
    if sum(window.buffer is written.buffer for window in windows.values()) > 1:
        raise _Differs(_STORAGE, f"it reads other elements of {written.buffer.name} while it writes that buffer")
    for own, operand in form.operands.items():
        _require_stored(own, operand, windows[own])
    return Match(form, windows, loop_of)


def _checked_window(own: Buffer, uses: Sequence[_Use], tile: frozenset[Var]) -> Window:
    """The window of the operand `own`. It is guessed, and then shown to give every use and to stand still in `tile`."""
    window = _window(uses)
    moves = any(not index.vars.isdisjoint(tile) for index in window.start)
    for wanted, actual in uses:
        if moves or window.at(wanted) != actual:
            shown = format_expr(Load(own, wanted))
            raise _Differs(_INDICES, f"{format_expr(actual)} does not move with these loops as its {shown} does")
    return window


def _window(uses: Sequence[_Use]) -> Window:
    """The window that an operand would be, judging by its first use."""
    wanted, actual = uses[0]
    steps = tuple(_step(dimension, uses) for dimension in range(len(wanted)))
    moved = Window(actual.buffer, (ZERO,) * len(actual.indices), steps).at(wanted)
    start = tuple(index - move for index, move in zip(actual.indices, moved.indices, strict=True))
    return Window(actual.buffer, start, steps)


def _step(dimension: int, uses: Sequence[_Use]) -> tuple[int, ...]:
    """How far the buffer's indices move for one step along a dimension of the operand.

    It is told from a loop that moves this dimension alone, or else from two uses that differ only in it.
    """
    wanted, actual = uses[0]
    index = wanted[dimension]
    others = wanted[:dimension] + wanted[dimension + 1 :]
    alone = index.vars.difference(*(other.vars for other in others))
    if alone:
        pivot = min(alone, key=lambda var: (abs(index.coefficient(var)), var.order))
        return tuple(own.coefficient(pivot) // index.coefficient(pivot) for own in actual.indices)
    for other, load in uses:
        gaps = [a - b for a, b in zip(other, wanted, strict=True)]
        if load.buffer is actual.buffer and gaps[dimension].const and gaps.count(ZERO) == len(gaps) - 1:
            moves = (a - b for a, b in zip(load.indices, actual.indices, strict=True))
            return tuple(move.const // gaps[dimension].const for move in moves)
    return (0,) * len(actual.indices)


def _require_stored(own: Buffer, operand: Operand, window: Window) -> None:
    """What can be told before buffers are shrunk. Lowering checks the exact strides and alignment."""
    buffer = window.buffer
    if buffer.scope in ("warp", "constant") or operand.scope not in (None, buffer.scope):
        need = f"in {operand.scope} memory" if operand.scope else "to have an address"
        if buffer.scope == "constant" and not operand.scope:
            need = "behind an ordinary pointer"
        raise _Differs(
            _STORAGE,
            f"{buffer.name} is in {buffer.scope} memory, and the intrinsic needs its operand {own.name} {need}",
            f"Use cache_read or cache_write with the scope '{operand.scope or 'local'}'.",
        )
    if operand.slots is None:
        _require_strides(own, operand, window)
    else:
        _require_aligned_tile(own, window)


def _require_aligned_tile(own: Buffer, window: Window) -> None:
    """A fragment's lanes and slots are digits of the buffer's indices, so its tiles must lie on a regular grid."""
    name = window.buffer.name
    dimensions = []
    for step in window.steps:
        if [move for move in step if move] == [1]:
            dimensions.append(step.index(1))
    if len(set(dimensions)) < len(own.shape):
        raise _Differs(_STORAGE, f"a fragment is a plain tile, and its part of {name} is not", "Use to_matmul.")
    for dimension, size in zip(dimensions, own.shape, strict=True):
        _, misalignment = split_multiples(window.start[dimension], size)
        if misalignment != ZERO:
            raise _Differs(_STORAGE, f"its tiles of {name} do not start at multiples of their size")


def _require_strides(own: Buffer, operand: Operand, window: Window) -> None:
    """A stride that the intrinsic fixes must be positive in storage, and a stride of 1 must be the innermost."""
    buffer = window.buffer
    axes = [Var("within", size) for size in own.shape]
    element = window.at([axis.index for axis in axes]).indices
    if buffer.layout:
        element = buffer.layout.apply(element)
    stored = [simplify(index) for index in element]
    moving = [index for index in stored if not index.vars.isdisjoint(axes)]
    for dimension, (axis, stride) in enumerate(zip(axes, operand.strides_for(len(axes)), strict=True)):
        moves = [index.coefficient(axis) for index in moving if index.coefficient(axis)]
        if stride and moves and moves[0] < 0:
            raise _Differs(_STORAGE, f"it goes backwards through {buffer.name}, and the intrinsic goes forwards")
        if stride == 1 and axis.extent > 1 and (not moving or axis not in moving[-1].vars):
            raise _Differs(
                _STORAGE,
                f"the intrinsic needs dimension {dimension} of {own.name} to be adjacent in memory, and in "
                f"{buffer.name} it is not",
                "Use transform_layout on a cache of it.",
            )
