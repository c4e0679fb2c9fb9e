"""A design space, sketch by sketch. A sketch or a candidate drawn from it is previewed, or opened as a branch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench import Schedule, WorkbenchError, design_space
from workbench.ir.program import THREAD_TAGS
from workbench.primitives import PRIMITIVES
from workbench.rules import candidates
from workbench.rules.common.queries import TILING_STRUCTURE
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Step
from workbench_widgets.desk import Desk, Offer, View, attempt

_DOINGS = {
    "compute_inline": "inlines",
    "reverse_compute_inline": "inlines",
    "factorize": "factorizes",
    "pad_einsum": "pads",
    "swizzle": "swizzles",
}


class Sketches:
    """Browses `given`, or else the classic space of the program for the target, which is made only when asked for."""

    def __init__(self, desk: Desk, given: Sequence[Schedule]) -> None:
        self._desk, self._given = desk, list(given)
        self._position = 0
        self._draws = 0
        self._drawing_for = ""  # the stamp of the state in which a candidate was asked for
        self._refused = ""

    def handle(self, message: Mapping[str, Any]) -> None:
        desk = self._desk
        match message:
            case {"do": "sketch", "position": int(position)} if 0 <= position < len(self._ready()):
                self._position, self._drawing_for, self._refused = position, "", ""
                desk.preview = self._offer()
            case {"do": "open_sketch", "stamp": desk.stamp} if self._ready():
                desk.accept(desk.preview if self._previewing() and desk.preview else self._offer())
            case {"do": "sample"} if self._ready():
                self._draws, self._drawing_for, self._refused = self._draws + 1, desk.stamp, ""

    def follow(self) -> None:
        """Preview the candidate that was asked for, if it has come and the user is still there."""
        desk = self._desk
        if self._drawing_for != desk.stamp or not (sketches := self._ready()):
            self._drawing_for = ""
            return
        sketch, target, seed = sketches[self._position], desk.target, self._draws
        drawn = desk.background.get(
            "quick", "candidate", seed, lambda: attempt(lambda: candidates(sketch, target, seed=seed)[0])
        )
        if isinstance(drawn, str):
            self._drawing_for, self._refused = "", drawn
        elif drawn:
            self._drawing_for = ""
            desk.preview = Offer(f"Sketch {self._position + 1}, candidate {seed}", drawn.step, foreign=True)

    def view(self) -> View:
        desk, sketches = self._desk, self._sketches()
        view = {"stamp": desk.stamp, "given": bool(self._given)}
        if not isinstance(sketches, list):
            return view | {"message": sketches}
        if not sketches:
            return view | {"message": "The rules give no sketch for this program."}
        offer = self._offer()
        shown = desk.shown if self._previewing() else offer.after
        return view | {
            "count": len(sketches),
            "position": self._position,
            "summary": desk.memo("sketch", offer.after, lambda: _summary(sketches[self._position])),
            "choices": desk.memo("choices", shown, lambda: list(_choices(shown))),
            "previewing": self._previewing(),
            "candidate": shown is not offer.after,
            "drawing": bool(self._drawing_for),
            "refused": self._refused,
        }

    def _sketches(self) -> list[Schedule] | str | None:
        desk = self._desk
        if self._given:
            return self._given
        key = desk.original, desk.target
        if not (desk.wants("sketches") or desk.background.wants("sketches", key)):
            return None
        found = desk.background.get("slow", "sketches", key, lambda: attempt(lambda: design_space(*key)))
        if isinstance(found, list) and self._position >= len(found):
            self._position = 0
        return found

    def _ready(self) -> list[Schedule]:
        return sketches if isinstance(sketches := self._sketches(), list) else []

    def _offer(self) -> Offer:
        return Offer(f"Sketch {self._position + 1}", self._ready()[self._position].step, foreign=True)

    def _previewing(self) -> bool:
        return bool(self._desk.preview and self._desk.preview.foreign)


def checked(sketches: Sequence[object]) -> list[Schedule]:
    found = [sketch.copy() for sketch in sketches if isinstance(sketch, Schedule)]
    if not found or len(found) < len(sketches):
        raise WorkbenchError(f"A design space is a list of one or more schedules, not {sketches!r:.80}.")
    return found


def _summary(sketch: Schedule) -> str:
    """What sets it apart from the other sketches, in a sentence."""
    doings: dict[str, list[str]] = {}
    for call in sketch.trace:
        if call.method == "annotate" and call.arguments[1] == TILING_STRUCTURE:
            doings.setdefault("tiles", []).append(f"`{call.arguments[0]}` as {call.arguments[2]}")
        elif call.method == "reverse_compute_at":
            doings.setdefault("computes", []).append(f"`{call.arguments[0]}` under `{call.arguments[1].name}`")
        elif call.method in _DOINGS:
            doings.setdefault(_DOINGS[call.method], []).append(f"`{call.arguments[0]}`")
    had = {buffer.name for buffer in sketch.original.buffers}
    added = [f"`{buffer.name}`" for buffer in sketch.program.buffers if buffer.name not in had]
    across = {
        f"`{site.block.name}` across threads": None
        for site in sketch.program.sites
        for loop in site.loops
        if loop.kind in THREAD_TAGS and loop.var in site.block.feeding(site.block.reduce_axes)
    }
    doings |= {"adds": added, "reduces": list(across)}
    text = "; ".join(f"{verb} {', '.join(objects)}" for verb, objects in doings.items() if objects)
    return f"It {text}." if text else "It leaves the blocks as they are."


def _choices(last: Step) -> Iterator[tuple[str, str]]:
    """What each draw is of, and how it fell."""
    steps = last.from_start()
    for step, following in zip(steps[1:], [*steps[2:], steps[-1]], strict=False):
        call = step.instructions[-1]
        if not PRIMITIVES[call.method].samples:
            continue
        decision, use = call.keywords["decision"], following.instructions[-1]
        if call.method == "sample_perfect_tile":
            if max(decision) > 1:
                yield call.arguments[0].name, "×".join(map(str, decision))
        elif call.method == "sample_compute_location":
            yield f"place of {call.arguments[0]}", {-2: "inline", -1: "root"}.get(decision, f"depth {decision + 1}")
        else:
            what = use.arguments[1].rpartition(".")[2] if use.method == "annotate" else str(call.targets)
            yield what.replace("_", " "), str(arguments_of(step)["candidates"][decision])
