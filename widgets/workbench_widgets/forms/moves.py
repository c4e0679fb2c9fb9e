"""The forms of the compound moves, and the calls that they stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from inspect import getdoc
from typing import Any

from workbench import Schedule, ScheduleError, Target, WorkbenchError
from workbench.ir.nodes import Block, Node, Site
from workbench.ir.program import Program
from workbench.moves import registers, splitting, staging, tiling
from workbench.moves.catalog import MOVES
from workbench.moves.taking import shape_text
from workbench.rules.common.queries import only_moves_data
from workbench.schedule.handles import BlockHandle
from workbench.schedule.step import Move
from workbench_widgets.common.picks import block_key, main_site
from workbench_widgets.forms.fields import Field, Form, summary_of
from workbench_widgets.forms.proposals import Choices

__all__ = ["MOVES", "TITLES", "changed_numbers", "form_of_move", "move_forms", "submit_move", "why_not_ready"]

TITLES = {
    "tile": "Tile",
    "accumulate_in_registers": "Accumulate in registers",
    "stage_in_shared": "Stage in shared memory",
    "split_k": "Split-K",
}
_LABELS = {"block_tile": "block tile", "thread_tile": "thread tile", "k_tile": "k-tile"}
_CPU_LABELS = {"block_tile": "block tile (a core's)", "thread_tile": "thread tile (in registers)"}
_TILES = ("block_tile", "thread_tile")


def move_forms(program: Program, picked: Sequence[Node], target: Target) -> list[Form]:
    """The moves that the picked block is ready for. With nothing picked, they are for the block with the most work."""
    site = _subject(program, picked)
    forms = []
    for name in MOVES if site else ():
        with suppress(ScheduleError):
            assert site
            forms.append(_form(name, site.block.name, _fields(name, program, site, target)))
    return forms


def why_not_ready(name: str, program: Program, picked: Sequence[Node], target: Target) -> str:
    """Why the move has no form, or "" if it has one."""
    site = _subject(program, picked)
    if site is None:
        return "Pick a block."
    try:
        _fields(name, program, site, target)
    except ScheduleError as refusal:
        return str(refusal)
    return ""


def submit_move(
    schedule: Schedule, name: str, picked: Sequence[Node], values: Mapping[str, Any], target: Target
) -> list[str]:
    """Take a move with its form's `values`. Returns the key of the block that the next move is for."""
    site = _subject(schedule.program, picked)
    if name not in MOVES or site is None:
        raise ScheduleError(f"{name} does not apply to what is picked.")
    fields = _fields(name, schedule.program, site, target)
    arguments = {field["name"]: _argument(field, values.get(field["name"], field["value"])) for field in fields}
    made = MOVES[name](schedule, site.block.name, target=target, **arguments)
    block = made.name if isinstance(made, BlockHandle) else site.block.name
    return [block_key(_next_subject(schedule.program, block, target))]


def _next_subject(program: Program, block: str, target: Target) -> str:
    """The same block while it has a move left, and then one that is still to be tiled, as split-K leaves."""
    sites = sorted(program.sites, key=lambda site: site.block.name != block)
    if move_forms(program, [sites[0].block], target):
        return block
    waiting = (site.block for site in sites if not why_not_ready("tile", program, [site.block], target))
    return next(waiting, sites[0].block).name


def form_of_move(move: Move, before: Program) -> Form | None:
    """The form of a move that was taken from `before`, filled in as it was. None if this release cannot repeat it."""
    sites = [site for site in before.sites if site.block.name == move.arguments.get("block")]
    if move.name not in MOVES or not sites:
        return None
    try:
        fields = _fields(move.name, before, sites[0], Target(move.arguments.get("target", "cuda")))
    except WorkbenchError:
        return None
    for field in fields:
        taken = move.arguments.get(field["name"])
        if taken is not None:
            field["value"] = taken if field["control"] == "several" else _text(taken)
    return _form(move.name, sites[0].block.name, fields)


def changed_numbers(form: Form, values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments for which `values` differs from the form's own."""
    changed = {}
    for field in form["fields"]:
        value = values.get(field["name"], field["value"])
        if value != field["value"]:
            changed[field["name"]] = _argument(field, value)
    return changed


def _subject(program: Program, picked: Sequence[Node]) -> Site | None:
    if not picked:
        return main_site(program)
    if len(picked) == 1 and isinstance(picked[0], Block):
        return program.site_of[picked[0].key]
    return None


def _fields(name: str, program: Program, site: Site, target: Target) -> list[Field]:
    """It raises where the block is not ready for the move."""
    block = site.block
    if only_moves_data(block) and any(buffer.scope != "global" for buffer in (block.buffer, *block.inputs)):
        raise ScheduleError(f"{block.name} only copies for a cache, so it belongs in the loops of the cache's user.")
    return _FIELDS[name](program, site, target)


def _form(name: str, block: str, fields: list[Field]) -> Form:
    _, *paragraphs = (getdoc(MOVES[name]) or "").split("\n\n")
    return {
        "name": name,
        "summary": summary_of(MOVES[name].__doc__),
        "use": f"It is for the block {block}.",
        "sketch": "",
        "details": _in_labels(" ".join(" ".join(paragraphs).split())),
        "fields": fields,
    }


def _in_labels(text: str) -> str:
    """A docstring names parameters, and the form has labels."""
    return re.sub(r"`(\w+)`", lambda found: f"`{_LABELS.get(found[1], found[1])}`", text)


def _text(value: object) -> str:
    return shape_text(value) if isinstance(value, list) else str(value)


def _number_field(name: str, value: object, chips: Iterable[object], label: str = "") -> Field:
    offered: Choices = [(_text(chip), _text(chip)) for chip in chips]
    return {
        "name": name,
        "label": label or _LABELS.get(name, name),
        "control": "text",
        "value": _text(value),
        "options": [],
        "chips": list(dict.fromkeys(offered)),
        "ranked": False,
        "example": _text(value),
        "advanced": False,
    }


def _argument(field: Field, value: Any) -> object:
    """A tile may be typed as `64×32`, `64x32`, `64 * 32` or `(64, 32)`. An empty field takes the move's default."""
    if field["control"] == "several":
        return list(value)
    words = re.findall(r"[^\s,×xX*\[\]()]+", str(value))
    is_tile = field["name"] in _TILES
    if not all(re.fullmatch(r"[0-9]{1,15}", word) for word in words) or (len(words) > 1 and not is_tile):
        raise ScheduleError(
            f"Cannot read {value!r:.80} as the {field['label']}.", hint=f"Write it like `{field['example']}`."
        )
    if not words:
        return 1 if field["name"] == "stages" else None
    return [int(word) for word in words] if is_tile else int(words[0])


def _tile_fields(program: Program, site: Site, target: Target) -> list[Field]:
    outer, inner = tiling.usual_tiles(site, target)
    labels = _LABELS if target.is_gpu else _CPU_LABELS
    blocks, threads = [outer], [inner]
    if outer == [64, 64] and target.is_gpu and target.gpu.threads_per_block >= 1024:
        # Every pair of these has between 16 and 1,024 threads.
        blocks, threads = [[32, 32], outer, [128, 128]], [inner, [8, 4], [8, 8]]
    return [
        _number_field("block_tile", outer, blocks if len(blocks) > 1 else [], labels["block_tile"]),
        _number_field("thread_tile", inner, threads if len(threads) > 1 else [], labels["thread_tile"]),
    ]


def _accumulate_fields(program: Program, site: Site, target: Target) -> list[Field]:
    registers.write_back_loop(program, site)
    lanes = registers.usual_vector(site, target)
    return [_number_field("vector", lanes, [1, lanes])]


def _stage_fields(program: Program, site: Site, target: Target) -> list[Field]:
    if not target.is_gpu:
        raise ScheduleError(f"Shared memory is a GPU's, and the target is {target}.")
    usual = staging.usual_operands(program, site)
    operands = _number_field("operands", "", [])
    operands["control"] = "several"
    operands["options"] = [(buffer.name, buffer.name) for buffer in staging.stageable(program, site)]
    operands["value"] = [buffer.name for buffer in usual]
    fields = [operands]
    k_tile = staging.usual_k_tile(site, usual, target.gpu)
    if k_tile:
        fields.append(_number_field("k_tile", k_tile, [max(k_tile // 2, 1), k_tile]))
    if staging.k_loops(site):
        fields.append(_number_field("stages", 1, [1, 2] if k_tile else []))
    vector = _number_field("vector", staging.usual_vector(usual, target.gpu), [])
    return [*fields, vector]


def _split_fields(program: Program, site: Site, target: Target) -> list[Field]:
    loop = splitting.loop_to_slice(site)
    chips = [count for count in (2, 4, 8, 16, 32) if count <= loop.extent]
    return [_number_field("slices", splitting.usual_slices(loop), chips)]


_FIELDS: dict[str, Callable[[Program, Site, Target], list[Field]]] = {
    "tile": _tile_fields,
    "accumulate_in_registers": _accumulate_fields,
    "stage_in_shared": _stage_fields,
    "split_k": _split_fields,
}
