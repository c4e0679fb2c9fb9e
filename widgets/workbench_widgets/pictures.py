"""The pictures of the step on show, as data for the page to draw. Only the one that is open is worked out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import Any

from workbench import Schedule, ScheduleError, Target, WorkbenchError, teach
from workbench.analysis.solve import solve
from workbench.ir.program import BLOCK_TAGS, THREAD_TAGS, Block, Loop, Node, blocks_of, loops_of
from workbench_widgets.desk import Desk, Refusal, View
from workbench_widgets.nest import brief_bytes
from workbench_widgets.picks import find
from workbench_widgets.proposals import Choices

_MOST_BLOCKS = 4
_MOST_DEPENDENCES = 200
_MOST_TILES, _MOST_COUNTERS = 64, 3
_LASTING_CHOICES = "view", "axes", "cache"
_CACHE_SIZES = 1024, 256, 4096, 32768  # the first is the default


@dataclass(frozen=True, slots=True)
class _Subject:
    """What a picture is of. `choose` adds a drop-down above it, and gives the user's choice or else its default."""

    schedule: Schedule
    before: Schedule | None
    target: Target
    picked: Node | None
    refusal: ScheduleError | None
    choices: Mapping[str, str]
    options: list[View]

    def choose(self, name: str, label: str, options: Choices, default: str = "") -> str:
        wishes = self.choices.get(name, default), default, options[0][0]
        value = next(wish for wish in wishes if wish in dict(options))
        if len(options) > 1:
            self.options.append({"name": name, "label": label, "options": options, "value": value})
        return value


class Pictures:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._kind = "iterations"
        self._choices: dict[str, str] = {}
        self._seen_refusal: Refusal | None = None
        self._refusals = 0
        # A program that updates an array in place is written in plain loops, and its dependences are the point.
        self._open = any(buffer in desk.original.inputs for buffer in desk.original.outputs)

    def handle(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"do": "pictures", "open": bool(opened)}:
                self._open = opened
            case {"do": "picture", "kind": str(kind)} if kind in _KINDS:
                self._kind = kind
            case {"do": "picture_option", "name": str(name), "value": str(value)}:
                self._choices[name] = value
            case {"do": "pick"}:  # what is picked takes over
                self._choices = {name: value for name, value in self._choices.items() if name in _LASTING_CHOICES}

    def view(self) -> View:
        desk, refusal = self._desk, self._conflict()
        if refusal and refusal is not self._seen_refusal:
            self._seen_refusal, self._refusals, self._kind = refusal, self._refusals + 1, "iterations"
        kinds = [kind for kind in _KINDS if desk.target.is_gpu or kind not in ("coalescing", "banks")]
        kind = self._kind if self._kind in kinds else kinds[0]
        return {
            "open": self._open,
            "refusal": refusal and self._refusals,
            "kinds": [(kind, kind.title()) for kind in kinds],
            "kind": kind,
            "picture": self._picture(kind, refusal) if self._open or refusal else None,
        }

    def _conflict(self) -> Refusal | None:
        """The refusal, if it has a counter-example in the step on show."""
        refusal = self._desk.refusal
        shown = refusal and refusal.primitive != "revise" and not self._desk.preview
        return refusal if refusal and shown and refusal.error.conflict else None

    def _picture(self, kind: str, refusal: Refusal | None) -> View | None:
        desk, step, target, choices = self._desk, self._desk.shown, self._desk.target, dict(self._choices)
        earlier = desk.before
        picked = tuple(desk.picked) if len(desk.picked) == 1 and kind != "cache" and not desk.preview else ()
        error = refusal.error if refusal and kind == "iterations" else None

        def drawn() -> View:
            node = next(iter(find(step.program, picked)), None)
            subject = _Subject(desk.at(step), desk.at(earlier) if earlier else None, target, node, error, choices, [])
            try:
                return {"kind": kind, "data": _KINDS[kind](subject), "options": subject.options}
            except WorkbenchError as reason:
                return {"kind": kind, "message": str(reason), "options": subject.options}

        key = kind, step, target, picked, error, tuple(choices.items())
        return desk.background.get("slow" if kind == "cache" else "pictures", "picture", key, drawn)


def _iterations(subject: _Subject) -> View:
    picked, sites = subject.picked, subject.schedule.program.sites
    blocks = [block.name for block in blocks_of(picked)] if picked and not subject.refusal else []
    wanted: dict[str, Any] = {
        "blocks": blocks if 0 < len(blocks) < len(sites) and len(blocks) <= _MOST_BLOCKS else None,
        "view": subject.choose("view", "placed by", [("axes", "the program's indices"), ("loops", "the loops")]),
        "tile": picked.name if isinstance(picked, Loop) and _holds_loops(picked) and not subject.refusal else None,
        "refusal": subject.refusal,
    }
    space = teach.iteration_space(subject.schedule, **wanted)
    if len(space.axis_names) > 2 and not subject.refusal:
        pairs = {" × ".join(pair): pair for pair in combinations(space.axis_names, 2)}
        if chosen := subject.choose("axes", "axes", [("", "automatic"), *((name, name) for name in pairs)]):
            space = teach.iteration_space(subject.schedule, axes=pairs[chosen], **wanted)
    return asdict(space)


def _holds_loops(loop: Loop) -> bool:
    return any(inner.extent > 1 for inner in loops_of(loop.body))


def _dependences(subject: _Subject) -> View:
    found, picked, caption = list(subject.schedule.dependences()), subject.picked, "Every dependence of the program."
    if picked:
        names = {block.name for block in blocks_of(picked)}
        touches = any if isinstance(picked, Block) else all
        found = [each for each in found if touches(name in names for name in (each.source, each.sink))]
        caption = f"The dependences {'of' if isinstance(picked, Block) else 'inside'} {picked.name}."
    rows = [
        {
            "kind": "reduction" if each.reduction else each.kind,
            "source": each.source,
            "sink": each.sink,
            "buffer": each.buffer,
            "vector": _vector(each.distance, each.direction),
            "loops": ", ".join(each.loops),
            "carried_by": each.carried_by,
            "example": str(each.example),
        }
        for each in found[:_MOST_DEPENDENCES]
    ]
    window = "A loop that carries none can run in parallel. Where a distance varies, its direction stands for it."
    return {"rows": rows, "more": len(found) - len(rows), "caption": caption, "window": window if rows else ""}


def _vector(distance: Sequence[int | None], direction: Sequence[str]) -> str:
    return f"({', '.join(sign if size is None else str(size) for size, sign in zip(distance, direction, strict=True))})"


def _footprint(subject: _Subject) -> View:
    program, picked = subject.schedule.program, subject.picked
    loops = {loop.name: loop for loop in loops_of(program.body) if loop.extent > 1 or loop is picked}
    kinds = {loop.kind for loop in loops.values()}
    units = ["thread block"] * (not kinds.isdisjoint(BLOCK_TAGS))
    units += ["warp", "thread"] * (not kinds.isdisjoint(THREAD_TAGS))
    options = [*((unit, f"a {unit}") for unit in units), *((name, f"an iteration of {name}") for name in loops)]
    if not options:
        raise WorkbenchError("A footprint is that of one iteration of a loop, and this program has no loop.")
    of = subject.choose("of", "touched by", options, picked.name if isinstance(picked, Loop) else "")
    at = {} if of in units else _iteration(subject, program.path_to[loops[of].var])
    return asdict(teach.footprint(subject.schedule, of, at=at))


def _iteration(subject: _Subject, path: Sequence[Loop]) -> dict[str, int]:
    """The values of the loops down to a tile, from the first that runs: in a triangle, the corner may be empty."""
    points = (solve(site.block.facts, [loop.var for loop in path]) for site in path[-1].sites)
    first = next((point for point in points if point is not None), {})
    at = {loop.name: loop.var.value(first.get(loop.var, 0)) for loop in path}
    for loop in [loop for loop in path if loop.extent > 1][-_MOST_COUNTERS:]:
        counters = range(first.get(loop.var, 0), loop.extent)[:_MOST_TILES]
        values = [str(loop.var.value(counter)) for counter in counters]
        at[loop.name] = int(subject.choose(f"at {loop.name}", f"{loop.name} =", [(value, value) for value in values]))
    return at


def _request(subject: _Subject, scope: str, picture: Callable[..., Any]) -> View:
    """One warp's request to an array in `scope`: the worst, or that of the access chosen."""
    program, picked = subject.schedule.program, subject.picked
    accesses = {
        f"{block.name} {'writes' if writes else 'reads'} {buffer.name}": (block, buffer.name, writes)
        for block in (site.block for site in program.sites)
        for buffer, writes in [*((buffer, False) for buffer in block.inputs), (block.buffer, True)]
        if buffer.scope == scope
    }
    own = picked.name if any(block is picked for block, _, _ in accesses.values()) and picked else None
    worst = f"the worst of {own}" if own else "the worst"
    chosen = subject.choose("access", "access", [("", worst), *((name, name) for name in accesses)])
    if not chosen:
        return asdict(picture(subject.schedule, block=own, target=subject.target))
    block, array, writes = accesses[chosen]
    return asdict(picture(subject.schedule, array, block=block.name, writes=writes, target=subject.target))


def _cache(subject: _Subject) -> View:
    size = int(subject.choose("cache", "cache of", [(str(size), brief_bytes(size)) for size in _CACHE_SIZES]))
    after = teach.cache_misses(subject.schedule, size=size)
    before = subject.before and teach.cache_misses(subject.before, size=size)
    return {
        "before": before and asdict(before),
        "after": asdict(after),
        "caption": after.caption,
        "window": after.window,
    }


_KINDS: dict[str, Callable[[_Subject], View]] = {
    "iterations": _iterations,
    "dependences": _dependences,
    "footprint": _footprint,
    "coalescing": lambda subject: _request(subject, "global", teach.coalescing),
    "banks": lambda subject: _request(subject, "shared", teach.banks),
    "cache": _cache,
}
