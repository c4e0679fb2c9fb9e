"""Proves that a loop nest is what an intrinsic means, or says where it differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

from workbench.analysis.dependences import reduces_separately
from workbench.analysis.prover import pinned
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Cast, Const, Expr, Load, Select, Unary, loads, operands
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.intrinsic import Digits, Form, Intrinsic, Operand
from workbench.ir.printer import format_expr
from workbench.ir.program import Block, Loop, Node, Site, sites_of
from workbench.ir.simplify import simplify, split_multiples

_COMMUTING = ("+", "*", "max", "min")
# A failure at a later check is nearer to a match, and so is the one to report.
_TYPES, _EXTENTS, _INDICES, _STORAGE = range(4)
_Use = tuple[tuple[Index, ...], Load]  # the indices of an operand in an intrinsic, and the load in their place


@dataclass(frozen=True, slots=True)
class Window:
    """The part of `buffer` that stands for an operand. A step along its dimension d moves by `steps[d]`."""

    buffer: Buffer
    start: tuple[Index, ...]
    steps: tuple[tuple[int, ...], ...]

    def at(self, indices: Sequence[Index]) -> Load:
        moves = (zip(indices, (step[n] for step in self.steps), strict=True) for n in range(len(self.start)))
        return Load(
            self.buffer, tuple(start + Index.combine(move) for start, move in zip(self.start, moves, strict=True))
        )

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
    form: Form
    windows: Mapping[Buffer, Window]

    def fragments(self) -> Iterator[tuple[Buffer, Fragment]]:
        for own, operand in self.form.operands.items():
            if operand.slots is not None:
                window = self.windows[own]
                yield window.buffer, Fragment(window.own_digits(operand.lanes), window.own_digits(operand.slots))


class _Differs(Exception):
    def __init__(self, stage: int, reason: str, hint: str = "") -> None:
        self.stage, self.reason, self.hint = stage, reason, hint


def tile_of(site: Site) -> tuple[Loop, ...]:
    """The loops that the block's intrinsic stands for."""
    return tuple(loop for loop in site.loops if loop.kind == "tensorized")


def match_all(
    node: Node, usable: Callable[[Form], bool] = lambda _: True
) -> tuple[dict[Block, Match], dict[Buffer, Fragment]]:
    """A form for each tensorized block of a nest, such that they agree on every fragment's layout."""
    options = {
        site.block: [one for one in _matches(site.block, tuple(lp.var for lp in tile_of(site))) if usable(one.form)]
        for site in sites_of(node)
        if site.block.intrinsic
    }
    chosen: dict[Block, Match] = {}
    layouts: dict[Buffer, Fragment] = {}
    # A product can be matched in one way only, and its fragments then decide among a load's many forms.
    for block in sorted(filter(options.get, options), key=lambda block: (-len(block.inputs), len(options[block]))):
        for match in options[block]:
            if (merged := _with_fragments(layouts, match)) is not None:
                chosen[block], layouts = match, merged
                break
        else:
            names = dict.fromkeys(buffer.name for buffer, _ in options[block][0].fragments() if buffer in layouts)
            raise ScheduleError(
                f"{block.name} would lay out {' and '.join(names) or 'one buffer'} over the warp's lanes in one way, "
                "and another operand of an intrinsic needs it in another.",
                hint="Give each operand a cache of its own, and load whole tiles of the product's operand.",
            )
    return chosen, layouts


def same_arithmetic(form: Form, block: Block) -> bool:
    """Whether the block computes what the form does, on the same types, whatever its loops and indices."""
    return any(True for _ in paired(form.value, block.stored_value))


def _with_fragments(layouts: Mapping[Buffer, Fragment], match: Match) -> dict[Buffer, Fragment] | None:
    merged = dict(layouts)
    for buffer, fragment in match.fragments():
        if (both := fragment.joined(merged.get(buffer, fragment))) is None:
            return None
        merged[buffer] = both
    return merged


@lru_cache(256)
def _matches(block: Block, loops: tuple[Var, ...]) -> tuple[Match, ...]:
    assert block.intrinsic
    tile = tuple(var for var in loops if var.extent > 1)
    matches, nearest = [], _Differs(-1, "")
    try:
        _require_regular(block, tile)
        for form in block.intrinsic.forms:
            for attempt in _attempts(block, tile, form, block.intrinsic):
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
    if cut := [var.name for var in tile if any(var in fact.vars for fact in block.facts)]:
        hint = "Use pad_einsum first, so that every tile is whole."
        raise _Differs(_EXTENTS, f"it skips some iterations of {', '.join(cut)}", hint)
    if not block.reducer or block.accumulates:
        return
    if not reduces_separately(block):
        raise _Differs(_INDICES, "one of its loops runs over both its elements and its terms", "Do not fuse those.")
    if again := [var.name for var in tile if var not in block.used_loops]:
        raise _Differs(_INDICES, f"it starts afresh in each iteration of {again[0]}")


def _attempts(block: Block, tile: tuple[Var, ...], form: Form, intrinsic: Intrinsic) -> Iterator[Match | _Differs]:
    pairings = [[(form.target, block.target), *pairs] for pairs in paired(form.value, block.stored_value)]
    if form.target.dtype != block.target.dtype or not pairings:
        statement = _statement(block.target, block.stored_value)
        means = dict.fromkeys(_statement(other.target, other.value) for other in intrinsic.forms)
        yield _Differs(_TYPES, f"it does {statement}, and the intrinsic does {'; or '.join(means)}")
    elif sorted(var.extent for var in tile) != sorted(axis.extent for axis in form.axes):
        alike = (other for other in intrinsic.forms if same_arithmetic(other, block))
        shapes = dict.fromkeys("×".join(str(axis.extent) for axis in other.axes) for other in alike)
        own = ", ".join(f"{var.name} ({var.extent})" for var in tile) or "none"
        hint = "Split off loops of those extents, and reorder them innermost."
        yield _Differs(_EXTENTS, f"its loops are {own}, and the intrinsic's are {' or '.join(shapes)}", hint)
    else:
        for order in permutations(tile):
            if all(var.extent == axis.extent for var, axis in zip(order, form.axes, strict=True)):
                for pairs in pairings:
                    try:
                        loop_of = dict(zip(form.axes, order, strict=True))
                        match = _match(block, form, loop_of, pairs)
                        _require_order(block, tile, [loop_of[axis] for axis in form.in_order])
                        yield match
                    except _Differs as differs:
                        yield differs


def _require_order(block: Block, tile: tuple[Var, ...], wanted: list[Var]) -> None:
    if wanted != sorted(wanted, key=tile.index):
        order = ", ".join(var.name for var in wanted)
        raise _Differs(_STORAGE, f"the intrinsic would update {block.buffer.name} in the order {order}")


def _statement(target: Load, value: Expr) -> str:
    types = {load.buffer.name: load.dtype for load in (target, *(load for load, _ in loads(value)))}
    return f"{format_expr(target)} = {format_expr(value)} on {', '.join(dict.fromkeys(types.values()))}"


def paired(meant: Expr, given: Expr) -> Iterator[list[tuple[Load, Load]]]:
    """The ways in which the two are the same arithmetic, as their loads side by side."""
    if type(meant) is not type(given) or meant.dtype != given.dtype:
        return
    if isinstance(meant, Load) and isinstance(given, Load):
        yield [(meant, given)]
    elif isinstance(meant, Const):
        yield from [[]] * (repr(meant) == repr(given))  # 0.0 is not -0.0
    elif isinstance(meant, Cast | Select) or (
        isinstance(meant, Unary | Binary) and isinstance(given, Unary | Binary) and meant.operator == given.operator
    ):
        orders = [operands(given)]
        orders += [orders[0][::-1]] * (isinstance(meant, Binary) and meant.operator in _COMMUTING)
        for order in orders:
            ways: list[list[tuple[Load, Load]]] = [[]]
            for own, other in zip(operands(meant), order, strict=True):
                ways = [done + more for done in ways for more in paired(own, other)][:64]
            yield from ways


def _match(block: Block, form: Form, loop_of: Mapping[Var, Var], pairs: Sequence[tuple[Load, Load]]) -> Match:
    as_loops = {
        axis: loop_of[axis].index if axis in loop_of else ZERO
        for load, _ in pairs
        for i in load.indices
        for axis in i.vars
    }
    tile, windows = frozenset(loop_of.values()), {}
    uses: dict[Buffer, list[_Use]] = {}
    for meant, given in pairs:
        wanted = tuple(index.substitute(as_loops) for index in meant.indices)
        actual = Load(given.buffer, tuple(simplify(i.substitute(block.bindings), block.facts) for i in given.indices))
        uses.setdefault(meant.buffer, []).append((wanted, actual))
    for own, its_uses in uses.items():
        windows[own] = window = _window(its_uses)
        for wanted, actual in its_uses:
            if window.at(wanted) != actual or any(not index.vars.isdisjoint(tile) for index in window.start):
                shown = format_expr(Load(own, wanted))
                raise _Differs(_INDICES, f"{format_expr(actual)} does not move with these loops as its {shown} does")
    written = windows[form.target.buffer]
    element = written.at([index.substitute(as_loops) for index in form.target.indices])
    spatial = frozenset().union(*(index.substitute(as_loops).vars for index in form.target.indices))
    outer = frozenset().union(*(index.vars for index in written.start))
    if not pinned(element.indices, (), outer) >= spatial:
        raise _Differs(_INDICES, f"several results of one call would go to one element, {format_expr(element)}")
    if sum(window.buffer is written.buffer for window in windows.values()) > 1:
        raise _Differs(_STORAGE, f"it reads other elements of {written.buffer.name} while it writes that buffer")
    for own, operand in form.operands.items():
        _require_stored(own, operand, windows[own])
    return Match(form, windows)


def _window(uses: Sequence[_Use]) -> Window:
    """The window that an operand would be, judging by its first use."""
    wanted, actual = uses[0]
    steps = tuple(_step(dimension, uses) for dimension in range(len(wanted)))
    moved = Window(actual.buffer, (ZERO,) * len(actual.indices), steps).at(wanted)
    return Window(actual.buffer, tuple(a - b for a, b in zip(actual.indices, moved.indices, strict=True)), steps)


def _step(dimension: int, uses: Sequence[_Use]) -> tuple[int, ...]:
    """Told from a loop that moves this dimension alone, or else from two uses that differ only in it."""
    wanted, actual = uses[0]
    index = wanted[dimension]
    if alone := [var for var in index.vars if sum(var in other.vars for other in wanted) == 1]:
        pivot = min(alone, key=lambda var: abs(index.coefficient(var)))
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
    if buffer.scope == "warp" or operand.scope not in (None, buffer.scope):
        raise _Differs(
            _STORAGE,
            f"{buffer.name} is in {buffer.scope} memory, and the intrinsic needs its operand {own.name} "
            + (f"in {operand.scope} memory" if operand.scope else "to have an address"),
            f"Use cache_read or cache_write with the scope '{operand.scope or 'local'}'.",
        )
    if operand.slots is not None:
        dimensions = [
            step.index(1) for step in window.steps if sorted(map(abs, step))[-2:] in ([1], [0, 1]) and 1 in step
        ]
        if len(set(dimensions)) < len(own.shape):
            raise _Differs(
                _STORAGE, f"a fragment is a plain tile, and its part of {buffer.name} is not", "Use to_matmul."
            )
        if any(
            split_multiples(window.start[n], size)[1] != ZERO for n, size in zip(dimensions, own.shape, strict=True)
        ):
            raise _Differs(_STORAGE, f"its tiles of {buffer.name} do not start at multiples of their size")
        return
    axes = [Var("within", size) for size in own.shape]
    element = window.at([axis.index for axis in axes]).indices
    stored = [simplify(index) for index in (buffer.layout.apply(element) if buffer.layout else element)]
    moving = [index for index in stored if not index.vars.isdisjoint(axes)]
    for dimension, (axis, stride) in enumerate(zip(axes, operand.strides_for(len(axes)), strict=True)):
        if stride and next(filter(None, (index.coefficient(axis) for index in moving)), 0) < 0:
            raise _Differs(_STORAGE, f"it goes backwards through {buffer.name}, and the intrinsic goes forwards")
        if stride == 1 and axis.extent > 1 and (not moving or axis not in moving[-1].vars):
            raise _Differs(
                _STORAGE,
                f"the intrinsic needs dimension {dimension} of {own.name} to be adjacent in memory, and in "
                f"{buffer.name} it is not",
                "Use transform_layout on a cache of it.",
            )
