"""The variant that is being tried on a layer: the edits to it, and the figures that follow."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from workbench import Program, WorkbenchError, autoschedule
from workbench.ops.winograd.matrices import TILES
from workbench.schedule.step import Step
from workbench.winograd.naming import points_text
from workbench.winograd.scheduling import scheduled
from workbench_widgets.panes.winograd.figures import costs_view, matrix_views
from workbench_widgets.panes.winograd.replaying import Replay, replayed_on
from workbench_widgets.panes.winograd.searching import Standing, searched, standing
from workbench_widgets.panes.winograd.timing import Row, Timer
from workbench_widgets.panes.winograd.typed_points import with_typed_points
from workbench_widgets.panes.winograd.variant import Axis, Layer, Variant, layer_of
from workbench_widgets.state import Message, View, WidgetState, attempt

_TYPES = ("float32", "float16", "bfloat16", "int8")
_LONGEST_TEXT = 600
_SEARCH = "search for points"


class _Unread(NamedTuple):
    """What was typed for a line's points, and why it is none."""

    line: int
    text: str
    reason: str


class Trial:
    """A line is a number line on the page. It stands for one side of the tile, or for both while they are linked."""

    def __init__(self, state: WidgetState, layer: Layer) -> None:
        self.layer = layer
        self._state = state
        self._timer = Timer(state)
        self._searches: dict[Variant, list[Standing] | str] = {}  # or why there is none; by the default variant
        self._to_measure: Variant | None = None
        self._edit = ""
        self._variant = layer.given
        self._unread: _Unread | None = None
        self._is_linked = True
        self._active_line = 0
        self.take(layer.given)

    def take(self, variant: Variant) -> None:
        self._set(variant)
        self._is_linked = variant.axes[0] == variant.axes[1]

    @property
    def name(self) -> str:
        """Tells it from the other variants in a history."""
        variant = self._variant
        words = [f"{self.layer.title(variant)} in {variant.dtype}"]
        if any(variant.both("points")):
            points = dict.fromkeys(points_text(axis.algorithm(variant.dtype).points) for axis in self._axes)
            words.append(f"at {'; '.join(points)}")
        return " ".join(words) + (", scaled" if variant.scales else "")

    def handle(self, message: Message) -> None:
        variant = self._variant
        lines = range(len(self._lines))
        match message:
            case {"do": "winograd_tile", "axis": int(line), "tile": int(tile)} if line in lines and tile in TILES:
                axis = self._axes[line]
                self._set_line(line, Axis(axis.kernel, axis.stride, tile))
            case {"do": "winograd_type", "dtype": str(dtype)} if dtype in self._types:
                self._set(variant.with_type(dtype))
            case {"do": "winograd_link", "linked": bool(linked)} if self._can_link:
                if linked:
                    self._set(variant.with_axis(self._axes[self._active], sides=(0, 1)))
                self._is_linked = linked
            case {"do": "winograd_axis", "axis": int(line)} if line in lines:
                self._active_line = line
            case {"do": "winograd_points", "axis": int(line), "points": str(text), "edit": str(edit)}:
                self._edit = edit
                if line in lines:
                    self._read_points(line, text[:_LONGEST_TEXT])
            case {"do": "winograd_found", "of": self._search_key, "position": int(position)}:
                found = self._searches.get(variant.with_default_points, "")
                if isinstance(found, list) and 0 <= position < len(found):
                    self._set(found[position].variant)
            case {"do": "winograd_default"}:
                self._set(variant.with_default_points)
            case {"do": "winograd_reset"}:
                self.take(self._current)
            case {"do": "winograd_measure"}:
                self._to_measure = variant

    def view(self) -> View:
        variant = self._variant
        program = self._program()
        matrices = [] if self._unread else attempt(partial(matrix_views, self._axes[self._active], variant.dtype))
        costs = None
        if self._has_matrices:
            key = self.layer, variant
            costs = self._state.background.get("quick", "costs", key, partial(costs_view, *key))
        return {
            "edit": self._edit,
            "title": self.layer.title(variant),
            "layer": self.layer.description,
            "dtype": variant.dtype,
            "dtypes": self._types,
            "axes": [self._line_view(line) for line in range(len(self._lines))],
            "active_axis": self._active,
            "can_link": self._can_link,
            "has_default_points": variant == variant.with_default_points and not self._unread,
            "is_current": variant == self._current,
            "problem": program if isinstance(program, str) else "",
            "matrices": [] if isinstance(matrices, str) else matrices,
            "has_costs": self._has_matrices,
            "costs": costs,
        }

    def follow_latencies(self, auto: bool, is_quiet: bool) -> None:
        """With `auto` it measures unasked, and either way only while all else `is_quiet`."""
        self._timer.follow(self._rows(), may_measure=self._is_measured(auto) and is_quiet)

    def latency_view(self, auto: bool) -> View:
        state = self._state
        is_estimated = state.target.kind == "cuda"
        rows = self._rows()
        is_wanted = self._is_measured(auto)
        replay = self._replay_if_ready()
        return self._timer.view(rows) | {
            "will_have_times": is_estimated or is_wanted,
            "untimed": "" if is_estimated else state.untimed,
            "can_measure": not (is_wanted or state.untimed) and self._timer.lacks_measurements(rows),
            "replay": replay.view(state.history) if replay and replay.count else None,
        }

    def search_view(self) -> View:
        state = self._state
        variant = self._variant
        usual = variant.with_default_points
        if usual not in self._searches:
            state.background.get("points", _SEARCH, (self.layer, usual), partial(self._search, usual))
        found = self._searches.get(usual)
        own = None
        if self._has_matrices:
            key = self.layer, variant
            own = state.background.get("quick", "standing", key, partial(standing, *key))
        views = [each.view(variant) for each in found] if isinstance(found, list) else []
        return {
            "key": self._search_key,
            "found": None if found is None else views,
            "reason": found if isinstance(found, str) else "",
            "measure": "bits" if variant.is_integer else "error",
            "own": {"value": own.value, "cost": own.cost} if own and own.is_drawn else None,
        }

    def replay(self) -> Replay | None:
        """The current schedule on this variant. None if there is no such program, or if it is the current one."""
        state = self._state
        program = self._program()
        if isinstance(program, str) or self._variant == self._current:
            return None
        return replayed_on(program, state.step, state.history.schedule.seed)

    def scheduled_step(self, name: str) -> Step | None:
        return next((self._timer.timing(row).step for row in self._rows() if row.name == name), None)

    @property
    def _current(self) -> Variant:
        """The one that the workbench has."""
        state = self._state
        return (state.memo("Winograd layer", state.original, partial(layer_of, state.original)) or self.layer).given

    @property
    def _types(self) -> list[str]:
        """In a larger program, the tensors that it is given have their type."""
        given = self.layer.given.dtype
        return [given] if self.layer.host else list(dict.fromkeys([*_TYPES, given]))

    @property
    def _can_link(self) -> bool:
        along_h, along_w = self._variant.axes
        return not self.layer.is_sequence and (along_h.kernel, along_h.stride) == (along_w.kernel, along_w.stride)

    @property
    def _lines(self) -> list[tuple[int, ...]]:
        """The sides that each stands for."""
        if self._is_linked and self._can_link:
            return [(0, 1)]
        if self.layer.is_sequence:
            return [(1,)]
        given, own = self.layer.given.axes, self._variant.axes
        with_choices: list[tuple[int, ...]] = [
            (side,) for side in (0, 1) if not (given[side].is_plain and own[side].is_plain)
        ]
        return with_choices if with_choices and not self._can_link else [(0,), (1,)]

    @property
    def _axes(self) -> list[Axis]:
        """Of each line."""
        return [self._variant.axes[sides[0]] for sides in self._lines]

    @property
    def _active(self) -> int:
        return min(self._active_line, len(self._lines) - 1)

    @property
    def _search_key(self) -> str:
        return str(self._variant.with_default_points)

    @property
    def _has_matrices(self) -> bool:
        """Whether every side's points are good. There may still be no program, as where integers would overflow."""
        points = [axis.points or () for axis in self._variant.axes]
        return not self._unread and all(len(set(each)) == len(each) for each in points)

    def _is_measured(self, auto: bool) -> bool:
        return not self._state.untimed and (auto or self._to_measure == self._variant)

    def _set(self, variant: Variant) -> None:
        self._variant = variant
        self._unread = None

    def _set_line(self, line: int, axis: Axis) -> None:
        self._set(self._variant.with_axis(axis, self._lines[line]))
        self._active_line = line

    def _read_points(self, line: int, text: str) -> None:
        try:
            self._set_line(line, with_typed_points(self._axes[line], text, self._variant.dtype))
        except WorkbenchError as error:
            self._unread = _Unread(line, text, str(error))

    def _line_view(self, line: int) -> View:
        axis = self._axes[line]
        unread = self._unread
        return {
            "name": ("Height", "Width")[line] if len(self._lines) > 1 else "Points",
            "tile": axis.tile,
            "tiles": list(TILES),
            "points": list(axis.points or axis.default_points(self._variant.dtype)),
            "typed": unread.text if unread and unread.line == line else None,
        }

    def _program(self) -> Program | str:
        """Or why there is none."""
        if self._unread:
            return self._unread.reason
        key = self.layer, self._variant
        return self._state.memo("variant", key, lambda: attempt(partial(self.layer.program, self._variant)))

    def _replay_if_ready(self) -> Replay | None:
        state = self._state
        program = self._program()
        if isinstance(program, str) or self._variant == self._current:
            return None
        replay = partial(replayed_on, program, state.step, state.history.schedule.seed)
        return state.background.get("trials", "replay", (program, state.step), replay)

    def _rows(self) -> list[Row]:
        state = self._state
        program = self._program()
        if isinstance(program, str):
            return []
        variant, step, target, seed = self._variant, state.step, state.target, state.history.schedule.seed
        rows = []
        if step.parent:
            rows.append(Row("replayed", (variant, step), lambda: state.at(replayed_on(program, step, seed).end)))
        for name, fused in (("unfused", False), ("fused", True)):
            rows.append(Row(name, (variant, name), partial(scheduled, program, target, fused)))
        rows.append(Row("direct", variant.dtype, lambda: autoschedule(self.layer.direct(variant.dtype), target)))
        return rows

    def _search(self, usual: Variant) -> None:
        state = self._state
        is_wanted = partial(state.background.wants, _SEARCH, (self.layer, usual))
        found = attempt(partial(searched, self.layer, usual, is_wanted))
        if found is not None:
            with state.lock:
                self._searches[usual] = found or "No points that were tried give an error that can be drawn."
