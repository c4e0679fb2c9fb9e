"""The loop nest as the page shows it: what is folded, and what the last action changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.ir.program import Loop, Node, Program, loops_of
from workbench.lower import stored_shapes
from workbench_widgets import drawing
from workbench_widgets.desk import Desk, View
from workbench_widgets.nest import NestGraph, unit_loops
from workbench_widgets.picks import key_of

_MOST_ROWS = 24  # with more, a program of several nests opens with only one of them unfolded


class Graph:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._show_unit_loops = False
        self._folds: dict[str, bool] = {}  # the user's choices, by loop

    def handle(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"do": "unit_loops", "show": bool(show)}:
                self._show_unit_loops = show
            case {"do": "fold", "name": str(name), "folded": bool(folded)}:
                self._folds[name] = folded
                self._desk.picked = [] if folded else self._desk.picked
            case {"do": "fold_all", "folded": bool(folded)}:
                self._folds = {node.name: folded for node in self._desk.shown.program.body}
                self._desk.picked = [] if folded else self._desk.picked

    @property
    def nest(self) -> NestGraph:
        desk, program = self._desk, self._desk.shown.program
        wanted = {*desk.picked, *(desk.refusal.keys if desk.refusal else ())}
        folded = desk.memo("folded", (program, desk.step), lambda: _folded_at_first(program, self._changed()))
        folded = {name for name in folded | self._folds.keys() if self._folds.get(name, True)}
        for key, around in desk.memo("places", program, lambda: _places(program)).items():
            if key in wanted and (hiding := folded & {*around, key.removeprefix("loop:")}):
                self._folds |= dict.fromkeys(hiding, False)
                folded -= hiding
        units = frozenset(
            loop for loop in unit_loops(program) if not self._show_unit_loops and key_of(loop) not in wanted
        )
        shapes = desk.memo("shapes", program, lambda: stored_shapes(program))
        return desk.memo("nest", (program, units, frozenset(folded)), lambda: NestGraph(program, shapes, units, folded))

    def view(self) -> View:
        nest, program = self.nest, self._desk.shown.program
        changed = self._changed()
        return {
            "svg": self._desk.memo("svg", nest, lambda: drawing.svg(nest.dot, nest.buttons)),
            "changed": sorted({nest.hidden_in.get(key, key) for key in changed}),
            "unit_loops": len(unit_loops(program)),
            "show_unit_loops": self._show_unit_loops,
            "has_warp_scope": any(buffer.scope == "warp" for buffer in program.buffers),
            "nests": len(program.body),
            "folded": bool(nest.hidden_in),
        }

    def _changed(self) -> set[str]:
        desk = self._desk
        before = desk.before
        if not before:
            return set()
        # A whole schedule that comes at once changes nearly everything, and marking all that would say nothing.
        if desk.preview.foreign if desk.preview else (not before.parent and desk.step.length > _MOST_ROWS):
            return set()
        return desk.memo("changed", (before, desk.shown), lambda: changes(before.program, desk.shown.program))


def _places(program: Program) -> dict[str, list[str]]:
    """The names of the loops around each loop and block."""
    places = {key_of(path[-1]): [loop.name for loop in path[:-1]] for path in program.path_to.values()}
    return places | {key_of(site.block): [loop.name for loop in site.loops] for site in program.sites}


def _folded_at_first(program: Program, changed: set[str]) -> set[str]:
    """All nests but the one that has just changed the most, or else the largest."""
    nests = [node for node in program.body if isinstance(node, Loop)]
    if len(nests) < 2 or len(program.path_to) + len(program.sites) <= _MOST_ROWS:
        return set()

    def interest(nest: Loop) -> tuple[int, int]:
        keys = [*map(key_of, loops_of((nest,))), *(key_of(site.block) for site in nest.sites)]
        return len(changed.intersection(keys)), len(keys)

    return {nest.name for nest in nests} - {max(nests, key=interest).name}


def changes(before: Program, after: Program) -> set[str]:
    """The keys of what is new, has moved or runs otherwise. None, if that is everything."""
    kept = before.path_to.keys() & after.path_to.keys()

    def state(node: Node, around: tuple[Loop, ...]) -> tuple[object, ...]:
        place = {loop.var for loop in around} & kept
        if isinstance(node, Loop):
            return place, node.kind, node.stages, node.annotations
        return place, node.buffer, node.inputs, node.annotations, node.accumulates, node.intrinsic

    def states(program: Program) -> dict[str, tuple[object, ...]]:
        loops = {key_of(path[-1]): (var, *state(path[-1], path)) for var, path in program.path_to.items()}
        return loops | {key_of(site.block): state(site.block, site.loops) for site in program.sites}

    old, new = states(before), states(after)
    changed = {key for key, found in new.items() if old.get(key) != found}
    return changed if len(changed) < len(new) else set()
