"""Pictures of a warp's request: its lanes against the sectors of global memory, or the banks of shared memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.report import MemoryAccess
from workbench.report.requests import BANK_BYTES
from workbench.teach.pictures.canvas import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PAPER,
    RED,
    RULE,
    Canvas,
    Size,
    patch,
    text_width,
)
from workbench.teach.pictures.picture import Picture

_LEFT = 0.7
_LANE = 0.24
_BANK = 0.175
_WIDEST_SECTOR = 1.92
_UNUSED = "#FBE3B0"
_GAP = 0.3


@dataclass(frozen=True, repr=False)
class WarpPicture(Picture):
    """One request of a warp, in which `block` reads `array`, or `writes` it."""

    block: str
    array: str
    writes: bool
    bytes: int
    """What each lane moves."""
    addresses: tuple[int | None, ...]
    """Each lane's byte address, counted from the start of `array`. An idle lane has None."""
    access: MemoryAccess
    """The row of the kernel's report of which this request is typical. It has the averages."""


@dataclass(frozen=True, repr=False)
class Coalescing(WarpPicture):
    """What `coalescing` returns: a request to global memory."""

    sectors: int
    """How many sectors it touches."""
    ideal_sectors: int
    """How many could hold what it asks for."""
    sector_bytes: int
    """The size of a sector."""

    def draw(self, canvas: Canvas) -> Size:
        return _draw_coalescing(canvas, self)


@dataclass(frozen=True, slots=True)
class Word:
    """Four bytes that `lanes` want. They wait while the bank serves `turn` other words to lanes of the same group."""

    row: int
    bank: int
    lanes: tuple[int, ...]
    turn: int


@dataclass(frozen=True, repr=False)
class Banks(WarpPicture):
    """What `banks` returns: a request to shared memory."""

    passes: int
    """How many passes it takes."""
    ideal_passes: int
    """How many it would take with no bank conflict."""
    ways: float
    """The ratio of those two. It is 1 with no conflict."""
    words: tuple[Word, ...]
    """The words that it asks for."""
    banks: int
    """How many banks the memory has."""
    together: int
    """How many lanes are served at once. Only they can conflict."""

    def draw(self, canvas: Canvas) -> Size:
        return _draw_banks(canvas, self)


def _spaced(numbers: Iterable[int], gap: float) -> tuple[dict[int, float], float]:
    """A place for each number, one apart, with a `gap` wherever some are left out; and the length of it all."""
    places: dict[int, float] = {}
    end = 0.0
    for number in sorted(set(numbers)):
        if places and number - 1 not in places:
            end += gap
        places[number] = end
        end += 1
    return places, end


def _draw_coalescing(canvas: Canvas, picture: Coalescing) -> Size:
    sheet = canvas.moved(_LEFT, 0)
    width = len(picture.addresses) * _LANE
    unit = picture.sector_bytes
    active = {lane: address for lane, address in enumerate(picture.addresses) if address is not None}
    fills = [PAPER if address is None else BLUE for address in picture.addresses]
    sheet.boxes([(lane * _LANE, 0, _LANE, _LANE) for lane in range(len(fills))], fills, edgecolors="white")
    for lane in range(len(fills)):
        sheet.text((lane + 0.5) * _LANE, _LANE / 2, str(lane), 8, color="white" if lane in active else GREY)

    places, length = _spaced((address // unit for address in active.values()), _GAP)
    sector = min(width / length, _WIDEST_SECTOR)
    top, high = 1.25, 0.34
    left = (width - length * sector) / 2
    byte = max(sector - 0.12, 0.85 * sector) / unit  # a little room is left between sectors
    starts = {lane: left + places[at // unit] * sector + at % unit * byte for lane, at in active.items()}
    wanted = picture.bytes * byte
    frames = [(left + place * sector, top, unit * byte, high) for place in places.values()]
    sheet.boxes(frames, _UNUSED, edgecolors=ORANGE, linewidths=0.8)
    sheet.boxes([(x, top, wanted, high) for x in set(starts.values())], BLUE, edgecolors="white", linewidths=wanted * 3)
    sheet.lines([[((lane + 0.5) * _LANE, _LANE), (x + wanted / 2, top)] for lane, x in starts.items()], BLUE, 0.8)

    longest = text_width(f"{max(places) * unit:,}", 8)
    upright = longest + 0.1 > sector
    rotation = 90 if upright else 0
    for number, place in places.items():
        label = f"{number * unit:,}"
        sheet.text(
            left + place * sector, top + high + 0.06, label, 8, ha="left", va="top", rotation=rotation, color=GREY
        )
    for y, label in ((_LANE / 2, "lane"), (top + high / 2, "sector"), (top + high + 0.13, "byte")):
        sheet.text(-0.1, y, label, 10, ha="right")

    bottom = top + high + 0.2 + (longest if upright else 0.12)
    entries = [(patch(BLUE), f"wanted: {picture.bytes} bytes a lane")]
    if len(set(active.values())) * picture.bytes < picture.sectors * unit:
        entries.append((patch(_UNUSED, edgecolors=ORANGE), "moved with it, for nothing"))
    bottom += sheet.moved(0, bottom).legend(entries, width)
    return _LEFT + width, bottom


def _draw_banks(canvas: Canvas, picture: Banks) -> Size:
    sheet = canvas.moved(_LEFT, 0.4)
    width = picture.banks * _BANK
    sheet.text(width / 2, -0.3, "bank →", 10)
    for bank in range(picture.banks):
        sheet.text((bank + 0.5) * _BANK, -0.09, str(bank), 7, color=GREY)

    rows, length = _spaced((word.row for word in picture.words), _GAP)
    high = _BANK if length < 16 else 0.8 * _BANK
    height = length * high
    sheet.boxes([(0, place * high, width, high) for place in rows.values()], PAPER, edgecolors="white")
    dividers = [[(bank * _BANK, 0), (bank * _BANK, height)] for bank in range(1, picture.banks)]
    sheet.lines(dividers, "white", 0.8, zorder=1)
    for row, place in rows.items():
        sheet.text(-0.06, (place + 0.5) * high, f"{row * picture.banks * BANK_BYTES:,}", 7, ha="right", color=GREY)
    sheet.text(-0.06, -0.11, "byte ↓", 10, ha="right")

    wide = max(picture.bytes // BANK_BYTES, 1)  # the words of one lane make one box
    wanted: dict[tuple[int, int], list[int]] = {}
    for word in picture.words:
        if word.bank % wide == 0:
            wanted.setdefault((word.row, word.bank), []).extend(word.lanes)
    waiting = {(word.row, word.bank) for word in picture.words if word.turn}
    cells = [(bank * _BANK, rows[row] * high, wide * _BANK, high) for row, bank in wanted]
    fills = [RED if place in waiting else BLUE for place in wanted]
    sheet.boxes(cells, fills, edgecolors="white", linewidths=0.6)
    labels = [_lanes(lanes, room=5 * wide // 2) for lanes in wanted.values()]
    for (x, y, _, _), label in zip(cells, labels, strict=True):
        size = 7 if len(label) < 3 * wide else 5
        sheet.text(x + wide * _BANK / 2, y + high / 2, label, size, color="white")

    bottom = height + 0.1 + _queues(sheet.moved(0, height + 0.1), picture)
    shared = "; n+ is several" if any("+" in label for label in labels) else ""
    entries = [(patch(BLUE), f"wanted by this lane{shared}")]
    if waiting:
        entries.append((patch(RED), "waits for its bank"))
    bottom += sheet.moved(0, bottom).legend(entries, width)
    if picture.together < len(picture.addresses):
        note = f"With {picture.bytes} bytes a lane, {picture.together} lanes go together; only they can conflict."
        sheet.text(0, bottom + 0.1, note, 9, ha="left", color=GREY)
        bottom += 0.2
    return _LEFT + width, 0.4 + bottom


def _lanes(lanes: Sequence[int], room: int) -> str:
    """A label of at most `room` characters for the lanes that want one word."""
    in_a_run = len(lanes) > 2 and lanes[-1] - lanes[0] == len(lanes) - 1
    label = f"{lanes[0]}–{lanes[-1]}" if in_a_run else ",".join(map(str, lanes))
    return label if len(label) <= room else f"{lanes[0]}+"


def _queues(canvas: Canvas, picture: Banks) -> float:
    """Under each bank, the most words that it has to serve to one group of lanes."""
    depths: Counter[int] = Counter()
    for word in picture.words:
        depths[word.bank] = max(depths[word.bank], word.turn + 1)
    canvas.text(-0.06, _BANK / 2, "queue", 10, ha="right")
    fills = [RED if depths[bank] > 1 else "white" for bank in range(picture.banks)]
    canvas.boxes([(bank * _BANK, 0, _BANK, _BANK) for bank in range(picture.banks)], fills, edgecolors=RULE)
    for bank, depth in depths.items():
        canvas.text((bank + 0.5) * _BANK, _BANK / 2, str(depth), 7, color="white" if depth > 1 else INK)
    return _BANK + 0.1
